//! Binds the workloads that a binding names, and unbinds those that it no longer does.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;
use shared::{
    ApiError, Failure, Key, Kind, Object, Pass, Process,
    api::{
        conditions::{Condition, Status},
        selector::{Expression, Selector},
    },
    cache::Lookup,
    children::Repairs,
};

use crate::{
    api::{BINDING, BindingStatus, Subject, SubjectKind, Target},
    bindings::{Bindings, WorkloadOwner},
    resources::{
        injection::Injection,
        webhook_entries::{self, EXCLUDE_LABEL, INCLUDE_LABEL, ResolvedSubject, SelectionMode, is_job},
        workload::{self, BOUND_BY, DesiredBinding},
    },
    status::BINDING_AVAILABLE,
    webhook::{Reachability, Webhooks},
};

pub(super) const WEBHOOK_PENDING: &str = "WebhookPending";
const WEBHOOK_UNREACHABLE: &str = "WebhookUnreachable";
const BINDING_FAILED: &str = "BindingFailed";

pub(crate) struct Subjects {
    pub(crate) process: Process,
    pub(crate) lookup: Lookup,
    pub(crate) bindings: Bindings,
    pub(crate) webhooks: Option<Webhooks>,
    pub(crate) mode: SelectionMode,
    pub(crate) repairs: Repairs,
}

pub(super) struct BindResult {
    pub(super) available: Condition,
    /// The kinds that may have workloads bound by this binding.
    pub(super) kinds: BTreeSet<SubjectKind>,
}

impl Subjects {
    /// Binds the subject's workloads and unbinds former ones. Without an `injection`, it only checks the current ones,
    /// and still unbinds.
    pub(super) async fn bind(
        &self,
        pass: &Pass,
        binding: &Object,
        subject: &Subject,
        target: &Target,
        injection: Option<&Injection>,
    ) -> BindResult {
        let current = subject.versioned_kind();
        let mut kinds = Status::<BindingStatus>::of(binding).fields.bound_kinds();
        kinds.insert(current.clone());
        let mut unbound = Ok(());
        for kind in kinds.clone() {
            // The same workloads may be named in another version of their kind.
            let same_kind = kind.group() == current.group() && kind.name == current.name;
            let result =
                self.unbind_labelled(pass, binding, &kind, &|workload| same_kind && target.matches(workload)).await;
            if result.is_ok() && kind != current {
                kinds.remove(&kind);
            }
            unbound = Failure::more_urgent(unbound, result);
        }
        let available = match self.bind_matching(pass, binding, &current, target, injection).await {
            Ok(available) => unbound.map(|()| available),
            Err(failure) => Failure::more_urgent(Err(failure), unbound).map(|()| Condition::met(BINDING_AVAILABLE)),
        };
        BindResult {
            available: available.unwrap_or_else(|failure| Condition::failed(BINDING_AVAILABLE, &failure)),
            kinds,
        }
    }

    pub(super) async fn unbind_all(&self, pass: &Pass, binding: &Object) -> Result<(), Failure> {
        let status = Status::<BindingStatus>::of(binding).fields;
        let mut kinds = status.bound_kinds();
        if let Some((subject, target)) = Subject::of(binding) {
            let kind = subject.versioned_kind();
            // Knative bound these and left no label on them.
            if status.sink.sink_uri.is_some() && kinds.is_empty() {
                let found = ignore_inaccessible(self.find_workloads(pass, binding, &kind, &target).await)?;
                self.unbind(pass, binding, found, &|workload| workload.labels.contains_key(BOUND_BY)).await?;
            }
            kinds.insert(kind);
        }
        for kind in &kinds {
            self.unbind_labelled(pass, binding, kind, &|_| false).await?;
        }
        Ok(())
    }

    async fn find_workloads(
        &self,
        pass: &Pass,
        binding: &Object,
        kind: &SubjectKind,
        target: &Target,
    ) -> Result<(Kind, Vec<Arc<Object>>), ApiError> {
        let kind = self.process.cluster().discover(&kind.api_version, &kind.name).await?;
        let namespace = &binding.key.namespace;
        let workloads = match target {
            Target::Name(name) => Vec::from_iter(self.lookup.get(pass, &kind, &Key::new(namespace, name)).await?),
            Target::Labels(selector) => self.lookup.select(pass, &kind, namespace, selector).await?,
        };
        Ok((kind, workloads))
    }

