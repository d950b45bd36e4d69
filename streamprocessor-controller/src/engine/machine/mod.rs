//! The engine's decisions, for one assignment: records and answers in, calls and batches out.
//!
//! It has no clock and touches nothing but the store. A [`Machine::barrier`] returns all that has followed from the
//! records taken so far, and stores those that are unfinished. So that batch and those offsets can be committed at
//! any moment, whatever calls are under way.

mod admission;
mod answer;
mod batch;
mod bookmarks;
mod dead_letter;
mod duplicates;
mod event;
mod expiry;
mod format;
mod forwarded;
mod incoming;
mod lane;
mod ledger;
mod plan;
mod poison;
#[cfg(test)]
pub(super) mod tests;
mod window;

use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::Result;
use jiff::Timestamp;

use self::{
    answer::Answer,
    bookmarks::Bookmarks,
    dead_letter::Letter,
    format::{Forwarded, Place},
    lane::{Lane, Phase, Waiting},
    ledger::Ledger,
    plan::{Blob, name_key},
    window::Window,
};
pub(super) use self::{
    batch::{Batch, Headers, Record, Tally},
    format::{CONTENT_PREFIXES, Identity, POSITION_PREFIX, is_changelog_key, position_key},
    incoming::{CONTENT_TYPE, Incoming, OUTPUT, STRUCTURED},
    lane::LaneId,
    plan::{Layout, Millis, Rules, Source, Target, Task, excerpt},
    poison::{Poison, Reason},
};
use super::{
    report::{MAX_UNBOUND, StuckKey},
    store::Store,
};

/// One batch is gathered while another is written, so about twice this is in memory.
const MAX_BATCH_BYTES: usize = 6 << 20;
/// A call that takes longer stalls its lane.
const SLOW_CALL: Millis = 5000;
/// A key whose call has been failing for so long is stuck.
const STUCK: Millis = 10_000;
/// No call begins while the bundles of those under way have so much.
const MAX_CALLING_BYTES: usize = 32 << 20;

pub(super) struct Call {
    pub(super) lane: LaneId,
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
    ledger: Ledger<'a, 's>,
    /// Its tasks, each with how far the search for expired events has come.
    tasks: BTreeMap<Task, Vec<u8>>,
    bookmarks: BTreeMap<Task, Bookmarks>,
    /// Those with a fresh event or a call to make. The rest are in the store.
    lanes: HashMap<LaneId, Lane>,
    ready: VecDeque<LaneId>,
    /// The calls that lanes which are not stalled have events for.
    backlog: u64,
    stalled: usize,
    calling_bytes: usize,
    next_sequence: u64,
    expiry_from: Millis,
    /// By task and input.
    windows: BTreeMap<(Task, usize), Window>,
    forgetting_from: Millis,
    /// For digests.
    buffer: Vec<u8>,
    /// `"parameter":` for each input, and last for the state.
    labels: Vec<String>,
}

