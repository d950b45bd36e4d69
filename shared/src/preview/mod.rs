//! `render` and `plan`: dry runs of the real controller against an in-memory copy of the cluster.
//!
//! The controller starts as it always does, but its API server is `server`, in this process. That keeps every write in
//! `storage`, which is filled from files or by reading a cluster. So a preview has no logic of its own that could drift
//! from the reconcilers'. Brokers are not copied: code that would reach one checks [`crate::Cluster::preview`].

mod findings;
mod input;
mod live;
mod manifests;
mod output;
mod plan;
mod render;
pub(crate) mod request_info;
pub(crate) mod schema;
pub(crate) mod server;
mod settle;
pub(crate) mod storage;

use std::path::PathBuf;

use serde_json::Value;

pub use self::findings::Preview;
pub(crate) use self::settle::Start;
use self::{live::LiveCluster, server::Server, settle::settle};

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

/// Runs a sub-command and returns its exit code. On an error the caller exits with 2.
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
