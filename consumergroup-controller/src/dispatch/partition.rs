//! How the dispatcher identifies partitions.

use std::collections::BTreeMap;

/// The index of a topic in the subscription, and a partition.
pub(super) type PartitionId = (usize, i32);

pub(super) type PartitionOffsets = BTreeMap<PartitionId, i64>;
