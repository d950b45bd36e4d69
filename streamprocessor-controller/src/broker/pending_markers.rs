//! Remembers whose a topic is from its creation or adoption until its marker topic exists.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{RecordedTopic, TopicDescription};

/// By the topic's name and its owner's mark.
#[derive(Default)]
pub(super) struct PendingMarkers(Mutex<HashMap<(String, String), Pending>>);

enum Pending {
    /// Kafka has accepted its creation for the object of this UID, and has not shown it yet.
    Accepted(String),
    Seen(RecordedTopic),
}

impl PendingMarkers {
    pub(super) fn accepted(&self, topic: &str, mark: &str, uid: &str) {
        self.0.lock().insert((topic.into(), mark.into()), Pending::Accepted(uid.into()));
    }

    /// Notes `found`, which was created or adopted for `mark`. Returns whether it needs a marker.
    pub(super) fn seen(&self, topic: &str, mark: &str, found: &TopicDescription) -> bool {
        if found.has_mark(mark) {
            self.forget(topic, mark);
            return false;
        }
        let recorded = RecordedTopic { id: found.id.clone(), partitions: found.partitions, owned: true };
        self.0.lock().insert((topic.into(), mark.into()), Pending::Seen(recorded));
        true
    }

    /// Whether an earlier pass has left `found` without its marker.
    pub(super) fn resume(&self, topic: &str, mark: &str, uid: &str, found: &TopicDescription) -> bool {
        let is_same = match self.0.lock().remove(&(topic.into(), mark.into())) {
            Some(Pending::Accepted(creator)) => creator == uid && found.mark().is_none(),
            Some(Pending::Seen(seen)) => seen.id == found.id,
            None => false,
        };
        is_same && self.seen(topic, mark, found)
    }

    /// The topic as status should record it. Without an id, status could not tell it from a later one.
    pub(super) fn recorded(&self, topic: &str, mark: &str) -> Option<RecordedTopic> {
        match self.0.lock().get(&(topic.into(), mark.into()))? {
            Pending::Seen(seen) if seen.id.is_some() => Some(seen.clone()),
            _ => None,
        }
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
            assert!(pending.recorded("t", "ours").is_none());
            assert_eq!(pending.resume("t", mark, uid, &topic("1", marker)), expected, "{mark} {uid} {marker:?}");
            assert_eq!(pending.recorded("t", mark).and_then(|it| it.id), expected.then(|| "1".into()));
        }
    }

    #[test]
    fn a_topic_that_was_seen_is_known_by_its_id() {
        let pending = PendingMarkers::default();
        assert!(pending.seen("t", "ours", &topic("1", None)));
        pending.forget("t", "theirs");
        assert!(pending.resume("t", "ours", "any", &topic("1", None)));
        assert!(!pending.resume("t", "ours", "any", &topic("2", None)));
        assert!(pending.0.lock().is_empty());
    }
}
