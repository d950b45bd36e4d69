//! Distributed tracing. A [`TraceContext`] always travels with its event. A [`Span`] exists only in a process for
//! which [`start`] has found an OTLP endpoint.

mod context;
mod export;
mod sampler;
mod settings;
mod span;

pub use opentelemetry::trace::SpanKind;

pub use self::{
    context::TraceContext,
    export::{is_exporting, start},
    span::Span,
};
