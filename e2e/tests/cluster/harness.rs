//! The means that tests use: sinks, brokers, charts, waits and clusters of their own.

use std::time::Duration;

use e2e::{Cluster, Nats, Reply, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{DISPLAY, heartbeat, namespace, script};

#[tokio::test]
async fn a_sink_fails_disconnects_and_goes_down_when_told() {
    let ns = namespace().await;
    let sink = ns.sink("sink").await;
    sink.reply(Reply::status(503));
    ns.apply(&heartbeat("source", &format!("http://sink.{}", ns.name()))).await;
    let source = ns.pod("source");
    source.wait_log("the sink answered 503").await;

    sink.reply(Reply::disconnect());
    source.wait_log("connection closed").await;
    sink.down().await;
    source.wait_log("Connection refused").await;
    sink.reply(Reply::status(200));
    sink.up().await;
    sink.wait_for(|request| request.header("ce-id") == "2").await;
}

#[tokio::test]
async fn a_sink_delays_streams_and_hangs_when_told() {
    let ns = namespace().await;
    let (sink, address) = (ns.sink("sink").await, ns.service_address("sink", 80).await);
    let request = async || {
        let mut connection = ns.cluster().connect(address).await.unwrap();
        connection.write_all(b"GET / HTTP/1.1\r\nhost: sink\r\n\r\n").await.unwrap();
        connection
    };
    let delay = Duration::from_millis(200);
    sink.reply(Reply::status(429).header("retry-after", "7").after(delay).endless_body());
    let mut answer = String::new();
    request().await.take(1 << 20).read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 429") && answer.contains("retry-after: 7") && answer.len() == 1 << 20);
    assert!(sink.received()[0].at.elapsed() >= delay);

    sink.reply(Reply::hang());
    let mut hanging = request().await;
    sink.wait_count(2).await;
    sink.down().await;
    assert_eq!(hanging.read_to_end(&mut Vec::new()).await.unwrap(), 0);
}

#[tokio::test]
async fn a_new_kind_is_usable_at_once_and_refusals_are_text() {
    let ns = namespace().await;
    let group = format!("{}.example.com", ns.name());
    let widget = |size| format!("{{apiVersion: {group}/v1, kind: Widget, metadata: {{name: a}}, size: {size}}}");
    ns.apply(&format!(
        "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: widgets.{group}}}
spec:
  group: {group}
  scope: Namespaced
  names: {{kind: Widget, plural: widgets}}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {{status: {{}}}}
      schema:
        openAPIV3Schema:
          type: object
          properties: {{size: {{type: integer, minimum: 1}}, status: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}
---
{}",
        widget(1)
    ))
    .await;
    assert!(ns.try_apply(&widget(0)).await.unwrap_err().contains("size: Invalid value: 0"));
    let kind = format!("widget.{group}");
    ns.patch(&kind, "a", json!([{"op": "replace", "path": "/size", "value": 2}])).await;
    ns.patch_status(&kind, "a", json!({"conditions": [{"type": "Ready", "status": "True"}]})).await;
    assert_eq!(ns.wait_ready(&kind, "a").await["size"], 2);
    ns.delete("customresourcedefinition", &format!("widgets.{group}")).await;
}

#[tokio::test]
async fn nats_keeps_its_streams_across_a_restart() {
    let ns = namespace().await;
    let nats = ns.nats("nats", Nats::JETSTREAM).await;
    let connect = async || async_nats::jetstream::new(nats.client().await);
    let streams = connect().await;
    streams.create_stream("orders").await.unwrap();
    streams.publish("orders", "one".into()).await.unwrap().await.unwrap();

    nats.stop().await;
    assert!(async_nats::connect(nats.local_url()).await.is_err());
    nats.start(Nats::JETSTREAM).await;
    assert_eq!(connect().await.get_stream("orders").await.unwrap().cached_info().state.messages, 1);
}

#[tokio::test]
async fn a_chart_is_installed_upgraded_restarted_and_uninstalled() {
    let chart = tempfile::tempdir().unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: display, version: 1.0.0}").unwrap();
    let template = DISPLAY.replace("replicas: 2", "replicas: {{ .Values.replicas }}");
    std::fs::write(chart.path().join("templates/all.yaml"), template).unwrap();
    let (ns, chart) = (namespace().await, chart.path().to_str().unwrap());
    assert_eq!(e2e::Chart::named(chart).template("x", "y", json!({"replicas": 1})).await.len(), 2);

    let release = ns.install("x", chart, json!({"replicas": 2})).await;
    assert_eq!(release.pods().await.len(), 2);
    release.upgrade(json!({"replicas": 1})).await;
    let before = release.pods().await.remove(0);
    release.restart().await;
    assert_ne!(release.pods().await[0].name(), before.name());
    release.uninstall().await;
    ns.wait_gone("deployment", "display").await;
}

#[tokio::test]
#[should_panic(expected = "last words")]
async fn a_failed_wait_shows_the_logs() {
    let ns = namespace().await;
    ns.apply_json(&script("brief", "printf 'last '; echo words", json!({}), json!({}))).await;
    ns.wait_for("pod", "brief", |pod| pod["status"]["phase"] == "Succeeded").await;
    ns.within(Duration::ZERO).wait_ready("pod", "brief").await;
}

#[tokio::test]
async fn an_own_cluster_outlasts_its_api_server_and_leaves_nothing_behind() {
    let ns = Cluster::start().await.namespace().await;
    let sink = ns.sink("sink").await;
    ns.apply(&heartbeat("source", &sink.url())).await;
    ns.wait_ready("pod", "source").await;

    ns.cluster().stop_api_server().await;
    assert!(ns.try_apply(DISPLAY).await.is_err());
    sink.wait_count(sink.count() + 3).await;
    ns.cluster().start_api_server().await;
    ns.apply(&heartbeat("second", &sink.url())).await;
    sink.wait_for(|request| request.header("ce-source") == "/heartbeat/second").await;

    let (folder, pid) = (ns.cluster().kubeconfig().parent().unwrap().to_owned(), ns.pod("source").pid());
    drop((sink, ns));
    assert!(!folder.exists());
    // An orphan that has ended has no program any more, even before it is reaped.
    let ended = async || std::fs::read_link(format!("/proc/{pid}/exe")).err().ok_or("it runs");
    namespace().await.eventually("the pod's end", ended).await;
}
