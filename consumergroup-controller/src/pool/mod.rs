//! A pool is a StatefulSet of dispatchers and the groups that run on it.
//!
//! One loop for each pool places all its groups together and sizes the StatefulSet, so no two decisions can claim the
//! same capacity. A group's reconciler only applies its [`Schedule`].

mod config;
mod controller;
mod pods;
mod policy;
mod schedule;

use std::{collections::HashMap, sync::Arc};

use shared::{
    Failure, Object, Pass, Process,
    cache::Store,
    queue::{self, RunsOn},
};

pub(crate) use self::{
    config::{PoolFlags, PoolKind},
    pods::POOL_LABEL,
    schedule::{Schedule, Shortfall},
};
use self::{controller::PoolController, schedule::Schedules};
use crate::settings::Settings;

pub(crate) struct Pools(HashMap<PoolKind, Arc<Schedules>>);

impl Pools {
    /// Starts the loop of each pool. `groups` must be indexed by [`PoolKind::name`].
    pub(crate) async fn start(
        process: &Process,
        flags: PoolFlags,
        settings: &Settings,
        groups: &Store,
        pods: &Store,
    ) -> Self {
        let mut pools = HashMap::new();
        for kind in &flags.pools {
            if pools.contains_key(kind) {
                continue;
            }
            let schedules = Arc::<Schedules>::default();
            pools.insert(*kind, schedules.clone());
            let controller =
                Arc::new(PoolController::new(process, *kind, flags.clone(), settings, groups, pods, schedules).await);
            queue::singleton(process, &kind.stateful_set(&flags.pool_prefix), RunsOn::Leader, move |pass| {
                let controller = controller.clone();
                async move { controller.run(&pass).await }
            });
        }
        Self(pools)
    }

    /// The group's schedule, or `None` until the pool has seen that it wants this many. `pass` reruns when the schedule
    /// changes.
    pub(crate) fn schedule(&self, pass: &Pass, group: &Object, wanted: u32) -> Result<Option<Schedule>, Failure> {
        let kind = PoolKind::of(group)?;
        let pool = self.0.get(&kind).ok_or_else(|| {
            Failure::stalled("Schedule", format!("its pool is off: add {} to the chart's value pools", kind.name()))
        })?;
        pool.changed.subscribe(pass, group.uid.clone());
        Ok(pool.schedules.lock().get(&group.uid).filter(|schedule| schedule.wanted == wanted).cloned())
    }
}
