//! What the dispatcher is asked to do for one trigger.

use std::{fmt, sync::Arc};

use delivery::{Route, dead_letter::Redrive};

use super::ConnectionSettings;
use crate::{
    api::{Options, RedriveStatus, Source},
    tenancy::AllowedSubjects,
};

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

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(name) => write!(f, "Function {name}"),
            Self::Sink => f.write_str("the sink"),
        }
    }
}

pub(crate) struct Plan {
    pub settings: ConnectionSettings,
    pub allowed: AllowedSubjects,
    pub source: Source,
    pub targets: Vec<(TargetId, Route)>,
    pub options: Arc<Options>,
    pub paused: bool,
    /// All targets read from one durable of the trigger's own.
    pub shares_durable: bool,
    /// The stream sequences to set aside, if they are held.
    pub skipped: Vec<u64>,
    /// The id of the last replay that was made.
    pub last_replay: Option<String>,
    pub redrive: Option<Arc<RedrivePlan>>,
}

/// A redrive that has begun and not ended.
pub(crate) struct RedrivePlan {
    pub request: Redrive,
    pub begun: RedriveStatus,
}
