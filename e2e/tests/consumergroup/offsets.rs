//! Initial offsets, pausing, replays, and what a deletion does to a group's offsets.

use std::time::Duration;

use e2e::{Json, Kafka, Listener, Reply, Value, json};
use kafka::rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer, StreamConsumer},
    producer::FutureRecord,
};

use crate::fixture::*;

#[tokio::test]
async fn latest_applies_once_to_each_topic() {
    let it = Fixture::shared(1).await;
    let [added, later] = ["added", "later"].map(|name| format!("{}-{name}", it.topic));
    it.kafka.create_topic(&added, 1).await;
    for topic in [&it.topic, &added] {
        Kafka::produce(&it.producer, topic, [(0, "-1")]).await;
    }
    let spec = |topics: Value, consumers: u32| json!({"spec": {"initialOffset": "latest", "topics": topics, "consumers": consumers}});
    it.ready("a", spec(json!([it.topic]), 0)).await;

    // What a new partition gets while nothing reads it is not skipped, not even by another initialization.
    it.kafka.grow_topic(&it.topic, 2).await;
    Kafka::produce(&it.kafka.client(&[]), &it.topic, [(1, "0")]).await;
    it.ready("a", spec(json!([it.topic]), 1)).await;
    it.receive_exactly(0..1).await;

    it.apply("a", spec(json!([it.topic, added, later]), 1)).await;
    it.not_ready("a", "ConsumerBinding", &format!("topic {later} does not exist")).await;
    it.kafka.create_topic(&later, 1).await;
    Kafka::produce(&it.producer, &later, [(0, "1")]).await;
    it.receive_exactly(1..2).await;
    Kafka::produce(&it.producer, &added, [(0, "2")]).await;
    it.receive_exactly(2..3).await;
    it.ns.wait_ready(SOURCE, "a").await;
}

#[tokio::test]
async fn a_pause_drains_and_keeps_the_position() {
    let it = Fixture::shared(3).await;
    it.sink.reply(Reply::status(202).after(Duration::from_millis(10)));
    it.ready("a", json!({})).await;
    let load = it.load(0);
    it.flowing().await;
    it.apply("a", annotations(json!({"weir.dev/paused": "true"}))).await;
    let paused = it.ns.wait_for(SOURCE, "a", |source| source.condition("Ready")["reason"] == "Paused").await;
    assert_eq!((&paused.condition("Paused")["status"], &paused["spec"]["consumers"]), (&json!("True"), &json!(1)));
    assert_eq!(it.kafka.members(&it.group_id("a")).await, [""; 0]);
    assert_eq!(it.committed("a").await, it.sink.count() as i64);
    it.apply("a", json!({})).await;
    it.flowing().await;
    it.receive_exactly(0..load.stop().await).await;
}

#[tokio::test]
async fn a_request_that_outlasts_the_drain_is_given_up_and_made_again() {
    let it = Fixture::shared(1).await;
    it.sink.reply_with(|request| if number(request) == 1 { Reply::hang() } else { Reply::status(202) });
    let patient = json!({"spec": {"delivery": {"timeout": "PT10M"}}});
    it.ready("a", patient.clone()).await;
    it.produce(0..3).await;
    it.receive_exactly(0..2).await;
    it.apply("a", merged(patient, annotations(json!({"weir.dev/paused": "true"})))).await;
    let ns = it.ns.within(Duration::from_secs(120));
    ns.wait_for(SOURCE, "a", |source| source.condition("Ready")["reason"] == "Paused").await;
    assert_eq!(it.committed("a").await, 1);

    it.sink.reply(Reply::status(202));
    it.apply("a", json!({})).await;
    it.receive_exactly(1..3).await;
}

