//! Tells when a benchmark's objects have converged, without the load of polling.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams};
use serde_json::Value;

use crate::Namespace;

/// Opens a watch, and returns the wait for `count` objects of the kind to pass `holds`.
pub(super) async fn all_hold(
    ns: &Namespace,
    kind: GroupVersionKind,
    count: usize,
    holds: impl Fn(&Value) -> bool,
) -> impl Future<Output = ()> {
    let api =
        Api::<DynamicObject>::namespaced_with(ns.cluster().client().await, ns.name(), &ApiResource::from_gvk(&kind));
    let mut events = api.watch(&WatchParams::default(), "0").await.unwrap().boxed();
    async move {
        let mut done = HashSet::new();
        while done.len() < count {
            // The API server ends the first watches of a new kind. Another starts with what exists.
            let Some(event) = events.try_next().await.unwrap() else {
                events = api.watch(&WatchParams::default(), "0").await.unwrap().boxed();
                continue;
            };
            if let WatchEvent::Added(object) | WatchEvent::Modified(object) = event
                && holds(&object.data)
            {
                done.insert(object.metadata.name);
            }
        }
    }
}