    async fn bind_matching(
        &self,
        pass: &Pass,
        binding: &Object,
        kind: &SubjectKind,
        target: &Target,
        injection: Option<&Injection>,
    ) -> Result<Condition, Failure> {
        let (kind, workloads) = self.find_workloads(pass, binding, kind, target).await.map_err(subject_unavailable)?;
        self.include_namespace(pass, &binding.key.namespace).await.map_err(|f| f.with_reason(BINDING_FAILED))?;
        let mut result = match target {
            Target::Name(name) if workloads.is_empty() => {
                Err(Failure::stalled("SubjectMissing", format!("{} {name} does not exist yet", kind.name)))
            }
            _ => Ok(()),
        };
        for workload in workloads.iter().filter(|workload| !workload.deleting) {
            let bound = self.bind_one(pass, binding, &kind, workload, target, injection).await;
            result =
                Failure::more_urgent(result, bound.map_err(|failure| prefix_with_workload(&kind, workload, failure)));
        }
        result?;
        let sees_jobs =
            || self.webhooks.as_ref().is_some_and(|hooks| webhook_entries::has_rule_for(&hooks.entries(pass), &kind));
        if is_job(kind.group(), &kind.name) && !sees_jobs() {
            let message = "only the webhook can bind Jobs, and it does not receive them yet";
            return Ok(Condition::unknown(BINDING_AVAILABLE, WEBHOOK_PENDING, message));
        }
        if workloads.is_empty() || workloads.iter().any(|workload| self.mode.selects(workload)) {
            let subject = ResolvedSubject { kind, namespace: binding.key.namespace.clone(), target: target.clone() };
            self.check_webhook(pass, binding, &subject)?;
        }
        Ok(Condition::met(BINDING_AVAILABLE))
    }

    /// Fails if the workloads of `subject` depend on a webhook that the API server cannot call.
    fn check_webhook(&self, pass: &Pass, binding: &Object, subject: &ResolvedSubject) -> Result<(), Failure> {
        let Some(webhooks) = &self.webhooks else { return Ok(()) };
        let cause = match webhooks.reachability(pass) {
            Reachability::Reachable => return Ok(()),
            Reachability::Unreachable(cause) => cause,
            // Keep the previous leader's result until this one has probed.
            Reachability::Unknown => {
                let stored = Status::<BindingStatus>::of(binding);
                let reported = stored.condition(BINDING_AVAILABLE).filter(|it| it.reason == WEBHOOK_UNREACHABLE);
                return reported.map_or(Ok(()), |it| Err(Failure::stalled(WEBHOOK_UNREACHABLE, &it.message)));
            }
        };
        let effect = if webhook_entries::is_in_strict_condition(&webhooks.entries(pass), subject) {
            "refuses to create or update the subjects"
        } else if is_job(subject.kind.group(), &subject.kind.name) {
            "cannot have new Jobs bound"
        } else {
            return Ok(());
        };
        let message = format!("the API server cannot call the controller's webhook, and so {effect}: {cause}");
        Err(Failure::stalled(WEBHOOK_UNREACHABLE, message))
    }

    async fn bind_one(
        &self,
        pass: &Pass,
        binding: &Object,
        kind: &Kind,
        workload: &Object,
        target: &Target,
        injection: Option<&Injection>,
    ) -> Result<(), Failure> {
        let rival = match self.bindings.owner_of(pass, kind.group(), &kind.name, workload) {
            WorkloadOwner::Controller(controller) => Some(controller),
            WorkloadOwner::Binding(winner) if winner.uid != binding.uid => {
                Some(format!("SinkBinding {}", winner.key.name))
            }
            _ => None,
        };
        if let Some(rival) = rival {
            return Err(Failure::stalled(
                "BindingConflict",
                format!("it belongs to {rival}: leave it out of the subject"),
            ));
        }
        match injection {
            Some(injection) if !is_job(kind.group(), &kind.name) => {
                self.patch(kind, workload, Some((&binding.uid, injection))).await
            }
            Some(_) if workload::is_job_left_unbound(workload, binding, target) => {
                let message = "it was created without the binding, and cannot change: create it again";
                Err(Failure::stalled(BINDING_FAILED, message))
            }
            _ => Ok(()),
        }
    }

    /// Unbinds the workloads of one kind that carry the label of `binding`, except those to `keep`.
    async fn unbind_labelled(
        &self,
        pass: &Pass,
        binding: &Object,
        kind: &SubjectKind,
        keep: &(dyn Fn(&Object) -> bool + Sync),
    ) -> Result<(), Failure> {
        if is_job(kind.group(), &kind.name) {
            return Ok(());
        }
        let labelled = Target::Labels(Selector::from(Expression::Equal(BOUND_BY.to_owned(), binding.uid.clone())));
        let found = ignore_inaccessible(self.find_workloads(pass, binding, kind, &labelled).await)?;
        self.unbind(pass, binding, found, keep).await
    }

