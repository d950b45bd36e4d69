//! The trace contexts of a request's calls, which their outputs inherit, and their spans.

use anyhow::Result;
use delivery::trace::{self, Span, SpanKind, TraceContext};
use http::StatusCode;

use super::{
    Machine,
    config::Blob,
    incoming::Incoming,
    key_queue::KeyQueueId,
    poison::{Poison, Reason},
    work::Work,
};

/// Empty for a request whose events have no context, unless spans are exported.
#[derive(Default)]
pub(super) struct Traces {
    /// By the index of the call in its request.
    calls: Vec<Option<CallTrace>>,
    batch: Option<Span>,
}

struct CallTrace {
    context: TraceContext,
    span: Option<Span>,
}

/// How a call has ended.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Answered,
    Status(StatusCode),
    Error(&'static str),
}

impl Ending {
    pub(super) const BAD_ANSWER: Self = Self::Error("bad_answer");

    pub(super) fn of(failure: Option<&Poison>) -> Self {
        match failure {
            None => Self::Answered,
            Some(Poison { status: Some(status), .. }) => Self::Status(*status),
            Some(Poison { reason: Reason::Failed, .. }) => Self::Error("connection_lost"),
            Some(_) => Self::BAD_ANSWER,
        }
    }

    fn end(self, span: Span) {
        match self {
            Self::Answered => span.end(None),
            Self::Status(status) => span.end_with_status(status),
            Self::Error(error) => span.end(Some(error)),
        }
    }
}

impl Traces {
    /// The context for the request's headers.
    pub(super) fn of_request(&self) -> Option<TraceContext> {
        if self.calls.len() == 1 { self.of_call(0).cloned() } else { self.batch.as_ref().map(Span::context).cloned() }
    }

    pub(super) fn of_call(&self, index: usize) -> Option<&TraceContext> {
        Some(&self.calls.get(index)?.as_ref()?.context)
    }

    pub(super) fn end_calls(&mut self, indexes: impl IntoIterator<Item = usize>, ending: Ending) {
        let span = |index: usize| self.calls.get_mut(index)?.as_mut()?.span.take();
        indexes.into_iter().filter_map(span).for_each(|span| ending.end(span));
    }

    /// Ends every span that has not ended yet.
    pub(super) fn end(&mut self, ending: Ending) {
        self.end_calls(0..self.calls.len(), ending);
        self.batch.take().into_iter().for_each(|span| ending.end(span));
    }
}

impl Machine<'_, '_> {
    /// Finds the contexts of a request with these `parts` and this `body`, and starts its spans.
    pub(super) fn trace(&mut self, parts: &[(KeyQueueId, Work)], body: &[u8]) -> Result<Traces> {
        let mut traces = Traces::default();
        if !trace::is_exporting() && !TraceContext::may_be_in(body) {
            return Ok(traces);
        }
        for (id, work) in parts {
            let (key_queue, first) = (&self.key_queues[id], traces.calls.len());
            let earlier = key_queue.first_span.as_deref();
            if let Work::Events(count @ 2..) = *work {
                let inputs = 0..key_queue.inputs.len();
                let events = inputs.map(|input| self.storage.peek_many(id, key_queue, input, count, usize::MAX));
                let events = events.collect::<Result<Vec<_>>>()?;
                for index in 0..count {
                    let bundle = events.iter().enumerate().map(|(input, events)| (Some(input), &events[index]));
                    traces.calls.push(self.trace_call(bundle, earlier.filter(|_| index == 0), 0));
                }
            } else {
                let members = self.members(id, key_queue, *work)?;
                let bundle = members.iter().map(|member| (member.input, &member.event));
                traces.calls.push(self.trace_call(bundle, earlier, key_queue.failures));
            }
            if let Some(key_queue) = self.key_queues.get_mut(id).filter(|it| it.first_span.is_none()) {
                key_queue.first_span = traces.of_call(first).filter(|_| trace::is_exporting()).cloned().map(Box::new);
            }
        }
        if traces.calls.len() > 1 {
            let (count, spans) = (traces.calls.len(), traces.calls.iter_mut().flatten().flat_map(|it| &mut it.span));
            traces.batch = Span::start_batch(count, spans);
            let only_input = Some(0).filter(|_| !self.rules.joins());
            traces.batch.iter_mut().for_each(|span| self.describe(span, only_input));
        }
        Ok(traces)
    }

    /// A call continues the trace of its first sampled event, or else of its first one that has a context, or else
    /// that of its `earlier` attempt.
    fn trace_call<'e>(
        &self,
        bundle: impl Iterator<Item = (Option<usize>, &'e Blob)>,
        earlier: Option<&TraceContext>,
        failures: u32,
    ) -> Option<CallTrace> {
        let mut found = Vec::from_iter(bundle.map(|(input, event)| (input, TraceContext::from_json(event))));
        found.sort_by_key(|(_, context)| std::cmp::Reverse(context.as_ref().map(TraceContext::is_sampled)));
        let ((input, parent), others) = found.split_first()?;
        let Some(mut span) = Span::start(SpanKind::Consumer, parent.as_ref().or(earlier)) else {
            return parent.clone().map(|context| CallTrace { context, span: None });
        };
        if span.is_recording() {
            self.describe(&mut span, *input);
            span.set_attempts(failures);
            others.iter().flat_map(|(_, context)| context).for_each(|context| span.link(context));
        }
        Some(CallTrace { context: span.context().clone(), span: Some(span) })
    }

    fn describe(&self, span: &mut Span, input: Option<usize>) {
        span.set_messaging("kafka", "process", input.map(|input| &*self.rules.bindings.inputs[input].stream));
        span.set_text("messaging.consumer.group.name", &self.layout.app_id);
        if let [.., namespace, "streamprocessors", name] = Vec::from_iter(self.rules.source.split('/'))[..] {
            span.set_text("weir.object", &format!("StreamProcessor/{namespace}/{name}"));
        }
    }
}

/// The context in a record's headers.
pub(super) fn of_record(record: &Incoming) -> Option<TraceContext> {
    TraceContext::extract(|name| str::from_utf8(record.header(name)?).ok())
}

/// `event` with `context`, unless it has its own. It stays as it is if it would not fit, as a trace must not make a
/// dead letter of it.
pub(super) fn added(event: Blob, context: Option<&TraceContext>, fits: impl FnOnce(usize) -> bool) -> Blob {
    let Some(context) = context else { return event };
    let mut json = Vec::with_capacity(event.len() + 128);
    json.extend_from_slice(&event);
    context.add_to_json(&mut json, 0);
    if json.len() != event.len() && fits(json.len()) { json.into() } else { event }
}
