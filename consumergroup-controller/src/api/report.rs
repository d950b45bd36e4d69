//! What a dispatcher tells the controller about a Consumer.
//!
//! It is an annotation, so that the controller stays the only writer of status and can update it when the pod is dead.

use serde::{Deserialize, Serialize};
use shared::{Object, api::gap::Gap};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    /// The reporting pod. A report from an earlier pod of the same name is ignored.
    pub(crate) pod_uid: String,
    pub(crate) generation: i64,
    #[serde(flatten)]
    pub(crate) state: State,
    /// The latest gaps that the member has found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) gaps: Vec<Gap>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", content = "message")]
pub(crate) enum State {
    Joining,
    /// In the Kafka group, with the brokers in reach.
    Member,
    /// In the group, but a record does not finish.
    Stalled(String),
    Failing(String),
    /// Drained, committed and out of the group.
    Stopped,
}

impl Report {
    pub(crate) const ANNOTATION: &str = shared::cache::REPORT_ANNOTATION;

    pub(crate) fn of(consumer: &Object) -> Option<Self> {
        super::stored(&consumer.annotations, Self::ANNOTATION)
    }

    pub(crate) fn gaps_of(consumer: &Object) -> Vec<Gap> {
        Self::of(consumer).map(|report| report.gaps).unwrap_or_default()
    }
}
