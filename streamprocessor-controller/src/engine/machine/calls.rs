//! Starts calls: which keys go next, alone or in a batch, and what the function gets.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use delivery::trace::TraceContext;
use smallvec::SmallVec;

use super::{
    Machine,
    config::Millis,
    key_queue::{KeyQueue, KeyQueueId, Phase},
    label,
    trace::Traces,
    work::{Member, Work},
};

/// The limit on the total size of the requests in flight. None starts above it.
const MAX_CALLING_BYTES: usize = 32 << 20;
/// A batch takes no further call above this size.
const MAX_REQUEST_BYTES: usize = 1 << 20;
/// A call that takes longer stalls its key, even if the function is always that slow.
const SLOW_CALL: Millis = 5000;

/// Identifies a request. The calls of a batch have this number and those after it as their ids.
pub(crate) type CallId = u64;

/// A request to the function.
pub(crate) struct Call {
    pub(crate) id: CallId,
    pub(crate) body: Vec<u8>,
    pub(crate) is_batch: bool,
    pub(crate) timeout: Millis,
    pub(crate) trace: Option<TraceContext>,
}

pub(super) struct Running {
    pub(super) parts: Vec<(KeyQueueId, Work)>,
    /// The number of calls in all its parts.
    pub(super) calls: usize,
    pub(super) since: Millis,
    pub(super) traces: Traces,
    bytes: usize,
    /// Whether it repeats a call that hung.
    has_hung: bool,
    is_slow: bool,
    is_hanging: bool,
}

/// The keys in [`Phase::Ready`] and [`Phase::Calling`].
#[derive(Default)]
pub(super) struct Calls {
    pub(super) ready: VecDeque<KeyQueueId>,
    /// Keys that go together and with no others, such as the halves of a batch that failed.
    pub(super) groups: VecDeque<Vec<KeyQueueId>>,
    /// Keys whose call has hung, and that wait for their share of the calls.
    parked: VecDeque<KeyQueueId>,
    pub(super) running: HashMap<CallId, Running>,
    pub(super) bytes: usize,
    hanging: usize,
    next_id: CallId,
}

impl Calls {
    pub(super) fn end(&mut self, id: CallId) -> Option<Running> {
        let running = self.running.remove(&id)?;
        self.bytes -= running.bytes;
        self.hanging -= usize::from(running.is_hanging);
        self.ready.extend(self.parked.pop_front_if(|_| running.has_hung));
        Some(running)
    }
}

/// A request that is being filled.
#[derive(Default)]
struct Draft {
    parts: Vec<(KeyQueueId, Work)>,
    calls: usize,
    /// The most calls.
    size: usize,
    /// The parts as a batch, without its end. It stays empty if there is room for only one call.
    body: Vec<u8>,
    /// Whether it repeats a call that hung.
    has_hung: bool,
}

impl Machine<'_, '_> {
    /// Notes how many calls the function takes in a batch.
    pub(crate) fn set_batch_offer(&mut self, calls: usize) {
        self.latency.set_offer(calls);
    }

    /// Starts a request with the keys that have been ready longest. [`Self::finish`] or one of its siblings must follow.
    pub(crate) fn next_call(&mut self, now: Millis) -> Result<Option<Call>> {
        while self.may_call() && !(self.calls.groups.is_empty() && self.calls.ready.is_empty()) {
            let Draft { parts, calls, mut body, has_hung, .. } = self.draft()?;
            let (id, is_batch) = (self.calls.next_id, calls > 1);
            match parts.first() {
                None => continue,
                Some(_) if is_batch => body.push(b']'),
                Some((key, work)) => {
                    body = Vec::with_capacity(512);
                    let members = self.members(key, &self.key_queues[key], *work)?;
                    self.write_bundle(&members, Some(key), &mut body)?;
                }
            }
            self.calls.next_id += calls as u64;
            self.calls.bytes += body.len();
            let (since, bytes) = (now, body.len());
            let traces = self.trace(&parts, &body)?;
            let trace = traces.of_request();
            let running = Running { parts, calls, since, traces, bytes, has_hung, is_slow: false, is_hanging: false };
            self.calls.running.insert(id, running);
            // A batch is given up early, so that one hanging key does not hold the others for a whole timeout.
            let timeout = if is_batch { self.latency.patience(calls) } else { self.rules.call_timeout };
            return Ok(Some(Call { id, body, is_batch, timeout, trace }));
        }
        Ok(None)
    }

    fn may_call(&self) -> bool {
        let Calls { running, hanging, bytes, .. } = &self.calls;
        running.len() < self.rules.concurrency + self.rules.hanging_calls.min(*hanging)
            && *bytes < MAX_CALLING_BYTES
            && self.takes_answers()
    }

    /// Keys whose call has hung get half of the calls, so that the others go on.
    fn may_retry(&self) -> bool {
        let retries = || self.calls.running.values().filter(|it| it.has_hung);
        retries().count() < (self.rules.concurrency + self.rules.hanging_calls).div_ceil(2)
            && retries().filter(|it| !it.is_hanging).count() < self.rules.concurrency.div_ceil(2)
    }

