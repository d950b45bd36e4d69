//! The controller as a process: down, restarted, replicated and scraped.

use e2e::{Json, Namespace, Pod, Release, Signal, Value, json, metric};

use crate::fixture::*;

async fn gauge(pod: &Pod, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    metric(pod.try_get("metrics", "/metrics").await.ok()?.body(), name, labels)
}

/// The leader, then the other.
async fn two_replicas(release: &Release) -> (Pod, Pod) {
    let found = async || {
        let [a, b] = <[Pod; 2]>::try_from(release.pods().await).map_err(|_| "not two pods")?;
        match (gauge(&a, "weir_leader", &[]).await, gauge(&b, "weir_leader", &[]).await) {
            (Some(1.0), Some(0.0)) => Ok((a, b)),
            (Some(0.0), Some(1.0)) => Ok((b, a)),
            _ => Err("not one leader"),
        }
    };
    release.namespace().eventually("a leader", found).await
}

#[tokio::test]
async fn while_the_controller_is_down_only_named_workloads_wait_and_what_slips_in_is_reported() {
    let (release, ns) = own_cluster(json!({"replicas": 1})).await;
    let system = release.namespace();
    let hooks = ns.get("mutatingwebhookconfiguration", &format!("{CHART}.{}", system.name())).await;
    let rules = |name: &str| {
        hooks["webhooks"].named(&format!("{name}sinkbindings.webhook.sources.knative.dev"))["rules"].clone()
    };
    assert_eq!((rules(""), &rules("lenient.")[0]["resources"]), (json!(null), &json!(["jobs"])));
    system.apply_json(&binding("everything", json!({"subject": {"selector": {}}}))).await;
    ns.apply_json(&binding("labelled", json!({"subject": by_label("a")}))).await;
    ns.apply_json(&binding("named", json!({"subject": {"name": "by-name"}}))).await;
    wait_webhook(&ns, &workload("Deployment", "w", "a")).await;
    wait_reason(&ns, BINDING, "named", "Ready", "SubjectMissing").await;
    system.wait_ready(BINDING, "everything").await;
    // Its selector is too long for the webhook's conditions.
    let (batch, labels) = (ns.cluster().namespace().await, Value::from_iter((0..30).map(|n| (format!("l{n}"), "v"))));
    let subject = json!({"apiVersion": "batch/v1", "kind": "Job", "selector": {"matchLabels": labels}});
    batch.apply_json(&binding("long", json!({"subject": subject}))).await;
    ns.wait_for("mutatingwebhookconfiguration", &format!("{CHART}.{}", system.name()), |c| {
        c.to_string().contains("by-name") && c.to_string().contains(batch.name())
    })
    .await;

    release.upgrade(json!({"replicas": 0})).await;
    for named in [workload("Deployment", "w", "a"), workload("Deployment", "by-name", "b")] {
        ns.eventually("a refusal", async || admitted(&ns, &named).await.map_or(Ok(()), |_| Err("admitted"))).await;
    }
    assert_eq!(admitted(&batch, &merged(job("j", "a"), json!({"metadata": {"labels": labels}}))).await, None);
    assert!(admitted(&ns, &job("j", "a")).await.is_some());
    let mut anonymous = workload("Deployment", "w", "b");
    anonymous["metadata"] = json!({"generateName": "no-name-or-labels-"});
    ns.create_as("user", &anonymous).await;
    ns.cluster().namespace().await.apply_json(&workload("Deployment", "w", "a")).await;

    let deep = (0..150).fold(json!(1), |inner, _| json!({"a": inner}));
    let slipped = [
        (source("uri", json!({"sink": {"uri": "relative"}})), "spec.sink.uri"),
        (source("label", json!({"template": {"metadata": {"labels": {"v": 1}}}})), "spec.template.metadata.labels.v"),
        (binding("foreign", json!({"subject": {"name": "w", "namespace": "other"}})), "spec.subject.namespace"),
    ];
    for (object, _) in &slipped {
        ns.apply_json(object).await;
    }
    ns.apply_json(&source("good", json!({}))).await;
    ns.apply_json(&source("deep", json!({}))).await;
    ns.kubectl(&[
        "patch",
        "containersource/deep",
        "--type=merge",
        "-p",
        &json!({"spec": {"template": {"x": deep}}}).to_string(),
    ])
    .await;

    release.upgrade(json!({"replicas": 1})).await;
    wait_sink(&ns, "deployment", "good-deployment", Some(SINK)).await;
    ns.kubectl(&["wait", "containersource/deep", "--for=condition=Ready=False", "--timeout=120s"]).await;
    ns.kubectl(&["delete", "containersource/deep"]).await;
    for (object, field) in &slipped {
        let kind = object["kind"].text().to_lowercase();
        let ready = wait_reason(&ns, &kind, object.name(), "Ready", "InvalidSpec").await;
        assert!(ready["message"].text().starts_with(field), "{ready}");
        ns.remove(&kind, object.name()).await;
    }
}

