//! Keeps a stuck or hot key from filling the buffer: its later messages are deferred, and read from the stream again
//! when its queue runs low.

use std::time::Duration;

use delivery::{KeyBacklog, OrderKey};
use shared::Failure;
use tokio::time::sleep;

use super::Pending;
use crate::dispatch::{
    consumer::deferred::{DEFERRED_COST, DeferredMessage},
    jetstream::{Api, StoredMessage, UNAVAILABLE},
    job::Received,
    metadata::MessageMetadata,
};

/// What a key may keep in memory once the buffer is a quarter full. With batches it is at least two of them.
const KEY_MESSAGES: usize = 8;
const KEY_BYTES: usize = 64 * 1024;
/// The most messages that all reads ask for at a time. A server drops requests beyond its own limit.
const MAX_READING: usize = 512;
const MAX_READ: usize = 128;
const RETRY_READ: Duration = Duration::from_secs(1);

/// The result of reading some of a key's deferred messages. One that the stream has removed is None.
pub(super) struct Read {
    key: OrderKey,
    asked: Vec<DeferredMessage>,
    found: Result<Vec<Option<StoredMessage>>, Failure>,
}

/// The queue for deferred messages without a key.
const UNKEYED: OrderKey = OrderKey(0);

pub(super) fn queue_of(key: Option<OrderKey>) -> OrderKey {
    key.unwrap_or(UNKEYED)
}

impl Pending {
    /// What the target that is furthest behind has of a key.
    fn backlog(&self, key: OrderKey) -> KeyBacklog {
        self.queues.iter().map(|queue| queue.backlog(key)).max_by_key(|backlog| backlog.events).unwrap_or_default()
    }

    /// How many messages of a key are read at a time.
    fn read_size(&self) -> usize {
        self.config.options.batch_size.unwrap_or(1).clamp(KEY_MESSAGES, MAX_READ)
    }

    fn follows_deferred(&self, key: Option<OrderKey>, sequence: u64) -> bool {
        self.deferred.len() > 0 && key.and_then(|key| self.deferred.first(key)).is_some_and(|first| first < sequence)
    }

    pub(super) fn must_defer(&self, key: Option<OrderKey>, sequence: u64, cost: usize) -> bool {
        if self.follows_deferred(key, sequence) {
            return true;
        }
        // Pulls go on while messages are held back, however full the buffer is.
        if self.holds_back {
            return !self.reservation.fits(cost);
        }
        let Some(key) = key.filter(|_| self.config.options.order.is_by_key()) else { return false };
        // Reading a message twice costs time, so it is avoided while there is memory to spare. That needs
        // `defer_followers` to take the memory back.
        if self.queues.len() == 1 && self.reservation.used() < self.reservation.allowance() / 4 {
            return false;
        }
        let (KeyBacklog { events, bytes }, batch) = (self.backlog(key), self.config.options.batch_size.unwrap_or(1));
        events >= KEY_MESSAGES.max(2 * batch) || (events > 0 && bytes + cost > KEY_BYTES * batch.div_ceil(KEY_MESSAGES))
    }

    pub(super) fn defer(&mut self, key: Option<OrderKey>, sequence: u64, cost: usize) {
        self.log.lock().defer(sequence);
        if self.deferred.insert(queue_of(key), DeferredMessage { sequence, cost }) {
            self.reservation.take(DEFERRED_COST);
            self.stats.metrics.waiting.add(self.queues.len() as u64);
        }
    }

    /// Defers all messages that wait behind their keys, for when they have filled the buffer.
    ///
    /// Not with several targets, of which one may already have got the message, nor while the messages of a former
    /// durable remain, which cannot be read again.
    pub(in crate::dispatch::consumer) fn defer_followers(&mut self) {
        let has_orphans = self.entries.first_key_value().is_some_and(|((epoch, _), _)| *epoch != self.epoch);
        let [queue] = &mut self.queues[..] else { return };
        if has_orphans {
            return;
        }
        for job in queue.remove_followers() {
            let (sequence, cost) = (job.received.sequence.unwrap_or_default(), job.received.cost());
            self.entries.remove(&(self.epoch, sequence));
            self.reservation.release(cost);
            self.defer(job.key, sequence, cost);
        }
    }

