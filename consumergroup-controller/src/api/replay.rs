//! The record of the last replay or redrive, in the status of a group and of its source.

use delivery::REMEMBERED_IDS;
pub(crate) use kafka::replay::Offsets;
use serde::{Deserialize, Serialize};

use super::Strings;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReplayRecord {
    pub(crate) id: String,
    pub(crate) done: bool,
    pub(crate) from: Offsets,
    pub(crate) to: Offsets,
    /// In a redrive, the id of the topic that the offsets are of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) topic_id: Option<String>,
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
        Self { id: id.to_owned(), done: false, from, to, topic_id: None, earlier_ids }
    }

    /// The record of the redrive `id`, up to `ends`. It begins where the last finished one ended, but only in the very
    /// same topic: in a recreated one that would skip dead letters.
    pub(crate) fn next_redrive(&self, id: &str, ends: Offsets, topic_id: Option<String>) -> Self {
        let mut from = if self.done { self.to.clone() } else { self.from.clone() };
        from.retain(|_, _| topic_id.is_some() && topic_id == self.topic_id);
        for (topic, offsets) in &mut from {
            offsets.retain(|partition, at| ends.get(topic).and_then(|ends| ends.get(partition)) >= Some(at));
        }
        Self { topic_id, ..self.next(id, from, ends) }
    }

    pub(crate) fn has_done(&self, id: &str) -> bool {
        (self.done && self.id == id) || self.earlier_ids.iter().any(|earlier| earlier == id)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_redrive_begins_after_the_last_finished_one_in_the_same_log() {
        let at = |offset| Offsets::from([("t".to_owned(), BTreeMap::from([(0, offset)]))]);
        for (done, topic_id, end, expected) in [
            (true, Some("a"), 600, Some(500)),
            (false, Some("a"), 600, Some(100)),
            (true, Some("a"), 10, None),
            (true, Some("b"), 600, None),
            (true, None, 600, None),
        ] {
            let last =
                ReplayRecord { done, from: at(100), to: at(500), topic_id: Some("a".into()), ..Default::default() };
            let next = last.next_redrive("2", at(end), topic_id.map(str::to_owned));
            assert_eq!(next.from.get("t").and_then(|it| it.get(&0)).copied(), expected, "{done} {topic_id:?} {end}");
        }
    }
}
