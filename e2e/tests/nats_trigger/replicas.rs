//! Several replicas, signals, and an API server that is away. They disturb the whole release, so they share a
//! cluster of their own and run one after another.

use std::time::Duration;

use e2e::{Cluster, Json, Nats, Pod, Reply, Signal, json, metric};

use crate::{fixture::*, keys::Accepted};

#[tokio::test]
async fn replicas_share_the_work_and_ride_out_faults() {
    let cluster = Cluster::start().await;
    let nats = cluster.namespace_named("nats").await.nats("nats", JETSTREAM).await;
    let values = json!({"nats": {"url": nats.url()}, "replicas": 2, "functionCrd": {"install": true}});
    let release = cluster.shared_release(CHART, values).await;
    let fixture = async || Fixture::on(cluster.namespace().await, release.clone(), nats.client().await);

    every_replica_delivers_and_only_the_leader_writes_status(fixture().await, &nats).await;
    sigterm_loses_and_repeats_nothing(fixture().await, &nats).await;
    a_slow_drain_does_not_keep_the_lease(fixture().await, &nats).await;
    sigkill_loses_nothing_that_is_in_a_stream(fixture().await).await;
    order_and_a_redrive_outlast_a_handover_and_a_crash(fixture().await).await;
    deliveries_go_on_while_the_api_server_is_away(fixture().await, &nats).await;
}

async fn sample(pod: &Pod, name: &str, labels: &[(&str, &str)]) -> f64 {
    metric(&pod.metrics().await, name, labels).unwrap_or(0.0)
}

/// The leader, and its identity in the Lease.
async fn leader(t: &Fixture) -> (Pod, String) {
    let system = t.release.namespace();
    let lease = system.wait_for("lease", CHART, |lease| lease["spec"]["holderIdentity"] != "").await;
    let holder = lease["spec"]["holderIdentity"].text();
    (system.pod(holder.split('_').next().unwrap()), holder.to_owned())
}

async fn wait_pulls(t: &Fixture, count: u64) {
    t.eventually("pull requests", async || {
        t.consumers().await.into_iter().find(|it| it["num_waiting"] != count).map_or(Ok(()), Err)
    })
    .await;
}

async fn every_replica_delivers_and_only_the_leader_writes_status(t: Fixture, nats: &Nats) {
    let stream = t.stream().await;
    let (core, stored, strict) = (t.sink("core").await, t.sink("stored").await, t.sink("strict").await);
    core.reply(Reply::status(400));
    stored.reply(Reply::status(200).after(Duration::from_millis(5)));
    t.ready_trigger("core", json!({"topic": "t", "sink": to(&core)})).await;
    t.ready_trigger(
        "stored",
        json!({"topic": "t", "sink": to(&stored), "concurrency": 2, "jetStream": {"stream": stream}}),
    )
    .await;
    let one_at_a_time = json!({"stream": stream, "maxAckPending": 1});
    t.ready_trigger("strict", json!({"topic": "t", "sink": to(&strict), "jetStream": one_at_a_time})).await;
    t.wait_groups(nats, &[t.group("core", "SINK", "t"), t.group("core", "SINK", "t")]).await;
    wait_pulls(&t, 2).await;

    t.publish_numbers("t", 0..300).await;
    for sink in [&core, &stored, &strict] {
        sink.wait_count(300).await;
    }
    t.wait_acknowledged().await;
    for received in [sorted(numbers(&core)), sorted(numbers(&stored)), numbers(&strict)] {
        assert_eq!(received, Vec::from_iter(0..300));
    }
    let mut writers = 0;
    for pod in t.release.pods().await {
        for trigger in ["core", "stored"] {
            assert!(sample(&pod, "weir_nats_messages_received_total", &[("trigger", trigger)]).await > 0.0);
        }
        let from_pod = async || {
            let events = t.events("DeliveryFailed").await;
            events.into_iter().find(|event| event["reportingInstance"] == pod.name()).ok_or("none")
        };
        t.eventually("an Event from each replica", from_pod).await;
        let writes = sample(&pod, "weir_api_requests_total", &[("verb", "patch"), ("resource", "natstriggers")]).await;
        writers += usize::from(writes > 0.0);
    }
    assert_eq!(writers, 1);
}

