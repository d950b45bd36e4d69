//! Which records the machine takes, and where each belongs.

use anyhow::Result;

use super::{
    Machine,
    config::{Blob, Key, Millis, Task},
    dead_letter::DeadLetterRecord,
    duplicates::Seen,
    event::Event,
    format::Forwarded,
    identity::Identity,
    incoming::Incoming,
    key_queue::KeyQueueId,
    poison::{Poison, Reason},
    trace,
};

/// The lower limit of the backlog: enough to keep every call busy, and little to store at a barrier.
const MIN_BACKLOG: usize = 256;
/// The upper limit to which batches raise it.
const MAX_BACKLOG: usize = 2048;
/// Reading pauses at this many stalled keys, as the function itself is then the problem.
const MAX_STALLED: usize = 2048;

impl Machine<'_, '_> {
    /// Whether it wants more records.
    pub(crate) fn wants_input(&self) -> bool {
        self.backlog < self.backlog_limit() as u64 && self.stalled < MAX_STALLED && !self.is_full()
    }

    /// Whether it wants more calls for timers and timeouts. They get a third as many as the inputs, and so a quarter of
    /// a function that is busy with both.
    pub(super) fn wants_due(&self) -> bool {
        self.due < self.backlog_limit() / 3 && self.stalled < MAX_STALLED && !self.is_full()
    }

    fn backlog_limit(&self) -> usize {
        (2 * self.rules.concurrency * self.latency.batch_size()).clamp(MIN_BACKLOG, MAX_BACKLOG)
    }

    /// Why reading is paused for longer than a moment, if it is.
    pub(crate) fn limit_reached(&self) -> Option<String> {
        if self.stalled >= MAX_STALLED {
            return Some(format!("the function fails or hangs for {MAX_STALLED} keys or more, so reading is paused"));
        }
        // Name every full input, as nothing moves once all are full.
        let inputs = self.rules.bindings.inputs.iter().enumerate();
        let full = Vec::from_iter(inputs.filter(|(input, _)| self.is_at_limit(*input)).map(|(_, it)| &*it.stream));
        (!full.is_empty()).then(|| {
            format!("waiting events of {} are at their limit of {} bytes", full.join(" and "), self.input_limit())
        })
    }

    /// One input's share of the waiting limit. It is per input, so that one that runs ahead never pauses the one it
    /// waits for.
    fn input_limit(&self) -> u64 {
        self.rules.max_waiting_bytes.div_ceil(self.layout.aligned.len() as u64)
    }

    fn is_at_limit(&self, input: usize) -> bool {
        self.storage.bytes_by_input[input] >= self.input_limit() && !self.layout.is_draining()
    }

    /// Offers a record of an input. Returns false if the input is at its limit, and the partition has to pause.
    pub(crate) fn offer(&mut self, input: usize, record: &Incoming, now: Millis) -> Result<bool> {
        let stream = &self.rules.bindings.inputs[input].stream;
        let (key, event, identity) = match self.read(input, record) {
            Ok(read) => read,
            Err(poison) => {
                let letter = DeadLetterRecord::of_record(stream, record, self.rules.json_inputs[input]);
                self.storage.batch.push_dead_letter(self.layout, letter, &poison);
                return Ok(true);
            }
        };
        if self.is_local(input, record.partition, &key) {
            return self.admit(KeyQueueId { task: record.partition, key }, input, event, identity, now);
        }
        // Forward even if we are at our limit, as its partner may be waiting at the key's owner.
        let forwarded = Forwarded::Event { stream: stream.as_bytes(), event: &event };
        self.storage.batch.forward(self.layout, key, forwarded.encode(), identity);
        Ok(true)
    }

    /// Parses a record into its key, event and identity. An event that is exempt from deduplication has no identity.
    pub(super) fn read(&mut self, input: usize, record: &Incoming) -> Result<(Key, Blob, Option<Identity>), Poison> {
        let (binding, wrapped) = (&self.rules.bindings.inputs[input], &mut None);
        let json = (!self.rules.json_inputs[input]).then(|| record.json()).transpose()?;
        let not_an_event = |it| Reason::NotAnEvent.because(format!("the value is {it}"));
        let (event, is_wrapped) = match json.as_deref().map(Event::parse) {
            Some(Ok(event)) => (event, false),
            Some(Err(problem)) if !record.is_plain() => return Err(not_an_event(problem)),
            _ => {
                let json = wrapped.insert(record.wrapped(&self.rules.source, &binding.stream)?);
                (Event::parse(json).map_err(not_an_event)?, true)
            }
        };
        let key = event.key(binding, || record.key.map(Blob::from))?;
        let (sent, internal) = (event.for_function(), self.layout.internal());
        if !internal.fits(&key, sent.len()) {
            return Err(Reason::TooLarge.because(format!("the event is larger than topic {} takes", internal.name)));
        }
        let sent = trace::added(sent, trace::of_record(record).as_ref(), |bytes| internal.fits(&key, bytes));
        // A wrapped record has its offset as its id, so it is never a duplicate.
        let is_checked = self.rules.windows[input].is_some() && !is_wrapped && record.is_checked(&binding.stream);
        let time = record.time.max(Identity::WITHDRAWN + 1);
        let identity = is_checked.then(|| Identity { digest: event.digest(&key, &mut self.buffer), time });
        Ok((key, sent, identity))
    }

    /// Whether the event is processed here rather than forwarded. The result must not depend on how tasks are assigned,
    /// or events could be reordered.
    fn is_local(&self, input: usize, partition: Task, key: &Key) -> bool {
        self.layout.aligned[input]
            && self.tasks.contains_key(&partition)
            && (!self.rules.is_keyed() || self.layout.owner(key) == partition)
    }

    /// Queues an event, or returns false if its input is at its limit. A duplicate is accepted and dropped.
    pub(super) fn admit(
        &mut self,
        id: KeyQueueId,
        input: usize,
        event: Blob,
        identity: Option<Identity>,
        now: Millis,
    ) -> Result<bool> {
        let seen = identity.map_or(Ok(Seen::Never), |identity| self.look_up(id.task, input, identity))?;
        if seen == Seen::Counted {
            self.storage.batch.stats.duplicates += 1;
            return Ok(true);
        }
        let mut key_queue = self.check_out(&id)?;
        let admitted = !self.is_at_limit(input) || key_queue.awaits(input);
        if admitted {
            self.enqueue(&id, &mut key_queue, input, event, now);
            identity.map_or(Ok(()), |identity| self.remember(id.task, input, identity, now))?;
            identity
                .filter(|_| seen == Seen::AsDeadLetter)
                .map_or(Ok(()), |identity| self.mark_resent(&id, input, identity))?;
        }
        self.check_in(id, key_queue).map(|()| admitted)
    }
}
