//! The dead-letter topic: what goes there and what does not, and its redrive.

use std::collections::BTreeMap;

use e2e::{Json, Received, Reply, Value, json};
use kafka::rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
};

use crate::fixture::*;

/// The first `count` records of a topic with one partition: each one's key, value and headers.
async fn read(it: &Fixture, topic: &str, count: usize) -> Vec<Value> {
    let (consumer, mut list) = (it.kafka.client::<StreamConsumer>(&[("group.id", "test")]), TopicPartitionList::new());
    list.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
    consumer.assign(&list).unwrap();
    let (text, mut records) = (|bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned(), Vec::new());
    while records.len() < count {
        let message = tokio::time::timeout(PATIENCE, consumer.recv()).await.unwrap().unwrap();
        let headers = BTreeMap::from_iter(kafka::headers(&message).map(|(name, value)| (name, text(value))));
        records.push(json!({"key": message.key().map(text), "value": message.payload().map(text), "headers": headers}));
    }
    records
}

async fn wait_message(it: &Fixture, name: &str, condition: &str, end: &str) {
    it.ns.wait_for(SOURCE, name, |source| source.condition(condition)["message"].text().ends_with(end)).await;
}

#[tokio::test]
async fn an_outage_costs_nothing_and_a_bad_record_waits_until_kafka_has_its_dead_letter() {
    let it = Fixture::shared(2).await;
    let topic = format!("{}-dead", it.topic);
    let with = |options: Value| {
        let options = merged(json!({"weir.dev/dead-letter-topic": topic}), options);
        merged(annotations(options), json!({"spec": {"delivery": {"retry": 0}}}))
    };
    it.sink.reply(Reply::status(503).body("starting"));
    it.produce(0..10).await;
    it.apply("a", with(json!({}))).await;
    let message = it.not_ready("a", "SinkUnavailable", r#"503 Service Unavailable: "starting""#).await;
    assert!(message.contains("weir.dev/on-outage=fail"), "{message}");
    it.wait_metric("a", "weir_kafka_sink_outage", &[], |outage| outage == 1.0).await;
    wait_message(&it, "a", "DeadLetterTopic", "does not exist: create it").await;

    let accepted = it.track_accepted(|request| Reply::status(if number(request) >= 10 { 422 } else { 202 }).body("no"));
    it.wait_committed("a", 10).await;
    assert_eq!(it.by_partition(accepted.all()), it.by_partition(0..10));
    it.produce_with([(0, "k".into(), "10".into())], &[("mine", "kept"), ("weir-dead-letter-cause", "replaced")]).await;
    it.not_ready("a", "Stalled", "Kafka did not take the dead letter").await;
    assert_eq!(it.committed("a").await, 10);
    it.kafka.create_topic_with(&topic, 1, &[("max.message.bytes", "2000")]).await;
    it.wait_committed("a", 11).await;
    let letter = read(&it, &topic, 1).await.remove(0);
    let header = |name: &str| letter["headers"][format!("weir-dead-letter-{name}")].text();
    assert_eq!([letter["key"].text(), letter["value"].text(), letter["headers"]["mine"].text()], ["k", "10", "kept"]);
    let owner = format!("KafkaSource/{}/a", it.ns.name());
    assert_eq!(["owner", "topic", "partition", "offset", "status"].map(header), [&*owner, &it.topic, "0", "5", "422"]);
    assert!(header("cause").ends_with(r#""no""#), "{letter}");
    wait_message(&it, "a", "DeadLetterTopic", ": 1").await;

    // Those who want a fallback get one.
    it.sink.reply(Reply::status(503));
    it.apply("a", with(json!({"weir.dev/on-outage": "fail"}))).await;
    it.produce(11..15).await;
    it.wait_metric("a", "weir_kafka_dead_letters", &[], |count| count == 5.0).await;
    it.produce_keyed([(0, String::new(), String::from_iter((0..4000).map(|_| fastrand::alphanumeric())))]).await;
    it.not_ready("a", "Stalled", "raise its max.message.bytes").await;
}

#[tokio::test]
async fn a_redrive_sends_each_of_its_own_dead_letters_once_across_a_restart() {
    let it = Fixture::shared(1).await;
    let (topic, other) = (format!("{}-dead", it.topic), it.ns.sink("other").await);
    it.kafka.create_topic(&topic, 2).await;
    let with = |options: Value| annotations(merged(json!({"weir.dev/dead-letter-topic": topic}), options));
    it.sink.reply(Reply::status(400));
    other.reply(Reply::status(400));
    it.produce_keyed((0..40).map(|n| (0, format!("k{}", n % 2), n.to_string()))).await;
    it.apply("a", with(json!({}))).await;
    it.apply("b", merged(with(json!({})), json!({"spec": {"sink": {"ref": {"name": "other"}}}}))).await;
    tokio::join!(it.wait_committed("a", 40), it.wait_committed("b", 40));
    let identity = |request: &Received| {
        let attributes = request.headers.iter().filter(|(name, _)| name.as_str().starts_with("ce-"));
        (number(request), BTreeMap::from_iter(attributes.map(|(name, value)| (name.to_string(), value.clone()))))
    };
    let originals = BTreeMap::from_iter(it.sink.take().iter().map(identity));

    let accepted = it.track_accepted(|request| Reply::status(if number(request) == 4 { 400 } else { 202 }));
    let first =
        json!({"weir.dev/redrive-id": "1", "weir.dev/redrive-filter": "key = 'k0'", "weir.dev/redrive-rate": "5"});
    it.apply("a", with(first.clone())).await;
    accepted.wait_count(&it, 3).await;
    it.apply("a", with(merged(first.clone(), json!({"weir.dev/paused": "true"})))).await;
    it.ns.wait_condition(SOURCE, "a", "Paused", "True").await;
    it.apply("a", with(merged(first.clone(), json!({"weir.dev/redrive-rate": null})))).await;
    wait_message(&it, "a", "Redriven", "request 1 is done").await;
    assert_eq!(accepted.all(), Vec::from_iter((0..40).step_by(2).filter(|n| *n != 4)));
    wait_message(&it, "a", "DeadLetterTopic", ": 21").await;

    // The next has what the filter left out and what failed again, and nothing else.
    let accepted = it.track_accepted(|_| Reply::status(202));
    it.apply("a", with(json!({"weir.dev/redrive-id": "2"}))).await;
    wait_message(&it, "a", "Redriven", "request 2 is done").await;
    let (failed, left_out): (Vec<_>, Vec<_>) = accepted.all().into_iter().partition(|n| n % 2 == 0);
    assert_eq!((failed, left_out), (vec![4], Vec::from_iter((1..40).step_by(2))));
    assert!(it.sink.take().iter().map(identity).all(|(n, attributes)| originals[&n] == attributes));
    wait_message(&it, "a", "DeadLetterTopic", ": 0").await;
    it.apply("a", with(first)).await;
    wait_message(&it, "a", "Redriven", "request 1 is done").await;
    assert_eq!((it.sink.count(), other.count(), it.committed("a").await), (0, 40, 40));

    it.apply("b", annotations(json!({"weir.dev/dead-letter-topic": format!("closed.{topic}")}))).await;
    it.not_ready("b", "TopicNotAllowed", "closed.").await;
}
