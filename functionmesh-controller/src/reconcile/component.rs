//! Reconciles a Function, a Source or a Sink.

use std::sync::Arc;

use serde_json::{Value, json};
use shared::{
    Failure, Object, Pass,
    api::conditions::Status,
    cache::Store,
    reconcile::{Outcome, Reconciler},
};

use super::{Context, cleanup, rollout::Rollout};
use crate::{
    api::{self, ComponentStatus, Role, Spec},
    resources::Component,
};

pub(crate) struct ComponentReconciler {
    pub(crate) role: Role,
    pub(crate) store: Store,
    pub(crate) context: Arc<Context>,
}

impl Reconciler for ComponentReconciler {
    type Spec = Spec;
    type Status = ComponentStatus;

    const CONDITIONS: &'static [&'static str] = &[];
    const FINALIZER: Option<&'static str> = Some("cleanup.subscription.finalizer");

    fn manages(&self, object: &Object) -> bool {
        api::is_managed(object)
    }

    fn needs_finalizer(&self, object: &Object) -> bool {
        // A clean-up that is called off half way still has a Job to stop.
        object.deleting || cleanup::is_wanted(self.role, object)
    }

    fn read_status(object: &Object) -> Status<ComponentStatus> {
        ComponentStatus::read(object)
    }

    fn stored_status(status: Status<ComponentStatus>) -> Value {
        ComponentStatus::stored(status)
    }

    async fn reconcile(
        &self,
        pass: &Pass,
        object: &Arc<Object>,
        spec: Spec,
    ) -> Result<Outcome<ComponentStatus>, Failure> {
        let (role, context) = (self.role, &*self.context);
        let has_replicas = spec.replicas.is_some();
        let spec = spec.defaulted(role, &object.key.name);
        let backends = context.backends.resolve(pass, &object.key.namespace)?;
        let component = Component::new(role, object, &spec, &context.settings, &backends.merged)?;
        if !has_replicas {
            // The only default that is stored: without it the scale subresource fails, and so do autoscalers.
            let replicas = [("/spec/replicas", json!(spec.replicas))];
            self.store.remember(context.cluster().set(self.store.kind(), object, &replicas).await?);
            return Ok(Outcome { status: Self::read_status(object).fields, provisional: true, ..Outcome::default() });
        }
        cleanup::remove_upstreams_job(context, pass, role, object).await?;
        Rollout::new(context, pass, &component, &backends).run().await
    }

    async fn finalize(&self, pass: &Pass, object: &Arc<Object>) -> Result<(), Failure> {
        cleanup::run(&self.context, pass, self.role, object).await
    }
}
