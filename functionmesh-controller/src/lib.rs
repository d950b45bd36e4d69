//! Turns a FunctionMesh into Functions, Sources and Sinks, and each of those into running Pulsar instances.

mod api;
#[cfg(test)]
mod fixtures;
mod metrics;
mod reconcile;
mod resources;
mod settings;
mod status;

use shared::process::{self, Controller};

/// Runs the controller, or the sub-command that the command line names.
pub fn main() -> anyhow::Result<()> {
    let controller = Controller {
        name: env!("CARGO_PKG_NAME"),
        about: env!("CARGO_PKG_DESCRIPTION"),
        crds: api::crds,
        has_data_path: false,
    };
    process::main(&controller, reconcile::start)
}
