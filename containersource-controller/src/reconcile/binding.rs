//! Reconciles a SinkBinding.

use std::{sync::Arc, time::Duration};

use shared::{
    Failure, Object, Pass,
    api::{
        conditions::{Condition, ConditionStatus, Status},
        destination::Resolver,
    },
    reconcile::{Outcome, Reconciler},
};

use super::{
    oidc::Oidc,
    subjects::{self, Subjects},
};
use crate::{
    api::{BindingSpec, BindingStatus},
    resources::binding::{FINALIZER, source_of},
    status::{BINDING_AVAILABLE, BUNDLES_PROPAGATED, IDENTITY_CREATED, SINK_PROVIDED, TOKEN_CREATED},
};

pub(crate) struct BindingReconciler {
    pub(crate) resolver: Resolver,
    pub(crate) oidc: Oidc,
    pub(crate) subjects: Subjects,
}

impl Reconciler for BindingReconciler {
    type Spec = BindingSpec;
    type Status = BindingStatus;

    const CONDITIONS: &'static [&'static str] =
        &[SINK_PROVIDED, IDENTITY_CREATED, TOKEN_CREATED, BUNDLES_PROPAGATED, BINDING_AVAILABLE];
    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    async fn reconcile(
        &self,
        pass: &Pass,
        binding: &Arc<Object>,
        spec: BindingSpec,
    ) -> Result<Outcome<BindingStatus>, Failure> {
        let namespace = &binding.key.namespace;
        let target = spec.validate(namespace)?;
        let stored = Status::<BindingStatus>::of(binding);
        let mut status = stored.fields.clone();
        let sink = self.resolver.resolve(pass, namespace, &spec.sink).await;
        match &sink {
            Ok(address) => status.sink.set_address(Some(address.clone())),
            // The sink is unchanged and may be back soon, so workloads and the token keep its last address.
            Err(failure) if stored.is_current(binding) && failure.reason != Resolver::NOT_ALLOWED => {}
            Err(_) => status.sink.set_address(None),
        }

        let oidc = self.oidc.reconcile(pass, binding, &status).await;
        status.sink.set_account(oidc.account);
        status.oidc_token_secret_name = oidc.secret;
        let bundles = self.subjects.bindings.trust_bundles.propagate(pass, binding).await;
        let bundles = bundles.map_err(|failure| failure.with_reason("FailedTrustBundlePropagation"));

        let available = if let Some(source) = source_of(binding) {
            let message = format!("ContainerSource {source} binds its own Deployment");
            Condition::new(BINDING_AVAILABLE, ConditionStatus::True, "BoundBySource", &message)
        } else if stored.fields.sink.sink_uri.is_some() && status != stored.fields {
            // Store the status first: the webhook binds from it, and would undo patches made from a newer one.
            pass.requeue_after(Duration::ZERO);
            Condition::unknown(BINDING_AVAILABLE, "Rebinding", "the subjects are about to be updated")
        } else {
            let (overrides, token_failed) = (spec.ce_overrides.as_ref(), oidc.token.status == ConditionStatus::False);
            let injection = self.subjects.bindings.injection_for(pass, namespace, &status, overrides, token_failed);
            let bound = self.subjects.bind(pass, binding, &spec.subject, &target, injection.as_ref()).await;
            status.set_bound_kinds(&bound.kinds);
            bound.available
        };
        let provisional = available.reason == subjects::WEBHOOK_PENDING;
        let (sink, bundles) = (Condition::of(SINK_PROVIDED, &sink), Condition::of(BUNDLES_PROPAGATED, &bundles));
        Ok(Outcome { provisional, ..Outcome::new(status, [sink, oidc.identity, oidc.token, bundles, available]) })
    }

    async fn finalize(&self, pass: &Pass, binding: &Arc<Object>) -> Result<(), Failure> {
        // A source's Deployment is deleted with the source or gets a new binding, so unbinding would only restart it.
        match source_of(binding) {
            Some(_) => Ok(()),
            None => self.subjects.unbind_all(pass, binding).await,
        }
    }
}
