//! The life of pods and their containers.

use std::{path::Path, time::Duration};

use e2e::{Cluster, Json, Signal, Value, Workloads, json};

use crate::{DISPLAY, heartbeat, namespace, script};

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
                  image: weir.invalid/heartbeat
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
    ns.apply_json(&script("stubborn", stubborn, json!({}), json!({"terminationGracePeriodSeconds": 5}))).await;
    ns.wait_ready("pod", "stubborn").await;
    let pod = ns.pod("stubborn");
    pod.wait_log("started").await;
    let (process, asked) = (format!("/proc/{}", pod.pid()), std::time::Instant::now());

    ns.remove("pod", "stubborn").await;
    assert!(asked.elapsed() >= Duration::from_secs(5));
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
    ns.remove("pod", "other").await;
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
