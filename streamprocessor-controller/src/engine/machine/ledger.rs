//! State and waiting events, kept alike in the store and, through the batch, in the changelog.

use anyhow::{Context, Result};

use super::{
    batch::{Batch, RECORD_BYTES},
    format::{self, Place},
    lane::{Lane, LaneId, Queue, Waiting},
    plan::{Blob, Rules, Task},
};
use crate::engine::store::Store;

/// Roughly what an event's place and its indexes take in the store, beside its key.
const PLACE_BYTES: usize = 64;

pub(super) struct Ledger<'a, 's> {
    rules: &'a Rules,
    pub(super) store: &'a mut Store<'s>,
    pub(super) batch: Batch,
    /// Of waiting events, stored or fresh.
    pub(super) events: u64,
    pub(super) bytes_by_input: Vec<u64>,
    /// What fresh events would add to the batch.
    pub(super) fresh_bytes: usize,
}

fn cost(id: &LaneId, event: &[u8]) -> u64 {
    (PLACE_BYTES + id.key.as_ref().map_or(0, |key| key.len()) + event.len()) as u64
}

impl<'a, 's> Ledger<'a, 's> {
    pub(super) fn new(rules: &'a Rules, store: &'a mut Store<'s>) -> Self {
        let bytes_by_input = vec![0; rules.bindings.inputs.len()];
        Self { rules, store, batch: Batch::default(), events: 0, bytes_by_input, fresh_bytes: 0 }
    }

    pub(super) fn write(&mut self, task: Task, key: Vec<u8>, value: Option<Blob>) -> Result<()> {
        self.store.set(task, &key, value.as_deref())?;
        self.batch.change(task, key, value);
        Ok(())
    }

    fn stream(&self, input: usize) -> &'a [u8] {
        self.rules.bindings.inputs[input].stream.as_bytes()
    }

    /// A lane that is not in memory. With a lone input such a lane is empty, as each event makes a call.
    pub(super) fn load(&self, id: &LaneId) -> Result<Lane> {
        let mut lane = Lane::default();
        lane.queues.resize_with(self.bytes_by_input.len(), Queue::default);
        if self.rules.joins() {
            let read = |counts: &[u8]| {
                lane.queues.iter_mut().zip(counts.as_chunks().0).for_each(|(it, n)| it.stored = u64::from_be_bytes(*n));
            };
            lane.counted = self.store.get(id.task, &format::counts_key(&id.key), read)?.is_some();
        }
        Ok(lane)
    }

    /// Keeps what [`Self::load`] needs of a lane that has no fresh event and no call to make.
    pub(super) fn unload(&mut self, id: &LaneId, lane: &Lane) -> Result<()> {
        let has_events = lane.queues.iter().any(|queue| queue.stored > 0);
        if !has_events && !lane.counted {
            return Ok(());
        }
        let counts = Vec::from_iter(lane.queues.iter().flat_map(|queue| queue.stored.to_be_bytes()));
        self.store.set(id.task, &format::counts_key(&id.key), has_events.then_some(&counts))
    }

    pub(super) fn push(&mut self, id: &LaneId, lane: &mut Lane, input: usize, waiting: Waiting) {
        self.events += 1;
        self.bytes_by_input[input] += cost(id, &waiting.event);
        self.fresh_bytes += RECORD_BYTES + cost(id, &waiting.event) as usize;
        lane.queues[input].fresh.push_back(waiting);
    }

    /// Takes on an event that a restore has left in the store.
    pub(super) fn adopt(&mut self, id: &LaneId, lane: &mut Lane, input: usize, waiting: &Waiting) -> Result<()> {
        self.events += 1;
        self.bytes_by_input[input] += cost(id, &waiting.event);
        lane.queues[input].stored += 1;
        self.index(id.task, waiting, Some(&self.place(id, input, waiting)))
    }

    pub(super) fn store_fresh(&mut self, id: &LaneId, lane: &mut Lane) -> Result<()> {
        for (input, queue) in lane.queues.iter_mut().enumerate() {
            for waiting in std::mem::take(&mut queue.fresh) {
                let place = self.place(id, input, &waiting);
                self.index(id.task, &waiting, Some(&place))?;
                self.write(id.task, place, Some(format::waiting_value(waiting.since, &waiting.event)))?;
                self.fresh_bytes -= RECORD_BYTES + cost(id, &waiting.event) as usize;
                queue.stored += 1;
            }
        }
        Ok(())
    }

    /// The oldest event of a queue that is not empty.
    pub(super) fn peek(&self, id: &LaneId, lane: &Lane, input: usize) -> Result<Blob> {
        match &lane.queues[input] {
            Queue { stored: 0, fresh } => Ok(fresh.front().context("a queue is empty")?.event.clone()),
            _ => Ok(self.first_stored(id, input)?.event),
        }
    }

    pub(super) fn pop(&mut self, id: &LaneId, lane: &mut Lane, input: usize) -> Result<Blob> {
        if lane.queues[input].stored > 0 {
            let waiting = self.first_stored(id, input)?;
            self.remove_stored(id, lane, input, &waiting)?;
            return Ok(waiting.event);
        }
        let event = lane.queues[input].fresh.pop_front().context("a queue is empty")?.event;
        self.events -= 1;
        self.bytes_by_input[input] -= cost(id, &event);
        self.fresh_bytes -= RECORD_BYTES + cost(id, &event) as usize;
        Ok(event)
    }

    pub(super) fn remove_stored(
        &mut self,
        id: &LaneId,
        lane: &mut Lane,
        input: usize,
        waiting: &Waiting,
    ) -> Result<()> {
        self.events -= 1;
        self.bytes_by_input[input] -= cost(id, &waiting.event);
        lane.queues[input].stored -= 1;
        self.index(id.task, waiting, None)?;
        self.write(id.task, self.place(id, input, waiting), None)
    }

    fn first_stored(&self, id: &LaneId, input: usize) -> Result<Waiting> {
        let prefix = Place::prefix(&id.key, self.stream(input));
        let (place, value) = self.store.first(id.task, &prefix, &prefix)?.context("the store has lost an event")?;
        Waiting::decode(&Place::decode(&place)?, &value)
    }

    fn place(&self, id: &LaneId, input: usize, waiting: &Waiting) -> Vec<u8> {
        Place { key: id.key.clone(), stream: self.stream(input), sequence: waiting.sequence }.encode()
    }

    fn index(&mut self, task: Task, waiting: &Waiting, place: Option<&[u8]>) -> Result<()> {
        match self.rules.expiry() {
            Some(_) => self.store.set(task, &format::expiry_key(waiting.since, waiting.sequence), place),
            None => Ok(()),
        }
    }
}

impl Waiting {
    pub(super) fn decode(place: &Place, value: &[u8]) -> Result<Self> {
        let (since, event) = format::split_waiting_value(value)?;
        Ok(Self { sequence: place.sequence, since, event: event.into() })
    }
}
