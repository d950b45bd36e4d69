//! Senders take turns: the sink holds the calls of all but one, so that none has to be restarted between rounds.

use std::{cell::Cell, net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Request, header::CONTENT_TYPE};
use serde::Serialize;
use serde_json::json;

use super::{Broker, Input, Settings};
use crate::{
    Certificate, Json, Namespace, Pod,
    bench::{mib, program_pod},
    programs::delivery_end::{
        direct::Load,
        sink::{self, Behaviour, Gate, Tally, Until},
    },
};

pub(super) const ROUNDS: usize = 3;
const WINDOW: Duration = Duration::from_secs(2);
/// Not timed, since a sender whose calls were held starts with a full buffer.
const LEAD_IN: Duration = Duration::from_millis(400);
/// For a sender's first call.
const START_DEADLINE: Duration = Duration::from_secs(40);
/// The label of the pods that end with their case.
pub(super) const PEER_LABEL: &str = "peer";

pub(super) struct Bench<B> {
    pub(super) namespace: Namespace,
    pub(super) broker: B,
    /// Has no hot keys.
    pub(super) uniform: Input,
    sink: Pod,
    load: Pod,
    /// The sink's, without TLS.
    pub(super) address: SocketAddr,
    ca: String,
    runs: Cell<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheme {
    Http,
    Https,
}

/// Weir, a peer or the direct client, with its run at the sink.
pub(super) struct Sender {
    pub(super) run: String,
    pub(super) process: Pod,
    /// How many events it may deliver in all.
    pub(super) usable: usize,
}

/// A sender's figures, with a rate and a processor time for each round.
#[derive(Default)]
pub(super) struct Flow {
    pub(super) events_per_second: Vec<f64>,
    pub(super) cpu_micros_per_event: Vec<f64>,
    /// Of its process, up to its last turn.
    pub(super) peak_mib: f64,
    /// Since its start, so with what was not timed.
    pub(super) tally: Tally,
}

impl Flow {
    /// Round by round, so that each share compares two that met the same machine.
    pub(super) fn percent_of(&self, other: &Self) -> Vec<f64> {
        self.events_per_second.iter().zip(&other.events_per_second).map(|(one, other)| 100.0 * one / other).collect()
    }
}

impl<B: Broker> Bench<B> {
    pub(super) async fn new(namespace: &Namespace, broker: impl Future<Output = B>, events: usize) -> Self {
        let end = |name| program_pod(namespace, name, "delivery-end");
        let (broker, sink, load) = tokio::join!(broker, end("sink"), end("load"));
        let uniform = Input { name: "uniform", events, hot_keys: 0, hot_percent: 0 };
        broker.load(&uniform).await;
        let address = sink.address(&sink::PORT.to_string()).await;
        let Certificate { ca, cert, key } = Certificate::new(&[&address.ip().to_string()]).unwrap();
        post(&sink, "/tls", (cert, key)).await;
        Self {
            namespace: namespace.within(START_DEADLINE),
            broker,
            uniform,
            sink,
            load,
            address,
            ca,
            runs: Cell::new(0),
        }
    }

    /// Returns the name of a new run.
    pub(super) async fn add_run(&self, behaviour: Behaviour) -> String {
        let run = format!("run-{}", self.runs.replace(self.runs.get() + 1));
        post(&self.sink, &format!("/add/{run}"), behaviour).await;
        run
    }

    pub(super) async fn ours(&self, input: &Input, settings: Settings, behaviour: Behaviour, scheme: Scheme) -> Sender {
        let run = self.add_run(behaviour).await;
        let sink = match scheme {
            Scheme::Http => json!({"uri": format!("http://{}/{run}", self.address)}),
            Scheme::Https => json!({"uri": format!("https://{}/{run}", self.tls_address()), "CACerts": self.ca}),
        };
        self.broker.start(&run, input, settings, sink).await;
        Sender { run, process: self.broker.pod(), usable: input.usable() }
    }

    pub(super) async fn direct(&self, concurrency: usize, behaviour: Behaviour, scheme: Scheme) -> Sender {
        let run = self.add_run(behaviour).await;
        let (sink, ca) = match scheme {
            Scheme::Http => (self.address, None),
            Scheme::Https => (self.tls_address(), Some(self.ca.clone())),
        };
        let headers = B::HEADERS.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        post(&self.load, "/direct", Load { sink, run: run.clone(), ca, headers, concurrency }).await;
        Sender { run, process: self.load.clone(), usable: usize::MAX }
    }

