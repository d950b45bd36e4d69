//! Ends calls: an answer takes effect, a failed call is repeated or given up, and a failed batch is halved.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    Machine,
    answer::Answer,
    calls::{CallId, Running},
    config::{Millis, excerpt, name_key},
    dead_letter::DeadLetterRecord,
    format::Forwarded,
    key_queue::{Failure, KeyQueue, KeyQueueId, Phase},
    members::Members,
    poison::{Poison, Reason},
    trace::{Ending, Traces},
    work::{self, Work},
};
use crate::engine::report::{MAX_UNBOUND, StuckKey};

/// How long a key's call must have been failing to be reported as stuck.
const STUCK_AFTER: Millis = 10_000;

impl Machine<'_, '_> {
    /// Completes a request with its answer's body, or with a permanent failure.
    pub(crate) fn finish(&mut self, call: CallId, body: Result<&[u8], Poison>, now: Millis) -> Result<()> {
        let mut running = self.end_call(call)?;
        if body.is_ok() {
            self.latency.on_answer(running.calls, now.saturating_sub(running.since));
        }
        if running.calls > 1 {
            let Some(answers) = body.as_ref().ok().and_then(|body| answers_by_id(body, call, running.calls)) else {
                running.traces.end(body.err().map_or(Ending::BAD_ANSWER, |poison| Ending::of(Some(&poison))));
                return self.halve(running.parts);
            };
            return self.finish_batch(running.parts, &answers, running.traces, now);
        }
        let (id, work) = running.parts.remove(0);
        let answer = body.and_then(|body| {
            let answer = Answer::read(body, &id.key, running.traces.of_call(0), self.rules, self.layout);
            answer.map_err(|it| Poison { answer: excerpt(body), ..it })
        });
        running.traces.end(Ending::of(answer.as_ref().err()));
        let mut key_queue = self.check_out(&id)?;
        match answer {
            Ok(answer) => self.apply(&id, &mut key_queue, work, [answer], now)?,
            Err(poison) => self.give_up(&id, &mut key_queue, work, &poison)?,
        }
        self.check_in(id, key_queue)
    }

    /// Completes a request that reached the function and failed. A call is given up after its last attempt.
    pub(crate) fn fail(&mut self, call: CallId, cause: Poison, now: Millis) -> Result<()> {
        let mut running = self.end_call(call)?;
        running.traces.end(Ending::of(Some(&cause)));
        if running.calls > 1 {
            return self.halve(running.parts);
        }
        let (id, work) = running.parts.remove(0);
        let mut key_queue = self.check_out(&id)?;
        let call = work::call_name(&id, &self.members(&id, &key_queue, work)?);
        if key_queue.failure.as_ref().is_none_or(|failure| failure.call != call) {
            (key_queue.attempts, key_queue.failure) =
                (0, Some(Box::new(Failure { since: now, cause: cause.clone(), call })));
        }
        key_queue.attempts = key_queue.attempts.saturating_add(1);
        if self.rules.max_attempts.is_some_and(|most| key_queue.attempts >= most) {
            self.give_up(&id, &mut key_queue, work, &cause)?;
        } else {
            key_queue.fail(now);
            key_queue.fails_slowly = now >= running.since + self.latency.patience(1);
        }
        self.check_in(id, key_queue)
    }

    /// Completes a request that had no answer in time. Halving a batch would cost that time at each step, so its keys
    /// go alone at once.
    pub(crate) fn time_out(&mut self, call: CallId, cause: Poison, now: Millis) -> Result<()> {
        self.end_spans(call, "timeout");
        if self.calls.running.get(&call).is_none_or(|running| running.calls == 1) {
            return self.fail(call, cause, now);
        }
        let running = self.end_call(call)?;
        self.latency.shrink(running.calls);
        self.storage.batch.stats.halved += 1;
        running.parts.into_iter().try_for_each(|(id, _)| self.send_alone(id, 1))
    }

