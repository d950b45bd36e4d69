//! The state machine for giving up partitions: drain, commit, and only then complete the rebalance or leave the group.
//!
//! It does no I/O. A revocation goes before leaving, and one commit is under way at a time.

use std::time::{Duration, Instant};

use super::partition::PartitionId;

/// The timeout for the last commit, and again for leaving the group.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The revocation and the leave that are in progress. `R` is the rebalance that the revocation has to complete.
pub(super) struct Handovers<R> {
    revoking: Option<(Handover, R)>,
    leaving: Option<Handover>,
    /// The deadline for leaving even without a commit, since commits have no timeout of their own.
    leave_by: Option<Instant>,
}

struct Handover {
    partitions: Vec<PartitionId>,
    /// When to abort the requests that are still in flight.
    abort_at: Instant,
    commit: Commit,
}

#[derive(Clone, Copy, PartialEq)]
enum Commit {
    Due,
    InProgress,
    /// Due again at the next tick.
    Failed,
    Done,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step<R> {
    /// Start a commit, and tell [`Handovers::on_commit`] of its end.
    Commit,
    /// Forget these partitions, and complete the rebalance.
    Release(Vec<PartitionId>, R),
    Leave,
    LeaveUncommitted,
}

impl<R> Handovers<R> {
    pub(super) fn new() -> Self {
        Self { revoking: None, leaving: None, leave_by: None }
    }

    /// Starts a revocation. The client sends no other rebalance before this one is completed, unless it is closing.
    pub(super) fn revoke(&mut self, partitions: Vec<PartitionId>, abort_at: Instant, rebalance: R) {
        self.revoking = Some((Handover { partitions, abort_at, commit: Commit::Due }, rebalance));
    }

    /// As [`Self::revoke`], for a lost assignment, for which the group would accept no commit.
    pub(super) fn lose(&mut self, partitions: Vec<PartitionId>, now: Instant, rebalance: R) {
        self.revoking = Some((Handover { partitions, abort_at: now, commit: Commit::Done }, rebalance));
    }

    pub(super) fn leave(&mut self, partitions: Vec<PartitionId>, abort_at: Instant) {
        self.leaving = Some(Handover { partitions, abort_at, commit: Commit::Due });
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.leaving.is_some()
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.all().next().is_some()
    }

    /// The next step that is due. `is_idle` tells whether a partition has nothing in flight. The clock is read only
    /// while leaving.
    pub(super) fn next_step(
        &mut self,
        is_idle: impl Fn(&PartitionId) -> bool,
        now: impl FnOnce() -> Instant,
    ) -> Option<Step<R>> {
        if let Some(leaving) = self.leaving.as_ref().filter(|leaving| leaving.partitions.iter().all(&is_idle)) {
            let now = now();
            if now >= *self.leave_by.get_or_insert(now + CLOSE_TIMEOUT) {
                return Some(if leaving.commit == Commit::Done { Step::Leave } else { Step::LeaveUncommitted });
            }
        }
        if self.all().any(|handover| handover.commit == Commit::InProgress) {
            return None;
        }
        let first = self.revoking.as_mut().map(|(handover, _)| handover).or(self.leaving.as_mut())?;
        if !first.partitions.iter().all(is_idle) {
            return None;
        }
        match first.commit {
            Commit::InProgress | Commit::Failed => None,
            Commit::Due => {
                first.commit = Commit::InProgress;
                Some(Step::Commit)
            }
            Commit::Done => Some(match self.revoking.take() {
                Some((handover, rebalance)) => Step::Release(handover.partitions, rebalance),
                None => Step::Leave,
            }),
        }
    }

    /// Records the end of a commit. Only the commit before leaving is retried: the group refuses it during a rebalance,
    /// which is soon over.
    pub(super) fn on_commit(&mut self, should_retry: bool) {
        match (&mut self.revoking, &mut self.leaving) {
            (Some((revoking, _)), _) if revoking.commit == Commit::InProgress => revoking.commit = Commit::Done,
            (_, Some(leaving)) => leaving.commit = if should_retry { Commit::Failed } else { Commit::Done },
            _ => {}
        }
    }

