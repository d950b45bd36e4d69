//! The NATS controller, which delivers the messages itself.

use std::time::Duration;

use async_nats::jetstream::{self, stream};
use e2e::{Nats, Reply, controllers::NATS_TRIGGER, json, manifest::object};

use crate::fixture::*;

#[tokio::test]
async fn the_nats_controller_grows_with_the_backlog_of_its_triggers() {
    let ns = namespace().await;
    let (nats, sink) = (ns.nats("nats", Nats::JETSTREAM).await, ns.sink("sink").await);
    let values = json!({"nats": {"url": nats.url()}, "autoscaling": {"enabled": true, "max": 2, "targetEvents": 100}});
    let release = ns.cluster().shared_release(NATS_TRIGGER.chart, values).await;
    let client = jetstream::new(nats.client().await);
    client.create_stream(stream::Config { name: "jobs".into(), ..Default::default() }).await.unwrap();
    let spec = json!({"topic": "jobs", "jetStream": {"stream": "jobs"}, "concurrency": 2, "sink": {"uri": sink.url()}});
    ns.apply_json(&object("kubeless.io/v1beta1", "NATSTrigger", "jobs", spec)).await;
    ns.wait_ready("natstrigger", "jobs").await;

    sink.reply(Reply::status(202).after(Duration::from_secs(1)));
    for number in 0..600 {
        client.publish("jobs", number.to_string().into()).await.unwrap().await.unwrap();
    }
    wait_replicas(
        &release.namespace().within(Duration::from_secs(240)),
        "deployment",
        NATS_TRIGGER.chart,
        |replicas| replicas == 2,
    )
    .await;
    sink.reply(Reply::status(202));
    sink.wait_count(600).await;
}