#[tokio::test]
async fn a_replay_runs_once_for_each_id_and_records_where_the_group_was() {
    let it = Fixture::shared(2).await;
    let now = jiff::Timestamp::now() - Duration::from_secs(60);
    for n in 0..6 {
        let value = n.to_string();
        let record = FutureRecord::<(), _>::to(&it.topic).partition(n % 2).payload(&value);
        it.producer.send(record.timestamp(now.as_millisecond() + i64::from(n)), Duration::ZERO).await.unwrap();
    }
    it.ready("a", json!({})).await;
    it.receive_exactly(0..6).await;
    let replay = async |id: &str, to: &str, paused: bool| {
        let request =
            json!({"weir.dev/replay-id": id, "weir.dev/replay-to": to, "weir.dev/paused": paused.to_string()});
        it.apply("a", annotations(request)).await;
        let done = |source: &Value| {
            source.condition("Replayed")["message"] == format!("request {id} is done")
                && source.condition("Ready")["status"] == "True"
                && source.condition("Paused").is_null() != paused
        };
        it.ns.wait_for(SOURCE, "a", done).await["status"]["annotations"]["weir.dev/replay"]
            .text()
            .parse::<Value>()
            .unwrap()
    };
    assert_eq!(replay("1", "earliest", false).await["from"], json!({&it.topic: {"0": 3, "1": 3}}));
    it.receive_exactly(0..6).await;
    let time = (now + Duration::from_millis(5)).to_string();
    assert_eq!(replay("2", &time, false).await["to"], json!({&it.topic: {"0": 3, "1": 2}}));
    it.receive_exactly(5..6).await;

    replay("1", "earliest", true).await;
    assert_eq!(it.committed("a").await, 6);
    it.produce(6..8).await;
    replay("3", "latest", false).await;
    it.produce(8..10).await;
    it.receive_exactly(8..10).await;

    // A group that is made again does not skip to the end once more.
    replay("3", "latest", true).await;
    it.produce(10..12).await;
    let group = it.ns.get(GROUP, &it.group_of("a").await).await;
    it.ns.delete(GROUP, group.name()).await;
    it.ns.wait_replaced(GROUP, &group).await;
    it.ns.patch(SOURCE, "a", annotations(json!({"weir.dev/paused": "false"}))).await;
    it.receive_exactly(10..12).await;
}

#[tokio::test]
async fn a_source_that_is_applied_again_goes_on_where_it_stopped() {
    let it = Fixture::shared(1).await;
    it.produce(0..8).await;
    // As format 1 left a source in mid-flight: a group from its UID, whose commit notes that 3 and 4 are finished.
    let from_uid = "knative-kafka-source-0a1b2c3d-1111-2222-3333-444444444444";
    let mut commit = TopicPartitionList::new();
    commit.add_partition_offset(&it.topic, 0, Offset::Offset(2)).unwrap();
    commit.elements()[0].set_metadata("weir:2,1,2");
    it.kafka.client::<BaseConsumer>(&[("group.id", from_uid)]).commit(&commit, CommitMode::Sync).unwrap();
    let source = |group: Value| json!({"spec": {"consumerGroup": group, "initialOffset": null}});
    it.ready("a", source(json!(from_uid))).await;
    assert_eq!(it.receive(7..8).await, [2, 5, 6, 7]);

    for numbers in [8..20, 20..30] {
        it.ns.remove(SOURCE, "a").await;
        it.ns.wait_until("the members to leave", async || it.ns.list("consumers", "").await.is_empty()).await;
        it.produce(numbers.clone()).await;
        it.ready("a", source(Value::Null)).await;
        it.receive_exactly(numbers).await;
    }
}

#[tokio::test]
async fn a_deletion_takes_offsets_only_on_request_and_if_nobody_needs_them() {
    let it = Fixture::shared(1).await;
    it.produce(0..1).await;
    let delete = annotations(json!({"weir.dev/deletion-policy": "delete"}));
    let idle = |change| merged(json!({"spec": {"consumers": 0, "initialOffset": "latest"}}), change);
    let generated = it.ready("generated", idle(merged(delete.clone(), json!({"spec": {"consumerGroup": ""}})))).await;
    let generated = generated["spec"]["consumerGroup"].text();
    it.ready("named", idle(json!({}))).await;
    it.ready("claimant", idle(merged(delete.clone(), json!({"spec": {"consumerGroup": it.group_id("named")}})))).await;

    // The source makes its group again, so the offsets must stay.
    let group = it.ns.get(GROUP, &it.group_of("generated").await).await;
    it.ns.delete(GROUP, group.name()).await;
    it.produce(1..2).await;
    it.ns.wait_replaced(GROUP, &group).await;
    it.ns.wait_ready(GROUP, group.name()).await;
    assert_eq!(it.kafka.committed(generated, &it.topic, 1).await[&0], 1);

    for source in ["generated", "claimant", "named"] {
        it.remove(source).await;
    }
    assert!(it.kafka.committed(generated, &it.topic, 1).await.is_empty());
    assert_eq!(it.committed("named").await, 1);

    let name = it.ready("named", idle(delete)).await.uid().to_owned();
    let stranger: StreamConsumer = it.kafka.client(&[("group.id", &it.group_id("named"))]);
    stranger.subscribe(&[&it.topic]).unwrap();
    stranger.recv().await.unwrap();
    it.ns.delete(SOURCE, "named").await;
    it.ns.wait_not_ready(GROUP, &name, "DeleteConsumerGroupOffset", "still has members").await;
    it.not_ready("named", "DeleteConsumerGroupOffset", "still has members").await;
    drop(stranger);
    it.ns.wait_gone(GROUP, &name).await;
    assert_eq!(it.committed("named").await, 0);
}

