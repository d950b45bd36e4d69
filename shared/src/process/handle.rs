//! A controller's description, and its handle to the running process.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::program::Program;
use crate::{
    Cluster,
    client::{LeaseWatch, events::Events, leader::Leadership},
    queue::RecentEdits,
};

/// Describes a controller to [`super::main`].
pub struct Controller {
    /// The name of the crate and its binary.
    pub name: &'static str,
    /// One line for `--help`.
    pub about: &'static str,
    /// Its CustomResourceDefinitions, from [`crate::api::crd::definition`].
    pub crds: fn() -> Vec<Value>,
}

/// The [`Controller`] with these `crds`, and with the name and description of the crate that uses it.
#[macro_export]
macro_rules! controller {
    ($crds:expr) => {
        $crate::process::Controller { name: env!("CARGO_PKG_NAME"), about: env!("CARGO_PKG_DESCRIPTION"), crds: $crds }
    };
}

/// A handle to the running process.
#[derive(Clone)]
pub struct Process(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) cluster: Cluster,
    pub(super) events: Events,
    pub(super) namespace: String,
    pub(super) pod_name: String,
    pub(super) leadership: Leadership,
    pub(super) recent_edits: Arc<parking_lot::Mutex<RecentEdits<String>>>,
    pub(super) program: Program,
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

    /// Follows who holds the Lease.
    pub fn lease(&self) -> LeaseWatch {
        self.0.leadership.watch()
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

    /// `/readyz` fails, and names `part`, while any part is not ready.
    pub fn set_ready(&self, part: &'static str, ready: bool) {
        self.0.program.set_unready(part, (!ready).then_some(part));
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

    pub(crate) fn recent_edits(&self) -> &Arc<parking_lot::Mutex<RecentEdits<String>>> {
        &self.0.recent_edits
    }

    pub(crate) fn leadership(&self) -> &Leadership {
        &self.0.leadership
    }
}
