//! The tasks that the controller runs in Kafka, and their results.

use std::collections::BTreeMap;

use kafka::Connection;
use shared::api::gap::Gap;

use crate::api::{Offsets, ReplayTarget, SavedOffsets};

#[derive(Clone, PartialEq)]
pub(crate) struct Request {
    pub(crate) connection: Connection,
    pub(crate) group_id: String,
    pub(crate) task: Task,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Task {
    /// Commits the end of each of these topics in which the group has no offset at all.
    SkipToEnd(Vec<String>),
    /// Finds where the group is in these topics, and where the position is.
    ResolveTarget(Vec<String>, ReplayTarget),
    Commit(Offsets),
    /// Finds where the group is in these topics, and their ids.
    Save(Vec<String>),
    /// Commits those of the offsets that the group no longer has, unless their topic was made again.
    Restore(SavedOffsets),
    /// Leaves the offsets where the object's successor will look for them.
    PreserveOffsets {
        /// To restore first.
        saved: Option<SavedOffsets>,
        /// Another group that gets the offsets in `topics`.
        copy_to: Option<String>,
        topics: Vec<String>,
    },
    DeleteGroup,
    /// Finds the marks of `topics`, and fails if Kafka does not describe those that are `must_describe`. It runs again when
    /// the `streams` that name them differ.
    ReadMarks {
        topics: Vec<String>,
        must_describe: Vec<String>,
        streams: Vec<String>,
    },
}

/// What a task has found out. Each fills only its own fields.
#[derive(Clone, Default)]
pub(crate) struct TaskOutput {
    pub(crate) committed: Offsets,
    pub(crate) target: Offsets,
    pub(crate) topic_ids: BTreeMap<String, String>,
    pub(crate) gaps: Vec<Gap>,
    /// By topic.
    pub(crate) marks: BTreeMap<String, String>,
}

#[derive(Clone)]
pub(crate) enum Error {
    /// Kafka lets no outsider change a group that has members.
    HasMembers,
    Other(String),
}

/// What `request` would change.
pub(super) fn preview_action(request: &Request) -> Option<String> {
    let id = &request.group_id;
    match &request.task {
        Task::SkipToEnd(topics) => {
            Some(format!("start Kafka group {id} at the end of {}, unless it has offsets there", topics.join(", ")))
        }
        Task::ResolveTarget(..) | Task::Save(_) | Task::Restore(_) | Task::ReadMarks { .. } => None,
        Task::PreserveOffsets { copy_to, .. } => {
            copy_to.as_ref().map(|other| format!("copy the offsets of Kafka group {id} to {other}"))
        }
        Task::Commit(_) => Some(format!("move the offsets of Kafka group {id} for a replay")),
        Task::DeleteGroup => Some(format!("delete Kafka group {id}, with its offsets")),
    }
}
