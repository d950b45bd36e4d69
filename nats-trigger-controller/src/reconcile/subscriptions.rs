//! Keeps this replica's subscriptions in line with the triggers, whether or not it is the leader.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use shared::{
    Failure, Key, Object, Pass, Process,
    api::conditions,
    cache::Store,
    client::events::Events,
    queue::{self, Notifier, RunsOn},
};

use super::quota::{Affected, Quota};
use crate::{
    api::{self, Spec, Status},
    dispatch::{Dispatcher, Observer, Plan, Report},
    resolve::{Resolved, Resolver},
    settings::Flags,
};

pub(crate) struct Subscriptions {
    pub dispatcher: Dispatcher,
    resolver: Arc<Resolver>,
    resolutions: Mutex<HashMap<Key, Arc<Resolution>>>,
    observer: Arc<StatusObserver>,
    quota: Mutex<Quota>,
    /// Requeues a trigger that the quota has admitted or evicted.
    admissions: Notifier<Key>,
}

/// The result of resolving one generation of a trigger.
#[derive(PartialEq)]
struct Resolution {
    uid: String,
    generation: i64,
    /// The last successful result.
    resolved: Option<Arc<Resolved>>,
    failure: Option<Failure>,
}

impl Resolution {
    fn is_for(&self, object: &Object) -> bool {
        self.uid == object.uid && self.generation == object.generation
    }
}

impl Subscriptions {
    pub(crate) fn start(
        process: &Process,
        triggers: &Store,
        resolver: Arc<Resolver>,
        flags: &Flags,
    ) -> anyhow::Result<Arc<Self>> {
        let events = process.events().clone();
        let observer = Arc::new(StatusObserver { changes: Notifier::default(), triggers: triggers.clone(), events });
        let dispatcher =
            Dispatcher::new(flags.buffer_bytes(), prometheus::default_registry(), observer.clone(), process.lease())?;
        let quota = Mutex::new(Quota::new(flags.subscriptions_per_namespace as usize));
        let (resolutions, admissions) = Default::default();
        let this = Arc::new(Self { dispatcher, resolver, resolutions, observer, quota, admissions });

        let (running, shutdown) = (this.clone(), process.shutdown());
        // The rest of the time is for saying what was left unfinished.
        let grace = process.drain_time().mul_f32(0.95);
        process.spawn(async move {
            shutdown.run_until_cancelled(running.dispatcher.monitor()).await;
            running.dispatcher.drain(grace).await;
        });
        let syncing = this.clone();
        queue::for_each(process, "subscriptions", RunsOn::EveryReplica, triggers, move |pass, key, object| {
            let this = syncing.clone();
            async move { this.sync(&pass, &key, object.as_deref()).await }
        });
        Ok(this)
    }

    async fn sync(&self, pass: &Pass, key: &Key, object: Option<&Object>) -> Result<(), Failure> {
        let before = self.resolutions.lock().get(key).cloned();
        // The trigger may have been deleted and recreated since the last pass.
        let before = before.filter(|before| object.is_some_and(|object| object.uid == before.uid));
        if before.is_none() {
            self.dispatcher.forget(key);
            self.resolutions.lock().remove(key);
        }
        let Some(object) = object.filter(|object| !object.deleting) else {
            self.dispatcher.halt(key);
            self.claim(key, None, 0);
            return Ok(());
        };
        // A trigger starts once the leader has added the finalizer.
        if before.is_none() && !object.has_finalizer(api::FINALIZER) {
            self.claim(key, None, 0);
            return Ok(());
        }

        let last = before.as_ref().filter(|before| before.is_for(object)).and_then(|before| before.resolved.clone());
        let (resolved, failure) = match self.resolve(pass, object, last.as_deref()).await {
            Ok((plan, resolved)) => {
                self.dispatcher.apply(key, &plan);
                (Some(Arc::new(resolved)), None)
            }
            // A transient API error does not stop deliveries while the spec is unchanged.
            Err(failure) if failure.is_transient() && last.is_some() => (last, Some(failure)),
            Err(failure) => {
                self.dispatcher.halt(key);
                (None, Some(failure))
            }
        };
        let cause = failure.as_ref().or(resolved.as_ref().and_then(|resolved| resolved.unresolved.as_ref()));
        // The queue logs the failures that it retries. The others may quote the spec, so they go only to status.
        let retry = cause.filter(|cause| cause.is_transient()).cloned();
        let resolution = Resolution { uid: object.uid.clone(), generation: object.generation, resolved, failure };
        if before.as_deref() != Some(&resolution) {
            self.resolutions.lock().insert(key.clone(), Arc::new(resolution));
            self.observer.changed(key);
        }
        retry.map_or(Ok(()), Err)
    }

