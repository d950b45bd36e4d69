//! The engine's state machine for one assignment: records and answers in, calls and batches out.
//!
//! It has no clock, and no I/O but the store. [`Machine::barrier`] returns all effects of the records consumed so far,
//! and stores the unfinished events. That batch can therefore be committed with those offsets at any moment, even with
//! calls in flight.

mod admission;
mod answer;
mod batch;
mod calls;
mod changelogged_store;
mod config;
mod dead_letter;
mod duplicates;
mod event;
mod expiry;
mod format;
mod forwarded;
mod identity;
mod incoming;
mod key_queue;
mod latency;
mod members;
mod migration;
mod poison;
mod redrive;
mod repartition_offsets;
mod results;
mod state;
#[cfg(test)]
pub(super) mod tests;
mod timers;
mod trace;
mod window;
mod work;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use foldhash::HashMap;

pub(super) use self::{
    batch::{Batch, BatchStats, Headers, Record},
    calls::{Call, CallId},
    config::{Layout, Millis, OnTimeout, Rules, Source, TargetTopic, Task, excerpt},
    format::{
        CONTENT_PREFIXES, POSITION_PREFIX, PREPARATION_KEY, REDRIVE_KEY, is_changelog_key, local_value, position_key,
    },
    identity::Identity,
    incoming::{CONTENT_TYPE, Incoming, OUTPUT, OwnedRecord, STRUCTURED},
    migration::Migration,
    poison::{Poison, Reason},
    redrive::{Letter, Redriven},
    state::KeyState,
};
use self::{
    calls::Calls,
    changelogged_store::ChangeloggedStore,
    config::Blob,
    format::{Forwarded, WaitingKey},
    key_queue::{KeyQueue, KeyQueueId, Phase, WaitingEvent},
    latency::Latency,
    repartition_offsets::RepartitionOffsets,
    timers::Timers,
    window::DedupWindow,
};
use super::store::Store;
use crate::wiring::Unfinished;

/// The size of the records that are written ahead of their transaction's end. Reading stops at twice as much, and
/// answers wait at three times.
const APPENDED_BYTES: usize = 1 << 20;
/// The size of the changelog's changes at which a barrier is needed. They wait for it, as only the last of a key counts.
const FULL_CHANGE_BYTES: usize = 6 << 20;
/// The size at which answers wait for that barrier.
const MAX_CHANGE_BYTES: usize = 8 << 20;

pub(super) struct Load {
    pub(super) events: u64,
    pub(super) bytes: u64,
    pub(super) stalled: usize,
    pub(super) remembered: u64,
    pub(super) timers: u64,
}

pub(super) struct Machine<'a, 's> {
    rules: &'a Rules,
    layout: &'a Layout,
    storage: ChangeloggedStore<'a, 's>,
    /// Its tasks, each with the cursor of its scan for expired events.
    tasks: BTreeMap<Task, Vec<u8>>,
    repartition_offsets: BTreeMap<Task, RepartitionOffsets>,
    /// The key queues with an unflushed event or a call to make. The rest are in the store.
    key_queues: HashMap<KeyQueueId, KeyQueue>,
    /// The states that were written since the last barrier.
    states: HashMap<KeyQueueId, Option<Blob>>,
    calls: Calls,
    latency: Latency,
    timers: Timers,
    /// How many calls can be made from the events of keys that are not stalled.
    backlog: u64,
    /// How many calls those keys have for timers and timeouts.
    due: usize,
    stalled: usize,
    /// The failing calls that the user has set aside.
    skipped: BTreeSet<String>,
    next_sequence: u64,
    expiry_from: Millis,
    /// An event that was read by this time has waited too long for its partners.
    expired_to: Millis,
    /// The deduplication windows, by task and input.
    windows: BTreeMap<(Task, usize), DedupWindow>,
    window_expiry_from: Millis,
    /// Scratch space.
    buffer: Vec<u8>,
    /// `"parameter":` for each input, and last for the state.
    labels: Vec<String>,
}

