//! One descriptor for each controller: what the suites, the demo and the benchmarks need to know about it.

mod consumergroup;
pub(crate) mod containersource;
mod descriptor;
pub(crate) mod functionmesh;
mod nats_trigger;
mod streamprocessor;
mod template;

pub use self::{
    consumergroup::CONSUMER_GROUP,
    containersource::CONTAINER_SOURCE,
    descriptor::{Broker, DURABLES, Descriptor, GROUPS, Growth, Kind, TOPICS, is_ready},
    functionmesh::FUNCTION_MESH,
    nats_trigger::NATS_TRIGGER,
    streamprocessor::STREAM_PROCESSOR,
    template::{Variables, resource, service_ref},
};

/// In the order of the demo.
pub const ALL: &[&Descriptor] = &[&CONTAINER_SOURCE, &NATS_TRIGGER, &CONSUMER_GROUP, &FUNCTION_MESH, &STREAM_PROCESSOR];

/// The descriptor of a chart.
pub fn named(chart: &str) -> &'static Descriptor {
    ALL.iter().find(|it| it.chart == chart).unwrap_or_else(|| panic!("{chart} is not in e2e/src/controllers/mod.rs"))
}
