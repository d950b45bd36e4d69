//! What a controller finds when it starts, on three NATS servers. They stop the release, so they share a cluster of
//! their own and run one after another.

use e2e::{Cluster, Json, NatsCluster, Reply, Sink, Value, json};
use futures::StreamExt;

use crate::fixture::*;

#[tokio::test]
async fn positions_outlast_upgrades_restarts_and_elections() {
    let cluster = Cluster::start().await;
    let (nats, release) = tokio::join!(NatsCluster::start(&cluster), cluster.shared_release(CHART, json!({})));
    let fixture = async || {
        let t = Fixture::on(cluster.namespace().await, release.clone(), nats.client().await);
        t.stream_with("t", json!({"num_replicas": 3})).await;
        t
    };
    let (upgraded, moved, vanished, refusing) = (fixture().await, fixture().await, fixture().await, fixture().await);
    let (old_sink, sink) = (upgraded.sink("sink").await, vanished.sink("sink").await);
    let spec = |t: &Fixture, sink| json!({"sink": to(sink), "jetStream": {"stream": t.name()}});

    let closed = refusing.sink("sink").await;
    closed.reply(Reply::status(401).body("token expired"));
    refusing.ready_trigger("t", e2e::merged(spec(&refusing, &closed), json!({"onOutage": "Fail"}))).await;
    refusing.store("t", 0..3).await;
    vanished.ready_trigger("t", spec(&vanished, &sink)).await;
    vanished.store("t", 0..10).await;
    assert_eq!(vanished.consumers().await[0]["cluster"]["replicas"].items().len(), 2, "beside the leader");
    let audit = cluster.audit();
    elect(&vanished).await;
    vanished.store("t", 10..20).await;
    vanished.wait_saved_without_gap(20).await;
    assert_eq!(vanished.events("JetStreamRefused").await, [] as [Value; 0]);
    assert_eq!(vanished.events("JetStreamUnavailable").await, [] as [Value; 0]);
    assert!(audit.writes_in(&release.user().await, vanished.name()).len() <= 4);
    refusing.wait_not_ready(TRIGGER, "t", "TargetRefusing", "401 Unauthorized: \"token expired\"").await;

    scale(&upgraded, 0).await;
    store_as_the_first_release_did(&upgraded, spec(&upgraded, &old_sink)).await;
    // Its trigger leaves the stream before any controller has seen it, with the old default in its status.
    store_as_the_first_release_did(&moved, json!({"sink": to(&old_sink)})).await;
    vanished.delete_durable("SINK").await;
    vanished.store("t", 20..40).await;
    vanished.api(&format!("STREAM.PURGE.{}", vanished.name()), json!({"seq": 26})).await;
    sink.take();
    scale(&upgraded, 1).await;

    upgraded.wait_all(&old_sink, 5..20).await;
    upgraded.wait_saved_without_gap(20).await;
    assert_eq!(sorted(numbers(&old_sink)), Vec::from_iter(5..20));
    upgraded.remove("t").await;
    moved.wait_ready(TRIGGER, "t").await;
    for t in [&upgraded, &moved] {
        assert_eq!(t.consumers().await[0]["config"]["inactive_threshold"], 24 * 3600 * 1_000_000_000u64);
    }
    vanished.wait_all(&sink, 25..40).await;
    vanished.wait_gap("deleted events before they were read: 21 to 25 (up to 5 events)").await;
    assert_eq!(numbers(&sink), Vec::from_iter(25..40));
    refusing.wait_reason("t", "TargetRefusing").await;
    assert_eq!(refusing.events("TargetRefusing").await.len(), 1, "it was never Ready in between");

    a_stream_that_goes_with_its_servers_disk_is_read_from_its_start(&nats, &vanished, &sink).await;
}

