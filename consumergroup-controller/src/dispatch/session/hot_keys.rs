//! Keeps a stuck or hot key from filling the look-ahead: its records are passed over, and read again when it runs low.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use delivery::OrderKey;
use futures::FutureExt;
use kafka::rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use shared::api::gap::Cause;

use super::{
    BlockingResult, Session,
    flow::{Admission, RECORDS_AT_ONCE},
};
use crate::{
    dispatch::{
        backlog::{Entry, Removal},
        partition::PartitionId,
        passed_over::ScanStep,
        reader::Reader,
    },
    event::Record,
};

/// Each is an entry in commit metadata, and keeps some records in memory.
const MAX_KEYS: usize = 256;
/// In an outage all keys are stuck, and pausing is right. But a few stuck keys that hide all others look the same.
const MAX_KEYS_IN_OUTAGE: usize = 8;
/// How long a record must have been failing for its key to count as stuck. A busy sink refuses some calls anyway.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// How many records a key keeps, unless two batches are more.
const KEPT_RECORDS: usize = 32;
/// The room beyond the look-ahead for keys that have no record queued.
const SPARE_BYTES: usize = 1 << 20;
/// How long the second consumer may bring nothing, wanted or not, before it is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_CREDIT: usize = 20_000;

/// The state of the second consumer.
#[derive(Default)]
pub(super) struct Rereading {
    reader: Option<Arc<Reader>>,
    last_used: Option<Instant>,
    /// After a failure, when to try again.
    retry_at: Option<Instant>,
    /// While other keys keep the calls busy, it reads one record for every two of the group's client.
    credit: usize,
}

