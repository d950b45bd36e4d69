//! A pool is a StatefulSet of dispatchers and the groups that run on it.
//!
//! One loop for each pool places all its groups together and sizes the StatefulSet, so no two decisions can claim
//! the same room. A group's own pass only carries out its [`Schedule`].

mod controller;
mod pods;
mod policy;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use shared::{
    Failure, Object, Pass, Process,
    cache::Store,
    children::owner,
    queue::{self, Notifier, RunsOn},
};

use self::controller::PoolController;
pub(crate) use self::pods::{POOL_LABEL, is_pod_ready};
use crate::{api::Placed, settings::Settings};

const KNATIVE_PREFIX: &str = "kafka";

/// Flags for placing groups and sizing pools.
#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct PoolFlags {
    /// The pools to run
    #[arg(long, env = "WEIR_POOLS", value_delimiter = ',', default_value = "source")]
    pools: Vec<PoolKind>,
    /// Starts the names of the pools' StatefulSets. Two releases in one namespace need two prefixes
    #[arg(long, env = "WEIR_POOL_PREFIX", default_value = KNATIVE_PREFIX)]
    pool_prefix: String,
    /// How many virtual replicas fit on a dispatcher
    #[arg(long, env = "POD_CAPACITY", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pod_capacity: u32,
    /// The fewest dispatchers in each pool
    #[arg(long, env = "DISPATCHERS_MIN_REPLICAS", default_value_t = 0)]
    min_dispatchers: u16,
    /// The most dispatchers in each pool
    #[arg(long, env = "WEIR_MAX_DISPATCHERS", default_value_t = 50)]
    max_dispatchers: u16,
    /// How long a pool has to be too large before it shrinks
    #[arg(long, env = "AUTOSCALER_REFRESH_PERIOD", default_value_t = 100)]
    shrink_after_seconds: u32,
    /// The ConfigMap with the policy for adding virtual replicas
    #[arg(long, env = "SCHEDULER_CONFIG", default_value = "config-kafka-scheduler")]
    scheduler_config: String,
    /// The ConfigMap with the policy for removing them
    #[arg(long, env = "DESCHEDULER_CONFIG", default_value = "config-kafka-descheduler")]
    descheduler_config: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, clap::ValueEnum)]
pub(crate) enum PoolKind {
    Source,
    Trigger,
    Channel,
}

impl PoolKind {
    pub(crate) fn of(group: &Object) -> Result<Self, Failure> {
        match owner::controller(group).map(|owner| owner.kind.as_str()) {
            None | Some("KafkaSource") => Ok(Self::Source),
            Some("Trigger") => Ok(Self::Trigger),
            Some("KafkaChannel") => Ok(Self::Channel),
            Some(other) => Err(Failure::stalled(
                "Schedule",
                format!(
                    "no pool serves a group that a {other} controls: only KafkaSource, Trigger, KafkaChannel or none"
                ),
            )),
        }
    }

    /// Also the term under which its groups are indexed.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Trigger => "trigger",
            Self::Channel => "channel",
        }
    }

    /// By default Knative's names, so that stored placements stay valid after a takeover.
    fn stateful_set(self, prefix: &str) -> String {
        format!("{prefix}-{}-dispatcher", if self == Self::Trigger { "broker" } else { self.name() })
    }
}

/// Where one group is to run.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Schedule {
    /// What the group wanted when the plan was made.
    pub(crate) wanted: u32,
    pub(crate) placements: Vec<Placed>,
    pub(crate) shortfall: Option<Shortfall>,
}

/// Why some virtual replicas have no place.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shortfall {
    /// Pods are on their way.
    Waiting(String),
    NoCapacity(String),
}

/// The plans of one pool, by the UID of the group.
#[derive(Default)]
struct Schedules {
    schedules: Mutex<HashMap<String, Schedule>>,
    changed: Notifier<String>,
}

impl Schedules {
    fn publish(&self, new: HashMap<String, Schedule>) {
        let mut schedules = self.schedules.lock();
        let changed = new.iter().filter(|(uid, schedule)| schedules.get(*uid) != Some(schedule));
        let changed: Vec<_> = changed.map(|(uid, _)| uid.clone()).collect();
        *schedules = new;
        drop(schedules);
        changed.iter().for_each(|uid| self.changed.notify(uid));
    }
}

pub(crate) struct Pools(HashMap<PoolKind, Arc<Schedules>>);

impl Pools {
    /// `groups` must be indexed by [`PoolKind::name`].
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

    /// `None` until the pool has seen that the group wants this many. `pass` reruns when the plan changes.
    pub(crate) fn schedule(&self, pass: &Pass, group: &Object, wanted: u32) -> Result<Option<Schedule>, Failure> {
        let kind = PoolKind::of(group)?;
        let pool = self.0.get(&kind).ok_or_else(|| {
            Failure::stalled("Schedule", format!("its pool is off: add {} to the chart's value pools", kind.name()))
        })?;
        pool.changed.subscribe(pass, group.uid.clone());
        Ok(pool.schedules.lock().get(&group.uid).filter(|schedule| schedule.wanted == wanted).cloned())
    }
}
