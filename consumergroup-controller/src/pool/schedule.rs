//! The scheduler's result for each group, which a pool publishes and the group's reconciler applies.

use std::collections::HashMap;

use parking_lot::Mutex;
use shared::queue::Notifier;

use crate::api::Placed;

/// Where one group is to run.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Schedule {
    /// The virtual replicas that the group wanted when it was scheduled.
    pub(crate) wanted: u32,
    pub(crate) placements: Vec<Placed>,
    pub(crate) shortfall: Option<Shortfall>,
}

/// Why some virtual replicas are not placed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shortfall {
    /// Pods are starting.
    Waiting(String),
    NoCapacity(String),
}

/// The schedules of one pool, by the UID of the group.
#[derive(Default)]
pub(super) struct Schedules {
    pub(super) schedules: Mutex<HashMap<String, Schedule>>,
    pub(super) changed: Notifier<String>,
}

impl Schedules {
    pub(super) fn publish(&self, new: HashMap<String, Schedule>) {
        let mut schedules = self.schedules.lock();
        let changed = new.iter().filter(|(uid, schedule)| schedules.get(*uid) != Some(schedule));
        let changed: Vec<_> = changed.map(|(uid, _)| uid.clone()).collect();
        *schedules = new;
        drop(schedules);
        changed.iter().for_each(|uid| self.changed.notify(uid));
    }
}
