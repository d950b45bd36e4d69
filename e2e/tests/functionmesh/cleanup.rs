//! The finalizer. `pulsar` has the clean-up that succeeds.

use e2e::{Json, Value, json};

use crate::fixture::*;

fn is_guarded(component: &Value) -> bool {
    component["metadata"]["finalizers"] == json!([FINALIZER])
}

#[tokio::test]
async fn the_finalizer_never_changes_the_spec_and_waits_for_its_job() {
    let ns = namespace().await;
    let spec = idle(json!({"replicas": 1, "cleanupSubscription": true, "windowConfig": {"windowLengthCount": 2}}));
    let stored = ns.apply_json(&object("Function", "f", spec)).await;
    assert_eq!(ns.wait_for("function", "f", is_guarded).await["spec"], stored["spec"]);
    let selector = wait_applied(&ns, "function", "f").await["status"]["selector"].take();
    assert_eq!(ns.list("job", "").await.len(), 0);

    // The Job's pod cannot start, so the deletion waits until the user gives up on it.
    ns.kubectl(&["delete", "function/f", "--cascade=foreground", "--wait=false"]).await;
    ns.eventually("the Job's pod", async || ns.pods("weir.dev/cleans-up").await.pop().ok_or("none")).await;
    assert_eq!(ns.list("pod", selector.text()).await.len(), 0);
    ns.wait_for("function", "f", |f| ready(f)["message"].text().contains("waiting for Job f-function-cleanup")).await;
    ns.patch("function", "f", annotation("need-cleanup", Some("false"))).await;
    ns.wait_gone("function", "f").await;
    ns.wait_gone("job", "f-function-cleanup").await;
}

#[tokio::test]
async fn a_clean_up_that_keeps_failing_is_retried_and_then_given_up() {
    let ns = namespace().await.within(std::time::Duration::from_secs(240));
    ns.apply_json(&object("Sink", "s", idle(json!({"cleanupSubscription": true, "cleanupImage": "busybox"})))).await;
    ns.wait_for("sink", "s", is_guarded).await;
    ns.delete("sink", "s").await;
    ns.wait_for("job", "s-sink-cleanup", |job| job["status"]["failed"].as_u64() >= Some(2)).await;
    // The further attempts would take a minute.
    ns.patch("job", "s-sink-cleanup", json!({"spec": {"activeDeadlineSeconds": 1}})).await;
    ns.wait_gone("sink", "s").await;
    ns.wait_event("CleanupFailed", "Job s-sink-cleanup failed").await;
}

#[tokio::test]
async fn no_clean_up_holds_up_an_orphaning_or_the_end_of_a_namespace() {
    let ns = namespace().await;
    for name in ["orphaned", "other"] {
        ns.apply_json(&object("Sink", name, idle(json!({"cleanupSubscription": true})))).await;
        wait_applied(&ns, "sink", name).await;
    }
    ns.kubectl(&["delete", "sink/orphaned", "--cascade=orphan", "--timeout=120s"]).await;
    ns.get("statefulset", "orphaned-sink").await;
    ns.delete("namespace", ns.name()).await;
    ns.wait_gone("sink", "other").await;
}
