//! The process of `render` and `plan`: it leads at once, listens on no port, and ends by itself.

use std::sync::Arc;

use futures::future::LocalBoxFuture;
use tracing::Level;

use super::{
    flags::{ClusterFlags, Common},
    handle::{Controller, Inner, Process},
    logs,
    program::{self, Program},
};
use crate::{
    Cluster,
    client::{events::Events, leader::Leadership},
    preview,
};

type Start<'a> = Box<dyn FnOnce(Process) -> LocalBoxFuture<'a, anyhow::Result<()>> + 'a>;

pub(super) fn run(
    controller: &Controller,
    command: preview::Command,
    common: &Common,
    flags: ClusterFlags,
    start: Start<'_>,
) -> ! {
    // The usual log lines would describe writes as if they had been made.
    if common.log_level >= Level::DEBUG {
        logs::init(controller.name, common.log_level, common.log_format);
    }
    let name = controller.name;
    let start: preview::Start<'_> = Box::new(move |cluster: Cluster, namespace| {
        let cluster = if cluster.is_offline() { cluster } else { cluster.with_namespaces(&flags.namespaces.0) };
        let (process, _unpublished) =
            process(cluster, name, flags.system_namespace.unwrap_or(namespace), flags.pod_name);
        start(process)
    });
    let code = preview::run(command, &(controller.crds)(), start).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        2
    });
    std::process::exit(code.into())
}

/// A process on the in-process API server, and the task that would publish its Events.
pub(crate) fn process(
    cluster: Cluster,
    name: &'static str,
    namespace: String,
    pod_name: String,
) -> (Process, impl Future<Output = ()>) {
    program::install_crypto_provider();
    let (events, publisher) = Events::new(cluster.clone(), name, String::new(), Default::default());
    let (leadership, program) =
        (Leadership::uncontested(), Program::new(Default::default(), tokio::sync::mpsc::channel(1).0));
    let inner = Inner { cluster, events, namespace, pod_name, leadership, program, recent_edits: Arc::default() };
    (Process(Arc::new(inner)), publisher)
}
