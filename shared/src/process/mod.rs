//! What surrounds a controller: flags, logs, probes, leader election and graceful shutdown.
//!
//! `/metrics` serves the default registry of the `prometheus` crate, where a controller may add its own.

pub(crate) mod causes;
mod flags;
mod logs;
pub(crate) mod metrics;
mod preview;
mod probes;
mod program;

use std::{io::Write, sync::Arc, time::Duration};

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches};
use futures::future::OptionFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub use self::program::{Program, Standalone, standalone};
use self::{
    flags::{Command, CommandLine, Common, ClusterFlags},
    program::Lifecycle,
};
use crate::{
    Cluster, Key,
    client::{
        events::Events,
        leader::{Election, Leadership},
    },
    queue::BacklogPause,
};

/// Closes idle connections to the API server, each of which could be dead and cost a request its whole timeout.
/// No watch is silent for this long.
const READ_TIMEOUT: Duration = Duration::from_secs(55);

/// Describes a controller to [`main`].
pub struct Controller {
    /// The name of the crate and its binary.
    pub name: &'static str,
    /// One line for `--help`.
    pub about: &'static str,
    /// Its CustomResourceDefinitions, from [`crate::api::crd::definition`].
    pub crds: fn() -> Vec<Value>,
}

/// A handle to the running process.
#[derive(Clone)]
pub struct Process(Arc<Inner>);

struct Inner {
    cluster: Cluster,
    events: Events,
    namespace: String,
    pod_name: String,
    leadership: Leadership,
    backlog_pause: Arc<BacklogPause>,
    program: Program,
}

impl Process {
    /// The API server.
    pub fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    /// Forbids writes from `until` on, even while this replica leads. `None` lifts that.
    pub fn limit_writes(&self, until: Option<tokio::time::Instant>) {
        self.0.leadership.limit(until);
    }

    /// Publishes Events.
    pub fn events(&self) -> &Events {
        &self.0.events
    }

    /// The namespace that the controller is installed in.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The name of this replica.
    pub fn pod_name(&self) -> &str {
        &self.0.pod_name
    }

    /// Whether this replica holds the Lease now. Ask just before a write that does not go through [`Cluster`].
    pub fn is_leader(&self) -> bool {
        self.0.leadership.is_held()
    }

    /// `/readyz` fails, and names `part`, while any part is not ready.
    pub fn set_ready(&self, part: &'static str, ready: bool) {
        self.0.program.set_trouble(part, (!ready).then_some(part));
    }

    /// Cancelled on SIGTERM or SIGINT.
    pub fn shutdown(&self) -> CancellationToken {
        self.0.program.shutdown()
    }

    /// How long shutdown waits for the tasks of [`Self::spawn`].
    pub fn drain_time(&self) -> Duration {
        self.0.program.drain_time()
    }

    /// Starts a task that shutdown waits for, up to `--drain-seconds`.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.program.spawn(task);
    }

    pub(crate) fn spawn_until_shutdown(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.shutdown().run_until_cancelled_owned(task));
    }

    pub(crate) fn backlog_pause(&self) -> &Arc<BacklogPause> {
        &self.0.backlog_pause
    }

    pub(crate) fn leadership(&self) -> &Leadership {
        &self.0.leadership
    }
}

/// The whole of a controller's `main`. `start` sets the work going, and the process is ready once it returns.
pub fn main<Flags: clap::Args>(
    controller: &Controller,
    start: impl AsyncFnOnce(Process, Flags) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    run_main(controller, None, start)
}

/// As [`main`], for a further binary `name` of the controller's crate, whose replicas all work and elect no leader.
pub fn worker<Flags: clap::Args>(
    controller: &Controller,
    name: &'static str,
    start: impl AsyncFnOnce(Process, Flags) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    run_main(controller, Some(name), start)
}

fn run_main<Flags: clap::Args>(
    controller: &Controller,
    worker: Option<&'static str>,
    start: impl AsyncFnOnce(Process, Flags) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (name, elects) = (worker.unwrap_or(controller.name), worker.is_none());
    let matches = CommandLine::<Flags>::command().name(name).about(controller.about).long_about(None);
    let matches = matches.mut_arg("lease_name", |a| a.hide(!elects)).mut_arg("lease_seconds", |a| a.hide(!elects));
    // So that a flag may also follow the sub-command.
    let matches = matches.mut_args(|flag| if flag.is_required_set() { flag } else { flag.global(true) });
    let matches = matches.mut_subcommands(|command| command.hide(!elects));
    let CommandLine { command, common, cluster, own } = CommandLine::<Flags>::from_arg_matches(&matches.get_matches())?;
    if let Some(Command::Crds) = command {
        return Ok(std::io::stdout().write_all(crate::api::crd::to_yaml(&(controller.crds)())?.as_bytes())?);
    }
    if let Some(Command::Preview(command)) = command {
        anyhow::ensure!(elects, "only {} has this sub-command", controller.name);
        preview::run(controller, command, &common, cluster, Box::new(|process| Box::pin(start(process, own))));
    }
    let main_future = run(name, elects, &common, cluster, async |process| start(process, own).await);
    program::block_on(controller.name, &common, main_future)
}

async fn run(
    name: &'static str,
    elects: bool,
    common: &Common,
    flags: ClusterFlags,
    start: impl AsyncFnOnce(Process) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let lifecycle = Lifecycle::begin(common).await?;
    let mut config = kube::Config::infer().await.context("found no cluster: set KUBECONFIG, or run in a pod")?;
    // Our loops retry. The client's own retries could send a write long after the Lease has run out.
    config.default_retry = false;
    config.read_timeout = Some(READ_TIMEOUT);
    config.reset_reader_on_write = true;
    let namespace = flags.system_namespace.unwrap_or_else(|| config.default_namespace.clone());
    let leadership = Leadership::default();
    let mut cluster = Cluster::new(config.try_into()?, leadership.clone()).with_namespaces(&flags.namespaces.0);
    cluster.namespace_cache_bytes = usize::from(flags.namespace_cache_mib) << 20;
    let cluster = if elects { cluster } else { cluster.unguarded() };

    let drained = CancellationToken::new();
    let (events, publisher) = Events::new(cluster.unguarded(), name, flags.pod_name.clone(), drained.clone());
    let publisher = tokio::spawn(publisher);
    let lease = Key::new(&namespace, flags.lease_name.as_deref().unwrap_or(name));
    // A restarted container has the same pod name, but must not inherit the Lease.
    let identity = format!("{}_{:08x}", flags.pod_name, fastrand::u32(..));
    let election =
        Election::new(&cluster, lease, identity, Duration::from_secs(flags.lease_seconds), leadership.clone());
    let election = elects.then(|| election.run(lifecycle.program().shutdown(), drained.clone()));
    let election = tokio::spawn(OptionFuture::from(election));

    let (pod_name, program) = (flags.pod_name, lifecycle.program());
    let process =
        Process(Arc::new(Inner { cluster, events, namespace, pod_name, leadership, program, backlog_pause: Arc::default() }));
    let result = lifecycle.run(start(process.clone())).await;
    drained.cancel();
    _ = tokio::join!(election, tokio::time::timeout(Duration::from_secs(2), publisher));
    result
}