impl<'a, 's> Machine<'a, 's> {
    /// Takes up the waiting events of `tasks`, whose changelog the store must hold.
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
            ledger: Ledger::new(rules, store),
            tasks: tasks.iter().map(|task| (*task, Vec::new())).collect(),
            bookmarks: BTreeMap::new(),
            lanes: HashMap::new(),
            ready: VecDeque::new(),
            backlog: 0,
            stalled: 0,
            next_sequence: 0,
            calling_bytes: 0,
            expiry_from: 0,
            windows: BTreeMap::new(),
            forgetting_from: 0,
            buffer: Vec::new(),
            labels: members.map(|binding| format!("{}:", serde_json::Value::from(binding.parameter()))).collect(),
        };
        machine.put_off_expiry(now);
        for task in tasks {
            machine.adopt(task)?;
            machine.open_windows(task, now)?;
        }
        // They may have been those of several replicas.
        machine.bound_windows()?;
        Ok(machine)
    }

    fn adopt(&mut self, task: Task) -> Result<()> {
        self.ledger.store.remove_below(task, &[format::VERSION])?;
        self.restore_bookmarks(task)?;
        let mut from = Vec::new();
        while let Some((key, value)) = self.ledger.store.first(task, &format::WAITING_PREFIX, &from)? {
            let place = Place::decode(&key)?;
            let (waiting, stream) = (Waiting::decode(&place, &value)?, place.stream);
            self.next_sequence = self.next_sequence.max(place.sequence + 1);
            if self.rules.is_keyed() && self.layout.owner(&place.key) != task {
                // It was read before the processor had state or a second input.
                self.ledger.batch.forward(
                    self.layout,
                    place.key,
                    Forwarded::Event { stream, event: &waiting.event }.encode(),
                    None,
                );
                self.ledger.write(task, key.clone(), None)?;
            } else if let Some(input) = self.rules.input(stream) {
                let id = LaneId { task, key: place.key };
                let mut lane = self.take(&id)?;
                self.ledger.adopt(&id, &mut lane, input, &waiting)?;
                self.put(id, lane)?;
            }
            from = after(key);
        }
        Ok(())
    }

    pub(super) fn store(&mut self) -> &mut Store<'s> {
        self.ledger.store
    }

    pub(super) fn load(&self) -> Load {
        let (events, bytes) = (self.ledger.events, self.ledger.bytes_by_input.iter().sum());
        Load { events, bytes, stalled: self.stalled, remembered: self.remembered() }
    }

    /// The key that has been stuck longest.
    pub(super) fn stuck(&self, now: Millis) -> Option<StuckKey> {
        let failing = self.lanes.iter().filter_map(|(id, lane)| Some((lane.first_failure.as_deref()?, &id.key)));
        let ((since, poison), key) = failing.min_by_key(|((since, _), key)| (*since, *key))?;
        (now >= since + STUCK).then(|| StuckKey {
            since: Timestamp::from_second((since / 1000) as i64).unwrap_or_default(),
            key: name_key(key),
            cause: poison.detail.clone(),
            answer: poison.answer.clone(),
        })
    }

    /// Whether a call may be finished. If not, its answer has to wait for the next barrier.
    pub(super) fn takes_answers(&self) -> bool {
        self.ledger.batch.bytes < MAX_BATCH_BYTES
    }

    /// Whether the batch has anything to write.
    pub(super) fn has_changes(&self) -> bool {
        self.ledger.batch.bytes > 0 || self.bookmarks.values().any(|it| it.unsaved)
    }

    /// Whether nothing more should be read before the next barrier.
    pub(super) fn is_full(&self) -> bool {
        self.ledger.batch.bytes + self.ledger.fresh_bytes >= MAX_BATCH_BYTES
    }

    /// The oldest events of the lane that has been ready longest. [`Self::finish`] or [`Self::retry`] must follow.
    pub(super) fn next_call(&mut self, now: Millis) -> Result<Option<Call>> {
        let has_room = self.takes_answers() && self.calling_bytes < MAX_CALLING_BYTES;
        let Some(id) = self.ready.pop_front_if(|_| has_room) else { return Ok(None) };
        let mut lane = self.take(&id)?;
        let mut bundle = Vec::with_capacity(512);
        let mut add = |index: usize, event: &[u8]| {
            let opening: &[u8] = if index == 0 { b"{" } else { b"," };
            [opening, self.labels[index].as_bytes(), event].iter().for_each(|part| bundle.extend_from_slice(part));
        };
        for input in 0..lane.queues.len() {
            add(input, &self.ledger.peek(&id, &lane, input)?);
        }
        if self.rules.bindings.state.is_some() {
            self.ledger.store.get(id.task, &format::state_key(&id.key), |state| add(lane.queues.len(), state))?;
        }
        bundle.push(b'}');
        (lane.phase, lane.overtaken) = (Phase::Calling { since: now, bytes: bundle.len() }, false);
        let is_repeated = lane.failures > 0;
        self.put(id.clone(), lane)?;
        Ok(Some(Call { lane: id, bundle, is_repeated }))
    }

    /// Ends a call with the body of its answer, or with the function's refusal. Either uses up its events.
    pub(super) fn finish(&mut self, id: LaneId, body: Result<&[u8], Poison>) -> Result<()> {
        let answer = body.and_then(|body| {
            Answer::read(body, &id.key, self.rules, self.layout).map_err(|it| Poison { answer: excerpt(body), ..it })
        });
        let mut lane = self.take(&id)?;
        for (input, binding) in self.rules.bindings.inputs.iter().enumerate() {
            let event = self.ledger.pop(&id, &mut lane, input)?;
            match &answer {
                Ok(_) => self.ledger.batch.tally.processed += 1,
                Err(poison) => {
                    self.withdraw(&id, input, &event)?;
                    let letter = Letter::of_event(&binding.stream, id.key.clone(), event);
                    self.ledger.batch.discard(&self.layout.dead_letters, letter, poison);
                }
            }
        }
        let Answer { records, state, unbound } = answer.unwrap_or_default();
        let (count, names) = &mut self.ledger.batch.tally.unbound;
        *count += unbound.0;
        names.extend(unbound.1.into_iter().take(MAX_UNBOUND.saturating_sub(names.len())));
        records.into_iter().for_each(|record| self.ledger.batch.push(record));
        match state {
            // The call did not see the other state, so it counts as the earlier of the two.
            Some((key, _)) if key == id.key && lane.overtaken => {}
            Some((key, Some(state))) if key != id.key && self.layout.owner(&key) != id.task => {
                self.ledger.batch.forward(self.layout, key, Forwarded::State(&state).encode(), None);
            }
            Some((key, state)) if key != id.key => self.overtake(LaneId { task: id.task, key }, state)?,
            Some((_, state)) => self.set_state(&id, state)?,
            None => {}
        }
        (lane.phase, lane.stalled, lane.failures, lane.attempts) = (Phase::Idle, false, 0, 0);
        lane.first_failure = None;
        self.put(id, lane)
    }

    /// Ends a call that reached the function and failed. Its events are given up after the last attempt.
    pub(super) fn fail(&mut self, id: LaneId, cause: Poison, now: Millis) -> Result<()> {
        if let Some(lane) = self.lanes.get_mut(&id) {
            lane.attempts = lane.attempts.saturating_add(1);
            if self.rules.max_attempts.is_some_and(|most| lane.attempts >= most) {
                return self.finish(id, Err(cause));
            }
            lane.first_failure.get_or_insert_with(|| Box::new((now, cause)));
        }
        self.retry(id, now)
    }

    /// Ends a call that is to be made again after a while.
    pub(super) fn retry(&mut self, id: LaneId, now: Millis) -> Result<()> {
        let mut lane = self.take(&id)?;
        lane.fail(now);
        self.put(id, lane)
    }

    /// Wakes lanes that have rested, stalls those that are slow, and expires events.
    pub(super) fn tick(&mut self, now: Millis) -> Result<()> {
        let is_due = |lane: &Lane| match lane.phase {
            Phase::Resting { until } => now >= until,
            Phase::Calling { since, .. } => !lane.stalled && now >= since + SLOW_CALL,
            Phase::Idle | Phase::Ready => false,
        };
        for id in Vec::from_iter(self.lanes.iter().filter(|(_, lane)| is_due(lane)).map(|(id, _)| id.clone())) {
            let mut lane = self.take(&id)?;
            lane.stalled = true;
            if let Phase::Resting { .. } = lane.phase {
                lane.phase = Phase::Idle;
            }
            self.put(id, lane)?;
        }
        self.expire(now)
    }

    /// All that has followed from the records taken so far, with those that are unfinished as changes.
    pub(super) fn barrier(&mut self, now: Millis) -> Result<Batch> {
        for (id, lane) in &mut self.lanes {
            self.ledger.store_fresh(id, lane)?;
        }
        for (id, lane) in self.lanes.extract_if(|_, lane| lane.phase == Phase::Idle) {
            self.ledger.unload(&id, &lane)?;
        }
        self.store_bookmarks()?;
        self.store_windows(now)?;
        Ok(std::mem::take(&mut self.ledger.batch))
    }

    /// Sets the state of a key from the call of another.
    fn overtake(&mut self, id: LaneId, state: Option<Blob>) -> Result<()> {
        if let Some(lane) = self.lanes.get_mut(&id) {
            lane.overtaken = true;
        }
        self.set_state(&id, state)
    }

    /// Only a key's owner writes to the state's Stream, so the last record there is the state that calls get.
    fn set_state(&mut self, id: &LaneId, state: Option<Blob>) -> Result<()> {
        // During a rollout, forwarded state may come from a replica with another Stream.
        let fits = |target: &&Target| target.takes(&id.key, state.as_ref().map_or(0, |state| state.len()));
        if let Some(target) = self.layout.state.as_ref().filter(fits) {
            self.ledger.batch.push(Record::new(target, id.key.clone(), state.clone()));
        }
        self.ledger.write(id.task, format::state_key(&id.key), state)
    }

    fn enqueue(&mut self, id: &LaneId, lane: &mut Lane, input: usize, event: Blob, now: Millis) {
        let waiting = Waiting { sequence: self.sequence(), since: now, event };
        self.ledger.push(id, lane, input, waiting);
    }

    fn sequence(&mut self) -> u64 {
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    /// A lane is changed only between this and [`Self::put`], which keep the sums and the ready queue right.
    fn take(&mut self, id: &LaneId) -> Result<Lane> {
        let Some(lane) = self.lanes.remove(id) else { return self.ledger.load(id) };
        self.calling_bytes -= lane.calling_bytes();
        match lane.stalled {
            true => self.stalled -= 1,
            false => self.backlog -= lane.calls(),
        }
        Ok(lane)
    }

    fn put(&mut self, id: LaneId, mut lane: Lane) -> Result<()> {
        if lane.phase == Phase::Idle && lane.calls() > 0 {
            lane.phase = Phase::Ready;
            self.ready.push_back(id.clone());
        }
        if lane.phase == Phase::Idle && lane.queues.iter().all(|queue| queue.fresh.is_empty()) {
            return self.ledger.unload(&id, &lane);
        }
        match lane.stalled {
            true => self.stalled += 1,
            false => self.backlog += lane.calls(),
        }
        self.calling_bytes += lane.calling_bytes();
        self.lanes.insert(id, lane);
        Ok(())
    }
}

/// The least key of the store that is greater than `key`.
fn after(mut key: Vec<u8>) -> Vec<u8> {
    key.push(0);
    key
}
