//! Decides which spans are recorded.

use opentelemetry::{
    Context, KeyValue,
    trace::{Link, SpanKind, TraceId},
};
use opentelemetry_sdk::trace::{Sampler, SamplingResult, ShouldSample};

/// Samples a span that starts with a link to a sampled one, as a batch's does. The inner sampler decides on any other.
#[derive(Clone, Debug)]
pub(super) struct LinkBased(pub(super) Box<dyn ShouldSample>);

impl ShouldSample for LinkBased {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace_id: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let is_linked = links.iter().any(|link| link.span_context.is_sampled());
        let sampler: &dyn ShouldSample = if is_linked { &Sampler::AlwaysOn } else { &*self.0 };
        sampler.should_sample(parent, trace_id, name, kind, attributes, links)
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceState};
    use opentelemetry_sdk::trace::SamplingDecision;

    use super::*;

    #[test]
    fn a_link_to_a_sampled_span_overrides_the_ratio() {
        let (sampler, id) = (LinkBased(Box::new(Sampler::TraceIdRatioBased(0.0))), TraceId::from_bytes([1; 16]));
        for (flags, expected) in
            [(None, false), (Some(TraceFlags::default()), false), (Some(TraceFlags::SAMPLED), true)]
        {
            let context = |flags| SpanContext::new(id, SpanId::from_bytes([1; 8]), flags, true, TraceState::default());
            let links = Vec::from_iter(flags.map(context).map(Link::with_context));
            let result = sampler.should_sample(None, id, "", &SpanKind::Consumer, &[], &links);
            assert_eq!(result.decision == SamplingDecision::RecordAndSample, expected, "{flags:?}");
        }
    }
}
