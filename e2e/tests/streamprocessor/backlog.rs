//! The backlog that the controller reports, with and without an engine.

use e2e::{Kafka, Value, json};

use crate::fixture::*;

#[tokio::test]
async fn the_backlog_has_unread_and_stored_events_also_at_zero_replicas() {
    let it = Fixture::shared().await;
    let (left, right) = (it.stream("left").await, it.stream("right").await);
    let inputs = json!([{"name": left, "parameterName": "left"}, {"name": right, "parameterName": "right"}]);
    let spec = |replicas: u8| json!({"replicas": replicas, "input": inputs, "container": {"image": "weir.invalid/example-total"}});
    it.apply("StreamProcessor", "p", spec(0)).await;
    let events = (0..30).map(|id| (id % 2, event(&id.to_string(), json!({})).to_string()));
    Kafka::produce(&it.kafka.client(&[]), &left, events).await;

    let (controller, path) = (&it.release.pods().await[0], format!("/scale/{}/StreamProcessor/p", it.ns.name()));
    let wait_signal = async |expected: Value| {
        let read = async || match controller.try_get("metrics", &path).await?.into_body() {
            body if body.parse::<Value>().is_ok_and(|signal| signal == expected) => Ok(()),
            other => Err(other),
        };
        it.ns.eventually("the signal", read).await;
    };
    wait_signal(json!({"events": 30, "scalableEvents": 1, "replicas": 1})).await;
    // Once they are read, they wait for their partners, which takes no engine.
    it.apply("StreamProcessor", "p", spec(1)).await;
    wait_signal(json!({"events": 30, "scalableEvents": 0, "replicas": 0})).await;
    let labels = [("namespace", it.ns.name()), ("kind", "StreamProcessor"), ("name", "p")];
    it.ns.wait_metric(controller, "weir_backlog_seconds", &labels, |seconds| (1.0..600.0).contains(&seconds)).await;
    it.ns.wait_metric(controller, "weir_backlog_delay_seconds", &labels, |seconds| seconds == 0.0).await;
    it.ns.remove(PROCESSOR, "p").await;
}
