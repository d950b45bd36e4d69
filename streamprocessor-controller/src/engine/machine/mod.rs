//! The engine's state machine for one assignment: records and answers in, calls and batches out.
//!
//! It has no clock, and no I/O but the store. [`Machine::barrier`] returns all effects of the records consumed so far,
//! and stores the unfinished events. That batch can therefore be committed with those offsets at any moment, even with
//! calls in flight.

mod admission;
mod answer;
mod batch;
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
mod poison;
mod repartition_offsets;
#[cfg(test)]
pub(super) mod tests;
mod window;

use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::Result;
use jiff::Timestamp;

use self::{
    answer::Answer,
    changelogged_store::ChangeloggedStore,
    config::{Blob, name_key},
    dead_letter::DeadLetterRecord,
    format::{Forwarded, WaitingKey},
    key_queue::{KeyQueue, Phase, WaitingEvent},
    repartition_offsets::RepartitionOffsets,
    window::DedupWindow,
};
pub(super) use self::{
    batch::{Batch, BatchStats, Headers, Record},
    config::{Layout, Millis, Rules, Source, TargetTopic, Task, excerpt},
    format::{CONTENT_PREFIXES, POSITION_PREFIX, is_changelog_key, position_key},
    identity::Identity,
    incoming::{CONTENT_TYPE, Incoming, OUTPUT, STRUCTURED},
    key_queue::KeyQueueId,
    poison::{Poison, Reason},
};
use super::{
    report::{MAX_UNBOUND, StuckKey},
    store::Store,
};

/// The size limit of a batch. One fills while another is written, so about twice this is in memory.
const MAX_BATCH_BYTES: usize = 6 << 20;
/// A call that takes longer stalls its key.
const SLOW_CALL: Millis = 5000;
/// How long a key's call must have been failing to be reported as stuck.
const STUCK_AFTER: Millis = 10_000;
/// The limit on the total size of the bundles in flight. No call starts above it.
const MAX_CALLING_BYTES: usize = 32 << 20;

pub(super) struct Call {
    pub(super) queue_id: KeyQueueId,
    pub(super) bundle: Vec<u8>,
    pub(super) is_repeated: bool,
}

pub(super) struct Load {
    pub(super) events: u64,
    pub(super) bytes: u64,
    pub(super) stalled: usize,
    pub(super) remembered: u64,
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
    ready: VecDeque<KeyQueueId>,
    /// How many calls can be made for keys that are not stalled.
    backlog: u64,
    stalled: usize,
    calling_bytes: usize,
    next_sequence: u64,
    expiry_from: Millis,
    /// The deduplication windows, by task and input.
    windows: BTreeMap<(Task, usize), DedupWindow>,
    window_expiry_from: Millis,
    /// Scratch space for computing digests.
    buffer: Vec<u8>,
    /// `"parameter":` for each input, and last for the state.
    labels: Vec<String>,
}

