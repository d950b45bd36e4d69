use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{policy::Level, *};

/// A digit is a pod on that node; nodes 0 and 1 are one zone, 2 and 3 the next. `x` is unschedulable and `-` pending.
fn pods(layout: &str) -> Vec<Pod> {
    let pod = |c: char| match c.to_digit(10) {
        Some(node) => Pod::Schedulable { node: node.to_string(), zone: (node / 2).to_string() },
        None if c == 'x' => Pod::Unschedulable,
        None => Pod::Pending,
    };
    layout.chars().map(pod).collect()
}

fn demand(wanted: u32, placed: &[u32]) -> Demand {
    Demand { wanted, placed: placed.iter().copied().enumerate().collect() }
}

fn dense(placement: &Placement, pods: usize) -> Vec<u32> {
    (0..pods).map(|pod| placement.on(pod)).collect()
}

fn data(predicates: Value, priorities: Value) -> BTreeMap<String, String> {
    [("predicates".to_owned(), predicates.to_string()), ("priorities".to_owned(), priorities.to_string())].into()
}

/// Each of `rules` is a priority's name, or a predicate with its argument as in `EvenPodSpread:MaxSkew=1`.
fn policy(rules: &[&str]) -> Policy {
    let (mut predicates, mut grow, mut shrink) = (Vec::new(), Vec::new(), Vec::new());
    for rule in rules {
        match rule.split([':', '=']).collect::<Vec<_>>()[..] {
            [name, key, value] => predicates.push(json!({"name": name, "args": format!("{{\"{key}\": {value}}}")})),
            _ if rule.starts_with("Remove") => shrink.push(json!({"Name": rule, "Weight": 2})),
            _ => grow.push(json!({"Name": rule, "Weight": 2, "Args": "{\"MaxSkew\": 2}"})),
        }
    }
    let mut policy = Policy::default();
    policy.read_scheduler(&data(json!(predicates), json!(grow))).unwrap();
    policy.read_descheduler(&data(json!([]), json!(shrink))).unwrap();
    policy
}

#[test]
fn each_rule_decides_where_replicas_go() {
    for (rules, layout, wanted, before, after) in [
        (&[][..], "012", 6, &[][..], &[4, 2, 0][..]),
        (&[], "012", 5, &[0, 0, 1], &[1, 0, 4]),
        (&[], "012", 3, &[2, 2, 2], &[2, 1, 0]),
        (&[], "x-2", 6, &[1, 1, 0], &[0, 0, 4]),
        (&[], "01", 6, &[9, 0, 3], &[4, 2]),
        (&["NoMaxResourceCount:NumPartitions=2"], "012", 12, &[], &[4, 4, 0]),
        (&["EvenPodSpread:MaxSkew=1"], "012", 4, &[], &[2, 1, 1]),
        (&["EvenPodSpread:MaxSkew=2"], "012", 4, &[], &[2, 2, 0]),
        (&["EvenPodSpread"], "0000", 6, &[], &[2, 2, 1, 1]),
        (&["AvailabilityNodePriority"], "0012", 6, &[], &[2, 0, 2, 2]),
        (&["AvailabilityZonePriority"], "0123", 6, &[], &[3, 0, 3, 0]),
        (&["LowestOrdinalPriority"], "012", 5, &[0, 0, 1], &[4, 0, 1]),
        (&["RemoveWithEvenPodSpreadPriority"], "012", 6, &[4, 2, 2], &[2, 2, 2]),
        (&["RemoveWithAvailabilityNodePriority"], "001", 4, &[2, 2, 2], &[2, 0, 2]),
        (&["RemoveWithAvailabilityZonePriority"], "012", 4, &[2, 2, 2], &[2, 0, 2]),
        (&["RemoveWithHighestOrdinalPriority"], "012", 3, &[2, 2, 2], &[2, 1, 0]),
    ] {
        let (pods, policy) = (pods(layout), policy(rules));
        let placed = Pool { pods: &pods, capacity: 4, policy: &policy }.schedule(&[demand(wanted, before)]);
        assert_eq!(dense(&placed[0], pods.len()), after, "{rules:?} on {layout}");
    }
}