#[tokio::test]
async fn a_source_that_deletes_its_offsets_starts_anew_however_soon_it_is_applied_again() {
    let it = Fixture::shared(1).await;
    it.produce(0..3).await;
    for _ in 0..2 {
        it.apply("a", annotations(json!({"weir.dev/deletion-policy": "delete"}))).await;
        it.receive_exactly(0..3).await;
        it.wait_committed("a", 3).await;
        it.ns.remove(SOURCE, "a").await;
    }
}

#[tokio::test]
async fn a_deletion_policy_that_is_withdrawn_at_the_last_moment_deletes_nothing() {
    let it = Fixture::shared(1).await;
    it.produce(0..1).await;
    let idle = json!({"spec": {"consumers": 0, "initialOffset": "latest"}});
    it.ready("a", merged(idle.clone(), annotations(json!({"weir.dev/deletion-policy": "delete"})))).await;
    // The bad annotation keeps the edit from reaching the group before the deletion does.
    it.apply("a", merged(idle, annotations(json!({"weir.dev/paused": "soon"})))).await;
    it.not_ready("a", "InvalidSpec", "weir.dev/paused").await;
    let group = it.ns.get(GROUP, &it.group_of("a").await).await;
    assert_eq!(group["metadata"]["annotations"]["weir.dev/deletion-policy"], "delete");
    it.remove("a").await;
    assert_eq!(it.committed("a").await, 1);
}

#[tokio::test]
async fn the_offsets_of_a_trigger_or_a_channel_go_only_with_it() {
    let it = Fixture::shared(1).await;
    let server = it.kafka.server(Listener::Plain);
    for (api_version, kind) in
        [("eventing.knative.dev/v1", "Trigger"), ("messaging.knative.dev/v1beta1", "KafkaChannel")]
    {
        let name = &kind.to_lowercase();
        // The finalizer keeps the garbage collector from deleting the group before the test does.
        let owner =
            foreign(&it.ns, api_version, kind, json!({"name": "o", "finalizers": ["test.weir.dev/stay"]})).await;
        let delete = json!({"weir.dev/deletion-policy": "delete"});
        let owned = json!({"metadata": {"ownerReferences": controlled_by(&owner), "annotations": delete}});
        it.kafka.commit(&it.group_id(name), &it.topic, 0, 7).await;
        for (owner_goes, left) in [(false, 7), (true, 0)] {
            it.ns.apply_json(&group(name, &server, &it.topic, &it.sink.url(), owned.clone())).await;
            it.ns.wait_not_ready(GROUP, name, "Schedule", "its pool is off").await;
            if owner_goes {
                it.ns.delete(name, "o").await;
            }
            it.ns.remove(GROUP, name).await;
            assert_eq!(it.committed(name).await, left, "{kind}");
        }
    }
}

#[tokio::test]
async fn an_unreachable_cluster_delays_no_other_group_and_no_deletion_for_ever() {
    let it = Fixture::shared(1).await;
    let lost = json!({"spec": {"bootstrapServers": ["127.0.0.1:1"], "initialOffset": "latest", "consumerGroup": null}});
    let lost = merged(lost, annotations(json!({"weir.dev/deletion-policy": "delete"})));
    // More than the controller runs passes at a time.
    let names = Vec::from_iter((0..20).map(|index| format!("lost-{index}")));
    for name in &names {
        it.apply(name, lost.clone()).await;
    }
    it.ready("a", json!({"spec": {"initialOffset": "latest"}})).await;
    it.not_ready("lost-0", "InitializeOffset", "Connection refused").await;
    for name in &names {
        it.ns.delete(SOURCE, name).await;
    }
    it.ns.wait_until("the groups to go", async || it.ns.list(GROUP, "").await.len() == 1).await;
    it.ns.wait_event("KafkaGroupLeft", "").await;
}
