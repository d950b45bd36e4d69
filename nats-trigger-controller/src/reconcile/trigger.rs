//! The leader's part: a trigger's durable consumers, and its status.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};
use shared::{
    Failure, Object, Pass, Process,
    reconcile::{Outcome, Reconciler},
};
use tokio::time::timeout;

use super::Subscriptions;
use crate::{
    api::{self, ConnectionSpec, DeletionPolicy, DurablesStatus, JetStreamSpec, Source, Status},
    dispatch::{Connection, Health, Report, durables},
    resolve::{Resolved, Resolver},
    status,
};

/// No watch tells when a stream appears or a refusal ends.
const RECHECK: Duration = Duration::from_secs(3);
/// How long a deletion waits for NATS before it leaves the durables behind.
const CLEANUP_TIME: Duration = Duration::from_secs(30);

pub(crate) struct TriggerReconciler {
    process: Process,
    resolver: Arc<Resolver>,
    subscriptions: Arc<Subscriptions>,
    /// When each clean-up began, by UID.
    cleanups: Mutex<HashMap<String, Instant>>,
}

impl Reconciler for TriggerReconciler {
    /// [`Subscriptions`] reads the spec.
    type Spec = IgnoredAny;
    type Status = Status;

    const CONDITIONS: &'static [&'static str] = status::CONDITIONS;
    const FINALIZER: Option<&'static str> = Some(api::FINALIZER);

    async fn reconcile(&self, pass: &Pass, object: &Arc<Object>, _: IgnoredAny) -> Result<Outcome<Status>, Failure> {
        let mut durables = recorded_durables(object);
        let mut outcome = match self.subscriptions.observe(pass, object) {
            Ok(Some((resolved, Report { connection, mut health }))) => {
                let link = connection.health();
                if link == Health::Active {
                    let kept = self.keep_durables(object, &connection, &resolved, &mut durables).await;
                    health = with_durables(health, &resolved.source, kept);
                    if health != Health::Active && matches!(resolved.source, Source::Stream(_)) {
                        pass.again_in(RECHECK);
                    }
                }
                status::of(&resolved, connection.settings.address(), &link, &health)
            }
            Ok(None) => Outcome { provisional: true, ..Outcome::default() },
            Err(failure) => status::halted(&failure),
        };
        outcome.status.durables = durables;
        Ok(outcome)
    }

    async fn finalize(&self, pass: &Pass, object: &Arc<Object>) -> Result<(), Failure> {
        self.subscriptions.dispatcher.halt(&object.key);
        let began = *self.cleanups.lock().entry(object.uid.clone()).or_insert_with(Instant::now);
        // It must end before the pass's own deadline, which would cancel the giving up too.
        let cleaned = timeout(CLEANUP_TIME, self.clean_up(pass, object)).await;
        let too_slow = |_| Err(Failure::retry("JetStreamUnavailable", "the durables were not deleted in time"));
        if let Err(failure) = cleaned.unwrap_or_else(too_slow) {
            if began.elapsed() < CLEANUP_TIME {
                pass.again_in(RECHECK);
                return Err(failure);
            }
            self.left_behind(object, &failure);
        }
        // Also those of triggers whose finalizer was removed by hand.
        self.cleanups.lock().retain(|uid, began| *uid != object.uid && began.elapsed() < CLEANUP_TIME * 10);
        Ok(())
    }
}

impl TriggerReconciler {
    pub(crate) fn new(process: &Process, resolver: Arc<Resolver>, subscriptions: Arc<Subscriptions>) -> Self {
        Self { process: process.clone(), resolver, subscriptions, cleanups: Mutex::default() }
    }

