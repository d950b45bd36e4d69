//! How the controllers' costs grow: with their own objects, with those of others, and with time.

mod site;
pub(super) mod soak;
mod subjects;
pub(super) mod tenfold;
pub(super) mod unrelated;

use futures::{StreamExt, stream};
use serde_json::Value;

pub(super) use self::subjects::{GROUPS, MESHES, SOURCES, TRIGGERS};
use super::{CONCURRENCY, convergence::create, object};
use crate::Namespace;

/// What a benchmark of all five controllers may run.
pub(super) const PROGRAMS: &[&str] = &[
    "consumergroup-controller",
    "consumergroup-dispatcher",
    "containersource-controller",
    "example-total",
    "functionmesh-controller",
    "nats-trigger-controller",
    "streamprocessor-controller",
    "streamprocessor-engine",
    "streamprocessor-inbound",
];

async fn create_all(ns: &Namespace, objects: impl Iterator<Item = Value>) {
    stream::iter(objects).for_each_concurrent(CONCURRENCY, async |object| _ = create(ns, &object).await).await;
}