impl<'a, 's> Machine<'a, 's> {
    /// Loads the waiting events of `tasks`, whose changelog must already be restored to the store.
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
            key_queues: HashMap::new(),
            ready: VecDeque::new(),
            backlog: 0,
            stalled: 0,
            next_sequence: 0,
            calling_bytes: 0,
            expiry_from: 0,
            windows: BTreeMap::new(),
            window_expiry_from: 0,
            buffer: Vec::new(),
            labels: members.map(|binding| format!("{}:", serde_json::Value::from(binding.parameter()))).collect(),
        };
        machine.postpone_expiry(now);
        for task in tasks {
            machine.adopt(task)?;
            machine.open_windows(task, now)?;
        }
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

    pub(super) fn load(&self) -> Load {
        let (events, bytes) = (self.storage.events, self.storage.bytes_by_input.iter().sum());
        Load { events, bytes, stalled: self.stalled, remembered: self.remembered() }
    }

    /// The key that has been stuck longest.
    pub(super) fn stuck(&self, now: Millis) -> Option<StuckKey> {
        let failing =
            self.key_queues.iter().filter_map(|(id, key_queue)| Some((key_queue.first_failure.as_deref()?, &id.key)));
        let ((since, poison), key) = failing.min_by_key(|((since, _), key)| (*since, *key))?;
        (now >= since + STUCK_AFTER).then(|| StuckKey {
            since: Timestamp::from_second((since / 1000) as i64).unwrap_or_default(),
            key: name_key(key),
            cause: poison.detail.clone(),
            answer: poison.answer.clone(),
            call: String::new(),
        })
    }

    /// Whether the batch has space for an answer. If not, answers wait for the next barrier.
    pub(super) fn takes_answers(&self) -> bool {
        self.storage.batch.bytes < MAX_BATCH_BYTES
    }

    /// Whether the batch has anything to write.
    pub(super) fn has_changes(&self) -> bool {
        self.storage.batch.bytes > 0 || self.repartition_offsets.values().any(|it| it.dirty)
    }

    /// Whether nothing more should be read before the next barrier.
    pub(super) fn is_full(&self) -> bool {
        self.storage.batch.bytes + self.storage.unflushed_bytes >= MAX_BATCH_BYTES
    }

    /// Starts a call with the oldest events of the key that has been ready longest. [`Self::finish`] or [`Self::retry`]
    /// must follow.
    pub(super) fn next_call(&mut self, now: Millis) -> Result<Option<Call>> {
        let has_capacity = self.takes_answers() && self.calling_bytes < MAX_CALLING_BYTES;
        let Some(id) = self.ready.pop_front_if(|_| has_capacity) else { return Ok(None) };
        let mut key_queue = self.check_out(&id)?;
        let mut bundle = Vec::with_capacity(512);
        let mut add = |index: usize, event: &[u8]| {
            let opening: &[u8] = if index == 0 { b"{" } else { b"," };
            [opening, self.labels[index].as_bytes(), event].iter().for_each(|part| bundle.extend_from_slice(part));
        };
        for input in 0..key_queue.inputs.len() {
            add(input, &self.storage.peek(&id, &key_queue, input)?);
        }
        if self.rules.bindings.state.is_some() {
            self.storage.store.get(id.task, &format::state_key(&id.key), |state| add(key_queue.inputs.len(), state))?;
        }
        bundle.push(b'}');
        (key_queue.phase, key_queue.state_overwritten) = (Phase::Calling { since: now, bytes: bundle.len() }, false);
        let is_repeated = key_queue.failures > 0;
        self.check_in(id.clone(), key_queue)?;
        Ok(Some(Call { queue_id: id, bundle, is_repeated }))
    }

    /// Completes a call with its answer's body, or with a permanent failure. Either consumes its events.
    pub(super) fn finish(&mut self, id: KeyQueueId, body: Result<&[u8], Poison>) -> Result<()> {
        let answer = body.and_then(|body| {
            Answer::read(body, &id.key, self.rules, self.layout).map_err(|it| Poison { answer: excerpt(body), ..it })
        });
        let mut key_queue = self.check_out(&id)?;
        for (input, binding) in self.rules.bindings.inputs.iter().enumerate() {
            let event = self.storage.pop(&id, &mut key_queue, input)?;
            match &answer {
                Ok(_) => self.storage.batch.stats.processed += 1,
                Err(poison) => {
                    self.withdraw(&id, input, &event)?;
                    let letter = DeadLetterRecord::of_event(&binding.stream, id.key.clone(), event);
                    self.storage.batch.push_dead_letter(&self.layout.dead_letters, letter, poison);
                }
            }
        }
        let Answer { records, state, unbound } = answer.unwrap_or_default();
        let (count, names) = &mut self.storage.batch.stats.unbound;
        *count += unbound.0;
        names.extend(unbound.1.into_iter().take(MAX_UNBOUND.saturating_sub(names.len())));
        records.into_iter().for_each(|record| self.storage.batch.push(record));
        match state {
            // The call did not see the other state, so it counts as the earlier of the two.
            Some((key, _)) if key == id.key && key_queue.state_overwritten => {}
            Some((key, Some(state))) if key != id.key && self.layout.owner(&key) != id.task => {
                self.storage.batch.forward(self.layout, key, Forwarded::State(&state).encode(), None);
            }
            Some((key, state)) if key != id.key => self.overwrite_state(KeyQueueId { task: id.task, key }, state)?,
            Some((_, state)) => self.set_state(&id, state)?,
            None => {}
        }
        (key_queue.phase, key_queue.stalled, key_queue.failures, key_queue.attempts) = (Phase::Idle, false, 0, 0);
        key_queue.first_failure = None;
        self.check_in(id, key_queue)
    }

    /// Completes a call that reached the function and failed. Its events are dead-lettered after the last attempt.
    pub(super) fn fail(&mut self, id: KeyQueueId, cause: Poison, now: Millis) -> Result<()> {
        if let Some(key_queue) = self.key_queues.get_mut(&id) {
            key_queue.attempts = key_queue.attempts.saturating_add(1);
            if self.rules.max_attempts.is_some_and(|most| key_queue.attempts >= most) {
                return self.finish(id, Err(cause));
            }
            key_queue.first_failure.get_or_insert_with(|| Box::new((now, cause)));
        }
        self.retry(id, now)
    }

    /// Schedules a call to be retried after a backoff.
    pub(super) fn retry(&mut self, id: KeyQueueId, now: Millis) -> Result<()> {
        let mut key_queue = self.check_out(&id)?;
        key_queue.fail(now);
        self.check_in(id, key_queue)
    }

    /// Wakes keys whose backoff has ended, marks slow calls as stalled, and expires events.
    pub(super) fn tick(&mut self, now: Millis) -> Result<()> {
        let is_due = |key_queue: &KeyQueue| match key_queue.phase {
            Phase::BackingOff { until } => now >= until,
            Phase::Calling { since, .. } => !key_queue.stalled && now >= since + SLOW_CALL,
            Phase::Idle | Phase::Ready => false,
        };
        for id in
            Vec::from_iter(self.key_queues.iter().filter(|(_, key_queue)| is_due(key_queue)).map(|(id, _)| id.clone()))
        {
            let mut key_queue = self.check_out(&id)?;
            key_queue.stalled = true;
            if let Phase::BackingOff { .. } = key_queue.phase {
                key_queue.phase = Phase::Idle;
            }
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
        self.flush_repartition_offsets()?;
        self.flush_windows(now)?;
        Ok(std::mem::take(&mut self.storage.batch))
    }

    /// Sets the state of a key from the call of another.
    fn overwrite_state(&mut self, id: KeyQueueId, state: Option<Blob>) -> Result<()> {
        if let Some(key_queue) = self.key_queues.get_mut(&id) {
            key_queue.state_overwritten = true;
        }
        self.set_state(&id, state)
    }

    /// Only a key's owner writes to the state's Stream, so the last record there is the state that calls get.
    fn set_state(&mut self, id: &KeyQueueId, state: Option<Blob>) -> Result<()> {
        // During a rollout, forwarded state may come from a replica with another Stream.
        let fits = |target: &&TargetTopic| target.fits(&id.key, state.as_ref().map_or(0, |state| state.len()));
        if let Some(target) = self.layout.state.as_ref().filter(fits) {
            self.storage.batch.push(Record::new(target, id.key.clone(), state.clone()));
        }
        self.storage.write(id.task, format::state_key(&id.key), state)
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
        self.calling_bytes -= key_queue.calling_bytes();
        match key_queue.stalled {
            true => self.stalled -= 1,
            false => self.backlog -= key_queue.calls(),
        }
        Ok(key_queue)
    }

    fn check_in(&mut self, id: KeyQueueId, mut key_queue: KeyQueue) -> Result<()> {
        if key_queue.phase == Phase::Idle && key_queue.calls() > 0 {
            key_queue.phase = Phase::Ready;
            self.ready.push_back(id.clone());
        }
        if key_queue.phase == Phase::Idle && key_queue.inputs.iter().all(|queue| queue.unflushed.is_empty()) {
            return self.storage.unload(&id, &key_queue);
        }
        match key_queue.stalled {
            true => self.stalled += 1,
            false => self.backlog += key_queue.calls(),
        }
        self.calling_bytes += key_queue.calling_bytes();
        self.key_queues.insert(id, key_queue);
        Ok(())
    }
}

/// The least key of the store that is greater than `key`.
fn after(mut key: Vec<u8>) -> Vec<u8> {
    key.push(0);
    key
}