    /// Gives up the durables of a stream that the trigger has left, and keeps those of the one that it reads.
    async fn keep_durables(
        &self,
        object: &Object,
        connection: &Connection,
        resolved: &Resolved,
        recorded: &mut Option<DurablesStatus>,
    ) -> Result<(), Failure> {
        let (wanted, bound) = match &resolved.source {
            Source::Stream(wanted) => (Some(wanted), None),
            Source::Consumer { name, .. } => (None, Some(&**name)),
            Source::Subject { .. } => (None, None),
        };
        if let Some(old) = recorded.as_ref().filter(|old| wanted.is_none_or(|wanted| wanted.stream != old.stream))
            && old.deletion_policy == DeletionPolicy::Delete
        {
            self.confirm(object).await?;
            // The old stream may be out of reach for good, and must not hold up the new one.
            if let Err(failure) = durables::delete(connection, &object.key, &old.stream, bound).await {
                self.left_behind(object, &failure);
            }
        }
        *recorded =
            wanted.map(|new| DurablesStatus { stream: new.stream.clone(), deletion_policy: new.deletion_policy });
        match wanted {
            Some(wanted) => durables::ensure(connection, &object.key, wanted, &resolved.targets).await,
            None => Ok(()),
        }
    }

    async fn clean_up(&self, pass: &Pass, object: &Object) -> Result<(), Failure> {
        /// Only what the clean-up needs, as the rest may be invalid.
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Remains {
            jet_stream: Option<JetStreamSpec>,
            connection: ConnectionSpec,
        }
        let spec: Remains = object.parse("spec").unwrap_or_default();
        let bound = spec.jet_stream.as_ref().and_then(|spec| spec.consumer.as_deref());
        // The spec has the last word on its stream: its policy may be newer than the status.
        let named = spec.jet_stream.as_ref().filter(|_| bound.is_none()).and_then(|spec| {
            let (stream, deletion_policy) = (spec.stream().ok()?, spec.deletion_policy.unwrap_or_default());
            Some(DurablesStatus { stream, deletion_policy })
        });
        let former = recorded_durables(object).filter(|old| named.as_ref().is_none_or(|new| new.stream != old.stream));
        for doomed in named.into_iter().chain(former).filter(|it| it.deletion_policy == DeletionPolicy::Delete) {
            let dispatcher = &self.subscriptions.dispatcher;
            let settings = self.resolver.settings(pass, &object.key.namespace, &spec.connection).await;
            let connection = match (settings, dispatcher.last_settings(&object.key)) {
                (Ok(settings), _) => dispatcher.connect(&settings),
                (Err(_), Some(last)) => dispatcher.connect(&last),
                // It has never been connected, so it has made nothing.
                (Err(_), None) if recorded_durables(object).is_none() => continue,
                (Err(failure), None) => return Err(failure),
            };
            connection.established().await?;
            self.confirm(object).await?;
            durables::delete(&connection, &object.key, &doomed.stream, bound).await?;
        }
        Ok(())
    }

    /// Nothing is deleted in NATS on the word of a cache: a later trigger of the same name has the same durables.
    async fn confirm(&self, object: &Object) -> Result<(), Failure> {
        match self.process.cluster().get(&api::TRIGGER, &object.key).await? {
            Some(live) if live.uid == object.uid && live.generation == object.generation => Ok(()),
            _ => Err(Failure::retry(Failure::INTERNAL, "the trigger changed while its durables were to be deleted")),
        }
    }

    fn left_behind(&self, object: &Object, cause: &Failure) {
        let names = durables::prefix(&object.key);
        let message = format!("durables named {names}* may remain; delete them by hand: {}", cause.message);
        tracing::warn!("{message}");
        self.process.events().warning(&api::TRIGGER, object, "DurablesLeftBehind", &message);
    }
}

fn recorded_durables(object: &Object) -> Option<DurablesStatus> {
    shared::conditions::Status::<Status>::of(object).fields.durables
}

/// The subscriptions look for their durables now and then, so what they miss may just have been made.
fn with_durables(health: Health, source: &Source, kept: Result<(), Failure>) -> Health {
    match (kept, health) {
        (Err(failure), _) => Health::Failing(failure),
        (Ok(()), Health::Failing(failure)) if matches!(source, Source::Stream(_)) && durables::is_absence(&failure) => {
            Health::Starting
        }
        (Ok(()), health) => health,
    }
}
