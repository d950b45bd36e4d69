//! The state and the events that a connection's reconnect task publishes.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use shared::Failure;
use tokio::sync::Notify;

use crate::{client::Client, dispatch::ConnectionSettings};

/// How many of the server's errors may wait to be heard.
pub(super) const ERROR_CHANNEL_CAPACITY: usize = 128;

#[derive(Clone)]
pub(in crate::dispatch) enum ConnectionState {
    Connecting,
    /// Each client has a higher `session` than the last, and none of its subscriptions.
    Up {
        client: Client,
        session: u64,
    },
    Down(Failure),
}

#[derive(Clone)]
pub(in crate::dispatch) enum ConnectionEvent {
    ConnectionChanged,
    /// An error from the server. Only its text tells which subscription or request it is about.
    ServerError(Arc<str>),
    /// There were so many that some may not have been passed on.
    ServerErrorsLost,
}

#[derive(Default)]
pub(super) struct ChangedConnections {
    pub connections: Mutex<HashSet<Arc<ConnectionSettings>>>,
    pub notify: Notify,
}

pub(in crate::dispatch) fn is_subscription_limit(error: &str) -> bool {
    error.eq_ignore_ascii_case("maximum subscriptions exceeded")
}
