//! Finds the binding that owns a workload, and what it injects. Used by the reconcilers and the webhook.

use std::sync::Arc;

use shared::{
    Kind, Object, Pass,
    api::{conditions::Status, selector::Expression},
    cache::Store,
    children::owner,
};

use crate::{
    api::{BindingSpec, BindingStatus, Overrides, SOURCE, Subject, Target},
    resources::{binding::source_of, injection::Injection, workload::BOUND_BY},
    status::{self, BUNDLES_PROPAGATED, TOKEN_CREATED},
    trust_bundles::TrustBundles,
};

/// The index term of every binding that a user wrote, as opposed to a source's.
const STANDALONE: &str = "standalone";

#[derive(Clone)]
pub(crate) struct Bindings {
    pub(crate) store: Store,
    pub(crate) trust_bundles: Arc<TrustBundles>,
}

/// Who decides what is injected into a workload's pod template.
pub(crate) enum WorkloadOwner {
    /// The kind and name of its controlling owner, which writes the template and would undo a binding.
    Controller(String),
    /// The oldest binding that selects it, so that editing or adding another binding does not change the owner.
    Binding(Arc<Object>),
    /// Every binding that selects it is being deleted.
    DeletingBinding,
    Nobody,
}

/// Indexes a binding by its subject's name or first required label, so that a workload has few candidates to check.
pub(crate) fn index_terms(binding: &Object) -> Vec<String> {
    if source_of(binding).is_some() {
        return Vec::new();
    }
    let Some((subject, target)) = Subject::of(binding) else { return Vec::new() };
    let required =
        |expression| if let Expression::Equal(key, value) = expression { Some(format!("{key}={value}")) } else { None };
    let detail = match target {
        Target::Name(name) => name,
        Target::Labels(selector) => selector.into_iter().find_map(required).unwrap_or_default(),
    };
    vec![STANDALONE.to_owned(), index_term(&binding.key.namespace, subject.group(), &subject.kind, &detail)]
}

fn index_term(namespace: &str, group: &str, kind: &str, detail: &str) -> String {
    format!("{namespace} {group} {kind} {detail}")
}

impl Bindings {
    pub(crate) fn standalone(&self, pass: &Pass) -> Vec<Arc<Object>> {
        self.store.find(pass, STANDALONE)
    }

    pub(crate) fn owner_of(&self, pass: &Pass, group: &str, kind: &str, workload: &Object) -> WorkloadOwner {
        let writes_template = |owner: &&_| owner::is_kind(owner, &SOURCE) || owner::is_kind(owner, &Kind::DEPLOYMENT);
        if let Some(owner) = owner::controller(workload).filter(writes_template) {
            return WorkloadOwner::Controller(format!("{} {}", owner.kind, owner.name));
        }
        let labels = workload.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let details = labels.chain([workload.key.name.clone(), String::new()]);
        let candidates = details
            .flat_map(|detail| self.store.find(pass, &index_term(&workload.key.namespace, group, kind, &detail)))
            .filter(|binding| Subject::of(binding).is_some_and(|(_, target)| target.matches(workload)));
        // Creation times have a resolution of one second. In a tie, the binding that already has the workload keeps it.
        let is_bound_by = |binding: &Object| workload.labels.get(BOUND_BY) == Some(&binding.uid);
        match candidates
            .min_by_key(|binding| (binding.deleting, binding.created, !is_bound_by(binding), binding.key.clone()))
        {
            Some(binding) if binding.deleting => WorkloadOwner::DeletingBinding,
            Some(binding) => WorkloadOwner::Binding(binding),
            None => WorkloadOwner::Nobody,
        }
    }

    /// The status of `binding`, unless its reconciler is about to change what it injects.
    pub(crate) fn settled_status(&self, pass: &Pass, binding: &Object) -> Option<Status<BindingStatus>> {
        let status = status::current(binding)?;
        let propagation_failed = status.unmet(BUNDLES_PROPAGATED).is_some();
        (propagation_failed || self.trust_bundles.are_copied(pass, &binding.key.namespace)).then_some(status)
    }

    /// What `binding` injects, according to its stored status.
    pub(crate) fn injection(&self, pass: &Pass, binding: &Object) -> Option<Injection> {
        let status = Status::<BindingStatus>::of(binding);
        let token_failed = status.unmet(TOKEN_CREATED).is_some();
        let overrides = binding.parse::<BindingSpec>("spec").ok()?.ce_overrides;
        self.injection_for(pass, &binding.key.namespace, &status.fields, overrides.as_ref(), token_failed)
    }

    /// What a binding with this `status` injects. `None` while a part is missing, because pods that started without it
    /// would have to restart.
    pub(crate) fn injection_for(
        &self,
        pass: &Pass,
        namespace: &str,
        status: &BindingStatus,
        overrides: Option<&Overrides>,
        token_failed: bool,
    ) -> Option<Injection> {
        let lacks_token = token_failed && status.oidc_token_secret_name.is_none();
        Injection::new(status, overrides, &self.trust_bundles.mounted(pass, namespace)).filter(|_| !lacks_token)
    }
}
