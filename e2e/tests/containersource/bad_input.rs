//! What admission refuses and fills in. `operation` has what gets past it.

use e2e::{ADMIN, Json, json};

use crate::fixture::*;

#[tokio::test]
async fn admission_refuses_an_invalid_object_and_names_the_field() {
    let ns = namespace().await;
    let service = reference("v1", "Service", "a");
    let sink = |edit| source("s", json!({"sink": merged(service.clone(), edit)}));
    let containers = |list| source("s", json!({"template": {"spec": {"containers": list}}}));
    let subject = |subject| binding("b", json!({"subject": subject}));
    for (object, field) in [
        (source("s", json!({"sink": {"uri": null}})), "spec.sink"),
        (source("s", json!({"sink": {"uri": "no-scheme/x"}})), "spec.sink.uri"),
        (sink(json!({"uri": "http://absolute"})), "spec.sink.uri"),
        (sink(json!({"uri": "/x", "ref": {"name": null}})), "spec.sink.ref: missing field `name`"),
        (sink(json!({"uri": "/x", "ref": {"kind": ""}})), "spec.sink.ref.kind"),
        (sink(json!({"CACerts": "not PEM"})), "spec.sink.CACerts"),
        (source("s", json!({"ceOverrides": {"extensions": {"a-b": "c"}}})), "spec.ceOverrides.extensions"),
        (source("s", json!({"ceOverrides": {"extensions": {"a": 1}}})), "spec.ceOverrides.extensions"),
        (source("s", json!({"template": {"metadata": {"labels": {"v": 1}}}})), "spec.template.metadata.labels.v"),
        (containers(json!([])), "spec.template.spec.containers"),
        (containers(json!([{"name": "a"}])), "spec.template.spec.containers[0].image"),
        (subject(json!({})), "spec.subject"),
        (subject(json!({"name": "a", "selector": {}})), "spec.subject"),
        (subject(json!({"name": "a", "namespace": "other"})), "spec.subject.namespace"),
        (subject(json!({"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}})), "matchExpressions[0]"),
    ] {
        let refusal = ns.try_apply_json(&object).await.expect_err(field);
        assert!(refusal.contains(field), "{refusal:?} does not name {field}");
    }
}

#[tokio::test]
async fn admission_fills_in_defaults_and_who_wrote_the_spec() {
    let ns = namespace().await;
    let unnamed =
        json!({"sink": reference("v1", "Service", "a"), "template": {"spec": {"containers": [{"image": IDLE}]}}});
    let stored = ns.apply_json(&source("s", unnamed.clone())).await;
    assert_eq!(pod_spec(&stored)["containers"][0]["name"], "s-0");
    assert!(stored["spec"]["sink"]["ref"]["namespace"].is_null());
    assert_eq!(ns.apply_json(&source("s", unnamed)).await["metadata"]["generation"], 1);

    let stored =
        ns.apply_json(&binding("b", json!({"sink": reference("v1", "Service", "a"), "subject": {"name": "w"}}))).await;
    assert_eq!([&stored["spec"]["subject"]["namespace"], &stored["spec"]["sink"]["ref"]["namespace"]], [ns.name(); 2]);

    // The built-in role `edit` covers our kinds.
    ns.kubectl(&["create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor"]).await;
    let users_after = async |patch: &str| {
        let arguments = ["patch", "sinkbinding/b", "--type=merge", "--as=editor", "-p", patch];
        ns.eventually("the role", async || ns.try_kubectl(&arguments).await).await;
        let annotations = ns.get(BINDING, "b").await["metadata"]["annotations"].take();
        ["creator", "lastModifier"].map(|key| annotations[format!("sources.knative.dev/{key}")].text().to_owned())
    };
    assert_eq!(
        users_after(r#"{"metadata": {"annotations": {"sources.knative.dev/creator": "forged"}}}"#).await,
        [ADMIN; 2]
    );
    assert_eq!(users_after(r#"{"spec": {"subject": {"name": "other"}}}"#).await, [ADMIN, "editor"]);
}
