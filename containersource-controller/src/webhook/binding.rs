//! Binds a workload as it is admitted, and checks that this has happened.

use std::time::Duration;

use json_patch::Patch;
use shared::{Failure, Pass};

use super::review::Request;
use crate::{
    bindings::{Bindings, Claim},
    resources::workload::{self, BOUND_BY, Bond},
};

/// One `kubectl apply` can bring a binding and its Job, and the Job has only this one chance.
const WAIT_FOR_BINDING: Duration = Duration::from_secs(2);

/// Never refuses.
pub(super) async fn review(bindings: Bindings, request: Request) -> Result<Patch, Failure> {
    let claim = |pass: &Pass| bindings.claim(pass, &request.kind.group, &request.kind.kind, &request.object);
    let once_settled = Pass::until(|pass| match claim(pass) {
        Claim::Binding(binding) if bindings.settled(pass, &binding).is_none() => None,
        claim => Some(patch(&bindings, pass, &request, claim)),
    });
    Ok(match tokio::time::timeout(WAIT_FOR_BINDING, once_settled).await {
        Ok(patch) => patch,
        Err(_) => Pass::until(|pass| Some(patch(&bindings, pass, &request, claim(pass)))).await,
    })
}

/// Refuses a workload that [`review`] would have bound. Anybody can ask, so the answer holds nothing of the sink.
pub(super) async fn check(bindings: Bindings, request: Request) -> Result<Patch, Failure> {
    let is_missed = Pass::until(|pass| {
        let claim = bindings.claim(pass, &request.kind.group, &request.kind.kind, &request.object);
        let is_unbound = matches!(&claim, Claim::Binding(it) if request.object.labels.get(BOUND_BY) != Some(&it.uid));
        Some(is_unbound && !patch(&bindings, pass, &request, claim).is_empty())
    });
    match is_missed.await {
        true => Err(Failure::retry("BindingFailed", "a SinkBinding names it, but it was not bound in time: try again")),
        false => Ok(Patch::default()),
    }
}

fn patch(bindings: &Bindings, pass: &Pass, request: &Request, claim: Claim) -> Patch {
    let bind = |bond: Bond<'_>| request.patch(|object| workload::bind(object, bond)).unwrap_or_default();
    match claim {
        Claim::Binding(binding) => match bindings.injection(pass, &binding) {
            Some(injection) => bind(Some((&binding.uid, &injection))),
            None => Patch::default(),
        },
        Claim::Leaving => bind(None),
        Claim::Controller(_) | Claim::Nobody => Patch::default(),
    }
}
