//! consumergroup-controller: speed against a direct HTTP client, memory, and the time to place groups.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use consumergroup_controller::scheduler::{self, Demand, Policy, Pool};
use serde_json::{Value, json};

use super::{Report, median, mib};
use crate::{Cluster, Json, Kafka, Listener, Namespace, Pod, Release, metric};

const SOURCE: &str = "kafkasource";
const TOPIC: &str = "bench";
const PARTITIONS: i32 = 8;
const RECORDS: i32 = 1_000_000;
const GROUPS: usize = 20;
/// Direct and delivered runs take turns, and the median of each counts.
const ROUNDS: usize = 5;
const WINDOW: Duration = Duration::from_secs(2);

struct Bench {
    namespace: Namespace,
    release: Release,
    server: String,
    sink: Pod,
    sink_address: SocketAddr,
    load: Pod,
}

pub(super) async fn run(cluster: &Cluster, report: &mut Report) {
    placement(report);
    let namespace = cluster.namespace_named("bench").await.within(Duration::from_secs(300));
    let kafka = Kafka::start_direct(&namespace).await;
    kafka.create_topic(TOPIC, PARTITIONS).await;
    // Batches of the size that Java's producer makes.
    let producer = kafka.client(&[("batch.size", "16384")]);
    for _ in 0..RECORDS / 20_000 {
        Kafka::produce(&producer, TOPIC, (0..20_000).map(|n| (n % PARTITIONS, [b'x'; 1024]))).await;
    }
    let release = cluster.shared_release("consumergroup-controller", json!({"scheduler": {"minDispatchers": 1}})).await;
    let (sink, load) = (super::http_end(&namespace, "sink").await, super::http_end(&namespace, "load").await);
    let sink_address = sink.address("8080").await;
    let bench = Bench { namespace, release, server: kafka.server(Listener::Plain), sink, sink_address, load };

    bench.speed(report, "unordered", 50).await;
    bench.speed(report, "ordered", PARTITIONS as usize).await;
    bench.memory(report).await;
}

