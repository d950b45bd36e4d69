//! The fallback for a pod template that server-side apply refuses.
//!
//! Kubernetes allows a list to repeat a key, as with two names for one port, but apply refuses it. Such a child is
//! written with a JSON patch that replaces its whole template.

use serde_json::Value;

use crate::ApiError;

/// The field manager of these writes. It is separate, so that its fields can be taken over when apply works again.
pub(super) const MANAGER: &str = "weir-overwrite";

const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// Whether an apply failed on a repeated key. False if there is an unknown field too, which only apply would report.
pub(super) fn is_needed(refusal: &ApiError) -> bool {
    let message = refusal.to_string();
    message.contains("duplicate entries for key") && !message.contains("not declared in schema")
}

/// The values to set, by JSON pointer, for `live` to hold `wanted`.
pub(super) fn values(live: &Value, wanted: &Value) -> [(&'static str, Value); 3] {
    let mut after = live.clone();
    json_patch::merge(&mut after, wanted);
    if let (Some(template), Some(whole)) = (after.pointer_mut("/spec/template"), wanted.pointer("/spec/template")) {
        *template = whole.clone();
        // Dropping it would restart the pods.
        let restarted = &live["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT];
        if restarted.is_string() {
            json_patch::merge(template, &serde_json::json!({"metadata": {"annotations": {RESTARTED_AT: restarted}}}));
        }
    }
    ["/metadata/labels", "/metadata/annotations", "/spec"]
        .map(|pointer| (pointer, after.pointer(pointer).cloned().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_template_is_replaced_and_the_rest_is_merged() {
        let template = |annotations, pod| json!({"metadata": {"annotations": annotations}, "spec": pod});
        let live = json!({"spec": {"replicas": 3, "template": template(json!({RESTARTED_AT: "t", "old": "1"}), json!({"a": 1}))}});
        let wanted = json!({"spec": {"template": template(json!({}), json!({"b": 2}))}});
        let expected = json!({"replicas": 3, "template": template(json!({RESTARTED_AT: "t"}), json!({"b": 2}))});
        assert_eq!(values(&live, &wanted)[2], ("/spec", expected));
    }
}
