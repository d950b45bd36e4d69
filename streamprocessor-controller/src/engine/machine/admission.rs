//! Which records the machine takes, and where each belongs.

use anyhow::Result;

use super::{
    Machine,
    event::Event,
    format::Forwarded,
    lane::LaneId,
    plan::{Blob, Key, Millis, Task},
    poison::{Poison, Reason},
};

/// Enough to keep every call busy, and little to store at a barrier.
const MIN_BACKLOG: usize = 256;
/// With more, the function is the trouble and not some keys.
const MAX_STALLED: usize = 2048;

impl Machine<'_, '_> {
    /// Whether it wants more records.
    pub(crate) fn is_hungry(&self) -> bool {
        self.backlog < MIN_BACKLOG.max(2 * self.rules.concurrency) as u64
            && self.stalled < MAX_STALLED
            && !self.is_full()
    }

    /// Why records are left in Kafka for longer than a moment, if they are.
    pub(crate) fn limit_reached(&self) -> Option<String> {
        if self.stalled >= MAX_STALLED {
            return Some(format!("the function fails or hangs for {MAX_STALLED} keys or more, so reading is paused"));
        }
        // All are named, as nothing moves any more once every input is full.
        let inputs = self.rules.bindings.inputs.iter().enumerate();
        let full = Vec::from_iter(inputs.filter(|(input, _)| self.is_at_limit(*input)).map(|(_, it)| &*it.stream));
        (!full.is_empty())
            .then(|| format!("waiting events of {} are at their limit of {} bytes", full.join(" and "), self.share()))
    }

    /// Each input has its own, so that one which runs ahead never pauses the one that it waits for.
    fn share(&self) -> u64 {
        self.rules.max_waiting_bytes.div_ceil(self.layout.aligned.len() as u64)
    }

    fn is_at_limit(&self, input: usize) -> bool {
        self.ledger.bytes_by_input[input] >= self.share()
    }

    /// Tells whether it took the record of an input. If not, there is no room, and its partition has to wait with it.
    pub(crate) fn offer(
        &mut self,
        (input, partition): (usize, i32),
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        now: Millis,
    ) -> Result<bool> {
        let stream = &self.rules.bindings.inputs[input].stream;
        let (key, event) = match self.read(input, key, value) {
            Ok(read) => read,
            Err(poison) => {
                self.ledger.batch.discard(self.layout, stream, key.map(Blob::from), value.map(Blob::from), &poison);
                return Ok(true);
            }
        };
        if self.is_home(input, partition, &key) {
            return self.admit(LaneId { task: partition, key }, input, event, now);
        }
        // Whatever our own room, as its partner may be waiting at its owner.
        let forwarded = Forwarded::Event { stream: stream.as_bytes(), event: &event };
        self.ledger.batch.forward(self.layout, key, forwarded.encode());
        Ok(true)
    }

    fn read(&self, input: usize, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<(Key, Blob), Poison> {
        let value = value.ok_or_else(|| Reason::Tombstone.because("the record has no value"))?;
        let event = Event::parse(value).map_err(|it| Reason::NotAnEvent.because(format!("the value is {it}")))?;
        let key = event.key(self.rules.bindings.inputs[input].key.as_deref(), || key.map(Blob::from))?;
        let (event, internal) = (event.for_function(), self.layout.internal());
        match internal.takes(&key, event.len()) {
            true => Ok((key, event)),
            false => Err(Reason::TooLarge.because(format!("the event is larger than topic {} takes", internal.name))),
        }
    }

    /// It gives one answer for a partition and key however tasks are assigned, or an event could overtake another.
    fn is_home(&self, input: usize, partition: Task, key: &Key) -> bool {
        self.layout.aligned[input]
            && self.tasks.contains_key(&partition)
            && (!self.rules.is_keyed() || self.layout.owner(key) == partition)
    }

    pub(super) fn admit(&mut self, id: LaneId, input: usize, event: Blob, now: Millis) -> Result<bool> {
        let mut lane = self.take(&id)?;
        let admitted = !self.is_at_limit(input) || lane.awaits(input);
        if admitted {
            self.enqueue(&id, &mut lane, input, event, now);
        }
        self.put(id, lane).map(|()| admitted)
    }
}
