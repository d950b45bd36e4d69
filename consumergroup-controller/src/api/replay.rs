//! The record of the last replay, in the status of a group and of its source.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Strings;

/// By topic, then by partition.
pub(crate) type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReplayRecord {
    pub(crate) id: String,
    pub(crate) done: bool,
    pub(crate) from: Offsets,
    pub(crate) to: Offsets,
    /// The ids of earlier replays, so that rolling manifests back does not run one again.
    pub(crate) earlier_ids: Vec<String>,
}

impl ReplayRecord {
    pub(crate) const ANNOTATION: &str = "weir.dev/replay";

    pub(crate) fn of(status_annotations: &Strings) -> Self {
        super::stored(status_annotations, Self::ANNOTATION).unwrap_or_default()
    }

    pub(crate) fn has_done(&self, id: &str) -> bool {
        (self.done && self.id == id) || self.earlier_ids.iter().any(|earlier| earlier == id)
    }
}
