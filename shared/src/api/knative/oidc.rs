//! The ServiceAccount that identifies a sender, and its tokens.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Cluster, Failure, Key, Kind, Object, children::owner};

/// The flag in [`super::FEATURES`].
pub const FEATURE: &str = "authentication-oidc";
/// Marks the accounts and Secrets that were made for a sender.
pub const LABEL: (&str, &str) = ("eventing.knative.dev/oidc", "enabled");

const LIFETIME_SECONDS: i64 = 3600;

/// Selects what has [`LABEL`].
pub fn selector() -> String {
    format!("{}={}", LABEL.0, LABEL.1)
}

/// The name of the account of the object `sender`.
pub fn account_name(kind: &Kind, sender: &str) -> String {
    super::child_name(sender, &format!("-oidc-{}-{}", kind.group(), kind.name)).to_ascii_lowercase()
}

/// The account of `sender`.
pub fn account(kind: &Kind, sender: &Object) -> Value {
    json!({"metadata": {
        "name": account_name(kind, &sender.key.name),
        "namespace": sender.key.namespace,
        "labels": {LABEL.0: LABEL.1},
        "annotations": {"description": format!("The OIDC identity of {} {}", kind.name, sender.key.name)},
        "ownerReferences": [owner::controller_reference(kind, sender, false)],
    }})
}

/// A token that lasts an hour. The caller must have checked that the account was made for its sender.
pub async fn mint(cluster: &Cluster, account: &Key, audience: &str) -> Result<String, Failure> {
    #[derive(Deserialize)]
    struct Issued {
        token: String,
    }
    let request = json!({"spec": {"audiences": [audience], "expirationSeconds": LIFETIME_SECONDS}});
    Ok(cluster.create_in(&Kind::SERVICE_ACCOUNT, account, "token", &request).await?.parse::<Issued>("status")?.token)
}