    /// The sequences of the deferred messages. It also brings the log's lower bound of them up to date.
    pub(in crate::dispatch::consumer) fn review_deferred(&mut self) -> Vec<u64> {
        self.log.lock().first_deferred = self.deferred.lowest();
        self.deferred.sequences().collect()
    }

    pub(super) fn read_if_low(&mut self, key: OrderKey) {
        let KeyBacklog { events, bytes } = self.backlog(key);
        if events <= self.read_size() / 2 && bytes <= self.read_bytes() / 2 {
            self.deferred.request(key);
        }
    }

    fn read_bytes(&self) -> usize {
        KEY_BYTES * self.read_size() / KEY_MESSAGES
    }

    /// Whether a read is due and may start. If it still is after [`Self::start_reads`], it waits for memory.
    pub(super) fn may_read(&self) -> bool {
        self.deferred.has_due() && !self.holds_back && (self.reads.len() + 1) * self.read_size() <= MAX_READING
    }

    pub(super) fn start_reads(&mut self) {
        while self.may_read() {
            let (most, most_bytes, room) = (self.read_size(), self.read_bytes(), self.reservation.room());
            // With nothing else in memory, one message of any size is read.
            let is_idle = self.entries.is_empty() && self.reads.is_empty();
            let fits = |count, cost| if count == 1 { is_idle || cost <= room } else { cost <= room.min(most_bytes) };
            let Some((key, asked)) = self.deferred.next_read(most, fits) else { return };
            self.reservation.take(asked.iter().map(|message| message.cost).sum());
            let (connection, binding) = (self.config.connection.clone(), self.binding.clone());
            let sequences = Vec::from_iter(asked.iter().map(|message| message.sequence));
            self.reads.push(Box::pin(async move {
                let found = match Api::new(&connection, &binding.stream) {
                    Ok(api) => api.messages(&sequences, None).await,
                    Err(failure) => Err(failure),
                };
                if found.is_err() {
                    sleep(RETRY_READ).await;
                }
                Read { key, asked, found }
            }));
        }
    }

    pub(super) fn on_read(&mut self, Read { key, asked, found }: Read) {
        self.reservation.release(asked.iter().map(|message| message.cost).sum());
        match &found {
            // The subscription reports that JetStream is away.
            Err(failure) if failure.reason == UNAVAILABLE => {}
            Err(failure) => {
                let message = format!("messages that wait behind their key cannot be read again: {}", failure.message);
                self.unreadable.set(failure.reason, message);
            }
            Ok(_) => self.unreadable.clear(),
        }
        for (DeferredMessage { sequence, .. }, stored) in asked.into_iter().zip(found.unwrap_or_default()) {
            if self.holds_back || !self.deferred.take_first(key, sequence) {
                break;
            }
            self.reservation.release(DEFERRED_COST);
            self.stats.metrics.waiting.sub(self.queues.len() as u64);
            // One that is newer than all that were delivered, or not the trigger's, is of a stream that was made again.
            let is_own = |it: &StoredMessage| it.time <= self.newest && self.binding.may_read(&it.message.subject);
            let Some(StoredMessage { time, mut message, .. }) = stored.filter(is_own) else {
                self.log.lock().record_removed(sequence);
                continue;
            };
            message.reply = Some(MessageMetadata::reply_for(&self.latest_reply, sequence, time));
            self.log.lock().hold(sequence, time);
            self.insert(sequence, Received::new(message), Some(key).filter(|key| *key != UNKEYED), false);
        }
        self.deferred.end_read(key);
        self.read_if_low(key);
        if self.deferred.len() == 0 {
            self.log.lock().first_deferred = None;
        }
    }
}
