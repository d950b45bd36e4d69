//! How many pods a pool needs, and how to empty the rest.

use super::{Demand, Placement, Pod, Pool, index::CapacityIndex, policy::Level};

/// The admin's limits on the size of a pool.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) min: usize,
    pub(crate) max: usize,
}

/// The pool size that fits all demands. An unschedulable pod takes an ordinal but adds no capacity.
pub(crate) fn needed_pods(pool: Pool<'_>, groups: &[Demand], bounds: Bounds) -> usize {
    let wanted: u64 = groups.iter().map(|group| u64::from(group.wanted)).sum();
    let (mut missing, mut size) = (wanted.div_ceil(u64::from(pool.capacity.max(1))), 0);
    while missing > 0 && size < bounds.max {
        missing -= u64::from(pool.pods.get(size) != Some(&Pod::Unschedulable));
        size += 1;
    }
    size.max(bounds.min)
}

/// A smaller size for the pool, of at least `needed`, with placements that fit it and lose nothing.
pub(crate) fn compact(pool: Pool<'_>, groups: &[Demand], needed: usize) -> Option<(usize, Vec<Placement>)> {
    let occupied = groups.iter().filter_map(|group| group.placed.pods().next_back()).max().map_or(0, |last| last + 1);
    let floor = needed.max(available_size(pool).min(occupied));
    (floor..pool.pods.len()).find_map(|size| {
        let placements = Pool { pods: &pool.pods[..size], ..pool }.schedule(groups);
        let whole = groups.iter().zip(&placements).all(|(group, next)| next.total() >= group.placed.total());
        whole.then_some((size, placements))
    })
}

/// The smallest size that keeps an availability priority: as many pods as there are nodes or zones.
fn available_size(pool: Pool<'_>) -> usize {
    let (index, spread) = (CapacityIndex::new(pool.pods, pool.capacity), &pool.policy.grow.spread);
    match (spread.contains_key(&Level::Node), spread.contains_key(&Level::Zone)) {
        (true, _) => index.node_count(),
        (false, true) => index.zone_count(),
        (false, false) => 0,
    }
}
