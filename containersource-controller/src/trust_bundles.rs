//! Keeps the copies of the trust bundles, and knows which bundles a namespace mounts.
//!
//! The cache holds no bundle's data. An original is read from the API server when a copy of it must be written.

use std::{collections::BTreeMap, sync::Arc};

use shared::{ApiError, Failure, Key, Kind, Object, Pass, Process, cache::Store};

use crate::resources::trust_bundle::{self, BundleCopy, Origin, is_copy};

type Copies = BTreeMap<String, Origin>;

pub(crate) struct TrustBundles {
    process: Process,
    originals_namespace: String,
    config_maps: Store,
    bindings: Store,
    combined: tokio::sync::Mutex<Option<Arc<CachedCombined>>>,
    /// Serialises writes. The bindings of a namespace share the copies, so one writes and the rest find them current.
    write_lock: tokio::sync::Mutex<()>,
}

/// The combined bundle, cached because parsing certificates is slow.
struct CachedCombined {
    /// The resource versions of the originals that it was built from.
    versions: Vec<String>,
    copy: BundleCopy,
    file: Object,
}

/// Whether `bundle` is our copy of an original that is gone. One that only Knative wrote is never stale, because its
/// original may be in a namespace that we do not know.
fn is_stale_copy(bundle: &Object, wanted: &Copies) -> bool {
    !wanted.contains_key(&bundle.key.name) && trust_bundle::is_our_copy(bundle)
}

fn write_failure(error: ApiError) -> Failure {
    // A quota answers 403 too.
    match error.is_forbidden() && error.to_string().contains("resource \"configmaps\"") {
        true => {
            Failure::retry("NotGranted", format!("{error}; have the admin set the chart's value rbac.trustBundles"))
        }
        false => error.into(),
    }
}

impl TrustBundles {
    pub(crate) fn new(process: &Process, originals_namespace: String, config_maps: Store, bindings: Store) -> Self {
        let (combined, write_lock) = Default::default();
        Self { process: process.clone(), originals_namespace, config_maps, bindings, combined, write_lock }
    }

    /// The sorted names of the bundles to mount. Only existing ones, because a missing ConfigMap would block pods.
    pub(crate) fn mounted(&self, pass: &Pass, namespace: &str) -> Vec<String> {
        let (local, wanted) = (self.config_maps.list(pass, namespace), self.wanted(pass));
        local.iter().filter(|bundle| !is_stale_copy(bundle, &wanted)).map(|bundle| bundle.key.name.clone()).collect()
    }

    /// Whether every copy exists in `namespace`. Mounting them one by one would restart pods for each.
    pub(crate) fn are_copied(&self, pass: &Pass, namespace: &str) -> bool {
        self.wanted(pass).keys().all(|name| self.config_maps.get(pass, &Key::new(namespace, name)).is_some())
    }

    /// Creates, updates and deletes the copies in the namespace of `binding` to match the originals.
    pub(crate) async fn propagate(&self, pass: &Pass, binding: &Object) -> Result<(), Failure> {
        let wanted = self.wanted(pass);
        let mut result = Ok(());
        for (name, origin) in &wanted {
            result = result.and(self.copy(binding, name, origin).await);
        }
        for bundle in self.config_maps.list(pass, &binding.key.namespace) {
            if is_stale_copy(&bundle, &wanted) && !bundle.deleting {
                self.process.cluster().delete(&Kind::CONFIG_MAP, &bundle).await.map_err(write_failure)?;
            }
        }
        result
    }

    fn wanted(&self, pass: &Pass) -> Copies {
        let mut originals = self.config_maps.list(pass, &self.originals_namespace);
        originals.retain(|bundle| !is_copy(bundle));
        trust_bundle::copies(&originals)
    }

    async fn copy(&self, binding: &Object, name: &str, origin: &Origin) -> Result<(), Failure> {
        match origin {
            Origin::Original(original) => {
                self.ensure(binding, name, &BundleCopy::of(original), self.fetch_full(original)).await
            }
            Origin::Combined(originals) => {
                let combined = self.combined(originals).await?;
                self.ensure(binding, name, &combined.copy, async { Ok(combined.file.clone()) }).await
            }
        }
    }

    /// Fetches `original` with its data, which the cache does not hold.
    async fn fetch_full(&self, original: &Object) -> Result<Object, Failure> {
        let full = self.process.cluster().get(&Kind::CONFIG_MAP, &original.key).await?;
        full.filter(|full| full.resource_version == original.resource_version)
            .ok_or_else(|| Failure::waiting("the cache of trust bundles"))
    }

    async fn combined(&self, originals: &[Arc<Object>]) -> Result<Arc<CachedCombined>, Failure> {
        let versions = Vec::from_iter(originals.iter().map(|original| original.resource_version.clone()));
        let mut cached = self.combined.lock().await;
        if let Some(cached) = cached.as_ref().filter(|cached| cached.versions == versions) {
            return Ok(cached.clone());
        }
        let mut certificates = String::new();
        for original in originals {
            if !trust_bundle::combine(&mut certificates, &self.fetch_full(original).await?) {
                break;
            }
        }
        let file = trust_bundle::combined_file(certificates)?;
        Ok(cached.insert(Arc::new(CachedCombined { versions, copy: BundleCopy::combined(&file), file })).clone())
    }

    /// Creates or updates one copy. `full` fetches the data, and is awaited only for a write, so for one copy at a
    /// time.
    async fn ensure(
        &self,
        binding: &Object,
        name: &str,
        copy: &BundleCopy,
        full: impl Future<Output = Result<Object, Failure>>,
    ) -> Result<(), Failure> {
        let Self { process, config_maps, bindings, write_lock, .. } = self;
        let (cluster, key) = (process.cluster(), Key::new(&binding.key.namespace, name));
        let is_done = |live: Arc<Object>| trust_bundle::has_enough_owners_for(&live, binding) && copy.matches(&live);
        if config_maps.peek(&key).is_some_and(is_done) {
            return Ok(());
        }
        let _guard = write_lock.lock().await;
        let live = match config_maps.peek(&key) {
            Some(cached) if is_done(cached.clone()) => return Ok(()),
            Some(cached) => Some(cached),
            None => cluster.get(&Kind::CONFIG_MAP, &key).await?.map(Arc::new),
        };
        let wanted = copy.build(name, &full.await?, &bindings.peek_list(&key.namespace), live.as_deref());
        config_maps.remember(match live {
            None => cluster.create(&Kind::CONFIG_MAP, &key.namespace, &wanted).await.map_err(write_failure)?,
            Some(live) if is_copy(&live) => {
                let fields =
                    ["/metadata/labels", "/metadata/annotations", "/metadata/ownerReferences", "/data", "/binaryData"];
                let values = fields.map(|field| (field, wanted.pointer(field).cloned().unwrap_or_default()));
                cluster.set(&Kind::CONFIG_MAP, &live, &values).await.map_err(write_failure)?
            }
            Some(_) => {
                let message = format!("ConfigMap {name} exists and is not a copy of a trust bundle: rename it");
                return Err(Failure::retry("NameConflict", message));
            }
        });
        Ok(())
    }
}
