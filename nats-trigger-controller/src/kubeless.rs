//! What we read of a Kubeless installation: its Functions, their Services, and its choice of namespace.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use shared::{Cluster, Key, Kind, Object};

use crate::settings::ScopeFlags;

pub(crate) const FUNCTION: Kind = Kind::new("kubeless.io/v1beta1", "Function", "functions");

const DEFAULT_TIMEOUT_SECONDS: u32 = 180;
/// Lets the runtime report its own timeout before we give up.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(2);

/// How long a call to the Function may take.
pub(crate) fn call_timeout(function: &Object) -> Duration {
    #[derive(Deserialize)]
    struct Spec {
        timeout: Value,
    }
    let seconds = match function.parse("spec") {
        Ok(Spec { timeout: Value::String(text) }) => text.trim().parse().ok(),
        Ok(Spec { timeout }) => serde_json::from_value(timeout).ok(),
        Err(_) => None,
    };
    let seconds = seconds.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    Duration::from_secs(seconds.into()) + TIMEOUT_MARGIN
}

pub(crate) fn first_port(service: &Object) -> Option<u16> {
    service.parse::<Value>("spec").ok()?["ports"][0]["port"].as_u64()?.try_into().ok()
}

/// The namespace to serve, or an empty one for all. Like upstream, we read Kubeless's ConfigMap once.
pub(crate) async fn watched_namespace(cluster: &Cluster, flags: &ScopeFlags) -> String {
    let given = |flag: &Option<String>| flag.clone().filter(|text| !text.is_empty());
    if let Some(namespace) = given(&flags.watch_namespace) {
        return namespace;
    }
    if !cluster.namespaces().is_empty() {
        return String::new();
    }
    let crd = read(cluster, &Kind::CRD, &Key::new("", "functions.kubeless.io")).await;
    let setting = |flag, annotation: &str, default: &str| {
        let annotated = crd.as_ref().and_then(|crd| crd.annotations.get(annotation).cloned());
        given(flag).or(given(&annotated)).unwrap_or_else(|| default.to_owned())
    };
    let key = Key::new(
        setting(&flags.kubeless_namespace, "kubeless.io/namespace", "kubeless"),
        setting(&flags.kubeless_config, "kubeless.io/config", "kubeless-config"),
    );
    let data = read(cluster, &Kind::CONFIG_MAP, &key).await.and_then(|config| config.parse::<Value>("data").ok());
    let namespace = data.as_ref().and_then(|data| data["functions-namespace"].as_str()).unwrap_or_default().trim();
    if !namespace.is_empty() {
        tracing::info!(namespace, "serving one namespace, as ConfigMap {key} says");
    }
    namespace.to_owned()
}

/// Reads an object, retrying until the API server answers. Falling back to all namespaces because it is slow would
/// start unwanted deliveries.
async fn read(cluster: &Cluster, kind: &Kind, key: &Key) -> Option<Object> {
    loop {
        match cluster.get(kind, key).await {
            Ok(object) => return object,
            Err(error) if matches!(error.code(), Some(400 | 403)) => {
                tracing::warn!(%error, "cannot read {} {key}; using the defaults", kind.name);
                return None;
            }
            Err(error) => tracing::warn!(%error, "cannot read {} {key}; retrying", kind.name),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_outlasts_the_functions_own_timeout() {
        for (spec, seconds) in [
            (json!({"timeout": "600"}), 602),
            (json!({"timeout": 5}), 7),
            (json!({"timeout": ""}), 182),
            (json!({"timeout": "0"}), 182),
            (json!({"timeout": "99999999999999999999"}), 182),
            (json!({}), 182),
        ] {
            let function = serde_json::from_str(&json!({"metadata": {}, "spec": spec}).to_string()).unwrap();
            assert_eq!(call_timeout(&function).as_secs(), seconds, "{spec}");
        }
    }
}
