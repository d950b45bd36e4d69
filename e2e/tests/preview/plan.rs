//! `plan` says what the controller then does. One test for each controller, because a plan covers the cluster.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::{
    Certificate, Cluster, Json, Namespace, Release, Value, json,
    manifest::{config_map, object},
    workspace,
};

use crate::fixture::*;

/// Installs the chart without a running controller.
async fn stopped(controller: &str) -> (Release, Namespace, Reader) {
    let cluster = Cluster::shared().await;
    let (release, ns) = (cluster.shared_release(controller, json!({"replicas": 0})).await, cluster.namespace().await);
    let reader = Reader::of(&ns, "reader", &["*"]).await;
    (release, ns, reader)
}

/// The names of the objects of a kind that the plan marks with `sign`, such as `+ create`, and ends with `fate`.
fn planned(plan: &Ran, sign: &str, kind: &str, fate: &str) -> BTreeSet<String> {
    let rests = plan.out.lines().filter_map(|line| line.strip_prefix(&format!("  {sign} {kind} "))?.strip_suffix(fate));
    rests.map(|key| key.split_once('/').unwrap().1.to_owned()).collect()
}

async fn names(ns: &Namespace, kind: &str) -> BTreeSet<String> {
    ns.list(kind, "").await.iter().map(|object| object.name().to_owned()).collect()
}

/// A Deployment as Knative writes it: with an update, and so owning every default.
async fn left_by_knative(ns: &Namespace, source: &Value) {
    let stored = ns.apply_json(source).await;
    let rendered = render_with(SOURCES, &["-f", "-", "-n", ns.name()], &source.to_string()).await.objects();
    let mut deployment = rendered.into_iter().find(|child| child["kind"] == "Deployment").unwrap();
    deployment["metadata"]["ownerReferences"][0]["uid"] = stored["metadata"]["uid"].clone();
    ns.create_as("controller", &deployment).await;
}