impl Session<'_> {
    /// How many records `key` keeps when it is passed over. One whose first record fails needs no more.
    fn share(&self, key: OrderKey) -> usize {
        if self.dispatcher.first(key).is_some_and(|first| first.last_failure.is_some()) {
            return 1;
        }
        let backlog = self.dispatcher.backlog(key);
        let fitting = (self.backlog.look_ahead().1 / 16 * backlog.events).checked_div(backlog.bytes);
        KEPT_RECORDS.max(2 * self.backlog.limits.batch).min(fitting.unwrap_or(1)).max(1)
    }

    fn has_room(&self, key: OrderKey) -> bool {
        let (waiting, most) = self.backlog.look_ahead();
        match self.dispatcher.backlog(key).events {
            0 => waiting < most + SPARE_BYTES,
            events => waiting < most && events < self.share(key),
        }
    }

    /// Whether the look-ahead is filling up with records that cannot start, and another key may be passed over.
    fn is_clogged(&self) -> bool {
        let (waiting, most) = self.backlog.look_ahead();
        waiting >= most / 2
            && self.dispatcher.ready() < self.backlog.limits.in_flight
            && self.passed_over.len() < if self.dispatcher.is_in_outage() { MAX_KEYS_IN_OUTAGE } else { MAX_KEYS }
    }

    /// Whether a record that the group's client has just fetched is left to be read again.
    pub(super) fn passes_over(&mut self, key: OrderKey, entry: &Entry) -> bool {
        let Some(digest) = entry.key else { return false };
        self.rereading.credit = (self.rereading.credit + 1).min(MAX_CREDIT);
        if !self.passed_over.contains(key) {
            if !self.is_clogged() || self.dispatcher.backlog(key).events <= self.share(key) {
                return false;
            }
            let from = self.evict_beyond_share(key).map_or(entry.offset, |first| first.offset);
            self.passed_over.insert(key, entry.partition, digest, from);
        }
        self.backlog.count_passed_over(entry, 1);
        self.context.metrics.refetched.inc();
        true
    }

    fn pass_over(&mut self, key: OrderKey) {
        if let Some(Entry { partition, offset, key: Some(digest), .. }) = self.evict_beyond_share(key) {
            self.passed_over.insert(key, partition, digest, offset);
        }
    }

    /// A paused partition resumes when it runs low, which it never would with the records of a stuck key.
    fn pass_over_stuck_keys(&mut self, now: Instant) {
        if self.dispatcher.is_in_outage() {
            return;
        }
        let failed = self.dispatcher.jobs().filter(|it| it.last_failure.is_some()).map(|it| &it.job.entry);
        let stuck = failed
            .filter(|it| it.started.is_some_and(|at| now >= at + STUCK_AFTER) && self.backlog.is_paused(&it.partition));
        for key in Vec::from_iter(stuck.filter_map(|it| self.backlog.order_key(&it.partition, it.key))) {
            if self.passed_over.len() < MAX_KEYS || self.passed_over.contains(key) {
                self.pass_over(key);
            }
        }
    }

    /// Returns the first entry that it has evicted.
    fn evict_beyond_share(&mut self, key: OrderKey) -> Option<Entry> {
        let evicted = self.dispatcher.truncate(key, self.share(key));
        for job in &evicted {
            self.backlog.remove(&job.entry, Removal::Evicted);
            self.backlog.count_passed_over(&job.entry, 1);
        }
        self.context.metrics.refetched.inc_by(evicted.len() as u64);
        evicted.first().map(|job| job.entry)
    }

    pub(super) fn check_low(&mut self, key: OrderKey) {
        if self.passed_over.contains(key) && self.dispatcher.backlog(key).events <= self.share(key) / 2 {
            self.passed_over.mark_low(key);
        }
    }

    /// Passes over the fullest keys if they clog the look-ahead, as no further record of theirs may come to show it.
    pub(super) fn review_hot_keys(&mut self, now: Instant) {
        if self.plan.order_by.is_none() || self.handovers.is_leaving() {
            return;
        }
        if self.is_clogged() {
            let mut bytes = HashMap::<_, usize>::new();
            for entry in self.entries().filter(|entry| entry.started.is_none()) {
                *bytes.entry(self.backlog.order_key(&entry.partition, entry.key)).or_default() += entry.bytes;
            }
            let mut keys = Vec::from_iter(bytes.into_iter().filter_map(|(key, bytes)| Some((bytes, key?))));
            keys.sort_unstable();
            while let Some((_, key)) = keys.pop().filter(|_| self.is_clogged()) {
                self.pass_over(key);
            }
        }
        self.pass_over_stuck_keys(now);
        self.passed_over.keys().into_iter().for_each(|key| self.check_low(key));
        self.rereading.retry_at.take_if(|at| now >= *at);
        if self.rereading.last_used.is_some_and(|at| now >= at + IDLE_TIMEOUT) {
            self.close_reader();
        }
    }

    /// The second consumer, at the records that are wanted next, if any are.
    pub(super) fn reader(&mut self) -> Option<Arc<Reader>> {
        if self.passed_over.is_empty()
            || self.continuity.discontinuity.is_some()
            || self.rereading.retry_at.is_some()
            || (self.rereading.credit < 2 && self.dispatcher.ready() > 0)
        {
            return None;
        }
        let mut passed_over = std::mem::take(&mut self.passed_over);
        let step = passed_over.next_step(|key| self.has_room(key));
        self.passed_over = passed_over;
        if let ScanStep::StartAt(id, offset) = step?
            && let Err(cause) = self.start_scan(id, offset)
        {
            self.on_scan_failure(id, None, &cause);
        }
        self.rereading.reader.clone()
    }

    fn start_scan(&mut self, id: PartitionId, offset: i64) -> Result<(), String> {
        let reader = match &self.rereading.reader {
            Some(reader) => reader,
            None => self.rereading.reader.insert(Arc::new(Reader::new(&self.plan)?)),
        };
        self.rereading.last_used = Some(Instant::now());
        reader.start_at(&self.client.topics[id.0], id.1, offset).map_err(|error| error.to_string())
    }

    pub(super) fn close_reader(&mut self) {
        (self.rereading.reader, self.rereading.last_used) = (None, None);
        self.passed_over.end_scan();
        self.passed_over.next_turn();
    }

    /// After an error the client may go on at any offset, so the scan must not.
    fn on_scan_failure(&mut self, id: PartitionId, code: Option<Code>, cause: &str) {
        if code == Some(Code::AutoOffsetReset) {
            let client = self.client.clone();
            self.blocking_calls.spawn_blocking(move || BlockingResult::LogStart(id, client.log_start(id)));
        } else {
            let cause = format!("cannot read the records again that were passed over: {cause}");
            self.health.on_error(code.unwrap_or(Code::Fail), cause, Instant::now());
        }
        self.close_reader();
        self.rereading.retry_at = Some(Instant::now() + RETRY_DELAY);
    }

    pub(super) fn reread_at_hand(&mut self) {
        if let Some(first) = self.reader().and_then(|reader| reader.receive().now_or_never()) {
            self.reread(first);
        }
    }

    /// Takes `first`, and the records that the second consumer has at hand.
    pub(super) fn reread(&mut self, first: KafkaResult<Record>) {
        let (now, mut received) = (Instant::now(), first);
        for taken in 1.. {
            let Some(id) = self.passed_over.scanned_partition() else { return };
            match received {
                Ok(record) => self.on_reread(id, record, now),
                Err(error) => {
                    return self.on_scan_failure(id, error.rdkafka_error_code(), &error.to_string());
                }
            }
            let reader = if taken < RECORDS_AT_ONCE { self.reader() } else { None };
            let Some(next) = reader.and_then(|reader| reader.receive().now_or_never()) else { return };
            received = next;
        }
    }

    fn on_reread(&mut self, id: PartitionId, record: Record, now: Instant) {
        let Some(frontier) = self.backlog.frontier(&id) else { return };
        (self.rereading.credit, self.rereading.last_used) = (self.rereading.credit.saturating_sub(2), Some(now));
        let offset = record.offset;
        let (delivery, key) = match self.admit(id, record, now) {
            Admission::Queue(delivery, key) => (Some(delivery), key),
            Admission::Filtered | Admission::Ignored => (None, None),
        };
        let has_room = key.is_some_and(|key| self.passed_over.contains(key) && self.has_room(key));
        if self.passed_over.on_record(offset, key, frontier, has_room)
            && let Some(delivery) = delivery
        {
            self.backlog.count_passed_over(&delivery.entry, -1);
            self.queue(delivery, key);
        }
    }

    /// Reports a gap if retention has removed records that were passed over.
    pub(super) fn on_log_start(&mut self, id: PartitionId, start: Option<i64>) {
        if let Some((start, frontier)) = start.zip(self.backlog.frontier(&id))
            && let Some(first) = self.passed_over.skip_to(id, start, frontier)
        {
            self.report_gaps(&[kafka::gap(
                Cause::Deleted,
                &self.client.topics[id.0],
                id.1,
                first..start.min(frontier),
            )]);
        }
    }
}
