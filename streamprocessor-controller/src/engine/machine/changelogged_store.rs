//! State and waiting events. Each write goes to the local store and, through the batch, to the changelog.

use std::{collections::BTreeMap, ops::ControlFlow};

use anyhow::{Context, Result};
use smallvec::SmallVec;

use super::{
    batch::{Batch, RECORD_BYTES},
    config::{Blob, Millis, Rules, Task},
    format::{self, WaitingKey},
    key_queue::{InputQueue, KeyQueue, KeyQueueId, WaitingEvent},
};
use crate::engine::store::Store;

/// Roughly what an event's store key and indexes take, beside the event's own key.
const ENTRY_OVERHEAD_BYTES: usize = 64;

pub(super) struct ChangeloggedStore<'a, 's> {
    rules: &'a Rules,
    pub(super) store: &'a mut Store<'s>,
    pub(super) batch: Batch,
    /// The number of waiting events, flushed or not.
    pub(super) events: u64,
    pub(super) bytes_by_input: Vec<u64>,
    /// The number of flushed ones.
    pub(super) stored_by_task: BTreeMap<Task, u64>,
    /// The bytes that unflushed events would add to the batch.
    pub(super) unflushed_bytes: usize,
}

fn cost(id: &KeyQueueId, event: &[u8]) -> u64 {
    (ENTRY_OVERHEAD_BYTES + id.key.as_ref().map_or(0, |key| key.len()) + event.len()) as u64
}

impl<'a, 's> ChangeloggedStore<'a, 's> {
    pub(super) fn new(rules: &'a Rules, store: &'a mut Store<'s>) -> Self {
        let bytes_by_input = vec![0; rules.bindings.inputs.len()];
        let (batch, stored_by_task) = Default::default();
        Self { rules, store, batch, events: 0, bytes_by_input, stored_by_task, unflushed_bytes: 0 }
    }

    pub(super) fn write(&mut self, task: Task, key: Vec<u8>, value: Option<Blob>) -> Result<()> {
        self.store.set(task, &key, value.as_deref())?;
        self.batch.change(task, key, value);
        Ok(())
    }