async fn sigterm_loses_and_repeats_nothing(t: Fixture, nats: &Nats) {
    let (core, stored) = (t.sink("core").await, t.sink("stored").await);
    for sink in [&core, &stored] {
        sink.reply(Reply::status(200).after(Duration::from_secs(1)));
    }
    t.ready_trigger("core", json!({"topic": "t", "sink": to(&core)})).await;
    t.ready_trigger("stored", json!({"topic": "t", "sink": to(&stored), "jetStream": {"stream": t.stream().await}}))
        .await;
    t.wait_groups(nats, &[t.group("core", "SINK", "t"), t.group("core", "SINK", "t")]).await;

    let (audit, user) = (t.cluster().audit(), t.release.user().await);
    let victim = t.controller().await;
    t.publish_numbers("t", 0..400).await;
    let mut sent = 400;
    t.ns.wait_metric(&victim, "weir_nats_messages_waiting", &[("trigger", "core")], |waiting| waiting > 0.0).await;
    victim.signal(Signal::TERM);
    for sink in [&core, &stored] {
        sink.reply(Reply::status(200).after(Duration::from_millis(5)));
    }
    // Messages keep coming while the replica unsubscribes.
    for _ in 0..200 {
        t.publish_numbers("t", sent..sent + 1).await;
        sent += 1;
    }
    for sink in [&core, &stored] {
        t.wait_all(sink, 0..sent).await;
    }
    t.wait_acknowledged().await;
    assert_eq!([core.count(), stored.count()], [sent; 2]);
    t.wait_groups(nats, &[t.group("core", "SINK", "t"), t.group("core", "SINK", "t")]).await;
    assert!(!victim.logs().contains("out of time"));
    let mut writes = audit.writes_in(&user, t.name());
    writes.retain(|write| (&*write.resource, &*write.name) != ("natstriggers/status", "stored"));
    assert_eq!(writes, [], "a restart needs no write, and only a durable's position has moved");
}

async fn a_slow_drain_does_not_keep_the_lease(t: Fixture, nats: &Nats) {
    let sink = t.sink("sink").await;
    sink.reply(Reply::hang());
    t.ready_trigger("t", json!({"sink": to(&sink), "concurrency": 1})).await;
    t.wait_groups(nats, &[t.group("t", "SINK", "t"), t.group("t", "SINK", "t")]).await;
    t.publish_numbers("t", 0..100).await;
    sink.wait_count(2).await;

    let (leader, holder) = leader(&t).await;
    let process = leader.pid();
    leader.signal(Signal::TERM);
    t.release.namespace().wait_for("lease", CHART, |lease| lease["spec"]["holderIdentity"] != holder).await;
    assert_eq!(leader.try_get("metrics", "/readyz").await.unwrap().status(), 503);
    assert_eq!(leader.pid(), process);
    leader.signal(Signal::KILL);
}

async fn sigkill_loses_nothing_that_is_in_a_stream(t: Fixture) {
    let sink = t.sink("sink").await;
    sink.reply(Reply::hang());
    let jet_stream = json!({"stream": t.stream().await, "ackWait": "PT2S"});
    t.ready_trigger("t", json!({"sink": to(&sink), "concurrency": 5, "jetStream": jet_stream})).await;
    wait_pulls(&t, 2).await;
    t.store("t", 0..200).await;
    sink.wait_count(10).await;

    sink.take();
    sink.reply(Reply::status(200));
    for pod in t.release.pods().await {
        pod.signal(Signal::KILL);
    }
    t.wait_all(&sink, 0..200).await;
    t.wait_acknowledged().await;
}

