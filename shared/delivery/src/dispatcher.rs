//! Makes the calls that the scheduler allows, and runs what follows each event's last attempt.

use std::{
    collections::{HashSet, VecDeque},
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::StatusCode;
use smallvec::SmallVec;
use tokio::time::{Sleep, sleep_until};

use crate::{
    Arrival, Event, Failure, InvalidEvent, KeyBacklog, Message, OrderKey, Response, Route, Settings, batch,
    call_spans::{self, CallSpans},
    message::BATCH,
    scheduler::{Answer, Attempt, Call, Decision, EventId, Fault, Scheduler},
    trace::{Span, TraceContext},
};

/// An outage is reported when it has lasted this long, so that a short one costs no status write.
const REPORT_OUTAGE_AFTER: Duration = Duration::from_secs(5);
/// The most answers that are handled at once, so that the caller's other work gets its turn.
const ANSWERS_AT_ONCE: usize = 64;

/// A broker's message, as a [`Dispatcher`] sees it.
pub trait Job: Sized {
    /// What all jobs of a dispatcher share.
    type Context;
    /// The result of a follow-up: sending a reply or a dead letter.
    type FollowUp;

    /// The request that carries it alone.
    fn request(&self, context: &Self::Context) -> Message;

    /// It as a CloudEvent, for a batch. The id must be the same each time.
    fn event(&self, context: &Self::Context) -> Event;

    /// Appends [`Self::event`] in the JSON format.
    fn write_json(&self, context: &Self::Context, json: &mut Vec<u8>) -> Result<(), InvalidEvent> {
        self.event(context).write_json(json)
    }

    /// Adds headers to the request of a batch.
    fn prepare_batch(_context: &Self::Context, _batch: &mut Message) {}

    /// The trace context that it came with.
    fn trace(&self) -> Option<TraceContext> {
        None
    }

    /// Says where it is from, on the span of its attempt or of the batch that it is the first of.
    fn describe(&self, _context: &Self::Context, _span: &mut Span, _is_batch: bool) {}

    /// An attempt begins. `attempts` have come before it.
    fn on_attempt(&mut self, _context: &Self::Context, _attempts: u32) {}

    /// An attempt has failed, whether or not that spends a retry.
    fn on_failure(&mut self, _context: &Self::Context, _failure: &Failure) {}

    /// The sink has accepted it outside a batch. A follow-up keeps the job's key and its place among the calls.
    /// If the attempt has a span, the response's headers have a trace context.
    fn on_accepted(&mut self, _: &Self::Context, _: Response) -> Option<BoxFuture<'static, Self::FollowUp>> {
        None
    }

    /// It gets no further attempt. The follow-up keeps the job's key.
    fn on_given_up(&mut self, context: &Self::Context, why: GivenUp) -> BoxFuture<'static, Self::FollowUp>;

    /// A follow-up has ended. Returns how long to hold the job before it is tried again, or `None` to let it go.
    fn settle(&mut self, context: &Self::Context, result: Self::FollowUp) -> Option<Duration>;
}

/// Why a job gets no further attempt.
pub struct GivenUp {
    /// Its last failure.
    pub failure: Failure,
    pub attempts: u32,
    /// Whether [`Dispatcher::set_aside`] chose it. Otherwise it is at fault, and has no retries left.
    pub is_set_aside: bool,
}

/// How a job has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The sink accepted it, and there was no follow-up.
    Accepted,
    /// [`Job::settle`] let it go.
    Settled,
    /// It was withdrawn while under way, and is not finished.
    Withdrawn,
}

/// A job that is in a dispatcher.
pub struct Queued<J> {
    pub job: J,
    /// When its first attempt began.
    pub started: Option<Instant>,
    pub attempts: u32,
    pub last_failure: Option<Box<Failure>>,
    /// The span of its first attempt, if that began a trace. Later attempts stay in it.
    pub(crate) first_span: Option<Box<TraceContext>>,
}

