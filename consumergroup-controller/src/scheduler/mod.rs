//! Decides how many virtual replicas of each group run on each pod of a pool. It does no I/O.
//!
//! Pods are known by their ordinals. Ties go to the lowest ordinal, and to the highest when removing, so the same
//! input always has the same result.

mod index;
mod placement;
mod policy;
mod scaling;
mod shares;
mod spread;
#[cfg(test)]
mod tests;

use self::index::CapacityIndex;
pub use self::{placement::Placement, policy::Policy};
pub(crate) use self::{
    scaling::{Bounds, compact, needed_pods},
    shares::apply_fair_shares,
};

/// One ordinal of a pool.
#[derive(Clone, Debug, PartialEq)]
pub enum Pod {
    /// It may take virtual replicas.
    Schedulable { node: String, zone: String },
    /// It does not exist, or has no node yet.
    Pending,
    /// It, or its node, is marked as unschedulable.
    Unschedulable,
}

/// What one group wants, and what it has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    pub wanted: u32,
    pub placed: Placement,
}

/// The pods of a StatefulSet, and the rules for filling them.
#[derive(Clone, Copy)]
pub struct Pool<'a> {
    pub pods: &'a [Pod],
    pub capacity: u32,
    pub policy: &'a Policy,
}

impl Pool<'_> {
    /// The next placement of each group. When capacity is short, existing placements stay and earlier groups go first.
    pub fn schedule(self, groups: &[Demand]) -> Vec<Placement> {
        let mut index = CapacityIndex::new(self.pods, self.capacity);
        // Every group gives up what it no longer wants before any is trimmed or grown.
        let mut placements: Vec<_> = groups.iter().map(|group| self.kept(&index, group)).collect();
        for placement in &mut placements {
            *placement = placement.iter().map(|(pod, count)| (pod, index.take(pod, count))).collect();
        }
        for (group, placement) in groups.iter().zip(&mut placements) {
            let mut missing = group.wanted - placement.total();
            while missing > 0 {
                let Some((pod, most)) = self.next_pod(&index, placement) else { break };
                let taken = index.take(pod, missing.min(most));
                placement.set(pod, placement.on(pod) + taken);
                missing -= taken;
            }
        }
        placements
    }

    fn kept(self, index: &CapacityIndex, group: &Demand) -> Placement {
        let usable = group.placed.iter().filter(|(pod, _)| index.topology(*pod).is_some());
        let mut placement: Placement = usable.map(|(pod, count)| (pod, self.capacity.min(count))).collect();
        for _ in group.wanted..placement.total() {
            let Some(pod) = spread::pod_to_shrink(self.policy, index, &placement) else { break };
            placement.set(pod, placement.on(pod) - 1);
        }
        placement
    }

    /// A pod with free capacity, and how many to put there before choosing again.
    fn next_pod(self, index: &CapacityIndex, placement: &Placement) -> Option<(usize, u32)> {
        if self.policy.fills_up() {
            let own = placement.pods().find(|pod| index.has_capacity(*pod));
            return own.or_else(|| index.first_open()).map(|pod| (pod, u32::MAX));
        }
        spread::pod_to_grow(self.policy, index, placement).map(|pod| (pod, 1))
    }
}
