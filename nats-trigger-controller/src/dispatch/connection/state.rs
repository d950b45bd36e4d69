//! The state and the events that a connection's reconnect task publishes.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use shared::Failure;
use tokio::sync::Notify;

use crate::{client::Client, dispatch::Settings};

/// How many of the server's errors may wait to be heard.
pub(super) const REFUSALS: usize = 128;

#[derive(Clone)]
pub(in crate::dispatch) enum Link {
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
    LinkChanged,
    /// An error from the server. Only its text tells which subscription or request it is about.
    Refusal(Arc<str>),
    /// There were so many that some may not have been passed on.
    RefusalsLost,
}

#[derive(Default)]
pub(super) struct Changes {
    pub connections: Mutex<HashSet<Arc<Settings>>>,
    pub bell: Notify,
}

pub(in crate::dispatch) fn is_subscription_limit(refusal: &str) -> bool {
    refusal.eq_ignore_ascii_case("maximum subscriptions exceeded")
}
