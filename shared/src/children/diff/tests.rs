use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{changes, drift};

#[test]
fn drift_ignores_what_others_add_and_names_what_they_took() {
    let rows: [(Value, Value, &[&str]); _] = [
        (json!({"probe": {"port": 80}}), json!({"probe": {"port": 80, "periodSeconds": 10}}), &[]),
        (json!({"livenessProbe": {"periodSeconds": 0}}), json!({"livenessProbe": {"periodSeconds": 10}}), &[]),
        (json!({"a": "", "b": false, "c": [], "d": {}, "e": null}), json!({}), &[]),
        (json!({"imagePullPolicy": ""}), json!({"imagePullPolicy": "Always"}), &[]),
        (json!({"limits": {"cpu": 0.5}}), json!({"limits": {"cpu": "500m"}}), &[]),
        (json!({"c": [{"name": "app"}]}), json!({"c": [{"name": "sidecar"}, {"name": "app"}]}), &[]),
        (json!({"finalizers": ["ours"]}), json!({"finalizers": ["theirs", "ours"]}), &[]),
        (json!({"value": "1000m"}), json!({"value": "1"}), &["value"]),
        (json!({"value": ""}), json!({"value": "x"}), &["value"]),
        (json!({"runAsUser": 0}), json!({"runAsUser": 1}), &["runAsUser"]),
        (json!({"args": ["a"]}), json!({"args": ["a", "b"]}), &["args"]),
        (json!({"c": [{"name": "a", "image": "x"}]}), json!({"c": [{"name": "a", "image": "y"}]}), &["c[0].image"]),
        (json!({"c": [{"name": "a"}, {"name": "b"}]}), json!({"c": [{"name": "b"}, {"name": "a"}]}), &["c[1]"]),
        (json!({"a": {"b": 1}, "c": 1}), json!({}), &["a.b", "c"]),
        (json!({"s": {"allowPrivilegeEscalation": false}}), json!({}), &["s.allowPrivilegeEscalation"]),
    ];
    for (wanted, live, expected) in rows {
        assert_eq!(drift(&wanted, &live), expected, "{wanted} in {live}");
    }
}

#[test]
fn changes_see_removals() {
    let rows: [(Value, Value, &[&str]); _] = [
        (json!({"a": {"b": 1, "c": 2}}), json!({"a": {"b": 1}}), &["a.c"]),
        (json!({"env": [{"name": "a"}]}), json!({}), &["env"]),
        (json!({"c": [{"args": ["a", "b"]}]}), json!({"c": [{"args": ["a"]}]}), &["c[0].args"]),
        (json!({"a": 1}), json!({"a": 2, "b": false}), &["a", "b"]),
        (json!({"a": [], "b": null}), json!({}), &[]),
        (json!({"requests": {"memory": "1Gi"}}), json!({"requests": {"memory": "1024Mi"}}), &[]),
    ];
    for (before, after, expected) in rows {
        assert_eq!(changes(&before, &after), expected, "{before} to {after}");
    }
}

fn json() -> impl Strategy<Value = Value> {
    let words = || prop::sample::select(vec!["", "a", "name", "limits", "1", "1000m"]).prop_map(str::to_owned);
    let leaf =
        prop_oneof![any::<bool>().prop_map(Value::from), (0..3).prop_map(Value::from), words().prop_map(Value::from)];
    leaf.prop_recursive(4, 32, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((words(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_value_never_differs_from_itself(value in json()) {
        prop_assert!(drift(&value, &value).is_empty() && changes(&value, &value).is_empty());
    }

    #[test]
    fn a_field_that_another_writer_adds_is_a_change_but_no_drift(value in json(), extra in 1..9) {
        let (wanted, live) = (json!({"ours": value}), json!({"ours": value, "theirs": extra}));
        prop_assert!(drift(&wanted, &live).is_empty());
        prop_assert_eq!(changes(&wanted, &live), ["theirs"]);
    }

    #[test]
    fn changes_are_the_same_in_both_directions(a in json(), b in json()) {
        let sorted = |mut paths: Vec<String>| { paths.sort(); paths };
        prop_assert_eq!(sorted(changes(&a, &b)), sorted(changes(&b, &a)));
    }
}