/// Delivers jobs to one sink: in key order, with retries, in batches, and through outages.
///
/// The caller bounds the memory, by what it pushes. Its loop calls [`Self::start`] until that is false, handles
/// [`Self::next_exit`], and awaits [`Self::progress`] beside its own work.
pub struct Dispatcher<J: Job> {
    pub context: J::Context,
    route: Arc<Route>,
    scheduler: Scheduler<Queued<J>>,
    calls: FuturesUnordered<Tagged<Request, Result<Response, Failure>>>,
    /// Each with its job, and whether it follows an acceptance.
    follow_ups: FuturesUnordered<Tagged<(EventId, bool), J::FollowUp>>,
    replies: usize,
    /// The jobs whose follow-ups wait, so that a dead-letter sink gets no more calls at a time than the sink.
    given_up: VecDeque<(EventId, Decision)>,
    exits: VecDeque<(J, Exit)>,
    /// Whether something has happened that [`Self::progress`] has yet to announce.
    has_news: bool,
    timer: Option<Pin<Box<Sleep>>>,
    last_failure: Option<Failure>,
}

struct Request {
    call: Call,
    is_batch: bool,
    route: Arc<Route>,
    spans: Option<Box<CallSpans>>,
}

/// A future with a tag that can be read while it runs.
struct Tagged<T, O>(Option<T>, BoxFuture<'static, O>);

impl<T: Unpin, O> Future for Tagged<T, O> {
    type Output = (Option<T>, O);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let output = ready!(self.1.poll_unpin(cx));
        Poll::Ready((self.0.take(), output))
    }
}

impl<J: Job> Dispatcher<J> {
    /// It uses the sink, the policy and the response limit of `route`. Dead letters are the jobs' own matter.
    pub fn new(context: J::Context, route: Arc<Route>, settings: Settings) -> Self {
        Self {
            context,
            scheduler: Scheduler::new(settings, route.policy, fastrand::Rng::new()),
            route,
            calls: FuturesUnordered::new(),
            follow_ups: FuturesUnordered::new(),
            replies: 0,
            given_up: VecDeque::new(),
            exits: VecDeque::new(),
            has_news: false,
            timer: None,
            last_failure: None,
        }
    }

    /// Applies to every later attempt. A new address or login ends all waits for a retry.
    pub fn configure(&mut self, route: Arc<Route>, settings: Settings) {
        self.scheduler.configure(settings, route.policy);
        if route.sink != self.route.sink || route.dead_letter_sink != self.route.dead_letter_sink {
            self.scheduler.retry_now();
        }
        self.route = route;
        self.take_decisions(None);
    }

    pub fn push(&mut self, arrival: Arrival, job: J) {
        self.scheduler.push(arrival, Queued { job, started: None, attempts: 0, last_failure: None, first_span: None });
    }

    /// Starts one call, if one may start. A caller that pauses does not call it.
    pub fn start(&mut self) -> bool {
        loop {
            if self.replies > 0 && self.in_flight() >= self.scheduler.settings().concurrency {
                return false;
            }
            let now = now();
            let call = self.scheduler.start(now);
            self.take_decisions(None);
            let Some(call) = call else {
                self.set_timer();
                return false;
            };
            let Some((mut message, ends)) = self.message(&call) else {
                // Halving finds the event that JSON cannot hold, which then goes by itself.
                self.scheduler.complete(
                    &call,
                    Answer::Failed(Attempt { fault: Fault::Rejected, retry_after: None }),
                    now,
                );
                continue;
            };
            let (is_batch, spans) = (!ends.is_empty(), self.trace(&call, &mut message, &ends));
            for id in &call.events {
                let queued = self.scheduler.get_mut(*id);
                queued.job.on_attempt(&self.context, queued.attempts);
                queued.started.get_or_insert(now);
                queued.attempts = queued.attempts.saturating_add(1);
            }
            let (route, keep) =
                (self.route.clone(), if is_batch { batch::ANSWER_LIMIT } else { self.route.response_limit });
            let post = async move { route.sink.post(message, route.policy.timeout, keep).await };
            self.calls.push(Tagged(Some(Request { call, is_batch, route: self.route.clone(), spans }), post.boxed()));
            return true;
        }
    }

    /// The request of a call and, if it is a batch, where in its body each event ends.
    fn message(&self, call: &Call) -> Option<(Message, Vec<usize>)> {
        if self.scheduler.settings().batch_size.is_some()
            && let Ok(batch) = self.batch(call)
        {
            return Some(batch);
        }
        let [only] = call.events[..] else { return None };
        Some((self.scheduler.get(only).job.request(&self.context), Vec::new()))
    }

