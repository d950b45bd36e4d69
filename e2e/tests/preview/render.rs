//! `render` needs no cluster.

use std::path::Path;

use e2e::{Json, Value, json, manifest::config_map, workspace};

use crate::fixture::*;

fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

fn sink_of(workload: &Value) -> &str {
    workload["spec"]["template"]["spec"]["containers"][0]["env"].named("K_SINK")["value"].text()
}

#[tokio::test]
async fn each_example_renders_its_children_however_it_is_saved() {
    for (controller, example, expected) in [
        (SOURCES, "containersource", "Deployment SinkBinding"),
        (TRIGGERS, "nats-trigger", ""),
        (GROUPS, "kafkasource", "ConsumerGroup"),
        (STREAMS, "streamprocessor", "Deployment Deployment Service Deployment Service Deployment"),
        (MESHES, "functionmesh", "Function Function Service Service StatefulSet StatefulSet"),
    ] {
        let file = format!("examples/{example}.yaml");
        let clean = render_with(controller, &["-f", &file], "").await;
        let objects = clean.objects();
        assert_eq!(Vec::from_iter(objects.iter().map(|it| it["kind"].text())).join(" "), expected);
        assert!(!clean.err.contains("warning"), "{}", clean.err);

        let text = workspace::read(&file);
        let items: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        let list = format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items}));
        for saved in [format!("\u{feff}---\n---\n{text}---\n# end").replace('\n', "\r\n"), list] {
            assert_eq!(render(controller, &saved).await.expect(0, &[]).out, clean.out);
        }
    }
}

#[tokio::test]
async fn a_slip_exempts_nothing_from_the_checks_in_silence() {
    let valid = source("s", &json!({}));
    let list = json!({"apiVersion": "v1", "kind": "List", "itmes": [valid]});
    render(SOURCES, &documents(&[list])).await.expect(1, &["a List: items"]);
    let stray = merged(source("t", &json!({})), json!({"apiVersion": "source.knative.dev/v1"}));
    render(SOURCES, &documents(&[valid, stray])).await.expect(0, &["object 2: is not checked"]);
}

#[tokio::test]
async fn a_sink_is_resolved_from_the_files_or_said_to_be_missing() {
    let to = |api_version: &str, kind: &str| {
        let sink = json!({"uri": null, "ref": {"apiVersion": api_version, "kind": kind, "name": "b"}});
        merged(source("s", &json!({})), json!({"spec": {"sink": sink}}))
    };
    let broker = json!({"apiVersion": "eventing.knative.dev/v1", "kind": "Broker", "metadata": {"name": "b"}});
    let addressed = merged(broker.clone(), json!({"status": {"address": {"url": "http://ingress/b"}}}));
    let to_broker = to("eventing.knative.dev/v1", "Broker");
    for (objects, sink, note) in [
        (vec![to_broker.clone(), addressed], "http://ingress/b", ""),
        (vec![to_broker.clone(), broker], "http://unresolved.invalid/shop/b", "has no address in the files"),
        (vec![to_broker], "http://unresolved.invalid/shop/b", "sink Broker shop/b is not in the files"),
        (vec![to("v1", "Service")], "http://b.shop.svc.cluster.local", "sink Service shop/b is not in the files"),
    ] {
        let ran = render_with(SOURCES, &["-n", "shop", "-f", "-"], &documents(&objects)).await;
        assert_eq!((sink_of(&ran.expect(0, &[note]).objects()[0]), ran.err.is_empty()), (sink, note.is_empty()));
    }
}

#[tokio::test]
async fn a_stream_is_resolved_from_the_files_or_said_to_be_missing() {
    let objects = render(STREAMS, &documents(&pipeline())).await.objects();
    assert_eq!(Vec::from_iter(objects.iter().map(|it| it["kind"].text())), ["Deployment"]);
    let alone = render(STREAMS, &documents(&pipeline()[..1])).await;
    assert_eq!(
        alone.expect(0, &["warning: standard input: StreamProcessor default/p: ", "Stream in does not"]).out,
        ""
    );
}

#[tokio::test]
async fn a_subject_in_another_file_is_printed_as_it_would_be_bound() {
    let binding = "
        apiVersion: sources.knative.dev/v1
        kind: SinkBinding
        metadata: {name: b}
        spec:
          sink: {uri: 'http://sink.example'}
          subject: {apiVersion: apps/v1, kind: Deployment, name: order-display}";
    let ran = render_with(SOURCES, &["-f", "-", "-f", "examples/nats-trigger.yaml"], binding).await;
    assert_eq!(ran.titles(), ["Deployment order-display"]);
    assert_eq!(sink_of(&ran.objects()[0]), "http://sink.example");
    render(SOURCES, binding).await.expect(0, &["warning: ", "Deployment order-display does not exist"]);
}

