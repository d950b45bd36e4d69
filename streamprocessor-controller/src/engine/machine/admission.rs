//! Which records the machine takes, and where each belongs.

use anyhow::Result;

use super::{
    Machine,
    dead_letter::Letter,
    event::Event,
    format::{Forwarded, Identity},
    incoming::{Incoming, OUTPUT},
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
    pub(crate) fn offer(&mut self, input: usize, record: &Incoming, now: Millis) -> Result<bool> {
        let stream = &self.rules.bindings.inputs[input].stream;
        let (key, event, identity) = match self.read(input, record) {
            Ok(read) => read,
            Err(poison) => {
                let letter = Letter::of_record(stream, record, poison.reason);
                self.ledger.batch.discard(&self.layout.dead_letters, letter, &poison);
                return Ok(true);
            }
        };
        if self.is_home(input, record.partition, &key) {
            return self.admit(LaneId { task: record.partition, key }, input, event, identity, now);
        }
        // Whatever our own room, as its partner may be waiting at its owner.
        let forwarded = Forwarded::Event { stream: stream.as_bytes(), event: &event };
        self.ledger.batch.forward(self.layout, key, forwarded.encode(), identity);
        Ok(true)
    }

    /// There is no identity for an event that cannot be a duplicate, or may be one.
    fn read(&mut self, input: usize, record: &Incoming) -> Result<(Key, Blob, Option<Identity>), Poison> {
        let (binding, json) = (&self.rules.bindings.inputs[input], record.json()?);
        let event = Event::parse(&json).map_err(|it| Reason::NotAnEvent.because(format!("the value is {it}")))?;
        let key = event.key(binding.key.as_deref(), || record.key.map(Blob::from))?;
        let (sent, internal) = (event.for_function(), self.layout.internal());
        if !internal.takes(&key, sent.len()) {
            return Err(Reason::TooLarge.because(format!("the event is larger than topic {} takes", internal.name)));
        }
        let is_output = record.header(OUTPUT) == Some(binding.stream.as_bytes());
        let is_checked = self.rules.windows[input].is_some() && !is_output && !record.is_unchecked;
        let time = record.time.max(Identity::WITHDRAWN + 1);
        let identity = is_checked.then(|| Identity { digest: event.digest(&key, &mut self.buffer), time });
        Ok((key, sent, identity))
    }

    /// It gives one answer for a partition and key however tasks are assigned, or an event could overtake another.
    fn is_home(&self, input: usize, partition: Task, key: &Key) -> bool {
        self.layout.aligned[input]
            && self.tasks.contains_key(&partition)
            && (!self.rules.is_keyed() || self.layout.owner(key) == partition)
    }

    /// A duplicate is taken, and goes no further.
    pub(super) fn admit(
        &mut self,
        id: LaneId,
        input: usize,
        event: Blob,
        identity: Option<Identity>,
        now: Millis,
    ) -> Result<bool> {
        if identity.map_or(Ok(false), |identity| self.is_duplicate(id.task, input, identity))? {
            self.ledger.batch.tally.duplicates += 1;
            return Ok(true);
        }
        let mut lane = self.take(&id)?;
        let admitted = !self.is_at_limit(input) || lane.awaits(input);
        if admitted {
            self.enqueue(&id, &mut lane, input, event, now);
            identity.map_or(Ok(()), |identity| self.remember(id.task, input, identity, now))?;
        }
        self.put(id, lane).map(|()| admitted)
    }
}