    fn batch(&self, call: &Call) -> Result<(Message, Vec<usize>), InvalidEvent> {
        let mut json = Vec::with_capacity(self.scheduler.bytes(call) * 3 / 2);
        let mut ends = Vec::with_capacity(call.events.len());
        for id in &call.events {
            json.push(if json.is_empty() { b'[' } else { b',' });
            self.scheduler.get(*id).job.write_json(&self.context, &mut json)?;
            ends.push(json.len());
        }
        json.push(b']');
        let mut batch = Message::new(json.into());
        batch.set_content_type(BATCH);
        J::prepare_batch(&self.context, &mut batch);
        Ok((batch, ends))
    }

    /// Starts the spans of a call, and puts the trace contexts into its request.
    fn trace(&mut self, call: &Call, request: &mut Message, ends: &[usize]) -> Option<Box<CallSpans>> {
        let (mut spans, sink) = (CallSpans::default(), &self.route.sink);
        let contexts = call.events.iter().enumerate();
        let contexts = contexts.map(|(at, id)| spans.start_event(at, self.scheduler.get_mut(*id), &self.context, sink));
        let contexts = SmallVec::<[_; 1]>::from_iter(contexts);
        if !ends.is_empty() {
            call_spans::add_contexts(request, ends, &contexts);
        }
        match &contexts[..] {
            [only] => only.iter().for_each(|context| context.inject(&mut request.headers)),
            all => spans.start_batch(all.len(), request, |span| {
                self.scheduler.get(call.events[0]).job.describe(&self.context, span, true);
                span.set_request(sink, 0);
            }),
        }
        spans.into_recorded()
    }

    fn set_timer(&mut self) {
        match (self.scheduler.wake_at().map(Into::into), &mut self.timer) {
            // A timer that fires early costs less than moving it at every call.
            (Some(at), Some(timer)) if timer.deadline() <= at => {}
            (Some(at), Some(timer)) => timer.as_mut().reset(at),
            (Some(at), None) => self.timer = Some(Box::pin(sleep_until(at))),
            (None, _) => {}
        }
    }

    /// Waits until a job has left, or a call may be able to start. Cancel safe.
    pub async fn progress(&mut self) {
        poll_fn(|cx| self.poll_progress(cx)).await;
    }

    /// As [`Self::progress`], for a caller that has several dispatchers.
    pub fn poll_progress(&mut self, cx: &mut Context) -> Poll<()> {
        for _ in 0..ANSWERS_AT_ONCE {
            let Poll::Ready(Some((Some(request), result))) = self.calls.poll_next_unpin(cx) else { break };
            self.complete(request, result);
            self.has_news = true;
        }
        while let Poll::Ready(Some((Some((id, is_reply)), result))) = self.follow_ups.poll_next_unpin(cx) {
            self.replies -= usize::from(is_reply);
            match self.scheduler.get_mut(id).job.settle(&self.context, result) {
                Some(wait) => self.scheduler.hold(id, wait, now()),
                None => self.exit(id, Exit::Settled),
            }
            self.take_decisions(None);
            self.has_news = true;
        }
        self.has_news |= self.timer.take_if(|timer| timer.poll_unpin(cx).is_ready()).is_some();
        if std::mem::take(&mut self.has_news) { Poll::Ready(()) } else { Poll::Pending }
    }

    fn complete(&mut self, mut request: Request, result: Result<Response, Failure>) {
        let status = result.as_ref().ok().map(|response| response.status);
        let (answer, mut response) = match result {
            Ok(response) if request.is_batch => (self.batch_answer(&request, &response), None),
            Ok(response) => (Answer::Accepted, Some(response)),
            Err(failure) => (self.fail_all(&request.call, &failure), None),
        };
        if let Some(spans) = request.spans.take() {
            if let (Some(response), Some(context)) = (&mut response, spans.context()) {
                context.inject(&mut response.headers);
            }
            spans.end(|index| self.outcome(&request.call, &answer, status, index));
        }
        self.scheduler.complete(&request.call, answer, now());
        self.take_decisions(response);
    }

