//! The local cluster itself: if the stand-ins are wrong, the controllers' tests prove nothing.

use std::{path::Path, time::Duration};

use e2e::{ADMIN, Certificate, Cluster, Json, Namespace, Reply, Signal, Value, Workloads, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

async fn namespace() -> Namespace {
    Cluster::shared().await.namespace().await
}

/// A pod that runs a shell script once. `container` and `spec` hold further fields.
fn script(name: &str, script: &str, mut container: Value, mut spec: Value) -> Value {
    container["name"] = json!("main");
    container["image"] = json!("busybox");
    container["args"] = json!(["-c", script]);
    spec["containers"] = json!([container]);
    spec.as_object_mut().into_iter().for_each(|spec| _ = spec.entry("restartPolicy").or_insert(json!("Never")));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

fn heartbeat(name: &str, sink: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{containers: [
            {{name: main, image: 'weir/heartbeat:any', args: [--period, 100ms, --sink, '{sink}']}}]}}}}"
    )
}

const DISPLAY: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: display}
spec:
  replicas: 2
  selector: {matchLabels: {app: display}}
  template:
    metadata: {labels: {app: display}}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: display}}
      containers:
        - name: main
          image: weir/event-display:1.0
          ports: [{name: web, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /healthz, port: web}, periodSeconds: 1, failureThreshold: 1}
---
apiVersion: v1
kind: Service
metadata: {name: display}
spec:
  selector: {app: display}
  ports: [{port: 80, targetPort: web}]
";

#[tokio::test]
async fn a_service_created_later_spreads_over_replicas_that_share_a_port() {
    let ns = namespace().await;
    ns.apply(&heartbeat("source", "http://display")).await;
    ns.pod("source").wait_log("beat 1 failed").await;

    ns.apply(DISPLAY).await;
    for pod in ns.pods_of("display").await {
        assert!(pod.wait_log("ce-type=dev.weir.heartbeat").await.contains("ce-source=/heartbeat/source"));
        assert!(ns.kubectl(&["logs", "--tail=1", pod.name()]).await.starts_with("ce-id="));
    }
    let pods = ns.list("pods", "app=display").await;
    assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);
}

#[tokio::test]
async fn a_frozen_pod_loses_readiness_and_its_service_refuses() {
    let ns = namespace().await;
    ns.apply(&DISPLAY.replace("replicas: 2", "replicas: 1")).await;
    let (pod, service) = (ns.pods_of("display").await.remove(0), ns.service_address("display", 80).await);
    assert_eq!(pod.get("web", "/healthz").await, "");
    let usage = pod.usage();
    assert!(usage.rss_bytes > 1 << 20 && usage.peak_rss_bytes >= usage.rss_bytes, "{usage:?}");

    pod.signal(Signal::STOP);
    ns.eventually("a refusal", async || ns.cluster().connect(service).await.err().ok_or("accepted")).await;
    pod.signal(Signal::CONT);
    ns.eventually("a connection", || ns.cluster().connect(service)).await;
}

#[tokio::test]
async fn a_killed_container_restarts() {
    let ns = namespace().await;
    ns.apply(DISPLAY).await;
    let pod = ns.pods_of("display").await.remove(0);
    let pid = pod.pid();

    pod.signal(Signal::KILL);
    let restarted =
        ns.wait_for("pod", pod.name(), |pod| pod["status"]["containerStatuses"][0]["restartCount"] == 1).await;
    assert_eq!(restarted["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], 137);
    assert_ne!(pod.pid(), pid);
}

#[tokio::test]
async fn a_failing_liveness_probe_ends_the_container() {
    let ns = namespace().await;
    let probe = json!({"livenessProbe": {"tcpSocket": {"port": 1}, "periodSeconds": 1, "failureThreshold": 1}});
    ns.apply_json(&script("dead", "sleep 600", probe, json!({"terminationGracePeriodSeconds": 1}))).await;
    let pod = ns.wait_for("pod", "dead", |pod| pod["status"]["phase"] == "Failed").await;
    assert_eq!(pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 137);
}

#[tokio::test]
async fn the_environment_comes_from_every_source() {
    let ns = namespace().await;
    let container = json!({
        "envFrom": [{"prefix": "ALL_", "configMapRef": {"name": "settings"}}],
        "env": [
            {"name": "COLOUR", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "colour"}}},
            {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "secret", "key": "word"}}},
            {"name": "ABSENT", "valueFrom": {"secretKeyRef": {"name": "none", "key": "word", "optional": true}}},
            {"name": "APP", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['app']"}}},
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "BOTH", "value": "$(COLOUR)+$(WORD)"},
        ],
    });
    ns.apply_json(&script("env", "echo $ALL_colour $(BOTH) ${ABSENT-unset} $APP $IP", container, json!({}))).await;
    let waiting = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].clone();
    ns.wait_for("pod", "env", |pod| waiting(pod) == "CreateContainerConfigError").await;

    ns.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: red}}").await;
    ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: secret}, stringData: {word: hush}}").await;
    let pod = ns.wait_for("pod", "env", |pod| pod["status"]["phase"] == "Succeeded").await;
    assert_eq!(ns.pod("env").logs(), format!("red red+hush unset env {}\n", pod["status"]["podIP"].text()));
}

