//! How much a member may fetch and start, and which partitions it pauses so that it can keep polling.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{Backlog, Entry, Limits, Order, Partition};
use crate::dispatch::partition::PartitionId;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
/// The buffer that the partitions being fetched always get, however much the paused ones and the other members hold.
pub(super) const MIN_BUFFER_BYTES: usize = 16 * KIB;
/// The buffer limit for paused partitions. Records beyond it are evicted, and fetched again on resuming.
pub(super) const MAX_PAUSED_BYTES: usize = 4 * MIB;
pub(super) const MAX_STARTED_BYTES: usize = 8 * MIB;
/// How long a record waits before its partition may be paused. A pause discards prefetched records, so it does not pay
/// for a shorter wait.
pub(super) const PAUSE_AFTER: Duration = Duration::from_millis(250);

/// What the dispatcher is doing.
#[derive(Clone, Copy, Default)]
pub(in crate::dispatch) struct Demand {
    /// The records that wait only for a free call.
    pub(in crate::dispatch) ready: usize,
    pub(in crate::dispatch) in_flight: usize,
    pub(in crate::dispatch) is_in_outage: bool,
}

impl Limits {
    /// The buffer limit for partitions that are being fetched. Partition order needs records of many partitions, and
    /// key order must look past the keys that are busy.
    pub(super) fn buffer_bytes(&self) -> usize {
        match (self.order, self.batch) {
            (Order::None, 1) => 128 * KIB,
            (Order::None, _) => 3 * MIB / 2,
            (Order::Partition, 1) => 768 * KIB,
            (Order::Partition, _) => 4 * MIB,
            (Order::Key(_), batch) => (self.in_flight * batch).saturating_mul(16 * KIB).clamp(4 * MIB, 16 * MIB),
        }
    }

    fn is_by_key(&self) -> bool {
        matches!(self.order, Order::Key(_))
    }
}

impl Backlog {
    /// Whether the client may be polled.
    pub(in crate::dispatch) fn has_capacity(&self, demand: Demand) -> bool {
        if self.is_overrun && self.paused < self.partitions.len() {
            return false;
        }
        let has_enough = self.limits.is_by_key() && demand.ready >= 2 * self.limits.in_flight * self.limits.batch;
        self.fetching_bytes < MIN_BUFFER_BYTES
            || (!has_enough
                && self.fetching_bytes + self.paused_bytes / 2 < self.limits.buffer_bytes()
                && self.reservation.room() > 0)
    }

    /// The bytes that wait, and the most that may.
    pub(in crate::dispatch) fn look_ahead(&self) -> (usize, usize) {
        (self.fetching_bytes + self.paused_bytes, self.limits.buffer_bytes().min(self.reservation.allowance()))
    }

    /// Whether memory allows another call. One at a time always may start, or nothing would free any.
    pub(in crate::dispatch) fn may_start(&mut self, in_flight: usize) -> bool {
        let fits = self.fits_more();
        self.is_overrun = !fits && self.started_bytes > 0 && (self.is_overrun || in_flight == 0);
        fits || in_flight == 0
    }

    fn fits_more(&self) -> bool {
        self.started_bytes < MAX_STARTED_BYTES && self.retained_bytes() < self.reservation.allowance()
    }

    /// The memory that stays in use while the sink is slow: records that have started, and those of paused partitions.
    fn retained_bytes(&self) -> usize {
        self.started_bytes + self.paused_bytes
    }

    /// Marks the partitions that keep the buffer full as paused, and returns them. It is called at each tick.
    pub(in crate::dispatch) fn pause<'a>(
        &mut self,
        entries: impl Iterator<Item = &'a Entry>,
        demand: Demand,
        now: Instant,
    ) -> Vec<PartitionId> {
        // In key order some records always wait long, which is no matter as long as others are fetched.
        let is_flowing = std::mem::take(&mut self.has_fetched) && self.limits.is_by_key();
        let mut slow = BTreeSet::new();
        if self.is_overrun {
            slow.extend(self.assigned());
        } else if !is_flowing && !self.has_capacity(demand) {
            let is_slow = |entry: &&Entry| entry.started.is_none() && now >= entry.fetched + PAUSE_AFTER;
            slow.extend(entries.filter(is_slow).map(|entry| entry.partition));
        }
        slow.retain(|id| self.partitions.get(id).is_some_and(|partition| partition.resume_at.is_none()));
        for id in &slow {
            self.update(*id, |partition| partition.resume_at = Some(partition.waiting_bytes / 4));
        }
        slow.into_iter().collect()
    }

    /// The paused partitions with waiting records, the fullest first. Each has the offset from which its entries may be
    /// evicted: none of those has started or finished.
    pub(in crate::dispatch) fn eviction_candidates(&self) -> Vec<(PartitionId, i64)> {
        let mut paused = Vec::from_iter(self.partitions.iter().filter(|(_, it)| it.is_resumable() && it.waiting > 0));
        paused.sort_by_key(|(_, partition)| std::cmp::Reverse(partition.waiting_bytes));
        paused.into_iter().map(|(id, it)| (*id, it.started_end.max(it.finished_end))).collect()
    }

    pub(in crate::dispatch) fn must_evict(&self) -> bool {
        self.paused_bytes > MAX_PAUSED_BYTES || self.retained_bytes() >= self.reservation.allowance()
    }

    /// Notes that a paused partition will be fetched again from `offset`.
    pub(in crate::dispatch) fn rewind(&mut self, id: PartitionId, offset: i64) {
        self.update(id, |partition| (partition.first_evicted, partition.last_taken) = (Some(offset), None));
    }

    /// Marks the paused partitions that have run low as resumed, and returns them.
    pub(in crate::dispatch) fn resume(&mut self, demand: Demand) -> Vec<PartitionId> {
        if self.paused == 0 || self.is_overrun {
            return Vec::new();
        }
        let has_free_call = demand.in_flight < self.limits.in_flight
            && (demand.in_flight == 0 || self.fits_more())
            && (!demand.is_in_outage || demand.ready == 0);
        // What still waits then is behind busy keys, and might never run low.
        let (waiting, most) = self.look_ahead();
        let lacks_keys = self.limits.is_by_key() && has_free_call && demand.ready == 0 && waiting < most * 3 / 4;
        let is_low = |partition: &Partition| {
            let could_start = has_free_call && (self.limits.order != Order::Partition || partition.started == 0);
            // Evicted records would only be evicted again, unless one can start.
            Some(partition.waiting_bytes) <= partition.resume_at && (could_start || partition.first_evicted.is_none())
        };
        let low = self.partitions.iter().filter(|(_, it)| it.is_resumable() && (lacks_keys || is_low(it)));
        let low = Vec::from_iter(low.map(|(id, _)| *id));
        low.iter().for_each(|id| self.update(*id, |partition| partition.resume_at = None));
        low
    }
}

impl Partition {
    fn is_resumable(&self) -> bool {
        self.resume_at.is_some() && !self.draining
    }
}
