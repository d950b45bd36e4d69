//! The single exit of a pass: turns its outcome into status, Events, a log line and a retry.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::{Timestamp, Unit};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Outcome, Reconciler};
use crate::{
    Failure, Key, Object, Pass, Process,
    api::{
        conditions::{self, Condition, READY, Status},
        gap,
    },
    cache::{Change, Store},
    children::diff,
    failure::Next,
    queue::{LastingWaits, WaitTimeout},
};

/// How long the write of a provisional status is deferred. Meanwhile `observedGeneration` shows the lag.
const PROVISIONAL_DELAY: Duration = Duration::from_secs(10);

pub(super) struct Reporter {
    process: Process,
    store: Store,
    provisional_delay: WaitTimeout,
    waits: LastingWaits,
    in_flight: Arc<Mutex<HashMap<Key, Value>>>,
}

impl Reporter {
    pub(super) fn new(process: &Process, store: &Store) -> Self {
        Self {
            process: process.clone(),
            store: store.clone(),
            provisional_delay: WaitTimeout::new(PROVISIONAL_DELAY),
            waits: LastingWaits::new(),
            in_flight: Arc::default(),
        }
    }

    /// Recognises the change that our own status write causes.
    pub(super) fn own_writes(&self) -> impl Fn(&Change<'_>) -> bool + use<> {
        let in_flight = self.in_flight.clone();
        move |change| {
            let (Some(old), Some(new)) = (change.old, change.new) else { return false };
            old.same_apart_from_status(new)
                && in_flight.lock().get(change.key).is_some_and(|ours| has_status(new, ours))
        }
    }

    pub(super) async fn report<R: Reconciler>(
        &self,
        pass: &Pass,
        object: &Object,
        result: Result<Outcome<R::Status>, Failure>,
    ) -> Result<(), Failure> {
        let Status { conditions: previous, fields, .. } = R::read_status(object);
        let mut outcome = result.unwrap_or_else(|failure| Outcome::new(fields, [Condition::failed(READY, &failure)]));
        if let Some(preview) = self.process.cluster().preview() {
            preview.observe(pass, object, R::CONDITIONS, &previous, &outcome.conditions);
        }
        if let Some((reason, message)) = &outcome.change {
            tracing::info!(reason, "{message}");
            self.process.events().normal(self.store.kind(), object, reason, message);
        }
        let failure = outcome.conditions.iter().filter_map(Condition::failure).max_by_key(|failure| failure.next);
        let is_due = match failure.as_ref().map(|failure| failure.next) {
            Some(Next::RetrySilently) => {
                self.process.cluster().preview().is_none() && self.waits.record(pass, &object.uid)
            }
            Some(Next::Stall | Next::Retry) => true,
            None => !outcome.provisional || !self.provisional_delay.is_running(pass, &object.uid),
        };
        if is_due {
            let now = Timestamp::now();
            let now = now.round(Unit::Second).unwrap_or(now);
            let new_gaps = gap::merge(&mut outcome.conditions, &previous, now);
            let conditions = conditions::summarise(R::CONDITIONS, outcome.conditions, &previous, now);
            let to_announce = new_failure(&conditions, &previous);
            let status = Status { observed_generation: Some(object.generation), conditions, fields: outcome.status };
            self.write(object, R::stored_status(status)).await?;
            if let Some(gaps) = new_gaps {
                self.process.events().warning(self.store.kind(), object, gap::EVENTS_LOST, &gaps);
            }
            if let Some(failure) = to_announce {
                tracing::warn!(reason = failure.reason, "not ready: the object's status has the details");
                self.process.events().warning(self.store.kind(), object, failure.reason, &failure.message);
            }
        }
        failure.map_or(Ok(()), Err)
    }

    async fn write(&self, object: &Object, status: Value) -> Result<(), Failure> {
        if has_status(object, &status) {
            return Ok(());
        }
        self.in_flight.lock().insert(object.key.clone(), status.clone());
        let written = self.process.cluster().set_status(self.store.kind(), object, status).await;
        let written = written.map(|written| self.store.remember(written));
        self.in_flight.lock().remove(&object.key);

        let Err(error) = written else { return Ok(()) };
        let failure = Failure::from(error.clone()).with_reason("UpdateFailed");
        if error.is_not_found() && self.store.peek(&object.key).is_none() {
            return Ok(());
        }
        if failure.next == Next::Retry && !error.is_not_found() {
            tracing::warn!(%error, "cannot write status");
            self.process.events().warning(self.store.kind(), object, failure.reason, &failure.message);
        }
        Err(failure)
    }
}

fn has_status(object: &Object, status: &Value) -> bool {
    object.parse("status").is_ok_and(|stored| diff::changes(&stored, status).is_empty())
}

/// The first failure whose reason the object did not show yet.
fn new_failure(conditions: &[Condition], previous: &[Condition]) -> Option<Failure> {
    let known = |new: &Condition| previous.iter().any(|old| old.type_ == new.type_ && old.reason == new.reason);
    conditions.iter().filter(|condition| !known(condition)).find_map(Condition::failure)
}