    /// What became of the event of `call` at `index`, or else of the whole call, once its failures are noted.
    fn outcome(
        &self,
        call: &Call,
        answer: &Answer,
        status: Option<StatusCode>,
        index: Option<usize>,
    ) -> Result<StatusCode, &Failure> {
        let has_failed = match answer {
            Answer::Accepted => false,
            Answer::Partial(attempts) => index.is_some_and(|index| attempts[index].is_some()),
            Answer::Failed(_) => true,
        };
        let failure = self.scheduler.get(call.events[index.unwrap_or(0)]).last_failure.as_deref();
        failure.filter(|_| has_failed).map_or(Ok(status.unwrap_or_default()), Err)
    }

    fn batch_answer(&mut self, Request { call, route, .. }: &Request, response: &Response) -> Answer {
        let items = match batch::failed_items(response) {
            Ok(items) if items.is_empty() => return Answer::Accepted,
            Ok(items) => items,
            Err(problem) => return self.fail_all(call, &route.sink.unreadable_answer(problem)),
        };
        let id_of = |id: &EventId| self.scheduler.get(*id).job.event(&self.context).get("id").map(str::to_owned);
        let ids = Vec::from_iter(call.events.iter().map(id_of).map(Option::unwrap_or_default));
        let known: HashSet<_> = ids.iter().collect();
        if !items.keys().all(|id| known.contains(id)) {
            return self.fail_all(call, &route.sink.unreadable_answer("names an id that is not in the batch"));
        }
        let mut attempt = |(event, id)| Some(self.fail(event, &route.sink.failed_item(*items.get(id)?)));
        Answer::Partial(call.events.iter().copied().zip(&ids).map(&mut attempt).collect())
    }

    fn fail_all(&mut self, call: &Call, failure: &Failure) -> Answer {
        call.events.iter().for_each(|id| _ = self.fail(*id, failure));
        Answer::Failed(failure.attempt())
    }

    fn fail(&mut self, id: EventId, failure: &Failure) -> Attempt {
        let queued = self.scheduler.get_mut(id);
        queued.job.on_failure(&self.context, failure);
        queued.last_failure = Some(Box::new(failure.clone()));
        // Answers may all differ, as by a request id, and each would cost a status write.
        let is_same = |known: &Failure| self.scheduler.outage_since().is_some() && known.has_cause_of(failure);
        if !self.last_failure.as_ref().is_some_and(is_same) {
            self.last_failure = Some(failure.clone());
        }
        failure.attempt()
    }

    /// Acts on the scheduler's decisions. `response` is that of the event that has just been accepted.
    fn take_decisions(&mut self, mut response: Option<Response>) {
        while let Some((id, decision)) = self.scheduler.next_decision() {
            self.has_news = true;
            match decision {
                Decision::Accepted => {
                    let job = &mut self.scheduler.get_mut(id).job;
                    match response.take().and_then(|response| job.on_accepted(&self.context, response)) {
                        Some(reply) => {
                            self.replies += 1;
                            self.follow_ups.push(Tagged(Some((id, true)), reply));
                        }
                        None => self.exit(id, Exit::Accepted),
                    }
                }
                Decision::Withdrawn => self.exit(id, Exit::Withdrawn),
                Decision::Failed | Decision::SetAside => self.given_up.push_back((id, decision)),
            }
        }
        while self.follow_ups.len() - self.replies < self.scheduler.settings().concurrency
            && let Some((id, decision)) = self.given_up.pop_front()
        {
            let Queued { job, attempts, last_failure, .. } = self.scheduler.get_mut(id);
            let failure = last_failure.as_deref().cloned().unwrap_or_else(|| Failure::other("it was set aside"));
            let why = GivenUp { failure, attempts: *attempts, is_set_aside: decision == Decision::SetAside };
            self.follow_ups.push(Tagged(Some((id, false)), job.on_given_up(&self.context, why)));
        }
    }

    fn exit(&mut self, id: EventId, exit: Exit) {
        self.exits.push_back((self.scheduler.remove(id).job, exit));
    }

    /// The next job that has left. Those of a key that are finished leave in their order.
    pub fn next_exit(&mut self) -> Option<(J, Exit)> {
        self.exits.pop_front()
    }

