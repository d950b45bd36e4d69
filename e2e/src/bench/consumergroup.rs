//! consumergroup-controller: speed against a direct HTTP client and a peer, memory, and the time to place groups.

use std::{
    iter,
    net::SocketAddr,
    path::Path,
    time::{Duration, Instant},
};

use consumergroup_controller::scheduler::{self, Demand, Policy, Pool};
use serde_json::json;

use super::{
    Args, Report, mib,
    peers::knative_dispatcher::{KnativeDispatcher, PEER, Settings},
};
use crate::{Cluster, Json, Kafka, Listener, Namespace, Pod, Release};

const SOURCE: &str = "kafkasource";
const DISPATCHER: &str = "kafka-source-dispatcher-0";
pub(super) const TOPIC: &str = "bench";
const PARTITIONS: i32 = 8;
const RECORDS: i32 = 1_000_000;
/// The requests that an unordered group has open.
pub(super) const IN_FLIGHT: usize = 50;
const GROUPS: usize = 20;
const ROUNDS: usize = 9;
const WINDOW: Duration = Duration::from_secs(3);
/// A window opens when a group has delivered so many records.
const LEAD_IN: f64 = 10_000.0;
/// Not timed, so that the peer's JVM has compiled its hot code.
const WARM_UP: f64 = 600_000.0;
const MEMORY_WINDOW: Duration = Duration::from_secs(15);
const BUSY: &str = "20 busy groups";
const STALLED: &str = "20 stalled groups, 1M lag each";

#[derive(Clone, Copy)]
pub(super) enum Ordering {
    Unordered,
    Ordered,
}

impl Ordering {
    const BOTH: [Self; 2] = [Self::Unordered, Self::Ordered];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Unordered => "unordered",
            Self::Ordered => "ordered",
        }
    }

    fn concurrency(self) -> usize {
        match self {
            Self::Unordered => IN_FLIGHT,
            Self::Ordered => PARTITIONS as usize,
        }
    }

    fn figure(self, name: &str) -> String {
        format!("{}, {} in flight: {name}", self.name(), self.concurrency())
    }
}

/// Ours or the peer, as one process.
pub(super) trait Dispatcher {
    fn pod(&self) -> Pod;
    /// Starts new Kafka groups, which have the whole topic before them, and waits until they have its partitions.
    async fn start(&self, groups: &[Ordering], sink: &str);
    async fn stop(&self);
}

pub(super) async fn run(cluster: &Cluster, report: &mut Report, args: &Args) {
    placement(report);
    let namespace = super::namespace(cluster).await;
    let kafka = Kafka::start_direct(&namespace).await;
    kafka.create_topic(TOPIC, PARTITIONS).await;
    // Batches of the size that Java's producer makes.
    let producer = kafka.client(&[("batch.size", "16384")]);
    for _ in 0..RECORDS / 20_000 {
        Kafka::produce(&producer, TOPIC, (0..20_000).map(|n| (n % PARTITIONS, [b'x'; 1024]))).await;
    }
    let release = cluster.shared_release("consumergroup-controller", json!({"scheduler": {"minDispatchers": 1}})).await;
    let (sink, load) = (super::http_end(&namespace, "sink").await, super::http_end(&namespace, "load").await);
    let bench = Bench { address: sink.address("8080").await, namespace: namespace.clone(), sink, load };
    let ours = Weir { namespace, release, server: kafka.server(Listener::Plain) };

    for ordering in Ordering::BOTH {
        bench.speed(report, &ours, ordering).await;
    }
    bench.memory(report, &ours).await;
    bench.peer(report, args.peers.knative_dispatcher.as_deref(), &ours).await;
}

struct Bench {
    namespace: Namespace,
    sink: Pod,
    /// The sink's.
    address: SocketAddr,
    load: Pod,
}

struct Flow {
    records_per_second: f64,
    cpu_micros_per_record: f64,
}

impl Bench {
    /// Direct and delivered windows take turns, so that each share compares two that met the same machine.
    async fn speed(&self, report: &mut Report, ours: &Weir, ordering: Ordering) {
        let (mut direct, mut flows) = (Vec::new(), Vec::new());
        let mut rate = self.direct(ordering, LEAD_IN * 3.0).await;
        for _ in 0..ROUNDS {
            rate = self.direct(ordering, rate * WINDOW.as_secs_f64()).await;
            direct.push(rate);
            flows.push(self.round(ours, ordering, LEAD_IN).await);
        }
        let (rates, cpu) = columns(&flows);
        let shares = Vec::from_iter(rates.iter().zip(&direct).map(|(rate, direct)| 100.0 * rate / direct));
        report.figure(&ordering.figure("rate"), rates, "records/s");
        report.beside(&ordering.figure("rate"), "direct HTTP", direct);
        match ordering {
            Ordering::Unordered => report.at_least(&ordering.figure("share of direct"), shares, "%", 70.0),
            Ordering::Ordered => report.figure(&ordering.figure("share of direct"), shares, "%"),
        }
        report.figure(&ordering.figure("CPU"), cpu, "µs/record");
    }

    async fn memory(&self, report: &mut Report, ours: &Weir) {
        ours.restart().await;
        let (rate, peak) = self.crowd(ours, "/").await;
        report.figure(&format!("{BUSY}: rate"), rate, "records/s");
        report.at_most(&format!("{BUSY}: peak memory"), peak, "MiB", 100.0);
        ours.stop().await;

        ours.restart().await;
        let (_, peak) = self.crowd(ours, "/stall").await;
        let whole_lag = f64::from(RECORDS) * GROUPS as f64;
        self.namespace.wait_metric(&ours.pod(), "weir_kafka_lag_records", &[], |lag| lag == whole_lag).await;
        report.at_most(&format!("{STALLED}: peak memory"), peak, "MiB", 100.0);
        let controller = ours.release.pods().await.remove(0);
        report.figure("controller's memory, idle with 20 sources", mib(controller.usage().rss_bytes), "MiB");
    }

