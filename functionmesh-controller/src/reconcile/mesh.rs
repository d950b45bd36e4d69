//! Reconciles a FunctionMesh. Each entry succeeds or fails by itself.

use std::{collections::BTreeMap, sync::Arc};

use shared::{
    Cluster, Failure, Key, Object, Pass,
    cache::Store,
    children::owner,
    reconcile::{Outcome, Reconciler},
};

use crate::{
    api::{self, Action, ComponentType, Free, MeshSpec, MeshStatus},
    resources::entry,
    status::mesh::StatusBuilder,
};

pub(crate) struct MeshReconciler {
    pub(crate) cluster: Cluster,
    pub(crate) components: [(ComponentType, Store); 3],
}

impl Reconciler for MeshReconciler {
    type Spec = MeshSpec;
    type Status = MeshStatus;

    const CONDITIONS: &'static [&'static str] = &[];

    fn manages(&self, mesh: &Object) -> bool {
        api::is_managed(mesh)
    }

    async fn reconcile(&self, pass: &Pass, mesh: &Arc<Object>, spec: MeshSpec) -> Result<Outcome<MeshStatus>, Failure> {
        let mut builder = StatusBuilder::default();
        let mut changes = Vec::new();
        for (component_type, store) in &self.components {
            let mut entries = BTreeMap::<&str, Vec<&Free>>::new();
            spec.entries(*component_type)
                .iter()
                .for_each(|entry| entries.entry(entry.text("name")).or_default().push(entry));
            let mut writer = EntryWriter {
                cluster: &self.cluster,
                component_type: *component_type,
                store,
                pass,
                mesh,
                changes: &mut changes,
            };
            for (name, entries) in &entries {
                let live = store.get(pass, &Key::new(&mesh.key.namespace, entry::child_name(mesh, name)));
                let exists = live.as_ref().is_some_and(|live| owner::controls(mesh, live));
                let action = if exists { Action::Update } else { Action::Create };
                match writer.write(name, entries, live).await {
                    Ok(child) => builder.add_child(*component_type, name, &child),
                    Err(failure) => builder.add_failure(*component_type, name, action, failure),
                }
            }
            writer.prune(|name| entries.contains_key(name), &mut builder).await;
        }
        let change = (!changes.is_empty()).then(|| ("ComponentsChanged", changes.join(", ")));
        Ok(Outcome { change, ..builder.outcome() })
    }
}

/// Writes the children for a mesh's entries of one kind.
///
/// A child's spec is replaced, not server-side applied, so that fields added by hand are removed too.
struct EntryWriter<'a> {
    cluster: &'a Cluster,
    component_type: ComponentType,
    store: &'a Store,
    pass: &'a Pass,
    mesh: &'a Object,
    changes: &'a mut Vec<String>,
}

impl EntryWriter<'_> {
    async fn write(
        &mut self,
        name: &str,
        entries: &[&Free],
        live: Option<Arc<Object>>,
    ) -> Result<Arc<Object>, Failure> {
        let kind = self.store.kind();
        let child = entry::child_name(self.mesh, name);
        let entry = match entries {
            _ if name.is_empty() => return Err(Failure::invalid("name", "is required")),
            [entry] => entry,
            _ => return Err(Failure::invalid("name", format!("{} entries have it", entries.len()))),
        };
        if let Some(live) = &live {
            if !owner::controls(self.mesh, live) {
                let message = format!("{} {child} exists and belongs to something else: rename the entry", kind.name);
                return Err(Failure::stalled("NameConflict", message));
            }
            if live.deleting || !api::is_managed(live) {
                return Ok(live.clone());
            }
        }
        let (verb, written) = match (entry::spec(self.component_type, &child, entry, live.as_deref())?, live) {
            (None, Some(live)) => return Ok(live),
            (spec, Some(live)) => ("updated", self.cluster.set(kind, &live, &[("/spec", spec.into())]).await),
            (spec, None) => {
                let wanted = entry::build(self.component_type, self.mesh, &child, spec.into());
                ("created", self.cluster.create(kind, &self.mesh.key.namespace, &wanted).await)
            }
        };
        let written = written.map_err(|error| Failure::from(error).with_reason("ApplyFailed"))?;
        self.changes.push(format!("{verb} {} {child}", self.component_type.as_str()));
        Ok(self.store.remember(written))
    }

    /// Deletes the children that have no entry. It finds them by owner reference, so it does not depend on the status.
    async fn prune(&mut self, has_entry: impl Fn(&str) -> bool, builder: &mut StatusBuilder) {
        let prefix = entry::child_name(self.mesh, "");
        for child in self.store.find(self.pass, &self.mesh.uid) {
            let name = child.key.name.strip_prefix(&prefix).unwrap_or(&child.key.name);
            if child.key.namespace != self.mesh.key.namespace || has_entry(name) || !api::is_managed(&child) {
                continue;
            }
            builder.add_orphan(self.component_type, name);
            if !child.deleting {
                match self.cluster.delete(self.store.kind(), &child).await {
                    Ok(()) => self.changes.push(format!("deleted {} {}", self.component_type.as_str(), child.key.name)),
                    Err(error) => {
                        let failure = Failure::from(error).with_reason("ApplyFailed");
                        builder.add_failure(self.component_type, name, Action::Update, failure);
                    }
                }
            }
        }
    }
}
