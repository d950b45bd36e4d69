//! Whether a topic accepts writes now, and whether it would survive the loss of a broker. It does no I/O.

use shared::Failure;

pub(crate) const UNAVAILABLE: &str = "PartitionsUnavailable";
/// The most partitions that a message lists.
const MAX_NAMED: usize = 10;

/// One partition, as the brokers describe it.
pub(super) struct Partition {
    pub(super) id: i32,
    pub(super) has_leader: bool,
    pub(super) replicas: Vec<i32>,
    pub(super) in_sync: Vec<i32>,
}

/// A topic's availability and redundancy, which change as brokers come and go.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TopicHealth {
    /// Why some of its partitions reject writes.
    pub(super) outage: Option<String>,
    /// It has a partition with one replica, though there are more brokers.
    pub(super) has_single_replica: bool,
    /// The brokers' `default.replication.factor`. It is read for a topic with a single replica, if the login may.
    pub(super) default_replication: Option<u16>,
}

impl TopicHealth {
    /// `min_in_sync` is the topic's `min.insync.replicas`.
    pub(super) fn of(partitions: &[Partition], min_in_sync: usize, brokers: usize) -> Self {
        let leaderless = describe(partitions.iter().filter(|it| !it.has_leader), "no leader");
        // Kafka caps `min.insync.replicas` at the partition's number of replicas.
        let lacks_replicas = |it: &&Partition| it.has_leader && it.in_sync.len() < min_in_sync.min(it.replicas.len());
        let too_few = format!("too few in-sync replicas for min.insync.replicas={min_in_sync}");
        Self {
            outage: leaderless.or_else(|| describe(partitions.iter().filter(lacks_replicas), &too_few)),
            has_single_replica: brokers > 1 && partitions.iter().any(|it| it.replicas.len() == 1),
            default_replication: None,
        }
    }

    pub(crate) fn available(&self, topic: &str) -> Result<(), Failure> {
        self.outage.as_ref().map_or(Ok(()), |it| Err(Failure::stalled(UNAVAILABLE, format!("topic {topic} has {it}"))))
    }
}

/// Fails if any of `topics` would be lost with one broker's disk.
pub(crate) fn replicated<'a>(topics: impl IntoIterator<Item = (&'a str, &'a TopicHealth)>) -> Result<(), Failure> {
    let (names, healths): (Vec<_>, Vec<_>) = topics.into_iter().filter(|(_, it)| it.has_single_replica).unzip();
    let Some(health) = healths.first() else { return Ok(()) };
    let default = match health.default_replication {
        Some(1) => ". The brokers' own default is one replica too: for new topics, raise",
        Some(_) => "",
        None => ". If new topics get one replica too, raise",
    };
    let setting =
        if default.is_empty() { "" } else { " default.replication.factor or the chart value topics.replicationFactor" };
    let message = format!(
        "one broker's disk holds the only copy of a partition of topic {}, though the cluster has more brokers: add \
         replicas with kafka-reassign-partitions{default}{setting}",
        names.join(" and of ")
    );
    Err(Failure::stalled("SingleReplica", message))
}

/// A message that names `partitions`, their problem (`lack`), and the brokers that they wait for.
fn describe<'a>(partitions: impl Iterator<Item = &'a Partition>, lack: &str) -> Option<String> {
    let (mut ids, mut brokers) = (Vec::new(), Vec::new());
    for partition in partitions {
        ids.push(partition.id);
        brokers
            .extend(partition.replicas.iter().filter(|it| !(partition.has_leader && partition.in_sync.contains(it))));
    }
    (!ids.is_empty()).then(|| format!("{lack} in {}: see {}", listed("partition", ids), listed("broker", brokers)))
}

/// Lists `ids` sorted, because each change of a message costs a status write.
fn listed(noun: &str, mut ids: Vec<i32>) -> String {
    ids.sort_unstable();
    ids.dedup();
    let named = Vec::from_iter(ids.iter().take(MAX_NAMED).map(i32::to_string)).join(", ");
    match ids.len() {
        1 => format!("{noun} {named}"),
        ..=MAX_NAMED => format!("{noun}s {named}"),
        count => format!("{noun}s {named} and {} more", count - MAX_NAMED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition(id: i32, has_leader: bool, replicas: &[i32], in_sync: &[i32]) -> Partition {
        Partition { id, has_leader, replicas: replicas.into(), in_sync: in_sync.into() }
    }

    #[test]
    fn an_outage_names_its_partitions_and_brokers() {
        let too_few = "too few in-sync replicas for min.insync.replicas=2 in partition 0: see brokers 1, 3";
        let many = "no leader in partitions 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 2 more: see broker 1";
        for (partitions, expected) in [
            (vec![partition(0, true, &[1, 2, 3], &[2, 3])], None),
            (vec![partition(0, true, &[1], &[1])], None),
            (vec![partition(0, true, &[3, 2, 1], &[2])], Some(too_few)),
            (
                vec![partition(0, true, &[1], &[1]), partition(1, false, &[2], &[2])],
                Some("no leader in partition 1: see broker 2"),
            ),
            (Vec::from_iter((0..12).rev().map(|id| partition(id, false, &[1], &[]))), Some(many)),
        ] {
            assert_eq!(TopicHealth::of(&partitions, 2, 3).outage.as_deref(), expected);
        }
    }

    #[test]
    fn a_single_replica_is_reported_only_where_there_could_be_more() {
        for (replicas, brokers, default_replication, ending) in [
            (&[1][..], 1, None, None),
            (&[1, 2], 3, None, None),
            (&[1], 3, Some(3), Some("add replicas with kafka-reassign-partitions")),
            (&[1], 3, Some(1), Some("own default is one replica too")),
            (&[1], 3, None, Some("If new topics get one replica too")),
        ] {
            let health = TopicHealth::of(&[partition(0, true, replicas, replicas)], 1, brokers);
            let message =
                replicated([("t", &TopicHealth { default_replication, ..health })]).err().map(|it| it.message);
            assert_eq!(message.is_some(), ending.is_some());
            assert!(message.iter().zip(ending).all(|(message, ending)| message.contains(ending)), "{message:?}");
            assert!(default_replication != Some(3) || !message.unwrap().contains("default"));
        }
    }
}
