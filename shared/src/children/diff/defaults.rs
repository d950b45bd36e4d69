//! What the API server fills into the kinds that we apply: workloads, Services and autoscalers.

use serde_json::{Value, json};

use super::Path;

/// Whether the server would put `value` back at `path`. `image` is that of the container there, if it is one.
pub(super) fn is_default(path: &Path<'_>, value: &Value, image: &str) -> bool {
    let Path::Field(parent, name) = path else { return false };
    let parent = if let Path::Field(_, parent) = parent { parent } else { "" };
    let default = match (parent, *name) {
        ("labels" | "annotations" | "data" | "nodeSelector", _) => return false,
        // Once assigned, these stay.
        ("spec", "clusterIP" | "clusterIPs" | "ipFamilies" | "ipFamilyPolicy") | (_, "targetPort") => return true,
        ("spec", "securityContext") | (_, "resources") => json!({}),
        ("spec", "replicas" | "minReplicas") | (_, "timeoutSeconds" | "successThreshold") => json!(1),
        ("spec", "revisionHistoryLimit") | (_, "periodSeconds") => json!(10),
        ("spec", "progressDeadlineSeconds") => json!(600),
        ("spec", "terminationGracePeriodSeconds") => json!(30),
        ("spec", "strategy") => {
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}})
        }
        ("spec", "updateStrategy") => json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}),
        ("spec", "persistentVolumeClaimRetentionPolicy") => json!({"whenDeleted": "Retain", "whenScaled": "Retain"}),
        (_, "whenDeleted" | "whenScaled") => json!("Retain"),
        ("spec", "podManagementPolicy") => json!("OrderedReady"),
        ("spec", "dnsPolicy") => json!("ClusterFirst"),
        ("spec", "restartPolicy") => json!("Always"),
        ("spec", "schedulerName") => json!("default-scheduler"),
        ("spec", "type") => json!("ClusterIP"),
        ("spec", "sessionAffinity") => json!("None"),
        ("spec", "internalTrafficPolicy") => json!("Cluster"),
        ("spec", "volumeMode") => json!("Filesystem"),
        ("spec", "metrics") => {
            let target = json!({"type": "Utilization", "averageUtilization": 80});
            json!([{"type": "Resource", "resource": {"name": "cpu", "target": target}}])
        }
        ("behavior", "scaleUp" | "scaleDown") => scaling_rules(name),
        ("scaleUp" | "scaleDown", "selectPolicy" | "policies" | "stabilizationWindowSeconds") => {
            scaling_rules(parent)[name].take()
        }
        ("", "apiVersion") | ("fieldRef", "apiVersion") => json!("v1"),
        ("", "kind") => json!("PersistentVolumeClaim"),
        ("", "status") => json!({"phase": "Pending"}),
        ("", "type") => json!("Opaque"),
        ("hostPath", "type") | ("grpc", "service") => json!(""),
        ("resourceFieldRef", "divisor") => json!("0"),
        ("serviceAccountToken", "expirationSeconds") => json!(3600),
        ("httpGet", "path") => json!("/"),
        ("httpGet", "scheme") => json!("HTTP"),
        (_, "failureThreshold") => json!(3),
        (_, "defaultMode") => json!(0o644),
        (_, "protocol") => json!("TCP"),
        (_, "terminationMessagePath") => json!("/dev/termination-log"),
        (_, "terminationMessagePolicy") => json!("File"),
        (_, "imagePullPolicy") => json!(pull_policy(image)),
        _ => return value.is_null(),
    };
    *value == default
}

/// An autoscaler's rules for one `direction`, once it has a `behavior`.
fn scaling_rules(direction: &str) -> Value {
    let policy = |unit, value| json!({"type": unit, "value": value, "periodSeconds": 15});
    match direction {
        "scaleUp" => json!({
            "selectPolicy": "Max", "policies": [policy("Pods", 4), policy("Percent", 100)], "stabilizationWindowSeconds": 0,
        }),
        _ => json!({"selectPolicy": "Max", "policies": [policy("Percent", 100)]}),
    }
}

fn pull_policy(image: &str) -> &'static str {
    let (name, has_digest) = image.split_once('@').map_or((image, false), |(name, _)| (name, true));
    match name.rsplit('/').next().and_then(|last| last.split_once(':')) {
        Some((_, "latest")) => "Always",
        None if !has_digest => "Always",
        _ => "IfNotPresent",
    }
}