#[tokio::test]
async fn bindings_whose_workloads_are_refused_for_want_of_the_webhook_say_so() {
    let (release, ns) = own_cluster(json!({})).await;
    let (ns, system) = (ns.within(std::time::Duration::from_secs(120)), release.namespace());
    ns.apply_json(&binding("b", json!({"subject": by_label("a")}))).await;
    system.apply_json(&binding("at-home", json!({"subject": by_label("a")}))).await;
    wait_webhook(&ns, &workload("Deployment", "w", "a")).await;
    ns.wait_ready(BINDING, "b").await;
    let call_port = async |port: u16| {
        let path = |index| format!("/webhooks/{index}/clientConfig/service/port");
        let patch = (0..4).map(|index| json!({"op": "replace", "path": path(index), "value": port})).collect();
        ns.patch("mutatingwebhookconfiguration", &format!("{CHART}.{}", system.name()), patch).await;
    };

    call_port(444).await;
    let refused = ns.wait_not_ready(BINDING, "b", "WebhookUnreachable", "refuses to create or update").await;
    assert!(refused.condition("Ready")["message"].text().contains("444"), "{refused}");
    assert_eq!(admitted(&ns, &workload("Deployment", "w", "a")).await, None);
    assert_eq!(system.get(BINDING, "at-home").await.condition("Ready")["status"], "True");

    call_port(443).await;
    ns.wait_ready(BINDING, "b").await;
}

#[tokio::test]
async fn a_restart_writes_only_the_lease_and_an_absent_api_server_is_outlasted() {
    let (release, ns) = own_cluster(json!({"leaseSeconds": 6, "log": {"format": "json", "level": "debug"}})).await;
    let _sink = ns.sink("sink").await;
    let secret_env = pod(json!({"env": [{"name": "PASSWORD", "value": "hunter2"}]}));
    ns.apply_json(&source("s", json!({"sink": reference("v1", "Service", "sink"), "template": secret_env}))).await;
    ns.apply_json(&source("unresolved", json!({"sink": reference("v1", "Service", "none")}))).await;
    ns.apply_json(&source("refused", json!({"template": pod(json!({"imagePullPolicy": "hunter2"}))}))).await;
    ns.apply_json(&workload("Deployment", "w", "a")).await;
    ns.apply_json(&binding("b", json!({"subject": by_label("a")}))).await;
    ns.wait_ready(BINDING, "b").await;
    wait_reason(&ns, SOURCE, "s", "Ready", "MinimumReplicasUnavailable").await;
    wait_reason(&ns, SOURCE, "unresolved", "Ready", "NoAddressable").await;
    wait_reason(&ns, SOURCE, "refused", "Ready", "DeploymentRefused").await;
    wait_webhook(&ns, &workload("Deployment", "new", "a")).await;

    let first = release.pods().await.remove(0);
    ns.wait_metric(&first, "weir_objects", &[("kind", "ContainerSource"), ("ready", "False")], |n| n == 3.0).await;
    ns.wait_metric(&first, "weir_reconcile_errors_total", &[("reason", "NoAddressable")], |n| n >= 1.0).await;
    let page = first.metrics().await;
    for name in
        ["reconciles_total", "reconcile_duration_seconds_count", "api_requests_total", "admission_requests_total"]
    {
        assert!(metric(&page, &format!("weir_{name}"), &[]) > Some(0.0), "{name}");
    }
    assert!(metric(&page, "weir_queue_depth", &[("queue", "SinkBinding")]).is_some());
    ns.delete(SOURCE, "refused").await;
    ns.wait_gone(BINDING, "refused-sinkbinding").await;
    ns.wait_event("DeploymentRefused", "").await;
    assert!(first.logs().lines().all(|line| line.starts_with('{') && !line.contains("hunter2")), "{}", first.logs());

    let (audit, user) = (ns.cluster().audit(), release.user().await);
    release.restart().await;
    settle(ns.cluster()).await;
    assert_eq!(audit.writes_in(&user, ns.name()), []);
    assert_eq!(audit.writes_in(&user, ""), []);
    assert!(audit.writes_in(&user, release.namespace().name()).iter().all(|write| write.resource == "leases"));

    let second = release.pods().await.remove(0);
    let (pid, metrics) = (second.pid(), second.address("metrics").await);
    ns.cluster().stop_api_server().await;
    second.wait_log("no longer leading").await;
    let watches_fail = async || metric(&scrape(&ns, metrics).await, "weir_watches_failing", &[]) > Some(0.0);
    ns.wait_until("failing watches", watches_fail).await;
    ns.cluster().start_api_server().await;
    let sink = ns.sink("none").await;
    wait_sink(&ns, "deployment", "unresolved-deployment", Some(&sink.url())).await;
    ns.wait_metric(&second, "weir_watches_failing", &[], |failing| failing == 0.0).await;
    assert_eq!(second.pid(), pid);
}

