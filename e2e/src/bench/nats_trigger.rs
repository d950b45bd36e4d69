//! nats-trigger-controller: speed against a direct HTTP client, and memory at rest, at scale and under a flood.

use std::{net::SocketAddr, time::Duration};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{Report, http_end, mib};
use crate::{Cluster, Json, Namespace, Nats, Pod, Release};

const TRIGGER: &str = "natstrigger";
/// Direct and delivered runs take turns, and the share is taken round by round.
const ROUNDS: usize = 5;
const FUNCTIONS: usize = 100;
const PAIRS: usize = 1000;
const FLOOD: usize = 1_000_000;

struct Bench {
    namespace: Namespace,
    release: Release,
    load: Pod,
    client: async_nats::Client,
    sink: SocketAddr,
    nats: SocketAddr,
}

pub(super) async fn run(cluster: &Cluster, report: &mut Report) {
    let namespace = super::namespace(cluster).await;
    let server = namespace.nats("nats", Nats::JETSTREAM).await;
    let client = server.client().await;
    let stream = json!({"name": "BENCH", "subjects": ["stored"]}).to_string();
    client.request("$JS.API.STREAM.CREATE.BENCH", stream.into()).await.unwrap();
    let nats = server.pod().address("client").await;
    let values = json!({"nats": {"url": nats.to_string()}, "functionCrd": {"install": true}});
    let release = cluster.shared_release("nats-trigger-controller", values).await;
    let (sink, load) = (http_end(&namespace, "sink").await, http_end(&namespace, "load").await);
    let bench = Bench { sink: sink.address("8080").await, namespace, release, load, client, nats };

    bench.ready_trigger("speed", json!({"topic": "core", "sink": {"uri": format!("http://{}", bench.sink)}})).await;
    report.figure("memory, idle with one trigger", mib(bench.controller().await.usage().rss_bytes), "MiB");
    bench.speed(report).await;
    bench.flood(report).await;
    bench.scale(report).await;
}

impl Bench {
    async fn speed(&self, report: &mut Report) {
        let (audit, user) = (self.namespace.cluster().audit(), self.release.user().await);
        for (mode, subject, jet_stream) in
            [("core NATS", "core", Value::Null), ("JetStream", "stored", json!({"stream": "BENCH"}))]
        {
            for (concurrency, count) in [(1, 32_000), (64, 128_000)] {
                let spec = json!({"topic": subject, "concurrency": concurrency, "jetStream": jet_stream});
                self.namespace.patch(TRIGGER, "speed", json!({"spec": spec})).await;
                self.namespace.wait_ready(TRIGGER, "speed").await;
                let (mut direct, mut delivered) = (Vec::new(), Vec::new());
                let controller = self.controller().await;
                let cpu = controller.usage().cpu;
                for _ in 0..ROUNDS {
                    self.client.request("$JS.API.STREAM.PURGE.BENCH", "".into()).await.unwrap();
                    direct.push(self.rate("direct", subject, count, concurrency).await);
                    delivered.push(self.rate("publish", subject, count, concurrency).await);
                }
                let shares = Vec::from_iter(delivered.iter().zip(&direct).map(|(ours, direct)| 100.0 * ours / direct));
                let name = format!("{mode}, concurrency {concurrency}");
                report.figure(&format!("{name}: rate"), delivered, "messages/s");
                report.beside(&format!("{name}: rate"), "direct HTTP", direct);
                let cpu = (controller.usage().cpu - cpu).as_secs_f64() * 1e6 / (ROUNDS * count) as f64;
                report.figure(&format!("{name}: controller's CPU"), cpu, "µs/message");
                let name = format!("{name}: share of direct");
                match jet_stream {
                    Value::Null => report.at_least(&name, shares, "%", 70.0),
                    // The server also stores each message and each acknowledgement, on the same processors.
                    _ => report.figure(&name, shares, "%"),
                }
            }
        }
        // Leases and watches are renewed whatever happens. A position is saved every 10 s.
        let requests = audit.requests().into_iter().filter(|it| it.user == user && it.verb != "watch");
        let requests = requests.filter(|it| it.resource != "leases").count();
        report.at_most("API requests for 4 edits and 1.6M messages", requests as f64, "requests", 20.0);
        self.namespace.remove(TRIGGER, "speed").await;
    }

    async fn flood(&self, report: &mut Report) {
        self.release.restart().await;
        self.ready_trigger("flood", json!({"topic": "flood", "sink": {"uri": format!("http://{}/stall", self.sink)}}))
            .await;
        report.figure("flood into a stalled sink", self.rate("flood", "flood", FLOOD, 1).await, "messages/s");
        self.wait_total("weir_nats_messages_received_total", FLOOD).await;
        let controller = self.controller().await;
        report.at_most("memory, peak under 1M such messages", mib(controller.usage().peak_rss_bytes), "MiB", 56.0);
        self.namespace.remove(TRIGGER, "flood").await;
    }

    /// A trigger for each pair, which costs more than few triggers with many Functions.
    async fn scale(&self, report: &mut Report) {
        self.release.restart().await;
        let function = |index| {
            let metadata = json!({"name": format!("f{index}"), "labels": {"function": format!("f{index}")}});
            let spec = json!({"selector": {"app": "sink"}, "ports": [{"port": 8080}]});
            [
                json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
                json!({"apiVersion": "kubeless.io/v1beta1", "kind": "Function", "metadata": metadata}),
            ]
        };
        let pair = |index| {
            let selector = json!({"matchLabels": {"function": format!("f{}", index % FUNCTIONS)}});
            trigger(&format!("t{index}"), json!({"topic": format!("pairs.{index}"), "functionSelector": selector}))
        };
        let objects = stream::iter((0..FUNCTIONS).flat_map(function).chain((0..PAIRS).map(pair)));
        objects.for_each_concurrent(8, async |object| _ = self.namespace.apply_json(&object).await).await;
        let all_ready = async || {
            let triggers = self.namespace.list(TRIGGER, "").await;
            let ready = triggers.iter().filter(|it| it.condition("Ready")["status"] == "True").count();
            if ready == PAIRS { Ok(()) } else { Err(ready) }
        };
        self.namespace.eventually("every trigger", all_ready).await;

        for index in 0..PAIRS {
            self.client.publish(format!("pairs.{index}"), vec![b'x'; 1024].into()).await.unwrap();
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.wait_total("weir_nats_messages_delivered_total", PAIRS).await;
        let usage = self.controller().await.usage();
        report.at_most("memory, peak with 1,000 trigger-function pairs", mib(usage.peak_rss_bytes), "MiB", 40.0);
    }

    async fn rate(&self, manner: &str, subject: &str, count: usize, concurrency: usize) -> f64 {
        let Self { sink, nats, .. } = self;
        let path =
            format!("/{manner}?count={count}&concurrency={concurrency}&subject={subject}&sink={sink}&nats={nats}");
        count as f64 / self.load.get("8080", &path).await.parse::<f64>().unwrap()
    }

    async fn ready_trigger(&self, name: &str, spec: Value) {
        self.namespace.apply_json(&trigger(name, spec)).await;
        self.namespace.wait_ready(TRIGGER, name).await;
    }

    async fn wait_total(&self, name: &str, expected: usize) {
        self.namespace.wait_metric(&self.controller().await, name, &[], |total| total as usize == expected).await;
    }

    async fn controller(&self) -> Pod {
        self.release.pods().await.remove(0)
    }
}

pub(super) fn trigger(name: &str, spec: Value) -> Value {
    super::object("kubeless.io/v1beta1", "NATSTrigger", name, spec)
}
