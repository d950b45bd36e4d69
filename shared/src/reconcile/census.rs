//! Counts objects by readiness, on every replica.

use super::Reconciler;
use crate::{
    Object,
    conditions::{READY, Truth},
    metrics,
    watch::Mirror,
};

pub(super) fn keep(mirror: &Mirror, readiness: fn(&Object) -> Truth) {
    let gauge = |ready| metrics::OBJECTS.with_label_values(&[&*mirror.kind().name, ready]);
    let (ready, not_ready, unknown) = (gauge("True"), gauge("False"), gauge("Unknown"));
    mirror.on_change(move |change| {
        for (object, step) in [(change.old, -1), (change.new, 1)] {
            match object.map(readiness) {
                Some(Truth::True) => ready.add(step),
                Some(Truth::False) => not_ready.add(step),
                Some(Truth::Unknown) => unknown.add(step),
                None => {}
            }
        }
    });
}

pub(super) fn readiness<R: Reconciler>(object: &Object) -> Truth {
    let status = R::read_status(object);
    status.condition(READY).filter(|_| status.is_current(object)).map_or(Truth::Unknown, |ready| ready.status)
}