    /// Schedules the calls of a request that did not reach the function to be repeated after a backoff.
    pub(crate) fn retry(&mut self, call: CallId, now: Millis) -> Result<()> {
        self.end_spans(call, "unreachable");
        for (id, _) in self.end_call(call)?.parts {
            let mut key_queue = self.check_out(&id)?;
            key_queue.fail(now);
            self.check_in(id, key_queue)?;
        }
        Ok(())
    }

    fn end_spans(&mut self, call: CallId, error: &'static str) {
        self.calls.running.entry(call).and_modify(|running| running.traces.end(Ending::Error(error)));
    }

    fn end_call(&mut self, call: CallId) -> Result<Running> {
        self.calls.end(call).context("a call has ended twice")
    }

    /// A key's answers count together or not at all, as each rests on the state of the one before.
    fn finish_batch(
        &mut self,
        parts: Vec<(KeyQueueId, Work)>,
        bodies: &[Option<Members>],
        mut traces: Traces,
        now: Millis,
    ) -> Result<()> {
        let (mut rest, mut answers) = (bodies, Vec::new());
        for (id, work) in parts {
            let first = bodies.len() - rest.len();
            let own = rest.split_off(..work.calls()).context("a batch has lost a call")?;
            let read = |(index, body): (usize, &Option<Members>)| {
                Answer::of(body.as_ref()?, &id.key, traces.of_call(index), self.rules, self.layout).ok()
            };
            answers.clear();
            answers.extend((first..).zip(own).map_while(read));
            // The function has carried each state on to the next call, which is wrong for the state of another key.
            let is_foreign = |answer: &Answer| answer.state.as_ref().is_some_and(|(key, _)| *key != id.key);
            // The state that it began with is outdated, and would cost the effect of every call.
            let is_outdated = self.key_queues.get(&id).is_some_and(|key_queue| key_queue.state_overwritten);
            if answers.len() < own.len() || is_outdated || answers.iter().rev().skip(1).any(is_foreign) {
                self.storage.batch.stats.halved += 1;
                traces.end_calls(first..first + own.len(), Ending::BAD_ANSWER);
                self.send_alone(id, work.calls() / 2)?;
                continue;
            }
            let mut key_queue = self.check_out(&id)?;
            self.apply(&id, &mut key_queue, work, answers.drain(..), now)?;
            self.check_in(id, key_queue)?;
        }
        traces.end(Ending::Answered);
        Ok(())
    }

    fn halve(&mut self, mut parts: Vec<(KeyQueueId, Work)>) -> Result<()> {
        self.storage.batch.stats.halved += 1;
        if let [(_, work)] = parts[..] {
            return self.send_alone(parts.remove(0).0, work.calls() / 2);
        }
        for half in parts.chunks(parts.len().div_ceil(2)) {
            for (id, _) in half {
                self.key_queues.entry(id.clone()).and_modify(|key_queue| key_queue.phase = Phase::Ready);
            }
            self.calls.groups.push_back(half.iter().map(|(id, _)| id.clone()).collect());
        }
        Ok(())
    }

    fn send_alone(&mut self, id: KeyQueueId, calls: usize) -> Result<()> {
        let key_queue = KeyQueue { phase: Phase::Idle, batch_limit: Some(calls.max(1)), ..self.check_out(&id)? };
        self.check_in(id, key_queue)
    }

    fn apply(
        &mut self,
        id: &KeyQueueId,
        key_queue: &mut KeyQueue,
        work: Work,
        answers: impl IntoIterator<Item = Answer>,
        now: Millis,
    ) -> Result<()> {
        self.storage.batch.stats.processed += self.consume(id, key_queue, work)?;
        let mut own_state = None;
        for Answer { records, state, traced_state, timers, unbound } in answers {
            let (count, names) = &mut self.storage.batch.stats.unbound;
            *count += unbound.0;
            names.extend(unbound.1.into_iter().take(MAX_UNBOUND.saturating_sub(names.len())));
            records.into_iter().for_each(|record| self.storage.batch.push(record));
            for (name, when) in timers {
                self.set_timer(id, name.as_bytes(), when.map(|when| (when.time(now), &[][..], now)))?;
            }
            match state {
                // The call did not see the other state, so it counts as the earlier of the two.
                Some((key, _)) if key == id.key && key_queue.state_overwritten => {}
                Some((key, state)) if key == id.key => {
                    self.publish_state(&key, traced_state.or_else(|| state.clone()));
                    own_state = Some(state);
                }
                Some((key, Some(state))) if self.layout.owner(&key) != id.task => {
                    self.storage.batch.forward(self.layout, key, Forwarded::State(&state).encode(), None);
                }
                Some((key, state)) => self.overwrite_state(KeyQueueId { task: id.task, key }, state),
                None => {}
            }
        }
        own_state.into_iter().for_each(|state| self.store_state(id, state));
        // A key that was sent alone returns to the others once it has caught up, or fills a batch.
        let doubled = key_queue.batch_limit.filter(|limit| *limit == work.calls()).map(|limit| 2 * limit);
        key_queue.batch_limit = doubled.filter(|limit| *limit < self.latency.batch_size());
        key_queue.phase = Phase::Idle;
        key_queue.recover();
        Ok(())
    }

