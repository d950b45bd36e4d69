//! Beside a Knative Eventing that keeps running. A stand-in treats its two Leases as client-go does.

use std::time::{Duration, Instant};

use e2e::{Chart, Cluster, Json, Namespace, Release, json};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio_util::task::AbortOnDropHandle;

use crate::fixture::*;

const LEASES: [&str; 2] = [
    "controller.knative.dev.eventing.pkg.reconciler.containersource.reconciler.00-of-01",
    "eventing-webhook.sinkbindings.00-of-01",
];
const KNATIVE: &str = "eventing-controller-1";
const SECONDS: u64 = 20;

/// Renews a Lease that is its own, and takes one that has not changed for its duration.
async fn campaign(ns: Namespace, name: &str) {
    let mut seen = (String::new(), Instant::now());
    loop {
        let lease = ns.get("lease", name).await;
        let version = lease["metadata"]["resourceVersion"].text();
        if version != seen.0 {
            seen = (version.to_owned(), Instant::now());
        }
        if lease["spec"]["holderIdentity"] == KNATIVE || seen.1.elapsed().as_secs() >= SECONDS {
            let spec = json!({"holderIdentity": KNATIVE, "renewTime": MicroTime(jiff::Timestamp::now())});
            _ = ns.try_patch("lease", name, json!({"metadata": {"resourceVersion": version}, "spec": spec})).await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::test]
async fn nothing_is_written_until_knatives_leases_are_held_and_waited_out() {
    let cluster = Cluster::start().await;
    let (knative, ns) = (cluster.namespace_named("knative-eventing").await, cluster.namespace().await);
    let mut campaigns = Vec::new();
    for name in LEASES {
        let spec = json!({"holderIdentity": KNATIVE, "leaseDurationSeconds": SECONDS});
        let lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec});
        knative.create_as("controller", &lease).await;
        campaigns.push(AbortOnDropHandle::new(tokio::spawn(campaign(knative.clone(), name))));
    }
    let release = Release::new(Chart::named(CHART), cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await, CHART);
    let (system, audit) = (release.namespace(), cluster.audit());
    release.try_upgrade(json!({})).await.unwrap();
    system
        .wait_condition("customresourcedefinition", "containersources.sources.knative.dev", "Established", "True")
        .await;
    ns.apply_json(&source("s", json!({}))).await;
    let pod = system.eventually("a pod", async || system.pods("").await.pop().ok_or("none")).await;
    pod.wait_log("Knative Eventing holds Lease knative-eventing/").await;
    // A renewal shows that it has had its own Lease for a while.
    let renewed = |lease: &e2e::Value| lease["spec"]["renewTime"] != lease["spec"]["acquireTime"];
    system.wait_for("lease", CHART, renewed).await;
    assert!(pod.try_get("metrics", "/readyz").await.unwrap().body().contains("Knative Eventing"));
    let user = release.user().await;
    assert_eq!(Vec::from_iter(audit.writes(&user).into_iter().filter(|write| write.name != CHART)), []);

    release.upgrade(json!({"knativeLeases": {"hold": true}})).await;
    let second = |time: &e2e::Value| time.text().parse::<jiff::Timestamp>().unwrap().as_second();
    let first_write = second(&ns.wait_for(BINDING, "s-sinkbinding", |_| true).await["metadata"]["creationTimestamp"]);
    for name in LEASES {
        let lease = knative.get("lease", name).await;
        assert_eq!(lease["spec"]["holderIdentity"], "weir.dev/containersource-controller");
        assert!(first_write >= second(&lease["spec"]["acquireTime"]) + SECONDS as i64, "{lease}");
    }

    release.uninstall().await;
    for name in LEASES {
        knative.wait_for("lease", name, |lease| lease["spec"]["holderIdentity"] == KNATIVE).await;
    }
    ns.get("sinkbinding", "s-sinkbinding").await;
}
