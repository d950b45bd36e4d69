//! Finds the resource behind a kind that a user names. Plurals are never guessed.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Deserialize;

use super::{ApiError, Cluster};
use crate::{Kind, names, preview::Preview};

/// Many objects may wait for one missing kind: they share an answer for this long.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Discovery {
    /// By `apiVersion`, each with its own lock, so that a slow aggregated API delays no other.
    versions: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Served>>>>,
}

#[derive(Default)]
struct Served {
    resources: Vec<Resource>,
    asked: Option<Instant>,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

impl Served {
    fn plural(&self, kind: &str) -> Option<&str> {
        let found = self.resources.iter().find(|r| r.kind == kind && r.namespaced && !r.name.contains('/'));
        found.map(|resource| resource.name.as_str())
    }
}

impl Cluster {
    /// The namespaced kind that `api_version` and `kind` name, or a "not found" error.
    pub async fn discover(&self, api_version: &str, kind: &str) -> Result<Kind, ApiError> {
        let missing = || {
            let message = format!("the cluster serves no namespaced kind {kind} in {api_version}");
            ApiError::refused(404, format!("{message}: check the spelling, or install its CRD"))
        };
        if !names::is_api_version(api_version) {
            return Err(missing());
        }
        if self.is_offline() {
            return Ok(Preview::guess(api_version, kind));
        }
        let slot = self.discovery.versions.lock().entry(api_version.to_owned()).or_default().clone();
        let mut served = slot.lock().await;
        if served.plural(kind).is_none() && served.asked.is_none_or(|at| at.elapsed() > ASK_AGAIN_AFTER) {
            let request = http::Request::get(super::root(api_version)).body(Vec::new());
            served.resources = match self.send::<ResourceList>("get", "discovery", request).await {
                Ok(list) => list.resources,
                Err(error) if error.is_not_found() => Vec::new(),
                Err(error) => return Err(error),
            };
            served.asked = Some(Instant::now());
        }
        let plural = served.plural(kind).ok_or_else(missing)?.to_owned();
        Ok(Kind { api_version: api_version.to_owned().into(), name: kind.to_owned().into(), plural: plural.into() })
    }
}
