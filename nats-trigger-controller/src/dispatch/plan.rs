//! What the dispatcher is asked to do for one trigger.

use delivery::Route;

use super::ConnectionSettings;
use crate::{api::Source, tenancy::AllowedSubjects};

pub(crate) type TriggerId = shared::Key;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TargetId {
    Function(String),
    Sink,
}

impl TargetId {
    /// The target's part in the name of a queue group or a durable. No Function has capitals in its name.
    pub(super) fn token(&self) -> &str {
        match self {
            Self::Function(name) => name,
            Self::Sink => "SINK",
        }
    }
}

pub(crate) struct Plan {
    pub settings: ConnectionSettings,
    pub allowed: AllowedSubjects,
    pub source: Source,
    pub targets: Vec<(TargetId, Route)>,
    /// Calls at a time, for each target.
    pub concurrency: usize,
    pub paused: bool,
    /// On core NATS, whether a message that provably was not processed is retried.
    pub holds: bool,
    /// All targets read from one durable of the trigger's own.
    pub shares_durable: bool,
}
