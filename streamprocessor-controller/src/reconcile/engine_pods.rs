//! The pods of StreamProcessors, and the annotation through which a running engine gets its commands.

use std::sync::Arc;

use serde_json::json;
use shared::{
    Cluster, Failure, Kind, Object, Pass,
    cache::{Scope, Store},
};

use crate::{
    api::annotations::Requests,
    resources::{ENGINE, processor::COMMANDS},
    wiring::Commands,
};

pub(crate) struct EnginePods {
    cluster: Cluster,
    pub(super) store: Store,
}

impl EnginePods {
    pub(crate) async fn load(cluster: &Cluster) -> Self {
        let engines = Scope::default().labelled(ENGINE.label);
        let terms = |pod: &Object| Vec::from_iter(pod.labels.get(ENGINE.label).map(|name| term(pod, name)));
        Self { cluster: cluster.clone(), store: Store::load_indexed(cluster, Kind::POD, engines, terms).await }
    }

    /// The pods of `processor`, of every revision.
    pub(super) fn of(&self, pass: &Pass, processor: &Object) -> Vec<Arc<Object>> {
        let mut pods = self.store.find(pass, &term(processor, &ENGINE.label_value(processor)));
        pods.retain(|pod| ENGINE.runs(processor, pod));
        pods
    }

    /// Gives each of `pods` the valid `requests`. A redrive that is `done` is neither given nor taken away.
    pub(super) async fn send(&self, pods: &[Arc<Object>], requests: &Requests, done: &[String]) -> Result<(), Failure> {
        let open = |all: Commands| Commands { redrive: all.redrive.filter(|it| !done.contains(&it.id)), ..all };
        let (skip, redrive) = (requests.skip.clone().unwrap_or_default(), requests.redrive.clone().unwrap_or_default());
        let wanted = open(Commands { skip, redrive });
        let text = json!(wanted).to_string();
        let mut result = Ok(());
        for pod in pods.iter().filter(|pod| !pod.deleting) {
            let has = pod.annotations.get(COMMANDS).map_or("{}", String::as_str);
            if has == text || serde_json::from_str(has).is_ok_and(|has| open(has) == wanted) {
                continue;
            }
            match self.cluster.annotate(&Kind::POD, pod, COMMANDS, &text).await {
                Ok(written) => _ = self.store.remember(written),
                // The pod has changed, and that brings another pass.
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => {
                    let mut failure = Failure::from(error).or_reason("PodUpdateFailed");
                    failure.message = format!("cannot give pod {} its commands: {}", pod.key.name, failure.message);
                    result = result.and(Err(failure));
                }
            }
        }
        result
    }
}

fn term(in_namespace_of: &Object, processor: &str) -> String {
    format!("processor={}/{processor}", in_namespace_of.key.namespace)
}
