//! Binds and unbinds a user's workload.

use serde_json::{Value, json};
use shared::{
    Failure, Object,
    api::conditions::{NoFields, Status},
    children::diff,
};

use super::injection::{self, Injection};
use crate::api::Target;

/// The label with the UID of a workload's binding, which finds the workload by it once the subject no longer selects
/// it. Pods do not get it.
pub(crate) const BOUND_BY: &str = "weir.dev/bound-by";

/// A binding's UID, and what it injects. `None` unbinds.
pub(crate) type DesiredBinding<'a> = Option<(&'a str, &'a Injection)>;

/// Edits `workload`, a full object, to have the `desired` binding and no other. One without a pod template is left
/// unchanged.
pub(crate) fn bind(workload: &mut Value, desired: DesiredBinding<'_>) {
    let Some(template) = workload.pointer_mut("/spec/template").filter(|template| is_pod_template(template)) else {
        return;
    };
    let before = template.clone();
    desired.map_or(&Injection::EMPTY, |(_, injection)| injection).apply_to(template);
    if diff::changes(&before, template).is_empty() {
        *template = before;
    }
    let label = json!({"metadata": {"labels": {BOUND_BY: desired.map(|(uid, _)| uid)}}});
    if workload["metadata"]["labels"][BOUND_BY] != label["metadata"]["labels"][BOUND_BY] {
        json_patch::merge(workload, &label);
    }
}

fn is_pod_template(template: &Value) -> bool {
    template["spec"]["containers"].is_array()
}

fn template(workload: &Object) -> Result<Value, Failure> {
    let template = workload.parse::<Value>("spec")?.get_mut("template").map(Value::take).filter(is_pod_template);
    template.ok_or_else(|| Failure::stalled("BindingFailed", "it has no pod template at spec.template"))
}

/// Whether `job` should have been bound but was not. A selector ignores Jobs that have finished or predate the binding.
pub(crate) fn is_job_left_unbound(job: &Object, binding: &Object, target: &Target) -> bool {
    let status = Status::<NoFields>::of(job);
    let is_old_or_finished = job.created < binding.created || status.met("Complete").or(status.met("Failed")).is_some();
    (matches!(target, Target::Name(_)) || !is_old_or_finished)
        && !template(job).is_ok_and(|template| injection::is_bound(&template))
}

/// The JSON patch that gives a stored `workload` the `desired` binding. It is empty if there is nothing to do.
pub(crate) fn patch(workload: &Object, desired: DesiredBinding<'_>) -> Result<json_patch::Patch, Failure> {
    let mut before = json!({"metadata": {}, "spec": {"template": template(workload)?}});
    if !workload.labels.is_empty() {
        before["metadata"]["labels"] = json!(workload.labels);
    }
    let mut after = before.clone();
    bind(&mut after, desired);
    Ok(json_patch::diff(&before, &after))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{object, parse};

    #[test]
    fn a_patch_touches_only_what_differs() {
        let injection = Injection::new(&parse(json!({"sinkUri": "http://s"})), None, &[]).unwrap();
        let paths = |workload: &Value, desired| {
            let patch = patch(&object("w", workload.clone()), desired).unwrap();
            patch.iter().map(|operation| operation.path().to_string()).collect::<Vec<_>>()
        };
        let mut workload = json!({"spec": {"template": {"spec": {"containers": [{"name": "c"}], "volumes": []}}}});
        assert_eq!(paths(&workload, None), [""; 0]);

        bind(&mut workload, Some(("uid", &injection)));
        assert_eq!(paths(&workload, Some(("uid", &injection))), [""; 0]);
        assert_eq!(paths(&workload, Some(("other", &injection))), ["/metadata/labels/weir.dev~1bound-by"]);
        assert_eq!(
            paths(&workload, None),
            ["/metadata/labels/weir.dev~1bound-by", "/spec/template/spec/containers/0/env"]
        );
    }
}