    /// Removes the chosen jobs that wait, in no order. Those that are under way finish their attempt or follow-up,
    /// and get no other attempt. With a job, choose all later ones of its key.
    pub fn withdraw(&mut self, mut chosen: impl FnMut(&J) -> bool) -> Vec<J> {
        let withdrawn = self.scheduler.withdraw(|queued| chosen(&queued.job));
        self.take_decisions(None);
        withdrawn.into_iter().map(|queued| queued.job).collect()
    }

    /// Drops the calls and follow-ups of jobs that were withdrawn. The sink may or may not have got them.
    pub fn abort(&mut self, mut chosen: impl FnMut(&J) -> bool) {
        self.drop_calls(&mut chosen);
        let mut aborted = Vec::new();
        for follow_up in std::mem::take(&mut self.follow_ups) {
            match follow_up.0.filter(|(id, _)| chosen(&self.scheduler.get(*id).job)) {
                Some((id, is_reply)) => {
                    self.replies -= usize::from(is_reply);
                    aborted.push(id);
                }
                None => self.follow_ups.push(follow_up),
            }
        }
        let (waiting, others): (VecDeque<_>, _) =
            self.given_up.drain(..).partition(|(id, _)| chosen(&self.scheduler.get(*id).job));
        self.given_up = others;
        aborted.into_iter().chain(waiting.into_iter().map(|(id, _)| id)).for_each(|id| self.exit(id, Exit::Withdrawn));
        self.take_decisions(None);
    }

    /// Gives the chosen jobs up, each when it is the first of its key. With `drops_calls`, a call that is under way
    /// for one is dropped; otherwise it may still succeed.
    pub fn set_aside(&mut self, drops_calls: bool, mut chosen: impl FnMut(&J) -> bool) {
        self.scheduler.set_aside(|queued| chosen(&queued.job));
        if drops_calls {
            self.drop_calls(&mut chosen);
        }
        self.take_decisions(None);
    }

    fn drop_calls(&mut self, chosen: &mut impl FnMut(&J) -> bool) {
        self.has_news = true;
        for running in std::mem::take(&mut self.calls) {
            let is_chosen = |it: &&Request| it.call.events.iter().any(|id| chosen(&self.scheduler.get(*id).job));
            match running.0.as_ref().filter(is_chosen) {
                Some(request) => self.scheduler.cancel(&request.call, now()),
                None => self.calls.push(running),
            }
        }
    }

    /// Removes the last jobs of a key that have never been tried, down to `keep`. Returns them in their order.
    pub fn truncate(&mut self, key: OrderKey, keep: usize) -> Vec<J> {
        self.scheduler.truncate(key, keep).into_iter().map(|queued| queued.job).collect()
    }

    /// Every job that has not left, in no order.
    pub fn jobs(&self) -> impl Iterator<Item = &Queued<J>> {
        self.scheduler.iter()
    }

    /// The job that the others of `key` wait for.
    pub fn first(&self, key: OrderKey) -> Option<&Queued<J>> {
        self.scheduler.first(key)
    }

    pub fn backlog(&self, key: OrderKey) -> KeyBacklog {
        self.scheduler.backlog(key)
    }

    pub fn len(&self) -> usize {
        self.scheduler.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many jobs wait only for a free call.
    pub fn ready(&self) -> usize {
        self.scheduler.ready()
    }

    /// The calls under way, and the follow-ups that keep their places.
    pub fn in_flight(&self) -> usize {
        self.scheduler.in_flight() + self.replies
    }

    /// The most calls at a time that the sink seems to take.
    pub fn limit(&self) -> usize {
        self.scheduler.limit()
    }

    /// Whether the sink fails for everything, so that only probes are sent.
    pub fn is_in_outage(&self) -> bool {
        self.scheduler.outage_since().is_some() && !self.is_empty()
    }

    /// The failure to report, if an outage has lasted some seconds and a job waits. It changes only with its cause.
    pub fn outage(&self) -> Option<&Failure> {
        let lasts = self.scheduler.outage_since().is_some_and(|since| now() >= since + REPORT_OUTAGE_AFTER);
        self.last_failure.as_ref().filter(|_| lasts && !self.is_empty())
    }

    /// Frees the memory of a burst, if no job is left.
    pub fn shrink(&mut self) {
        self.scheduler.shrink();
        self.exits.shrink_to_fit();
    }
}

/// Tokio's time, which tests can pause.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
