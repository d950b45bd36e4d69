//! Decides when each backlog is measured. The periods grow with the objects, which bounds the requests to brokers.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Semaphore,
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use super::{Backlog, Backlogs, Entry, Subject};
use crate::Failure;

const TICK: Duration = Duration::from_secs(1);
/// The shortest period, and its share for each object: one with a backlog or an autoscaler, and any other.
const ACTIVE_PERIOD: (Duration, Duration) = (Duration::from_secs(5), Duration::from_millis(25));
const IDLE_PERIOD: (Duration, Duration) = (Duration::from_secs(15), Duration::from_millis(100));
/// The most measurements to start in a tick, as after a new leader has reconciled everything.
const STARTS_PER_TICK: usize = 50;
const CONCURRENT_PROBES: usize = 32;
const PROBE_TIMEOUT: Duration = Duration::from_secs(45);
/// How long after a read of its signal an object counts as autoscaled.
const AUTOSCALED_FOR: Duration = Duration::from_secs(300);
/// How long a measurement counts after the next was due.
const GRACE: Duration = Duration::from_secs(30);
/// Fewer failures in a row may be a broker's restart.
const LASTING_FAILURES: u32 = 3;

pub(super) async fn run(backlogs: Backlogs) {
    let slots = Arc::new(Semaphore::new(CONCURRENT_PROBES));
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        backlogs.0.entries.lock().retain(|_, Entry { owner: (store, key, uid), .. }| {
            store.peek(key).is_some_and(|object| object.uid == *uid && !object.deleting)
        });
        if backlogs.leads() {
            start_due(&backlogs, &slots);
        }
    }
}

fn period((shortest, each): (Duration, Duration), objects: usize) -> Duration {
    shortest.max(each.saturating_mul(objects.try_into().unwrap_or(u32::MAX)))
}

fn start_due(backlogs: &Backlogs, slots: &Arc<Semaphore>) {
    let (now, mut entries) = (Instant::now(), backlogs.0.entries.lock());
    let is_active = |entry: &Entry| {
        entry.signal_read.is_some_and(|at| now < at + AUTOSCALED_FOR)
            || entry.latest.as_ref().is_some_and(|(backlog, _)| backlog.events > 0)
    };
    let count = entries.values().filter(|entry| is_active(entry)).count();
    let (active, idle) = (period(ACTIVE_PERIOD, count), period(IDLE_PERIOD, entries.len() - count));
    let is_due = |entry: &Entry| entry.is_urgent || now >= entry.polled + if is_active(entry) { active } else { idle };
    let mut due = Vec::from_iter(entries.iter_mut().filter(|(_, entry)| !entry.is_measuring && is_due(entry)));
    due.sort_unstable_by_key(|(_, entry)| entry.polled);
    for (subject, entry) in due.into_iter().take(STARTS_PER_TICK) {
        (entry.is_measuring, entry.is_urgent) = (true, false);
        let (backlogs, subject, uid) = (backlogs.clone(), subject.clone(), entry.owner.2.clone());
        let (probe, previous) = (entry.probe.clone(), entry.latest.as_ref().map(|(backlog, _)| backlog.clone()));
        let (own_slots, slots) = (entry.slots.clone(), slots.clone());
        tokio::spawn(Box::pin(async move {
            let _slots = (own_slots.acquire().await, slots.acquire().await);
            let result = match probe {
                Some(probe) => timeout(PROBE_TIMEOUT, crate::queue::isolated(probe(previous))).await,
                None => Ok(Err(Failure::retry("NotReady", "the backlog is measured once the object is ready"))),
            };
            let result = result.unwrap_or_else(|_| Err(Failure::retry("BrokerTimeout", "the broker did not answer")));
            let mut entries = backlogs.0.entries.lock();
            let entry = entries.get_mut(&subject).filter(|entry| entry.owner.2 == uid);
            let has_changed = entry.is_some_and(|entry| record(&subject, entry, result, active.max(idle) + GRACE));
            drop(entries);
            if has_changed {
                backlogs.0.problems.notify(&subject);
            }
        }));
    }
}

/// Stores a result, and returns whether the entry's problem has changed.
fn record(subject: &Subject, entry: &mut Entry, result: Result<Backlog, Failure>, lifetime: Duration) -> bool {
    let now = Instant::now();
    (entry.is_measuring, entry.polled) = (false, now);
    match result {
        Ok(backlog) => {
            entry.estimator.observe(&backlog, entry.workers.replicas, now);
            (entry.latest, entry.failures) = (Some((backlog, now + lifetime)), 0);
            entry.problem.take().is_some()
        }
        Err(failure) => {
            (entry.latest, entry.failures) = (None, entry.failures.saturating_add(1));
            let lasts = entry.failures >= LASTING_FAILURES || !failure.is_transient();
            // A message may vary from one attempt to the next, and must not cause a status write each time.
            let is_new = lasts && entry.problem.as_ref().is_none_or(|known| known.reason != failure.reason);
            if is_new {
                let Subject { namespace, kind, name } = subject;
                tracing::info!(%kind, %namespace, %name, reason = failure.reason, "the backlog is unknown");
                entry.problem = Some(failure);
            }
            is_new
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_objects_lengthen_the_period() {
        let seconds = |objects| [ACTIVE_PERIOD, IDLE_PERIOD].map(|it| period(it, objects).as_secs());
        assert_eq!([0, 150, 4000].map(seconds), [[5, 15], [5, 15], [100, 400]]);
    }
}