#[tokio::test]
async fn pods_restart_exactly_where_the_plan_says() {
    let (release, ns, reader) = stopped(SOURCES).await;
    let rich = json!({
        "args": ["a", "b"],
        "env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": [{"containerPort": 80}],
        "resources": {"requests": {"cpu": "0.1"}},
        "readinessProbe": {"httpGet": {"port": 80}},
        "terminationMessagePolicy": "File",
    });
    let edits = [
        ("same", json!({}), false),
        ("respelled", json!({"resources": {"requests": {"cpu": "100m"}}}), false),
        ("default-dropped", json!({"terminationMessagePolicy": null}), false),
        ("default-added", json!({"imagePullPolicy": "IfNotPresent"}), false),
        ("image", json!({"image": "idle:2"}), true),
        ("argument-dropped", json!({"args": ["a"]}), true),
        ("variable-dropped", json!({"env": [rich["env"][1]]}), true),
        ("reordered", json!({"env": [rich["env"][1], rich["env"][0]]}), true),
        ("probe-dropped", json!({"readinessProbe": null}), true),
        ("resources-dropped", json!({"resources": null}), true),
    ];
    for (name, ..) in &edits {
        ns.apply_json(&source(&format!("new-{name}"), &rich)).await;
    }
    let plan = reader.plan(SOURCES).await;
    plan.expect(1, &["20 to create, 0 to update, 0 to delete"]);
    assert_eq!(names(&ns, "deployment").await.len(), 0);
    Reader::of(&ns, "narrow", &["apps"])
        .await
        .plan(SOURCES)
        .await
        .expect(2, &["cannot list resource \"containersources\""]);

    release.upgrade(json!({"replicas": 1})).await;
    reader.wait_no_change(&ns, SOURCES).await.expect(0, &["No changes."]);
    assert_eq!(planned(&plan, "+ create", "Deployment", ": pods start"), names(&ns, "deployment").await);
    assert_eq!(planned(&plan, "+ create", "SinkBinding", ""), names(&ns, "sinkbinding").await);

    release.stop().await;
    let mut expected = BTreeSet::new();
    for (name, edit, restarts) in &edits {
        left_by_knative(&ns, &source(&format!("old-{name}"), &rich)).await;
        for name in [format!("new-{name}"), format!("old-{name}")] {
            ns.apply_json(&source(&name, &merged(rich.clone(), edit.clone()))).await;
            expected.extend(restarts.then(|| format!("{name}-deployment")));
        }
    }
    let (before, plan) = (ns.list("deployment", "").await, reader.plan(SOURCES).await);
    plan.expect(1, &[r#"spec.template.spec.containers[0].image: "idle:1" -> "idle:2""#]);
    assert_eq!(planned(&plan, "~ update", "Deployment", ": PODS RESTART"), expected, "{}", plan.out);

    release.upgrade(json!({"replicas": 1})).await;
    reader.wait_no_change(&ns, SOURCES).await;
    let after = ns.list("deployment", "").await;
    let rolled = before.iter().zip(&after).filter(|(old, new)| old["spec"]["template"] != new["spec"]["template"]);
    assert_eq!(BTreeSet::from_iter(rolled.map(|(old, _)| old.name().to_owned())), expected);
    reader.assert_only_read();
}

#[tokio::test]
async fn a_mesh_is_planned_down_to_its_pods() {
    let (release, ns, reader) = stopped(MESHES).await;
    ns.apply(&workspace::read("examples/functionmesh.yaml").replace("apachepulsar/pulsar", "idle")).await;
    let plan = reader.plan(MESHES).await;
    plan.expect(1, &["6 to create"]);

    release.upgrade(json!({"replicas": 1})).await;
    reader.wait_no_change(&ns, MESHES).await;
    assert_eq!(planned(&plan, "+ create", "StatefulSet", ": pods start"), names(&ns, "statefulset").await);

    release.stop().await;
    let edit = json!([
        {"op": "remove", "path": "/spec/functions/1"},
        {"op": "add", "path": "/spec/functions/0/replicas", "value": 2},
    ]);
    ns.patch("functionmesh", "shout", edit).await;
    let plan = reader.plan(MESHES).await;
    plan.expect(1, &["spec.replicas: 1 -> 2", "pods restart: 0."]);
    assert_eq!(planned(&plan, "- delete", "StatefulSet", ": pods stop"), ["shout-python-function".to_owned()].into());
    assert_eq!(names(&ns, "statefulset").await.len(), 2);
    an_autoscalers_defaults_are_no_change(&release, &ns, &reader).await;
    reader.assert_only_read();
}

/// The defaults are the server's own: the function first spells them out, and then leaves them to the server again.
async fn an_autoscalers_defaults_are_no_change(release: &Release, ns: &Namespace, reader: &Reader) {
    const KIND: &str = "horizontalpodautoscaler";
    const AUTOSCALER: &str = "shout-java-function";
    let set = async |max: u8, metrics: &Value, behavior: &Value| {
        let fields =
            [("maxReplicas", &json!(max)), ("pod/autoScalingMetrics", metrics), ("pod/autoScalingBehavior", behavior)];
        let add = |(path, value)| json!({"op": "add", "path": format!("/spec/functions/0/{path}"), "value": value});
        ns.patch("functionmesh", "shout", json!(fields.map(add))).await;
    };
    let (no_metrics, behavior) = (json!([]), json!({"scaleDown": {"stabilizationWindowSeconds": 60}}));
    set(3, &no_metrics, &behavior).await;
    release.upgrade(json!({"replicas": 1})).await;
    let filled = ns.wait_for(KIND, AUTOSCALER, |it| it["spec"]["maxReplicas"] == 3).await["spec"].take();
    set(4, &filled["metrics"], &filled["behavior"]).await;
    ns.wait_for(KIND, AUTOSCALER, |it| it["spec"]["maxReplicas"] == 4).await;

    release.stop().await;
    set(5, &no_metrics, &behavior).await;
    let plan = reader.plan(MESHES).await;
    plan.expect(1, &["spec.maxReplicas: 4 -> 5"]);
    assert!(!plan.out.contains("spec.metrics") && !plan.out.contains("spec.behavior"), "{}", plan.out);
}

#[tokio::test]
async fn a_trigger_is_planned_without_connecting_to_nats() {
    let (release, ns, reader) = stopped(TRIGGERS).await;
    // It never answers, so a connection would stay in its queue.
    let nats = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let spec = json!({
        "topic": "orders", "jetStream": {"stream": "shop"}, "sink": {"uri": "http://sink.example"},
        "connection": {"url": format!("nats://{}", nats.local_addr().unwrap())},
    });
    ns.apply_json(&object("kubeless.io/v1beta1", "NATSTrigger", "t", spec)).await;
    reader
        .plan(TRIGGERS)
        .await
        .expect(1, &["kubeless.io/natstrigger", "subject orders of stream shop to http://sink.example"]);
    nats.set_nonblocking(true).unwrap();
    assert!(nats.accept().is_err());

    release.upgrade(json!({"replicas": 1})).await;
    reader.wait_no_change(&ns, TRIGGERS).await;
    reader.assert_only_read();
}

#[tokio::test]
async fn what_would_be_left_unserved_in_kafka_is_named_without_connecting_to_it() {
    let (release, ns, reader) = stopped(GROUPS).await;
    let kafka = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = kafka.local_addr().unwrap().to_string();
    let source = |name: &str, spec: Value| {
        let base =
            json!({"bootstrapServers": [server], "topics": ["t"], "consumerGroup": name, "sink": {"uri": "http://s"}});
        object("sources.knative.dev/v1", "KafkaSource", name, merged(base, spec))
    };
    ns.apply_json(&source("latest", json!({}))).await;
    ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: auth}, stringData: {type: GSSAPI, word: hunter2}}").await;
    let from = |key: &str| json!({"secretKeyRef": {"name": "auth", "key": key}});
    let sasl = json!({"enable": true, "type": from("type"), "user": from("word"), "password": from("word")});
    ns.apply_json(&source("kerberos", json!({"net": {"sasl": sasl}}))).await;
    let group = |name: &str, owners: Value| {
        let configs = json!({"group.id": name, "bootstrap.servers": server, "max.poll.records": "5"});
        let consumer = json!({
            "topics": ["t"], "configs": {"Configs": configs}, "subscriber": {"uri": "http://s"},
            "delivery": {"initialOffset": "earliest"},
        });
        json!({
            "apiVersion": "internal.kafka.eventing.knative.dev/v1alpha1", "kind": "ConsumerGroup",
            "metadata": {"name": name, "ownerReferences": owners}, "spec": {"template": {"spec": consumer}},
        })
    };
    ns.apply_json(&group("tuned", json!([]))).await;
    // The garbage collector leaves alone an object whose owner's kind it does not know.
    let trigger = json!({"apiVersion": "eventing.knative.dev/v1", "kind": "Trigger", "name": "t", "uid": "u", "controller": true});
    ns.apply_json(&group("of-a-trigger", json!([trigger]))).await;
    ns.patch_status("consumergroup", "of-a-trigger", json!({"conditions": [{"type": "Ready", "status": "True"}]}))
        .await;
    let data = json!({"config-kafka-source-consumer.properties": "# tuned\nfetch.min.bytes=9\n"});
    release.namespace().apply_json(&config_map("config-kafka-source-data-plane", data)).await;

    let plan = reader.plan(GROUPS).await;
    let expected = [
        "> start Kafka group latest at the end of t",
        "of-a-trigger STOPS BEING READY: Schedule: its pool is off",
        "is not ready: AuthSecret: key type of Secret auth",
        "max.poll.records in Configs have no effect",
        "no effect: fetch.min.bytes;",
    ];
    assert!(!plan.expect(1, &expected).out.contains("hunter2"));
    kafka.set_nonblocking(true).unwrap();
    assert!(kafka.accept().is_err());

    ns.delete("kafkasource", "latest").await;
    release.upgrade(json!({"replicas": 1})).await;
    reader.wait_no_change(&ns, GROUPS).await.expect(0, &["of-a-trigger is not ready"]);
    assert_eq!(names(&ns, "consumers").await.len(), 1);
    reader.assert_only_read();
}

