//! Which changes are edits, and which objects have had one lately.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    Object,
    cache::{Change, REPORT_ANNOTATION},
    children::owner,
    recent::Recent,
};

/// How long an edit gives priority. It takes several passes, and may span a change of leader.
pub(super) const PRIORITY_LIFETIME: Duration = Duration::from_secs(60);

/// The time of the latest edit of each `K`, while it gives priority.
pub(crate) type RecentEdits<K> = Recent<K, { PRIORITY_LIFETIME.as_secs() }>;

impl RecentEdits<String> {
    /// The edit that gives a change priority: the change itself, or an edit of the object's owner. Keys are UIDs.
    pub(super) fn cause_of(&mut self, change: &Change<'_>) -> Option<Instant> {
        let new = change.new.filter(|new| !new.deleting)?;
        let edited = if is_edit(change.old, new) { Instant::now() } else { self.get(&owner::controller(new)?.uid)? };
        Some(self.record(new.uid.clone(), edited))
    }
}

/// Whether somebody else changed the spec, labels or annotations, perhaps before we first saw the object.
fn is_edit(old: Option<&Object>, new: &Object) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Observed {
        observed_generation: i64,
    }
    fn annotations(object: &Object) -> impl Iterator<Item = (&String, &String)> {
        object.annotations.iter().filter(|(name, _)| *name != REPORT_ANNOTATION)
    }
    match old.filter(|old| old.uid == new.uid) {
        Some(old) if old.has_own_write() => false,
        Some(old) => {
            (old.generation, &old.labels) != (new.generation, &new.labels) || annotations(old).ne(annotations(new))
        }
        // A new object has the CRD's default of -1.
        None => new.parse("status").is_ok_and(|it: Observed| (0..new.generation).contains(&it.observed_generation)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(metadata: Value, observed: i64) -> Object {
        let mut object = json!({"metadata": metadata, "status": {"observedGeneration": observed}});
        object["metadata"]["name"] = "a".into();
        serde_json::from_str(&object.to_string()).unwrap()
    }

    #[test]
    fn only_a_change_that_a_user_can_make_is_an_edit() {
        let old = object(json!({"generation": 2}), 2);
        for (old, metadata, observed, expected) in [
            (Some(&old), json!({"generation": 3}), 2, true),
            (Some(&old), json!({"generation": 2, "labels": {"a": "b"}}), 2, true),
            (Some(&old), json!({"generation": 2, "annotations": {"a": "b"}}), 2, true),
            (Some(&old), json!({"generation": 2, "annotations": {REPORT_ANNOTATION: "b"}}), 2, false),
            (Some(&old), json!({"generation": 2}), 1, false),
            (None, json!({"generation": 2}), 1, true),
            (None, json!({"generation": 2}), 2, false),
            (None, json!({"generation": 2}), -1, false),
        ] {
            assert_eq!(is_edit(old, &object(metadata.clone(), observed)), expected, "{metadata} {observed}");
        }
    }

    #[tokio::test]
    async fn our_own_write_is_no_edit_even_before_its_response() {
        let (old, new) = (object(json!({}), 0), object(json!({"generation": 1, "resourceVersion": "2"}), 0));
        old.track_own_write(async { Err("refused") }).await.unwrap_err();
        assert!(is_edit(Some(&old), &new));
        let write = async { if is_edit(Some(&old), &new) { Err("an edit") } else { Ok(new.clone()) } };
        old.track_own_write(write).await.unwrap();
        assert!(!is_edit(Some(&old), &new));
    }

    #[tokio::test(start_paused = true)]
    async fn an_edit_reaches_its_descendants_for_a_while() {
        let child = |uid: &str, owner: &str| {
            let owner = json!({"apiVersion": "v1", "kind": "K", "name": "a", "uid": owner, "controller": true});
            object(json!({"uid": uid, "ownerReferences": [owner]}), -1)
        };
        let (mut edits, edited) = (RecentEdits::default(), Some(Instant::now()));
        let mut cause = |new: Object| edits.cause_of(&Change { key: &new.key, old: None, new: Some(&new) });
        assert_eq!(cause(object(json!({"uid": "source", "generation": 2}), 1)), edited);
        tokio::time::advance(PRIORITY_LIFETIME / 2).await;
        assert_eq!(
            [child("group", "source"), child("member", "group"), child("b", "c")].map(&mut cause),
            [edited, edited, None]
        );
        tokio::time::advance(PRIORITY_LIFETIME / 2).await;
        assert_eq!(cause(child("group", "source")), None);
    }
}
