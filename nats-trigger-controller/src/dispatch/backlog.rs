//! A trigger's backlog, from the info of its durables. A message counts once for each durable.

use jiff::Timestamp;
use shared::{
    Failure,
    backlog::{Backlog, Part, age},
};

use super::{
    ProblemKind, Report,
    info::{ConsumerInfo, Cursor, StreamInfo, StreamLimits},
    jetstream::{Api, CONSUMER_NOT_FOUND, REFUSED},
};

/// Measures the durables that the leader tracks for a trigger on `stream`.
pub(crate) async fn measure(report: &Report, stream: &str, previous: Option<Backlog>) -> Result<Backlog, Failure> {
    let tracked = report.stats.tracker.lock().await.as_ref().map(|it| (it.durables_on(stream), it.is_unwatched));
    let (names, is_unwatched) = tracked.ok_or_else(|| Failure::retry(CONSUMER_NOT_FOUND, "there is no durable yet"))?;
    let (api, stats) = (Api::new(&report.connection, stream)?, &report.stats);
    let is_down = stats.problem(ProblemKind::Outage).is_some() || stats.refusal().is_some();
    let has_stuck_key = stats.problem(ProblemKind::StuckKey).is_some();
    let (mut backlog, mut behind) = (Backlog::default(), Vec::new());
    let mut earlier = previous.iter().flat_map(|it| it.counters.as_chunks().0).copied();
    for name in &names {
        let missing = || Failure::retry(CONSUMER_NOT_FOUND, format!("consumer {name} does not exist"));
        let durable = api.consumer(name).await?.ok_or_else(missing)?;
        let events = durable.backlog + durable.in_flight;
        // The messages behind a stuck key have been delivered to us, and stay unacknowledged.
        let scalable =
            if has_stuck_key { durable.backlog } else { events - durable.redelivered.min(durable.in_flight) };
        let counters @ [first_deliveries, ..] = count_first_deliveries(earlier.next(), durable.delivered);
        backlog.counters.extend(counters);
        let finished = (first_deliveries as i64) - (durable.in_flight as i64);
        backlog.parts.push(Part { finished, scalable: if is_down && names.len() == 1 { 0 } else { scalable } });
        backlog.events = backlog.events.saturating_add(events);
        behind.extend((events > 0).then_some(durable));
    }
    backlog.needs_replica = backlog.events > 0;
    let Some(first) = behind.iter().map(first_unfinished).min().filter(|_| !is_unwatched) else { return Ok(backlog) };
    backlog.oldest = match previous.filter(|it| it.events > 0) {
        // A user who may not read messages is not refused anew at each measurement.
        Some(previous) if previous.oldest.is_none() || backlog.has_oldest_of(&previous) => previous.oldest,
        _ => oldest(&api, &behind).await?,
    };
    let (info, limits) = api.stream_with_limits().await?;
    backlog.retention_ratio = retention_ratio(&info, &limits, first, backlog.oldest);
    Ok(backlog)
}

/// The first deliveries since measuring began, followed by the cursor up to which they are counted.
///
/// NATS has no such count. The consumer sequence also rises with a redelivery, and the stream sequence with a message
/// that the filter leaves out, so the lesser rise is taken.
fn count_first_deliveries(earlier: Option<[u64; 3]>, now: Cursor) -> [u64; 3] {
    let count = earlier.map_or(0, |[count, sequence, deliveries]| {
        count.saturating_add(now.sequence.saturating_sub(sequence).min(now.deliveries.saturating_sub(deliveries)))
    });
    [count, now.sequence, now.deliveries]
}

/// No earlier sequence is unfinished.
fn first_unfinished(durable: &ConsumerInfo) -> u64 {
    let done = if durable.in_flight == 0 { durable.delivered } else { durable.ack_floor };
    (done.sequence + 1).max(durable.config["opt_start_seq"].as_u64().unwrap_or(0))
}

/// When the first unfinished message was stored. `None` if NATS permissions deny reading it.
async fn oldest(api: &Api<'_>, durables: &[ConsumerInfo]) -> Result<Option<Timestamp>, Failure> {
    let mut oldest = Timestamp::now();
    for durable in durables {
        // Until it has had an acknowledgement, its floor is below the messages from before its start.
        let start = match durable.config["deliver_policy"].as_str() {
            Some("new") => durable.created,
            _ => durable.config["opt_start_time"].as_str().and_then(|time| time.parse().ok()),
        };
        let filters = durable.filters();
        for filter in filters.iter().map(String::as_str).chain(filters.is_empty().then_some(">")) {
            match api.message(first_unfinished(durable), Some(filter)).await {
                Ok(Some(message)) => oldest = oldest.min(message.time.max(start.unwrap_or(message.time))),
                Ok(None) => {}
                Err(failure) if failure.reason == REFUSED => return Ok(None),
                Err(failure) => return Err(failure),
            }
        }
    }
    Ok(Some(oldest))
}

/// The greatest share of a limit that the messages from the sequence `first` on take up.
fn retention_ratio(info: &StreamInfo, limits: &StreamLimits, first: u64, oldest: Option<Timestamp>) -> Option<f64> {
    let by_age = limits.max_age.zip(oldest).map(|(max_age, oldest)| age(oldest).div_duration_f64(max_age));
    let span = |from: u64| (info.last + 1).saturating_sub(from.max(info.first)) as f64;
    let by_size = limits.fullness.map(|fullness| fullness * span(first) / span(0).max(1.0));
    by_age.into_iter().chain(by_size).reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_redelivery_is_no_progress() {
        for (case, sequence, deliveries, expected) in [
            ("new messages", 110, 60, 17),
            ("redeliveries", 100, 90, 7),
            ("both", 110, 90, 17),
            ("other subjects", 900, 50, 7),
            ("a new durable", 3, 3, 7),
        ] {
            let counters = count_first_deliveries(Some([7, 100, 50]), Cursor { sequence, deliveries });
            assert_eq!(counters, [expected, sequence, deliveries], "{case}");
        }
    }

    #[test]
    fn the_nearest_limit_gives_the_ratio() {
        let hour_ago = Some(Timestamp::now() - SignedDuration::from_hours(1));
        for (config, percent) in [
            (json!({"max_msgs": -1, "max_bytes": -1, "max_age": 0}), None),
            (json!({"max_age": 4 * 3_600_000_000_000_u64}), Some(25)),
            (json!({"max_msgs": 100}), Some(50)),
            (json!({"max_msgs": 1000, "max_bytes": 2500, "max_age": 4 * 3_600_000_000_000_u64}), Some(40)),
            (json!({"max_msgs": 100, "discard": "new"}), None),
        ] {
            let state = json!({"first_seq": 101, "last_seq": 200, "messages": 100, "bytes": 2000});
            let response = json!({"config": config, "state": state});
            let ratio =
                retention_ratio(&StreamInfo::parse(&response).unwrap(), &StreamLimits::parse(&response), 151, hour_ago);
            assert_eq!(ratio.map(|ratio| (ratio * 100.0).round() as u32), percent, "{config}");
        }
    }
}
