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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) dead_letters: Option<DeadLetterReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) redrive: Option<RedriveReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeadLetterReport {
    pub(crate) topic: String,
    /// Those that no redrive has dealt with.
    pub(crate) records: u64,
    /// Why they cannot be counted.
    pub(crate) problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RedriveReport {
    pub(crate) id: String,
    pub(crate) remaining: Option<u64>,
    pub(crate) done: bool,
    /// What holds it up.
    pub(crate) problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", content = "message")]
pub(crate) enum State {
    Joining,
    /// In the Kafka group, with the brokers in reach.
    Member,
    /// In the group, but a record does not finish.
    Stalled(String),
    /// In the group, but the sink fails for every record.
    SinkUnavailable(String),
    InvalidSinkSecret(String),
    Failing(String),
    /// Drained, committed and out of the group.
    Stopped,
}

impl State {
    /// What is wrong, if anything is.
    pub(crate) fn message(&self) -> Option<&str> {
        match self {
            Self::Stalled(text) | Self::SinkUnavailable(text) | Self::InvalidSinkSecret(text) | Self::Failing(text) => {
                Some(text)
            }
            Self::Joining | Self::Member | Self::Stopped => None,
        }
    }
}

impl Report {
    pub(crate) const ANNOTATION: &str = shared::cache::REPORT_ANNOTATION;

    pub(crate) fn new(pod_uid: &str, generation: i64, state: State) -> Self {
        Self { pod_uid: pod_uid.to_owned(), generation, state, gaps: Vec::new(), dead_letters: None, redrive: None }
    }

    pub(crate) fn of(consumer: &Object) -> Option<Self> {
        super::stored(&consumer.annotations, Self::ANNOTATION)
    }

    pub(crate) fn gaps_of(consumer: &Object) -> Vec<Gap> {
        Self::of(consumer).map(|report| report.gaps).unwrap_or_default()
    }
}
