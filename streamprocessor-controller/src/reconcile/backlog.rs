//! A processor's backlog: what its inputs and its repartition topic hold unread, and what its engines have stored.
//! All of it is in the group's offsets, so it needs no engine.

use std::time::Duration;

use jiff::Timestamp;
use kafka::lag::Partition;
use shared::backlog::{Backlog, Part};

use crate::wiring::{Progress, Unfinished};

/// How long before a timer is due an engine is started for it.
const WAKE_AHEAD: Duration = Duration::from_secs(30);

fn time(millis: u64) -> Option<Timestamp> {
    Timestamp::from_millisecond(millis.try_into().ok()?).ok()
}

pub(super) fn count(partitions: &mut [Partition], repartition_topic: &str, now: Timestamp) -> Backlog {
    // Only transactions write to it, so its last offset is a marker, which an engine's offset need not pass.
    for task in partitions.iter_mut().filter(|it| it.topic == repartition_topic && it.lag() > 0) {
        task.end -= 1;
    }
    let is_task = |partition: &&Partition| partition.topic == repartition_topic;
    let tasks = Vec::from_iter(partitions.iter().filter(is_task).map(|it| Progress::parse(&it.metadata)));
    let stored = || tasks.iter().flatten().map(|progress| &progress.unfinished);
    let sum = |field: fn(&Unfinished) -> u64| stored().map(field).fold(0, u64::saturating_add);
    let (waiting, runnable, stalled) = (sum(|it| it.waiting), sum(|it| it.runnable), sum(|it| it.stalled));
    let unread = partitions.iter().map(Partition::lag).fold(0, u64::saturating_add);
    // The keys of unread events are taken to fail as often as those of the stored ones.
    let healthy = if stalled == 0 { 1.0 } else { runnable as f64 / (runnable as f64 + stalled as f64) };
    let events = unread.saturating_add(waiting);
    let arrived = partitions.iter().filter(|it| !is_task(it)).fold(0, |sum: i64, it| sum.saturating_add(it.end));

    let is_split = |progress: &Progress| usize::try_from(progress.tasks) == Ok(tasks.len());
    let is_due = stored().filter_map(|it| time(it.due?)).any(|due| due <= now + WAKE_AHEAD);
    Backlog {
        events,
        oldest: stored().filter(|it| it.waiting > 0).filter_map(|it| time(it.oldest?)).min(),
        retention_ratio: None,
        parts: vec![Part {
            finished: arrived.saturating_sub_unsigned(events),
            scalable: runnable.saturating_add((unread as f64 * healthy) as u64),
        }],
        // An event that only waits for its partner needs no engine.
        needs_replica: unread > 0
            || runnable > 0
            || stalled > 0
            || is_due
            || !tasks.iter().all(|progress| progress.as_ref().is_some_and(is_split)),
        max_replicas: tasks.len().try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_events_count_and_only_work_needs_an_engine() {
        let now = Timestamp::from_second(1000).unwrap();
        let stored = |waiting, runnable, stalled| Unfinished { waiting, runnable, stalled, ..Unfinished::default() };
        let due = |seconds: u64| Unfinished { due: Some(seconds * 1000), ..Unfinished::default() };
        let task = |unfinished| Some(Progress { tasks: 1, unfinished, ..Progress::default() });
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
        ] {
            let input =
                Partition { topic: "in".into(), end: 100, committed: Some(100 - unread), ..Partition::default() };
            let metadata = progress.map(|progress| progress.text()).unwrap_or_default();
            let own = Partition { topic: "own".into(), end: 8, committed: Some(7), metadata, ..Partition::default() };
            let backlog = count(&mut [input, own], "own", now);
            assert_eq!((backlog.events, backlog.parts[0].scalable, backlog.needs_replica), expected, "{case}");
        }
    }
}
