//! A durable's unacknowledged messages that are with this replica, from their arrival to their acks.

mod look_ahead;

use std::{
    collections::{BTreeMap, BTreeSet, btree_map},
    future::poll_fn,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use delivery::{OrderKey, Reservation};
use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use parking_lot::Mutex;

use self::look_ahead::Read;
use super::{acknowledged::Acknowledged, deferred::Deferred, resequencer::Resequencer};
use crate::{
    client::Message,
    dispatch::{
        acks::{AckKind, Acks},
        binding::Binding,
        delivery_log::DeliveryLog,
        info::ConsumerInfo,
        job::{JobResult, MessageJob, Origin, Received},
        mapping::EventIdentity,
        metadata::MessageMetadata,
        prefetch::Prefetch,
        problems::{ProblemKind, ProblemSlot},
        stats::TriggerStats,
        subscription::Config,
        target_queue::{self, TargetQueue},
    },
};

const MAX_REDELIVERY_DELAY: Duration = Duration::from_secs(60);
/// How many NAKed messages are remembered.
const MAX_REFUSED: usize = 4096;
/// With key order many messages may only join their key's queue, so no pull asks for fewer.
const MIN_KEYED_PULL: usize = 256;

/// A message in memory.
struct Entry {
    received: Arc<Received>,
    key: Option<OrderKey>,
    /// How many targets still have a job for it. It is zero while the message is held back.
    jobs: usize,
    ack: AckKind,
}

pub(super) struct Pending {
    config: Arc<Config>,
    stats: Arc<TriggerStats>,
    binding: Arc<Binding>,
    log: Arc<Mutex<DeliveryLog>>,
    pub reservation: Reservation,
    pub acks: Acks,
    acknowledged: Acknowledged,
    queues: Vec<TargetQueue>,
    /// By epoch and sequence. The epoch is also the position of their jobs.
    entries: BTreeMap<(u64, u64), Entry>,
    /// It grows when the durable is made again. Messages of earlier epochs are delivered but never acked: the server
    /// matches an ack by sequence alone, and in a recreated stream that is another message.
    epoch: u64,
    deferred: Deferred,
    reads: FuturesUnordered<BoxFuture<'static, Read>>,
    unreadable: ProblemSlot,
    /// The sequences that were NAKed with a delay, and have not come back.
    refused: BTreeSet<u64>,
    /// The reply subject of the latest delivery, and the time of the newest message.
    latest_reply: String,
    newest: Timestamp,
    /// Whether earlier messages may be elsewhere, so that no new one may be sent.
    holds_back: bool,
    /// Whether the messages are being given back. It ends when the last call has.
    is_releasing: bool,
    prefetch: Prefetch,
}

impl Pending {
    pub(super) fn new(
        config: &Arc<Config>,
        stats: &Arc<TriggerStats>,
        binding: &Arc<Binding>,
        log: Arc<Mutex<DeliveryLog>>,
        reservation: Reservation,
    ) -> Self {
        Self {
            config: config.clone(),
            stats: stats.clone(),
            binding: binding.clone(),
            log,
            reservation,
            acks: Acks::default(),
            acknowledged: Acknowledged::new(&binding.order),
            queues: TargetQueue::for_all(Origin::Durable, config, stats),
            entries: BTreeMap::new(),
            epoch: 0,
            deferred: Deferred::default(),
            reads: FuturesUnordered::new(),
            unreadable: ProblemSlot::new(stats, ProblemKind::Unreadable),
            refused: BTreeSet::new(),
            latest_reply: String::new(),
            newest: Timestamp::UNIX_EPOCH,
            holds_back: false,
            is_releasing: false,
            prefetch: Prefetch::new(),
        }
    }

    pub(super) fn configure(&mut self, config: &Arc<Config>) {
        self.config = config.clone();
        self.queues.iter_mut().for_each(|queue| queue.configure(config));
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len() + self.deferred.len()
    }

    pub(super) fn is_releasing(&self) -> bool {
        self.is_releasing && !self.entries.is_empty()
    }

    /// Whether every target has an address. Until then delivery waits, rather than failing the whole backlog.
    pub(super) fn targets_are_known(&self) -> bool {
        self.queues.iter().all(TargetQueue::has_address)
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.queues.iter().any(TargetQueue::has_waiting)
    }

    /// Takes a delivery, or with `is_wanted` false gives it back.
    pub(super) fn arrive(&mut self, message: Message, is_wanted: bool, resequencer: Option<&mut Resequencer>) {
        let Some(metadata) = MessageMetadata::of(&message) else { return };
        let MessageMetadata { sequence, time, delivery_count, .. } = metadata;
        if let Some(resequencer) = resequencer {
            resequencer.arrived(metadata.consumer_sequence, delivery_count > 1);
            // A message that is given back counts as elsewhere.
            if !is_wanted {
                *resequencer = Resequencer::new();
            }
            self.set_holds_back(resequencer.is_waiting());
        }
        let held = self.entries.get(&(self.epoch, sequence)).map(|entry| entry.received.identity.time);
        if held.is_some_and(|held| held != time) {
            self.orphan_all();
        }
        self.log.lock().arrived(&metadata);
        self.is_releasing = self.is_releasing();
        self.newest = self.newest.max(time);
        self.latest_reply.clear();
        self.latest_reply.extend(message.reply.as_deref());
        let was_refused = self.refused.remove(&sequence);
        if held == Some(time) {
            return;
        }
        if !is_wanted || self.is_releasing {
            return self.acknowledge(message, AckKind::Nak(None));
        }

        let (options, targets) = (&self.config.options, self.queues.len());
        self.stats.received(&message, targets);
        let received = Received { identity: EventIdentity::new(Some(&metadata)), sequence: Some(sequence), message };
        let key = received.key(&options.order, &self.stats);
        if self.deferred.contains(look_ahead::queue_of(key), sequence) {
            return self.log.lock().defer(sequence);
        }
        if delivery_count > 1 && self.acknowledged.contains(sequence, time) {
            return self.acknowledge(received.message, AckKind::Ack);
        }
        if !received.passes(&options.filter, &self.stats) {
            self.stats.metrics.filtered.add(targets as u64);
            return self.acknowledge(received.message, AckKind::Ack);
        }
        if key.is_none() && options.order.is_by_key() {
            self.stats.metrics.unkeyed.add(targets as u64);
        }
        if self.must_defer(key, sequence, received.cost()) {
            self.defer(key, sequence, received.cost());
        } else {
            self.insert(sequence, received, key, was_refused);
        }
    }

    fn insert(&mut self, sequence: u64, received: Received, key: Option<OrderKey>, has_failed: bool) {
        self.reservation.take(received.cost());
        let mut entry = Entry { received: Arc::new(received), key, jobs: 0, ack: AckKind::Ack };
        if !self.holds_back {
            entry.enqueue(&mut self.queues, self.epoch, has_failed);
        }
        self.entries.insert((self.epoch, sequence), entry);
    }

    /// Begins or ends holding new messages back. At the end they are queued in the order of the stream.
    pub(super) fn set_holds_back(&mut self, holds_back: bool) {
        if std::mem::replace(&mut self.holds_back, holds_back) == holds_back || holds_back {
            return;
        }
        for (id, mut entry) in Vec::from_iter(self.entries.extract_if(.., |_, entry| entry.jobs == 0)) {
            if id.0 == self.epoch && self.must_defer(entry.key, id.1, entry.received.cost()) {
                self.reservation.release(entry.received.cost());
                self.defer(entry.key, id.1, entry.received.cost());
            } else {
                entry.enqueue(&mut self.queues, id.0, false);
                self.entries.insert(id, entry);
            }
        }
        self.deferred.keys().into_iter().for_each(|key| self.read_if_low(key));
    }

    /// How many of the messages that `info` may count as unacknowledged are here, or were NAKed from here.
    pub(super) fn count_own(&self, info: &ConsumerInfo) -> u64 {
        let (first, last) = (info.ack_floor.sequence + 1, info.delivered.sequence);
        if first > last {
            return 0;
        }
        let in_memory = self.entries.range((self.epoch, first)..=(self.epoch, last)).count();
        (in_memory + self.refused.range(first..=last).count() + self.deferred.count_within(&(first..=last))) as u64
    }

    /// Starts all calls and reads that may start.
    pub(super) fn start(&mut self) {
        if self.targets_are_known() {
            self.queues.iter_mut().for_each(|queue| while queue.start() {});
            self.start_reads();
        }
    }

    /// How many messages to pull now, as far as the calls need them. The slowest target decides.
    pub(super) fn demand(&mut self) -> usize {
        let is_keyed = self.config.options.order.is_by_key();
        let deferred = if is_keyed { 0 } else { self.deferred.len() };
        let each = self.queues.iter().map(|queue| {
            let (capacity, load) = (queue.capacity(), queue.load() + deferred);
            let prefetch = self.prefetch.messages(capacity);
            // Refilling at half keeps the pulls large.
            if load < capacity + prefetch / 2 { capacity + prefetch - load } else { 0 }
        });
        match each.min().unwrap_or(0) {
            demand @ 1.. if is_keyed => demand.max(MIN_KEYED_PULL),
            demand => demand,
        }
    }

    /// Whether the buffer can take new messages. Those that wait to be read again come first.
    pub(super) fn has_room(&self) -> bool {
        self.reservation.fits(1) && !self.may_read()
    }

    /// Waits until something has been finished or read, or a call may be able to start. Cancel safe.
    pub(super) async fn progress(&mut self) {
        poll_fn(|cx| {
            let mut is_ready = target_queue::poll_all(&mut self.queues, cx);
            while !self.reads.is_empty()
                && let Poll::Ready(Some(read)) = self.reads.poll_next_unpin(cx)
            {
                self.on_read(read);
                is_ready = true;
            }
            if is_ready { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        for index in 0..self.queues.len() {
            while let Some(job) = self.queues[index].next_exit() {
                self.finish(job);
            }
        }
    }

    fn finish(&mut self, job: MessageJob) {
        let MessageJob { received, key, position: epoch, result, .. } = job;
        let id = (epoch, received.sequence.unwrap_or_default());
        drop(received);
        if self.deferred.len() > 0 {
            self.read_if_low(look_ahead::queue_of(key));
        }
        let btree_map::Entry::Occupied(mut slot) = self.entries.entry(id) else { return };
        let entry = slot.get_mut();
        entry.ack = match (result, entry.ack) {
            (JobResult::Failed, _) if !self.is_releasing => {
                AckKind::Nak(Some(redelivery_delay(&entry.received.message)))
            }
            (JobResult::Failed | JobResult::Unfinished, AckKind::Ack) => AckKind::Nak(None),
            (_, ack) => ack,
        };
        entry.jobs -= 1;
        if entry.jobs == 0 {
            let entry = slot.remove();
            self.settle(id, entry);
        }
    }

    /// Acks or NAKs a message that has left `entries`.
    fn settle(&mut self, (epoch, sequence): (u64, u64), Entry { received, ack, .. }: Entry) {
        self.reservation.release(received.cost());
        let message = Arc::try_unwrap(received).map_or_else(
            |shared| Message::new(b"", shared.message.reply.as_deref().map(str::as_bytes), b"", b""),
            |received| received.message,
        );
        if ack == AckKind::Ack {
            self.prefetch.count_delivery();
        }
        if epoch != self.epoch {
            MessageMetadata::of(&message)
                .inspect(|metadata| _ = self.log.lock().finished(metadata, ack == AckKind::Ack));
            return;
        }
        if let AckKind::Nak(Some(_)) = ack {
            self.refused.insert(sequence);
            if self.refused.len() > MAX_REFUSED {
                self.refused.pop_first();
            }
        }
        self.acknowledge(message, ack);
    }

    fn acknowledge(&mut self, message: Message, ack: AckKind) {
        let Some(metadata) = MessageMetadata::of(&message) else { return };
        if !self.log.lock().finished(&metadata, ack == AckKind::Ack) {
            return;
        }
        if ack == AckKind::Ack {
            self.acknowledged.insert(metadata.sequence, metadata.time);
        }
        if let Some(reply) = message.reply {
            self.acks.push(reply, ack);
        }
    }

    /// Acks a message that is not in memory.
    pub(super) fn acknowledge_sequence(&mut self, sequence: u64, ack: AckKind) {
        self.acks.push(MessageMetadata::reply_for(&self.latest_reply, sequence, self.newest), ack);
    }

    /// Reports the messages in memory as in progress.
    pub(super) fn send_in_progress(&mut self) {
        for (_, entry) in self.entries.range((self.epoch, 0)..) {
            entry.received.message.reply.iter().for_each(|reply| self.acks.push(reply.clone(), AckKind::InProgress));
        }
    }

    /// Gives back all messages that are not in a call, and those when their call has ended. Returns the sequences of
    /// those that are not in memory, which are too many to NAK at once. With `with_refused`, they include those that
    /// were NAKed with a delay, which the next reader would otherwise wait for.
    pub(super) fn release(&mut self, with_refused: bool) -> Vec<u64> {
        self.is_releasing = true;
        for (id, entry) in Vec::from_iter(self.entries.extract_if(.., |_, entry| entry.jobs == 0)) {
            self.settle(id, Entry { ack: AckKind::Nak(None), ..entry });
        }
        for index in 0..self.queues.len() {
            self.queues[index].withdraw(|_| true).into_iter().for_each(|job| self.finish(job));
        }
        let refused = std::mem::take(&mut self.refused).into_iter().filter(|_| with_refused);
        let mut sequences = Vec::from_iter(self.deferred.sequences().chain(refused));
        sequences.sort_unstable();
        self.forget_deferred();
        sequences
    }

    /// Drops the unsent acks and begins a new epoch, as the durable or its stream has been made again.
    pub(super) fn orphan_all(&mut self) {
        self.acks = Acks::default();
        self.begin_epoch();
    }

    pub(super) fn begin_epoch(&mut self) {
        self.epoch += 1;
        self.acknowledged = Acknowledged::new(&self.binding.order);
        (self.refused, self.newest) = (BTreeSet::new(), Timestamp::UNIX_EPOCH);
        self.forget_deferred();
    }

    fn forget_deferred(&mut self) {
        let count = std::mem::take(&mut self.deferred).len();
        self.stats.metrics.waiting.sub((count * self.queues.len()) as u64);
        self.log.lock().forget_deferred();
        self.reads.clear();
        self.unreadable.clear();
        // What remains beyond the entries is for the deferred messages and their reads.
        let in_memory: usize = self.entries.values().map(|entry| entry.received.cost()).sum();
        self.reservation.release(self.reservation.used() - in_memory);
    }
}

impl Entry {
    fn enqueue(&mut self, queues: &mut [TargetQueue], epoch: u64, has_failed: bool) {
        self.jobs = queues.len();
        queues
            .iter_mut()
            .for_each(|queue| queue.push(MessageJob::new(self.received.clone(), self.key, epoch), has_failed));
    }
}

/// The NAK delay: one second, doubled with each delivery.
fn redelivery_delay(message: &Message) -> Duration {
    let delivery_count = MessageMetadata::of(message).map_or(1, |metadata| metadata.delivery_count);
    Duration::from_secs(2u64.saturating_pow(delivery_count.saturating_sub(1))).min(MAX_REDELIVERY_DELAY)
}