    async fn peer(&self, report: &mut Report, jar: Option<&Path>, ours: &Weir) {
        let mut figures = Vec::new();
        let run = PEER.measure(jar, report, async |jar| {
            ours.stop().await;
            let namespace = self.namespace.within(Duration::from_secs(60));
            let launch = async |settings| KnativeDispatcher::launch(&namespace, &ours.server, jar, settings).await;
            for ordering in Ordering::BOTH {
                let (peer, mut flows) = (launch(Settings::fast(ordering)).await, Vec::new());
                for lead_in in iter::once(WARM_UP).chain([LEAD_IN; ROUNDS - 1]) {
                    flows.push(self.round(&peer, ordering, lead_in).await);
                }
                let (rates, cpu) = columns(&flows);
                figures.extend([(ordering.figure("rate"), rates), (ordering.figure("CPU"), cpu)]);
            }
            for (name, path) in [(BUSY, "/"), (STALLED, "/stall")] {
                let (_, peak) = self.crowd(&launch(Settings::SMALL).await, path).await;
                figures.push((format!("{name}: peak memory"), vec![peak]));
            }
        });
        run.await;
        // Also those of a run that went no further.
        for (name, rounds) in figures {
            report.beside(&name, PEER.name, rounds);
        }
    }

    /// The rate of about `count` requests straight to the sink.
    async fn direct(&self, ordering: Ordering, count: f64) -> f64 {
        let concurrency = ordering.concurrency();
        let count = (count as usize).next_multiple_of(concurrency);
        let path = format!("/record?count={count}&concurrency={concurrency}&sink={}", self.address);
        count as f64 / self.load.get("8080", &path).await.parse::<f64>().unwrap()
    }

    /// One group, from its `lead_in`th record on.
    async fn round(&self, dispatcher: &impl Dispatcher, ordering: Ordering, lead_in: f64) -> Flow {
        let first = self.received().await;
        dispatcher.start(&[ordering], &format!("http://{}/", self.address)).await;
        self.namespace.wait_until("the first records", async || self.received().await >= first + lead_in).await;
        let flow = self.flow(dispatcher, WINDOW).await;
        assert!(self.received().await < first + f64::from(RECORDS), "the topic ended within the window");
        dispatcher.stop().await;
        let still = async || match self.flow(dispatcher, WINDOW / 10).await.records_per_second {
            0.0 => Ok(()),
            rate => Err(rate),
        };
        self.namespace.eventually("the last record", still).await;
        flow
    }

    /// The rate and the peak memory of many groups, every other one ordered. They go on running.
    async fn crowd(&self, dispatcher: &impl Dispatcher, path: &str) -> (f64, f64) {
        dispatcher.start(&Ordering::BOTH.repeat(GROUPS / 2), &format!("http://{}{path}", self.address)).await;
        let flow = self.flow(dispatcher, MEMORY_WINDOW).await;
        (flow.records_per_second, mib(dispatcher.pod().usage().peak_rss_bytes))
    }

    async fn flow(&self, dispatcher: &impl Dispatcher, window: Duration) -> Flow {
        let sample = async || (self.received().await, Instant::now(), dispatcher.pod().usage().cpu);
        let (before, start, cpu_before) = sample().await;
        tokio::time::sleep(window).await;
        let (after, end, cpu_after) = sample().await;
        Flow {
            records_per_second: (after - before) / (end - start).as_secs_f64(),
            cpu_micros_per_record: (cpu_after - cpu_before).as_secs_f64() * 1e6 / (after - before).max(1.0),
        }
    }

    async fn received(&self) -> f64 {
        self.sink.get("8080", "/count").await.parse().unwrap()
    }
}

fn columns(flows: &[Flow]) -> (Vec<f64>, Vec<f64>) {
    flows.iter().map(|flow| (flow.records_per_second, flow.cpu_micros_per_record)).unzip()
}

struct Weir {
    namespace: Namespace,
    release: Release,
    server: String,
}

impl Weir {
    /// For a new peak of memory.
    async fn restart(&self) {
        let system = self.release.namespace();
        let old = system.get("pod", DISPATCHER).await;
        system.delete("pod", DISPATCHER).await;
        system.wait_replaced("pod", &old).await;
        system.wait_ready("pod", DISPATCHER).await;
    }
}

impl Dispatcher for Weir {
    fn pod(&self) -> Pod {
        self.release.namespace().pod(DISPATCHER)
    }

    async fn start(&self, groups: &[Ordering], sink: &str) {
        for (index, ordering) in groups.iter().enumerate() {
            // A generated group would go on where the last round stopped.
            let group = format!("bench-{:x}", fastrand::u64(..));
            let source = json!({
                "apiVersion": "sources.knative.dev/v1", "kind": "KafkaSource", "metadata": {"name": format!("s{index}")},
                "spec": {
                    "bootstrapServers": [self.server], "topics": [TOPIC], "initialOffset": "earliest",
                    "ordering": ordering.name(), "sink": {"uri": sink}, "consumerGroup": group,
                },
            });
            self.namespace.apply_json(&source).await;
        }
        for index in 0..groups.len() {
            self.namespace.wait_ready(SOURCE, &format!("s{index}")).await;
        }
    }

    async fn stop(&self) {
        for source in self.namespace.list(SOURCE, "").await {
            self.namespace.delete(SOURCE, source.name()).await;
        }
        let gone = async || self.namespace.list("consumergroups", "").await.is_empty();
        self.namespace.wait_until("the groups to go", gone).await;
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