    pub(super) fn on_tick(&mut self) {
        if let Some(leaving) = self.leaving.as_mut().filter(|leaving| leaving.commit == Commit::Failed) {
            leaving.commit = Commit::Due;
        }
    }

    /// The partitions whose time to drain is up.
    pub(super) fn overdue(&self, now: Instant) -> impl Iterator<Item = &PartitionId> {
        self.all().filter(move |handover| now >= handover.abort_at).flat_map(|handover| &handover.partitions)
    }

    pub(super) fn take_pending(&mut self) -> Option<R> {
        self.revoking.take().map(|(_, rebalance)| rebalance)
    }

    fn all(&self) -> impl Iterator<Item = &Handover> {
        self.revoking.iter().map(|(handover, _)| handover).chain(&self.leaving)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: PartitionId = (0, 0);
    const B: PartitionId = (0, 1);

    fn when_idle(handovers: &mut Handovers<()>, now: Instant) -> Option<Step<()>> {
        handovers.next_step(|_| true, || now)
    }

    #[test]
    fn a_revocation_is_answered_after_its_partitions_have_drained_and_one_commit_has_ended() {
        let (mut handovers, now) = (Handovers::new(), Instant::now());
        assert_eq!(when_idle(&mut handovers, now), None);
        handovers.revoke(vec![A], now + CLOSE_TIMEOUT, ());
        assert_eq!(handovers.next_step(|id| *id != A, || now), None);
        assert_eq!([now, now + CLOSE_TIMEOUT].map(|at| handovers.overdue(at).count()), [0, 1]);
        assert_eq!(handovers.next_step(|id| *id == A, || now), Some(Step::Commit));
        assert_eq!(when_idle(&mut handovers, now), None);
        handovers.on_commit(true);
        assert_eq!(when_idle(&mut handovers, now), Some(Step::Release(vec![A], ())));

        handovers.lose(vec![B], now, ());
        assert_eq!(when_idle(&mut handovers, now), Some(Step::Release(vec![B], ())));
    }

    #[test]
    fn the_last_commit_is_repeated_and_lets_a_revocation_go_first() {
        let (mut handovers, now) = (Handovers::new(), Instant::now());
        handovers.leave(vec![A, B], now);
        assert_eq!(when_idle(&mut handovers, now), Some(Step::Commit));
        handovers.revoke(vec![A], now, ());
        assert_eq!(when_idle(&mut handovers, now), None);
        handovers.on_commit(true);
        assert_eq!(when_idle(&mut handovers, now), Some(Step::Commit));
        handovers.on_commit(false);
        assert_eq!(when_idle(&mut handovers, now), Some(Step::Release(vec![A], ())));
        assert_eq!(when_idle(&mut handovers, now), None);
        handovers.on_tick();
        assert_eq!(when_idle(&mut handovers, now), Some(Step::Commit));
        handovers.on_commit(false);
        assert_eq!(when_idle(&mut handovers, now), Some(Step::Leave));
    }

    #[test]
    fn no_commit_holds_up_a_member_that_has_drained_to_leave() {
        for revoked in [false, true] {
            let (mut handovers, start) = (Handovers::new(), Instant::now());
            if revoked {
                handovers.revoke(vec![A], start, ());
            }
            handovers.leave(vec![A, B], start);
            assert_eq!(handovers.next_step(|_| false, || start), None);
            let drained = start + CLOSE_TIMEOUT * 2;
            assert_eq!(when_idle(&mut handovers, drained), Some(Step::Commit));
            assert_eq!(when_idle(&mut handovers, drained + CLOSE_TIMEOUT / 2), None);
            assert_eq!(when_idle(&mut handovers, drained + CLOSE_TIMEOUT), Some(Step::LeaveUncommitted));
            assert_eq!(handovers.take_pending().is_some(), revoked);
        }
    }
}
