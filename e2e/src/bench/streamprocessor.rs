//! streamprocessor-engine: a keyed running total beside Kafka Streams, the time to restore, and memory. And, as
//! a benchmark of its own, what it costs to remove duplicates.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use kafka::rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::{Report, Spread, mib, streaming};
use crate::{Cluster, Json, Kafka, Listener, Namespace, Pod, manifest::object, metric, tools, workspace};

const PROCESSOR: &str = "streamprocessor";
const ENGINE: &str = "stream-processor";
/// A Stream's default.
const PARTITIONS: i32 = 10;
/// Not timed, so that the JVM has compiled its hot code.
const WARM_UP: usize = 600_000;
const ROUNDS: usize = 5;
const ROUND: usize = 200_000;
const EVENTS: usize = WARM_UP + ROUNDS * ROUND;
/// The events that are timed with and without the removal of duplicates.
const COMPARED: Range<usize> = 100_000..900_000;
const KEYS: usize = 10_000;
const RESTORED_KEYS: usize = 1_000_000;
/// Latency is that of so many events, sent at this interval.
const PROBES: usize = 300;
const PROBE_INTERVAL: Duration = Duration::from_millis(10);
/// Threads and the commit interval in ms. For each figure, the peer's better run counts.
const PEER_SETTINGS: [(u32, u32); 2] = [(4, 1000), (10, 100)];
const TIMEOUT: Duration = Duration::from_secs(120);

struct Bench {
    namespace: Namespace,
    kafka: Kafka,
}

/// The names and units of what [`Bench::measure`] returns.
const FIGURES: [(&str, &str); 5] = [
    ("running total", "events/s"),
    ("processor time for each event", "µs"),
    ("peak memory", "MiB"),
    ("latency, median", "ms"),
    ("latency, 99th percentile", "ms"),
];

pub(super) async fn run(cluster: &Cluster, report: &mut Report) {
    tools::KAFKA_STREAMS.fetch().unwrap();
    let bench = Bench::new(cluster).await;
    for stream in ["sales", "pipelined-total", "default-total", "keys", "keys-total"] {
        bench.add_stream(stream).await;
    }

    bench.load("sales", EVENTS, KEYS).await;
    let ours = bench.measure_engine("pipelined", pipelined()).await;
    FIGURES.iter().zip(ours).for_each(|((name, unit), value)| report.figure(name, value, unit));
    let mut beside = |other: &str, values: [Spread; 5]| {
        FIGURES.iter().zip(values).for_each(|((name, _), value)| report.beside(name, other, value));
        values
    };
    let unpipelined = beside("Weir without pipelining", bench.measure_engine("default", json!({})).await);
    let (mut best_rate, mut least_memory) = (0.0, f64::INFINITY);
    for (threads, interval) in PEER_SETTINGS {
        let name = format!("peer-{threads}");
        let peer = bench.start_peer(&name, threads, interval).await;
        let [rate, _, memory, ..] =
            beside(&format!("Kafka Streams, {threads} threads, {interval} ms"), bench.measure(&name, peer).await);
        (best_rate, least_memory) = (rate.median.max(best_rate), memory.median.min(least_memory));
        bench.namespace.remove("pod", &name).await;
    }
    let [rate, _, memory, ..] = ours;
    report.at_least("speed over Kafka Streams'", rate.median / best_rate, "times", 2.0);
    report.figure("the same without pipelining", unpipelined[0].median / best_rate, "times");
    report.at_most("share of Kafka Streams' memory", 100.0 * memory.median / least_memory, "%", 20.0);

    let engine = bench.start_engine("keys", "keys", pipelined()).await;
    bench.namespace.wait_ready(PROCESSOR, "keys").await;
    report.at_most("memory, idle", mib(engine.usage().rss_bytes), "MiB", 25.0);
    bench.restore(report).await;
}

