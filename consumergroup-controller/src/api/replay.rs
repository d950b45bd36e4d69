//! The record of the last replay or redrive, in the status of a group and of its source.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Strings;

const REMEMBERED_IDS: usize = 32;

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

    /// The record of the request `id`, which follows this one.
    pub(crate) fn next(&self, id: &str, from: Offsets, to: Offsets) -> Self {
        let mut earlier_ids = self.earlier_ids.clone();
        earlier_ids.extend(self.done.then(|| self.id.clone()));
        earlier_ids.drain(..earlier_ids.len().saturating_sub(REMEMBERED_IDS));
        Self { id: id.to_owned(), done: false, from, to, earlier_ids }
    }

    pub(crate) fn has_done(&self, id: &str) -> bool {
        (self.done && self.id == id) || self.earlier_ids.iter().any(|earlier| earlier == id)
    }
}
