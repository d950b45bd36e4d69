//! streamprocessor-engine: a running total beside its peers, what batches gain, timers, and the time to restore. And,
//! as a benchmark of its own, what it costs to remove duplicates.

mod batches;
mod duplicates;
mod flow;
mod peers;
mod restore;
mod site;
mod timers;
mod total;

use clap::ValueEnum;

pub(super) use self::duplicates::run as duplicates;
use self::site::Site;
use super::{Args, Report};
use crate::Cluster;

/// The events in a round of the running total. Every other amount follows from it.
const ROUND: usize = 250_000;
const KEYS: usize = 10_000;

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Case {
    Total,
    Restore,
    HotKey,
    Python,
    Timers,
    Statefun,
}

pub(super) async fn run(cluster: &Cluster, report: &mut Report, args: &Args) {
    let (cases, round) = (args.cases(), args.size(ROUND));
    let site = Site::new(cluster).await;
    for case in cases {
        match case {
            Case::Total => total::beside_kafka_streams(&site, round, report).await,
            Case::Restore => restore::run(&site, 4 * round, report).await,
            Case::HotKey => batches::hot_key(&site, round, report).await,
            Case::Python => batches::python(&site, round, report).await,
            Case::Timers => timers::run(&site, 4 * round, report).await,
            Case::Statefun => total::beside_statefun(&site, round, report).await,
        }
    }
}
