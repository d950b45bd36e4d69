//! The cases, with their targets.

use std::time::Duration;

use super::{
    Broker, Case, Input, Mode, Settings, attempt, parallel_consumer,
    rounds::{
        Bench, Flow, ROUNDS,
        Scheme::{Http, Https},
    },
};
use crate::{
    bench::{Report, Spread},
    programs::delivery_end::sink::Behaviour,
};

const KEY_ORDER: Settings = Settings { in_flight: 1000, mode: Mode::KeyOrder };
const SLOW: Behaviour = Behaviour {
    delay: Duration::from_millis(50),
    capacity: None,
    checks_order: true,
    hot_keys: 0,
    hot_keys_fail: false,
};
/// For the trivial sink: the default of a KafkaSource.
const IN_FLIGHT: usize = 50;
const CAPACITY: usize = 40;
/// Not timed, so that the JVM has compiled its hot code.
const PEER_WARM_UP: Duration = Duration::from_secs(8);

impl<B: Broker> Bench<B> {
    pub(super) async fn run(&self, case: Case, report: &mut Report) {
        match case {
            Case::KeyOrder => self.key_order(report).await,
            Case::Peer => self.peer(report).await,
            Case::Skew => self.skew(report).await,
            Case::Batches => self.batches(report).await,
            Case::Limit => self.limit(report).await,
            Case::Https => self.https(report).await,
        }
    }

    async fn key_order(&self, report: &mut Report) {
        let ours = self.ours(&self.uniform, KEY_ORDER, SLOW, Http).await;
        let [direct, ours] = self.compare([self.direct(KEY_ORDER.in_flight, SLOW, Http).await, ours]).await;
        rate(report, "key order", &ours, ("direct HTTP", &direct));
        report.at_least("key order: share of direct", ours.percent_of(&direct), "%", 85.0);
        report.figure("key order: CPU", ours.cpu_micros_per_event.clone(), "µs/event");
        order(report, "key order", &ours);
        report.at_most("key order: peak memory", ours.peak_mib, "MiB", 100.0);
    }

    async fn peer(&self, report: &mut Report) {
        let Some(server) = self.broker.kafka_server() else { return };
        let (ours, mut peers) = (self.ours(&self.uniform, KEY_ORDER, SLOW, Http).await, Vec::new());
        for setup in parallel_consumer::SETUPS {
            peers.push((setup.name, setup.start(self, server, KEY_ORDER.in_flight, SLOW).await, Flow::default()));
        }
        for (_, peer, _) in &peers {
            self.warm_up(peer, PEER_WARM_UP).await;
        }
        let mut our_flow = Flow::default();
        self.wait_first_call(&ours).await;
        for rounds_left in (1..=ROUNDS).rev() {
            self.turn(&ours, rounds_left, &mut our_flow).await;
            for (name, peer, mut flow) in std::mem::take(&mut peers) {
                match attempt(self.turn(&peer, rounds_left, &mut flow)).await {
                    Ok(()) => peers.push((name, peer, flow)),
                    Err(cause) => report.note(format!("The Parallel Consumer, {name}, {cause}.")),
                }
            }
        }
        assert!(!peers.is_empty(), "no setup of the peer has finished");

        // Returns ours, and the least and the most of the peer's setups.
        let mut figure = |name: &str, unit: &str, value: fn(&Flow) -> Spread| {
            let name = format!("beside the peer: {name}");
            report.figure(&name, value(&our_flow), unit);
            for (setup, _, flow) in &peers {
                report.beside(&name, &format!("Parallel Consumer, {setup}"), value(flow));
            }
            let medians = peers.iter().map(|(_, _, flow)| value(flow).median);
            (value(&our_flow).median, medians.clone().fold(f64::INFINITY, f64::min), medians.fold(0.0, f64::max))
        };
        let (rate, _, best_rate) = figure("rate", "events/s", |flow| flow.events_per_second.clone().into());
        let (cpu, least_cpu, _) = figure("CPU", "µs/event", |flow| flow.cpu_micros_per_event.clone().into());
        let (memory, least_memory, _) = figure("peak memory", "MiB", |flow| flow.peak_mib.into());
        figure("inversions and overlaps", "", |flow| ((flow.tally.inversions + flow.tally.overlaps) as f64).into());
        report.at_least("share of the Parallel Consumer's rate", 100.0 * rate / best_rate, "%", 100.0);
        report.at_most("share of the Parallel Consumer's CPU", 100.0 * cpu / least_cpu, "%", 50.0);
        report.at_most("share of the Parallel Consumer's memory", 100.0 * memory / least_memory, "%", 20.0);
    }

