//! The copies of the system namespace's trust bundles that every namespace with a binding gets.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use shared::{
    Failure, Object,
    api::{certificates, knative::TRUST_BUNDLE_LABEL as LABEL},
    children::owner,
};

use super::names;
use crate::api::BINDING;

/// The annotation that marks a copy as ours. It changes with the original, so that a label or annotation removed there
/// is removed from the copy too.
const ORIGINAL_VERSION: &str = "weir.dev/original-version";
const COMBINED: &str = "kn-combined-kne-bundle";
/// The size limit of the combined file. A ConfigMap holds at most 1 MiB.
const MAX_COMBINED_BYTES: usize = 1_000_000;
/// The most bindings that own one copy. Each new owner rewrites the copy and requeues everything that mounts it. Other
/// bindings replace owners that are deleted.
const MAX_OWNING_BINDINGS: usize = 64;

pub(crate) fn selector() -> String {
    format!("{}={}", LABEL.0, LABEL.1)
}

/// Whether `config_map` is a copy of a bundle, ours or Knative's. Its other sources and sinks make and share the same
/// copies.
pub(crate) fn is_copy(config_map: &Object) -> bool {
    let by_knative = |api_version: &str| shared::api::names::group(api_version).ends_with(".knative.dev");
    config_map.key.name.ends_with("kne-bundle") && config_map.owners.iter().any(|owner| by_knative(&owner.api_version))
}

pub(crate) fn is_our_copy(config_map: &Object) -> bool {
    is_copy(config_map) && config_map.annotations.contains_key(ORIGINAL_VERSION)
}

/// Whether `binding` need not be added as an owner: it is one already, or `copy` has the maximum with lower UIDs.
pub(crate) fn has_enough_owners_for(copy: &Object, binding: &Object) -> bool {
    let mut uids = copy.owners.iter().filter(|owner| owner::is_kind(owner, &BINDING)).map(|owner| &owner.uid);
    uids.clone().filter(|uid| **uid < binding.uid).count() >= MAX_OWNING_BINDINGS || uids.any(|uid| *uid == binding.uid)
}

/// What the cache holds in place of a bundle's data, because anybody can label a ConfigMap and each may be 1 MiB.
pub(crate) fn summary(bundle: &Object) -> Value {
    let has_certificates = !is_copy(bundle) && files(bundle).any(|text| certificates::valid(&text).next().is_some());
    json!({"digest": digest(bundle), "hasCertificates": has_certificates})
}

fn digest(full: &Object) -> String {
    format!("{}/{}", full.digest("data"), full.digest("binaryData"))
}

fn files(full: &Object) -> impl Iterator<Item = String> {
    full.parse::<BTreeMap<String, String>>("data").unwrap_or_default().into_values()
}

/// What a copy is made from. The originals in it are [summaries](summary).
#[derive(Clone)]
pub(crate) enum Origin {
    Original(Arc<Object>),
    /// The certificates of all these.
    Combined(Vec<Arc<Object>>),
}

/// The desired copies by name: one for each of the `originals`, and one with all their certificates.
pub(crate) fn copies(originals: &[Arc<Object>]) -> BTreeMap<String, Origin> {
    let mut copies = BTreeMap::from_iter(
        originals.iter().map(|original| (names::bundle_copy(&original.key.name), Origin::Original(original.clone()))),
    );
    let sources = Vec::from_iter(originals.iter().filter(|it| it.text("hasCertificates") == Some("true")).cloned());
    if !sources.is_empty() {
        copies.insert(names::bundle_copy(COMBINED), Origin::Combined(sources));
    }
    copies
}

/// Adds the valid certificates of `full` to `combined`, and returns whether there is room for more.
pub(crate) fn combine(combined: &mut String, full: &Object) -> bool {
    for text in files(full) {
        for block in certificates::valid_pem(&text) {
            if combined.len() + block.len() > MAX_COMBINED_BYTES {
                return false;
            }
            *combined += &block;
        }
    }
    true
}

/// The ConfigMap that holds the `combined` certificates.
pub(crate) fn combined_file(combined: String) -> Result<Object, Failure> {
    let data = json!({format!("{COMBINED}.pem"): ByteString(combined.into_bytes())});
    let text = json!({"metadata": {}, "binaryData": data}).to_string();
    serde_json::from_str(&text).map_err(|error| Failure::retry(Failure::INTERNAL, error.to_string()))
}

/// The desired state of one copy, with a digest in place of its data.
pub(crate) struct BundleCopy {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    digest: String,
}

impl BundleCopy {
    /// The copy of `original`, which is a [summary].
    pub(crate) fn of(original: &Object) -> Self {
        let mut annotations = original.annotations.clone();
        annotations.insert(ORIGINAL_VERSION.to_owned(), original.resource_version.clone());
        Self { labels: original.labels.clone(), annotations, digest: original.parse("digest").unwrap_or_default() }
    }

    /// The copy of `file`, which is a [`combined_file`].
    pub(crate) fn combined(file: &Object) -> Self {
        Self {
            labels: BTreeMap::from([(LABEL.0.to_owned(), LABEL.1.to_owned())]),
            annotations: BTreeMap::from([(ORIGINAL_VERSION.to_owned(), "combined".to_owned())]),
            digest: digest(file),
        }
    }

