//! Objects as upstream's controller leaves them.

use e2e::{Json, Value, json, manifest::controlled_by};

use crate::fixture::{Fixture, PROCESSOR, deployment_of, idle};

fn child(api_version: &str, kind: &str, name: &str, owner: &Value, labels: &Value, spec: Value) -> Value {
    let metadata = json!({"name": name, "labels": labels, "ownerReferences": controlled_by(owner)});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn deployment_spec(labels: &Value, pod: Value) -> Value {
    json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}})
}

#[tokio::test]
async fn upstreams_deployments_are_adopted_and_lose_what_is_no_longer_wanted() {
    let f = Fixture::shared().await;
    // While the Stream is missing, the controller leaves the Deployments to the test.
    let (stream, name) = (f.name("in"), f.name("p"));
    let processor = f.apply("StreamProcessor", &name, idle(&stream, json!({}))).await;
    let inbound = f.apply("Inbound", "in", json!({"streamName": stream})).await;

    let (labels, mounts) = (json!({"stream-processor": name}), json!([{"name": "uds-data", "mountPath": "/data"}]));
    let env = json!([{"name": "APP_ID", "value": format!("stream-processor-{name}")}, {"name": "STATE_STREAM", "value": "gone"}]);
    let containers = json!([
        {"name": "stream-processor", "image": "upstream/engine", "env": env, "volumeMounts": mounts},
        {"name": "f", "image": "none", "args": ["gone"], "volumeMounts": mounts},
    ]);
    let spec =
        deployment_spec(&labels, json!({"containers": containers, "volumes": [{"name": "uds-data", "emptyDir": {}}]}));
    let engines = child("apps/v1", "Deployment", &deployment_of(&name), &processor, &labels, spec);
    let engines = f.ns.create_as("controller", &engines).await;

    let server = json!({"name": "inbound", "image": "upstream/inbound", "ports": [{"containerPort": 8080}]});
    let spec = deployment_spec(&json!({"streaming-inbound": "in"}), json!({"containers": [server]}));
    let servers = child("apps/v1", "Deployment", "inbound-deployment-in", &inbound, &json!({}), spec);
    let servers = f.ns.create_as("controller", &servers).await;

    f.kafka.create_topic(&stream, 10).await;
    f.stream("in").await;
    assert_eq!(f.ns.wait_ready(PROCESSOR, &name).await["status"]["partitions"], 10);
    f.ns.wait_ready("inbound", "in").await;
    for old in [&engines, &servers] {
        let new = f.ns.get("deployment", old.name()).await;
        assert_eq!(new["metadata"]["uid"], old["metadata"]["uid"]);
        let spec = new["spec"].to_string();
        assert!(!spec.contains("gone") && !spec.contains("upstream/"), "{spec}");
    }
    let new = f.ns.get("deployment", engines.name()).await;
    let rolling = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "100%"}});
    assert_eq!(new["spec"]["strategy"], rolling);
    assert_eq!(new["spec"]["template"]["spec"]["containers"][0]["env"].named("APP_ID"), &env[0]);

    // Stored format 1 applied another strategy, under our own field manager.
    f.ns.remove("stream", &stream).await;
    f.ns.wait_not_ready(PROCESSOR, &name, "StreamNotFound", &stream).await;
    let mut stored = child("apps/v1", "Deployment", engines.name(), &processor, &labels, new["spec"].clone());
    stored["spec"]["strategy"] = json!({"type": "Recreate"});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, stored.to_string()).unwrap();
    f.ns.kubectl(&["apply", "--server-side", "--field-manager=weir", "-f", file.path().to_str().unwrap()]).await;
    assert_eq!(f.ns.get("deployment", engines.name()).await["spec"]["strategy"], stored["spec"]["strategy"]);
    f.stream("in").await;
    f.ns.wait_for("deployment", engines.name(), |it| it["spec"]["strategy"] == rolling).await;
}