#[tokio::test]
async fn topics_are_planned_from_status_without_connecting_to_kafka() {
    let (_, ns, reader) = stopped(STREAMS).await;
    let kafka = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = ["--kafka-brokers", &kafka.local_addr().unwrap().to_string()];
    for object in pipeline() {
        ns.apply_json(&object).await;
    }
    let expected = ["> create topic in with 3 partitions", "+ create Deployment", "4 in brokers"];
    reader.plan_with(STREAMS, &flags).await.expect(1, &expected);

    ns.patch_status("stream", "in", json!({"observedGeneration": 1, "partitions": 3, "owned": true})).await;
    let status =
        json!({"observedGeneration": 1, "partitions": 3, "deadLetterTopic": "stream-processor-p__dead-letters"});
    ns.patch_status("streamprocessor", "p", status).await;
    reader.plan_with(STREAMS, &flags).await.expect(1, &["0 in brokers"]);
    ns.patch("stream", "in", json!({"spec": {"partitions": 2}})).await;
    reader.plan_with(STREAMS, &flags).await.expect(1, &["TopicMismatch: topic in has 3 partitions, not 2"]);
    kafka.set_nonblocking(true).unwrap();
    assert!(kafka.accept().is_err());
    reader.assert_only_read();
}

#[tokio::test]
async fn a_certificate_that_is_refused_is_named_as_the_cause() {
    let mut config: Value = std::fs::read_to_string(Cluster::shared().await.kubeconfig()).unwrap().parse().unwrap();
    let stranger = BASE64_STANDARD.encode(Certificate::new(&["other"]).unwrap().ca);
    let cluster = &mut config["clusters"][0]["cluster"];
    *cluster = merged(cluster.take(), json!({"certificate-authority": null, "certificate-authority-data": stranger}));
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    run(MESHES, &["plan"], kubeconfig.path(), b"").await.expect(2, &["invalid peer certificate"]);
}