    fn stream(&self, input: usize) -> &'a [u8] {
        self.rules.bindings.inputs[input].stream.as_bytes()
    }

    /// Loads a key queue that is not in memory. With a single input it is always empty, as each event makes a call.
    pub(super) fn load(&self, id: &KeyQueueId) -> Result<KeyQueue> {
        let mut key_queue = KeyQueue::default();
        key_queue.inputs.resize_with(self.bytes_by_input.len(), InputQueue::default);
        if self.rules.joins() {
            let read = |counts: &[u8]| {
                key_queue
                    .inputs
                    .iter_mut()
                    .zip(counts.as_chunks().0)
                    .for_each(|(it, n)| it.stored = u64::from_be_bytes(*n));
            };
            key_queue.counted = self.store.get(id.task, &format::counts_key(&id.key), read)?.is_some();
        }
        Ok(key_queue)
    }

    /// Saves what [`Self::load`] needs of a key queue that has no unflushed event and no call to make.
    pub(super) fn unload(&mut self, id: &KeyQueueId, key_queue: &KeyQueue) -> Result<()> {
        let has_events = key_queue.inputs.iter().any(|queue| queue.stored > 0);
        if !has_events && !key_queue.counted {
            return Ok(());
        }
        let counts = Vec::from_iter(key_queue.inputs.iter().flat_map(|queue| queue.stored.to_be_bytes()));
        self.store.set(id.task, &format::counts_key(&id.key), has_events.then_some(&counts))
    }

    pub(super) fn push(&mut self, id: &KeyQueueId, key_queue: &mut KeyQueue, input: usize, waiting: WaitingEvent) {
        self.events += 1;
        self.bytes_by_input[input] += cost(id, &waiting.event);
        self.unflushed_bytes += RECORD_BYTES + cost(id, &waiting.event) as usize;
        key_queue.inputs[input].unflushed.push_back(waiting);
    }

    /// Counts and indexes an event that a restore has put in the store.
    pub(super) fn adopt(
        &mut self,
        id: &KeyQueueId,
        key_queue: &mut KeyQueue,
        input: usize,
        waiting: &WaitingEvent,
    ) -> Result<()> {
        self.events += 1;
        self.bytes_by_input[input] += cost(id, &waiting.event);
        key_queue.inputs[input].stored += 1;
        self.index(id.task, waiting, Some(&self.waiting_key(id, input, waiting)))
    }

    pub(super) fn flush(&mut self, id: &KeyQueueId, key_queue: &mut KeyQueue) -> Result<()> {
        for (input, queue) in key_queue.inputs.iter_mut().enumerate() {
            for waiting in std::mem::take(&mut queue.unflushed) {
                let waiting_key = self.waiting_key(id, input, &waiting);
                self.index(id.task, &waiting, Some(&waiting_key))?;
                self.write(id.task, waiting_key, Some(format::waiting_value(waiting.since, &waiting.event)))?;
                self.unflushed_bytes -= RECORD_BYTES + cost(id, &waiting.event) as usize;
                queue.stored += 1;
            }
        }
        Ok(())
    }

    /// The oldest event of a queue that is not empty.
    pub(super) fn peek(&self, id: &KeyQueueId, key_queue: &KeyQueue, input: usize) -> Result<Blob> {
        match &key_queue.inputs[input] {
            InputQueue { stored: 0, unflushed } => Ok(unflushed.front().context("a queue is empty")?.event.clone()),
            _ => Ok(self.first_stored(id, input)?.event),
        }
    }

    /// The oldest events of a queue that is not empty: up to `most`, and no more once they have `bytes`.
    pub(super) fn peek_many(
        &self,
        id: &KeyQueueId,
        key_queue: &KeyQueue,
        input: usize,
        most: usize,
        bytes: usize,
    ) -> Result<SmallVec<[Blob; 1]>> {
        let (queue, mut events, mut total) = (&key_queue.inputs[input], SmallVec::new(), 0);
        let mut add = |event: Blob| {
            total += event.len();
            events.push(event);
            if events.len() < most && total < bytes { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let mut flow = ControlFlow::Continue(());
        if queue.stored > 0 {
            let prefix = WaitingKey::prefix(&id.key, self.stream(input));
            self.store.scan(id.task, &prefix, &prefix, |_, value| {
                flow = add(format::split_time(value)?.1.into());
                Ok(flow)
            })?;
        }
        if flow.is_continue() {
            _ = queue.unflushed.iter().try_for_each(|waiting| add(waiting.event.clone()));
        }
        Ok(events)
    }

    /// Whether a key has a stored event that was read by `time`.
    pub(super) fn has_read_by(&self, id: &KeyQueueId, key_queue: &KeyQueue, time: Millis) -> Result<bool> {
        for (input, _) in key_queue.inputs.iter().enumerate().filter(|(_, queue)| queue.stored > 0) {
            if self.first_stored(id, input)?.since <= time {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn pop(&mut self, id: &KeyQueueId, key_queue: &mut KeyQueue, input: usize) -> Result<()> {
        if key_queue.inputs[input].stored > 0 {
            let waiting = self.first_stored(id, input)?;
            return self.remove_stored(id, key_queue, input, &waiting);
        }
        let event = key_queue.inputs[input].unflushed.pop_front().context("a queue is empty")?.event;
        self.events -= 1;
        self.bytes_by_input[input] -= cost(id, &event);
        self.unflushed_bytes -= RECORD_BYTES + cost(id, &event) as usize;
        Ok(())
    }

    pub(super) fn remove_stored(
        &mut self,
        id: &KeyQueueId,
        key_queue: &mut KeyQueue,
        input: usize,
        waiting: &WaitingEvent,
    ) -> Result<()> {
        self.events -= 1;
        self.bytes_by_input[input] -= cost(id, &waiting.event);
        key_queue.inputs[input].stored -= 1;
        self.index(id.task, waiting, None)?;
        self.write(id.task, self.waiting_key(id, input, waiting), None)
    }

    fn first_stored(&self, id: &KeyQueueId, input: usize) -> Result<WaitingEvent> {
        let prefix = WaitingKey::prefix(&id.key, self.stream(input));
        let (waiting_key, value) =
            self.store.first(id.task, &prefix, &prefix)?.context("the store has lost an event")?;
        WaitingEvent::decode(&WaitingKey::decode(&waiting_key)?, &value)
    }

    fn waiting_key(&self, id: &KeyQueueId, input: usize, waiting: &WaitingEvent) -> Vec<u8> {
        WaitingKey { key: id.key.clone(), stream: self.stream(input), sequence: waiting.sequence }.encode()
    }

    fn index(&mut self, task: Task, waiting: &WaitingEvent, waiting_key: Option<&[u8]>) -> Result<()> {
        let stored = self.stored_by_task.entry(task).or_default();
        *stored = if waiting_key.is_some() { *stored + 1 } else { *stored - 1 };
        self.store.set(task, &format::expiry_key(waiting.since, waiting.sequence), waiting_key)
    }
}

impl WaitingEvent {
    pub(super) fn decode(waiting_key: &WaitingKey, value: &[u8]) -> Result<Self> {
        let (since, event) = format::split_time(value)?;
        Ok(Self { sequence: waiting_key.sequence, since, event: event.into() })
    }
}
