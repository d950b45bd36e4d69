//! Finds out whether the API server can call the webhook.
//!
//! Only the API server can tell, so the leader makes a dry-run request that one entry of the configuration routes to
//! us.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use shared::{
    Kind, Pass, Process,
    queue::{self, Notifier, RunsOn},
};
use tokio::time::Instant;

/// The chart's entry for the probe, and the label that it selects.
const ENTRY: &str = "probe.webhook.weir.dev";
const LABEL: &str = "weir.dev/webhook-probe";

const INTERVAL: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(3);
/// How long the probe must fail before it counts. A new replica can become leader before its Service has endpoints.
const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Reachability {
    /// This replica has no result yet.
    #[default]
    Unknown,
    Reachable,
    /// Holds the API server's error message.
    Unreachable(String),
}

#[derive(Default)]
pub(super) struct Probe {
    state: Mutex<State>,
    changes: Notifier<()>,
}

#[derive(Default)]
struct State {
    reachability: Reachability,
    failing_since: Option<Instant>,
}

impl Probe {
    pub(super) fn start(self: &Arc<Self>, process: &Process) {
        let (probe, owner) = (self.clone(), process.clone());
        queue::singleton(process, "webhook-probe", RunsOn::Leader, move |pass| {
            let (probe, process) = (probe.clone(), owner.clone());
            async move {
                probe.run(&process, &pass).await;
                Ok(())
            }
        });
    }

    pub(super) fn reachability(&self, pass: &Pass) -> Reachability {
        self.changes.subscribe(pass, ());
        self.state.lock().reachability.clone()
    }

    async fn run(&self, process: &Process, pass: &Pass) {
        // A Lease, because every release may create those in its own namespace.
        let lease = json!({"metadata": {"name": "weir-webhook-probe", "labels": {LABEL: "true"}}});
        let result = process.cluster().create_dry_run(&Kind::LEASE, process.namespace(), &lease).await;
        let error = result.err().map(|error| error.to_string());
        // Any other failure says nothing about the webhook.
        if error.as_ref().is_some_and(|error| !error.contains(ENTRY)) {
            return pass.requeue_after(INTERVAL);
        }
        pass.requeue_after(if error.is_some() { RETRY } else { INTERVAL });
        if self.state.lock().observe(error.as_deref(), Instant::now()) {
            self.changes.notify(&());
        }
    }
}

impl State {
    /// Records one probe, and returns whether the reachability changed. An outage keeps its first error message,
    /// because a new one costs a status write for each binding.
    fn observe(&mut self, error: Option<&str>, now: Instant) -> bool {
        let Some(error) = error else {
            self.failing_since = None;
            return std::mem::replace(&mut self.reachability, Reachability::Reachable) != Reachability::Reachable;
        };
        let grace_expired = now - *self.failing_since.get_or_insert(now) >= FAILURE_GRACE_PERIOD;
        let became_unreachable = grace_expired && !matches!(self.reachability, Reachability::Unreachable(_));
        if became_unreachable {
            let cause = error.split_once(&format!("{ENTRY}\": ")).map_or(error, |(_, cause)| cause);
            tracing::warn!(cause, "the API server cannot call the webhook");
            self.reachability = Reachability::Unreachable(cause.to_owned());
        }
        became_unreachable
    }
}

#[cfg(test)]
mod tests {
    use super::{Reachability::*, *};

    #[test]
    fn only_a_failure_that_lasts_counts_and_one_success_ends_it() {
        let (mut state, start) = (State::default(), Instant::now());
        for (second, cause, changed, expected) in [
            (0, Some("no endpoints"), false, Unknown),
            (3, None, true, Reachable),
            (23, None, false, Reachable),
            (43, Some("timeout"), false, Reachable),
            (58, Some("timeout"), true, Unreachable("timeout".into())),
            (61, Some("refused"), false, Unreachable("timeout".into())),
            (64, None, true, Reachable),
        ] {
            let error = cause.map(|cause| format!("failed calling webhook \"{ENTRY}\": {cause}"));
            assert_eq!(state.observe(error.as_deref(), start + Duration::from_secs(second)), changed, "{second}");
            assert_eq!(state.reachability, expected, "{second}");
        }
    }
}
