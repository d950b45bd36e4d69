//! What a key's next call is for, the events that it holds, and their removal when it is over.

use std::borrow::Cow;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Machine,
    config::Blob,
    format::{self, Timer},
    key_queue::{DueTimer, KeyQueue, KeyQueueId},
    timers,
};
use crate::wiring::Binding;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Work {
    /// This many calls, each with the next event of every input.
    Events(usize),
    /// One call with the oldest event of the inputs whose bits are set.
    Timeout(u64),
    /// One call for the key's first due timer.
    Timer,
}

impl Work {
    pub(super) fn calls(self) -> usize {
        if let Self::Events(count) = self { count } else { 1 }
    }
}

/// An event in a bundle.
pub(super) struct Member<'a> {
    /// Its input's topic, or [`timers::MEMBER`].
    pub(super) stream: Cow<'a, str>,
    pub(super) input: Option<usize>,
    pub(super) event: Blob,
}

impl<'a> Machine<'a, '_> {
    /// The key's next work, of at most `most` calls. A timer goes alone, as any call may cancel it.
    pub(super) fn next_work(&self, id: &KeyQueueId, key_queue: &mut KeyQueue, most: usize) -> Result<Option<Work>> {
        let mut calls = key_queue.calls().min(most as u64);
        // The success of a timer's call would hide that a timeout's keeps failing.
        let repeats_timeout = calls == 0 && key_queue.timed_out && key_queue.failures > 0;
        while let Some(due) = key_queue.timers.front().filter(|_| !repeats_timeout) {
            if calls > 0 && due.after > key_queue.finished {
                calls = calls.min(due.after - key_queue.finished);
                break;
            }
            let stored = self.storage.store.get(id.task, &format::timer_key(&id.key, &due.name), Timer::of_value)?;
            if stored.transpose()? == Some(due.timer) {
                return Ok(Some(Work::Timer));
            }
            key_queue.timers.pop_front();
        }
        if calls > 0 {
            return Ok(Some(Work::Events(calls as usize)));
        }
        let present = key_queue.inputs.iter().enumerate().filter(|(_, queue)| queue.len() > 0);
        let inputs = present.fold(0, |inputs, (input, _)| inputs | 1 << input);
        key_queue.timed_out &= inputs != 0;
        Ok(key_queue.timed_out.then_some(Work::Timeout(inputs)))
    }

    /// The events of the first call of `work`.
    pub(super) fn members(&self, id: &KeyQueueId, key_queue: &KeyQueue, work: Work) -> Result<Vec<Member<'a>>> {
        let inputs = match work {
            Work::Events(_) => u64::MAX,
            Work::Timeout(inputs) => inputs,
            Work::Timer => return self.timer_members(id, key_queue.timers.front().context("a timer is missing")?),
        };
        let bindings = self.rules.bindings.inputs.iter().enumerate().filter(|(input, _)| inputs >> input & 1 == 1);
        let member = |(input, binding): (usize, &'a Binding)| {
            let event = self.storage.peek(id, key_queue, input)?;
            Ok(Member { stream: Cow::from(&*binding.stream), input: Some(input), event })
        };
        bindings.map(member).collect()
    }

    fn timer_members(&self, id: &KeyQueueId, due: &DueTimer) -> Result<Vec<Member<'a>>> {
        let stored = self.storage.store.get(id.task, &format::timer_key(&id.key, &due.name), <[u8]>::to_vec)?;
        let stored = stored.context("the store has lost a timer")?;
        let redriven = format::read_call(Timer::payload(&stored))?;
        if redriven.is_empty() {
            return Ok(vec![Member { stream: timers::MEMBER.into(), input: None, event: timers::event(&id.key, due) }]);
        }
        let member = |it: format::CallMember| Member {
            stream: String::from_utf8_lossy(it.stream).into_owned().into(),
            input: self.rules.input(it.stream),
            event: it.event.into(),
        };
        Ok(redriven.into_iter().map(member).collect())
    }

    /// Removes what `work` was for, and returns how many events of inputs that was.
    pub(super) fn consume(&mut self, id: &KeyQueueId, key_queue: &mut KeyQueue, work: Work) -> Result<u64> {
        let (inputs, count) = match work {
            Work::Events(count) => (u64::MAX, count),
            Work::Timeout(inputs) => (inputs, 1),
            Work::Timer => {
                let due = key_queue.timers.pop_front().context("a timer is missing")?;
                let redriven = match due.name.starts_with(&format::REDRIVEN) {
                    true => self.timer_members(id, &due)?.iter().filter(|it| it.stream != timers::MEMBER).count(),
                    false => 0,
                };
                self.storage.batch.stats.timers += u64::from(redriven == 0);
                return self.set_timer(id, &due.name, None).map(|()| redriven as u64);
            }
        };
        let (mut events, calls_before) = (0, key_queue.calls());
        for input in (0..key_queue.inputs.len()).filter(|input| inputs >> input & 1 == 1) {
            (0..count).try_for_each(|_| self.storage.pop(id, key_queue, input))?;
            events += count as u64;
        }
        key_queue.finished += calls_before - key_queue.calls();
        key_queue.timed_out = key_queue.timed_out && self.storage.has_read_by(id, key_queue, self.expired_to)?;
        Ok(events)
    }
}

/// A name for the call of a key with these events, which is the same on every replica.
pub(super) fn call_name(id: &KeyQueueId, members: &[Member]) -> String {
    let parts = id.key.iter().chain(members.iter().map(|member| &member.event));
    format!("{:016x}", parts.fold(0, |hash, part| xxh3_64_with_seed(part, hash)))
}
