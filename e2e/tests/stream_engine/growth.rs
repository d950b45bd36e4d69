//! More tasks, and more partitions of an input.

use std::collections::BTreeMap;

use e2e::json;
use kafka::rdkafka::producer::{FutureProducer, FutureRecord};
use streamprocessor_controller::wiring::variable;

use crate::{
    fixture::{Fixture, PATIENCE, TASKS, event, history, ids, key},
    processes::Function,
};

const KEYS: usize = 20;

#[tokio::test]
async fn state_timers_duplicates_and_order_outlast_growth() {
    let it = Fixture::new(&["in", "out", "state"]).await;
    Function::batched(&it.path("app"), |bundle| {
        let mut answer = history(bundle);
        answer["@timers"] = json!({"t": "2100-01-01T00:00:00Z"});
        Some(answer)
    });
    let for_all = |id: &'static str| (0..KEYS).map(move |key| (key.to_string(), event(id)));
    let engine = it.engine(["in", "out", "state"], &[]);
    it.send("in", for_all("a")).await;
    it.read("out", KEYS).await;
    engine.stop().await;

    // A backlog in the old partitions, with a duplicate, and then later events of the same keys in the new ones.
    it.send("in", (0..2000).map(|_| ("filler".to_owned(), event("f"))).chain(for_all("b"))).await;
    it.kafka.grow_topic(&it.name("in"), 2 * TASKS).await;
    it.grow("app", 2 * TASKS).await;
    let (producer, topic): (FutureProducer, _) = (it.kafka.client(&[("partitioner", "murmur2_random")]), it.name("in"));
    for (key, event) in for_all("a").chain(for_all("c")) {
        producer.send(FutureRecord::to(&topic).key(&key).payload(&event.to_string()), PATIENCE).await.unwrap();
    }
    let engines = [(); 2].map(|()| it.engine(["in", "out", "state"], &[(variable::REVISION, "next")]));

    let mut results: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let records = it.read("out", 3 * KEYS + 1).await;
    records.iter().zip(ids(&records)).for_each(|(record, id)| results.entry(key(record)).or_default().push(id));
    assert_eq!(results.remove("filler").unwrap(), ["f"]);
    assert_eq!(Vec::from_iter(results.into_values()), vec![["a", "ab", "abc"]; KEYS]);
    for engine in &engines {
        engine.metric("tasks", &[], |tasks| tasks == f64::from(TASKS)).await;
    }
    let timers = async || {
        let count = async |index: usize| engines[index].metric("timers", &[], |_| true).await;
        count(0).await + count(1).await == (KEYS + 1) as f64
    };
    it.ns.wait_until("a timer for each key", timers).await;
}
