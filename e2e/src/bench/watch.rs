//! Tells when a benchmark's objects have converged, without the load of polling.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};

use crate::Namespace;

/// Opens a watch, and returns the wait for `count` objects of the kind, written from now on, to pass `holds`.
pub(super) async fn all_hold(
    ns: &Namespace,
    kind: GroupVersionKind,
    count: usize,
    holds: impl Fn(&Value) -> bool,
) -> impl Future<Output = ()> {
    let api =
        Api::<DynamicObject>::namespaced_with(ns.cluster().client().await, ns.name(), &ApiResource::from_gvk(&kind));
    // Not from version 0, which the API server turns into a streaming list and this etcd cannot serve.
    let mut version = api.list(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version.unwrap();
    let mut events = api.watch(&WatchParams::default(), &version).await.unwrap().boxed();
    async move {
        let mut done = HashSet::new();
        while done.len() < count {
            match events.try_next().await.unwrap() {
                Some(WatchEvent::Added(mut object) | WatchEvent::Modified(mut object)) => {
                    // kube keeps the metadata apart, and a status is judged by the generation.
                    object.data["metadata"] = json!({"generation": object.metadata.generation});
                    version = object.metadata.resource_version.unwrap();
                    done.extend(object.metadata.name.filter(|_| holds(&object.data)));
                }
                Some(WatchEvent::Error(status)) => panic!("the watch failed: {status}"),
                Some(_) => {}
                // The API server ends a watch that falls behind.
                None => events = api.watch(&WatchParams::default(), &version).await.unwrap().boxed(),
            }
        }
    }
}