/// The same events through a new processor in each round, which in turn removes duplicates and does not.
pub(super) async fn duplicates(cluster: &Cluster, report: &mut Report) {
    let bench = Bench::new(cluster).await;
    bench.add_stream("sales").await;
    bench.load("sales", COMPARED.end, KEYS).await;
    let client = Arc::new(bench.kafka.client::<BaseConsumer>(&[("isolation.level", "read_uncommitted")]));
    let (mut rates, mut peaks) = ([vec![], vec![]], [vec![], vec![]]);
    // The broker gets faster as it warms up, so the first round does not count, and neither is always first.
    for (round, is_off) in [true, false, true, true, false, false, true].into_iter().enumerate() {
        let (name, output) = (format!("round-{round}"), format!("round-{round}-total"));
        bench.add_stream(&output).await;
        let input = if is_off { json!({"name": "sales", "deduplicate": "off"}) } else { json!({"name": "sales"}) };
        let engine = bench.start_engine_on(&name, input, pipelined()).await;
        let (from, start) = (bench.written(&client, &output, COMPARED.start).await, Instant::now());
        let to = bench.written(&client, &output, COMPARED.end).await;
        if round > 0 {
            rates[usize::from(is_off)].push((to - from) as f64 / start.elapsed().as_secs_f64());
            peaks[usize::from(is_off)].push(mib(engine.usage().peak_rss_bytes));
        }
        let page = engine.try_get("engine-metrics", "/metrics").await.unwrap().into_body();
        assert_eq!(metric(&page, "weir_stream_remembered_events", &[]) == Some(0.0), is_off);
        bench.stop_engine(&name).await;
    }
    let shares = Vec::from_iter(rates[0].iter().zip(&rates[1]).map(|(with, without)| 100.0 * with / without));
    for (name, unit, [with, without]) in [("running total", "events/s", rates), ("peak memory", "MiB", peaks)] {
        report.figure(name, with, unit);
        report.beside(name, "Weir with deduplicate off", without);
    }
    report.at_least("share of that rate", shares, "%", 80.0);
}

fn pipelined() -> Value {
    json!({"concurrency": 256, "pipeline": 64})
}

