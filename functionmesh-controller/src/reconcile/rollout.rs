//! One pass over a component's children. A child that fails does not hold up the others.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;
use shared::{
    Failure, Kind, Object, Pass,
    api::conditions::{Condition, ConditionStatus, READY},
    children::{Children, Write},
    reconcile::Outcome,
};

use super::{Context, backend::Resolved};
use crate::{
    api::{self, Action, ChildCondition, ComponentStatus},
    resources::{
        Component, autoscalers, service,
        stateful_set::{self, StatefulSet},
    },
    status::{most_urgent, pods},
};

/// The place of a kind of child in the status.
#[derive(Clone, Copy)]
struct Slot {
    kind: &'static str,
    condition: &'static str,
}

const SET: Slot = Slot { kind: "StatefulSet", condition: "StatefulSetReady" };
const SERVICE: Slot = Slot { kind: "Service", condition: "ServiceReady" };
const HORIZONTAL: Slot = Slot { kind: "HorizontalPodAutoscaler", condition: "HPAReady" };
const VERTICAL: Slot = Slot { kind: "VerticalPodAutoscaler", condition: "VPAReady" };

/// No watch tells when the cluster begins to serve VerticalPodAutoscalers.
const VERTICAL_RECHECK: Duration = Duration::from_secs(60);

pub(super) struct Rollout<'a> {
    context: &'a Context,
    pass: &'a Pass,
    component: &'a Component<'a>,
    backends: &'a Resolved,
    /// Begins as the stored one, so that what this pass cannot find out stays.
    status: ComponentStatus,
    /// Missing children are made, but no others are touched.
    paused: bool,
    failures: Vec<Failure>,
    changes: Vec<String>,
}

impl<'a> Rollout<'a> {
    pub(super) fn new(
        context: &'a Context,
        pass: &'a Pass,
        component: &'a Component<'a>,
        backends: &'a Resolved,
    ) -> Self {
        let object = component.object;
        let mut status = ComponentStatus::read(object).fields;
        status.ignored_fields = component.ignored_fields();
        let paused = (context.settings.pause_rollout || api::is_paused(object))
            && status.applied_generation == object.generation;
        Self { context, pass, component, backends, status, paused, failures: Vec::new(), changes: Vec::new() }
    }

    pub(super) async fn run(mut self) -> Result<Outcome<ComponentStatus>, Failure> {
        let Self { context, component, .. } = self;
        let live = context.stateful_sets.live(self.pass, component.object, &component.child_name()).await?;
        let set = stateful_set::build(component, live.as_deref())?;
        let service = service::build(component, set.selector());
        self.status.selector = selector_text(set.selector());

        // First, because the pods' names resolve through it.
        self.child(SERVICE, &context.services, Some(service)).await;
        let ready = self.stateful_set(set, live).await;
        self.child(HORIZONTAL, &context.autoscalers, autoscalers::horizontal(component)).await;
        self.vertical_autoscaler().await;

        if context.cluster().preview().is_some() && !self.status.ignored_fields.is_empty() {
            self.pass.note(format!("these fields have no effect: {}", self.status.ignored_fields.join(", ")));
        }
        let ready = ready.filter(|_| self.failures.is_empty());
        if ready.is_some() {
            self.status.applied_generation = component.object.generation;
        }
        let failure = most_urgent(self.failures).map(|failure| Condition::failed(READY, &failure));
        let change = (!self.changes.is_empty()).then(|| ("Updated", self.changes.join("; ")));
        Ok(Outcome {
            status: self.status,
            conditions: failure.or(ready).into_iter().collect(),
            change,
            provisional: false,
        })
    }

    /// Returns `Ready` as the pods have it.
    async fn stateful_set(&mut self, set: StatefulSet, live: Option<Arc<Object>>) -> Option<Condition> {
        if set.keeps_other_claims {
            self.status.ignored_fields.push("spec.volumeClaimTemplates".to_owned());
        }
        let adopts = live.as_ref().is_some_and(|live| set.adopts(live, self.reported_current()));
        self.status.by_upstream = false;
        let action = if live.is_some() { Action::Update } else { Action::Create };
        let mut pending = Vec::new();
        let written = match live {
            Some(live) if adopts => self.adopt(&set, live).await,
            Some(live) if self.paused => set.pending(&live).map(|paths| {
                pending = paths;
                live
            }),
            live => self.apply(SET, &self.context.stateful_sets, live, set.wanted).await,
        };
        let live = match written {
            Ok(live) => live,
            Err(failure) if adopts => {
                // The template is current, and the next attempt has only the status to tell it so.
                self.record(SET, true, Action::Wait);
                self.failures.push(failure);
                return None;
            }
            Err(failure) => {
                self.fail(SET, action, failure);
                return None;
            }
        };
        let observed = pods::observe(&live, &self.context.pods.find(self.pass, &live.uid), Timestamp::now());
        if let Some(delay) = observed.requeue_after {
            self.pass.requeue_after(delay);
        }
        self.status.replicas = observed.replicas;
        self.status.ready_replicas = observed.ready_replicas;
        self.status.pending_change = pending.join(", ");
        if pending.is_empty() {
            self.status.global_backend_config_revision = self.backends.global.revision.clone();
            self.status.namespaced_backend_config_revision = self.backends.namespaced.revision.clone();
            self.record(
                SET,
                true,
                if observed.ready.status == ConditionStatus::True { Action::NoAction } else { Action::Wait },
            );
        } else {
            self.record(SET, false, Action::Update);
        }
        Some(observed.ready)
    }

