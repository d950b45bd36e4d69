//! Has the backlog of a Function or a Sink measured, and KEDA scale the component by it.

use std::{sync::Arc, time::Duration};

use shared::{
    Failure, Pass,
    autoscaling::Autoscaler,
    backlog::{Backlogs, Subject, Workers},
    cache::Store,
};

use crate::{
    api::{ChildCondition, ComponentStatus, ComponentType},
    pulsar::{Logins, Subscription, UNSUPPORTED},
    resources::Component,
};

/// Its key in `status.conditions`.
const SCALED_OBJECT: &str = "ScaledObject";
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Scaling {
    pub(crate) logins: Logins,
    pub(crate) backlogs: Backlogs,
    pub(crate) autoscaler: Autoscaler,
}

impl Scaling {
    /// `store` has the component. Nothing here affects its readiness.
    pub(super) async fn reconcile(
        &self,
        pass: &Pass,
        store: &Store,
        component: &Component<'_>,
        status: &mut ComponentStatus,
    ) {
        let Component { component_type, object, spec, .. } = *component;
        if component_type == ComponentType::Source {
            return;
        }
        if self.backlogs.is_live() {
            self.watch(pass, store, component, status.ready_replicas.try_into().unwrap_or(0)).await;
        }
        if spec.autoscaling.is_some() || status.children.contains_key(SCALED_OBJECT) {
            let condition = self.autoscaler.reconcile(pass, (store.kind(), object), spec.autoscaling.as_ref()).await;
            if condition.as_ref().is_some_and(|condition| condition.reason == "AutoscalerFailed") {
                pass.requeue_after(RETRY_INTERVAL);
            }
            status.children.remove(SCALED_OBJECT);
            status
                .children
                .extend(condition.map(|condition| (SCALED_OBJECT.to_owned(), ChildCondition::of(condition))));
        }
    }

    async fn watch(&self, pass: &Pass, store: &Store, component: &Component<'_>, replicas: u32) {
        let (object, spec) = (component.object, component.spec);
        let target = async {
            let subscription = Subscription::of(spec)?;
            Ok::<_, Failure>(Arc::new((
                subscription,
                self.logins.resolve(pass, &object.key.namespace, &spec.pulsar).await?,
            )))
        };
        let (target, subject) = (target.await, Subject::new(store.kind(), &object.key));
        match &target {
            // Nobody relies on it, so it is no cause for an alert.
            Err(failure) if failure.reason == UNSUPPORTED && spec.autoscaling.is_none() => {
                return self.backlogs.forget(&subject);
            }
            Err(failure) if failure.is_transient() => pass.requeue_after(RETRY_INTERVAL),
            _ => {}
        }
        self.backlogs.watch(subject, (store, object), Workers { replicas, ..Workers::default() }, move |_| {
            let target = target.clone();
            async move {
                let target = target?;
                target.0.measure(&target.1).await
            }
        });
    }
}