impl<'a, 's> Machine<'a, 's> {
    /// Loads the waiting events and timers of `tasks`, whose changelog must already be restored to the store.
    pub(super) fn new(
        rules: &'a Rules,
        layout: &'a Layout,
        store: &'a mut Store<'s>,
        tasks: Vec<Task>,
        now: Millis,
    ) -> Result<Self> {
        let members = rules.bindings.inputs.iter().chain(&rules.bindings.state);
        let mut machine = Self {
            rules,
            layout,
            storage: ChangeloggedStore::new(rules, store),
            tasks: tasks.iter().map(|task| (*task, Vec::new())).collect(),
            repartition_offsets: BTreeMap::new(),
            key_queues: HashMap::default(),
            states: HashMap::default(),
            calls: Calls::default(),
            latency: Latency::new(rules.call_timeout),
            timers: Timers::new(&tasks),
            backlog: 0,
            due: 0,
            stalled: 0,
            skipped: BTreeSet::new(),
            next_sequence: 0,
            expiry_from: 0,
            expired_to: 0,
            windows: BTreeMap::new(),
            window_expiry_from: 0,
            buffer: Vec::new(),
            labels: members.map(|binding| label(binding.parameter())).collect(),
        };
        machine.postpone_expiry(now);
        for task in tasks {
            machine.adopt(task)?;
            machine.index_timers(task)?;
            machine.index_states(task)?;
            machine.open_windows(task, now)?;
        }
        machine.find_next_due()?;
        // The windows may come from several replicas, and together exceed the limit.
        machine.bound_windows()?;
        Ok(machine)
    }

    fn adopt(&mut self, task: Task) -> Result<()> {
        self.storage.store.remove_below(task, &[format::VERSION])?;
        self.restore_repartition_offsets(task)?;
        let mut from = Vec::new();
        while let Some((key, value)) = self.storage.store.first(task, &format::WAITING_PREFIX, &from)? {
            let waiting_key = WaitingKey::decode(&key)?;
            let (waiting, stream) = (WaitingEvent::decode(&waiting_key, &value)?, waiting_key.stream);
            self.next_sequence = self.next_sequence.max(waiting_key.sequence + 1);
            if self.rules.is_keyed() && self.layout.owner(&waiting_key.key) != task {
                // It was read before the processor had state or a second input.
                self.storage.batch.forward(
                    self.layout,
                    waiting_key.key,
                    Forwarded::Event { stream, event: &waiting.event }.encode(),
                    None,
                );
                self.storage.write(task, key.clone(), None)?;
            } else if let Some(input) = self.rules.input(stream) {
                let id = KeyQueueId { task, key: waiting_key.key };
                let mut key_queue = self.check_out(&id)?;
                self.storage.adopt(&id, &mut key_queue, input, &waiting)?;
                self.check_in(id, key_queue)?;
            }
            from = after(key);
        }
        Ok(())
    }

