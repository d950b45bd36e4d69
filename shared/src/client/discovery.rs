//! Finds the resource behind a kind that a user names. Plurals are never guessed.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Deserialize;

use super::{ApiError, Cluster};
use crate::{Kind, api::names, preview::Preview};

/// How long a discovery response that lacks a kind is reused, since many objects may wait for the same kind.
const REFETCH_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Discovery {
    /// By `apiVersion`, each with its own lock, so that a slow aggregated API delays no other.
    versions: Mutex<HashMap<String, Slot>>,
}

type Slot = Arc<tokio::sync::Mutex<CachedResources>>;

#[derive(Default)]
struct CachedResources {
    resources: Vec<Resource>,
    fetched: Option<Instant>,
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

impl Discovery {
    fn slot(&self, api_version: &str) -> Slot {
        let mut versions = self.versions.lock();
        if !versions.contains_key(api_version) {
            // Users can name any number of versions that do not exist.
            let is_useful = |served: &CachedResources| !served.resources.is_empty() || !served.is_stale();
            versions.retain(|_, slot| Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|it| is_useful(&it)));
        }
        versions.entry(api_version.to_owned()).or_default().clone()
    }
}

impl CachedResources {
    fn is_stale(&self) -> bool {
        self.fetched.is_none_or(|at| at.elapsed() > REFETCH_AFTER)
    }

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
        let slot = self.discovery.slot(api_version);
        let mut served = slot.lock().await;
        if served.plural(kind).is_none() && served.is_stale() {
            let request =
                http::Request::get(super::api_root(api_version)).body(Vec::new()).map_err(ApiError::no_response)?;
            served.resources = match self.send("get", "discovery", request).await {
                Ok(response) => super::parsed::<ResourceList>(&response)?.resources,
                Err(error) if error.is_not_found() => Vec::new(),
                Err(error) => return Err(error),
            };
            served.fetched = Some(Instant::now());
        }
        let plural = served.plural(kind).ok_or_else(missing)?.to_owned();
        Ok(Kind { api_version: api_version.to_owned().into(), name: kind.to_owned().into(), plural: plural.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_that_do_not_exist_are_not_kept() {
        let discovery = Discovery::default();
        let resource = Resource { name: "as".into(), kind: "A".into(), namespaced: true };
        discovery.slot("served/v1").try_lock().unwrap().resources.push(resource);
        let _in_use = discovery.slot("asking/v1");
        (0..100).for_each(|number| drop(discovery.slot(&format!("typo/v{number}"))));
        let mut kept = Vec::from_iter(discovery.versions.lock().keys().cloned());
        kept.sort();
        assert_eq!(kept, ["asking/v1", "served/v1", "typo/v99"]);
    }
}
