//! delivery-kafka and delivery-jetstream: key order, hot and stuck keys, batches, the adaptive limit, and HTTPS.

mod cases;
mod input;
mod jetstream;
mod kafka;
mod parallel_consumer;
mod rounds;

use std::{panic::AssertUnwindSafe, time::Duration};

use clap::ValueEnum;
use futures::FutureExt;
use serde_json::Value;

use self::{input::Input, jetstream::JetStream, kafka::KafkaSources, rounds::Bench};
use super::{Args, Report};
use crate::{Cluster, Pod};

/// The events of the largest input. Rounds end early rather than use it up.
const EVENTS: usize = 600_000;
const CASE_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Case {
    KeyOrder,
    Peer,
    Skew,
    Batches,
    Limit,
    Https,
}

/// A broker, and the controller that delivers from it.
trait Broker {
    /// What an event's request has, for the direct client.
    const HEADERS: &[(&str, &str)];
    /// How many times the rate of single direct requests batches must reach.
    const BATCH_TARGET: Option<f64>;

    async fn load(&self, input: &Input);
    /// Creates an object that delivers all of `input` to the Destination `sink`.
    async fn start(&self, name: &str, input: &Input, settings: Settings, sink: Value);
    /// Asks for the deletion of every object.
    async fn delete_all(&self);
    async fn wait_deleted(&self);
    /// The process that delivers.
    fn pod(&self) -> Pod;
    /// The address of a Kafka broker, which the peer needs.
    fn kafka_server(&self) -> Option<&str>;
}

/// Whatever is not here has its default.
#[derive(Clone, Copy)]
struct Settings {
    in_flight: usize,
    mode: Mode,
}

#[derive(Clone, Copy)]
enum Mode {
    Unordered,
    KeyOrder,
    /// Unordered batches of this size.
    Batches(usize),
}

pub(super) async fn kafka(cluster: &Cluster, report: &mut Report, args: &Args) {
    let namespace = super::namespace(cluster).await;
    run(Bench::new(&namespace, KafkaSources::new(&namespace), args.size(EVENTS)).await, report, args).await;
}

pub(super) async fn jetstream(cluster: &Cluster, report: &mut Report, args: &Args) {
    let namespace = super::namespace(cluster).await;
    run(Bench::new(&namespace, JetStream::new(&namespace), args.size(EVENTS)).await, report, args).await;
}

async fn run(bench: Bench<impl Broker>, report: &mut Report, args: &Args) {
    let mut unfinished = 0;
    for case in args.cases::<Case>() {
        if let Err(cause) = attempt(bench.run(case, report)).await {
            report.note(format!("The case {case:?} {cause}."));
            unfinished += 1;
        }
        if let Err(cause) = attempt(bench.clear()).await {
            report.note(format!("The clean-up after the case {case:?} {cause}."));
        }
    }
    report.at_most("cases that did not finish", f64::from(unfinished), "", 0.0);
}

/// Keeps a failure from costing the other cases their figures.
async fn attempt(work: impl Future<Output = ()>) -> Result<(), String> {
    match tokio::time::timeout(CASE_DEADLINE, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(result) => result.map_err(|_| "failed: the run's error output has the cause".into()),
        Err(_) => Err(format!("did not finish within {CASE_DEADLINE:?}")),
    }
}