#[tokio::test]
async fn an_error_names_the_file_the_object_and_the_field() {
    for (edit, expected) in [
        (json!({"spec": {"snik": {}}}), "ContainerSource default/s: spec.snik: unknown field"),
        (json!({"spec": {"sink": {"uri": "nowhere"}}}), "ContainerSource default/s: spec.sink"),
        (json!({"spec": {"sink": []}}), "ContainerSource default/s: spec.sink: must be of type object"),
        (
            json!({"metadata": {"labels": {"v": 1}}}),
            "ContainerSource default/s: metadata.labels.v: must be of type string",
        ),
        (json!({"metadata": {"name": "S"}}), "ContainerSource default/S: metadata.name"),
        (json!({"metadata": {"name": "good"}}), "ContainerSource default/good: is also in standard input"),
        (json!({"metadata": null}), "object 2, a ContainerSource: metadata.name"),
        (json!({"kind": "ContainerSource."}), "object 2: kind"),
        (
            source("s", &json!({"env": [{"name": "A", "value": 1}]})),
            "ContainerSource default/s: Deployment default/s-deployment: spec.template.spec.containers[0].env[0].value",
        ),
        (json!({"kind": null}), "object 2: is no manifest"),
        (json!({"apiVersion": "sources.knative.dev/v1alpha2"}), "ContainerSource default/s: apiVersion"),
    ] {
        let input = documents(&[source("good", &json!({})), merged(source("s", &json!({})), edit)]);
        assert_eq!(render(SOURCES, &input).await.expect(1, &[&format!("error: standard input: {expected}")]).out, "");
    }
    render_with(SOURCES, &["-f", "absent.yaml"], "").await.expect(1, &["error: absent.yaml: No such file"]);
    let mesh = workspace::read("examples/functionmesh.yaml").replace("{topics: [loud]}", "{}");
    render(MESHES, &mesh).await.expect(1, &["standard input: FunctionMesh default/shout: ", "python", "input"]);
    let flags = ["-f", "examples/kafkasource.yaml", "--allowed-broker-hosts", "other.example"];
    render_with(GROUPS, &flags, "").await.expect(1, &["KafkaSource default/payments: ", "kafka.allowedHosts"]);
}

#[tokio::test]
async fn no_value_of_a_secret_is_printed() {
    let features = config_map("config-features", json!({"authentication-oidc": "enabled"}));
    let with_token = merged(source("s", &json!({})), json!({"spec": {"sink": {"audience": "a"}}}));
    let objects = render(SOURCES, &documents(&[features, with_token])).await.objects();
    assert_eq!(objects.iter().find(|it| it["kind"] == "Secret").unwrap()["data"], json!({"token": "(redacted)"}));

    let trigger = "{apiVersion: kubeless.io/v1beta1, kind: NATSTrigger, metadata: {name: t},
        spec: {topic: a, sink: {uri: 'http://s'}, connection: {secretRef: {name: s}}}}";
    for (secret, code) in [
        ("stringData: {url: 'nats://me:hunter2@nats.example'}", 0),
        ("stringData: {url: 'ftp://me:hunter2@'}", 1),
        ("data: {token: hunter2}", 1),
        ("stringData: {token: 'hunter2}", 1),
        ("stringData: {token: *hunter2}", 1),
        ("stringData: {token: !!int hunter2}", 1),
    ] {
        let ran = render(
            TRIGGERS,
            &format!("{trigger}\n---\napiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{secret}\n"),
        )
        .await;
        assert!(!format!("{:?}", ran.expect(code, &[])).contains("hunter2"), "{ran:?}");
    }
}

#[tokio::test]
async fn input_past_a_limit_is_refused() {
    let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9));
    let long = "x".repeat(1 << 20);
    let large = merged(source("s", &json!({})), json!({"metadata": {"annotations": {"a": long, "b": long}}}));
    for (input, expected) in [
        (format!("a0: &a0 x\n{}", String::from_iter((0..12).map(level))), "limit"),
        (format!("a: &a {long}\nb: [{}]", "*a,".repeat(10_000)), "limit"),
        (format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)), "limit"),
        ("---\na: 1\n".repeat(10_001), "10000 objects"),
        (" ".repeat(17 << 20), "larger than 16 MiB"),
        (large.to_string(), "1.5 MiB"),
    ] {
        render(SOURCES, &input).await.expect(1, &["error: standard input: ", expected]);
    }
}

#[tokio::test]
async fn a_plan_without_a_cluster_is_an_error_and_no_change() {
    run(SOURCES, &["plan"], Path::new("/nonexistent"), b"").await.expect(2, &["KUBECONFIG"]);
}
