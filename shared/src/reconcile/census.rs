//! Counts objects by readiness, on every replica.

use serde::Deserialize;

use crate::{
    Object,
    conditions::{READY, Status, Truth},
    metrics,
    watch::Mirror,
};

#[derive(Default, Deserialize)]
struct AnyFields {}

pub(super) fn keep(mirror: &Mirror) {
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

fn readiness(object: &Object) -> Truth {
    let status = Status::<AnyFields>::of(object);
    status.condition(READY).filter(|_| status.is_current(object)).map_or(Truth::Unknown, |ready| ready.status)
}
