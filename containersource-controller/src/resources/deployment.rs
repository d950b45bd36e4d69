//! The Deployment of a source.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use shared::{
    Failure, Object,
    api::selector::{self, SelectorExt},
    children::{owner, pod::drop_nulls},
};

use super::{injection::Injection, names};
use crate::api::{SOURCE, SourceSpec};

const CONTROLLER_LABEL: (&str, &str) = ("sources.knative.dev/source", "container-source-controller");
const SOURCE_LABEL: &str = "sources.knative.dev/containerSource";

/// Selects the Deployments of all sources.
pub(crate) fn selector() -> String {
    format!("{}={}", CONTROLLER_LABEL.0, CONTROLLER_LABEL.1)
}

/// Builds the Deployment. `replicas` is never set, so that users and autoscalers can scale it.
pub(crate) fn build(
    source: &Object,
    spec: &SourceSpec,
    injection: &Injection,
    live: Option<&Object>,
) -> Result<Value, Failure> {
    let fixed = BTreeMap::from([
        (CONTROLLER_LABEL.0.to_owned(), CONTROLLER_LABEL.1.to_owned()),
        (SOURCE_LABEL.to_owned(), names::label_value(&source.key.name)),
    ]);
    let mut template = spec.template.clone();
    let metadata = template.metadata.get_or_insert_default();
    let mut annotations = metadata.annotations.clone().unwrap_or_default();
    // On a Deployment, these annotations belong to the Deployment controller.
    annotations.retain(|key, _| !key.starts_with("deployment.kubernetes.io/"));
    let labels = metadata.labels.get_or_insert_default();
    labels.extend(fixed.clone());
    let labels = labels.clone();
    let selector = match live {
        Some(live) => inherited_selector(live, &labels)?,
        None => LabelSelector { match_labels: Some(fixed), match_expressions: None },
    };

    let mut template = json!(template);
    drop_nulls(&mut template);
    name_containers(&mut template, &source.key.name);
    if let Some(pod) = template["spec"].as_object_mut() {
        pair_service_account_fields(pod);
    }
    injection.apply_to(&mut template);
    let mut metadata = owner::child_metadata(&SOURCE, source, &names::deployment(&source.key.name), labels);
    metadata["annotations"] = json!(annotations);
    Ok(json!({"metadata": metadata, "spec": {"selector": selector, "template": template}}))
}

/// Gives each unnamed container of `template` its default name.
pub(crate) fn name_containers(template: &mut Value, source: &str) {
    let Some(Value::Array(containers)) = template.pointer_mut("/spec/containers") else { return };
    for (index, container) in containers.iter_mut().enumerate() {
        if container.is_object() && (container["name"].is_null() || container["name"] == "") {
            container["name"] = json!(names::container(source, index));
        }
    }
}

/// The selector of `live`, which must match `labels`. Selectors are immutable, and Knative put all of the template's
/// labels into its own.
fn inherited_selector(live: &Object, labels: &BTreeMap<String, String>) -> Result<LabelSelector, Failure> {
    #[derive(Deserialize)]
    struct Spec {
        selector: LabelSelector,
    }
    let Spec { selector } = live.parse("spec")?;
    let parsed = selector::parse(&selector, "spec.selector")?;
    if parsed.matches(labels) {
        return Ok(selector);
    }
    let advice = "restore those labels in spec.template, or delete the Deployment to have it made anew";
    let message = format!("Deployment {} selects {parsed}, which cannot change: {advice}", live.key.name);
    Err(Failure::stalled("SelectorMismatch", message).needing_edit())
}

/// Sets both `serviceAccountName` and `serviceAccount`. The API server copies each into the other, so one that we did
/// not own would undo a removal.
fn pair_service_account_fields(pod: &mut Map<String, Value>) {
    let fields = ["serviceAccountName", "serviceAccount"];
    if let Some(account) = fields.iter().filter_map(|field| pod.get(*field)).find(|name| *name != "").cloned() {
        pod.extend(fields.map(|field| (field.to_owned(), account.clone())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{object, parse};

    fn built(template: Value, live: Option<&Object>) -> Result<Value, Failure> {
        let spec = parse(json!({"sink": {"uri": "http://s"}, "template": template}));
        build(&object("a.b", json!({})), &spec, &Injection::EMPTY, live)
    }

    #[test]
    fn the_template_passes_through_with_names_and_fixed_labels() {
        let template = json!({
            "metadata": {"labels": {"app": "x", SOURCE_LABEL: "forged"}, "annotations": {"note": "y"}},
            "spec": {"fromTheFuture": 1, "containers": [{"image": "i", "env": null}, {"name": "own", "image": "j"}]},
        });
        let deployment = built(template, None).unwrap();
        let fixed = json!({CONTROLLER_LABEL.0: CONTROLLER_LABEL.1, SOURCE_LABEL: "a.b"});
        let labels = json!({CONTROLLER_LABEL.0: CONTROLLER_LABEL.1, SOURCE_LABEL: "a.b", "app": "x"});
        let expected = json!({
            "selector": {"matchLabels": fixed},
            "template": {
                "metadata": {"labels": labels, "annotations": {"note": "y"}},
                "spec": {"fromTheFuture": 1, "containers": [{"name": "a-b-0", "image": "i"}, {"name": "own", "image": "j"}]},
            },
        });
        assert_eq!(deployment["spec"], expected);
        assert_eq!(deployment["metadata"]["labels"], labels);
    }

    #[test]
    fn an_inherited_selector_stays_while_it_matches() {
        let selector = json!({"matchLabels": {"app": "x"}});
        let live = object("d", json!({"spec": {"selector": selector}}));
        let labelled = |app| json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"image": "i"}]}});
        assert_eq!(built(labelled("x"), Some(&live)).unwrap()["spec"]["selector"], selector);
        assert_eq!(built(labelled("y"), Some(&live)).unwrap_err().reason, "SelectorMismatch");
    }
}
