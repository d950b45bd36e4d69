//! What the controller tells the one Consumer of a group that looks after the dead-letter topic.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The status annotation with the [`super::ReplayRecord`] of the last redrive, which goes `from` the ends of the one
/// before `to` the ends that the topic had when it began.
pub(crate) const REDRIVE_RECORD: &str = "weir.dev/redrive";

/// Offsets of the dead-letter topic, by partition.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DeadLetterTask {
    /// How far finished redrives have read. The records after that are counted.
    pub(crate) redriven: BTreeMap<i32, i64>,
    /// Where the redrive that is under way ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) until: Option<BTreeMap<i32, i64>>,
}

impl DeadLetterTask {
    pub(crate) const ANNOTATION: &str = "weir.dev/dead-letter-task";
}

/// The Kafka group that keeps the position of the redrives of `group_id`.
pub(crate) fn redrive_group(group_id: &str) -> String {
    format!("{group_id}.redrive")
}
