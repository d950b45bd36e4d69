//! The Role and RoleBinding by which the dispatchers can read the Secrets of one Consumer.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use shared::{Key, Kind, Object};

use super::{LABEL, metadata, strings};
use crate::api::{CONSUMER, Strings};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
pub(crate) const ROLE: Kind = Kind::new(RBAC, "Role", "roles");
pub(crate) const BINDING: Kind = Kind::new(RBAC, "RoleBinding", "rolebindings");

/// The Role and its binding to `account`. Without `secrets` there are none, as a rule without names is for all.
pub(crate) fn build(consumer: &Object, secrets: &BTreeSet<&str>, account: &Key) -> Option<(Value, Value)> {
    let name = format!("weir-dispatcher-{}", consumer.uid);
    let metadata = metadata(&CONSUMER, consumer, &name, strings([LABEL]), Strings::new());
    let rule =
        json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": secrets, "verbs": ["list", "watch"]});
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": ROLE.group(), "kind": ROLE.name, "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name}],
    });
    (!secrets.is_empty()).then(|| (json!({"metadata": metadata, "rules": [rule]}), binding))
}