    /// A key gets at most 20 calls a second, so a hot key's backlog must grow. Only the other keys are counted: hot ones
    /// rightly take one call in flight each, which is at most 1% of all.
    async fn skew(&self, report: &mut Report) {
        let events = self.uniform.events / 2;
        // The shares that the first ten, and the first, of 10,000 keys have by Zipf's law.
        let skewed = Input { name: "skewed", events, hot_keys: 10, hot_percent: 30 };
        let stuck = Input { name: "stuck", events, hot_keys: 1, hot_percent: 10 };
        tokio::join!(self.broker.load(&skewed), self.broker.load(&stuck));
        let start = async |input: &Input, hot_keys_fail| {
            self.ours(input, KEY_ORDER, Behaviour { hot_keys: input.hot_keys, hot_keys_fail, ..SLOW }, Http).await
        };
        let senders = [start(&self.uniform, false).await, start(&skewed, false).await, start(&stuck, true).await];
        let [uniform, skewed, stuck] = self.compare(senders).await;
        for (name, flow) in [("ten hot keys", &skewed), ("one stuck key", &stuck)] {
            rate(report, &format!("{name}, the others"), flow, ("Weir with uniform keys", &uniform));
            report.at_least(&format!("{name}, the others: share of uniform"), flow.percent_of(&uniform), "%", 90.0);
            order(report, name, flow);
        }
        report.figure("these three at once: peak memory", stuck.peak_mib, "MiB");
    }

    /// A round can use most of the input, so each has a new object.
    async fn batches(&self, report: &mut Report) {
        let (settings, trivial) = (Settings { in_flight: IN_FLIGHT, mode: Mode::Batches(100) }, Behaviour::default());
        let mut flows: [Flow; 2] = Default::default();
        for _ in 0..ROUNDS {
            let ours = self.ours(&self.uniform, settings, trivial, Http).await;
            self.alternate(&[self.direct(IN_FLIGHT, trivial, Http).await, ours], 1, &mut flows).await;
            self.clear().await;
        }
        let [direct, ours] = flows;
        rate(report, "batches of 100", &ours, ("direct HTTP", &direct));
        let name = "batches of 100: speed over single requests";
        let times = Vec::from_iter(ours.percent_of(&direct).iter().map(|percent| percent / 100.0));
        match B::BATCH_TARGET {
            Some(target) => report.at_least(name, times, "times", target),
            None => report.figure(name, times, "times"),
        }
        report.figure("batches of 100: CPU", ours.cpu_micros_per_event, "µs/event");
        report.figure("batches of 100: mean size", ours.tally.counted as f64 / ours.tally.calls as f64, "events");
    }

    /// The best fixed limit is the sink's capacity: it is never refused, and the sink can do no more.
    async fn limit(&self, report: &mut Report) {
        let (name, full) = ("a sink that takes 40", Behaviour { capacity: Some(CAPACITY), ..SLOW });
        let start = async |in_flight| self.ours(&self.uniform, Settings { in_flight, ..KEY_ORDER }, full, Http).await;
        let [fixed, ours] = self.compare([start(CAPACITY).await, start(KEY_ORDER.in_flight).await]).await;
        rate(report, name, &ours, ("Weir with a limit of 40", &fixed));
        report.at_least(&format!("{name}: share of that"), ours.percent_of(&fixed), "%", 90.0);
        report.figure(&format!("{name}: refused since the start"), ours.tally.refused as f64, "calls");
        order(report, name, &ours);
    }

    /// It uses only settings that every release has, so that releases can be compared.
    async fn https(&self, report: &mut Report) {
        let (settings, trivial) = (Settings { in_flight: IN_FLIGHT, mode: Mode::Unordered }, Behaviour::default());
        let ours = self.ours(&self.uniform, settings, trivial, Https).await;
        let [direct, ours] = self.compare([self.direct(IN_FLIGHT, trivial, Https).await, ours]).await;
        rate(report, "HTTPS", &ours, ("direct HTTP", &direct));
        report.figure("HTTPS: share of direct", ours.percent_of(&direct), "%");
        report.figure("HTTPS: CPU", ours.cpu_micros_per_event, "µs/event");
    }
}

fn rate(report: &mut Report, case: &str, ours: &Flow, (other, theirs): (&str, &Flow)) {
    let name = format!("{case}: rate");
    report.figure(&name, ours.events_per_second.clone(), "events/s");
    report.beside(&name, other, theirs.events_per_second.clone());
}

fn order(report: &mut Report, case: &str, flow: &Flow) {
    report.at_most(&format!("{case}: inversions"), flow.tally.inversions as f64, "", 0.0);
    report.at_most(&format!("{case}: overlapping calls of a key"), flow.tally.overlaps as f64, "", 0.0);
}