    /// Whether `live`, a [summary], is up to date.
    pub(crate) fn matches(&self, live: &Object) -> bool {
        let within = |ours: &BTreeMap<_, _>, all: &BTreeMap<_, _>| ours.iter().all(|(k, v)| all.get(k) == Some(v));
        live.parse::<String>("digest").is_ok_and(|digest| digest == self.digest)
            && within(&self.labels, &live.labels)
            && within(&self.annotations, &live.annotations)
    }

    /// Builds the ConfigMap with the data of `full`. Its owners are enough of `bindings` to keep it from garbage
    /// collection while they exist, plus the other owners of `live`.
    pub(crate) fn build(&self, name: &str, full: &Object, bindings: &[Arc<Object>], live: Option<&Object>) -> Value {
        let others = live.iter().flat_map(|live| &live.owners).filter(|other| !owner::is_kind(other, &BINDING));
        let mut bindings = Vec::from_iter(bindings.iter().filter(|binding| !binding.deleting));
        // UIDs are random, so the owners are unlikely to belong to one application and be deleted together.
        bindings.sort_by_key(|binding| &binding.uid);
        let ours = bindings.into_iter().take(MAX_OWNING_BINDINGS).map(|binding| owner::reference(&BINDING, binding));
        let mut owners: Vec<_> = others.cloned().chain(ours).collect();
        // Knative rewrites a copy whose owners are in any other order.
        owners.sort_by(|a, b| a.name.cmp(&b.name));
        let map = |field| full.parse::<Value>(field).unwrap_or(json!({}));
        json!({
            "metadata": {"name": name, "labels": self.labels, "annotations": self.annotations, "ownerReferences": owners},
            "data": map("data"),
            "binaryData": map("binaryData"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{object, parse};

    fn certificate() -> (String, String) {
        let issued = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
        (issued.cert.pem(), issued.signing_key.serialize_pem())
    }

    fn bundle(name: &str, data: Value) -> Arc<Object> {
        Arc::new(object(name, json!({"data": data})))
    }

    fn summarised(full: &Object) -> Arc<Object> {
        let mut object = full.clone();
        object.summarise(&summary(full));
        Arc::new(object)
    }

    #[test]
    fn only_valid_certificates_are_combined_in_order() {
        let ((first, key), (second, _), (third, _)) = (certificate(), certificate(), certificate());
        let broken = "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n";
        let originals = [
            bundle("a", json!({"2": second.replace('\n', "\r\n"), "1": format!("# note\n{key}{broken}{first}")})),
            bundle("b", json!({"0": third})),
        ];
        let mut combined = String::new();
        assert!(originals.iter().all(|original| combine(&mut combined, original)));
        assert_eq!(combined, [first, second, third].concat());
        assert_eq!(copies(&originals.map(|original| summarised(&original))).len(), 3);
    }

    #[test]
    fn the_combined_file_fits_a_config_map() {
        let (pem, _) = certificate();
        let (mut combined, many) = (String::new(), pem.repeat(MAX_COMBINED_BYTES / pem.len() + 5));
        assert!(!combine(&mut combined, &bundle("a", json!({"many": many}))));
        assert_eq!(combined.len(), MAX_COMBINED_BYTES / pem.len() * pem.len());
    }

    #[test]
    fn few_of_a_namespaces_bindings_rewrite_a_copy_and_its_owners_are_of_any_age() {
        let full = bundle("a", json!({"k": "v"}));
        let copy = BundleCopy::of(&summarised(&full));
        let (mut bindings, mut live, mut writes) =
            (Vec::new(), parse::<Object>(copy.build("akne-bundle", &full, &[], None)), 0);
        for number in 0..5000 {
            let mut binding = object(&format!("b{number}"), json!({}));
            binding.uid = format!("{:08x}", (number as u32).wrapping_mul(0x9e37_79b9));
            bindings.push(Arc::new(binding));
            if !has_enough_owners_for(&live, &bindings[number]) {
                (live, writes) = (parse(copy.build("akne-bundle", &full, &bindings, Some(&live))), writes + 1);
            }
        }
        assert!(writes < 500, "{writes}");
        assert!(bindings[2500..].iter().any(|binding| live.owners.iter().any(|owner| owner.uid == binding.uid)));

        live.owners.pop();
        assert!(!has_enough_owners_for(&live, &bindings[4999]));
        live = parse(copy.build("akne-bundle", &full, &bindings, Some(&live)));
        assert_eq!(live.owners.len(), MAX_OWNING_BINDINGS);
    }

    #[test]
    fn a_copy_with_a_key_too_many_is_outdated() {
        let full = bundle("a", json!({"k": "v"}));
        assert_eq!(Vec::from_iter(copies(&[summarised(&full)]).keys()), ["akne-bundle"]);
        let copy = BundleCopy::of(&summarised(&full));
        let mut live = copy.build("akne-bundle", &full, &[], None);
        live.as_object_mut().unwrap().remove("binaryData");
        assert!(copy.matches(&summarised(&parse(live.clone()))));
        live["data"]["removed"] = json!("v");
        assert!(!copy.matches(&summarised(&parse(live))));
    }
}
