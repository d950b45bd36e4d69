//! The backlog that the leader reports.

use e2e::json;

use crate::fixture::*;

#[tokio::test]
async fn the_backlog_has_what_jetstream_holds_for_a_sink_that_is_down() {
    let it = Fixture::new().await;
    let (sink, stream) = (it.sink("sink").await, it.stream_with(">", json!({"max_msgs": 500})).await);
    it.ready_trigger("t", json!({"jetStream": {"stream": stream}, "sink": {"uri": sink.url()}})).await;
    sink.down().await;
    it.store("t", 0..400).await;
    let (controller, labels) =
        (it.controller().await, [("namespace", it.name()), ("kind", "NATSTrigger"), ("name", "t")]);
    let wait = async |metric: &str, holds: fn(f64) -> bool| {
        it.ns.wait_metric(&controller, &format!("weir_backlog_{metric}"), &labels, holds).await
    };
    wait("events", |events| events == 400.0).await;
    wait("seconds", |seconds| (1.0..300.0).contains(&seconds)).await;
    wait("retention_ratio", |ratio| ratio == 0.8).await;
    wait("scalable_events", |events| events == 0.0).await;
    sink.up().await;
    wait("events", |events| events == 0.0).await;
    wait("seconds", |seconds| seconds == 0.0).await;
}
