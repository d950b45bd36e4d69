//! Reconciles a Function, a Source or a Sink.

use std::sync::Arc;

use serde_json::{Value, json};
use shared::{
    Failure, Object, Pass,
    api::conditions::Status,
    backlog::Subject,
    cache::Store,
    reconcile::{Outcome, Reconciler},
};

use super::{cleanup, context::Context, rollout::Rollout};
use crate::{
    api::{self, ComponentStatus, ComponentType, Spec},
    resources::Component,
};

pub(crate) struct ComponentReconciler {
    pub(crate) component_type: ComponentType,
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
        // A clean-up that is cancelled midway still has a Job to stop.
        object.deleting || cleanup::is_wanted(self.component_type, object)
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
        // Only on a failure, as a component that cannot be measured otherwise has no series.
        self.roll_out(pass, object, spec).await.inspect_err(|_| {
            if self.component_type != ComponentType::Source {
                let subject = Subject::new(self.store.kind(), &object.key);
                self.context.scaling.backlogs.register(subject, (&self.store, object));
            }
        })
    }

    async fn finalize(&self, pass: &Pass, object: &Arc<Object>) -> Result<(), Failure> {
        cleanup::run(&self.context, pass, self.component_type, object).await
    }
}

impl ComponentReconciler {
    async fn roll_out(
        &self,
        pass: &Pass,
        object: &Arc<Object>,
        spec: Spec,
    ) -> Result<Outcome<ComponentStatus>, Failure> {
        let (component_type, context) = (self.component_type, &*self.context);
        let has_replicas = spec.replicas.is_some();
        let spec = spec.defaulted(component_type, &object.key.name);
        let backend_configs = context.backend_configs.resolve(pass, &object.key.namespace)?;
        let component = Component::new(component_type, object, &spec, &context.settings, &backend_configs.merged)?;
        if !has_replicas {
            // The only default that is stored: without it the scale subresource fails, and so do autoscalers.
            let replicas = [("/spec/replicas", json!(spec.replicas))];
            self.store.remember(context.cluster().set(self.store.kind(), object, &replicas).await?);
            return Ok(Outcome { status: Self::read_status(object).fields, provisional: true, ..Outcome::default() });
        }
        cleanup::remove_upstream_job(context, pass, component_type, object).await?;
        let mut outcome = Rollout::new(context, pass, &component, &backend_configs).run().await?;
        Box::pin(context.scaling.reconcile(pass, &self.store, &component, &mut outcome.status)).await;
        Ok(outcome)
    }
}
