//! `render` and `plan`: what the controller would do, found by letting it do it to a copy.
//!
//! The controller starts as it always does, but its API server is `server`, in this process. That keeps every write
//! in a `store`, which is filled from files or by reading a cluster. So a preview has no logic of its own that could
//! drift from the reconcilers'. Brokers are outside the copy: whatever would reach one asks [`crate::Cluster::preview`].

mod request_info;
mod input;
mod live;
mod manifests;
mod output;
mod plan;
mod render;
mod schema;
mod server;
mod storage;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use serde_json::Value;

use self::{live::LiveCluster, server::Server};
use crate::{
    Cluster, Failure, Kind, Object, Pass,
    api::conditions::{Condition, ConditionStatus, READY},
};

/// On the preview's own clock, which jumps ahead whenever no task has work. Longer than a status is held back.
const QUIET_PERIOD: Duration = Duration::from_secs(12);
const MAX_ROUNDS: usize = 8;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check manifests and print the objects that they lead to, without a cluster. Exits with 1 if one is invalid
    Render {
        /// A YAML or JSON file, or - for standard input. Give it once for each file
        #[arg(short, long = "filename", value_name = "FILE", required = true, num_args = 1..)]
        files: Vec<PathBuf>,
        /// The namespace of objects that name none
        #[arg(short, long, default_value = "default")]
        namespace: String,
    },
    /// Show what the controller would change in the cluster, and change nothing. Exits with 0 for no change, 1 for
    /// changes and 2 for an error
    Plan,
}

/// Starts the controller on a cluster, given the namespace of the account.
pub(crate) type Start<'a> = Box<dyn FnOnce(Cluster, String) -> LocalBoxFuture<'a, anyhow::Result<()>> + 'a>;

/// A running `render` or `plan`, which collects what the passes have to say.
#[derive(Default)]
pub struct Preview {
    offline: bool,
    findings: Mutex<BTreeMap<String, Finding>>,
    tolerated_reasons: Mutex<Vec<&'static str>>,
}

/// About one object, by its UID.
#[derive(Default)]
struct Finding {
    /// As the object was before the preview.
    was_ready: Option<bool>,
    /// Those of its last pass, each with whether it keeps the object from being ready.
    failures: Vec<(Failure, bool)>,
    notes: Vec<String>,
    /// Changes outside the cluster.
    actions: Vec<String>,
}

impl Preview {
    /// Whether this is `render`, for which nothing exists but what the files hold.
    pub(crate) fn is_offline(&self) -> bool {
        self.offline
    }

    /// Names the reasons of failures that only mean that something is not in the files. `render` lets them pass.
    pub fn tolerate(&self, reasons: &[&'static str]) {
        self.tolerated_reasons.lock().extend(reasons);
    }

    /// Records a change that the controller would make in a broker, such as "create topic a".
    pub fn would(&self, object: &Object, action: String) {
        let mut findings = self.findings.lock();
        let actions = &mut findings.entry(object.uid.clone()).or_default().actions;
        if !actions.contains(&action) {
            actions.push(action);
        }
    }

    /// Tells the user something about an object that has no passes of its own.
    pub fn note(&self, object: &Object, note: String) {
        let mut findings = self.findings.lock();
        let notes = &mut findings.entry(object.uid.clone()).or_default().notes;
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Takes in the conditions that a pass `found`, of which `Ready` sums up the `required`.
    pub(crate) fn observe(
        &self,
        pass: &Pass,
        object: &Object,
        required: &[&str],
        stored: &[Condition],
        found: &[Condition],
    ) {
        let mut findings = self.findings.lock();
        let finding = findings.entry(object.uid.clone()).or_default();
        finding
            .was_ready
            .get_or_insert_with(|| stored.iter().any(|it| it.type_ == READY && it.status == ConditionStatus::True));
        finding.failures.clear();
        finding.notes = pass.notes();
        for condition in found {
            let affects_ready = condition.type_ == READY || required.contains(&condition.type_.as_str());
            match condition.failure() {
                Some(failure) if failure.next == crate::failure::Next::RetrySilently => {}
                Some(failure) => finding.failures.push((failure, affects_ready)),
                // Such a condition says what has no effect.
                None if condition.status == ConditionStatus::False && !affects_ready => {
                    finding.notes.push(condition.message.clone())
                }
                None => {}
            }
        }
    }

    /// The kind that a user names, where no server can be asked for its plural.
    pub(crate) fn guess(api_version: &str, kind: &str) -> Kind {
        let named = kube::core::GroupVersionKind::gvk("", "", kind);
        let plural = kube::core::ApiResource::from_gvk(&named).plural;
        Kind { api_version: api_version.to_owned().into(), name: kind.to_owned().into(), plural: plural.into() }
    }
}

/// Returns the exit code. An error is one of 2.
pub(crate) fn run(command: Command, crds: &[Value], start: Start<'_>) -> anyhow::Result<u8> {
    match command {
        Command::Render { files, namespace } => render::run(&files, namespace, crds, start),
        Command::Plan => {
            let (live, namespace) = LiveCluster::connect()?;
            let server = Server::new(crds, Some(live));
            let settled = settle(&server, namespace, start);
            plan::print(&server, settled)
        }
    }
}

/// Runs the controller until it has nothing more to write.
fn settle(server: &Arc<Server>, namespace: String, start: Start<'_>) -> anyhow::Result<Arc<Preview>> {
    let preview = Arc::new(Preview { offline: server.is_offline(), ..Preview::default() });
    // Without an I/O driver, no asynchronous client can open a connection.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let cluster = Cluster::for_preview(server.client(), preview.clone());
        let started = tokio::time::timeout(QUIET_PERIOD, start(cluster, namespace)).await;
        started.ok().context("the controller cannot start without what it failed to read")??;
        for _ in 0..MAX_ROUNDS {
            let before = server.storage().version();
            tokio::time::sleep(QUIET_PERIOD).await;
            if server.storage().version() == before && server.storage().is_settled() {
                return Ok(preview);
            }
        }
        bail!("the controller does not come to rest")
    })
}