fn send(producer: &BaseProducer, topic: &str, id: usize, keys: usize) {
    let context = r#""specversion":"1.0","source":"/bench","type":"sale","datacontenttype":"application/json""#;
    let (key, event) =
        (format!("key-{}", id % keys), format!(r#"{{{context},"id":"{id}","data":"{{\"amount\":5}}"}}"#));
    producer.send(BaseRecord::to(topic).key(&key).payload(&event)).map_err(|(error, _)| error).unwrap();
}

impl Bench {
    async fn new(cluster: &Cluster) -> Self {
        let namespace = cluster.namespace_named("bench").await.within(TIMEOUT * 2);
        let kafka = Kafka::start_direct(&namespace).await;
        let values = json!({"kafka": {"brokers": [kafka.server(Listener::Plain)]}});
        cluster.shared_release("streamprocessor-controller", values).await;
        Self { namespace, kafka }
    }

    async fn add_stream(&self, name: &str) {
        self.namespace.apply_json(&streaming("Stream", name, json!({}))).await;
        self.namespace.wait_ready("stream", name).await;
    }

    fn producer(&self, linger_ms: &str) -> BaseProducer {
        self.kafka.client(&[
            ("partitioner", "murmur2_random"),
            ("linger.ms", linger_ms),
            ("batch.size", "65536"),
            ("queue.buffering.max.messages", "0"),
            ("delivery.report.only.error", "true"),
        ])
    }

    async fn load(&self, topic: &'static str, events: usize, keys: usize) {
        let producer = self.producer("100");
        let load = move || {
            (0..events).for_each(|id| send(&producer, topic, id, keys));
            producer.flush(TIMEOUT).unwrap();
        };
        spawn_blocking(load).await.unwrap();
    }

    /// A running total of the Stream `input`.
    async fn start_engine(&self, name: &str, input: &str, settings: Value) -> Pod {
        self.start_engine_on(name, json!({"name": input}), settings).await
    }

    async fn start_engine_on(&self, name: &str, mut input: Value, settings: Value) -> Pod {
        input["parameterName"] = "sale".into();
        let spec = json!({
            "replicas": 1,
            "container": {"name": "function", "image": "weir.invalid/example-total"},
            "engine": settings,
            "input": [input],
            "state": {"name": format!("{name}-total"), "parameterName": "total"},
        });
        self.namespace.apply_json(&streaming("StreamProcessor", name, spec)).await;
        let pod = async || self.namespace.pods(&format!("{ENGINE}={name}")).await.pop().ok_or("none");
        self.namespace.eventually("the engine's pod", pod).await.container(ENGINE)
    }

    async fn stop_engine(&self, name: &str) {
        self.namespace.patch(PROCESSOR, name, json!({"spec": {"replicas": 0}})).await;
        let gone = async || self.namespace.pods(&format!("{ENGINE}={name}")).await.is_empty();
        self.namespace.wait_until("the engine's end", gone).await;
    }

    /// A running total of `sales`, written to the topic `name`.
    async fn start_peer(&self, name: &str, threads: u32, interval: u32) -> Pod {
        self.kafka.create_topic(name, PARTITIONS).await;
        let script = format!(
            "javac -J-XX:TieredStopAtLevel=1 -proc:none -d /tmp /peers/RunningTotal.java
             exec java RunningTotal sales {name} application.id={name} bootstrap.servers={} state.dir=/tmp/state \\
               num.stream.threads={threads} commit.interval.ms={interval}",
            self.kafka.server(Listener::Plain)
        );
        let socket = json!({"name": "UNIX_DOMAIN_SOCKET", "value": "/data/function"});
        // In place of the image's, which are for a quick start.
        let options = "-Xmx256m -XX:+UseParallelGC -Dorg.slf4j.simpleLogger.defaultLogLevel=warn";
        let mount = |name: &str| json!({"name": name, "mountPath": format!("/{name}")});
        let containers = json!([
            {"name": "function", "image": "weir.invalid/example-total", "env": [socket], "volumeMounts": [mount("data")]},
            {
                "name": "peer",
                "image": Kafka::IMAGE,
                "command": ["sh", "-ec", script],
                "env": [socket, {"name": "CLASSPATH", "value": "/tmp:/libs/*"}, {"name": "JAVA_TOOL_OPTIONS", "value": options}],
                "volumeMounts": [mount("data"), mount("libs"), mount("peers")],
            },
        ]);
        let volumes = json!([
            {"name": "data", "emptyDir": {}},
            {"name": "libs", "hostPath": {"path": tools::KAFKA_STREAMS.prefix()}},
            {"name": "peers", "hostPath": {"path": workspace::path("e2e/peers")}},
        ]);
        let spec = json!({"containers": containers, "volumes": volumes, "terminationGracePeriodSeconds": 1});
        self.namespace.apply_json(&object("v1", "Pod", name, spec)).await;
        self.namespace.pod(name).container("peer")
    }

    async fn measure_engine(&self, name: &str, settings: Value) -> [Spread; 5] {
        let figures = self.measure(&format!("{name}-total"), self.start_engine(name, "sales", settings).await).await;
        self.stop_engine(name).await;
        figures
    }

    /// Follows `process` through the events that wait in `sales`, and then sends it some more, slowly.
    async fn measure(&self, output: &str, process: Pod) -> [Spread; 5] {
        let client = Arc::new(self.kafka.client::<BaseConsumer>(&[("isolation.level", "read_uncommitted")]));
        let mut marks = Vec::new();
        for count in (WARM_UP..=EVENTS).step_by(ROUND) {
            marks.push((self.written(&client, output, count).await, Instant::now(), process.usage().cpu));
        }
        let round = |[(from, start, cpu_before), (to, end, cpu)]: &[(usize, Instant, Duration); 2]| {
            let events = (to - from) as f64;
            (events / (*end - *start).as_secs_f64(), (*cpu - *cpu_before).as_secs_f64() * 1e6 / events)
        };
        let (rates, cpu): (Vec<_>, Vec<_>) = marks.array_windows().map(round).unzip();
        let peak = mib(process.usage().peak_rss_bytes);
        let mut millis = self.latencies(output).await;
        millis.sort_by(f64::total_cmp);
        [rates.into(), cpu.into(), peak.into(), millis[PROBES / 2].into(), millis[PROBES * 99 / 100].into()]
    }

    /// Waits until `topic` has `count` offsets, of which one in hundreds is the marker of a transaction.
    async fn written(&self, client: &Arc<BaseConsumer>, topic: &str, count: usize) -> usize {
        let ask = || {
            let (client, ends) = (client.clone(), ends(topic));
            async move {
                let ends = spawn_blocking(move || client.offsets_for_times(ends, TIMEOUT)).await.unwrap().unwrap();
                let sum = ends.elements().iter().filter_map(|it| it.offset().to_raw()).sum::<i64>().max(0) as usize;
                if sum >= count { Ok(sum) } else { Err(sum) }
            }
        };
        self.namespace.eventually(&format!("{count} records in {topic}"), ask).await
    }

    /// From the sending of an event to its result at a `read_committed` reader, in ms.
    async fn latencies(&self, output: &str) -> Vec<f64> {
        let properties = [("group.id", "none"), ("enable.auto.commit", "false"), ("fetch.wait.max.ms", "10")];
        let (producer, reader) = (self.producer("0"), self.kafka.client::<BaseConsumer>(&properties));
        reader.assign(&ends(output)).unwrap();
        // Each run has ids of its own, as it also gets the events of those before it.
        let first = EVENTS + fastrand::usize(..1 << 30) * PROBES;
        let probe = move || {
            let (mut sent, mut millis, begin) = (Vec::new(), Vec::new(), Instant::now() + Duration::from_secs(2));
            while millis.len() < PROBES {
                assert!(begin.elapsed() < TIMEOUT, "{} of {PROBES} results came", millis.len());
                if sent.len() < PROBES && Instant::now() >= begin + PROBE_INTERVAL * sent.len() as u32 {
                    sent.push(Instant::now());
                    send(&producer, "sales", first + sent.len() - 1, KEYS);
                }
                let Some(Ok(record)) = reader.poll(Duration::ZERO) else {
                    std::thread::sleep(Duration::from_millis(1));
                    continue;
                };
                let result: Value = serde_json::from_slice(record.payload().unwrap()).unwrap();
                let index = result["id"].text().parse::<usize>().unwrap().checked_sub(first);
                if let Some(at) = index.and_then(|index| sent.get(index)) {
                    millis.push(at.elapsed().as_secs_f64() * 1000.0);
                    let total: Value = serde_json::from_str(result["data"].text()).unwrap();
                    assert!(total["count"].as_u64() > Some((EVENTS / KEYS) as u64), "state was lost: {total}");
                }
            }
            millis
        };
        spawn_blocking(probe).await.unwrap()
    }

    async fn restore(&self, report: &mut Report) {
        self.load("keys", RESTORED_KEYS, RESTORED_KEYS).await;
        let read = async |engine: &Pod, name| {
            let page = engine.try_get("engine-metrics", "/metrics").await?.into_body();
            metric(&page, name, &[]).ok_or_else(|| format!("no {name}"))
        };
        let engine = self.start_engine("keys", "keys", pipelined()).await;
        let processed = async || match read(&engine, "weir_stream_processed_total").await? {
            events if events as usize == RESTORED_KEYS => Ok(()),
            events => Err(events.to_string()),
        };
        self.namespace.eventually("a state for every key", processed).await;
        self.stop_engine("keys").await;

        let engine = self.start_engine("keys", "keys", pipelined()).await;
        let restored = async || read(&engine, "weir_stream_restore_duration_seconds_sum").await;
        report.figure("restoring a million keys", self.namespace.eventually("the restore", restored).await, "s");
        report.figure("peak memory while restoring", mib(engine.usage().peak_rss_bytes), "MiB");
        assert!(read(&engine, "weir_stream_restored_records_total").await.unwrap() >= RESTORED_KEYS as f64);
    }
}

fn ends(topic: &str) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, PARTITIONS - 1);
    list.set_all_offsets(Offset::End).unwrap();
    list
}
