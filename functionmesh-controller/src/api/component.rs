//! The spec of a component.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared::{Failure, autoscaling::Autoscaling, children::diff::quantity};

use super::{ComponentType, Connection, Free, Generic, Golang, Input, Java, Output, PodPolicy, Python, Runtime, State};

// It holds the fields of all three kinds. `crds` leaves out of each schema those that the kind lacks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    /// The name in Pulsar. Defaults to the object's name.
    pub(crate) name: String,
    /// The Pulsar tenant. Defaults to public.
    pub(crate) tenant: String,
    /// The Pulsar namespace. Defaults to default.
    pub(crate) namespace: String,
    /// The Pulsar cluster. Defaults to kubernetes.
    pub(crate) cluster_name: String,
    /// The class of the function or connector.
    pub(crate) class_name: String,

    /// Defaults to minReplicas.
    #[schemars(range(min = 0))]
    pub(crate) replicas: Option<i32>,
    /// The autoscaler's lower bound. Defaults to 1.
    #[schemars(range(min = 0))]
    pub(crate) min_replicas: Option<i32>,
    /// The autoscaler's upper bound. There is a HorizontalPodAutoscaler when it is set.
    pub(crate) max_replicas: Option<i32>,
    /// Has KEDA set the replicas by the backlog of the subscription, in place of minReplicas and maxReplicas.
    pub(crate) autoscaling: Option<Autoscaling>,
    /// Tells each instance the number of replicas, so that scaling restarts them all.
    pub(crate) show_precise_parallelism: bool,

    pub(crate) java: Option<Java>,
    pub(crate) python: Option<Python>,
    pub(crate) golang: Option<Golang>,
    pub(crate) generic_runtime: Option<Generic>,
    pub(crate) runtime_flags: String,

    /// The topics to read.
    pub(crate) input: Input,
    /// The topic to write.
    pub(crate) output: Output,
    /// Where the instance's log goes, besides the console.
    pub(crate) log_topic: String,
    /// What sends the log. Defaults to runtime for a Function, and to sidecar for a connector.
    pub(crate) log_topic_agent: Option<LogAgent>,
    /// Defaults to tenant/namespace/name.
    pub(crate) subscription_name: String,
    /// Where a new subscription starts.
    pub(crate) subscription_position: Option<Position>,
    /// Removes the subscription, or a batch source's intermediate topic, when the object is deleted.
    pub(crate) cleanup_subscription: bool,
    pub(crate) skip_to_latest: bool,
    /// Defaults to atleast_once.
    pub(crate) processing_guarantee: Option<Guarantee>,
    /// Defaults to true.
    pub(crate) auto_ack: Option<bool>,
    pub(crate) retain_ordering: bool,
    pub(crate) retain_key_ordering: bool,
    /// Milliseconds until a message that is not acknowledged is delivered again.
    pub(crate) timeout: i32,
    pub(crate) negative_ack_redelivery_delay_ms: i32,
    pub(crate) max_message_retry: i32,
    pub(crate) dead_letter_topic: String,
    /// Defaults to true.
    pub(crate) forward_source_message_property: Option<bool>,
    /// Defaults to 1000.
    pub(crate) max_pending_async_requests: Option<i32>,

    /// What the function reads as its user configuration.
    pub(crate) func_config: Option<Free>,
    /// The source's configuration.
    pub(crate) source_config: Option<Free>,
    /// The sink's configuration.
    pub(crate) sink_config: Option<Free>,
    pub(crate) source_type: String,
    pub(crate) sink_type: String,
    pub(crate) batch_source_config: Option<BatchSource>,
    pub(crate) window_config: Option<Window>,
    pub(crate) stateful_config: Option<State>,
    /// Keys of Secrets, by the name under which the instance asks for them.
    pub(crate) secrets_map: BTreeMap<String, SecretKey>,

    /// How to reach Pulsar.
    pub(crate) pulsar: Connection,
    /// How to reach another Pulsar, for downloads only.
    pub(crate) pulsar_package_service: Option<Connection>,

    pub(crate) image: String,
    pub(crate) image_pull_policy: String,
    /// Whether the image has pulsarctl, which is then used in place of pulsar-admin.
    pub(crate) image_has_pulsarctl: bool,
    /// Whether the image has wget.
    #[serde(rename = "imageHasGet")]
    pub(crate) image_has_wget: bool,
    pub(crate) downloader_image: String,
    pub(crate) cleanup_image: String,
    pub(crate) filebeat_image: String,
    /// The container's resources. Memory is required.
    pub(crate) resources: Free,
    pub(crate) volume_mounts: Vec<Free>,
    pub(crate) volume_claim_templates: Vec<Free>,
    pub(crate) persistent_volume_claim_retention_policy: Option<Free>,
    pub(crate) pod: PodPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogAgent {
    Runtime,
    Sidecar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Position {
    Latest,
    Earliest,
}

// In the order of Pulsar's numbers for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Guarantee {
    AtleastOnce,
    AtmostOnce,
    EffectivelyOnce,
    Manual,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SecretKey {
    /// The Secret's name.
    pub(crate) path: String,
    pub(crate) key: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BatchSource {
    pub(crate) discovery_triggerer_class_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    discovery_triggerer_config: Option<Free>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Window {
    /// Always replaced by className.
    pub(crate) actual_window_function_class_name: String,
    pub(crate) window_length_count: Option<i32>,
    pub(crate) window_length_duration_ms: Option<i64>,
    /// Defaults to windowLengthCount.
    pub(crate) sliding_interval_count: Option<i32>,
    /// Defaults to windowLengthDurationMs.
    pub(crate) sliding_interval_duration_ms: Option<i64>,
    pub(crate) late_data_topic: String,
    pub(crate) max_lag_ms: Option<i64>,
    pub(crate) watermark_emit_interval_ms: Option<i64>,
    pub(crate) timestamp_extractor_class_name: String,
    processing_guarantees: Option<WindowGuarantee>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum WindowGuarantee {
    AtleastOnce,
    AtmostOnce,
}

/// A connector that takes the place of a Function's input or output.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Connector {
    pub(crate) source_type: String,
    pub(crate) sink_type: String,
    pub(crate) class_name: String,
    pub(crate) type_class_name: String,
    pub(crate) configs: Free,
    pub(crate) batch_source_config: Option<BatchSource>,
}

impl Spec {
    pub(crate) fn runtime(&self, component_type: ComponentType) -> Option<Runtime<'_>> {
        let others = (self.python.as_ref().map(Runtime::Python))
            .or(self.golang.as_ref().map(Runtime::Go))
            .or(self.generic_runtime.as_ref().map(Runtime::Generic));
        self.java.as_ref().map(Runtime::Java).or(others.filter(|_| component_type == ComponentType::Function))
    }

    /// The request or limit of a resource in thousandths, or 0.
    pub(crate) fn milli_quantity(&self, side: &str, resource: &str) -> i128 {
        self.resources.0.get(side).and_then(|amounts| quantity::thousandths(&amounts[resource])).unwrap_or(0)
    }

    /// A Function's `sourceConfig` and `sinkConfig`. Those of the other kinds are plain configuration.
    pub(crate) fn connectors(&self, component_type: ComponentType) -> Result<[Option<Connector>; 2], Failure> {
        let read = |path: &str, config: &Option<Free>| {
            let config = config.as_ref().filter(|_| component_type == ComponentType::Function).map(Value::from);
            config.map(serde_json::from_value).transpose().map_err(|error| Failure::invalid(path, error))
        };
        Ok([read("spec.sourceConfig", &self.source_config)?, read("spec.sinkConfig", &self.sink_config)?])
    }

    pub(crate) fn ships_log_by_sidecar(&self) -> bool {
        !self.log_topic.is_empty() && self.log_topic_agent == Some(LogAgent::Sidecar)
    }

    /// Whether deleting the component should remove something from Pulsar. Among sources, only a batch source has
    /// anything.
    pub(crate) fn wants_cleanup(&self, component_type: ComponentType) -> bool {
        self.cleanup_subscription && (component_type != ComponentType::Source || self.batch_source_config.is_some())
    }
}
