//! Trust bundles, their copies and their mounts.

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::{Certificate, Json, Value, json};

use crate::fixture::*;

const LABEL: &str = "networking.knative.dev/trust-bundle";
const COMBINED: &str = "kn-combined-kne-bundlekne-bundle";

fn bundle(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {LABEL: "true"}}, "data": data})
}

fn mounted(workload: &Value) -> Vec<&str> {
    let sources = &pod_spec(workload)["volumes"].named("kne-bundle-volume")["projected"]["sources"];
    sources.items().iter().map(|source| source["configMap"]["name"].text()).collect()
}

#[tokio::test]
async fn a_namespaces_own_bundle_is_mounted() {
    let ns = namespace().await;
    ns.apply_json(&bundle("own", json!({"ca.pem": "the content\n"}))).await;
    settle(ns.cluster()).await;
    let show = pod(json!({"image": "busybox", "args": ["-c", "cat /knative-custom-certs/ca.pem; exec sleep 600"]}));
    ns.apply_json(&source("s", json!({"template": show}))).await;
    ns.pods_of("s-deployment").await[0].wait_log("the content").await;
    assert_eq!(replica_sets(&ns, "s-deployment").await.len(), 1);
}

#[tokio::test]
async fn the_systems_bundles_are_copied_exactly() {
    let (release, ns) = own_cluster(json!({"rbac": {"trustBundles": true}})).await;
    let system = release.namespace();
    let [first, second] = ["a", "b"].map(|host| Certificate::new(&[host]).unwrap().ca);
    let combines = |pem: String| {
        move |map: &Value| map["binaryData"]["kn-combined-kne-bundle.pem"] == BASE64_STANDARD.encode(&pem)
    };
    let annotated = json!({"metadata": {"annotations": {"note": "x"}}});
    system.apply_json(&merged(bundle("ca", json!({"1": first, "2": second, "readme": "<text>"})), annotated)).await;
    settle(ns.cluster()).await;
    ns.apply_json(&source("s", json!({}))).await;
    ns.apply_json(&workload("Deployment", "w", "a")).await;
    ns.apply_json(&binding("b", json!({"subject": {"name": "w"}}))).await;
    system.apply_json(&binding("at-home", json!({"subject": by_label("none")}))).await;

    for name in ["w", "s-deployment"] {
        ns.wait_for("deployment", name, |deployment| mounted(deployment) == ["cakne-bundle", COMBINED]).await;
    }
    assert_eq!(replica_sets(&ns, "s-deployment").await.len(), 1);
    ns.wait_for("configmap", COMBINED, combines(format!("{first}{second}"))).await;
    let copy =
        ns.wait_for("configmap", "cakne-bundle", |copy| copy["metadata"]["ownerReferences"].items().len() == 2).await;
    assert_eq!(copy["metadata"]["annotations"]["note"], "x");
    assert_eq!(writes_of_another_pass(&ns).await, []);
    system.wait_ready(BINDING, "at-home").await;
    let at_home = system.list("configmap", LABEL).await;
    assert_eq!(Vec::from_iter(at_home.iter().map(Json::name)), ["ca", "cakne-bundle", COMBINED]);

    let edited = ns.patch("configmap", "cakne-bundle", json!({"data": {"1": "edited"}})).await;
    ns.wait_for("configmap", edited.name(), |repaired| repaired["data"] == copy["data"]).await;

    system.apply_json(&bundle("ca", json!({"2": second}))).await;
    let copy = ns.wait_for("configmap", "cakne-bundle", |copy| copy["data"] == json!({"2": second})).await;
    assert!(copy["metadata"]["annotations"]["note"].is_null());
    ns.wait_for("configmap", COMBINED, combines(second)).await;

    system.delete("configmap", "ca").await;
    for name in ["cakne-bundle", COMBINED] {
        ns.wait_gone("configmap", name).await;
    }
    for name in ["w", "s-deployment"] {
        ns.wait_for("deployment", name, |deployment| mounted(deployment).is_empty()).await;
    }

    ns.kubectl(&["create", "configmap", "takenkne-bundle", "--from-literal=mine=1"]).await;
    system.apply_json(&bundle("taken", json!({"theirs": "2"}))).await;
    wait_reason(&ns, BINDING, "b", "Ready", "FailedTrustBundlePropagation").await;
    assert_eq!(ns.get("configmap", "takenkne-bundle").await["data"], json!({"mine": "1"}));
    wait_reason(&ns, SOURCE, "s", "Ready", "FailedTrustBundlePropagation").await;
    for name in ["w", "s-deployment"] {
        assert_eq!(mounted(&ns.get("deployment", name).await), [""; 0], "a copy that failed must not be mounted");
    }
}

#[tokio::test]
async fn large_bundles_take_no_memory_wherever_they_are() {
    const MIB: u64 = 1 << 20;
    const EACH: u64 = 32;
    let (release, ns) = own_cluster(json!({})).await;
    let peak = async || release.pods().await[0].usage().peak_rss_bytes;
    let idle = peak().await;
    let data = json!({"ca.pem": "x".repeat(MIB as usize - 100)});
    for number in 0..EACH {
        for namespace in [&ns, release.namespace()] {
            namespace.create_as("user", &bundle(&format!("b{number}"), data.clone())).await;
        }
    }
    let watched = peak().await;
    release.restart().await;
    let listed = peak().await;
    println!("peak: {} MiB idle, {} after the watch, {} after a list", idle / MIB, watched / MIB, listed / MIB);
    assert!(watched.max(listed) < idle + 48 * MIB);
}
