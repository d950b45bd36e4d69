//! Remembers that a topic was recreated until its object's status reports it.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use shared::{
    Object,
    api::{
        conditions::{NoFields, Status},
        gap::{Cause, Gap, NO_GAPS},
    },
};

/// How long an entry is kept. Nothing else removes the entries of a deleted object.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);

/// Gaps by object UID. They are kept here because a recreated topic shows no sign of the loss, and a status write may
/// fail.
#[derive(Default)]
pub(super) struct UnreportedGaps(Mutex<HashMap<String, Vec<Gap>>>);

impl UnreportedGaps {
    pub(super) fn record(&self, owner: &Object, place: &str) {
        let is_known = self.unreported(owner).iter().any(|gap| gap.place == place);
        let mut all = self.0.lock();
        all.retain(|_, gaps| gaps.iter().any(|gap| Timestamp::now().duration_since(gap.time) < KEPT_FOR));
        if !is_known {
            all.entry(owner.uid.clone()).or_default().push(Gap::new(Cause::Recreated, place, 0..0));
        }
    }

    pub(super) fn unreported(&self, owner: &Object) -> Vec<Gap> {
        let mut all = self.0.lock();
        let Some(mut gaps) = all.remove(&owner.uid) else { return Vec::new() };
        let status = Status::<NoFields>::of(owner);
        gaps.retain(|gap| status.condition(NO_GAPS).is_none_or(|shown| !shown.message.contains(&gap.to_string())));
        if !gaps.is_empty() {
            all.insert(owner.uid.clone(), gaps.clone());
        }
        gaps
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn a_loss_is_held_once_until_status_shows_it() {
        let (losses, stream) = (UnreportedGaps::default(), object("s", json!({})));
        losses.record(&stream, "topic s");
        losses.record(&stream, "topic s");
        let gaps = losses.unreported(&stream);
        assert_eq!((gaps.len(), &gaps), (1, &losses.unreported(&stream)));
        let told = object("s", json!({"status": {"conditions": [shared::api::gap::condition(&gaps)]}}));
        assert!(losses.unreported(&told).is_empty() && losses.0.lock().is_empty());
    }
}
