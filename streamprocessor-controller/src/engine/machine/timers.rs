//! Timers. They are in the store, indexed by the time at which they fall due, and only due ones come into memory.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::ControlFlow,
};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{
    Machine, after,
    config::{Blob, Key, Millis, Task},
    format::{self, DUE_PREFIX, TIMER_PREFIX, Timer, WRITTEN_PREFIX},
    key_queue::{DueTimer, KeyQueueId},
};

/// The member of a bundle that holds a timer's event.
pub(super) const MEMBER: &str = "@timer";
/// How many entries of a task's index are read at a time.
const READ_AHEAD: usize = 64;
/// The most due timers that a stalled key has in memory.
const MAX_STALLED_TIMERS: usize = 16;

pub(super) struct Timers {
    /// Timers that are due by this time may fire, as the inputs are read up to it.
    pub(super) watermark: Millis,
    /// Nothing falls due before this time, beside what is in memory.
    next_due: Option<Millis>,
    /// When the next join times out that waits for the watermark.
    pub(super) next_timeout: Option<Millis>,
    scans: BTreeMap<Task, Scan>,
    pub(super) count: u64,
}

/// A pass through one task's index.
#[derive(Default)]
struct Scan {
    read: VecDeque<Vec<u8>>,
    from: Vec<u8>,
    /// The watermark up to which the index has nothing more.
    complete_to: Millis,
}

impl Timers {
    pub(super) fn new(tasks: &[Task]) -> Self {
        Self {
            watermark: 0,
            next_due: None,
            next_timeout: None,
            scans: tasks.iter().map(|task| (*task, Scan::default())).collect(),
            count: 0,
        }
    }

    /// Has a task's index read again, for the timers that a stalled key left there.
    pub(super) fn rewind(&mut self, task: Task) {
        self.scans.insert(task, Scan::default());
        self.expect(0);
    }

    /// Notes that something falls due at `time`.
    pub(super) fn expect(&mut self, time: Millis) {
        self.next_due = Some(self.next_due.map_or(time, |next| next.min(time)));
    }
}

