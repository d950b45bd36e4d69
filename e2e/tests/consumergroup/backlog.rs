//! The backlog that the controller reports, with and without a member.

use e2e::{Reply, Value, json};
use kafka::rdkafka::producer::FutureRecord;

use crate::fixture::*;

async fn wait_backlog(it: &Fixture, metric: &str, holds: impl Fn(f64) -> bool) {
    let labels = [("namespace", it.ns.name()), ("kind", "KafkaSource"), ("name", "a")];
    it.ns.wait_metric(&it.release.pods().await[0], &format!("weir_backlog_{metric}"), &labels, holds).await;
}

#[tokio::test]
async fn the_backlog_is_what_is_unfinished_also_while_paused() {
    let it = Fixture::shared(1).await;
    let topic = format!("{}-old", it.topic);
    it.kafka.create_topic_with(&topic, 1, &[("retention.ms", "14400000")]).await;
    let hour_ago = jiff::Timestamp::now().as_millisecond() - 3_600_000;
    for number in 0..100 {
        let key = if number % 10 == 0 { "bad" } else { "good" };
        let record = FutureRecord::to(&topic).key(key).payload("0").timestamp(hour_ago + number);
        it.producer.send(record, PATIENCE).await.unwrap();
    }
    it.sink.reply_with(|request| Reply::status(if request.header("ce-key") == "bad" { 422 } else { 202 }));
    let source = |paused: &str| {
        merged(
            annotations(json!({"weir.dev/ordering": "key", "weir.dev/paused": paused})),
            json!({"spec": {"topics": [topic]}}),
        )
    };
    it.apply("a", source("true")).await;
    wait_backlog(&it, "events", |events| events == 100.0).await;
    wait_backlog(&it, "seconds", |seconds| (3450.0..4000.0).contains(&seconds)).await;
    wait_backlog(&it, "delay_seconds", |seconds| seconds == 0.0).await;
    wait_backlog(&it, "retention_ratio", |ratio| (0.23..0.28).contains(&ratio)).await;
    let (controller, path) = (&it.release.pods().await[0], format!("/scale/{}/KafkaSource/a", it.ns.name()));
    let signal = async || controller.get("metrics", &path).await.parse::<Value>().unwrap();
    assert_eq!(signal().await, json!({"events": 100, "scalableEvents": 0, "replicas": 0}));

    // The offset stays at 0, behind the stuck key's first record.
    it.apply("a", source("false")).await;
    wait_backlog(&it, "events", |events| events == 10.0).await;
    wait_backlog(&it, "delay_seconds", |seconds| seconds > 3000.0).await;
    wait_backlog(&it, "scalable_events", |events| events == 0.0).await;
    assert_eq!(signal().await, json!({"events": 10, "scalableEvents": 1, "replicas": 1}));

    it.remove("a").await;
    it.ns.wait_until("no signal", async || controller.try_get("metrics", &path).await.unwrap().status() == 503).await;
}
