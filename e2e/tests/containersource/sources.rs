//! A ContainerSource and its two children.

use e2e::{Json, Value, json};

use crate::fixture::*;

#[tokio::test]
async fn a_source_delivers_from_its_first_replica_set_and_takes_its_children_along() {
    let ns = namespace().await;
    let sink = ns.sink("sink").await;
    let spec = json!({
        "sink": reference("v1", "Service", "sink"),
        "ceOverrides": {"extensions": {"team": "$(HOME) <a&b>"}},
        "template": pod(json!({"image": "weir.invalid/heartbeat", "env": [{"name": "HOME", "value": "secret"}]})),
    });
    ns.apply_json(&source("beat", spec)).await;

    assert_eq!(sink.wait_count(1).await[0].header("ce-team"), "$(HOME) <a&b>");
    let ready = ns.wait_ready(SOURCE, "beat").await;
    assert_eq!(ready["status"]["sinkUri"], format!("http://sink.{}.svc.cluster.local", ns.name()));
    assert_eq!(replica_sets(&ns, "beat-deployment").await.len(), 1);
    let event = ns.wait_event("ContainerSourceDeploymentCreated", "").await;
    assert_eq!(event["involvedObject"]["uid"], ready["metadata"]["uid"]);

    ns.delete(SOURCE, "beat").await;
    ns.wait_gone(BINDING, "beat-sinkbinding").await;
    ns.wait_gone("deployment", "beat-deployment").await;
}

