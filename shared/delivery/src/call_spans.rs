//! The trace contexts that a dispatcher's call carries, and its spans: one for each event, and one for a batch.

use http::StatusCode;

use crate::{
    Endpoint, Failure, Job, Message, Queued,
    trace::{self, Span, SpanKind, TraceContext},
};

/// The spans of a call that is under way.
#[derive(Default)]
pub(crate) struct CallSpans {
    /// Each with the index of its event in the call.
    events: Vec<(usize, Span)>,
    batch: Option<Span>,
}

impl CallSpans {
    /// Starts the span of an event's attempt. Returns the context that the sink is to get with it.
    pub(crate) fn start_event<J: Job>(
        &mut self,
        index: usize,
        queued: &mut Queued<J>,
        context: &J::Context,
        sink: &Endpoint,
    ) -> Option<TraceContext> {
        let parent = queued.first_span.as_deref().cloned().or_else(|| queued.job.trace());
        let Some(mut span) = Span::start(SpanKind::Consumer, parent.as_ref()) else { return parent };
        let own = span.context().clone();
        if parent.is_none() {
            queued.first_span = Some(Box::new(own.clone()));
        }
        if span.is_recording() {
            queued.job.describe(context, &mut span, false);
            span.set_request(sink, queued.attempts);
            self.events.push((index, span));
        }
        Some(own)
    }

    /// Starts the span of a batch of `count` events, if any of them has one, and links it with theirs.
    pub(crate) fn start_batch(&mut self, count: usize, request: &mut Message, describe: impl FnOnce(&mut Span)) {
        self.batch = Span::start_batch(count, self.events.iter_mut().map(|(_, span)| span));
        if let Some(batch) = &mut self.batch {
            describe(batch);
            batch.context().inject(&mut request.headers);
        }
    }

    /// The context of the span of a call that has one event.
    pub(crate) fn context(&self) -> Option<&TraceContext> {
        self.events.first().map(|(_, span)| span.context())
    }

    /// Ends the spans. `outcome` tells what became of the event with an index, or else of the whole call.
    pub(crate) fn end<'a>(self, outcome: impl Fn(Option<usize>) -> Result<StatusCode, &'a Failure>) {
        self.events.into_iter().for_each(|(index, span)| span.end_attempt(outcome(Some(index))));
        self.batch.into_iter().for_each(|span| span.end_attempt(outcome(None)));
    }

    /// Boxed, as most calls have no span.
    pub(crate) fn into_recorded(self) -> Option<Box<Self>> {
        (!self.events.is_empty()).then(|| Box::new(self))
    }
}

/// Adds to each event of a batch its trace context. `ends` says where in the JSON array each one ends.
pub(crate) fn add_contexts(batch: &mut Message, ends: &[usize], contexts: &[Option<TraceContext>]) {
    if contexts.iter().all(Option::is_none) {
        return;
    }
    let (mut json, mut copied) = (Vec::with_capacity(batch.body.len() + 80 * ends.len()), 0);
    for (&end, context) in ends.iter().zip(contexts) {
        // A bracket or a comma comes before each event.
        let start = json.len() + 1;
        json.extend_from_slice(&batch.body[copied..end]);
        context.iter().for_each(|context| context.add_to_json(&mut json, start));
        copied = end;
    }
    json.push(b']');
    batch.body = json.into();
}

/// Starts the span of an attempt to send a reply or a dead letter that has a trace context, and passes it on.
pub(crate) fn start_follow_up(request: &mut Message, endpoint: &Endpoint, earlier: u32) -> Option<Span> {
    let parent = trace::is_exporting().then(|| TraceContext::from_headers(&request.headers))??;
    let mut span = Span::start(SpanKind::Client, Some(&parent))?;
    span.set_name("POST");
    span.set_request(endpoint, earlier);
    span.context().inject(&mut request.headers);
    Some(span)
}