/// The cluster makes such a stream again, empty and under its old date. That of `replicated` loses nothing.
async fn a_stream_that_goes_with_its_servers_disk_is_read_from_its_start(
    nats: &NatsCluster,
    replicated: &Fixture,
    other: &Sink,
) {
    let mut t = Fixture::on(replicated.cluster().namespace().await, replicated.release.clone(), nats.client().await);
    let sink = t.sink("sink").await;
    t.stream_with("t", json!({})).await;
    t.store("t", 1000..1020).await;
    t.ready_trigger("t", json!({"sink": to(&sink), "jetStream": {"stream": t.name(), "startSequence": 21}})).await;
    t.store("t", 0..1).await;
    t.wait_saved_without_gap(21).await;

    nats.servers.lose(nats.server_named(t.consumers().await[0]["cluster"]["leader"].text())).await;
    nats.servers.run_all().await;
    t.client = nats.client().await;
    for subject in [t.subject("t"), replicated.subject("t")] {
        t.eventually("the stream to be back", async || {
            let answer = t.client.request(subject.clone(), "40".into()).await.map_err(|error| error.to_string())?;
            let answer = String::from_utf8_lossy(&answer.payload).into_owned();
            if answer.contains("error") { Err(answer) } else { Ok(()) }
        })
        .await;
    }
    t.wait_all(&sink, 40..41).await;
    t.wait_for(TRIGGER, "t", |it| it.condition("NoGaps")["status"] == "False").await;
    replicated.wait_all(other, 25..41).await;
    assert_eq!(replicated.metric("t", "gaps_total", &[]).await, 1);
}

/// Has the durable choose another leader.
async fn elect(t: &Fixture) {
    let leader = async || t.consumers().await.first().map(|it| it["cluster"]["leader"].clone());
    let before = leader().await;
    t.api(&format!("CONSUMER.LEADER.STEPDOWN.{}.{}", t.name(), t.durable("SINK")), Value::Null).await;
    t.wait_until("a new leader", async || leader().await.is_some_and(|it| it.is_string() && Some(it) != before)).await;
}

async fn scale(t: &Fixture, replicas: usize) {
    let system = t.release.namespace();
    let deployment = system.list("deployments", "").await.remove(0);
    system.patch("deployment", deployment.name(), json!({"spec": {"replicas": replicas}})).await;
    system.wait_until("the pods", async || system.list("pods", "").await.len() == replicas).await;
}

/// A trigger's status and its durable, with 5 of 20 messages acknowledged and 5 more in flight.
async fn store_as_the_first_release_did(t: &Fixture, mut spec: Value) {
    let (stream, durable) = (t.name(), t.durable("SINK"));
    if spec["jetStream"].is_object() {
        spec["jetStream"]["ackWait"] = "PT5S".into();
    }
    t.trigger("t", spec).await;
    t.patch(TRIGGER, "t", json!({"metadata": {"finalizers": ["kubeless.io/natstrigger"]}})).await;
    let conditions = ["Connected", "Ready", "Subscribed", "TargetsResolved"]
        .map(|type_| json!({"type": type_, "status": "True", "lastTransitionTime": "2025-01-01T00:00:00Z"}));
    let status = json!({
        "observedGeneration": 1, "conditions": conditions, "functionCount": 0,
        "server": "nats://nats.nats-io.svc.cluster.local:4222",
        "durables": {"stream": stream, "deletionPolicy": "Delete"},
    });
    t.patch_status(TRIGGER, "t", status).await;
    let config = json!({
        "durable_name": durable, "ack_policy": "explicit", "metadata": {"weir.dev/trigger": format!("{stream}/t")},
        "deliver_policy": "new", "filter_subject": t.subject("t"), "ack_wait": 5_000_000_000u64,
        "max_ack_pending": 1000, "max_deliver": -1, "inactive_threshold": 0,
    });
    t.api(&format!("CONSUMER.CREATE.{stream}.{durable}"), json!({"stream_name": stream, "config": config})).await;
    for number in 0..20 {
        t.store("t", number..number + 1).await;
    }
    let inbox = t.client.new_inbox();
    let messages = t.client.subscribe(inbox.clone()).await.unwrap();
    let pull = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{durable}");
    t.client.publish_with_reply(pull, inbox, "10".into()).await.unwrap();
    for message in &messages.take(10).collect::<Vec<_>>().await[..5] {
        t.client.request(message.reply.clone().unwrap(), "+ACK".into()).await.unwrap();
    }
}
