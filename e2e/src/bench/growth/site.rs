//! All controllers, with their brokers. Only the pods of the system namespace run.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{
    Cluster, Kafka, Listener, Namespace, Nats, Pod, Release,
    bench::{containersource::namespace_with_sink, streaming},
    controllers::{self, Variables},
};

pub(super) struct Site {
    pub(super) system: Namespace,
    /// Has a Service `sink` that leads nowhere.
    pub(super) ns: Namespace,
    pub(super) kafka: Kafka,
    pub(super) nats: Nats,
    pub(super) controllers: Vec<Controller>,
}

pub(super) struct Controller {
    /// Its chart's name, without `-controller`.
    pub(super) name: &'static str,
    pub(super) release: Release,
    pub(super) pod: Pod,
}

impl Site {
    pub(super) async fn start(cluster: &Cluster) -> Self {
        let ns = namespace_with_sink(cluster).await;
        let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await.within(Duration::from_secs(300));
        let (kafka, nats) = tokio::join!(Kafka::start(&system), system.nats("nats", ""));
        let variables = Variables { kafka: kafka.server(Listener::Plain), nats: nats.url(), ..Variables::default() };
        let installs = controllers::ALL.iter().map(async |it| {
            let mut values = it.values(&variables);
            if it.chart == "nats-trigger-controller" {
                values["rbac"]["secrets"] = true.into();
            }
            let release = cluster.shared_release(it.chart, values).await;
            Controller { name: it.chart.trim_end_matches("-controller"), pod: release.pods().await.remove(0), release }
        });
        Self { controllers: join_all(installs).await, system, ns, kafka, nats }
    }
}

/// A Stream, and an Inbound and a StreamProcessor that use it, all of one name.
pub(super) fn flow(name: &str) -> [Value; 3] {
    let processor = json!({"input": [{"name": name}], "container": {"image": "none"}, "deletionPolicy": "Delete"});
    [("Stream", json!({})), ("Inbound", json!({"streamName": name})), ("StreamProcessor", processor)]
        .map(|(kind, spec)| streaming(kind, name, spec))
}
