//! Reads the Secrets that objects name. No message quotes a value.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;

use crate::{Cluster, Failure, Key, Kind, Pass, cache::Lookup};

/// The values of one Secret, by key.
pub type SecretData = BTreeMap<String, Vec<u8>>;

/// A cache of Secrets. It watches only where Secrets are in use, and keeps only those.
#[derive(Clone)]
pub struct Secrets {
    lookup: Lookup,
    value: Option<&'static str>,
}

impl Secrets {
    /// Needs `list` and `watch` on each Secret's name only, and takes a connection to the API server for each.
    pub fn by_name(cluster: &Cluster) -> Self {
        Self { lookup: Lookup::per_object(cluster), value: None }
    }

    /// Needs `list` and `watch` in each Secret's namespace, and takes a connection for each of those.
    pub fn by_namespace(cluster: &Cluster) -> Self {
        Self { lookup: Lookup::per_namespace(cluster), value: None }
    }

    /// Makes the message for a forbidden read name the chart's `value` that grants the permission.
    pub fn granted_by(self, value: &'static str) -> Self {
        Self { value: Some(value), ..self }
    }

    /// The Secret's values, if it exists. `pass` reruns when they change.
    pub async fn get(&self, pass: &Pass, key: &Key) -> Result<Option<SecretData>, Failure> {
        let unreadable = |cause: &str| Failure::retry("SecretUnreadable", format!("cannot read Secret {key}: {cause}"));
        let secret = self.lookup.get(pass, &Kind::SECRET, key).await.map_err(|error| match self.value {
            Some(value) if error.is_forbidden() => {
                unreadable(&format!("have the admin set the chart's value {value}, or grant list and watch on it"))
            }
            _ => unreadable(&error.to_string()),
        })?;
        let Some(secret) = secret else { return Ok(None) };
        // The parser's own message could quote a value.
        let data: BTreeMap<String, Option<ByteString>> =
            secret.parse("data").map_err(|_| unreadable("it is malformed"))?;
        Ok(Some(data.into_iter().map(|(key, value)| (key, value.unwrap_or_default().0)).collect()))
    }
}
