//! A Function, Source or Sink and its children.

use e2e::{Json, Value, json, manifest::open_crd};

use crate::fixture::*;

const HPA: &str = "horizontalpodautoscaler";

#[tokio::test]
async fn scaling_restarts_no_pod() {
    let ns = namespace().await;
    ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: \"it's; `id`\"}}").await;
    let secret = json!({"path": "s", "key": "k"});
    let spec = json!({"minReplicas": 2, "secretsMap": {"c": secret, "a": secret, "b": secret}, "funcConfig": {"a": "$(b) $$ $(id -u)"}});
    ns.apply_json(&object("Function", "f", running(spec))).await;
    let function = wait_reason(&ns, "function", "f", "").await;
    let pods = ns.list("pod", function["status"]["selector"].text()).await;
    assert_eq!((pods.len(), &function["spec"]["replicas"]), (2, &json!(2)));
    let conf: Value = ns.pod("f-function-1").wait_log("instanceID").await.parse().unwrap();
    assert_eq!((&conf["instanceID"], conf["userConfig"].text()), (&json!(1), r#"{"a":"it's; `id` $$ $(id -u)"}"#));

    ns.kubectl(&["scale", "function/f", "--replicas=3"]).await;
    assert_eq!(wait_reason(&ns, "function", "f", "").await["status"]["readyReplicas"], 3);
    assert_eq!(ns.get("function", "f/scale").await["status"]["replicas"], 3);
    for pod in &pods {
        assert_eq!(ns.get("pod", pod.name()).await.uid(), pod.uid());
    }
    scale(&ns, "function", "f", 0).await;
    assert_eq!(ready(&wait_reason(&ns, "function", "f", "ScaledToZero").await)["status"], "True");
    assert_eq!(ns.list("controllerrevision", "").await.len(), 1);
}

#[tokio::test]
async fn server_defaults_and_the_spelling_of_quantities_cause_no_write() {
    let ns = namespace().await;
    let resources = json!({"requests": {"cpu": "0.1", "memory": "1.1G"}, "limits": {"cpu": 1}});
    let metric = json!({"type": "Pods", "pods": {"metric": {"name": "lag"}, "target": {"type": "AverageValue", "averageValue": "0.5"}}});
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "0.5Gi"}}}});
    for (name, spec) in [
        ("equal", json!({"maxReplicas": 1, "resources": resources, "pod": {"liveness": {"periodSeconds": 5}}})),
        (
            "custom",
            json!({"maxReplicas": 2, "pod": {"autoScalingMetrics": [metric], "autoScalingBehavior": {"scaleUp": {}}}}),
        ),
        (
            "claims",
            json!({"replicas": 0, "volumeClaimTemplates": [claim], "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}),
        ),
    ] {
        ns.apply_json(&object("Function", name, idle(spec))).await;
    }
    for name in ["equal", "custom"] {
        let conditions = wait_applied(&ns, "function", name).await["status"]["conditions"].take();
        assert_eq!(
            [state(&conditions["StatefulSet"]), state(&conditions["HorizontalPodAutoscaler"])],
            ["True/Wait", "True/NoAction"]
        );
    }
    assert!(wait_reason(&ns, "function", "claims", "ScaledToZero").await["status"]["ignoredFields"].is_null());
    assert_eq!(writes_of_another_pass(&ns).await, []);

    ns.patch("function", "claims", json!({"spec": {"volumeClaimTemplates": null}})).await;
    let claims = wait_reason(&ns, "function", "claims", "ScaledToZero").await;
    assert_eq!(claims["status"]["ignoredFields"], json!(["spec.volumeClaimTemplates"]));
}

#[tokio::test]
async fn only_the_components_own_autoscaler_is_removed() {
    let ns = namespace().await;
    let spec =
        json!({"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "s"}});
    ns.apply_json(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "s"}, "spec": spec})).await;
    ns.apply_json(&object("Sink", "s", idle(json!({"maxReplicas": 3})))).await;
    wait_applied(&ns, "sink", "s").await;
    // Kubernetes' own autoscaler reads the scale subresource, and enforces a bound through it.
    ns.patch("sink", "s", json!({"spec": {"minReplicas": 2}})).await;
    ns.wait_for("statefulset", "s-sink", |set| set["spec"]["replicas"] == 2).await;

    ns.patch("sink", "s", json!({"spec": {"maxReplicas": null}})).await;
    ns.wait_gone(HPA, "s-sink").await;
    ns.wait_for("sink", "s", |sink| sink["status"]["conditions"]["HorizontalPodAutoscaler"].is_null()).await;
    ns.get(HPA, "s").await;
}

