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
    program::install_crypto_provider();
    let name = controller.name;
    let start: preview::Start<'_> = Box::new(move |cluster: Cluster, namespace| {
        let cluster = if cluster.is_offline() { cluster } else { cluster.with_namespaces(&flags.namespaces.0) };
        let (events, _unpublished) = Events::new(cluster.clone(), name, String::new(), Default::default());
        start(Process(Arc::new(Inner {
            cluster,
            events,
            namespace: flags.system_namespace.unwrap_or(namespace),
            pod_name: flags.pod_name,
            leadership: Leadership::uncontested(),
            program: Program::for_preview(),
            backlog_pause: Arc::default(),
        })))
    });
    let code = preview::run(command, &(controller.crds)(), start).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        2
    });
    std::process::exit(code.into())
}
