//! Binds a workload as it is admitted, and checks that this has happened.

use std::time::Duration;

use json_patch::Patch;
use shared::{Failure, Pass};

use super::review::Request;
use crate::{
    bindings::{Bindings, WorkloadOwner},
    resources::workload::{self, BOUND_BY, DesiredBinding},
};

/// How long admission waits for a binding's status. One `kubectl apply` can create a binding and its Job, and a Job can
/// be bound only at creation.
const WAIT_FOR_BINDING: Duration = Duration::from_secs(2);

/// The lenient webhook: binds the workload, and never rejects it.
pub(super) async fn review(bindings: Bindings, request: Request) -> Result<Patch, Failure> {
    let owner = |pass: &Pass| bindings.owner_of(pass, &request.kind.group, &request.kind.kind, &request.object);
    let once_settled = Pass::until(|pass| match owner(pass) {
        WorkloadOwner::Binding(binding) if bindings.settled_status(pass, &binding).is_none() => None,
        owner => Some(patch(&bindings, pass, &request, owner)),
    });
    Ok(match tokio::time::timeout(WAIT_FOR_BINDING, once_settled).await {
        Ok(patch) => patch,
        Err(_) => Pass::until(|pass| Some(patch(&bindings, pass, &request, owner(pass)))).await,
    })
}

/// The strict webhook: rejects a workload that [`review`] should have bound. Anybody can call it, so its response
/// reveals nothing about the sink.
pub(super) async fn check(bindings: Bindings, request: Request) -> Result<Patch, Failure> {
    let is_missed = Pass::until(|pass| {
        let owner = bindings.owner_of(pass, &request.kind.group, &request.kind.kind, &request.object);
        let is_unbound =
            matches!(&owner, WorkloadOwner::Binding(it) if request.object.labels.get(BOUND_BY) != Some(&it.uid));
        Some(is_unbound && !patch(&bindings, pass, &request, owner).is_empty())
    });
    match is_missed.await {
        true => Err(Failure::retry("BindingFailed", "a SinkBinding names it, but it was not bound in time: try again")),
        false => Ok(Patch::default()),
    }
}

fn patch(bindings: &Bindings, pass: &Pass, request: &Request, owner: WorkloadOwner) -> Patch {
    let bind =
        |desired: DesiredBinding<'_>| request.patch(|object| workload::bind(object, desired)).unwrap_or_default();
    match owner {
        WorkloadOwner::Binding(binding) => match bindings.injection(pass, &binding) {
            Some(injection) => bind(Some((&binding.uid, &injection))),
            None => Patch::default(),
        },
        WorkloadOwner::DeletingBinding => bind(None),
        WorkloadOwner::Controller(_) | WorkloadOwner::Nobody => Patch::default(),
    }
}
