//! A span, with the names of OpenTelemetry's semantic conventions for messaging and HTTP.

use http::StatusCode;
use opentelemetry::{
    Context, KeyValue,
    trace::{
        Link, Span as _, SpanBuilder, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId,
    },
};

use super::{TraceContext, export};
use crate::{Endpoint, Failure, failure::Cause};

/// Bounds a span's size, whatever a sender has named.
const MAX_VALUE_BYTES: usize = 255;

/// An operation that is under way. One that is dropped before [`Self::end`] has failed as `cancelled`.
///
/// No attribute may hold a payload, a key, a secret, or what often is one: an event's id or subject, or a URL's path.
pub struct Span {
    context: TraceContext,
    /// `None` if the sampler has left it out.
    recorded: Option<Box<opentelemetry_sdk::trace::Span>>,
}

impl Span {
    /// Starts a span, or without a `parent` a trace. `None` unless this process exports spans.
    pub fn start(kind: SpanKind, parent: Option<&TraceContext>) -> Option<Self> {
        Self::start_with(SpanBuilder::from_name("").with_kind(kind), parent)
    }

    fn start_with(builder: SpanBuilder, parent: Option<&TraceContext>) -> Option<Self> {
        let tracer = export::tracer()?;
        let remote = parent.map_or_else(Context::new, |it| Context::new().with_remote_span_context(span_context(it)));
        let span = builder.start_with_context(tracer, &remote);
        let own = Some(span.span_context()).filter(|own| own.is_valid())?;
        let context = match parent {
            // Nothing may become the child of a span that no backend will see.
            Some(parent) if !span.is_recording() => parent.clone(),
            // A new trace travels even if it is not sampled, or the next program would decide again.
            _ => TraceContext {
                trace_id: own.trace_id().to_bytes(),
                span_id: own.span_id().to_bytes(),
                flags: own.trace_flags().to_u8(),
                state: parent.and_then(|parent| parent.state.clone()),
            },
        };
        Some(Self { context, recorded: span.is_recording().then(|| Box::new(span)) })
    }

    /// Starts the span of a call that has `count` events, and links it with the recorded spans of its `members`, both
    /// ways. It has a trace of its own, as a span has only one parent, and is sampled whenever a member is.
    pub fn start_batch<'a>(count: usize, members: impl Iterator<Item = &'a mut Self>) -> Option<Self> {
        let mut members = members.filter(|member| member.is_recording());
        let first = members.next()?;
        // The sampler sees only the links that a span starts with.
        let link = Link::with_context(span_context(&first.context.without_state()));
        let builder = SpanBuilder::from_name("").with_kind(SpanKind::Consumer).with_links(vec![link]);
        let mut batch = Self::start_with(builder, None).filter(Self::is_recording)?;
        first.link(&batch.context);
        batch.set_number("messaging.batch.message_count", count);
        for member in members {
            batch.link(&member.context);
            member.link(&batch.context);
        }
        Some(batch)
    }

    /// What the next program gets as its parent.
    pub fn context(&self) -> &TraceContext {
        &self.context
    }

    /// Whether it will be exported. If not, describing it has no effect.
    pub fn is_recording(&self) -> bool {
        self.recorded.is_some()
    }

    pub fn set_name(&mut self, name: &'static str) {
        self.recorded.iter_mut().for_each(|span| span.update_name(name));
    }

    /// Names it as the `operation`, `process` or `send`, on a topic or stream of the broker `system`.
    pub fn set_messaging(&mut self, system: &'static str, operation: &'static str, destination: Option<&str>) {
        let Some(span) = &mut self.recorded else { return };
        span.set_attribute(KeyValue::new("messaging.system", system));
        span.set_attribute(KeyValue::new("messaging.operation.name", operation));
        span.set_attribute(KeyValue::new("messaging.operation.type", operation));
        let Some(destination) = destination else { return span.update_name(operation) };
        span.update_name(format!("{operation} {}", shortened(destination)));
        self.set_text("messaging.destination.name", destination);
    }

    pub fn set_text(&mut self, name: &'static str, value: &str) {
        self.recorded.iter_mut().for_each(|span| span.set_attribute(KeyValue::new(name, shortened(value).to_owned())));
    }

    pub fn set_number(&mut self, name: &'static str, value: impl TryInto<i64>) {
        if let (Some(span), Ok(value)) = (&mut self.recorded, value.try_into()) {
            span.set_attribute(KeyValue::new(name, value));
        }
    }

    /// Refers to a related span that is not its parent. The SDK keeps the first 128.
    pub fn link(&mut self, other: &TraceContext) {
        self.recorded.iter_mut().for_each(|span| span.add_link(span_context(&other.without_state()), Vec::new()));
    }

    /// Describes its request to `endpoint`, which `earlier` attempts have come before.
    pub(crate) fn set_request(&mut self, endpoint: &Endpoint, earlier: u32) {
        if !self.is_recording() {
            return;
        }
        self.set_text("http.request.method", "POST");
        if let Some((host, port)) = endpoint.server() {
            self.set_text("server.address", host);
            self.set_number("server.port", port);
        }
        self.set_attempts(earlier);
    }

    /// Notes how many attempts have come before this one.
    pub fn set_attempts(&mut self, earlier: u32) {
        if earlier > 0 {
            self.set_number("http.request.resend_count", earlier);
        }
    }

    /// Ends it. An `error` is a word for the kind of failure.
    pub fn end(mut self, error: Option<&str>) {
        self.finish(error);
    }

    /// Ends it with the status of an HTTP response. Anything but 2xx is a failure.
    pub fn end_with_status(mut self, status: StatusCode) {
        self.set_number("http.response.status_code", status.as_u16());
        self.end((!status.is_success()).then(|| status.as_str()));
    }

    pub(crate) fn end_attempt(self, result: Result<StatusCode, &Failure>) {
        match result.map_err(|failure| &failure.cause) {
            Ok(status) => self.end_with_status(status),
            Err(Cause::Refused(response)) => self.end_with_status(response.status),
            Err(Cause::UnreadableAnswer(_)) => self.end(Some("bad_answer")),
            Err(Cause::TimedOut(_)) => self.end(Some("timeout")),
            Err(Cause::Unsent(_) | Cause::Unavailable) => self.end(Some("unreachable")),
            Err(Cause::Transport(_)) => self.end(Some("connection_lost")),
        }
    }

    fn finish(&mut self, error: Option<&str>) {
        let Some(mut span) = self.recorded.take() else { return };
        if let Some(error) = error {
            span.set_attribute(KeyValue::new("error.type", error.to_owned()));
            span.set_status(Status::error(""));
        }
        span.end();
        export::ENDED.inc();
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.finish(Some("cancelled"));
    }
}

fn span_context(context: &TraceContext) -> SpanContext {
    let (trace, span) = (TraceId::from_bytes(context.trace_id), SpanId::from_bytes(context.span_id));
    let state = context.tracestate().and_then(|state| state.parse().ok()).unwrap_or_default();
    SpanContext::new(trace, span, TraceFlags::new(context.flags), true, state)
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]
}
