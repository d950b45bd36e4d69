//! One controller's samples in one test, and what must become of them whatever happens.

use std::collections::{BTreeMap, BTreeSet};

use e2e::{
    Json, Namespace, Value,
    controllers::{Variables, resource},
    json,
};

use crate::{
    controller::Controller,
    rig::{PATIENCE, Rig},
};

pub(crate) struct Trial<'a> {
    pub(crate) controller: &'a Controller,
    pub(crate) ns: Namespace,
    rig: &'a Rig,
    /// The mark of each sample that should exist.
    wanted: BTreeMap<&'static str, String>,
    edits: u32,
}

impl<'a> Trial<'a> {
    pub(crate) async fn begin(rig: &'a Rig, controller: &'a Controller, replicas: usize) -> Self {
        controller.scale(replicas).await;
        let ns = rig.cluster.namespace().await.within(PATIENCE);
        ns.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: pulsar}, data: {brokerServiceURL: none}}").await;
        Self { controller, ns, rig, wanted: BTreeMap::new(), edits: 0 }
    }

    /// The objects of a sample, with their kinds as a namespace's methods take them.
    pub(crate) fn sample(&self, name: &str, mark: &str) -> Vec<(String, Value)> {
        let variables = Variables { mark: mark.into(), ..self.rig.brokers.variables().named(name) };
        variables.expand(self.controller.descriptor.sample).into_iter().map(|it| (resource(&it), it)).collect()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.wanted.contains_key(name)
    }

    /// Creates or edits a sample. It waits only for an earlier one of that name to go.
    pub(crate) async fn write(&mut self, name: &'static str) {
        self.edits += 1;
        let mark = mark(self.edits);
        for (kind, object) in self.sample(name, &mark) {
            if !self.has(name) {
                self.ns.wait_gone(&kind, name).await;
            }
            // A webhook refuses writes while its replica is down.
            self.ns.eventually(&format!("a write of {kind} {name}"), || self.ns.try_apply_json(&object)).await;
        }
        self.wanted.insert(name, mark);
    }

    /// Does not wait.
    pub(crate) async fn delete(&mut self, name: &str) {
        self.wanted.remove(name);
        for (kind, _) in self.sample(name, "").iter().rev() {
            self.ns.delete(kind, name).await;
        }
    }

    /// Deletes one of the children that are in the cluster, if there are any.
    pub(crate) async fn delete_child(&self, choice: usize) {
        let mut children = Vec::new();
        for (kind, _) in self.controller.descriptor.inventory {
            let owned = self.list(kind).await.into_iter().filter(|it| it["metadata"]["ownerReferences"].is_array());
            children.extend(owned.map(|child| (kind, child)));
        }
        if let Some((kind, child)) = choice.checked_rem(children.len()).map(|index| &children[index]) {
            // It may have changed or gone meanwhile.
            _ = self.ns.try_delete_unchanged(kind, child).await;
        }
    }

    /// Waits until it is gone.
    pub(crate) async fn delete_namespace(&mut self) {
        self.wanted.clear();
        self.ns.remove("namespace", self.ns.name()).await;
        // Kinds are deleted in any order, and a ConsumerGroup that goes before its owner leaves its offsets to expire.
        self.rig.brokers.expire_groups().await;
    }

    /// Waits until the samples are ready and their last edits have taken effect, and nothing else is left.
    pub(crate) async fn settle(&self) {
        self.ns.eventually(&format!("{} to settle", self.controller.name()), || self.is_settled()).await;
    }

    /// Checks that the controller agrees with the cluster, and that it can still clean up.
    pub(crate) async fn end(mut self) {
        self.settle().await;
        self.ns.eventually(&format!("an empty plan of {}", self.controller.name()), || self.controller.plan()).await;
        for name in Vec::from_iter(self.wanted.keys().copied()) {
            self.delete(name).await;
        }
        self.settle().await;
    }

    async fn is_settled(&self) -> Result<(), String> {
        for (name, mark) in &self.wanted {
            for (kind, _) in self.sample(name, mark).iter().filter(|(kind, _)| !kind.ends_with(".apps")) {
                let object = self.ns.get(kind, name).await;
                if !object.is_current() || object.condition("Ready")["status"] != "True" {
                    return Err(format!("{kind} {name} is not ready: {}", object["status"]));
                }
            }
        }
        let (descriptor, mut all) = (self.controller.descriptor, Vec::new());
        for (kind, each) in descriptor.inventory {
            let objects = self.list(kind).await;
            if objects.len() != each * self.wanted.len() {
                let found = Value::from_iter(objects.iter().map(|it| json!([it.name(), it["status"]])));
                return Err(format!("for the samples {:?}, the {kind} are {found}", self.wanted));
            }
            if descriptor.marked.contains(kind) {
                let specs = String::from_iter(objects.iter().map(|object| object["spec"].to_string()));
                let found = BTreeSet::from_iter((1..=self.edits).map(mark).filter(|mark| specs.contains(mark)));
                if found != self.wanted.values().cloned().collect() {
                    return Err(format!("for the samples {:?}, the {kind} have {found:?}", self.wanted));
                }
            }
            all.extend(objects.into_iter().map(|object| (kind, object)));
        }
        let uids = BTreeSet::from_iter(all.iter().map(|(_, object)| object.uid()));
        for (kind, object) in &all {
            let metadata = &object["metadata"];
            if !metadata["deletionTimestamp"].is_null() {
                return Err(format!("{kind} {} waits for {}", object.name(), metadata["finalizers"]));
            }
            if metadata["ownerReferences"].items().iter().any(|owner| !uids.contains(owner["uid"].text())) {
                return Err(format!("{kind} {} is an orphan", object.name()));
            }
        }
        Ok(())
    }

    async fn list(&self, kind: &str) -> Vec<Value> {
        match self.rig.brokers.list(kind).await {
            Some(objects) => objects,
            None => self.ns.list(kind, "").await,
        }
    }
}

/// None is part of another.
fn mark(edit: u32) -> String {
    format!("mark{edit}x")
}
