//! A key's state: writing it, its expiry, and what a user can read of it.

use std::{collections::BTreeMap, ops::ControlFlow};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    Machine,
    batch::{RECORD_BYTES, Record, size},
    config::{Blob, Key, Millis, Task},
    event::MAX_KEY_BYTES,
    format::{self, STATE_PREFIX, Timer, WRITTEN_PREFIX},
    key_queue::{KeyQueue, KeyQueueId, Phase},
    timers::timestamp,
};

/// The most timers that a [`KeyState`] lists.
const MAX_SHOWN_TIMERS: usize = 1000;
/// How much later a state expires if its key has a call to make.
const BUSY_GRACE: Millis = 1000;

/// All that the engine keeps for a key.
#[derive(Serialize)]
pub(crate) struct KeyState {
    key: Option<String>,
    state: Option<Box<RawValue>>,
    written: Option<Timestamp>,
    timers: BTreeMap<String, Timestamp>,
    /// The number of waiting events, by parameter.
    waiting: BTreeMap<String, u64>,
}

impl Machine<'_, '_> {
    /// Sets the state of a key from outside its own calls.
    pub(super) fn overwrite_state(&mut self, id: KeyQueueId, state: Option<Blob>) {
        if let Some(key_queue) = self.key_queues.get_mut(&id) {
            key_queue.state_overwritten = true;
        }
        self.publish_state(&id.key, state.clone());
        self.store_state(&id, state);
    }

    /// Only a key's owner writes to the state's Stream, so the last record there is the state that calls get.
    pub(super) fn publish_state(&mut self, key: &Key, state: Option<Blob>) {
        // Forwarded state may come from an earlier revision, with another Stream.
        let bytes = state.as_ref().map_or(0, |state| state.len());
        if let Some(target) = self.layout.state.as_ref().filter(|target| target.fits(key, bytes)) {
            self.storage.batch.push(Record::new(target, key.clone(), state));
        }
    }

    pub(super) fn store_state(&mut self, id: &KeyQueueId, state: Option<Blob>) {
        let (fixed, bytes) = (RECORD_BYTES + size(&id.key), &mut self.storage.batch.change_bytes);
        *bytes += fixed + size(&state);
        if let Some(replaced) = self.states.insert(id.clone(), state) {
            *bytes -= fixed + size(&replaced);
        }
    }

    /// Calls `read` with the key's state, if it has one.
    pub(super) fn read_state(&self, id: &KeyQueueId, read: impl FnOnce(&[u8])) -> Result<()> {
        if let Some(state) = self.states.get(id) {
            if let Some(state) = state {
                read(state);
            }
            return Ok(());
        }
        let read = |value: &[u8]| format::split_time(value).map(|(_, state)| read(state));
        self.storage.store.get(id.task, &format::state_key(&id.key), read)?.transpose().map(drop)
    }

    pub(super) fn flush_states(&mut self, now: Millis) -> Result<()> {
        self.storage.batch.changes.reserve(self.states.len());
        for (id, state) in self.states.drain() {
            let key = format::state_key(&id.key);
            self.buffer.clear();
            self.buffer.extend(now.to_be_bytes());
            self.buffer.extend_from_slice(state.as_deref().unwrap_or_default());
            let existed = self.storage.store.replace(id.task, &key, state.as_ref().map(|_| &*self.buffer))?;
            // The index has only the first write. Its entry is corrected when it falls due, so later writes cost nothing.
            if let Some(ttl) = self.rules.state_ttl.filter(|_| !existed && state.is_some()) {
                self.storage.store.set(id.task, &format::written_key(now, &key), Some(&[]))?;
                self.timers.expect(now + ttl);
            }
            self.storage.batch.change(id.task, key, state);
        }
        Ok(())
    }

    pub(super) fn index_states(&mut self, task: Task) -> Result<()> {
        if self.rules.state_ttl.is_some() {
            let entry = |key: &[u8], value: &[u8]| Ok(format::written_key(format::split_time(value)?.0, key));
            self.storage.store.index(task, &STATE_PREFIX, entry)?;
        }
        Ok(())
    }

    /// Handles one due entry of the index of states, and returns whether there was one.
    pub(super) fn expire_state(&mut self) -> Result<bool> {
        let watermark = self.timers.watermark;
        let Some(until) = self.rules.state_ttl.and_then(|ttl| watermark.checked_sub(ttl)) else { return Ok(false) };
        let mut found = None;
        for &task in self.tasks.keys() {
            if let Some((entry, _)) = self.storage.store.first(task, &WRITTEN_PREFIX, &[])?
                && format::index_time(&entry)? <= until
            {
                found = Some((task, entry));
                break;
            }
        }
        let Some((task, entry)) = found else { return Ok(false) };
        self.storage.store.set(task, &entry, None)?;
        let id = KeyQueueId { task, key: format::read_written_key(&entry)? };
        let key = format::state_key(&id.key);
        let written = self.storage.store.get(task, &key, |value| format::split_time(value).map(|it| it.0))?;
        let is_busy = self.states.contains_key(&id)
            || self.key_queues.get(&id).is_some_and(|key_queue| key_queue.phase != Phase::Idle);
        match written.transpose()?.map(|written| if is_busy { written.max(until + BUSY_GRACE) } else { written }) {
            Some(written) if written > until => {
                self.storage.store.set(task, &format::written_key(written, &key), Some(&[]))?;
            }
            Some(_) => {
                self.storage.batch.stats.expired_states += 1;
                self.overwrite_state(id, None);
            }
            None => {}
        }
        Ok(true)
    }

    /// What it keeps for `key`, or `None` if another replica owns that. It is complete right after a barrier.
    pub(crate) fn key_state(&self, key: Option<&str>) -> Result<Option<KeyState>> {
        let (name, key) = (key.map(str::to_owned), key.map(|key| Blob::from(key.as_bytes())));
        let id = KeyQueueId { task: self.layout.owner(&key), key };
        if !self.tasks.contains_key(&id.task) {
            return Ok(None);
        }
        let (timers, waiting) = Default::default();
        let mut found = KeyState { key: name, state: None, written: None, timers, waiting };
        if id.key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
            return Ok(Some(found));
        }
        if let Some(value) = self.storage.store.get(id.task, &format::state_key(&id.key), <[u8]>::to_vec)? {
            let (written, state) = format::split_time(&value)?;
            (found.state, found.written) = (serde_json::from_slice(state).ok(), Some(timestamp(written)));
        }
        let prefix = format::timer_key(&id.key, &[]);
        self.storage.store.scan(id.task, &prefix, &prefix, |key, value| {
            if let Ok(name) = str::from_utf8(&key[prefix.len()..]) {
                found.timers.insert(name.to_owned(), timestamp(Timer::of_value(value)?.time));
            }
            Ok(if found.timers.len() < MAX_SHOWN_TIMERS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        let counts = |key_queue: &KeyQueue| {
            let inputs = self.rules.bindings.inputs.iter().zip(&key_queue.inputs);
            inputs.map(|(binding, queue)| (binding.parameter().to_owned(), queue.len())).collect()
        };
        found.waiting = match self.key_queues.get(&id) {
            Some(key_queue) => counts(key_queue),
            None => counts(&self.storage.load(&id)?),
        };
        Ok(Some(found))
    }
}