#[tokio::test]
async fn volumes_follow_their_sources_and_carry_an_init_containers_work() {
    let ns = namespace().await;
    ns.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: one, b: two}}").await;
    ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: secret}, stringData: {word: hush}}").await;
    let mounts = json!([{"name": "work", "mountPath": "/work"}, {"name": "all", "mountPath": "/etc/all"}]);
    let sources = json!([{"configMap": {"name": "settings"}}, {"secret": {"name": "secret", "items": [{"key": "word", "path": "c"}]}}]);
    let spec = json!({
        "terminationGracePeriodSeconds": 1,
        "initContainers": [{"name": "init", "image": "busybox", "command": ["sh", "-c", "printf made > /work/file"], "volumeMounts": mounts}],
        "volumes": [{"name": "work", "emptyDir": {}}, {"name": "all", "projected": {"sources": sources}}],
    });
    let container = json!({"volumeMounts": mounts, "securityContext": {"readOnlyRootFilesystem": true}});
    let show = "touch /etc/all/x /x; while sleep 0.2; do cat /work/file /etc/all/*; echo .; done";
    ns.apply_json(&script("files", show, container, spec)).await;
    ns.pod("files").wait_log("madeonetwohush.").await;
    assert_eq!(ns.pod("files").logs().matches("Read-only file system").count(), 2);

    ns.patch("configmap", "settings", json!({"data": {"a": "new", "b": null}})).await;
    ns.pod("files").wait_log("madenewhush.").await;
}

#[tokio::test]
async fn a_job_completes_after_sending_its_overrides_and_token() {
    let ns = namespace().await;
    let sink = ns.sink("sink").await;
    ns.apply(&format!(
        r#"
        apiVersion: batch/v1
        kind: Job
        metadata: {{name: twice}}
        spec:
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: weir/heartbeat
                  args: [--count=2, --period=10ms]
                  env:
                    - {{name: K_SINK, value: "{}/path"}}
                    - {{name: K_CE_OVERRIDES, value: '{{"extensions": {{"team": "a"}}}}'}}
                  volumeMounts: [{{name: oidc, mountPath: /oidc}}]
              volumes: [{{name: oidc, projected: {{sources: [{{serviceAccountToken: {{path: token, audience: sink}}}}]}}}}]
        "#,
        sink.url()
    ))
    .await;
    ns.wait_condition("job", "twice", "Complete", "True").await;

    let [_, second] = &sink.received()[..] else { panic!("{:?}", sink.received()) };
    assert_eq!((second.path.as_str(), second.header("ce-team"), second.header("ce-id")), ("/path", "a", "2"));
    assert!(second.header("authorization").starts_with("Bearer ey"));
}

#[tokio::test]
async fn deletion_sends_sigterm_and_kills_after_the_grace_period() {
    let ns = namespace().await;
    let stubborn = "trap 'echo asked' TERM; echo started; while :; do sleep 0.1; done";
    ns.apply_json(&script("stubborn", stubborn, json!({}), json!({"terminationGracePeriodSeconds": 2}))).await;
    ns.wait_ready("pod", "stubborn").await;
    let pod = ns.pod("stubborn");
    pod.wait_log("started").await;
    let (process, asked) = (format!("/proc/{}", pod.pid()), std::time::Instant::now());

    ns.delete("pod", "stubborn").await;
    ns.wait_gone("pod", "stubborn").await;
    assert!(asked.elapsed() >= Duration::from_secs(2));
    assert_eq!(pod.logs(), "started\nasked\n");
    assert!(!Path::new(&process).exists());
}

#[tokio::test]
async fn an_unknown_image_stays_pending_and_can_be_deleted() {
    let ns = namespace().await;
    ns.apply("{apiVersion: v1, kind: Pod, metadata: {name: other}, spec: {containers: [{name: main, image: example/other}]}}").await;
    let reason = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].clone();
    let pod = ns.wait_for("pod", "other", |pod| reason(pod) == "ErrImagePull").await;
    assert_eq!((pod["status"]["phase"].text(), &pod["status"]["podIP"]), ("Pending", &Value::Null));
    ns.delete("pod", "other").await;
    ns.wait_gone("pod", "other").await;
}

