//! The status fields that Knative's sources and bindings have in common.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::destination::Address;

/// Where an object sends its events, and as whom.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SinkStatus {
    /// The sink's address, or the last that it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink_uri: Option<String>,
    /// The PEM certificates to trust for the sink.
    #[serde(rename = "sinkCACerts", skip_serializing_if = "Option::is_none")]
    pub sink_ca_certs: Option<String>,
    /// The sink's OIDC audience.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink_audience: Option<String>,
    /// The identity that events are sent with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<Auth>,
}

/// The identity that events are sent with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Auth {
    /// The ServiceAccount that the OIDC token is for.
    pub service_account_name: String,
}

impl SinkStatus {
    /// Sets or clears the three fields of the sink.
    pub fn set_address(&mut self, address: Option<Address>) {
        (self.sink_uri, self.sink_ca_certs, self.sink_audience) =
            address.map_or_else(Default::default, |address| (Some(address.url), address.ca_certs, address.audience));
    }

    /// Sets or clears the name of the OIDC account.
    pub fn set_account(&mut self, account: Option<String>) {
        self.auth = account.map(|service_account_name| Auth { service_account_name });
    }
}
