//! Has the leader measure the backlog of each trigger on JetStream. Core NATS stores none.

use std::sync::Arc;

use serde_json::Value;
use shared::{
    Failure, Object, Process,
    backlog::{Backlog, Backlogs, Subject, Workers},
    cache::Store,
};

use super::Subscriptions;
use crate::{
    api::{Durables, Source, TRIGGER},
    dispatch::backlog,
    resolve::Resolved,
};

pub(crate) struct TriggerBacklogs {
    backlogs: Backlogs,
    triggers: Store,
    subscriptions: Arc<Subscriptions>,
}

impl TriggerBacklogs {
    pub(crate) fn start(process: &Process, triggers: &Store, subscriptions: &Arc<Subscriptions>) -> Self {
        Self { backlogs: Backlogs::start(process), triggers: triggers.clone(), subscriptions: subscriptions.clone() }
    }

    /// For a trigger that is not resolved, and whose spec may be invalid.
    pub(super) fn register(&self, trigger: &Object) {
        let subject = Subject::new(&TRIGGER, &trigger.key);
        if trigger.parse::<Value>("spec").is_ok_and(|spec| spec["jetStream"].is_null()) {
            self.backlogs.forget(&subject);
        } else {
            self.backlogs.register(subject, (&self.triggers, trigger));
        }
    }

    pub(super) fn watch(&self, trigger: &Object, resolved: &Resolved) {
        let subject = Subject::new(&TRIGGER, &trigger.key);
        let (Source::Stream(Durables { stream, .. }) | Source::Consumer { stream, .. }) = &resolved.source else {
            return self.backlogs.forget(&subject);
        };
        let (subscriptions, key, stream) = (self.subscriptions.clone(), trigger.key.clone(), stream.clone());
        // Only the leader reads an ordered durable.
        let max_replicas = resolved.is_ordered.then_some(1);
        // The controller's replicas count as one, since the leader does not know how many there are.
        let workers = Workers { replicas: 1, is_paused: resolved.paused, ..Workers::default() };
        self.backlogs.watch(subject, (&self.triggers, trigger), workers, move |previous| {
            let (report, stream) = (subscriptions.dispatcher.report(&key), stream.clone());
            async move {
                let report =
                    report.ok_or_else(|| Failure::stalled("TriggerHalted", "the trigger has no connection"))?;
                Ok(Backlog { max_replicas, ..backlog::measure(&report, &stream, previous).await? })
            }
        });
    }
}
