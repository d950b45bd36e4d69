//! The chart's own values, and a restart, on a cluster of their own.

use e2e::{Cluster, Json, json};

use crate::fixture::*;

#[tokio::test]
async fn the_admins_settings_reach_the_pods_and_a_restart_writes_nothing() {
    let cluster = Cluster::start().await;
    let mut values = json!({
        "enableInitContainers": true, "addDefaultAffinity": false, "runAsNonRoot": true, "globalBackendConfig": "global",
        "log": {"level": "debug"},
        "config": {"runnerImages": {"python": "busybox"}, "resourceAnnotations": {"a": "$(POD_NAME)"}, "runnerImagePullSecrets": [{"name": "pull"}]},
    });
    let release = cluster.shared_release(CHART, values.clone()).await;
    let (ns, default) = (namespace_in(&cluster).await, cluster.namespace_named("default").await);
    default
        .apply_json(&object(
            "BackendConfig",
            "global",
            json!({"autoUpdate": true, "env": {"A": "global", "B": "global"}}),
        ))
        .await;
    ns.apply_json(&object("BackendConfig", "backend-config", json!({"autoUpdate": true, "env": {"B": "near"}}))).await;
    ns.wait_ready("backendconfig", "backend-config").await;

    let python = json!({"name": "py", "image": null, "java": null, "python": {"py": "f.py", "pyLocation": "http://code/f.py"}, "replicas": 0});
    let secretive = json!({"name": "f", "maxReplicas": 2, "funcConfig": {"password": "hunter2"}});
    ns.apply_json(&object("FunctionMesh", "m", json!({"functions": [idle(python), idle(secretive)]}))).await;
    ns.apply_json(&object("Sink", "invalid", idle(json!({"input": {"topics": ["hunter2/a"]}})))).await;
    wait_applied(&ns, MESH, "m").await;
    wait_reason(&ns, "function", "m-py", "ScaledToZero").await;
    wait_reason(&ns, "sink", "invalid", "InvalidSpec").await;
    let set = ns.get("statefulset", "m-py-function").await;
    let (pod, variables) = (&template(&set)["spec"], &runner(&set)["env"]);
    assert_eq!(
        [&variables.named("A")["value"], &variables.named("B")["value"], &runner(&set)["image"]],
        ["global", "near", "busybox"]
    );
    assert_eq!([&pod["initContainers"][0]["name"], &pod["imagePullSecrets"][0]["name"]], ["downloader", "pull"]);
    assert_eq!(template(&set)["metadata"]["annotations"]["a"], "$(POD_NAME)");
    assert!(pod["affinity"].is_null() && pod["securityContext"]["runAsNonRoot"] == true);
    assert_eq!(writes_of_another_pass(&ns).await, []);
    assert!(!release.pods().await[0].logs().contains("hunter2"));

    let audit = cluster.audit();
    release.restart().await;
    settle(&cluster).await;
    assert_eq!([audit.writes_in(&controller(), ns.name()), audit.writes_in(&controller(), "default")], [[], []]);

    values["watchedNamespace"] = json!(ns.name());
    values["pauseRollout"] = json!(true);
    values["runAsNonRoot"] = json!(false);
    release.upgrade(values).await;
    default.apply_json(&object("Function", "elsewhere", idle(json!({})))).await;
    let paused = ns.wait_for("function", "m-py", |function| function["status"]["pendingChange"].is_string()).await;
    assert_eq!(paused["status"]["pendingChange"], "spec.template.spec.securityContext.runAsNonRoot");
    ns.apply_json(&object("Function", "here", idle(json!({})))).await;
    wait_applied(&ns, "function", "here").await;
    assert_eq!(default.get("function", "elsewhere").await["status"], json!({"observedGeneration": -1}));
}
