//! The state and the Kafka clients that a session lends to its processing loop.

use std::{sync::Arc, time::Instant};

use tokio_util::sync::CancellationToken;

use super::{
    commit::Committer, function::Function, group::Group, health::Health, settings::Settings, state_api::StateRequests,
    store::Store, topics::MetadataClient,
};

/// The engine's state that outlives a session.
pub(super) struct Engine<'a> {
    pub(super) settings: &'a Settings,
    pub(super) function: &'a Function,
    pub(super) store: Store<'a>,
    /// Whether the store may hold what is not committed.
    pub(super) has_uncommitted: bool,
    /// Whether it has had an assignment.
    pub(super) has_worked: bool,
    /// When it may join the group, after it has met an engine of another revision there.
    pub(super) joins_from: Instant,
    pub(super) health: Health,
    pub(super) state_requests: StateRequests,
    pub(super) shutdown: CancellationToken,
}

/// The Kafka clients of one session.
pub(super) struct Clients {
    pub(super) metadata_client: Arc<MetadataClient>,
    pub(super) committer: Arc<Committer>,
    pub(super) group: Group,
}
