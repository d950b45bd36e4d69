//! A running total, by Weir or by a peer, and rounds in which several take turns.

use std::{
    thread,
    time::{Duration, Instant},
};

use kafka::rdkafka::{
    Message,
    consumer::{BaseConsumer, Consumer},
};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::site::{Site, TIMEOUT, ends, send};
use crate::{Json, Pod, orders::Total};

/// Not timed, so that a JVM has compiled its hot code and the engine's batches have grown.
const WARM_UP_ROUNDS: usize = 2;
const ROUNDS: usize = 5;
/// Latency is that of so many events, sent at this interval.
const PROBES: usize = 300;
const PROBE_INTERVAL: Duration = Duration::from_millis(10);

pub(super) const RUST: &str = "weir.invalid/example-total";

/// How much a flow gets.
#[derive(Clone, Copy)]
pub(super) struct Load {
    /// The events in each round.
    pub(super) round: usize,
    pub(super) keys: usize,
}

/// A process that reads sales from the topic `name`, and writes each key's totals to [`output`].
pub(super) struct Flow {
    pub(super) name: String,
    pub(super) process: Pod,
    load: Load,
    sent: usize,
    /// For each timed round, in events a second.
    pub(super) rates: Vec<f64>,
    /// For each timed round, the process's microseconds for an event.
    pub(super) cpu: Vec<f64>,
}

pub(super) fn output(name: &str) -> String {
    format!("{name}-total")
}

/// The key and the value of a record.
pub(super) fn sale(id: usize, keys: usize) -> (String, String) {
    let context = r#""specversion":"1.0","source":"/bench","type":"sale","datacontenttype":"application/json""#;
    (format!("key-{}", id % keys), format!(r#"{{{context},"id":"{id}","data":"{{\"amount\":5}}"}}"#))
}

/// A processor with default settings, over the Stream `name`.
pub(super) fn total_spec(name: &str, container: Value) -> Value {
    json!({
        "container": container,
        "input": [{"name": name, "parameterName": "sale"}],
        "state": {"name": output(name), "parameterName": "total"},
    })
}

/// The same function, which offers no batches.
pub(super) fn unbatched(mut container: Value) -> Value {
    container["env"] = json!([{"name": "BATCH", "value": "0"}]);
    container
}

/// Runs the rounds. All flows are running, but only one has events at a time, and none is always first.
pub(super) async fn alternate(site: &Site, flows: &mut [Flow]) {
    for round in 0..WARM_UP_ROUNDS + ROUNDS {
        for turn in 0..flows.len() {
            let flow = &mut flows[(round + turn) % flows.len()];
            let (rate, cpu) = flow.round(site).await;
            if round >= WARM_UP_ROUNDS {
                flow.rates.push(rate);
                flow.cpu.push(cpu);
            }
        }
    }
}

impl Flow {
    pub(super) fn new(name: &str, process: Pod, load: Load) -> Self {
        let load = Load { round: load.round.max(1), ..load };
        Self { name: name.into(), process, load, sent: 0, rates: Vec::new(), cpu: Vec::new() }
    }

    /// Starts a processor, from what [`total_spec`] has made for `name`.
    pub(super) async fn engine(site: &Site, name: &str, spec: Value, load: Load) -> Self {
        site.add_stream(name).await;
        site.add_stream(&output(name)).await;
        Self::new(name, site.start_engine(name, spec).await, load)
    }

    /// This flow's rate as a multiple of the other's, round by round.
    pub(super) fn times(&self, other: &Self) -> Vec<f64> {
        self.rates.iter().zip(&other.rates).map(|(ours, theirs)| ours / theirs).collect()
    }

    /// Times a round from the commit of its events until the last total is written.
    async fn round(&mut self, site: &Site) -> (f64, f64) {
        let (Load { round, keys }, output) = (self.load, output(&self.name));
        let staged = site.stage(&self.name, (self.sent..self.sent + round).map(move |id| sale(id, keys))).await;
        self.sent += round;
        let (from, cpu) = (site.written(&output).await, self.process.usage().cpu);
        let start = staged.commit().await;
        let (_, end) =
            site.reach(&format!("offsets in {output}"), from + round, async || site.written(&output).await).await;
        let cpu = self.process.usage().cpu - cpu;
        (round as f64 / (end - start).as_secs_f64(), cpu.as_secs_f64() * 1e6 / round as f64)
    }

    /// The median and the 99th percentile of the time from sending an event to reading its committed total, in ms.
    pub(super) async fn latency(&mut self, site: &Site) -> [f64; 2] {
        let mut millis = self.probe(site, PROBES).await;
        millis.sort_by(f64::total_cmp);
        [millis[PROBES / 2], millis[PROBES * 99 / 100]]
    }

    /// Fails unless the flow has counted every event of some keys exactly once.
    pub(super) async fn verify(&mut self, site: &Site) {
        self.probe(site, 10).await;
    }

    /// Sends further events, slowly, and checks the total that each leads to. Returns how long each took, in ms.
    async fn probe(&mut self, site: &Site, count: usize) -> Vec<f64> {
        let properties = [("group.id", "none"), ("enable.auto.commit", "false"), ("fetch.wait.max.ms", "10")];
        let (producer, reader) = (site.producer(&[("linger.ms", "0")]), site.kafka.client::<BaseConsumer>(&properties));
        reader.assign(&ends(&output(&self.name))).unwrap();
        let (input, first, keys) = (self.name.clone(), self.sent, self.load.keys);
        self.sent += count;
        let probe = move || {
            // The reader must have found the topic's end first.
            let (mut sent, mut millis, begin) = (Vec::new(), Vec::new(), Instant::now() + Duration::from_secs(2));
            while millis.len() < count {
                assert!(begin.elapsed() < TIMEOUT, "{} of {count} totals came from {input}", millis.len());
                if sent.len() < count && Instant::now() >= begin + PROBE_INTERVAL * sent.len() as u32 {
                    sent.push(Instant::now());
                    send(&producer, &input, sale(first + sent.len() - 1, keys));
                }
                let Some(Ok(record)) = reader.poll(Duration::ZERO) else {
                    thread::sleep(Duration::from_millis(1));
                    continue;
                };
                let event: Value = serde_json::from_slice(record.payload().unwrap()).unwrap();
                let id: usize = event["id"].text().parse().unwrap();
                if let Some(at) = id.checked_sub(first).and_then(|index| sent.get(index)) {
                    millis.push(at.elapsed().as_secs_f64() * 1000.0);
                    let total = Total::from_data(&event["data"]).unwrap();
                    assert_eq!(total.count as usize, id / keys + 1, "{input} has miscounted");
                }
            }
            millis
        };
        spawn_blocking(probe).await.unwrap()
    }
}
