//! Owner references.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Kind, Object, api::names};

/// A plain reference: the dependent is collected when all its owners are gone.
pub fn reference(kind: &Kind, owner: &Object) -> OwnerReference {
    OwnerReference {
        api_version: kind.api_version.to_string(),
        kind: kind.name.to_string(),
        name: owner.key.name.clone(),
        uid: owner.uid.clone(),
        controller: None,
        block_owner_deletion: None,
    }
}

/// A reference that makes `owner` the one controller of the dependent.
///
/// To block the owner's foreground deletion, the account needs `update` on the owner's `finalizers`.
pub fn controller_reference(kind: &Kind, owner: &Object, blocks_deletion: bool) -> OwnerReference {
    OwnerReference { controller: Some(true), block_owner_deletion: Some(blocks_deletion), ..reference(kind, owner) }
}

/// The `metadata` of a child that `owner` controls, and that blocks its foreground deletion.
pub fn child_metadata(kind: &Kind, owner: &Object, name: &str, labels: impl Serialize) -> Value {
    let owners = [controller_reference(kind, owner, true)];
    json!({"name": name, "namespace": owner.key.namespace, "labels": labels, "ownerReferences": owners})
}

/// The reference to whatever controls `object`.
pub fn controller(object: &Object) -> Option<&OwnerReference> {
    object.owners.iter().find(|reference| reference.controller == Some(true))
}

/// Compares UIDs, so an owner that was recreated under the same name controls nothing of the old one.
pub fn controls(owner: &Object, object: &Object) -> bool {
    controller(object).is_some_and(|reference| reference.uid == owner.uid)
}

/// Whether `reference` points to an object of `kind`, in any version.
pub fn is_kind(reference: &OwnerReference, kind: &Kind) -> bool {
    reference.kind == kind.name && names::group(&reference.api_version) == kind.group()
}
