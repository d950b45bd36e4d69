//! The three kinds: their fields, annotations, defaults and validation.

mod connection;
mod consumer;
mod crds;
mod delivery_options;
mod group;
mod options;
mod redrive;
mod replay;
mod reply;
mod report;
mod saved;
mod source;
mod status;
mod tally;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use shared::Kind;

pub(crate) use self::{
    connection::*, consumer::*, crds::crds, delivery_options::*, group::*, options::*, redrive::*, replay::*, reply::*,
    report::*, saved::*, source::*, status::*, tally::*,
};

/// The stored version, which every release of Knative serves and which needs no conversion webhook.
pub(crate) const SOURCE: Kind = Kind::new("sources.knative.dev/v1beta1", "KafkaSource", "kafkasources");
pub(crate) const GROUP: Kind = Kind::new(INTERNAL, "ConsumerGroup", "consumergroups");
pub(crate) const CONSUMER: Kind = Kind::new(INTERNAL, "Consumer", "consumers");
const INTERNAL: &str = "internal.kafka.eventing.knative.dev/v1alpha1";

/// Labels or annotations. What we add to a status goes into its `annotations`, which Knative's CRDs also keep.
pub(crate) type Strings = BTreeMap<String, String>;

/// The JSON under `key`, if it is there and readable.
pub(crate) fn stored<T: DeserializeOwned>(annotations: &Strings, key: &str) -> Option<T> {
    serde_json::from_str(annotations.get(key)?).ok()
}