impl Bench {
    async fn speed(&self, report: &mut Report, ordering: &str, concurrency: usize) {
        let (mut direct, mut delivered) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let count = 60_000 / concurrency * concurrency;
            let path = format!("/record?count={count}&concurrency={concurrency}&sink={}", self.sink_address);
            direct.push(count as f64 / self.load.get("8080", &path).await.parse::<f64>().unwrap());
            self.start("speed", "/", json!({"ordering": ordering})).await;
            self.namespace.wait_ready(SOURCE, "speed").await;
            delivered.push(self.rate(WINDOW).await);
            self.remove_all().await;
        }
        let (direct, delivered, name) =
            (median(direct), median(delivered), format!("{ordering}, concurrency {concurrency}"));
        report.figure(&format!("{name}: direct"), direct, "requests/s");
        report.figure(&format!("{name}: delivered"), delivered, "records/s");
        let (name, share) = (format!("{name}: share of direct"), 100.0 * delivered / direct);
        match ordering {
            "unordered" => report.at_least(&name, share, "%", 70.0),
            _ => report.figure(&name, share, "%"),
        }
    }

    async fn memory(&self, report: &mut Report) {
        for (path, name) in [("/", "20 busy groups"), ("/stall", "20 stalled groups, 1M lag each")] {
            let dispatcher = self.fresh_dispatcher().await;
            for index in 0..GROUPS {
                let ordering = ["unordered", "ordered"][index % 2];
                self.start(&format!("s{index}"), path, json!({"ordering": ordering})).await;
            }
            for index in 0..GROUPS {
                self.namespace.wait_ready(SOURCE, &format!("s{index}")).await;
            }
            let rate = self.rate(WINDOW * 10).await;
            if path == "/" {
                report.figure(&format!("{name}: delivered"), rate, "records/s");
            } else {
                let lag = metric(&dispatcher.get("metrics", "/metrics").await, "weir_kafka_lag_records", &[]);
                assert_eq!(lag, Some(f64::from(RECORDS) * GROUPS as f64));
            }
            report.at_most(&format!("dispatcher, peak: {name}"), mib(dispatcher.usage().peak_rss_bytes), "MiB", 100.0);
            if path == "/" {
                self.remove_all().await;
            }
        }
        let controller = self.release.pods().await.remove(0);
        report.at_most("controller, idle with 20 sources", mib(controller.usage().rss_bytes), "MiB", 20.0);
    }

    /// A source with a new Kafka group, which has the whole topic before it.
    async fn start(&self, name: &str, path: &str, mut spec: Value) {
        (spec["bootstrapServers"], spec["topics"]) = (json!([self.server]), json!([TOPIC]));
        spec["initialOffset"] = json!("earliest");
        spec["sink"] = json!({"uri": format!("http://{}{path}", self.sink_address)});
        let source = json!({"apiVersion": "sources.knative.dev/v1", "kind": "KafkaSource", "metadata": {"name": name}, "spec": spec});
        self.namespace.apply_json(&source).await;
    }

    async fn remove_all(&self) {
        for source in self.namespace.list(SOURCE, "").await {
            self.namespace.delete(SOURCE, source.name()).await;
        }
        let gone =
            async || self.namespace.list("consumergroups", "").await.pop().map_or(Ok(()), |_| Err("a group is left"));
        self.namespace.eventually("the groups to go", gone).await;
    }

    /// What the sink receives each second.
    async fn rate(&self, window: Duration) -> f64 {
        let count = async || (self.sink.get("8080", "/count").await.parse::<f64>().unwrap(), Instant::now());
        let (before, start) = count().await;
        tokio::time::sleep(window).await;
        let (after, end) = count().await;
        (after - before) / (end - start).as_secs_f64()
    }

    async fn fresh_dispatcher(&self) -> Pod {
        let (system, name) = (self.release.namespace(), "kafka-source-dispatcher-0");
        let old = system.get("pod", name).await;
        system.delete("pod", name).await;
        system.wait_for("pod", name, |new| new["metadata"]["uid"] != old["metadata"]["uid"]).await;
        system.wait_ready("pod", name).await;
        system.pod(name)
    }
}

/// Groups of ten virtual replicas on just enough pods of twenty, five to a node, in three zones.
fn placement(report: &mut Report) {
    let priority = |name, weight| json!({"Name": name, "Weight": weight});
    let priorities =
        [priority("AvailabilityZonePriority", 10), priority("LowestOrdinalPriority", 2), priority("EvenPodSpread", 2)];
    let mut spread = Policy::default();
    spread.read_scheduler(&[("priorities".to_owned(), json!(priorities).to_string())].into()).unwrap();
    for (name, policy) in [("fill-up", Policy::default()), ("three priorities", spread)] {
        let [small, large] = [1000, 10_000].map(|groups| {
            let pod =
                |n: usize| scheduler::Pod::Schedulable { node: (n / 5).to_string(), zone: (n / 5 % 3).to_string() };
            let (pods, demands) =
                (Vec::from_iter((0..groups / 2).map(pod)), vec![Demand { wanted: 10, ..Demand::default() }; groups]);
            let time = |_| {
                let start = Instant::now();
                let placed = Pool { pods: &pods, capacity: 20, policy: &policy }.schedule(&demands);
                let millis = start.elapsed().as_secs_f64() * 1000.0;
                assert!(placed.iter().all(|placement| placement.total() == 10));
                millis
            };
            // The fastest, because a longer run is interrupted more often.
            (0..11).map(time).fold(f64::INFINITY, f64::min)
        });
        report.at_most(&format!("placing 1,000 groups, {name}"), small, "ms", 100.0);
        report.at_most(&format!("ten times the groups, {name}"), large / small, "times", 15.0);
    }
}