    /// Makes dead letters of the events of one call.
    fn give_up(&mut self, id: &KeyQueueId, key_queue: &mut KeyQueue, work: Work, poison: &Poison) -> Result<()> {
        let members = self.members(id, key_queue, work)?;
        self.consume(id, key_queue, work)?;
        // A redrive keeps these together, or they would be joined with other events.
        let is_group = self.rules.joins() || work == Work::Timer;
        let group = is_group.then(|| (fastrand::u64(..), members.len()));
        for member in &members {
            let time = member.input.map_or(Ok(None), |input| self.withdraw(id, input, &member.event))?;
            let letter = DeadLetterRecord::of_event(&member.stream, id, member.event.clone(), time);
            self.storage.batch.push_dead_letter(self.layout, letter.in_group(group), poison);
        }
        key_queue.phase = Phase::Idle;
        key_queue.recover();
        Ok(())
    }

    /// Sets the names of the failing calls that are to be given up.
    pub(crate) fn set_skipped(&mut self, calls: BTreeSet<String>) {
        self.skipped = calls;
    }

    pub(super) fn is_skipped(&self, key_queue: &KeyQueue) -> bool {
        key_queue.failure.as_ref().is_some_and(|failure| self.skipped.contains(&failure.call))
    }

    /// Gives up a key's next call if that is one that the user has set aside.
    pub(super) fn skip_if_asked(&mut self, id: &KeyQueueId, key_queue: &mut KeyQueue) -> Result<()> {
        let Some(failure) = key_queue.failure.take_if(|failure| self.skipped.contains(&failure.call)) else {
            return Ok(());
        };
        let Some(work) = self.next_work(id, key_queue, 1)? else { return Ok(()) };
        if work::call_name(id, &self.members(id, key_queue, work)?) != failure.call {
            return Ok(());
        }
        self.give_up(id, key_queue, work, &Poison { reason: Reason::Skipped, ..failure.cause })
    }

    /// The key that has been stuck longest.
    pub(crate) fn stuck(&self, now: Millis) -> Option<StuckKey> {
        let failing = self.key_queues.iter().filter_map(|(id, it)| Some((it.failure.as_deref()?, &id.key)));
        let (Failure { since, cause, call }, key) = failing.min_by_key(|(failure, key)| (failure.since, *key))?;
        (now >= since + STUCK_AFTER).then(|| StuckKey {
            since: Timestamp::from_second((since / 1000) as i64).unwrap_or_default(),
            key: name_key(key),
            cause: cause.detail.clone(),
            answer: cause.answer.clone(),
            call: call.clone(),
        })
    }
}

/// The answers to a batch in the order of its calls, or `None` if the body is not for that batch.
fn answers_by_id(body: &[u8], first: CallId, calls: usize) -> Option<Vec<Option<Members<'_>>>> {
    let by_id: BTreeMap<CallId, Option<Members>> = serde_json::from_str(str::from_utf8(body).ok()?).ok()?;
    let mut answers = Vec::from_iter((0..calls).map(|_| None));
    for (id, answer) in by_id {
        *answers.get_mut(usize::try_from(id.checked_sub(first)?).ok()?)? = answer;
    }
    Some(answers)
}