    pub(super) fn store(&mut self) -> &mut Store<'s> {
        self.storage.store
    }

    /// Sets one of the engine's own entries in a task's changelog.
    pub(super) fn write(&mut self, task: Task, key: &[u8], value: &[u8]) -> Result<()> {
        self.storage.write(task, key.into(), Some(value.into()))
    }

    pub(super) fn load(&self) -> Load {
        let (events, bytes) = (self.storage.events, self.storage.bytes_by_input.iter().sum());
        Load { events, bytes, stalled: self.stalled, remembered: self.remembered(), timers: self.timers.count }
    }

    /// What each task has read and not finished. It is complete right after a barrier.
    pub(super) fn unfinished(&self) -> Result<BTreeMap<Task, Unfinished>> {
        let mut all = BTreeMap::new();
        for &task in self.tasks.keys() {
            let oldest = self.first_time(task, &format::EXPIRY_PREFIX, &[])?;
            let timeout = oldest.zip(self.rules.expiry()).map(|(since, timeout)| since + timeout);
            let due = [self.next_due_in(task, &[])?, timeout].into_iter().flatten().min();
            let waiting = self.storage.stored_by_task.get(&task).copied().unwrap_or_default();
            all.insert(task, Unfinished { waiting, oldest, due, ..Unfinished::default() });
        }
        for (id, key_queue) in &self.key_queues {
            let (Some(it), events) = (all.get_mut(&id.task), key_queue.calls() * key_queue.inputs.len() as u64) else {
                continue;
            };
            *if key_queue.stalled { &mut it.stalled } else { &mut it.runnable } += events;
        }
        Ok(all)
    }

    /// The time of the first entry at or after `from` in one of the indexes that sort by time.
    fn first_time(&self, task: Task, index: &[u8; 2], from: &[u8]) -> Result<Option<Millis>> {
        self.storage.store.first(task, index, from)?.map(|(key, _)| format::index_time(&key)).transpose()
    }

    /// Whether the batch has space for an answer. If not, answers wait for the next barrier.
    pub(super) fn takes_answers(&self) -> bool {
        self.storage.batch.record_bytes < 3 * APPENDED_BYTES && self.storage.batch.change_bytes < MAX_CHANGE_BYTES
    }

    /// Whether the batch has anything to write.
    pub(super) fn has_changes(&self) -> bool {
        self.storage.batch.record_bytes + self.storage.batch.change_bytes > 0
            || self.repartition_offsets.values().any(|it| it.dirty)
    }

    /// Whether nothing more should be read until a part of the batch is taken.
    pub(super) fn is_full(&self) -> bool {
        self.storage.batch.record_bytes >= 2 * APPENDED_BYTES || self.needs_barrier()
    }

    pub(super) fn needs_barrier(&self) -> bool {
        self.storage.batch.change_bytes + self.storage.unflushed_bytes >= FULL_CHANGE_BYTES
    }

    /// Takes the batch's records, if they are many. They belong to the transaction of the next barrier.
    pub(super) fn take_records(&mut self) -> Option<Vec<Record>> {
        let Batch { records, record_bytes, .. } = &mut self.storage.batch;
        (*record_bytes >= APPENDED_BYTES).then(|| {
            *record_bytes = 0;
            std::mem::take(records)
        })
    }

    /// Whether a barrier would now store many events that batched calls are about to finish.
    pub(super) fn is_finishing(&self) -> bool {
        self.latency.batch_size() > 1 && self.backlog > 0 && self.storage.batch.change_bytes < MAX_CHANGE_BYTES
    }

    /// Wakes keys whose backoff has ended, marks slow calls, and expires events.
    pub(super) fn tick(&mut self, now: Millis) -> Result<()> {
        self.mark_slow_calls(now)?;
        let is_due =
            |it: &KeyQueue| matches!(it.phase, Phase::BackingOff { until } if now >= until || self.is_skipped(it));
        for id in Vec::from_iter(self.key_queues.iter().filter(|(_, it)| is_due(it)).map(|(id, _)| id.clone())) {
            let mut key_queue = self.check_out(&id)?;
            key_queue.phase = Phase::Idle;
            self.skip_if_asked(&id, &mut key_queue)?;
            self.check_in(id, key_queue)?;
        }
        self.expire(now)
    }

    /// Takes the batch: all effects of the records consumed so far, with unfinished events as changelog writes.
    pub(super) fn barrier(&mut self, now: Millis) -> Result<Batch> {
        for (id, key_queue) in &mut self.key_queues {
            self.storage.flush(id, key_queue)?;
        }
        for (id, key_queue) in self.key_queues.extract_if(|_, key_queue| key_queue.phase == Phase::Idle) {
            self.storage.unload(&id, &key_queue)?;
        }
        self.flush_states(now)?;
        self.flush_repartition_offsets()?;
        self.flush_windows(now)?;
        Ok(std::mem::take(&mut self.storage.batch))
    }

    fn enqueue(&mut self, id: &KeyQueueId, key_queue: &mut KeyQueue, input: usize, event: Blob, now: Millis) {
        let waiting = WaitingEvent { sequence: self.sequence(), since: now, event };
        self.storage.push(id, key_queue, input, waiting);
    }

    fn sequence(&mut self) -> u64 {
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    /// Takes a key queue out to change it. [`Self::check_in`] must follow: the pair keeps the totals and the ready
    /// queue right.
    fn check_out(&mut self, id: &KeyQueueId) -> Result<KeyQueue> {
        let Some(key_queue) = self.key_queues.remove(id) else { return self.storage.load(id) };
        if key_queue.stalled {
            self.stalled -= 1;
        } else {
            self.backlog -= key_queue.calls();
            self.due -= key_queue.due();
        }
        Ok(key_queue)
    }

    fn check_in(&mut self, id: KeyQueueId, mut key_queue: KeyQueue) -> Result<()> {
        if key_queue.timers.is_empty() && std::mem::take(&mut key_queue.has_missed_timers) {
            self.timers.rewind(id.task);
        }
        if key_queue.phase == Phase::Idle {
            if key_queue.calls() > 0 || key_queue.due() > 0 {
                key_queue.phase = Phase::Ready;
                self.calls.ready.push_back(id.clone());
            } else if key_queue.inputs.iter().all(|queue| queue.unflushed.is_empty()) {
                return self.storage.unload(&id, &key_queue);
            } else {
                key_queue.recover();
            }
        }
        if key_queue.stalled {
            self.stalled += 1;
        } else {
            self.backlog += key_queue.calls();
            self.due += key_queue.due();
        }
        self.key_queues.insert(id, key_queue);
        Ok(())
    }
}

/// The start of a member of a JSON object.
fn label(name: &str) -> String {
    format!("{}:", serde_json::Value::from(name))
}

/// The least key of the store that is greater than `key`.
fn after(mut key: Vec<u8>) -> Vec<u8> {
    key.push(0);
    key
}
