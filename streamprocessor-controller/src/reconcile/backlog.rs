//! A processor's backlog: what its inputs and its repartition topic hold unread, and what its engines have stored.
//! All of it is in the group's offsets, so it needs no engine.

use std::time::Duration;

use jiff::Timestamp;
use kafka::lag::Partition;
use shared::backlog::{Backlog, Part};

use crate::wiring::{Expiry, Progress, Unfinished};

/// How long before a timer is due an engine is started for it.
const WAKE_AHEAD: Duration = Duration::from_secs(30);

fn time(millis: u64) -> Option<Timestamp> {
    Timestamp::from_millisecond(millis.try_into().ok()?).ok()
}

/// `expiry` is that of the spec, and `previous` the last measurement.
pub(super) fn count(
    partitions: &[Partition],
    repartition_topic: &str,
    expiry: Expiry,
    previous: Option<&Backlog>,
    now: Timestamp,
) -> Backlog {
    let is_task = |partition: &&Partition| partition.topic == repartition_topic;
    let tasks = Vec::from_iter(partitions.iter().filter(is_task).map(|it| Progress::parse(&it.metadata)));
    let stored = || tasks.iter().flatten().map(|progress| &progress.unfinished);
    let sum = |field: fn(&Unfinished) -> u64| stored().map(field).fold(0, u64::saturating_add);
    let (waiting, runnable, stalled) = (sum(|it| it.waiting), sum(|it| it.runnable), sum(|it| it.stalled));
    let unread = partitions.iter().map(Partition::lag).fold(0, u64::saturating_add);
    let events = unread.saturating_add(waiting);
    let arrived = partitions.iter().filter(|it| !is_task(it)).fold(0, |sum: i64, it| sum.saturating_add(it.end));
    let finished = arrived.saturating_sub_unsigned(events);
    // Unread events are taken to stall as often as those since the last measurement. If none of those has finished,
    // the stored ones have to tell.
    let recent = previous.and_then(|it| {
        let newly_finished = finished.saturating_sub(it.parts.first()?.finished);
        let newly_stalled = stalled.saturating_sub(*it.counters.first()?);
        (newly_finished > 0).then_some((newly_finished.unsigned_abs(), newly_stalled))
    });
    let (good, bad) = recent.unwrap_or((runnable, stalled));
    let healthy = if bad == 0 { 1.0 } else { good as f64 / (good as f64 + bad as f64) };

    // A task tells only the time of its oldest event, and not what that one waits for.
    let oldest = |has_unmatched: bool| {
        let tasks = stored().filter(|it| (it.waiting > it.runnable.saturating_add(it.stalled)) == has_unmatched);
        tasks.filter(|it| it.waiting > 0).filter_map(|it| time(it.oldest?)).min()
    };
    let is_current = |it: &Progress| usize::try_from(it.tasks) == Ok(tasks.len()) && it.expiry == expiry;
    let is_due = stored().filter_map(|it| time(it.due?)).any(|due| due <= now + WAKE_AHEAD);
    Backlog {
        events,
        oldest: oldest(false),
        oldest_unmatched: oldest(true),
        retention_ratio: None,
        parts: vec![Part { finished, scalable: runnable.saturating_add((unread as f64 * healthy) as u64) }],
        // An event that only waits for its partner needs no engine.
        needs_replica: unread > 0
            || runnable > 0
            || stalled > 0
            || is_due
            || !tasks.iter().all(|progress| progress.as_ref().is_some_and(is_current)),
        max_replicas: tasks.len().try_into().ok(),
        counters: vec![stalled],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(waiting: u64, runnable: u64, stalled: u64) -> Unfinished {
        Unfinished { waiting, runnable, stalled, oldest: Some(5000), due: None }
    }

    fn task(unfinished: Unfinished) -> Option<Progress> {
        Some(Progress { tasks: 1, unfinished, ..Progress::default() })
    }

    /// At second 1000, for an input of a million events.
    fn measure(unread: i64, progress: Option<Progress>, previous: Option<&Backlog>) -> Backlog {
        let end = 1_000_000;
        let input = Partition { topic: "in".into(), end, committed: Some(end - unread), ..Partition::default() };
        let metadata = progress.map(|progress| progress.text()).unwrap_or_default();
        let own = Partition { topic: "own".into(), end: 8, committed: Some(8), metadata, ..Partition::default() };
        count(&[input, own], "own", Expiry::default(), previous, Timestamp::from_second(1000).unwrap())
    }

    #[test]
    fn stored_events_count_and_only_work_needs_an_engine() {
        let expiry = Expiry { timeout: Some(1), state_ttl: None };
        let due = |seconds: u64| Unfinished { due: Some(seconds * 1000), ..Unfinished::default() };
        // All events, the scalable ones, and whether an engine is needed.
        for (case, unread, progress, expected) in [
            ("idle", 0, task(stored(0, 0, 0)), (0, 0, false)),
            ("busy", 79, task(stored(742, 742, 0)), (821, 821, true)),
            ("a join waits", 0, task(stored(9, 0, 0)), (9, 0, false)),
            ("a stuck key", 0, task(stored(500, 0, 500)), (500, 0, true)),
            ("a dead function", 90, task(stored(500, 0, 500)), (590, 0, true)),
            ("some keys fail", 80, task(stored(40, 30, 10)), (120, 90, true)),
            ("a timer is far", 0, task(due(2000)), (0, 0, false)),
            ("a timer is near", 0, task(due(1020)), (0, 0, true)),
            ("it has never run", 0, None, (0, 0, true)),
            ("it has to split", 0, Some(Progress { tasks: 0, ..Progress::default() }), (0, 0, true)),
            ("an edited timeout", 0, Some(Progress { tasks: 1, expiry, ..Progress::default() }), (0, 0, true)),
        ] {
            let backlog = measure(unread, progress, None);
            assert_eq!((backlog.events, backlog.parts[0].scalable, backlog.needs_replica), expected, "{case}");
        }
    }

    #[test]
    fn unread_events_stall_as_often_as_the_last_ones() {
        let before = measure(9000, task(stored(100_000, 0, 100_000)), None);
        // 1000 events were read since.
        for (case, runnable, stalled, scalable) in [
            ("a burst of good events", 256, 100_000, 8256),
            ("a quarter stalls", 0, 100_250, 6000),
            ("a dead function", 0, 101_000, 0),
        ] {
            let backlog = measure(8000, task(stored(runnable + stalled, runnable, stalled)), Some(&before));
            assert_eq!(backlog.parts[0].scalable, scalable, "{case}");
        }
    }

    #[test]
    fn waiting_for_a_partner_is_no_delay() {
        let times = |unfinished| {
            let backlog = measure(0, task(unfinished), None);
            (backlog.oldest, backlog.oldest_unmatched)
        };
        assert_eq!(times(stored(9, 2, 0)), (None, time(5000)));
        assert_eq!(times(stored(9, 2, 7)), (time(5000), None));
    }
}
