//! The copies of the system namespace's trust bundles that every namespace with a binding gets.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use shared::{Object, certificates, knative::TRUST_BUNDLE_LABEL as LABEL, owner};

use super::names;
use crate::api::BINDING;

/// Marks a copy as ours. It changes with the original, so that a label or annotation that it loses goes from the copy too.
const ORIGINAL_VERSION: &str = "weir.dev/original-version";
const COMBINED: &str = "kn-combined-kne-bundle";
/// A ConfigMap holds 1 MiB.
const MAX_COMBINED_BYTES: usize = 1_000_000;
/// Each new owner rewrites a copy and wakes all who mount it. As owners go, other bindings take their places.
const MAX_OWNING_BINDINGS: usize = 64;

pub(crate) fn selector() -> String {
    format!("{}={}", LABEL.0, LABEL.1)
}

/// Knative's other sources and sinks make and share the same copies.
pub(crate) fn is_copy(config_map: &Object) -> bool {
    let by_knative = |api_version: &str| shared::names::group(api_version).ends_with(".knative.dev");
    config_map.key.name.ends_with("kne-bundle") && config_map.owners.iter().any(|owner| by_knative(&owner.api_version))
}

pub(crate) fn is_our_copy(config_map: &Object) -> bool {
    is_copy(config_map) && config_map.annotations.contains_key(ORIGINAL_VERSION)
}

/// Whether `copy` needs no further owner for the sake of `binding`.
pub(crate) fn is_kept_for(copy: &Object, binding: &Object) -> bool {
    let mut uids = copy.owners.iter().filter(|owner| owner::is_kind(owner, &BINDING)).map(|owner| &owner.uid);
    uids.clone().filter(|uid| **uid < binding.uid).count() >= MAX_OWNING_BINDINGS || uids.any(|uid| *uid == binding.uid)
}

/// What one copy holds. The data is JSON text, as in the cache, so that large bundles compare quickly.
pub(crate) struct BundleCopy {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    data: Option<String>,
    binary_data: Option<String>,
}

impl BundleCopy {
    pub(crate) fn is_held_by(&self, live: &Object) -> bool {
        let within = |ours: &BTreeMap<_, _>, all: &BTreeMap<_, _>| ours.iter().all(|(k, v)| all.get(k) == Some(v));
        live.text("data") == self.data.as_deref()
            && live.text("binaryData") == self.binary_data.as_deref()
            && within(&self.labels, &live.labels)
            && within(&self.annotations, &live.annotations)
    }

    /// The ConfigMap, owned by enough of `bindings` to last as long as they do, and by the `live` one's other owners.
    pub(crate) fn build(&self, name: &str, bindings: &[Arc<Object>], live: Option<&Object>) -> Value {
        let others = live.iter().flat_map(|live| &live.owners).filter(|other| !owner::is_kind(other, &BINDING));
        let mut bindings = Vec::from_iter(bindings.iter().filter(|binding| !binding.deleting));
        // UIDs are random, so the chosen ones are not those of one application, which would all go at once.
        bindings.sort_by_key(|binding| &binding.uid);
        let ours = bindings.into_iter().take(MAX_OWNING_BINDINGS).map(|binding| owner::reference(&BINDING, binding));
        let mut owners: Vec<_> = others.cloned().chain(ours).collect();
        // Knative rewrites a copy whose owners are in any other order.
        owners.sort_by(|a, b| a.name.cmp(&b.name));
        let map = |text: &Option<String>| text.as_deref().and_then(|text| text.parse().ok()).unwrap_or(json!({}));
        json!({
            "metadata": {"name": name, "labels": self.labels, "annotations": self.annotations, "ownerReferences": owners},
            "data": map(&self.data),
            "binaryData": map(&self.binary_data),
        })
    }
}