#[test]
fn an_invalid_policy_is_reported_in_full_and_changes_nothing() {
    let good = policy(&["EvenPodSpread"]);
    let predicates = json!([{"Name": "Nope"}, {"Name": "EvenPodSpread"}, {"Name": "NoMaxResourceCount", "Args": "{"}]);
    let priorities = json!([{"Name": "LowestOrdinalPriority", "Weight": 11}, {"Name": "X", "Weight": -1}]);
    let mut read = good.clone();
    assert_eq!(
        read.read_scheduler(&data(predicates, priorities)).unwrap_err(),
        [
            "predicates[0]: \"Nope\" is no known predicate",
            "predicates[1]: Args needs MaxSkew",
            "predicates[2]: Args must hold a JSON object",
            "priorities[0]: Weight must be 0 to 10",
            "priorities[1]: \"X\" is no known priority",
            "priorities[1]: Weight must be 0 to 10",
        ]
    );
    assert_eq!(read.read_descheduler(&data(json!([{"Name": "PodFitsResources"}]), json!(7))).unwrap_err().len(), 2);
    assert_eq!(read, good);
}

#[test]
fn the_pool_grows_past_unschedulable_pods_and_stops_at_its_bounds() {
    for (layout, wanted, min, expected) in
        [("", 0, 0, 0), ("", 0, 2, 2), ("", 9, 0, 3), ("x-", 5, 0, 3), ("01x", 5, 0, 2), ("", u32::MAX, 0, 5)]
    {
        let pool = Pool { pods: &pods(layout), capacity: 4, policy: &Policy::default() };
        assert_eq!(needed_pods(pool, &[demand(wanted, &[])], Bounds { min, max: 5 }), expected, "{layout} {wanted}");
    }
}

#[test]
fn compaction_empties_the_last_pods_unless_the_policy_objects() {
    let three = |pod: usize| Demand { wanted: 3, placed: Placement::from_iter([(pod, 3)]) };
    for (rules, groups, needed, expected) in [
        (&[][..], vec![demand(3, &[1, 1, 0, 1])], 1, Some(1)),
        (&[], vec![three(0), three(1), three(2), three(3)], 3, Some(3)),
        (&["NoMaxResourceCount:NumPartitions=1"], vec![three(0), three(1), three(2), three(3)], 3, None),
        (&["AvailabilityZonePriority"], vec![demand(4, &[1, 1, 1, 1])], 1, Some(2)),
        (&["AvailabilityZonePriority"], vec![demand(0, &[])], 0, Some(0)),
    ] {
        let pool = Pool { pods: &pods("0213"), capacity: 4, policy: &policy(rules) };
        assert_eq!(compact(pool, &groups, needed).map(|(size, _)| size), expected, "{rules:?}");
    }
}

const PRIORITIES: &[&str] = &[
    "EvenPodSpread",
    "AvailabilityNodePriority",
    "AvailabilityZonePriority",
    "LowestOrdinalPriority",
    "RemoveWithEvenPodSpreadPriority",
    "RemoveWithAvailabilityNodePriority",
    "RemoveWithAvailabilityZonePriority",
    "RemoveWithHighestOrdinalPriority",
];
const PREDICATES: &[&str] = &["NoMaxResourceCount:NumPartitions=2", "EvenPodSpread:MaxSkew=2"];

fn some_of(rules: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
    proptest::sample::subsequence(rules, 0..=rules.len())
}

fn groups() -> impl Strategy<Value = Vec<Demand>> {
    vec((0..12u32, vec(0..4u32, 0..10)).prop_map(|(wanted, placed)| demand(wanted, &placed)), 0..6)
}