    /// Makes the trigger's plan, if its namespace has room for it.
    async fn resolve(
        &self,
        pass: &Pass,
        object: &Object,
        last: Option<&Resolved>,
    ) -> Result<(Plan, Resolved), Failure> {
        let key = &object.key;
        self.admissions.subscribe(pass, key.clone());
        let mut has_claimed = false;
        let admit = |targets| {
            has_claimed = true;
            self.claim(key, Some(object), targets);
            self.quota.lock().check(key)
        };
        let resolved = self.resolver.resolve(pass, object, last, admit).await;
        if !has_claimed && resolved.as_ref().is_err_and(|failure| !failure.is_transient()) {
            self.claim(key, None, 0);
        }
        // An older trigger may have evicted it meanwhile.
        self.quota.lock().check(key).and(resolved)
    }

    fn claim(&self, key: &Key, object: Option<&Object>, targets: usize) {
        let affected = {
            let mut quota = self.quota.lock();
            // After a restart, passes run in any order. Seed the quota from status, so that a newer trigger cannot take
            // an older one's share.
            if targets > 0 && !quota.has_claims(&key.namespace) {
                for other in self.observer.triggers.peek_list(&key.namespace).iter().filter(|it| !it.deleting) {
                    quota.claim(&other.key, other.created, self.recorded_targets(other));
                }
            }
            quota.claim(key, object.and_then(|object| object.created), targets)
        };
        for Affected { trigger, admitted } in affected {
            // Stop it now: its own pass may be far back in the queue.
            if !admitted {
                self.dispatcher.halt(&trigger);
            }
            self.admissions.notify(&trigger);
        }
    }

    /// The number of targets in the status of a trigger that this process has not reconciled yet.
    fn recorded_targets(&self, trigger: &Object) -> usize {
        let status = conditions::Status::<Status>::of(trigger).fields;
        let is_waiting = trigger.has_finalizer(api::FINALIZER) && !self.resolutions.lock().contains_key(&trigger.key);
        let has_sink = trigger.parse::<Spec>("spec").is_ok_and(|spec| spec.sink.is_some());
        if is_waiting && status.server.is_some() {
            status.function_count.min(1 << 31) + usize::from(has_sink)
        } else {
            0
        }
    }

    /// The state of the current generation on this replica, or None if it is not resolved yet. Requeues `pass` on any
    /// change.
    pub(crate) fn observe(&self, pass: &Pass, object: &Object) -> Result<Option<(Arc<Resolved>, Report)>, Failure> {
        self.observer.changes.subscribe(pass, object.key.clone());
        let resolution =
            self.resolutions.lock().get(&object.key).filter(|resolution| resolution.is_for(object)).cloned();
        let Some(resolution) = resolution else { return Ok(None) };
        match &resolution.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(resolution.resolved.clone().zip(self.dispatcher.report(&object.key))),
        }
    }
}

/// Turns the dispatcher's notifications into status passes and Events.
struct StatusObserver {
    changes: Notifier<Key>,
    triggers: Store,
    events: Events,
}

impl Observer for StatusObserver {
    fn changed(&self, trigger: &Key) {
        self.changes.notify(trigger);
    }

    fn warn(&self, trigger: &Key, warning: &Failure) -> bool {
        let object = self.triggers.peek(trigger);
        object.is_none_or(|object| self.events.warning(&api::TRIGGER, &object, warning.reason, &warning.message))
    }
}
