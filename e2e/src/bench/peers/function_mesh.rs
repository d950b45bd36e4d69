//! The Function Mesh operator, with its own CRDs.

use std::path::Path;

use serde_json::json;

use super::{Peer, manifests, run_in, variables};
use crate::{Cluster, bench::convergence::Controller, manifest::object};

const PROGRAM: &str = "bin/manager";
const CRDS: &str = "config/crd/bases";
pub(in crate::bench) const PEER: Peer =
    Peer { name: "Function Mesh operator", variable: "FUNCTION_MESH", contents: &[PROGRAM, CRDS] };

/// Without its webhooks, metrics and leader election. It has no setting for its request rate, workers or log level.
pub(in crate::bench) async fn install(cluster: &Cluster, folder: &Path) -> Controller {
    let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await;
    for crd in manifests(&folder.join(CRDS)) {
        system.apply_json(&crd).await;
    }
    let user = system.user("default");
    // Its own role lacks `functionmeshes/finalizers`, which this cluster demands of whoever sets an owner.
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "manager"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "User", "name": user}],
    });
    system.apply_json(&binding).await;

    let env = variables([("ENABLE_WEBHOOKS", "false"), ("METRICS_ADDR", "0")]);
    let mut spec = json!({"containers": [{"name": "manager", "env": env}]});
    run_in(&mut spec, &folder.join(PROGRAM));
    system.apply_json(&object("v1", "Pod", "manager", spec)).await;
    let pod = system.pod("manager");
    pod.wait_log("Starting workers").await;
    Controller { pods: vec![pod], users: vec![user] }
}
