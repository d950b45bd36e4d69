//! How the controllers' costs grow: with their own objects, with those of others, and with time.

mod site;
pub(super) mod soak;
pub(super) mod tenfold;
pub(super) mod unrelated;

use futures::{StreamExt, stream};
use serde_json::Value;

use super::{CONCURRENCY, convergence::create, object};
use crate::{
    Namespace,
    controllers::{CONSUMER_GROUP, CONTAINER_SOURCE, Descriptor, FUNCTION_MESH, Growth, NATS_TRIGGER},
};

/// Sources, triggers, groups and meshes.
fn numerous_kinds() -> [Growth; 4] {
    [&CONTAINER_SOURCE, &NATS_TRIGGER, &CONSUMER_GROUP, &FUNCTION_MESH].map(Descriptor::growth)
}

async fn create_all(ns: &Namespace, objects: impl Iterator<Item = Value>) {
    stream::iter(objects).for_each_concurrent(CONCURRENCY, async |object| _ = create(ns, &object).await).await;
}
