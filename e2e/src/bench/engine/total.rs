//! The batched running total, beside the peers.

use serde_json::json;

use super::{
    KEYS,
    flow::{Flow, Load, RUST, alternate, total_spec, unbatched},
    peers,
    site::Site,
};
use crate::bench::{Report, Spread, mib};

/// Threads and the commit interval in ms. For each target, the peer's better setting counts.
const PEER_SETTINGS: [(u32, u32); 2] = [(4, 1000), (10, 100)];
const RATE: &str = "running total";
const CPU: &str = "processor time for each event";
const MEMORY: &str = "peak memory";
const LATENCIES: [&str; 2] = ["latency, median", "latency, 99th percentile"];

pub(super) async fn beside_kafka_streams(site: &Site, round: usize, report: &mut Report) {
    let (load, function) = (Load { round, keys: KEYS }, json!({"image": RUST}));
    let batched = Flow::engine(site, "batched", total_spec("batched", function.clone()), load).await;
    let idle = mib(batched.process.usage().rss_bytes);
    let plain = Flow::engine(site, "plain", total_spec("plain", unbatched(function)), load).await;
    let (mut flows, mut labels) = (vec![batched, plain], vec!["Weir without batches".to_owned()]);
    for (threads, commit_ms) in PEER_SETTINGS {
        flows.push(peers::kafka_streams(site, threads, commit_ms, load).await);
        labels.push(format!("Kafka Streams, {threads} threads, {commit_ms} ms"));
    }
    alternate(site, &mut flows).await;

    let (ours, others) = flows.split_first_mut().expect("ours is first");
    report.figure(RATE, ours.rates.clone(), "events/s");
    report.figure(CPU, ours.cpu.clone(), "µs");
    report.figure(MEMORY, peak(ours), "MiB");
    LATENCIES.iter().zip(ours.latency(site).await).for_each(|(name, value)| report.figure(name, value, "ms"));
    for (other, label) in others.iter_mut().zip(&labels) {
        report.beside(RATE, label, other.rates.clone());
        report.beside(CPU, label, other.cpu.clone());
        report.beside(MEMORY, label, peak(other));
        LATENCIES.iter().zip(other.latency(site).await).for_each(|(name, value)| report.beside(name, label, value));
    }
    let (plain, peers) = others.split_first().expect("the flow without batches is next");

    let median = |flow: &Flow| Spread::from(flow.rates.clone()).median;
    let fastest = peers.iter().max_by(|a, b| median(a).total_cmp(&median(b))).expect("there are peers");
    let least_memory = peers.iter().map(peak).fold(f64::INFINITY, f64::min);
    report.at_least("speed over Kafka Streams'", ours.times(fastest), "times", 3.0);
    report.figure("the same without batches", plain.times(fastest), "times");
    report.at_most("share of Kafka Streams' memory", 100.0 * peak(ours) / least_memory, "%", 10.0);
    report.at_most("memory, idle", idle, "MiB", 25.0);

    for peer in peers {
        site.namespace.remove("pod", &peer.name).await;
    }
    site.stop_engine(&ours.name).await;
    site.stop_engine(&plain.name).await;
}

pub(super) async fn beside_statefun(site: &Site, round: usize, report: &mut Report) {
    const PEER: &str = "Flink StateFun";
    let (load, name) = (Load { round, keys: KEYS }, "beside-statefun");
    let ours = Flow::engine(site, name, total_spec(name, json!({"image": RUST})), load).await;
    let mut flows = [ours, peers::statefun(site, Load { round: round / 4, ..load }).await];
    alternate(site, &mut flows).await;
    for flow in &mut flows {
        flow.verify(site).await;
    }
    let [ours, peer] = flows;
    let [rate, memory] = [RATE, MEMORY].map(|name| format!("beside StateFun: {name}"));
    report.figure(&rate, ours.rates.clone(), "events/s");
    report.beside(&rate, PEER, peer.rates.clone());
    report.figure(&memory, peak(&ours), "MiB");
    report.beside(&memory, PEER, peak(&peer));
    report.figure("speed over StateFun's", ours.times(&peer), "times");
    site.namespace.remove("pod", &peer.name).await;
    site.stop_engine(name).await;
}

fn peak(flow: &Flow) -> f64 {
    mib(flow.process.usage().peak_rss_bytes)
}
