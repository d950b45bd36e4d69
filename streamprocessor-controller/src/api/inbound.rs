//! Inbound.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use shared::{Failure, api::crd::any_object};

use super::{Scale, validate_secret_name, validate_stream_name};

/// Where the events go.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InboundSpec {
    /// A Stream in the same namespace.
    pub(crate) stream_name: String,
    /// Each record's key: an attribute, or a JSON pointer into the data such as /customer/id. The default is id.
    #[serde(default)]
    pub(crate) key: String,
    /// Whether senders percent-encode the values of ce- headers. By default a value is taken as it is.
    pub(crate) percent_encoded: Option<bool>,
    /// How many servers to run.
    pub(crate) replicas: Option<u16>,
    /// A Secret in the same namespace, to log in to Kafka with.
    pub(crate) kafka_secret_name: Option<String>,
    /// Of the server's container.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub(crate) resources: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct InboundStatus {
    /// Where to post events. It appears when a server is first ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<Address>,
    #[serde(flatten)]
    pub(crate) scale: Scale,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Address {
    pub(crate) url: String,
}

impl InboundSpec {
    pub(crate) fn validate(&self) -> Result<(), Failure> {
        validate_stream_name("spec.streamName", &self.stream_name)?;
        if !self.key.is_empty() {
            crate::inbound::parse_key(&self.key).map_err(|problem| Failure::invalid("spec.key", problem))?;
        }
        validate_secret_name(self.kafka_secret_name.as_deref())
    }
}
