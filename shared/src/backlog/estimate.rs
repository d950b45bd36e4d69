//! Tells from successive measurements what more replicas can help with, and how many are needed. It does no I/O.
//!
//! A part of a backlog counts only while some of its events are seen to finish. So a stuck partition or a dead sink
//! adds no replica, even before anything has found out what is wrong.

use std::time::Duration;

use tokio::time::Instant;

use super::{Backlog, Workers};

/// How long after an event has finished its part counts as flowing. It spans several commits of a Kafka consumer.
const FLOWING_FOR: Duration = Duration::from_secs(20);
/// How long a counter may stay below its highest value before it counts as reset, as by a replay.
const RESET_AFTER: Duration = Duration::from_secs(60);
/// The weight that each new rate leaves to the earlier ones.
const DECAY: f64 = 0.5;

#[derive(Default)]
pub(super) struct Estimator {
    parts: Vec<PartHistory>,
    /// The last measurement's time, and the replicas then.
    last: Option<(Instant, u32)>,
    /// The replica-seconds since an event was last seen to finish.
    pending_work: f64,
    /// Decaying sums of finished events, and of the replica-seconds that they took.
    events: f64,
    work: f64,
}

struct PartHistory {
    /// A counter may dip while events move between a broker and a replica. Only a new high is progress.
    highest: i64,
    since: Instant,
    is_flowing: bool,
}

/// What follows from a measurement and those before it.
#[derive(Debug, PartialEq)]
pub(super) struct Estimate {
    /// The events that more replicas can help with. Without a replica, those that are not known to be stuck.
    pub(super) scalable: u64,
    /// The events that one replica finishes in a second.
    rate: Option<f64>,
    /// Whether at least one replica is needed.
    is_active: bool,
    /// Whether there is work that is not known to be stuck.
    has_work: bool,
    replicas: u32,
    max_replicas: u32,
}

impl Estimator {
    pub(super) fn observe(&mut self, backlog: &Backlog, replicas: u32, now: Instant) {
        if self.parts.len() != backlog.parts.len() {
            let new = |highest| PartHistory { highest, since: now, is_flowing: false };
            self.parts = backlog.parts.iter().map(|part| new(part.finished)).collect();
        }
        let mut finished = 0.0;
        for (history, part) in self.parts.iter_mut().zip(&backlog.parts) {
            let has_advanced = part.finished > history.highest;
            if has_advanced {
                finished += part.finished.abs_diff(history.highest) as f64;
            }
            if has_advanced || (part.finished < history.highest && now >= history.since + RESET_AFTER) {
                *history = PartHistory { highest: part.finished, since: now, is_flowing: has_advanced };
            }
            history.is_flowing &= now < history.since + FLOWING_FOR;
        }
        match self.last.replace((now, replicas)) {
            Some((then, before @ 1..)) if replicas > 0 => {
                // A sink that has just recovered is not slow for having been down.
                let most = (now - then).max(FLOWING_FOR).as_secs_f64() * f64::from(before);
                self.pending_work = (self.pending_work + (now - then).as_secs_f64() * f64::from(before)).min(most);
            }
            _ => self.pending_work = 0.0,
        }
        if finished > 0.0 && self.pending_work > 0.0 {
            (self.events, self.work) = (self.events * DECAY + finished, self.work * DECAY + self.pending_work);
        }
        if finished > 0.0 || backlog.events == 0 {
            self.pending_work = 0.0;
        }
    }

    /// `backlog` is the one last observed.
    pub(super) fn estimate(&self, backlog: &Backlog, workers: Workers) -> Estimate {
        let can_work = !workers.is_paused && !workers.is_blocked;
        let parts = backlog.parts.iter().zip(&self.parts);
        let counted = parts.filter(|(_, history)| can_work && (history.is_flowing || workers.replicas == 0));
        // A light load may be finished whenever it is measured.
        let is_flowing = self.parts.iter().any(|history| history.is_flowing);
        Estimate {
            scalable: counted.fold(0, |sum, (part, _)| sum.saturating_add(part.scalable)),
            rate: (self.work > 0.0).then(|| self.events / self.work),
            is_active: !workers.is_paused && (backlog.needs_replica || workers.has_request || is_flowing),
            has_work: can_work && backlog.parts.iter().any(|part| part.scalable > 0),
            replicas: workers.replicas,
            max_replicas: backlog.max_replicas.unwrap_or(u32::MAX).max(1),
        }
    }
}

impl Estimate {
    /// How long the present replicas need for the scalable events.
    pub(super) fn scalable_seconds(&self) -> Option<f64> {
        match (self.scalable, self.replicas) {
            (0, _) => Some(0.0),
            (_, 0) => None,
            (events, replicas) => Some(events as f64 / self.rate? / f64::from(replicas)),
        }
    }

