//! What the API server allows each account.

use e2e::{Namespace, Value, json};

use crate::{
    Fleet,
    site::{CONTAINER_SOURCE, DISPATCHER, KAFKA, MESH, NATS, STREAMS},
};

/// A request, and the only programs that may make it.
const NEEDS: &[(&str, &[&str])] = &[
    ("list containersources.sources.knative.dev", &[CONTAINER_SOURCE]),
    ("patch sinkbindings.sources.knative.dev", &[CONTAINER_SOURCE]),
    ("patch daemonsets.apps", &[CONTAINER_SOURCE]),
    ("delete configmaps", &[CONTAINER_SOURCE]),
    ("list natstriggers.kubeless.io", &[NATS]),
    ("patch natstriggers.kubeless.io", &[NATS]),
    ("list functions.kubeless.io", &[NATS]),
    ("patch kafkasources.sources.knative.dev", &[KAFKA]),
    ("create consumergroups.internal.kafka.eventing.knative.dev", &[KAFKA]),
    ("patch consumers.internal.kafka.eventing.knative.dev", &[KAFKA, DISPATCHER]),
    ("create scaledobjects.keda.sh", &[KAFKA]),
    ("list nodes", &[KAFKA]),
    ("list streams.streaming.knative.dev", &[STREAMS]),
    ("patch streamprocessors.streaming.knative.dev", &[STREAMS]),
    ("delete deployments.apps", &[STREAMS]),
    ("list functionmeshes.compute.functionmesh.io", &[MESH]),
    ("patch functions.compute.functionmesh.io", &[MESH]),
    ("create jobs.batch", &[MESH]),
    ("create horizontalpodautoscalers.autoscaling", &[MESH]),
    ("list secrets", &[CONTAINER_SOURCE, NATS, KAFKA, DISPATCHER]),
    ("create secrets", &[CONTAINER_SOURCE, KAFKA]),
    ("create pods", &[]),
    ("create rolebindings.rbac.authorization.k8s.io", &[]),
    ("patch customresourcedefinitions.apiextensions.k8s.io", &[]),
];

/// `request` is a verb, a resource with its group, and optionally a name. An empty `namespace` stands for all.
pub(crate) async fn may(client: &Namespace, user: &str, request: &str, namespace: &str) -> bool {
    let words: Vec<_> = request.split(' ').collect();
    let (resource, group) = words[1].split_once('.').unwrap_or((words[1], ""));
    let attributes =
        json!({"verb": words[0], "group": group, "resource": resource, "name": words.get(2), "namespace": namespace});
    let spec = json!({"user": user, "resourceAttributes": attributes});
    let review: Value = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
    client.create_as("e2e", &review).await["status"]["allowed"] == true
}

pub(crate) async fn each_account_is_denied_what_only_another_needs(fleet: &Fleet) {
    let system = fleet.0[0].release.namespace();
    for user in fleet.0.iter().flat_map(|member| member.users()) {
        for (request, programs) in NEEDS {
            let needed = programs.iter().any(|program| user.ends_with(program));
            assert_eq!(may(system, &user, request, "shop").await, needed, "{user}: {request}");
        }
        for name in fleet.0.iter().map(|member| &member.name) {
            let lease = format!("patch leases.coordination.k8s.io {name}");
            assert_eq!(may(system, &user, &lease, system.name()).await, user.ends_with(name), "{user}: {lease}");
        }
    }
}
