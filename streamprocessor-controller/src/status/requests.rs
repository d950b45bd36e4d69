//! How far the requests in a StreamProcessor's annotations have come. Only a pause shows in `Ready`.

use delivery::{REMEMBERED_IDS, REPLAY_ID};
use shared::{
    Failure, Object,
    api::conditions::{Condition, ConditionStatus, READY, Status},
};

use super::{ANNOTATIONS_HONOURED, AVAILABLE, Engines, ignored_annotations};
use crate::{
    api::{
        AcceptedReplay, ProcessorStatus,
        annotations::{OF_PROCESSOR, PAUSED, Requests},
    },
    engine::report::RedriveProgress,
    wiring::RedriveCommand,
};

/// These name a condition, and the Event at the end of its request.
pub(crate) const REPLAYED: &str = "Replayed";
const REDRIVEN: &str = "Redriven";

/// What becomes of the replay that valid annotations ask for.
pub(crate) enum Admission {
    NotAsked,
    Accepted(AcceptedReplay),
    /// The id of one that was done before the last.
    DoneBefore(String),
    /// Its id, and until when it waits.
    Waiting(String, &'static str),
}

pub(crate) struct RequestProgress {
    pub(crate) condition: Condition,
    /// The reason and the message of an Event, in the pass that finds the request done.
    pub(crate) event: Option<(&'static str, String)>,
}

/// The condition `Replayed`. It records in `status` which replay is accepted, and which are done.
pub(crate) fn replayed(
    admission: Result<Admission, Failure>,
    engines: &Engines,
    status: &mut ProcessorStatus,
) -> Option<RequestProgress> {
    // Before a new request takes its place, the one under way may have ended.
    let mut event = None;
    if let Some(AcceptedReplay { id, to, .. }) = status.replay.as_ref().filter(|it| !status.replays.contains(&it.id))
        && engines.reported().any(|report| report.replayed.as_ref() == Some(id))
    {
        event = Some((REPLAYED, format!("request {id} has moved the inputs to {to}")));
        remember(&mut status.replays, id);
    }
    let done = |id: &str| {
        let message = format!("request {id} is done; to repeat it, set a new {REPLAY_ID}");
        Condition::new(REPLAYED, ConditionStatus::True, "", &message)
    };
    let waiting =
        |id: &str, until| Condition::unknown(REPLAYED, "Replaying", &format!("request {id} waits until {until}"));
    let of_accepted = |id: &String| match status.replays.contains(id) {
        true => done(id),
        false if engines.is_stopped => waiting(id, "the processor is resumed or scaled up"),
        false => waiting(id, "the new engines have taken over"),
    };
    let condition = match admission {
        Err(failure) => Condition::failed(REPLAYED, &failure),
        // One that is still to come matters more.
        Ok(Admission::DoneBefore(id)) => match status.replay.as_ref().filter(|it| !status.replays.contains(&it.id)) {
            Some(open) => of_accepted(&open.id),
            None => done(&id),
        },
        Ok(Admission::Waiting(id, until)) => waiting(&id, until),
        Ok(Admission::Accepted(accepted)) => of_accepted(&status.replay.insert(accepted).id),
        // A replay goes on without its annotations, and shows until it is done.
        Ok(Admission::NotAsked) => {
            let open = status.replay.as_ref().filter(|it| event.is_some() || !status.replays.contains(&it.id));
            of_accepted(&open?.id)
        }
    };
    Some(RequestProgress { condition, event })
}

/// The condition `Redriven`, while one is `asked` for. It records in `status` which are done.
pub(crate) fn redriven(
    asked: &Result<Option<RedriveCommand>, Failure>,
    engines: &Engines,
    previous: &Status<ProcessorStatus>,
    status: &mut ProcessorStatus,
) -> Option<RequestProgress> {
    let id = match asked {
        Ok(asked) => &asked.as_ref()?.id,
        Err(failure) => return Some(RequestProgress { condition: Condition::failed(REDRIVEN, failure), event: None }),
    };
    let says = |text: &str| format!("request {id} {text}");
    let done = |message: &str| Condition::new(REDRIVEN, ConditionStatus::True, "", message);
    let under_way = |text: &str| Condition::unknown(REDRIVEN, "Redriving", &says(text));
    let shown = previous.condition(REDRIVEN).filter(|shown| shown.message.starts_with(&says(""))).cloned();
    let reports = engines.reported().filter_map(|report| report.redrive.as_ref()).filter(|it| it.id == *id);
    let mut event = None;
    let condition = match reports.max_by_key(|it| (it.is_done, it.redriven)) {
        _ if status.redrives.contains(id) => {
            shown.filter(|shown| shown.status == ConditionStatus::True).unwrap_or_else(|| done(&says("is done")))
        }
        Some(RedriveProgress { is_done: true, redriven, left, .. }) => {
            let message = says(&format!("is done: {redriven} redriven, {left} that cannot be"));
            remember(&mut status.redrives, id);
            done(&event.insert((REDRIVEN, message)).1)
        }
        _ if engines.is_stopped => under_way("waits until the processor is resumed or scaled up"),
        Some(RedriveProgress { problem: Some(problem), .. }) => {
            Condition::failed(REDRIVEN, &Failure::stalled("RedriveFailed", says(&format!("waits: {problem}"))))
        }
        Some(RedriveProgress { redriven, remaining, .. }) => {
            under_way(&format!("has redriven {redriven}, and has {remaining} records left to read"))
        }
        // A restarted controller keeps what status says until it knows better.
        None => shown.filter(|_| !engines.are_polled()).unwrap_or_else(|| under_way("is starting")),
    };
    Some(RequestProgress { condition, event })
}

fn remember(ids: &mut Vec<String>, id: &str) {
    ids.push(id.to_owned());
    ids.drain(..ids.len().saturating_sub(REMEMBERED_IDS));
}

/// Present while an annotation that has no condition of its own is without effect. `sent` is whether the pods have
/// their commands.
pub(crate) fn honoured(processor: &Object, requests: &Requests, sent: Result<(), Failure>) -> Option<Condition> {
    // A failed write comes first, as its retry depends on this condition.
    let failure = sent.as_ref().err().or(requests.paused.as_ref().err()).or(requests.skip.as_ref().err());
    let failed = failure.map(|failure| Condition::failed(ANNOTATIONS_HONOURED, failure));
    failed.or_else(|| ignored_annotations(processor, &OF_PROCESSOR))
}

/// Gives the reason `Paused` to the Deployment's condition once its pods are gone, and to `Ready` if all the `required`
/// conditions hold.
pub(crate) fn show_pause(conditions: &mut Vec<Condition>, required: &[&str]) {
    let message = format!("nothing is processed until the annotation {PAUSED} is removed");
    let paused = |type_| Condition::new(type_, ConditionStatus::True, "Paused", &message);
    let holds =
        |condition: &Condition, type_: &str| condition.type_ == type_ && condition.status == ConditionStatus::True;
    conditions.iter_mut().filter(|it| holds(it, AVAILABLE)).for_each(|it| *it = paused(AVAILABLE));
    if required.iter().all(|type_| conditions.iter().any(|it| holds(it, type_))) {
        conditions.push(paused(READY));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{engine::report::Report, status::ReportState};

    fn engines(report: Option<Report>) -> Engines {
        let state = report.map_or(ReportState::NotPolled, |report| ReportState::Report(Box::new(report)));
        Engines { reports: vec![("pod".into(), state)], is_stopped: false }
    }

    #[test]
    fn a_redrive_ends_once_and_outlasts_the_controller_and_its_engine() {
        let at = |id: &str, is_done, problem: Option<&str>| {
            let problem = problem.map(str::to_owned);
            let progress = RedriveProgress { id: id.into(), is_done, redriven: 5, left: 1, remaining: 7, problem };
            Some(Report { redrive: Some(progress), ..Report::default() })
        };
        let mut stored = Status::<ProcessorStatus>::default();
        for (id, report, message, has_event) in [
            ("1", at("0", true, None), "request 1 is starting", false),
            ("1", at("1", false, Some("denied")), "request 1 waits: denied", false),
            ("1", at("1", false, None), "request 1 has redriven 5, and has 7 records left to read", false),
            ("1", None, "request 1 has redriven 5, and has 7 records left to read", false),
            ("1", at("1", true, None), "request 1 is done: 5 redriven, 1 that cannot be", true),
            ("1", at("1", true, None), "request 1 is done: 5 redriven, 1 that cannot be", false),
            ("1", Some(Report::default()), "request 1 is done: 5 redriven, 1 that cannot be", false),
            ("2", None, "request 2 is starting", false),
            ("1", at("2", true, None), "request 1 is done", false),
        ] {
            let asked = Ok(Some(RedriveCommand { id: id.into(), filter: None, rate: 1.0 }));
            let mut fields = stored.fields.clone();
            let found = redriven(&asked, &engines(report), &stored, &mut fields).unwrap();
            assert_eq!((found.condition.message.as_str(), found.event.is_some()), (message, has_event));
            (stored.fields, stored.conditions) = (fields, vec![found.condition]);
        }
    }

    #[test]
    fn a_replay_shows_until_it_is_done_also_without_its_annotations() {
        let accepted =
            || Admission::Accepted(AcceptedReplay { may_discard_state: false, id: "1".into(), to: "earliest".into() });
        let mut status = ProcessorStatus::default();
        for (admission, reported, expected) in [
            (accepted(), "0", Some((ConditionStatus::Unknown, false))),
            (Admission::NotAsked, "0", Some((ConditionStatus::Unknown, false))),
            (accepted(), "1", Some((ConditionStatus::True, true))),
            (accepted(), "0", Some((ConditionStatus::True, false))),
            (Admission::NotAsked, "1", None),
        ] {
            let report = Report { replayed: Some(reported.into()), ..Report::default() };
            let found = replayed(Ok(admission), &engines(Some(report)), &mut status);
            assert_eq!(found.map(|it| (it.condition.status, it.event.is_some())), expected);
            assert!(status.replay.is_some());
        }
    }
}