async fn order_and_a_redrive_outlast_a_handover_and_a_crash(t: Fixture) {
    const KEYS: usize = 8;
    let stream = t.stream_with("in.*", json!({})).await;
    t.dead_letter_stream().await;
    let jet_stream = json!({"stream": stream, "ackWait": "PT5S"});
    let mut triggers = Vec::new();
    for (name, spec) in [
        ("keyed", json!({"ordering": "key", "jetStream": jet_stream})),
        ("sequential", json!({"jetStream": jet_stream})),
        ("core", json!({"ordering": "key"})),
    ] {
        let (sink, accepted) = (t.sink(name).await, Accepted::default());
        let (record, mut calls) = (accepted.clone(), 0..);
        sink.reply_with(move |event| {
            // Without key order, later messages may overtake one that fails.
            if calls.next().unwrap() % 40 >= 36 && name != "sequential" {
                return Reply::status(503);
            }
            record.add(event.text());
            Reply::status(200).after(Duration::from_millis(if name == "sequential" { 2 } else { 30 }))
        });
        t.ready_trigger(name, e2e::merged(json!({"topic": "in.*", "sink": to(&sink)}), spec)).await;
        triggers.push((sink, accepted));
    }
    let [(_, keyed), (_, sequential), (_, core)] = &triggers[..] else { unreachable!() };

    t.publish_keyed(0..KEYS, 0..40, 0).await;
    let (first, holder) = leader(&t).await;
    first.signal(Signal::TERM);
    let mut sent = 40;
    // Messages keep coming until the next leader has them.
    while leader(&t).await.1 == holder {
        t.publish_keyed(0..KEYS, sent..sent + 1, 0).await;
        sent += 1;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    for accepted in [keyed, sequential] {
        t.wait_accepted(accepted, 0..KEYS, sent - 1).await;
        accepted.assert_in_order(0..KEYS, sent, false);
    }
    t.wait_until("core NATS", async || (0..KEYS).all(|key| core.of(key).len() >= sent)).await;
    assert!((0..KEYS).all(|key| sorted(core.of(key)) == Vec::from_iter(0..sent)));

    let redriven = t.sink("redriven").await;
    redriven.reply(Reply::status(400));
    t.ready_trigger("bad", json!({"sink": to(&redriven), "deadLetterSubject": t.subject("dead")})).await;
    // Whichever replica gets them, they are dead letters in the end.
    t.publish_numbers("bad", 0..40).await;
    t.wait_for(TRIGGER, "bad", |it| it["status"]["deadLetters"] == 40).await;
    redriven.take();
    redriven.reply(Reply::status(200));
    t.annotate("bad", &[("redrive-id", "a"), ("redrive-rate", "10")]).await;
    redriven.wait_count(5).await;

    t.publish_keyed(0..KEYS, sent..sent + 60, 0).await;
    t.wait_accepted(keyed, 0..1, sent + 3).await;
    leader(&t).await.0.signal(Signal::KILL);
    for accepted in [keyed, sequential] {
        t.wait_accepted(accepted, 0..KEYS, sent + 59).await;
    }
    t.wait_acknowledged().await;
    [keyed, sequential].iter().for_each(|accepted| accepted.assert_in_order(0..KEYS, sent + 60, true));
    t.wait_condition(TRIGGER, "bad", "Redriven", "True").await;
    t.wait_all(&redriven, 0..40).await;
    assert!(redriven.count() < 45, "{} calls repeat more than what was in flight", redriven.count());
}

async fn deliveries_go_on_while_the_api_server_is_away(t: Fixture, nats: &Nats) {
    let (function, stored) = (t.function("f").await, t.sink("stored").await);
    t.ready_trigger("core", json!({"topic": "t"})).await;
    let sink = json!({"ref": {"apiVersion": "v1", "kind": "Service", "name": "stored"}});
    t.ready_trigger("stored", json!({"topic": "t", "sink": sink, "jetStream": {"stream": t.stream().await}})).await;
    t.wait_groups(nats, &[t.group("core", "f", "t"), t.group("core", "f", "t")]).await;
    let pods = t.release.pods().await;
    let complaints = || pods.iter().map(|pod| pod.logs().matches("cannot watch").count()).sum::<usize>();
    let before = complaints();

    t.cluster().stop_api_server().await;
    t.wait_until("the replicas to notice", async || complaints() > before).await;
    t.publish_numbers("t", 0..100).await;
    t.wait_all(&function, 0..100).await;
    t.wait_all(&stored, 0..100).await;

    // The caches are read again when the API server returns, which must cost no message either.
    let mut sent = 100;
    let load = async {
        loop {
            t.publish("t", sent.to_string()).await;
            sent += 1;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let recovery = async {
        t.cluster().start_api_server().await;
        let _late = t.function("late").await;
        t.wait_functions("core", &["f", "late"]).await;
    };
    tokio::select! {
        () = load => {}
        () = recovery => {}
    }
    t.wait_all(&function, 0..sent).await;
    t.wait_all(&stored, 0..sent).await;
    assert_eq!(function.count(), sent);
    assert!(t.get(TRIGGER, "stored").await["status"]["sinkUri"].text().starts_with("http://stored."));
}
