//! What the first release stored in Kafka, byte for byte, with work in flight.

use e2e::{Value, json};
use kafka::rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
    producer::FutureRecord,
};

use crate::{
    fixture::{Fixture, PATIENCE, TASKS, event, ids},
    processes::Function,
    protocol::concatenate,
};

/// The one that owns the key `k`.
const TASK: i32 = 2;

async fn write(it: &Fixture, topic: &str, key: &[u8], value: &[&[u8]]) {
    let (topic, value) = (it.name(topic), value.concat());
    it.producer.send(FutureRecord::to(&topic).partition(TASK).key(key).payload(&value), PATIENCE).await.unwrap();
}

/// A join of `a` and `b` with state. `a1` waits in the changelog, `a2` was passed over in the repartition topic
/// behind `b0`, which is taken, and `a3` and `b1` have not been read from there. `b2` is unread in its input.
async fn stored() -> Fixture {
    let it = Fixture::new(&["a", "b", "out", "state"]).await;
    let [a, b] = ["a", "b"].map(|topic| [&[it.name(topic).len() as u8], it.name(topic).as_bytes()].concat());
    let json = |id: &str| event(id).to_string().into_bytes();
    for (topic, id) in [("a", "read"), ("b", "read"), ("b", "b2")] {
        write(&it, topic, b"k", &[&json(id)]).await;
    }
    for (stream, id) in [(&a, "a1"), (&a, "a2"), (&b, "b0"), (&a, "a3"), (&b, "b1")] {
        write(&it, "app__repartition", b"k", &[b"\x01e", stream, &json(id)]).await;
    }
    write(&it, "app__changelog", b"\x01s\0\x01k", &[&json("s")]).await;
    let waiting = [b"\x01e\0\x01k", &*a, &7u64.to_be_bytes()].concat();
    write(&it, "app__changelog", &waiting, &[&1000u64.to_be_bytes(), &json("a1")]).await;
    write(&it, "app__changelog", b"\x01b", &[&3u64.to_be_bytes(), &a, &1u64.to_be_bytes()]).await;
    it
}

#[tokio::test]
async fn format_1_opens_whole() {
    let (it, mut offsets) = (stored().await, TopicPartitionList::new());
    for topic in ["a", "b"] {
        offsets.add_partition_offset(&it.name(topic), TASK, Offset::Offset(1)).unwrap();
    }
    for task in 0..TASKS {
        let (offset, end) = if task == TASK { (1, 3) } else { (0, 0) };
        let mut entry = offsets.add_partition(&it.name("app__repartition"), task);
        entry.set_offset(Offset::Offset(offset)).unwrap();
        entry.set_metadata(format!("weir:1:{TASKS}:{end}"));
    }
    let consumer: BaseConsumer = it.kafka.client(&[("group.id", &it.name("app"))]);
    it.ns.eventually("the commit", async || consumer.commit(&offsets, CommitMode::Sync)).await;

    Function::start(&it.path("app"), async |bundle: Value| {
        let result = concatenate(bundle).await.0["out"].take();
        json!({"out": result, "state": result}).to_string()
    });
    let engine = it.engine(["a,b", "out", "state"], &[]);
    it.read("out", 2).await;
    it.send("b", [("k", event("b3"))]).await;
    // The order between an input and the repartition topic is not defined.
    let last = ids(&it.read("out", 3).await).pop().unwrap();
    assert!(["a3+b3+a2+b2+a1+b1+s", "a3+b3+a2+b1+a1+b2+s"].contains(&&*last), "{last}");
    engine.metric("waiting_events", &[], |events| events == 0.0).await;
}

#[tokio::test]
async fn equal_outputs_of_the_first_release_each_count() {
    let it = Fixture::new(&["in", "out"]).await;
    it.send("in", vec![("k", event("old")); 2]).await;
    // It had read nothing of their partition, and so has no offset there.
    it.kafka.commit(&it.name("app"), &it.name("in"), 0, 0).await;
    Function::start(&it.path("app"), concatenate);
    let _engine = it.engine(["in", "out", ""], &[]);
    it.read("out", 2).await;
    it.send("in", ["new", "new", "last"].map(|id| ("k", event(id)))).await;
    assert_eq!(ids(&it.read("out", 4).await), ["old", "old", "new", "last"]);
}

#[tokio::test]
async fn its_state_is_refused_without_the_groups_offsets() {
    let it = stored().await;
    Function::start(&it.path("app"), concatenate);
    it.engine(["a,b", "out", "state"], &[]).fails_with("so events would count twice").await;
}