    /// Whether the stored status says that the StatefulSet matches the inputs as they are now.
    fn reported_current(&self) -> bool {
        let edited = self.backends.global.is_edited_since(&self.status.global_backend_config_revision)
            || self.backends.namespaced.is_edited_since(&self.status.namespaced_backend_config_revision);
        // Upstream takes some server defaults for drift, and then says False for good. Unless paused, it has applied.
        let matches = self.status.is_current(SET.kind) || (self.status.by_upstream && !self.paused);
        self.status.applied_generation == self.component.object.generation && matches && !edited
    }

    async fn adopt(&self, set: &StatefulSet, live: Arc<Object>) -> Result<Arc<Object>, Failure> {
        let changes = set.adoption(&live)?;
        if changes.is_empty() {
            return Ok(live);
        }
        let adopted = self.context.cluster().set(&Kind::STATEFUL_SET, &live, &changes).await?;
        Ok(self.context.stateful_set_cache.remember(adopted))
    }

    async fn vertical_autoscaler(&mut self) {
        let wanted = autoscalers::vertical(self.component);
        if wanted.is_none() && !self.status.children.contains_key(VERTICAL.kind) {
            return;
        }
        match self.context.vertical_autoscalers.children().await {
            Ok(Some(children)) => self.child(VERTICAL, &children, wanted).await,
            Ok(None) => {
                self.status.children.remove(VERTICAL.kind);
                if wanted.is_some() {
                    self.status.ignored_fields.push("spec.pod.vpa".to_owned());
                    self.pass.requeue_after(VERTICAL_RECHECK);
                }
            }
            Err(failure) => self.fail(VERTICAL, Action::Wait, failure),
        }
    }

    /// Makes the one child of a kind as `wanted`, or removes it.
    async fn child(&mut self, slot: Slot, children: &Children, wanted: Option<Value>) {
        let (pass, parent) = (self.pass, self.component.object);
        let Some(wanted) = wanted else {
            match children.prune(pass, parent, &[]).await {
                Ok(pruned) => {
                    self.changes.extend(pruned.iter().map(|name| format!("deleted {} {name}", slot.kind)));
                    self.status.children.remove(slot.kind);
                }
                Err(failure) => self.fail(slot, Action::Delete, failure),
            }
            return;
        };
        let live = children.live(pass, parent, wanted["metadata"]["name"].as_str().unwrap_or_default()).await;
        let action = if matches!(live, Ok(Some(_))) { Action::Update } else { Action::Create };
        let current = match live {
            Ok(Some(live)) if self.paused => stateful_set::spec_drift(&wanted, &live).map(|drift| drift.is_empty()),
            Ok(live) => self.apply(slot, children, live, wanted).await.map(|_| true),
            Err(failure) => Err(failure),
        };
        match current {
            Ok(current) => self.record(slot, current, if current { Action::NoAction } else { action }),
            Err(failure) => self.fail(slot, action, failure),
        }
    }

    async fn apply(
        &mut self,
        slot: Slot,
        children: &Children,
        live: Option<Arc<Object>>,
        wanted: Value,
    ) -> Result<Arc<Object>, Failure> {
        let applied = children.apply(live, wanted).await.map_err(|failure| failure.with_reason("ApplyFailed"))?;
        if let Write::Updated(paths) = applied.write {
            let paths: Vec<_> = paths.into_iter().filter(|path| !path.starts_with("metadata.annotations")).collect();
            self.changes.extend((!paths.is_empty()).then(|| format!("updated {}: {}", slot.kind, paths.join(", "))));
        }
        Ok(applied.object)
    }

    fn record(&mut self, slot: Slot, current: bool, action: Action) {
        self.status.children.insert(slot.kind.to_owned(), ChildCondition::new(slot.condition, current, action));
    }

    fn fail(&mut self, slot: Slot, action: Action, mut failure: Failure) {
        self.record(slot, false, action);
        failure.message = format!("{}: {}", slot.kind, failure.message);
        self.failures.push(failure);
    }
}

fn selector_text(labels: &Value) -> String {
    let pairs = labels.as_object().into_iter().flatten();
    pairs.map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default())).collect::<Vec<_>>().join(",")
}