#[tokio::test]
async fn removals_reach_the_children() {
    let (ns, other) = (namespace().await, namespace().await);
    let (here, there) = (ns.sink("sink").await, other.sink("sink").await);
    let spec = json!({
        "sink": merged(reference("v1", "Service", "sink"), json!({"uri": "/path", "ref": {"namespace": other.name()}})),
        "ceOverrides": {"extensions": {"a": "1", "b": "2"}},
        "template": {
            "metadata": {"annotations": {"note": "x"}},
            "spec": {
                "serviceAccountName": "default",
                "nodeSelector": {"a": "1", "b": "2"},
                "volumes": [{"name": "v", "emptyDir": {}}],
                "containers": [
                    {"name": "main", "image": IDLE, "args": ["one", "two"], "env": [{"name": "A", "value": "1"}]},
                    {"name": "second", "image": IDLE},
                ],
            },
        },
    });
    ns.apply_json(&source("s", spec)).await;
    wait_sink(&ns, "deployment", "s-deployment", Some(&format!("{}/path", there.url()))).await;

    let (here, there) = (here.url(), there.url());
    type Check<'a> = &'a dyn Fn(&Value) -> bool;
    let steps: [(&str, Check<'_>); _] = [
        ("/template/spec/containers/0/env", &|d| env(d, "A").is_none()),
        ("/template/spec/containers/0/args/1", &|d| pod_spec(d)["containers"][0]["args"] == json!(["one"])),
        ("/template/spec/containers/1", &|d| pod_spec(d)["containers"].items().len() == 1),
        ("/template/spec/volumes", &|d| pod_spec(d)["volumes"].is_null()),
        ("/template/spec/nodeSelector/b", &|d| pod_spec(d)["nodeSelector"] == json!({"a": "1"})),
        ("/template/spec/serviceAccountName", &|d| pod_spec(d)["serviceAccountName"].is_null()),
        ("/template/metadata/annotations", &|d| d["spec"]["template"]["metadata"]["annotations"].is_null()),
        ("/ceOverrides/extensions/b", &|d| env(d, "K_CE_OVERRIDES") == Some(r#"{"extensions":{"a":"1"}}"#)),
        ("/ceOverrides", &|d| env(d, "K_CE_OVERRIDES") == Some("")),
        ("/sink/uri", &|d| env(d, "K_SINK") == Some(&there)),
        ("/sink/ref/namespace", &|d| env(d, "K_SINK") == Some(&here)),
    ];
    for (path, is_gone) in steps {
        assert!(!is_gone(&ns.get("deployment", "s-deployment").await), "{path}");
        ns.patch(SOURCE, "s", json!([{"op": "remove", "path": format!("/spec{path}")}])).await;
        ns.wait_for("deployment", "s-deployment", is_gone).await;
    }
    let is_bare = |spec: &Value| {
        spec["ceOverrides"].is_null()
            && spec["sink"]["uri"].is_null()
            && spec["sink"]["ref"]["namespace"] != other.name()
    };
    ns.wait_for(BINDING, "s-sinkbinding", |binding| is_bare(&binding["spec"])).await;
}

#[tokio::test]
async fn a_template_as_people_write_it_costs_no_write_once_it_is_applied() {
    let ns = namespace().await;
    let container = json!({
        "imagePullPolicy": "",
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 0},
        "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}, "requests": {}},
        "ports": [{"containerPort": 8080}],
        "args": [],
        "env": [
            {"name": "K_SINK", "value": "http://mine"},
            {"name": "EMPTY", "value": ""},
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
    });
    let mut manifest = source("s", json!({"template": pod(container)}));
    manifest["spec"]["template"]["metadata"] =
        json!({"creationTimestamp": null, "labels": null, "annotations": {"deployment.kubernetes.io/revision": "7"}});
    ns.create_as("kubectl-create", &manifest).await;

    wait_sink(&ns, "deployment", "s-deployment", Some(SINK)).await;
    wait_reason(&ns, SOURCE, "s", "Ready", "MinimumReplicasUnavailable").await;
    assert_eq!(writes_of_another_pass(&ns).await, []);
}

#[tokio::test]
async fn what_others_add_to_the_deployment_stays_and_what_they_break_is_repaired() {
    let ns = namespace().await;
    ns.apply_json(&source("s", json!({}))).await;
    let first = wait_sink(&ns, "deployment", "s-deployment", Some(SINK)).await;
    ns.kubectl(&["scale", "deployment/s-deployment", "--replicas=2"]).await;
    ns.kubectl(&["rollout", "restart", "deployment/s-deployment"]).await;
    ns.kubectl(&["set", "env", "deployment/s-deployment", "K_SINK=http://elsewhere", "THEIRS=1"]).await;

    let repaired = wait_sink(&ns, "deployment", "s-deployment", Some(SINK)).await;
    assert_eq!((&repaired["spec"]["replicas"], env(&repaired, "THEIRS")), (&json!(2), Some("1")));
    assert!(repaired["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string());

    let binding = ns.get(BINDING, "s-sinkbinding").await;
    ns.delete(BINDING, "s-sinkbinding").await;
    ns.wait_replaced(BINDING, &binding).await;
    settle(ns.cluster()).await;
    assert_eq!(ns.get("deployment", "s-deployment").await["spec"], repaired["spec"]);

    ns.delete("deployment", "s-deployment").await;
    ns.wait_replaced("deployment", &first).await;
}

#[tokio::test]
async fn a_refused_update_ends_readiness_and_gives_the_cause() {
    let ns = namespace().await;
    let with = |container: Value| {
        source("s", json!({"template": pod(merged(json!({"image": "weir.invalid/event-display"}), container))}))
    };
    ns.apply_json(&with(json!({}))).await;
    ns.wait_ready(SOURCE, "s").await;

    // The percent signs must come through as they are.
    for (container, cause) in
        [(json!({"imagePullPolicy": "100%s%d"}), "\"100%s%d\""), (json!({"imagee": "x"}), "imagee")]
    {
        ns.apply_json(&with(container)).await;
        let ready = wait_reason(&ns, SOURCE, "s", "Ready", "DeploymentRefused").await;
        assert!(ready["status"] == "False" && ready["message"].text().contains(cause), "{ready}");
    }
    assert_eq!(ns.wait_event("DeploymentRefused", "").await["type"], "Warning");
    ns.apply_json(&with(json!({}))).await;
    ns.wait_ready(SOURCE, "s").await;
}

#[tokio::test]
async fn an_unknown_field_is_named_before_any_pod_starts() {
    let ns = namespace().await;
    ns.apply_json(&source("s", json!({"template": pod(json!({"imagee": "x"}))}))).await;
    let ready = wait_reason(&ns, SOURCE, "s", "Ready", "DeploymentRefused").await;
    assert!(ready["message"].text().contains("imagee"), "{ready}");
    assert!(ns.list("deployment", "").await.is_empty());
}

#[tokio::test]
async fn any_valid_name_gives_valid_children() {
    let ns = namespace().await;
    let unnamed = json!({"template": {"spec": {"containers": [{"image": "weir.invalid/event-display"}]}}});
    for metadata in
        [json!({"name": "with.dots"}), json!({"name": "long-".repeat(40) + "x"}), json!({"generateName": "made-"})]
    {
        let mut manifest = source("", unnamed.clone());
        manifest["metadata"] = metadata;
        let created = ns.create_as("kubectl-create", &manifest).await;
        ns.wait_ready(SOURCE, created.name()).await;
    }
    let deployment = ns.get("deployment", "with.dots-deployment").await;
    assert_eq!(pod_spec(&deployment)["containers"][0]["name"], "with-dots-0");
}

#[tokio::test]
async fn the_examples_deliver() {
    let ns = namespace().await;
    ns.kubectl(&["apply", "-f", "examples/containersource.yaml", "-f", "examples/sinkbinding.yaml"]).await;
    ns.wait_ready(BINDING, "report").await;
    let display = ns.pods_of("event-display").await.remove(0);
    display.wait_log("ce-team=platform").await;
    ns.kubectl(&["create", "job", "now", "--from=cronjob/report"]).await;
    display.wait_log("/heartbeat/now-").await;
}

#[tokio::test]
async fn a_template_may_repeat_a_key_as_a_deployments_may() {
    let ns = namespace().await;
    let ports = json!([{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 8080}]);
    let path = json!([{"name": "P", "value": "a"}, {"name": "P", "value": "$(P):b"}]);
    let steps = [json!({"ports": ports, "args": ["a"]}), json!({"env": path}), json!({}), json!({"ports": ports})];
    for (count, container) in (1..).zip(steps) {
        ns.apply_json(&source("s", json!({"template": pod(container.clone())}))).await;
        let applied = |deployment: &Value| {
            let live = &pod_spec(deployment)["containers"][0];
            let own_variables = live["env"].items().len() - ["K_SINK", "K_CE_OVERRIDES"].len();
            (live["ports"].items().len(), own_variables, &live["args"])
                == (container["ports"].items().len(), container["env"].items().len(), &container["args"])
        };
        ns.wait_for("deployment", "s-deployment", applied).await;
        assert_eq!(replica_sets(&ns, "s-deployment").await.len(), count);
    }
    assert_eq!(writes_of_another_pass(&ns).await, []);

    ns.apply_json(&source("s", json!({"template": pod(json!({"ports": ports, "imagee": "x"}))}))).await;
    wait_reason(&ns, SOURCE, "s", "Ready", "DeploymentRefused").await;
}

#[tokio::test]
async fn a_removed_false_is_put_back_until_the_other_writer_proves_tireless() {
    let ns = namespace().await;
    let mut template = pod(json!({}));
    template["spec"]["automountServiceAccountToken"] = json!(false);
    ns.apply_json(&source("s", json!({"template": template}))).await;
    ns.wait_for("deployment", "s-deployment", |_| true).await;
    let undo = json!({"spec": {"paused": true, "template": {"spec": {"automountServiceAccountToken": null}}}});
    ns.patch("deployment", "s-deployment", undo.clone()).await;
    ns.wait_for("deployment", "s-deployment", |d| pod_spec(d)["automountServiceAccountToken"] == false).await;

    ns.eventually("the controller to give up", async || {
        ns.patch("deployment", "s-deployment", undo.clone()).await;
        let ready = ns.get(SOURCE, "s").await.condition("Ready").clone();
        if ready["reason"] == "Contested" { Ok(()) } else { Err(ready) }
    })
    .await;
}