/// The event that the function gets for a timer. Its id is the same each time that the call is repeated.
pub(super) fn event(key: &Key, DueTimer { timer, name, .. }: &DueTimer) -> Blob {
    let id = xxh3_128_with_seed(&format::timer_key(key, name), timer.due);
    let subject = key.as_deref().filter(|key| !key.is_empty()).map(String::from_utf8_lossy);
    let subject = subject.map(|subject| format!(r#""subject":{},"#, json!(subject))).unwrap_or_default();
    let (name, time) = (json!(String::from_utf8_lossy(name)), timestamp(timer.time));
    let context = r#""specversion":"1.0","source":"/weir/timers","type":"dev.weir.timer""#;
    format!(r#"{{{context},"id":"{id:032x}",{subject}"timer":{name},"time":"{time}"}}"#).as_bytes().into()
}

pub(super) fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time as i64).unwrap_or(Timestamp::MAX)
}

impl Machine<'_, '_> {
    pub(super) fn index_timers(&mut self, task: Task) -> Result<()> {
        let count = self
            .storage
            .store
            .index(task, &TIMER_PREFIX, |key, value| Ok(format::due_key(Timer::of_value(value)?, key)))?;
        self.timers.count += count;
        Ok(())
    }

    /// Cancels a timer, or sets it to a time and a payload as of a given present.
    pub(super) fn set_timer(
        &mut self,
        id: &KeyQueueId,
        name: &[u8],
        to: Option<(Millis, &[u8], Millis)>,
    ) -> Result<()> {
        let key = format::timer_key(&id.key, name);
        let old = self.storage.store.get(id.task, &key, Timer::of_value)?.transpose()?;
        if let Some(old) = old {
            // A function may well set the same time with every event.
            if to.is_some_and(|(time, ..)| time == old.time) {
                return Ok(());
            }
            self.storage.store.set(id.task, &format::due_key(old, &key), None)?;
            self.timers.count -= 1;
        }
        let Some((time, payload, now)) = to else {
            return old.map_or(Ok(()), |_| self.storage.write(id.task, key, None));
        };
        // One for a past time still comes after the scans' cursors, and after the events that are in the inputs now.
        let timer = Timer { due: time.max(now.max(self.timers.watermark) + 1), time };
        self.storage.store.set(id.task, &format::due_key(timer, &key), Some(&[]))?;
        self.timers.count += 1;
        self.timers.expect(timer.due);
        self.storage.write(id.task, key, Some(timer.value(payload)))
    }

    /// Whether something has fallen due for which the watermark has to advance.
    pub(crate) fn wants_watermark(&self, now: Millis) -> bool {
        [self.timers.next_due, self.timers.next_timeout]
            .into_iter()
            .flatten()
            .any(|due| due > self.timers.watermark && due <= now)
    }

    /// Notes that every event that was in the inputs at `time` has been read.
    pub(crate) fn advance_watermark(&mut self, time: Millis) {
        self.timers.watermark = self.timers.watermark.max(time);
    }

    /// Queues up to `most` due timers, earliest first, or else expires as many states. Returns whether it could go on at
    /// once.
    pub(crate) fn run_timers(&mut self, most: usize) -> Result<bool> {
        if self.timers.next_due.is_none_or(|due| due > self.timers.watermark) {
            return Ok(false);
        }
        for _ in 0..most {
            if !self.wants_due() {
                return Ok(false);
            }
            if let Some((task, entry)) = self.next_due_timer()? {
                self.queue_timer(task, &entry)?;
            // States come last, so that a timer that was due before its key's state expired still gets it.
            } else if !self.expire_state()? {
                return self.find_next_due().map(|()| false);
            }
        }
        Ok(true)
    }

    fn next_due_timer(&mut self) -> Result<Option<(Task, Vec<u8>)>> {
        let Timers { watermark, scans, .. } = &mut self.timers;
        for (task, scan) in scans.iter_mut().filter(|(_, it)| it.read.is_empty() && it.complete_to < *watermark) {
            self.storage.store.scan(*task, &DUE_PREFIX, &scan.from, |entry, _| {
                let is_wanted = scan.read.len() < READ_AHEAD && format::index_time(entry)? <= *watermark;
                scan.read.extend(is_wanted.then(|| entry.to_vec()));
                Ok(if is_wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
            match scan.read.back() {
                Some(last) => scan.from = after(last.clone()),
                None => scan.complete_to = *watermark,
            }
        }
        let earliest =
            scans.iter_mut().filter(|(_, it)| !it.read.is_empty()).min_by(|a, b| a.1.read[0].cmp(&b.1.read[0]));
        Ok(earliest.and_then(|(task, scan)| Some((*task, scan.read.pop_front()?))))
    }

    fn queue_timer(&mut self, task: Task, entry: &[u8]) -> Result<()> {
        let (timer, key, name) = format::read_due_key(entry)?;
        let id = KeyQueueId { task, key };
        let mut key_queue = self.check_out(&id)?;
        // After a rewind, the scan meets timers that are queued already.
        if key_queue.timers.back().is_none_or(|last| (last.timer, &*last.name) < (timer, name)) {
            key_queue.has_missed_timers |= key_queue.stalled && key_queue.timers.len() >= MAX_STALLED_TIMERS;
            if !key_queue.has_missed_timers {
                let after = key_queue.finished + key_queue.calls();
                key_queue.timers.push_back(DueTimer { timer, name: name.into(), after });
            }
        }
        self.check_in(id, key_queue)
    }

    pub(super) fn find_next_due(&mut self) -> Result<()> {
        let all = self.timers.scans.iter().map(|(task, scan)| self.next_due_in(*task, &scan.from));
        self.timers.next_due = all.collect::<Result<Vec<_>>>()?.into_iter().flatten().min();
        Ok(())
    }

    /// When a task's first state expires, or its first timer at or after `from` falls due.
    pub(super) fn next_due_in(&self, task: Task, from: &[u8]) -> Result<Option<Millis>> {
        let expiry = match self.rules.state_ttl {
            Some(ttl) => self.first_time(task, &WRITTEN_PREFIX, &[])?.map(|written| written + ttl),
            None => None,
        };
        Ok(self.first_time(task, &DUE_PREFIX, from)?.into_iter().chain(expiry).min())
    }
}
