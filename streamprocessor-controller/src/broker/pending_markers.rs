//! Remembers whose a topic is from its creation or adoption until its marker topic exists.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{RecordedTopic, TopicDescription};

/// By the topic's name and its owner's mark.
#[derive(Default)]
pub(super) struct PendingMarkers(Mutex<HashMap<(String, String), Pending>>);

struct Pending {
    /// The owner's. A later object of the same name has the same mark.
    uid: String,
    /// `None` while Kafka has accepted the topic's creation, and has not shown it yet.
    seen: Option<RecordedTopic>,
}

impl PendingMarkers {
    pub(super) fn accepted(&self, topic: &str, mark: &str, uid: &str) {
        self.0.lock().insert((topic.into(), mark.into()), Pending { uid: uid.into(), seen: None });
    }

    /// Notes `found`, which was created or adopted for `mark`. Returns whether it needs a marker.
    pub(super) fn seen(&self, topic: &str, mark: &str, uid: &str, found: &TopicDescription) -> bool {
        if found.has_mark(mark) {
            self.forget(topic, mark);
            return false;
        }
        let recorded = RecordedTopic { id: found.id.clone(), partitions: found.partitions, owned: true };
        self.0.lock().insert((topic.into(), mark.into()), Pending { uid: uid.into(), seen: Some(recorded) });
        true
    }

    /// Whether an earlier pass has left `found` without its marker.
    pub(super) fn resume(&self, topic: &str, mark: &str, uid: &str, found: &TopicDescription) -> bool {
        let is_same = match self.0.lock().remove(&(topic.into(), mark.into())) {
            Some(Pending { uid: creator, seen: None }) => creator == uid && found.mark().is_none(),
            // A mark means that another has adopted it since. Without ids, it may be that of an earlier topic.
            Some(Pending { seen: Some(seen), .. }) => {
                seen.id == found.id && (found.id.is_none() || found.mark().is_none())
            }
            None => false,
        };
        is_same && self.seen(topic, mark, uid, found)
    }

    /// The topic as status should record it. Without an id, status could not tell it from a later one.
    pub(super) fn recorded(&self, topic: &str, mark: &str, uid: &str) -> Option<RecordedTopic> {
        let seen = self.0.lock().get(&(topic.into(), mark.into())).filter(|it| it.uid == uid)?.seen.clone();
        seen.filter(|seen| seen.id.is_some())
    }

    pub(super) fn forget(&self, topic: &str, mark: &str) {
        self.0.lock().remove(&(topic.into(), mark.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(id: &str, marker: Option<&str>) -> TopicDescription {
        TopicDescription { id: Some(id.into()), marker: marker.map(Into::into), ..TopicDescription::default() }
    }

    #[test]
    fn a_creation_that_shows_late_is_known_only_to_its_object() {
        for (mark, uid, marker, expected) in [
            ("ours", "uid", None, true),
            ("ours", "uid", Some("ours"), false),
            ("ours", "uid", Some("theirs"), false),
            ("ours", "later", None, false),
            ("theirs", "other", None, false),
        ] {
            let pending = PendingMarkers::default();
            pending.accepted("t", "ours", "uid");
            assert!(pending.recorded("t", "ours", "uid").is_none());
            assert_eq!(pending.resume("t", mark, uid, &topic("1", marker)), expected, "{mark} {uid} {marker:?}");
            assert_eq!(pending.recorded("t", mark, uid).and_then(|it| it.id), expected.then(|| "1".into()));
        }
    }

    #[test]
    fn a_topic_that_was_seen_is_known_by_its_id() {
        for (id, marker, expected) in [("1", None, true), ("2", None, false), ("1", Some("theirs"), false)] {
            let pending = PendingMarkers::default();
            assert!(pending.seen("t", "ours", "uid", &topic("1", None)));
            pending.forget("t", "theirs");
            assert!(pending.recorded("t", "ours", "later").is_none());
            assert_eq!(pending.resume("t", "ours", "later", &topic(id, marker)), expected, "{id} {marker:?}");
            assert_eq!(pending.recorded("t", "ours", "later").is_some(), expected);
        }
    }
}