/// By name: a copy of each of the `originals`, and one file with all their certificates.
pub(crate) fn copies(originals: &[Arc<Object>]) -> BTreeMap<String, BundleCopy> {
    let mut copies = BTreeMap::new();
    for original in originals {
        let mut annotations = original.annotations.clone();
        annotations.insert(ORIGINAL_VERSION.to_owned(), original.resource_version.clone());
        let [data, binary_data] = ["data", "binaryData"].map(|field| original.text(field).map(str::to_owned));
        let copy = BundleCopy { labels: original.labels.clone(), annotations, data, binary_data };
        copies.insert(names::bundle_copy(&original.key.name), copy);
    }
    let combined = combine(originals);
    if !combined.is_empty() {
        let copy = BundleCopy {
            labels: BTreeMap::from([(LABEL.0.to_owned(), LABEL.1.to_owned())]),
            annotations: BTreeMap::from([(ORIGINAL_VERSION.to_owned(), "combined".to_owned())]),
            data: None,
            binary_data: Some(json!({format!("{COMBINED}.pem"): ByteString(combined.into_bytes())}).to_string()),
        };
        copies.insert(names::bundle_copy(COMBINED), copy);
    }
    copies
}

fn combine(originals: &[Arc<Object>]) -> String {
    let files = originals.iter().flat_map(|original| original.parse::<BTreeMap<String, String>>("data")).flatten();
    let mut combined = String::new();
    for (_, text) in files {
        for block in certificates::valid_pem(&text) {
            if combined.len() + block.len() > MAX_COMBINED_BYTES {
                return combined;
            }
            combined += &block;
        }
    }
    combined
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

    #[test]
    fn only_valid_certificates_are_combined_in_order() {
        let ((first, key), (second, _), (third, _)) = (certificate(), certificate(), certificate());
        let broken = "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n";
        let originals = [
            bundle("a", json!({"2": second.replace('\n', "\r\n"), "1": format!("# note\n{key}{broken}{first}")})),
            bundle("b", json!({"0": third})),
        ];
        assert_eq!(combine(&originals), [first, second, third].concat());
    }

    #[test]
    fn the_combined_file_fits_a_config_map() {
        let (pem, _) = certificate();
        let combined = combine(&[bundle("a", json!({"many": pem.repeat(MAX_COMBINED_BYTES / pem.len() + 5)}))]);
        assert_eq!(combined.len(), MAX_COMBINED_BYTES / pem.len() * pem.len());
    }

    #[test]
    fn few_of_a_namespaces_bindings_rewrite_a_copy_and_its_owners_are_of_any_age() {
        let copy = &copies(&[bundle("a", json!({"k": "v"}))])["akne-bundle"];
        let (mut bindings, mut live, mut writes) =
            (Vec::new(), parse::<Object>(copy.build("akne-bundle", &[], None)), 0);
        for number in 0..5000 {
            let mut binding = object(&format!("b{number}"), json!({}));
            binding.uid = format!("{:08x}", (number as u32).wrapping_mul(0x9e37_79b9));
            bindings.push(Arc::new(binding));
            if !is_kept_for(&live, &bindings[number]) {
                (live, writes) = (parse(copy.build("akne-bundle", &bindings, Some(&live))), writes + 1);
            }
        }
        assert!(writes < 500, "{writes}");
        assert!(bindings[2500..].iter().any(|binding| live.owners.iter().any(|owner| owner.uid == binding.uid)));

        live.owners.pop();
        assert!(!is_kept_for(&live, &bindings[4999]));
        live = parse(copy.build("akne-bundle", &bindings, Some(&live)));
        assert_eq!(live.owners.len(), MAX_OWNING_BINDINGS);
    }

    #[test]
    fn a_copy_with_a_key_too_many_is_outdated() {
        let copies = copies(&[bundle("a", json!({"k": "v"}))]);
        assert_eq!(Vec::from_iter(copies.keys()), ["akne-bundle"]);
        let copy = &copies["akne-bundle"];
        let mut live = copy.build("akne-bundle", &[], None);
        live.as_object_mut().unwrap().remove("binaryData");
        assert!(copy.is_held_by(&parse(live.clone())));
        live["data"]["removed"] = json!("v");
        assert!(!copy.is_held_by(&parse(live)));
    }
}