    /// The events to scale by. It is 1 if a replica is needed but more would not help, or might not: the first replica
    /// has to show that events finish.
    pub(super) fn signal_events(&self) -> u64 {
        (if self.replicas == 0 { 0 } else { self.scalable }).max(self.is_active.into())
    }

    /// The replicas that would finish the scalable events within `seconds`.
    pub(super) fn signal_replicas(&self, seconds: u32) -> u32 {
        let wanted = match self.rate {
            _ if !self.is_active => return 0,
            _ if !self.has_work || self.replicas == 0 => 1,
            Some(rate) if self.scalable > 0 => (self.scalable as f64 / rate / f64::from(seconds.max(1))).ceil() as u32,
            // Nothing finishes, as while replicas start or restore. Neither more nor fewer would help.
            _ => self.replicas,
        };
        wanted.clamp(1, self.max_replicas)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Part, *};

    /// Observes a backlog of one part every five seconds: its finished and its scalable events.
    fn after(samples: &[(i64, u64)], workers: Workers, edit: fn(&mut Backlog)) -> Estimate {
        let (mut estimator, mut backlog, mut now) = (Estimator::default(), Backlog::default(), Instant::now());
        for &(finished, scalable) in samples {
            let parts = vec![Part { finished, scalable }];
            backlog = Backlog { events: scalable, parts, needs_replica: scalable > 0, ..Backlog::default() };
            edit(&mut backlog);
            now += Duration::from_secs(5);
            estimator.observe(&backlog, workers.replicas, now);
        }
        estimator.estimate(&backlog, workers)
    }

    #[test]
    fn replicas_follow_the_work_that_they_can_help_with() {
        let of = |replicas| Workers { replicas, ..Workers::default() };
        let flowing = &[(0, 1050), (50, 1000)][..];
        let died = &[flowing, &[(50, 9000); 4]].concat()[..];
        let replayed = &[&[(900, 0)][..], &[(0, 900); 12], &[(50, 1000)]].concat()[..];
        let plain: fn(&mut Backlog) = |_| {};
        // The scalable events, then the signal in events, and in replicas for 25 seconds.
        for (case, samples, workers, edit, expected) in [
            ("idle", &[(7, 0), (7, 0)][..], of(1), plain, (0, 0, 0)),
            ("a light load", &[(7, 0), (8, 0)], of(2), plain, (0, 1, 1)),
            ("at zero", &[(0, 1000)], of(0), plain, (1000, 1, 1)),
            ("10 a second", flowing, of(1), plain, (1000, 1000, 4)),
            ("5 a second for each", flowing, of(2), plain, (1000, 1000, 8)),
            ("three tasks", flowing, of(1), |it| it.max_replicas = Some(3), (1000, 1000, 3)),
            ("never a success", &[(0, 10), (0, 9000)], of(1), plain, (0, 1, 1)),
            ("no longer a success", died, of(2), plain, (0, 1, 2)),
            ("a dip is no progress", &[(50, 900), (20, 900), (50, 900)], of(1), plain, (0, 1, 1)),
            ("after a replay", replayed, of(1), plain, (1000, 1000, 16)),
            ("a known outage", flowing, Workers { is_blocked: true, ..of(3) }, plain, (0, 1, 1)),
            ("only stuck keys", &[(0, 0), (9, 0)], of(3), |it| it.needs_replica = true, (0, 1, 1)),
            ("paused", flowing, Workers { is_paused: true, has_request: true, ..of(0) }, plain, (0, 0, 0)),
            ("a timer", &[(0, 0)], of(0), |it| it.needs_replica = true, (0, 1, 1)),
            ("a redrive", &[(0, 0)], Workers { has_request: true, ..of(0) }, plain, (0, 1, 1)),
        ] {
            let it = after(samples, workers, edit);
            assert_eq!((it.scalable, it.signal_events(), it.signal_replicas(25)), expected, "{case}");
        }
        assert_eq!(after(flowing, of(2), plain).scalable_seconds(), Some(100.0));
        assert_eq!(after(flowing, of(0), plain).scalable_seconds(), None);
    }

    #[test]
    fn a_stuck_part_is_left_out() {
        let (mut estimator, start) = (Estimator::default(), Instant::now());
        let backlog = |finished| {
            let parts = vec![Part { finished: 3, scalable: 5000 }, Part { finished, scalable: 20 }];
            Backlog { events: 5020, parts, ..Backlog::default() }
        };
        estimator.observe(&backlog(0), 1, start);
        estimator.observe(&backlog(9), 1, start + Duration::from_secs(5));
        assert_eq!(estimator.estimate(&backlog(9), Workers { replicas: 1, ..Workers::default() }).scalable, 20);
        assert!(backlog(9).has_oldest_of(&backlog(9)) && !backlog(9).has_oldest_of(&backlog(0)));
    }
}
