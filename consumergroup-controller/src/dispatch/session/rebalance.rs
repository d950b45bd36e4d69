//! How a session takes partitions on, and how it drains them and hands them over.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use kafka::rdkafka::Offset;

use super::{BlockingResult, DRAIN_TIMEOUT, Session};
use crate::dispatch::{
    backlog::Removal,
    client::{Rebalance, StartPosition},
    follow_up::Senders,
    handover::Step,
    partition::PartitionId,
};

impl Session<'_> {
    pub(super) fn rebalance(&mut self, rebalance: Rebalance) {
        let partitions = self.client.partitions(&rebalance);
        tracing::debug!(rebalance.assigns, rebalance.lost, ?partitions, "rebalancing");
        // The positions of a discontinuity are valid only for the assignment in which it was found.
        if self.continuity.discontinuity.is_some() {
            self.leave(DRAIN_TIMEOUT);
        }
        if !rebalance.assigns {
            self.drain(&partitions);
            if rebalance.lost {
                self.health.set_joined(false);
                self.handovers.lose(partitions, Instant::now(), rebalance);
            } else {
                self.handovers.revoke(partitions, Instant::now() + DRAIN_TIMEOUT, rebalance);
            }
        } else if partitions.is_empty() {
            self.assign(rebalance, BTreeMap::new());
        } else {
            let (client, plan) = (self.client.clone(), self.plan.clone());
            self.blocking_calls
                .spawn_blocking(move || BlockingResult::StartPositions(client.start_positions(&plan, &partitions)));
            self.assigning = Some(rebalance);
        }
    }

    /// Completes an assignment. A partition that is not among `starts` begins at its commit, which the client looks up.
    pub(super) fn assign(&mut self, mut rebalance: Rebalance, mut starts: BTreeMap<PartitionId, StartPosition>) {
        let partitions = self.client.partitions(&rebalance);
        for id in &partitions {
            let (topic, start) = (&self.client.topics[id.0], starts.remove(id));
            if let Some(StartPosition { offset, .. }) = start {
                rebalance.start_at(topic, id.1, offset.map_or(Offset::Beginning, Offset::Offset));
            }
            let StartPosition { offset, inherited, checkpoint, gap } = start.unwrap_or_default();
            self.report_gaps(gap.as_slice());
            self.dispatcher.context.senders.insert(*id, Senders::new(&self.plan));
            let end = self.plan.redrive.as_ref().map(|redrive| redrive.until.get(&id.1).copied().unwrap_or(0));
            self.backlog.assign(*id, inherited, end);
            self.continuity.assign(*id, offset, checkpoint);
            if self.handovers.is_leaving() {
                self.backlog.drain(*id, Vec::new());
            }
        }
        self.check(self.client.complete(&rebalance));
        if self.handovers.is_leaving() {
            self.check(self.client.pause(&partitions));
        } else {
            // The client remembers a pause from when we last had the partition.
            self.check(self.client.resume(&partitions));
        }
        self.health.set_joined(true);
        self.publish_state(Instant::now());
    }

    /// Lets the requests that are under way end, and leaves the partitions' other records to their next owners.
    fn drain(&mut self, partitions: &[PartitionId]) {
        for id in partitions {
            self.backlog.drain(*id, self.passed_over.release(*id));
            if let Some(senders) = self.dispatcher.context.senders.get(id) {
                senders.stop();
            }
        }
        for job in self.dispatcher.withdraw(|job| partitions.contains(&job.entry.partition)) {
            self.backlog.remove(&job.entry, Removal::Abandoned);
        }
    }

    pub(super) fn leave(&mut self, within: Duration) {
        if !self.handovers.is_leaving() {
            let partitions = Vec::from_iter(self.backlog.assigned());
            _ = self.client.pause(&partitions);
            self.drain(&partitions);
            self.handovers.leave(partitions, Instant::now() + within);
        }
    }

    /// Takes the steps of a revocation or of leaving that are due. Tells whether the session is over.
    pub(super) fn hand_over(&mut self) -> bool {
        while let Some(step) = self.handovers.next_step(|id| self.backlog.is_idle(id), Instant::now) {
            match step {
                Step::Commit => {
                    let (client, plan, mut positions) = (self.client.clone(), self.plan.clone(), self.positions());
                    let discontinuity = self.continuity.discontinuity.clone();
                    self.blocking_calls.spawn_blocking(move || match discontinuity {
                        Some(discontinuity) => {
                            let gaps = client.relocate(&plan, &mut positions, &discontinuity);
                            BlockingResult::Relocated(positions, gaps)
                        }
                        None => BlockingResult::Committed(client.commit(positions)),
                    });
                }
                Step::Release(partitions, rebalance) => {
                    for id in &partitions {
                        self.backlog.release(id);
                        self.dispatcher.context.senders.remove(id);
                        self.continuity.release(id);
                    }
                    self.check(self.client.complete(&rebalance));
                }
                Step::Leave => return true,
                Step::LeaveUncommitted => {
                    tracing::warn!("left the group without a last commit: some records will be delivered again");
                    return true;
                }
            }
        }
        false
    }

    pub(super) fn abort_overdue(&mut self, now: Instant) {
        let overdue = Vec::from_iter(self.handovers.overdue(now).filter(|id| !self.backlog.is_idle(id)));
        if !overdue.is_empty() {
            self.dispatcher.abort(|job| overdue.contains(&&job.entry.partition));
        }
    }
}
