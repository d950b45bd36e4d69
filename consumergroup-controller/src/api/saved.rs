//! The offsets of a group without members, in its status. Kafka drops its own after `offsets.retention.minutes`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Offsets;

/// Precedes the id of the topic in the metadata of a commit.
pub(crate) const TOPIC_ID_NOTE: &str = " id=";

/// The id of the topic that a commit with this metadata was made in.
pub(crate) fn topic_id_in(metadata: &str) -> Option<&str> {
    metadata.split_once(TOPIC_ID_NOTE)?.1.split(' ').next()
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SavedOffsets {
    pub(crate) group: String,
    pub(crate) offsets: Offsets,
    /// Topic ids by name. They distinguish expired offsets from those that were deleted with their topic.
    pub(crate) topic_ids: BTreeMap<String, String>,
}

impl SavedOffsets {
    pub(crate) const ANNOTATION: &str = "weir.dev/saved-offsets";
}
