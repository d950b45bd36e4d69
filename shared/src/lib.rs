//! What every Weir controller builds on. `docs/architecture.md` shows how the parts fit.

#![warn(missing_docs)]

pub mod apply;
mod causes;
pub mod certificates;
mod cluster;
pub mod conditions;
pub mod crd;
pub mod destination;
pub mod diff;
pub mod events;
mod failure;
pub mod gap;
pub mod knative;
mod leader;
mod metrics;
pub mod names;
mod object;
pub mod owner;
pub mod pod;
pub mod preview;
pub mod process;
pub mod reconcile;
pub mod selector;
pub mod tenancy;
pub mod watch;
pub mod work;

pub use causes::causes;
pub use cluster::{ApiError, Cluster};
pub use failure::Failure;
pub use object::{Key, Kind, Object};
pub use process::Process;
pub use work::Pass;