#[tokio::test]
async fn a_vertical_autoscaler_is_made_once_the_cluster_has_the_kind() {
    let ns = namespace().await;
    ns.apply_json(&object(
        "Source",
        "s",
        idle_source(json!({"pod": {"vpa": {"updatePolicy": {"updateMode": "Off"}}}})),
    ))
    .await;
    assert_eq!(wait_applied(&ns, "source", "s").await["status"]["ignoredFields"], json!(["spec.pod.vpa"]));
    let crd = open_crd("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "verticalpodautoscalers");
    let approval = json!({"metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}}});
    let crd = ns.apply_json(&merged(crd, approval)).await;
    let made = async || {
        touch(&ns, "source", "s").await;
        ns.try_get("verticalpodautoscaler", "s-source").await.ok_or("none")
    };
    let target = json!({"apiVersion": API_VERSION, "kind": "Source", "name": "s"});
    assert_eq!(
        ns.eventually("the autoscaler", made).await["spec"],
        json!({"targetRef": target, "updatePolicy": {"updateMode": "Off"}})
    );
    let source = ns.wait_for("source", "s", |source| source["status"]["ignoredFields"].is_null()).await;
    assert_eq!(state(&source["status"]["conditions"]["VerticalPodAutoscaler"]), "True/NoAction");

    ns.patch("source", "s", json!({"spec": {"pod": null}})).await;
    ns.wait_gone("verticalpodautoscaler", "s-source").await;
    ns.delete("customresourcedefinition", crd.name()).await;
}

#[tokio::test]
async fn a_backend_config_and_edits_by_hand_converge() {
    let ns = namespace().await;
    let config = |value: &str, auto_update: bool| {
        let pod = json!({"labels": {"l": value}, "tolerations": [{"key": value, "operator": "Exists"}], "sidecars": [{"name": "a"}]});
        object("BackendConfig", "backend-config", json!({"autoUpdate": auto_update, "env": {"A": value}, "pod": pod}))
    };
    let has = |set: &Value, value: &str| {
        let pod = template(set);
        [
            &runner(set)["env"].named("A")["value"],
            &pod["metadata"]["labels"]["l"],
            &pod["spec"]["tolerations"][0]["key"],
        ] == [value; 3]
    };
    let volumes = json!([{"name": "v", "configMap": {"name": "pulsar"}}]);
    ns.apply_json(&object("Function", "f", idle(json!({"pod": {"volumes": volumes}})))).await;
    wait_applied(&ns, "function", "f").await;
    for value in ["one", "two"] {
        ns.apply_json(&config(value, true)).await;
        ns.wait_for("statefulset", "f-function", |set| has(set, value)).await;
    }
    assert_eq!(
        ns.wait_ready("backendconfig", "backend-config").await["status"]["ignoredFields"],
        json!(["spec.pod.sidecars"])
    );
    ns.apply_json(&object("BackendConfig", "misnamed", json!({}))).await;
    wait_reason(&ns, "backendconfig", "misnamed", "NotUsed").await;

    let path = "/spec/template/spec/volumes/0/configMap/name";
    ns.patch("statefulset", "f-function", json!([{"op": "replace", "path": path, "value": "edited"}])).await;
    ns.wait_for("statefulset", "f-function", |set| set.pointer(path).unwrap() == "pulsar").await;
    ns.kubectl(&["rollout", "restart", "statefulset/f-function"]).await;

    ns.apply_json(&config("three", false)).await;
    touch(&ns, "function", "f").await;
    let set = ns.wait_for("statefulset", "f-function", |set| has(set, "three")).await;
    assert!(template(&set)["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string());
    ns.delete("backendconfig", "backend-config").await;
    touch(&ns, "function", "f").await;
    ns.wait_for("statefulset", "f-function", |set| runner(set)["env"].named("A").is_null()).await;
}

#[tokio::test]
async fn the_schema_refuses_the_commonest_mistakes() {
    let ns = namespace().await;
    for (kind, name, edit, expected) in [
        ("Function", "a".repeat(44).as_str(), json!({}), "at most 43"),
        ("Function", "a", json!({"pulsar": null}), "pulsar.pulsarConfig is required"),
        ("Function", "a", json!({"java": null}), "set one of"),
        ("Function", "a", json!({"python": {"py": "a"}}), "set one of"),
        ("Sink", "a", json!({"java": null}), "java is required"),
        ("Sink", "a", json!({"windowConfig": {}}), "windowConfig"),
        ("Function", "a", json!({"minReplicas": 3, "maxReplicas": 2}), "minReplicas exceeds"),
        ("Function", "a", json!({"replicas": 3, "maxReplicas": 2}), "replicas must be"),
        ("Function", "a", json!({"maxReplicas": 2, "pod": {"vpa": {}}}), "only one of"),
        ("Function", "a", json!({"processingGuarantee": "twice"}), "atleast_once"),
    ] {
        let refusal = ns.try_apply_json(&object(kind, name, idle(edit))).await.unwrap_err();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[tokio::test]
async fn a_bad_update_is_reported_and_leaves_the_workload_running() {
    let ns = namespace().await;
    ns.apply_json(&object("Function", "f", idle(json!({"replicas": 1})))).await;
    wait_applied(&ns, "function", "f").await;
    let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
    let misspelt = json!({"replicas": 1, "pod": {"sidecars": [{"name": "a", "imagee": "b"}]}});
    ns.apply_json(&object("Function", "f", idle(misspelt))).await;
    assert!(ready(&wait_reason(&ns, "function", "f", "ApplyFailed").await)["message"].text().contains("imagee"));
    ns.kubectl(&["patch", "function/f", "--type=merge", "-p", &json!({"spec": {"funcConfig": deep}}).to_string()])
        .await;
    ns.kubectl(&[
        "wait",
        "function/f",
        "--timeout=120s",
        "--for=jsonpath={.status.conditions.Ready.reason}=InvalidSpec",
    ])
    .await;
    assert_eq!(ns.get("statefulset", "f-function").await["metadata"]["generation"], 1);
    ns.kubectl(&["delete", "function/f"]).await;
}