#[tokio::test]
async fn a_pod_reaches_the_api_server_under_rbac_and_is_audited() {
    let ns = namespace().await;
    let audit = ns.cluster().audit();
    let tools = e2e::tools::KUBECTL.path("");
    let container = json!({"volumeMounts": [{"name": "tools", "mountPath": "/tools", "readOnly": true}]});
    let spec = json!({"volumes": [{"name": "tools", "hostPath": {"path": tools}}]});
    ns.apply_json(&script("client", "/tools/kubectl create configmap mine", container, spec)).await;
    ns.pod("client").wait_log("configmaps is forbidden").await;

    let user = format!("system:serviceaccount:{}:default", ns.name());
    let summary = |user| Vec::from_iter(audit.writes_in(user, ns.name()).into_iter().map(|it| (it.resource, it.code)));
    assert_eq!(summary(&user), [("configmaps".into(), 403)]);
    assert_eq!(summary(ADMIN), [("pods".into(), 201)]);
}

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
async fn a_headless_service_resolves_to_its_pods() {
    let ns = namespace().await;
    ns.apply(&DISPLAY.replace("  ports: [{port: 80", "  clusterIP: None\n  ports: [{port: 80")).await;
    ns.apply(&heartbeat("source", &format!("http://display.{}.svc:8080", ns.name()))).await;
    ns.pod("source").wait_log("beat 1 accepted").await;
}

#[tokio::test]
async fn a_benchmarks_cluster_runs_only_system_pods() {
    let cluster = Cluster::try_start(Workloads::SystemOnly).await.unwrap();
    let (ns, system) = (cluster.namespace().await, cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await);
    ns.apply(&heartbeat("source", "http://display")).await;
    system.apply(DISPLAY).await;
    assert_eq!(system.pods_of("display").await.len(), 2);
    assert_eq!(ns.get("pod", "source").await["spec"]["nodeName"], Value::Null);
}

/// NATS's monitoring port is the TLS server at hand. Its 404 shows that the call arrived and its certificate passed.
#[tokio::test]
async fn a_webhook_is_called_over_tls_through_its_service() {
    let ns = namespace().await;
    let tls = Certificate::new(&[&format!("hook.{}.svc", ns.name())]).unwrap();
    let config = "https_port: 8443, tls {cert_file: /tls/cert, key_file: /tls/key}";
    let data = json!({"cert": tls.cert, "key": tls.key, "conf": config});
    ns.apply_json(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": data}))
        .await;
    let ca = ns
        .apply_json(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "ca"}, "stringData": {"ca": tls.ca}}),
        )
        .await;
    e2e::tools::NATS.fetch().unwrap();
    let (name, ca) = (ns.name(), ca["data"]["ca"].text());
    ns.apply(&format!(
        "
apiVersion: v1
kind: Pod
metadata: {{name: hook, labels: {{app: hook}}}}
spec:
  containers:
    - name: main
      image: nats:2
      args: [--config, /tls/conf]
      ports: [{{name: webhook, containerPort: 8443}}]
      volumeMounts: [{{name: tls, mountPath: /tls}}]
  volumes: [{{name: tls, secret: {{secretName: tls}}}}]
---
{{apiVersion: v1, kind: Service, metadata: {{name: hook}}, spec: {{selector: {{app: hook}}, ports: [{{port: 443, targetPort: webhook}}]}}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{name: {name}}}
webhooks:
  - name: hook.example.com
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: {{caBundle: {ca}, service: {{namespace: {name}, name: hook, path: /admit}}}}
    objectSelector: {{matchLabels: {{hooked: {name}}}}}
    rules: [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}}]
"
    ))
    .await;
    let hooked = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, labels: {{hooked: {name}}}}}}}");
    ns.eventually("the webhook's answer", async || match ns.try_apply(&hooked).await {
        Err(refusal) if refusal.contains("could not find the requested resource") => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
    ns.delete("validatingwebhookconfiguration", name).await;
}

#[tokio::test]
async fn nats_keeps_its_streams_across_a_restart() {
    let ns = namespace().await;
    let config = "jetstream { store_dir: /data }";
    let nats = ns.nats("nats", config).await;
    let connect = async || async_nats::jetstream::new(async_nats::connect(nats.local_url()).await.unwrap());
    let streams = connect().await;
    streams.create_stream("orders").await.unwrap();
    streams.publish("orders", "one".into()).await.unwrap().await.unwrap();

    nats.stop().await;
    assert!(async_nats::connect(nats.local_url()).await.is_err());
    nats.start(config).await;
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
