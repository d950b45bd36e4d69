//! Jobs, which only the webhook can bind.

use e2e::{Json, Value, json};

use crate::fixture::*;

fn jobs(subject: Value) -> Value {
    merged(subject, json!({"apiVersion": "batch/v1", "kind": "Job"}))
}

#[tokio::test]
async fn a_job_delivers_and_is_left_alone_when_its_binding_changes_or_goes() {
    let ns = namespace().await;
    let sink = ns.sink("sink").await;
    let spec =
        json!({"subject": jobs(by_label("a")), "sink": {"uri": sink.url()}, "ceOverrides": {"extensions": {"n": "1"}}});
    ns.apply_json(&binding("b", spec)).await;
    ns.wait_ready(BINDING, "b").await;
    wait_webhook(&ns, &job("first", "a")).await;
    let first = ns.apply_json(&job("first", "a")).await;
    assert_eq!(sink.wait_count(1).await[0].header("ce-n"), "1");

    ns.patch(BINDING, "b", json!({"spec": {"ceOverrides": {"extensions": {"n": "2"}}}})).await;
    ns.wait_ready(BINDING, "b").await;
    ns.patch("job", "first", json!({"metadata": {"labels": {"still": "editable"}}})).await;
    ns.apply_json(&job("second", "a")).await;
    sink.wait_for(|event| event.header("ce-n") == "2").await;

    ns.remove(BINDING, "b").await;
    assert_eq!(pod_spec(&ns.get("job", "first").await), pod_spec(&first));
}

#[tokio::test]
async fn a_bound_job_can_be_applied_again() {
    let ns = namespace().await;
    ns.apply_json(&binding("b", json!({"subject": jobs(by_label("a"))}))).await;
    let manifest = merged(job("j", "a"), json!({"spec": {"suspend": true}}));
    wait_webhook(&ns, &manifest).await;
    let first = ns.apply_json(&manifest).await;
    assert_eq!(pod_spec(&ns.apply_json(&manifest).await), pod_spec(&first));
}

#[tokio::test]
async fn an_excluded_job_is_not_bound_and_its_binding_says_so() {
    let ns = namespace().await;
    ns.apply_json(&binding("b", json!({"subject": jobs(json!({"name": "j"}))}))).await;
    wait_webhook(&ns, &job("j", "a")).await;
    let excluded = json!({"metadata": {"labels": {"bindings.knative.dev/exclude": "true"}}, "spec": {"suspend": true}});
    assert_eq!(env(&ns.apply_json(&merged(job("j", "a"), excluded)).await, "K_SINK"), None);
    assert!(wait_reason(&ns, BINDING, "b", "Ready", "BindingFailed").await["message"].text().contains("Job j"));

    ns.apply_json(&binding("b", json!({"subject": jobs(by_label("a"))}))).await;
    wait_reason(&ns, BINDING, "b", "Ready", "BindingFailed").await;
    ns.delete("job", "j").await;
    ns.wait_ready(BINDING, "b").await;
}
