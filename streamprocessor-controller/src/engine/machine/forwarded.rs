//! Takes events and states from the repartition topic.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::{
    Machine,
    config::{Blob, Millis, Task},
    event::MAX_KEY_BYTES,
    format::{self, Forwarded, REPARTITION_OFFSETS_KEY, WaitingKey},
    identity::Identity,
    incoming::Incoming,
    key_queue::KeyQueueId,
    repartition_offsets::{DeferredEvent, RepartitionOffsets},
};

impl Machine<'_, '_> {
    /// Consumes a record of the repartition topic, whose partitions are never paused. Returns an offset to seek to, if
    /// any.
    pub(crate) fn receive(&mut self, record: &Incoming, now: Millis) -> Result<Option<i64>> {
        let Incoming { partition: task, offset, key, value, .. } = *record;
        ensure!(key.is_none_or(|key| key.len() <= MAX_KEY_BYTES), "the repartition topic has a foreign key");
        if let Some(position) = self.repartition_offsets(task).rewind_to(offset) {
            return Ok(Some(position));
        }
        let id = KeyQueueId { task, key: key.map(Blob::from) };
        let forwarded = Forwarded::decode(value.unwrap_or_default())?;
        let identity = record.header(Identity::HEADER).and_then(|it| it.try_into().ok()).map(Identity::decode);
        let stream = if let Forwarded::Event { stream, .. } = forwarded { Some(stream) } else { None };
        match forwarded {
            _ if !self.repartition_offsets(task).is_due(stream, offset) => {}
            // It was sent before the tasks were split.
            _ if self.rules.is_keyed() && self.layout.owner(&id.key) != task => {
                self.storage.batch.forward(self.layout, id.key, forwarded.encode(), identity);
            }
            Forwarded::State(state) => self.overwrite_state(id, Some(state.into())),
            Forwarded::Call { since, call } => self.take_call(id, call, (since, offset), now)?,
            Forwarded::Event { stream, event } => {
                let first = DeferredEvent { key: id.key, event: event.into(), identity };
                if !self.take_forwarded(task, stream, &first, now)? {
                    self.repartition_offsets(task).defer(stream, offset, first, now);
                }
            }
        }
        let repartition_offsets = self.repartition_offsets(task);
        repartition_offsets.advance(offset);
        Ok(Some(repartition_offsets.position()).filter(|position| *position != offset + 1))
    }

    /// Retries the deferred events. Returns the tasks that have to seek back, with their offsets.
    pub(crate) fn retry_deferred(&mut self, now: Millis) -> Result<Vec<(Task, i64)>> {
        let (mut all, mut moved) = (std::mem::take(&mut self.repartition_offsets), Vec::new());
        for (task, repartition_offsets) in &mut all {
            let before = repartition_offsets.position();
            repartition_offsets.retry(now, |stream, first| self.take_forwarded(*task, stream, first, now))?;
            moved.extend(Some((*task, repartition_offsets.position())).filter(|(_, position)| *position != before));
        }
        self.repartition_offsets = all;
        Ok(moved)
    }

    /// Notes that a task's repartition partition has no record up to `offset`, unless it has deferred events. Returns
    /// whether it did.
    pub(crate) fn skip_markers(&mut self, task: Task, offset: i64) -> bool {
        let Some(it) = self.repartition_offsets.get_mut(&task) else { return true };
        if it.behind.is_empty() {
            it.read_offset = it.read_offset.max(offset);
        }
        it.behind.is_empty()
    }

    /// Clamps a task's repartition offsets to the readable range `log`. Call it before the first record.
    pub(crate) fn clamp_offsets(&mut self, task: Task, log: &Range<i64>) {
        self.repartition_offsets
            .get_mut(&task)
            .into_iter()
            .for_each(|repartition_offsets| repartition_offsets.clamp_offsets(log));
    }

    /// The offset to commit for a task's repartition partition, if it is known to have moved.
    pub(crate) fn forwarded_offset(&self, task: Task) -> Option<i64> {
        self.repartition_offsets.get(&task).map(RepartitionOffsets::oldest)
    }

    /// The offset of the first deferred event in a task's repartition partition.
    pub(crate) fn deferred_from(&self, task: Task) -> Option<i64> {
        self.repartition_offsets.get(&task).filter(|it| !it.behind.is_empty()).map(RepartitionOffsets::oldest)
    }

    /// The same for one input's events.
    pub(crate) fn input_deferred_from(&self, task: Task, input: usize) -> Option<i64> {
        self.repartition_offsets.get(&task)?.behind.get(self.rules.bindings.inputs[input].stream.as_bytes()).copied()
    }

    fn take_forwarded(&mut self, task: Task, stream: &[u8], it: &DeferredEvent, now: Millis) -> Result<bool> {
        let DeferredEvent { key, event, identity } = it;
        if let Some(input) = self.rules.input(stream) {
            return self.admit(KeyQueueId { task, key: key.clone() }, input, event.clone(), *identity, now);
        }
        // An earlier revision had other inputs. Store the event for an engine that has this one.
        let waiting_key = WaitingKey { key: key.clone(), stream, sequence: self.sequence() };
        self.storage.write(task, waiting_key.encode(), Some(format::waiting_value(now, event))).map(|()| true)
    }

    fn repartition_offsets(&mut self, task: Task) -> &mut RepartitionOffsets {
        self.repartition_offsets.entry(task).or_default()
    }

    pub(super) fn restore_repartition_offsets(&mut self, task: Task) -> Result<()> {
        let stored =
            self.storage.store.get(task, &REPARTITION_OFFSETS_KEY, format::read_repartition_offsets)?.transpose()?;
        self.repartition_offsets.extend(stored.map(|repartition_offsets| (task, repartition_offsets)));
        Ok(())
    }

    pub(super) fn flush_repartition_offsets(&mut self) -> Result<()> {
        for (task, repartition_offsets) in &mut self.repartition_offsets {
            if std::mem::take(&mut repartition_offsets.dirty) {
                self.storage.write(
                    *task,
                    REPARTITION_OFFSETS_KEY.into(),
                    format::repartition_offsets_value(repartition_offsets),
                )?;
            }
        }
        Ok(())
    }
}