/// Reads `/metrics` without asking the API server for the pod's address.
async fn scrape(ns: &Namespace, address: std::net::SocketAddr) -> String {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (mut stream, mut page) = (ns.cluster().connect(address).await.unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    stream.read_to_string(&mut page).await.unwrap();
    page
}

#[tokio::test]
async fn another_replica_takes_over_and_a_frozen_leader_writes_nothing_when_it_wakes() {
    let (release, ns) = own_cluster(json!({"replicas": 2, "leaseSeconds": 6})).await;
    let system = release.namespace();
    let writes_of = async |pod: &Pod| gauge(pod, "weir_api_requests_total", &[("verb", "apply")]).await;
    ns.apply_json(&source("s", json!({}))).await;
    wait_sink(&ns, "deployment", "s-deployment", Some(SINK)).await;
    // The leader must have nothing left to write when it is frozen.
    ns.wait_ready(BINDING, "s-sinkbinding").await;
    wait_reason(&ns, SOURCE, "s", "Ready", "MinimumReplicasUnavailable").await;

    let (frozen, successor) = two_replicas(&release).await;
    let before = writes_of(&frozen).await;
    frozen.signal(Signal::STOP);
    ns.wait_metric(&successor, "weir_leader", &[], |leads| leads == 1.0).await;
    ns.apply_json(&source("s", json!({"sink": {"uri": "http://second"}}))).await;
    wait_sink(&ns, "deployment", "s-deployment", Some("http://second")).await;
    frozen.signal(Signal::CONT);
    ns.wait_metric(&frozen, "weir_leader", &[], |leads| leads == 0.0).await;
    settle(ns.cluster()).await;
    assert_eq!(writes_of(&frozen).await, before);

    // With a Lease that would outlast the test, only its release lets the next replica lead.
    release.upgrade(json!({"replicas": 2, "leaseSeconds": 600})).await;
    let (leader, _) = two_replicas(&release).await;
    let holder = system.get("lease", CHART).await["spec"]["holderIdentity"].take();
    leader.signal(Signal::TERM);
    system.wait_for("lease", CHART, |lease| ![&holder, &json!("")].contains(&&lease["spec"]["holderIdentity"])).await;
    settle(ns.cluster()).await;

    // Deleting the certificate replaces it on every replica.
    let secret = system.get("secret", &format!("{CHART}-webhook")).await;
    system.delete("secret", secret.name()).await;
    system.wait_for("secret", secret.name(), |new| new["data"] != secret["data"]).await;
    ns.apply_json(&binding("b", json!({"subject": by_label("a")}))).await;
    wait_webhook(&ns, &workload("Deployment", "w", "a")).await;
}
