//! What `helm install --wait` makes of our kinds. Flux judges them with the same library.

use std::time::Duration;

use e2e::{Chart, Cluster, Json, Namespace, Release, Value, json, manifest::object, merged, workspace};

use crate::of_kind;

const SOURCES: &str = e2e::controllers::CONTAINER_SOURCE.chart;
const MESHES: &str = e2e::controllers::FUNCTION_MESH.chart;
/// For a wait that is to fail.
const BRIEF: Duration = Duration::from_secs(4);
const PATIENT: Duration = Duration::from_secs(120);

/// Installs or upgrades a user's release of these `objects`, and waits for them. The error is Helm's.
async fn install(ns: &Namespace, objects: &[Value], timeout: Duration) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}").unwrap();
    std::fs::create_dir(folder.path().join("templates")).unwrap();
    for (index, object) in objects.iter().enumerate() {
        std::fs::write(folder.path().join(format!("templates/{index}.yaml")), format!("{object:#}")).unwrap();
    }
    let release = Release::new(Chart::named(folder.path().to_str().unwrap()), ns.clone(), "app");
    release.try_upgrade_with(json!({}), &["--wait", &format!("--timeout={}s", timeout.as_secs())]).await
}

#[track_caller]
fn assert_reads(error: &str, kind: &str, status: &str) {
    let says = |part: &str| part.starts_with(kind) && part.contains(&format!("status: {status}"));
    assert!(error.split("resource ").any(says), "{kind} is not {status}: {error}");
}

fn source(container: Value) -> Value {
    let container = merged(json!({"name": "main", "image": "weir.invalid/event-display"}), container);
    let sink = json!({"ref": {"apiVersion": "v1", "kind": "Service", "name": "sink"}});
    let spec = json!({"sink": sink, "template": {"spec": {"containers": [container]}}});
    object("sources.knative.dev/v1", "ContainerSource", "a", spec)
}

fn mesh(entry: Value) -> Value {
    let stopped = json!({
        "name": "f", "image": "idle", "className": "Main", "java": {"jar": "/a.jar"}, "input": {"topics": ["in"]},
        "replicas": 0, "pulsar": {"pulsarConfig": "pulsar"}, "resources": {"requests": {"memory": "1M"}},
    });
    object("compute.functionmesh.io/v1alpha1", "FunctionMesh", "a", json!({"functions": [merged(stopped, entry)]}))
}

#[tokio::test]
async fn a_new_object_of_any_kind_shows_that_no_controller_has_seen_it() {
    for chart in workspace::charts() {
        let objects = Chart::named(&chart).template("x", "ns", json!({})).await;
        for crd in of_kind(&objects, "CustomResourceDefinition") {
            // Kubeless's Function has no controller of ours.
            if crd.name() != "functions.kubeless.io" {
                let status = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
                assert_eq!(status["default"], json!({"observedGeneration": -1}), "{}", crd.name());
            }
        }
    }
}

#[tokio::test]
async fn helm_waits_for_a_controller_a_sink_and_a_rollout_and_knows_what_needs_an_edit() {
    let cluster = Cluster::start().await;
    let ns = cluster.namespace().await;
    let mut releases = Vec::new();
    for chart in [SOURCES, MESHES] {
        releases.push(cluster.shared_release(chart, json!({"replicas": 0})).await);
    }
    let service = object("v1", "Service", "sink", json!({"ports": [{"port": 80}]}));
    let error = install(&ns, &[source(json!({})), mesh(json!({}))], BRIEF).await.unwrap_err();
    assert_reads(&error, "ContainerSource", "InProgress");
    assert_reads(&error, "FunctionMesh", "InProgress");

    futures::future::join_all(releases.iter().map(|release| release.upgrade(json!({"replicas": 1})))).await;
    let waiting = ns.wait_not_ready("containersource", "a", "NoAddressable", "").await;
    assert!(waiting.condition("Stalled").is_null(), "{waiting}");
    install(&ns, &[source(json!({})), mesh(json!({})), service.clone()], PATIENT).await.unwrap();

    // The old pod keeps the source ready.
    let unpullable = [source(json!({"image": "idle"})), mesh(json!({})), service.clone()];
    assert_reads(&install(&ns, &unpullable, BRIEF).await.unwrap_err(), "ContainerSource", "InProgress");
    let rolling = ns.wait_condition("containersource", "a", "Reconciling", "True").await;
    assert_eq!(rolling.condition("Ready")["status"], "True");

    let invalid = [source(json!({"imag": "idle"})), mesh(json!({"className": null})), service.clone()];
    install(&ns, &invalid, Duration::from_secs(1)).await.unwrap_err();
    for (kind, reason) in [("containersource", "DeploymentRefused"), ("functionmesh", "InvalidSpec")] {
        assert_eq!(ns.wait_condition(kind, "a", "Stalled", "True").await.condition("Stalled")["reason"], reason);
    }
    let error = install(&ns, &invalid, BRIEF).await.unwrap_err();
    assert_reads(&error, "ContainerSource", "Failed");
    assert_reads(&error, "FunctionMesh", "Failed");

    install(&ns, &[source(json!({})), mesh(json!({})), service], PATIENT).await.unwrap();
}
