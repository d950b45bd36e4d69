//! The two kinds: their fields, defaults and validation.

mod binding;
mod source;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub(crate) use shared::knative::Overrides;
use shared::{Kind, crd, destination::Address};

pub(crate) use self::{
    binding::{BindingSpec, BindingStatus, Subject, Target},
    source::SourceSpec,
};

pub(crate) const SOURCE: Kind = Kind::new("sources.knative.dev/v1", "ContainerSource", "containersources");
pub(crate) const BINDING: Kind = Kind::new("sources.knative.dev/v1", "SinkBinding", "sinkbindings");

/// The status fields of both kinds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SinkStatus {
    /// The sink's address, or the last that it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sink_uri: Option<String>,
    /// The PEM certificates to trust for the sink.
    #[serde(rename = "sinkCACerts", skip_serializing_if = "Option::is_none")]
    pub(crate) sink_ca_certs: Option<String>,
    /// The sink's OIDC audience.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sink_audience: Option<String>,
    /// The identity that events are sent with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) auth: Option<Auth>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Auth {
    /// The ServiceAccount that the OIDC token is for.
    pub(crate) service_account_name: String,
}

impl SinkStatus {
    pub(crate) fn set_address(&mut self, address: Option<Address>) {
        (self.sink_uri, self.sink_ca_certs, self.sink_audience) =
            address.map_or_else(Default::default, |address| (Some(address.url), address.ca_certs, address.audience));
    }
}

pub(crate) fn crds() -> Vec<Value> {
    let columns = [("Sink", ".status.sinkUri")];
    let about = "Runs a container that sends events to a sink.";
    let mut source = crd::definition::<SourceSpec, SinkStatus>(&SOURCE, about, &columns);
    let about = "Tells the containers of existing workloads where to send events.";
    let mut binding = crd::definition::<BindingSpec, BindingStatus>(&BINDING, about, &columns);

    // Tools such as kn find sources by these labels.
    let labels = json!({
        "duck.knative.dev/source": "true",
        "eventing.knative.dev/source": "true",
        "knative.dev/crd-install": "true",
        "app.kubernetes.io/name": "knative-eventing",
        "app.kubernetes.io/version": env!("CARGO_PKG_VERSION"),
    });
    source["metadata"]["labels"] = labels.clone();
    source["spec"]["names"]["categories"] = json!(["all", "knative", "sources"]);
    binding["metadata"]["labels"] = labels;
    binding["metadata"]["labels"]["duck.knative.dev/binding"] = json!("true");
    binding["spec"]["names"]["categories"] = json!(["all", "knative", "sources", "bindings"]);
    vec![source, binding]
}