    fn draft(&mut self) -> Result<Draft> {
        let mut draft = Draft { size: self.latency.batch_size(), ..Draft::default() };
        if let Some(group) = self.calls.groups.pop_front() {
            draft.size = draft.size.max(group.len());
            for (others, id) in (0..group.len()).rev().zip(group) {
                let key_queue = self.check_out(&id)?;
                self.add(&mut draft, id, key_queue, others)?;
            }
            return Ok(draft);
        }
        while draft.calls < draft.size
            && draft.body.len() < MAX_REQUEST_BYTES
            && let Some(id) = self.calls.ready.pop_front()
        {
            let key_queue = self.check_out(&id)?;
            if key_queue.is_trusted() {
                self.add(&mut draft, id, key_queue, 0)?;
            } else {
                self.calls.groups.push_back(vec![id.clone()]);
                self.check_in(id, key_queue)?;
            }
        }
        Ok(draft)
    }

    /// Adds a key's next work to a request, leaving room for a call of so many `others`, and checks the key in.
    fn add(&mut self, draft: &mut Draft, id: KeyQueueId, mut key_queue: KeyQueue, others: usize) -> Result<()> {
        self.skip_if_asked(&id, &mut key_queue)?;
        let is_retry = key_queue.failures > 0;
        if key_queue.fails_slowly && !self.may_retry() {
            self.calls.parked.push_back(id.clone());
            return self.check_in(id, key_queue);
        }
        let room = draft.size - draft.calls - others;
        let most = if is_retry { 1 } else { key_queue.batch_limit.unwrap_or(room).min(room) };
        key_queue.phase = Phase::Idle;
        if let Some(mut work) = self.next_work(&id, &mut key_queue, most)? {
            if draft.size > 1 && !is_retry {
                work = self.write_part(draft, &id, &key_queue, work)?;
            }
            (key_queue.phase, key_queue.state_overwritten) = (Phase::Calling, false);
            (draft.calls, draft.has_hung) = (draft.calls + work.calls(), key_queue.fails_slowly);
            draft.parts.push((id.clone(), work));
        }
        self.check_in(id, key_queue)
    }

    /// Appends a key's element to a batch, and returns as much of `work` as fitted.
    fn write_part(&self, draft: &mut Draft, id: &KeyQueueId, key_queue: &KeyQueue, work: Work) -> Result<Work> {
        let (body, first_id) = (&mut draft.body, self.calls.next_id + draft.calls as u64);
        body.extend_from_slice(if body.is_empty() { br#"[{"state":"# } else { br#",{"state":"# });
        self.write_bundle(&[], Some(id), body)?;
        body.extend_from_slice(br#","calls":["#);
        let open_call = |body: &mut Vec<u8>, index: usize| {
            body.extend_from_slice(if index == 0 { br#"{"id":""# } else { br#",{"id":""# });
            body.extend_from_slice(itoa::Buffer::new().format(first_id + index as u64).as_bytes());
            body.extend_from_slice(br#"","bundle":"#);
        };
        let Work::Events(most) = work else {
            open_call(body, 0);
            self.write_bundle(&self.members(id, key_queue, work)?, None, body)?;
            body.extend_from_slice(b"}]}");
            return Ok(work);
        };
        let inputs = 0..key_queue.inputs.len();
        let bytes = MAX_REQUEST_BYTES.saturating_sub(body.len()) / inputs.len();
        let events = inputs.map(|input| self.storage.peek_many(id, key_queue, input, most, bytes));
        let events = events.collect::<Result<SmallVec<[_; 1]>>>()?;
        let count = events.iter().map(SmallVec::len).min().unwrap_or_default();
        for index in 0..count {
            open_call(body, index);
            for (input, events) in events.iter().enumerate() {
                body.push(if input == 0 { b'{' } else { b',' });
                body.extend_from_slice(self.labels[input].as_bytes());
                body.extend_from_slice(&events[index]);
            }
            body.extend_from_slice(b"}}");
        }
        body.extend_from_slice(b"]}");
        Ok(Work::Events(count))
    }

    /// Appends a JSON object with `members`, and with the state of `state_of` if it has any.
    fn write_bundle(&self, members: &[Member], state_of: Option<&KeyQueueId>, body: &mut Vec<u8>) -> Result<()> {
        body.push(b'{');
        let start = body.len();
        let mut add = |label: &str, event: &[u8]| {
            body.extend((body.len() > start).then_some(b','));
            [label.as_bytes(), event].iter().for_each(|part| body.extend_from_slice(part));
        };
        for Member { stream, input, event } in members {
            match input {
                Some(input) => add(&self.labels[*input], event),
                None => add(&label(stream), event),
            }
        }
        if let Some((id, label)) = state_of.zip(self.labels.get(self.rules.bindings.inputs.len())) {
            self.read_state(id, |state| add(label, state))?;
        }
        body.push(b'}');
        Ok(())
    }

    /// Takes the keys of slow requests out of the backlog, and hanging requests out of the concurrency.
    pub(super) fn mark_slow_calls(&mut self, now: Millis) -> Result<()> {
        let (Calls { running, hanging, ready, parked, .. }, mut slow) = (&mut self.calls, Vec::new());
        ready.extend(parked.pop_front());
        for it in running.values_mut().filter(|it| !it.is_hanging && it.calls == 1) {
            it.is_hanging = now >= it.since + self.latency.patience(1);
            *hanging += usize::from(it.is_hanging);
            ready.extend(parked.pop_front_if(|_| it.is_hanging && it.has_hung));
            if !it.is_slow && (it.is_hanging || now >= it.since + SLOW_CALL) {
                it.is_slow = true;
                slow.extend(it.parts.iter().map(|(id, _)| id.clone()));
            }
        }
        for id in slow {
            let key_queue = KeyQueue { stalled: true, ..self.check_out(&id)? };
            self.check_in(id, key_queue)?;
        }
        Ok(())
    }
}
