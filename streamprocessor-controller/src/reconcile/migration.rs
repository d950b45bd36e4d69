//! What `plan` tells the owner of an object that the prototype or an earlier release has served.

use std::collections::HashSet;

use parking_lot::Mutex;
use shared::{Cluster, Object, Pass};

use crate::{
    api::{InboundSpec, ProcessorSpec, StreamSpec},
    wiring::default,
};

/// The UIDs of migrating objects, kept under `plan` only. They are remembered because the first pass overwrites the
/// evidence.
pub(crate) struct MigrationNotes(Option<Mutex<HashSet<String>>>);

impl MigrationNotes {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self((cluster.preview().is_some() && !cluster.is_offline()).then(Mutex::default))
    }

    pub(super) fn note(&self, pass: &Pass, object: &Object, is_migrating: bool, notes: impl FnOnce() -> Vec<String>) {
        let Some(mut all) = self.0.as_ref().map(Mutex::lock) else { return };
        all.extend(is_migrating.then(|| object.uid.clone()));
        if all.contains(&object.uid) {
            notes().into_iter().for_each(|note| pass.note(note));
        }
    }
}

pub(super) fn of_stream(spec: &StreamSpec) -> Vec<String> {
    let note = "its topic will stay when it is deleted, unless it gets deletionPolicy: Delete";
    Vec::from_iter(spec.deletion_policy.is_none().then(|| note.to_owned()))
}

/// The notes for a processor. `dead_letters` is the name of its own dead-letter topic.
pub(super) fn of_processor(spec: &ProcessorSpec, dead_letters: &str) -> Vec<String> {
    let kept =
        format!("events that it cannot process will be kept in topic {dead_letters}, which its login must write");
    let once = format!(
        "an event with the same source, id and content as one within {} will count once, unless its input gets \
         deduplicate: \"off\"",
        default::DEDUPLICATE
    );
    let has_default = spec.deduplication().is_ok_and(|set| set.0.len() < spec.inputs().count());
    spec.dead_letter_stream.is_none().then_some(kept).into_iter().chain(has_default.then_some(once)).collect()
}

pub(super) fn of_inbound(spec: &InboundSpec) -> Vec<String> {
    let note = "it will take ce- headers as they are: if its senders percent-encode them, set percentEncoded: true";
    Vec::from_iter(spec.percent_encoded.is_none().then(|| note.to_owned()))
}
