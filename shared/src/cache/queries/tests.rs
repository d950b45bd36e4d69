use serde_json::json;

use super::*;
use crate::api::selector::Expression;

fn object(name: &str, revision: u64, labels: &[(&str, &str)]) -> Object {
    let labels = BTreeMap::from_iter(labels.iter().copied());
    let metadata = json!({"namespace": "ns", "name": name, "resourceVersion": revision.to_string(), "labels": labels});
    serde_json::from_str(&json!({"metadata": metadata}).to_string()).unwrap()
}

fn selecting(expressions: impl IntoIterator<Item = Expression>) -> Query {
    Query::Labels { namespace: "ns".to_owned(), selector: expressions.into_iter().collect() }
}

fn equal(key: &str, value: &str) -> Expression {
    Expression::Equal(key.to_owned(), value.to_owned())
}

fn versions(objects: &[Arc<Object>]) -> Vec<String> {
    objects.iter().map(|object| format!("{}@{}", object.key.name, object.revision())).collect()
}

#[test]
fn the_newer_of_the_watch_and_the_read_wins() {
    let queries = Arc::new(QueryCache::new(Quota::new(usize::MAX)));
    let result = queries.get_or_insert(selecting([equal("a", "b")]));
    let matching = |name, revision| object(name, revision, &[("a", "b")]);
    result.begin_read();
    queries.changed(matching("recreated", 2), false);
    queries.changed(matching("deleted", 7), false);
    queries.changed(matching("edited", 8), true);
    queries.changed(object("relabelled", 9, &[]), true);
    let read = vec![matching("deleted", 4), matching("edited", 5), matching("recreated", 6), matching("relabelled", 3)];
    assert_eq!(versions(&result.end_read(read)), ["edited@8", "recreated@6"]);
    assert_eq!(result.content.lock().objects.len(), 2);
}

#[test]
fn objects_that_match_no_query_are_not_kept_and_wake_nobody() {
    for phase in [Phase::Unread, Phase::Complete] {
        let mut content = Content { phase, ..Content::default() };
        assert!(!content.put(&Arc::new(object("other", 1, &[])), false));
        assert!(content.objects.is_empty());
    }
}

#[test]
fn a_read_across_a_gap_in_the_watch_is_used_but_not_kept() {
    let queries = Arc::new(QueryCache::new(Quota::new(usize::MAX)));
    let result = queries.get_or_insert(selecting([]));
    result.begin_read();
    queries.restart("", Vec::new(), 5);
    assert_eq!(result.end_read(vec![object("a", 1, &[])]).len(), 1);
    assert!(result.cached().is_none());
}

#[test]
fn a_change_meets_few_of_a_thousand_selectors_that_share_a_label() {
    let queries = Arc::new(QueryCache::new(Quota::new(usize::MAX)));
    let ask = |number: u32| queries.get_or_insert(selecting([equal("by", "us"), equal("name", &number.to_string())]));
    let held = Vec::from_iter((0..1000).map(ask));
    for result in &held {
        result.begin_read();
        result.end_read(Vec::new());
    }
    let met = |labels: &[(&str, &str)]| queries.0.lock().index.candidates_for(&object("a", 1, labels)).len();
    assert_eq!(met(&[("by", "us"), ("name", "500")]), 2);
    assert_eq!(met(&[("by", "others")]), 0);
}

#[test]
fn results_follow_any_changes_and_leave_nothing_behind() {
    let all_queries = || {
        let set = || ["x", "y"].map(str::to_owned).into();
        [
            Query::Name(Key::new("ns", "0")),
            selecting([]),
            selecting([equal("a", "x")]),
            selecting([equal("a", "x"), equal("b", "y")]),
            selecting([Expression::In("a".into(), set()), Expression::DoesNotExist("b".into())]),
            selecting([Expression::NotIn("a".into(), set())]),
            selecting([Expression::Exists("b".into())]),
        ]
    };
    let (queries, mut random) = (Arc::new(QueryCache::new(Quota::new(usize::MAX))), fastrand::Rng::with_seed(1));
    let held = all_queries().map(|query| queries.get_or_insert(query));
    let mut cluster = BTreeMap::<String, Object>::new();
    let mut reads = held.each_ref().map(|_| None);
    for revision in 1..3000 {
        let name = random.u8(..4).to_string();
        let labels = ["a", "b"].map(|key| Some((key, random.choice([Some("x"), Some("y"), Some("z"), None])??)));
        let changed = object(&name, revision, &Vec::from_iter(labels.into_iter().flatten()));
        let exists = random.u8(..4) > 0;
        cluster.remove(&name);
        cluster.extend(exists.then(|| (name, changed.clone())));
        match random.u8(..20) {
            0 => queries.restart("", Vec::new(), revision),
            _ => queries.changed(changed, exists),
        }
        for (result, read) in held.iter().zip(&mut reads) {
            let is_meant = |object: &&Object| match &result.query {
                Query::Name(key) => *key == object.key,
                labels => labels.matches(object),
            };
            let expected = Vec::from_iter(cluster.values().filter(is_meant).cloned());
            if let Some(cached) = result.cached() {
                assert_eq!(versions(&cached), versions(&Vec::from_iter(expected.into_iter().map(Arc::new))));
            } else if read.is_none() {
                result.begin_read();
                *read = Some(expected);
            } else if let Some(outdated) = read.take_if(|_| random.bool()) {
                result.end_read(outdated);
            }
        }
    }
    drop(held);
    let state = queries.0.lock();
    assert!(state.index.is_empty() && state.by_name.is_empty() && state.by_selector.is_empty());
}
