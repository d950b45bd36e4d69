//! Counts objects by readiness, on every replica.

use super::Reconciler;
use crate::{
    Object,
    api::conditions::{ConditionStatus, READY},
    cache::Store,
    process::metrics,
};

pub(super) fn track<R: Reconciler>(store: &Store) {
    let gauge = |ready| metrics::OBJECTS.with_label_values(&[&*store.kind().name, ready]);
    let (ready, not_ready, unknown) = (gauge("True"), gauge("False"), gauge("Unknown"));
    store.on_change(move |change| {
        for (object, step) in [(change.old, -1), (change.new, 1)] {
            match object.map(readiness::<R>) {
                Some(ConditionStatus::True) => ready.add(step),
                Some(ConditionStatus::False) => not_ready.add(step),
                Some(ConditionStatus::Unknown) => unknown.add(step),
                None => {}
            }
        }
    });
}

fn readiness<R: Reconciler>(object: &Object) -> ConditionStatus {
    let status = R::read_status(object);
    status.condition(READY).filter(|_| status.is_current(object)).map_or(ConditionStatus::Unknown, |ready| ready.status)
}
