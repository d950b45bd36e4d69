//! The flags and the kinds of pools.

use shared::{Failure, Object, children::owner};

const KNATIVE_PREFIX: &str = "kafka";

/// Flags for placing groups and sizing pools.
#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct PoolFlags {
    /// The pools to run
    #[arg(long, env = "WEIR_POOLS", value_delimiter = ',', default_value = "source")]
    pub(super) pools: Vec<PoolKind>,
    /// Starts the names of the pools' StatefulSets. Two releases in one namespace need two prefixes
    #[arg(long, env = "WEIR_POOL_PREFIX", default_value = KNATIVE_PREFIX)]
    pub(super) pool_prefix: String,
    /// How many virtual replicas fit on a dispatcher
    #[arg(long, env = "POD_CAPACITY", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub(super) pod_capacity: u32,
    /// The fewest dispatchers in each pool
    #[arg(long, env = "DISPATCHERS_MIN_REPLICAS", default_value_t = 0)]
    pub(super) min_dispatchers: u16,
    /// The most dispatchers in each pool
    #[arg(long, env = "WEIR_MAX_DISPATCHERS", default_value_t = 50)]
    pub(super) max_dispatchers: u16,
    /// How long a pool has to be too large before it shrinks
    #[arg(long, env = "AUTOSCALER_REFRESH_PERIOD", default_value_t = 100)]
    pub(super) shrink_after_seconds: u32,
    /// The ConfigMap with the policy for adding virtual replicas
    #[arg(long, env = "SCHEDULER_CONFIG", default_value = "config-kafka-scheduler")]
    pub(super) scheduler_config: String,
    /// The ConfigMap with the policy for removing them
    #[arg(long, env = "DESCHEDULER_CONFIG", default_value = "config-kafka-descheduler")]
    pub(super) descheduler_config: String,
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

    /// The pool's name, which is also the index term of its groups.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Trigger => "trigger",
            Self::Channel => "channel",
        }
    }

    /// The name of the pool's StatefulSet. By default it is Knative's, so that stored placements stay valid after a
    /// migration.
    pub(super) fn stateful_set(self, prefix: &str) -> String {
        format!("{prefix}-{}-dispatcher", if self == Self::Trigger { "broker" } else { self.name() })
    }
}