    async fn unbind(
        &self,
        pass: &Pass,
        binding: &Object,
        found: Option<(Kind, Vec<Arc<Object>>)>,
        keep: &(dyn Fn(&Object) -> bool + Sync),
    ) -> Result<(), Failure> {
        let Some((kind, workloads)) = found.filter(|(kind, _)| !is_job(kind.group(), &kind.name)) else {
            return Ok(());
        };
        let mut result = Ok(());
        for workload in workloads.iter().filter(|workload| !workload.deleting && !keep(workload)) {
            // Rebinding a workload directly to the next binding saves a restart.
            let successor = match self.bindings.owner_of(pass, kind.group(), &kind.name, workload) {
                WorkloadOwner::Binding(successor) => {
                    self.bindings.injection(pass, &successor).map(|injection| (successor, injection))
                }
                WorkloadOwner::Controller(_) => continue,
                WorkloadOwner::DeletingBinding | WorkloadOwner::Nobody => None,
            };
            let desired = successor.as_ref().map(|(successor, injection)| (successor.uid.as_str(), injection));
            match self
                .patch(&kind, workload, desired)
                .await
                .map_err(|failure| prefix_with_workload(&kind, workload, failure))
            {
                // A rejected patch must not block the binding's deletion.
                Err(failure) if binding.deleting && failure.reason == BINDING_FAILED => {
                    self.process.events().warning(&BINDING, binding, "UnbindingFailed", &failure.message);
                }
                patched => result = Failure::more_urgent(result, patched),
            }
        }
        result
    }

    /// Patches `workload` to the `desired` binding. Fails with `BindingFailed` if it has no pod template or the API
    /// server rejects the patch, but not on a transient error.
    async fn patch(&self, kind: &Kind, workload: &Object, desired: DesiredBinding<'_>) -> Result<(), Failure> {
        let patch = workload::patch(workload, desired).map_err(|failure| failure.with_reason(BINDING_FAILED))?;
        if patch.is_empty() {
            return Ok(());
        }
        self.repairs.allow(workload)?;
        match self.process.cluster().patch(kind, workload, patch).await {
            Ok(patched) => {
                self.repairs.record(workload);
                self.lookup.remember(kind, patched);
            }
            Err(error) if error.is_not_found() => {}
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                return Err(Failure::from(error).with_reason(BINDING_FAILED));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Labels the binding's namespace in inclusion mode, where the webhook sees only labelled namespaces.
    async fn include_namespace(&self, pass: &Pass, name: &str) -> Result<(), Failure> {
        if self.mode != SelectionMode::Inclusion {
            return Ok(());
        }
        let Some(namespace) = self.lookup.get(pass, &Kind::NAMESPACE, &Key::new("", name)).await? else {
            return Ok(());
        };
        if [INCLUDE_LABEL, EXCLUDE_LABEL].iter().all(|label| namespace.labels.get(*label).is_none_or(String::is_empty))
        {
            let mut labels = json!(namespace.labels);
            labels[INCLUDE_LABEL] = json!("true");
            let labelled =
                self.process.cluster().set(&Kind::NAMESPACE, &namespace, &[("/metadata/labels", labels)]).await?;
            self.lookup.remember(&Kind::NAMESPACE, labelled);
        }
        Ok(())
    }
}

/// Maps NotFound and Forbidden to `None`: nothing can be unbound in a kind that is not served or that we may not read.
fn ignore_inaccessible<T>(result: Result<T, ApiError>) -> Result<Option<T>, Failure> {
    match result {
        Err(error) if error.is_inaccessible() => Ok(None),
        other => other.map(Some).map_err(subject_unavailable),
    }
}

fn subject_unavailable(error: ApiError) -> Failure {
    let hint = if error.is_forbidden() {
        "; allow it in a ClusterRole labelled duck.knative.dev/podspecable=true"
    } else {
        ""
    };
    Failure::retry("SubjectUnavailable", format!("cannot read the subject: {error}{hint}"))
}

fn prefix_with_workload(kind: &Kind, workload: &Object, mut failure: Failure) -> Failure {
    failure.message = format!("{} {}: {}", kind.name, workload.key.name, failure.message);
    failure
}
