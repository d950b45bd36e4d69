//! Reconciles a ContainerSource.

use std::sync::Arc;

use shared::{
    Failure, Object, Pass,
    api::conditions::{Condition, ConditionStatus, Status},
    children::{Applied, Children, Write, workload::WorkloadState},
    reconcile::{Outcome, Reconciler},
};

use crate::{
    api::{SinkStatus, SourceSpec},
    bindings::Bindings,
    resources::{binding, deployment, injection::Injection, names},
    status::{self, ADAPTER_READY, BINDING_READY},
};

pub(crate) struct SourceReconciler {
    pub(crate) bindings: Bindings,
    pub(crate) binding_children: Children,
    pub(crate) deployments: Children,
}

impl Reconciler for SourceReconciler {
    type Spec = SourceSpec;
    type Status = SinkStatus;

    const CONDITIONS: &'static [&'static str] = &[BINDING_READY, ADAPTER_READY];

    async fn reconcile(
        &self,
        pass: &Pass,
        source: &Arc<Object>,
        spec: SourceSpec,
    ) -> Result<Outcome<SinkStatus>, Failure> {
        spec.validate()?;
        let previous = Status::<SinkStatus>::of(source).fields;
        let binding = match self.apply_binding(pass, source, &spec).await {
            Ok(binding) => binding,
            Err(failed) => return Ok(Outcome::new(previous, [failed])),
        };
        let settled = self.bindings.settled_status(pass, &binding.object);
        let binding_ready = status::binding_ready(settled.as_ref());
        let injection = settled.as_ref().and_then(|_| self.bindings.injection(pass, &binding.object));
        let deployment =
            self.apply_deployment(pass, source, &spec, injection, binding_ready.status == ConditionStatus::True).await;

        let applied = deployment.as_ref().ok().and_then(Option::as_ref);
        let adapter_ready = status::adapter_ready(deployment.as_ref().map(|_| applied.map(|applied| &*applied.object)));
        // A new source reports its sink at once. Later, a Deployment's briefly stale status is not worth a write.
        let deployment_lags = previous.sink_uri.is_some()
            && applied.is_some_and(|applied| !WorkloadState::of(&applied.object).is_observed());
        let is_ready = binding_ready.status == ConditionStatus::True && adapter_ready.status == ConditionStatus::True;
        let rolling_out = applied.filter(|_| is_ready).and_then(|applied| status::rolling_out(&applied.object));
        Ok(Outcome {
            change: change_event(&binding, applied),
            provisional: settled.is_none() || deployment_lags,
            status: settled.map_or(previous, |binding| binding.fields.sink),
            conditions: [binding_ready, adapter_ready].into_iter().chain(rolling_out).collect(),
        })
    }
}

impl SourceReconciler {
    async fn apply_binding(&self, pass: &Pass, source: &Object, spec: &SourceSpec) -> Result<Applied, Condition> {
        let name = names::binding(&source.key.name);
        let failed = |failure: Failure| Condition::failed(BINDING_READY, &failure.or_reason("SinkBindingRefused"));
        if self.binding_children.cached(pass, source, &name).is_none() {
            // A binding names its subject, and Knative's webhook would bind a stranger's Deployment of that name.
            let deployment = self.deployments.live(pass, source, &names::deployment(&source.key.name)).await;
            deployment.map_err(|failure| Condition::failed(ADAPTER_READY, &failure))?;
        }
        let build = |_: Option<&Object>| Ok(binding::build(source, spec));
        self.binding_children.create_or_apply(pass, source, &name, build).await.map_err(failed)
    }

    /// Creates or updates the Deployment. While the binding is not ready, an existing one is updated but none is
    /// created.
    async fn apply_deployment(
        &self,
        pass: &Pass,
        source: &Object,
        spec: &SourceSpec,
        injection: Option<Injection>,
        may_start: bool,
    ) -> Result<Option<Applied>, Failure> {
        let name = names::deployment(&source.key.name);
        let cached = self.deployments.cached(pass, source, &name);
        let Some(injection) = injection.filter(|_| may_start || cached.is_some()) else {
            return Ok(cached.map(|object| Applied { object, write: Write::None }));
        };
        let build = |live: Option<&Object>| deployment::build(source, spec, &injection, live);
        let applied = self.deployments.create_or_apply(pass, source, &name, build).await;
        applied.map(Some).map_err(|failure| failure.or_reason("DeploymentRefused"))
    }
}

/// The reason and message of the Event for this pass. Creating the first binding gets none: the Deployment's Event
/// follows, and each costs a write.
fn change_event(binding: &Applied, deployment: Option<&Applied>) -> Option<(&'static str, String)> {
    let described = |child: &Applied, kind: &str, created, updated| {
        Some((if child.write == Write::Created { created } else { updated }, child.describe(kind)?))
    };
    let of_deployment = deployment.and_then(|deployment| {
        described(deployment, "Deployment", "ContainerSourceDeploymentCreated", "ContainerSourceDeploymentUpdated")
    });
    of_deployment.or_else(|| {
        described(binding, "SinkBinding", "ContainerSourceSinkBindingCreated", "ContainerSourceSinkBindingUpdated")
            .filter(|_| deployment.is_some() || binding.write != Write::Created)
    })
}
