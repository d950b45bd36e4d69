//! Divides a pool that is too small among namespaces, so that none can take it all.

use std::collections::HashMap;

use super::Demand;

/// Lowers the groups' demands until they fit `capacity_left`. `groups` come with their namespace, the oldest first.
///
/// Namespaces get equal shares, and what one leaves goes to the others. Within a namespace, what is placed stays and
/// earlier groups go first.
pub(crate) fn apply_fair_shares<'a>(mut capacity_left: u64, groups: impl Iterator<Item = (&'a str, &'a mut Demand)>) {
    let (mut index, mut namespaces) = (HashMap::new(), Vec::<Vec<&mut Demand>>::new());
    for (namespace, group) in groups {
        let at = *index.entry(namespace).or_insert(namespaces.len());
        namespaces.resize_with(namespaces.len().max(at + 1), Vec::new);
        namespaces[at].push(group);
    }
    let wanted = |groups: &[&mut Demand]| groups.iter().map(|group| u64::from(group.wanted)).sum::<u64>();
    namespaces.sort_by_cached_key(|groups| wanted(groups));
    for (left, mut groups) in (1..=namespaces.len() as u64).rev().zip(namespaces) {
        let share = wanted(&groups).min(capacity_left.div_ceil(left));
        capacity_left -= share;
        divide(share, &mut groups);
    }
}

fn divide(mut share: u64, groups: &mut [&mut Demand]) {
    let mut take = |count: u32| {
        let taken = share.min(count.into());
        share -= taken;
        taken as u32
    };
    let kept = Vec::from_iter(groups.iter().map(|group| take(group.wanted.min(group.placed.total()))));
    for (group, kept) in groups.iter_mut().zip(kept) {
        group.wanted = kept + take(group.wanted - kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_gets_an_equal_share_and_what_the_others_leave() {
        // Each group has its namespace, what it wants and what is placed.
        for (groups, expected) in [
            (&[("a", 4, 0), ("b", 6, 0)][..], &[4, 6][..]),
            (&[("a", 10_000, 0)], &[10]),
            (&[("a", 10_000, 10), ("b", 1, 0)], &[9, 1]),
            (&[("a", 10_000, 10), ("b", 10_000, 0), ("c", 2, 0)], &[4, 4, 2]),
            (&[("a", 9, 0), ("a", 3, 3), ("b", 9, 0)], &[2, 3, 5]),
            (&[("a", 9, 9), ("a", 1, 1), ("b", 5, 0)], &[5, 0, 5]),
        ] {
            let demand = |&(_, wanted, placed)| Demand { wanted, placed: [(0, placed)].into_iter().collect() };
            let mut demands = Vec::from_iter(groups.iter().map(demand));
            apply_fair_shares(10, groups.iter().map(|group| group.0).zip(&mut demands));
            assert_eq!(Vec::from_iter(demands.iter().map(|demand| demand.wanted)), expected, "{groups:?}");
        }
    }
}
