//! The trace contexts that a request's events are stored with, and their spans.

use delivery::{
    Event,
    trace::{Span, SpanKind, TraceContext},
};
use http::{HeaderMap, StatusCode};

/// Bounds the memory of a batch's spans.
const MAX_SPANS: usize = 1000;

/// The spans of one request.
#[derive(Default)]
pub(super) struct Spans<'a> {
    topic: &'a str,
    started: Vec<Span>,
}

impl<'a> Spans<'a> {
    pub(super) fn new(topic: &'a str) -> Self {
        Self { topic, started: Vec::new() }
    }

    /// Starts a span for each event, and gives a context to each that has none of its own.
    pub(super) fn start(&mut self, headers: &HeaderMap, events: &mut [Event]) {
        let is_single = events.len() == 1;
        // A copy of the state in each event of a batch would multiply their size.
        let sent = TraceContext::from_headers(headers).map(|it| if is_single { it } else { it.without_state() });
        for event in events {
            let own = TraceContext::from_event(event);
            let (parent, other) = match (&sent, &own) {
                // The header names the latest hop of the event's trace.
                (Some(sent), Some(own)) if is_single && sent.has_trace_of(own) => (Some(sent), None),
                (sent, Some(own)) => (Some(own), sent.as_ref()),
                (sent, None) => (sent.as_ref(), None),
            };
            let span = (self.started.len() < MAX_SPANS).then(|| Span::start(SpanKind::Producer, parent)).flatten();
            span.as_ref().map(Span::context).or(parent).inspect(|context| context.add_to_event(event));
            if let Some(mut span) = span.filter(Span::is_recording) {
                other.inspect(|other| span.link(other));
                span.set_messaging("kafka", "send", Some(self.topic));
                self.started.push(span);
            }
        }
    }

    /// Ends them with the status of the response.
    pub(super) fn end(self, status: StatusCode) {
        self.started.into_iter().for_each(|span| span.end_with_status(status));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_events_own_context_comes_before_the_requests() {
        let valid = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
        for (count, own, sent, expected) in [
            (1, None, valid, [Some(valid), Some("a=1")]),
            (2, None, valid, [Some(valid), None]),
            (1, Some("x"), valid, [Some("x"), None]),
            (1, None, "x", [None, None]),
        ] {
            let mut event = Event::default();
            own.into_iter().for_each(|own| event.set("traceparent", own));
            let headers = [("traceparent", sent), ("tracestate", "a=1")];
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let mut events = vec![event; count];
            Spans::default().start(&headers, &mut events);
            assert!(events.iter().all(|event| ["traceparent", "tracestate"].map(|name| event.get(name)) == expected));
        }
    }
}