/// The cost of one more on `pod`, straight from its definition.
fn plain_cost(policy: &Policy, pods: &[Pod], placement: &Placement, full: &[bool], pod: usize) -> u32 {
    let mut cost = policy.grow.ordinal * pod as u32;
    for (level, weight) in &policy.grow.spread {
        let domain = |pod: usize| match (&pods[pod], level) {
            (Pod::Schedulable { node, .. }, Level::Node) => Some(node.clone()),
            (Pod::Schedulable { zone, .. }, Level::Zone) => Some(zone.clone()),
            (Pod::Schedulable { .. }, _) if !full[pod] || placement.uses(pod) => Some(pod.to_string()),
            _ => None,
        };
        let mut counts = BTreeMap::<_, u32>::new();
        for (other, name) in (0..pods.len()).filter_map(|other| Some((other, domain(other)?))) {
            *counts.entry(name).or_default() += placement.on(other);
        }
        let own = counts.remove(&domain(pod).unwrap()).unwrap();
        cost += weight * counts.values().map(|other| (own + 1).abs_diff(*other)).sum::<u32>();
    }
    cost
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_schedule_is_sound_and_repeatable(
        layout in "[0-5x-]{0,9}", capacity in 1..8u32, groups in groups(),
        priorities in some_of(PRIORITIES), predicates in some_of(PREDICATES),
    ) {
        let (pods, policy) = (pods(&layout), policy(&[priorities, predicates.clone()].concat()));
        let pool = Pool { pods: &pods, capacity, policy: &policy };
        let placed = pool.schedule(&groups);
        prop_assert_eq!(&placed, &pool.schedule(&groups));
        let pod_capacity = |pod: usize| if matches!(pods.get(pod), Some(Pod::Schedulable { .. })) { capacity } else { 0 };
        for pod in 0..10 {
            prop_assert!(placed.iter().map(|placement| placement.on(pod)).sum::<u32>() <= pod_capacity(pod));
        }
        for (group, placement) in groups.iter().zip(&placed) {
            prop_assert!(placement.total() <= group.wanted && placement.iter().all(|(_, count)| count > 0));
        }
        if predicates.is_empty() {
            let wanted: u32 = groups.iter().map(|group| group.wanted).sum();
            prop_assert_eq!(placed.iter().map(Placement::total).sum::<u32>(), wanted.min((0..10).map(pod_capacity).sum()));
        }
    }

    #[test]
    fn nothing_moves_without_cause(
        layout in "[0-5x-]{0,9}", groups in groups(), priorities in some_of(PRIORITIES), first_wants in 0..12u32,
    ) {
        let (pods, policy) = (pods(&layout), policy(&priorities));
        let pool = Pool { pods: &pods, capacity: 6, policy: &policy };
        let before = pool.schedule(&groups);
        let mut settled: Vec<_> = before.iter().map(|p| Demand { wanted: p.total(), placed: p.clone() }).collect();
        prop_assert_eq!(&pool.schedule(&settled), &before);
        prop_assume!(!settled.is_empty());
        settled[0].wanted = first_wants;
        let after = pool.schedule(&settled);
        prop_assert_eq!(&after[1..], &before[1..]);
        let (less, more) = if first_wants < before[0].total() { (&after[0], &before[0]) } else { (&before[0], &after[0]) };
        prop_assert!(less.iter().all(|(pod, count)| more.on(pod) >= count));
    }

    #[test]
    fn the_index_finds_the_cheapest_of_all_pods(
        layout in "[0-5x]{1,12}", groups in groups(), priorities in some_of(&PRIORITIES[..4]),
    ) {
        let (pods, policy) = (pods(&layout), policy(&priorities));
        let pool = Pool { pods: &pods, capacity: 4, policy: &policy };
        let before = pool.schedule(&groups);
        prop_assume!(!before.is_empty());
        let mut groups: Vec<_> = before.iter().map(|p| Demand { wanted: p.total(), placed: p.clone() }).collect();
        groups[0].wanted += 1;
        let full: Vec<_> = (0..pods.len())
            .map(|pod| pods[pod] == Pod::Unschedulable || before.iter().map(|p| p.on(pod)).sum::<u32>() == 4)
            .collect();
        let rank = |pod: &usize| (plain_cost(&policy, &pods, &before[0], &full, *pod), !before[0].uses(*pod), *pod);
        let mut expected = before[0].clone();
        if let Some(pod) = (0..pods.len()).filter(|pod| !full[*pod]).min_by_key(rank) {
            expected.set(pod, expected.on(pod) + 1);
        }
        prop_assert_eq!(&pool.schedule(&groups)[0], &expected);
    }
}
