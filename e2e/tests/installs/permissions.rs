//! What the API server allows each account.

use e2e::{Namespace, Value, json};

use crate::Fleet;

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

pub(crate) async fn each_account_holds_only_its_own_lease(fleet: &Fleet) {
    let system = fleet.0[0].release.namespace();
    for user in fleet.0.iter().flat_map(|member| member.users()) {
        for name in fleet.0.iter().map(|member| &member.name) {
            let lease = format!("patch leases.coordination.k8s.io {name}");
            assert_eq!(may(system, &user, &lease, system.name()).await, user.ends_with(name), "{user}: {lease}");
        }
    }
}
