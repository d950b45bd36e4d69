//! Binds a workload as it is admitted. It never refuses one.

use std::time::Duration;

use json_patch::Patch;
use shared::{Failure, Pass};

use super::review::Request;
use crate::{
    bindings::{Bindings, Claim},
    resources::workload,
};

/// One `kubectl apply` can bring a binding and its Job, and the Job has only this one chance.
const WAIT_FOR_BINDING: Duration = Duration::from_secs(2);

pub(super) async fn review(bindings: Bindings, request: Request) -> Result<Patch, Failure> {
    let attempt = |pass: &Pass, patient: bool| {
        let patch = match bindings.claim(pass, &request.kind.group, &request.kind.kind, &request.object) {
            Claim::Binding(binding) if patient && bindings.settled(pass, &binding).is_none() => return None,
            Claim::Binding(binding) => bindings.injection(pass, &binding).and_then(|injection| {
                request.patch(|object| workload::bind(object, Some((&binding.uid, &injection)))).ok()
            }),
            Claim::Leaving => request.patch(|object| workload::bind(object, None)).ok(),
            Claim::Controller(_) | Claim::Nobody => None,
        };
        Some(patch.unwrap_or_default())
    };
    Ok(match tokio::time::timeout(WAIT_FOR_BINDING, Pass::until(|pass| attempt(pass, true))).await {
        Ok(patch) => patch,
        Err(_) => Pass::until(|pass| attempt(pass, false)).await,
    })
}