    fn tls_address(&self) -> SocketAddr {
        SocketAddr::new(self.address.ip(), sink::TLS_PORT)
    }

    /// Gives each sender `rounds` turns, and adds them to its flow.
    pub(super) async fn alternate(&self, senders: &[Sender], rounds: usize, flows: &mut [Flow]) {
        for sender in senders {
            self.wait_first_call(sender).await;
        }
        for rounds_left in (1..=rounds).rev() {
            for (sender, flow) in senders.iter().zip(&mut *flows) {
                self.turn(sender, rounds_left, flow).await;
            }
        }
    }

    pub(super) async fn compare<const N: usize>(&self, senders: [Sender; N]) -> [Flow; N] {
        let mut flows = std::array::from_fn(|_| Flow::default());
        self.alternate(&senders, ROUNDS, &mut flows).await;
        flows
    }

    /// Lets a sender deliver untimed, for at most half of its events.
    pub(super) async fn warm_up(&self, sender: &Sender, time: Duration) {
        self.wait_first_call(sender).await;
        self.set_gate(sender, Gate::Open).await;
        self.tally(sender, Until { counted: sender.usable / 2, timeout: time }).await;
        self.set_gate(sender, Gate::Closed).await;
    }

    pub(super) async fn wait_first_call(&self, sender: &Sender) {
        let has_called = async || self.tally(sender, Until::default()).await.calls > 0;
        self.namespace.wait_until(&format!("the first call of {}", sender.run), has_called).await;
    }

    /// It ends early when it has used its part of the events that are left.
    pub(super) async fn turn(&self, sender: &Sender, rounds_left: usize, flow: &mut Flow) {
        let used = self.tally(sender, Until::default()).await.counted;
        assert!(used < sender.usable, "{} has used its input up: give a larger size", sender.run);
        let part = (sender.usable - used) / rounds_left;
        let sample =
            async |counted, timeout| (self.tally(sender, Until { counted, timeout }).await, sender.process.usage());
        self.set_gate(sender, Gate::Open).await;
        let (first, before) = sample(used + part / 5, LEAD_IN).await;
        let (last, after) = sample(used + part, WINDOW).await;
        self.set_gate(sender, Gate::Closed).await;
        let events = (last.counted - first.counted) as f64;
        flow.events_per_second.push(events / (last.elapsed - first.elapsed).as_secs_f64());
        flow.cpu_micros_per_event.push((after.cpu - before.cpu).as_secs_f64() * 1e6 / events.max(1.0));
        (flow.peak_mib, flow.tally) = (mib(after.peak_rss_bytes), last);
    }

    async fn set_gate(&self, sender: &Sender, gate: Gate) {
        post(&self.sink, &format!("/gate/{}", sender.run), gate).await;
    }

    async fn tally(&self, sender: &Sender, until: Until) -> Tally {
        serde_json::from_str(&post(&self.sink, &format!("/tally/{}", sender.run), until).await).unwrap()
    }

    /// Ends every sender.
    pub(super) async fn clear(&self) {
        self.broker.delete_all().await;
        let peers = self.namespace.list("pods", PEER_LABEL).await;
        for peer in &peers {
            // It prints only errors.
            eprint!("{}", self.namespace.pod(peer.name()).logs());
            self.namespace.delete("pod", peer.name()).await;
        }
        for peer in &peers {
            self.namespace.wait_gone("pod", peer.name()).await;
        }
        post(&self.load, "/end", ()).await;
        post(&self.sink, "/end", ()).await;
        self.broker.wait_deleted().await;
    }
}

async fn post(pod: &Pod, path: &str, body: impl Serialize) -> String {
    let body = Bytes::from(serde_json::to_vec(&body).unwrap());
    let request = Request::post(path).header(CONTENT_TYPE, "application/json").body(body).unwrap();
    let response = pod.try_request("8080", request).await.unwrap_or_else(|error| panic!("POST {path}: {error}"));
    assert!(response.status().is_success(), "POST {path}: {response:?}");
    response.into_body()
}
