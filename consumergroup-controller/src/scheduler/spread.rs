//! The predicates and priorities: which pod gets, or loses, one virtual replica of a group.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Placement, Policy,
    index::CapacityIndex,
    policy::{Level, Weights},
};

/// How a group is spread over the pods, the nodes or the zones.
struct Spread {
    /// Virtual replicas in each domain that the group occupies.
    counts: BTreeMap<usize, u32>,
    /// How many domains hold each count. There are few distinct counts, however many domains.
    histogram: BTreeMap<u32, usize>,
}

impl Spread {
    /// With `count_empty`, a domain that the group does not occupy is compared too.
    fn new(level: Level, index: &CapacityIndex, placement: &Placement, count_empty: bool) -> Self {
        let (mut counts, mut histogram) = (BTreeMap::new(), BTreeMap::new());
        for (pod, count) in placement.iter() {
            *counts.entry(domain(level, index, pod)).or_default() += count;
        }
        counts.values().for_each(|count| *histogram.entry(*count).or_default() += 1);
        let empty = match level {
            _ if !count_empty => 0,
            // A pod that others have filled can never even the group out.
            Level::Pod => index.open_pods() - placement.pods().filter(|pod| index.has_capacity(*pod)).count(),
            Level::Node => index.node_count() - counts.len(),
            Level::Zone => index.zone_count() - counts.len(),
        };
        histogram.insert(0, empty);
        Self { counts, histogram }
    }

    /// The differences to the other domains after `step` in this one, each with how many have it.
    fn skews(&self, domain: usize, step: i32) -> impl Iterator<Item = (u32, usize)> {
        let own = self.counts.get(&domain).copied().unwrap_or(0);
        let others = self.histogram.iter().map(move |(count, domains)| {
            (own.saturating_add_signed(step).abs_diff(*count), domains.saturating_sub(usize::from(*count == own)))
        });
        others.filter(|(_, domains)| *domains > 0)
    }
}

fn domain(level: Level, index: &CapacityIndex, pod: usize) -> usize {
    match (level, index.topology(pod)) {
        (Level::Node, Some(topology)) => topology.node,
        (Level::Zone, Some(topology)) => topology.zone,
        _ => pod,
    }
}

/// The weighted cost of adding one (`step` 1) or removing one (`step` -1) on a pod.
fn costs(weights: &Weights, index: &CapacityIndex, placement: &Placement, step: i32) -> impl Fn(usize) -> i64 {
    let spread = |(level, weight): (&Level, &u32)| (*level, *weight, Spread::new(*level, index, placement, step > 0));
    let spreads: Vec<_> = weights.spread.iter().map(spread).collect();
    move |pod| {
        let uneven = spreads.iter().flat_map(|(level, weight, spread)| {
            let skews = spread.skews(domain(*level, index, pod), step);
            skews.map(|(skew, domains)| i64::from(*weight) * i64::from(skew) * domains as i64)
        });
        uneven.sum::<i64>() + i64::from(weights.ordinal) * i64::from(step) * pod as i64
    }
}

pub(super) fn pod_to_grow(policy: &Policy, index: &CapacityIndex, placement: &Placement) -> Option<usize> {
    let even = policy.max_skew.map(|most| (most, Spread::new(Level::Pod, index, placement, true)));
    let passes = |pod: &usize| {
        policy.max_pods.is_none_or(|most| placement.uses(*pod) || placement.pods().len() < most as usize)
            && even.as_ref().is_none_or(|(most, spread)| spread.skews(*pod, 1).all(|(skew, _)| skew <= *most))
    };
    let cost = costs(&policy.grow, index, placement, 1);
    // On a tie, prefer a pod that the group already uses: another would add a member, and cause a rebalance.
    let rank = |pod: &usize| (cost(*pod), !placement.uses(*pod), *pod);
    index.candidates(placement).into_iter().filter(passes).min_by_key(rank)
}

pub(super) fn pod_to_shrink(policy: &Policy, index: &CapacityIndex, placement: &Placement) -> Option<usize> {
    if policy.shrink == Weights::default() {
        return placement.pods().next_back();
    }
    let cost = costs(&policy.shrink, index, placement, -1);
    placement.pods().min_by_key(|pod| (cost(*pod), Reverse(*pod)))
}
