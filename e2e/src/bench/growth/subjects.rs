//! The four kinds that come in numbers.

use futures::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::object;
use crate::{
    Json, Namespace, Release,
    bench::{containersource, functionmesh, nats_trigger},
};

/// An API group, a version and a kind.
pub(super) type Kind = [&'static str; 3];

pub(in crate::bench) struct Subject {
    /// What figures call its objects.
    pub(super) plural: &'static str,
    pub(super) usual: usize,
    /// Installs the controller, and what it needs for so many objects, in the system namespace.
    pub(super) install: for<'a> fn(&'a Namespace, usize) -> LocalBoxFuture<'a, Release>,
    pub(super) kind: Kind,
    /// The object of a name. If it has a sink, that is the Service `sink`.
    pub(super) object: fn(&str) -> Value,
    /// Whether the controller has done all that it can for an object, without pods to run.
    pub(super) converged: fn(&Value) -> bool,
    /// A patch that puts a word in the spec.
    pub(super) edit: fn(&str) -> Value,
    /// The first edit of an object is served once one of this kind has the word in its spec, and passes the test.
    pub(super) served: (Kind, fn(&Value) -> bool),
}

/// All the objects are in one namespace.
fn roomy(values: Value) -> Value {
    crate::merged(values, json!({"namespaceCacheMiB": 256}))
}

pub(in crate::bench) const SOURCES: Subject = Subject {
    plural: "sources",
    usual: 500,
    install: |system, _| Box::pin(system.cluster().shared_release("containersource-controller", roomy(json!({})))),
    kind: ["sources.knative.dev", "v1", "ContainerSource"],
    object: containersource::source,
    converged: |source| source["status"]["sinkUri"].is_string(),
    edit: extension,
    served: (["apps", "v1", "Deployment"], |_| true),
};

const TRIGGER: Kind = ["kubeless.io", "v1beta1", "NATSTrigger"];

pub(in crate::bench) const TRIGGERS: Subject = Subject {
    plural: "triggers",
    usual: 1000,
    install: |system, _| {
        Box::pin(async {
            let values =
                json!({"nats": {"url": system.nats("nats", "").await.url()}, "subscriptionsPerNamespace": 100_000});
            system.cluster().shared_release("nats-trigger-controller", roomy(values)).await
        })
    },
    kind: TRIGGER,
    object: |name| nats_trigger::trigger(name, json!({"topic": name, "sink": sink()})),
    converged: is_ready,
    edit: |word| json!({"spec": {"topic": word}}),
    served: (TRIGGER, |trigger| trigger["status"]["observedGeneration"] == 2 && is_ready(trigger)),
};

pub(in crate::bench) const GROUPS: Subject = Subject {
    plural: "groups",
    usual: 100,
    install: |system, groups| Box::pin(pool_that_never_starts(system, groups)),
    kind: ["sources.knative.dev", "v1", "KafkaSource"],
    object: |name| {
        // From the earliest offset, a group needs nothing of Kafka until a dispatcher runs it.
        let spec =
            json!({"bootstrapServers": ["kafka:9092"], "topics": [name], "initialOffset": "earliest", "sink": sink()});
        object("sources.knative.dev/v1", "KafkaSource", name, spec)
    },
    converged: |source| source.condition("Ready")["reason"] == "BindInProgress",
    edit: extension,
    served: (["internal.kafka.eventing.knative.dev", "v1alpha1", "Consumer"], |_| true),
};

pub(in crate::bench) const MESHES: Subject = Subject {
    plural: "meshes",
    usual: 100,
    install: |system, _| Box::pin(system.cluster().shared_release("functionmesh-controller", roomy(json!({})))),
    kind: ["compute.functionmesh.io", "v1alpha1", "FunctionMesh"],
    object: functionmesh::mesh,
    converged: functionmesh::is_complete,
    edit: |word| json!([{"op": "replace", "path": "/spec/functions/0/className", "value": word}]),
    served: (["apps", "v1", "StatefulSet"], |_| true),
};

impl Subject {
    /// As `kubectl` takes it.
    pub(super) fn resource(&self) -> String {
        self.kind[2].to_lowercase()
    }
}

fn sink() -> Value {
    json!({"ref": {"apiVersion": "v1", "kind": "Service", "name": "sink"}})
}

fn extension(word: &str) -> Value {
    json!({"spec": {"ceOverrides": {"extensions": {"mark": word}}}})
}

fn is_ready(object: &Value) -> bool {
    object.condition("Ready")["status"] == "True"
}

/// Its pods have a node, so groups are placed on them, but no image.
async fn pool_that_never_starts(system: &Namespace, groups: usize) -> Release {
    const CAPACITY: usize = 20;
    let pods = groups.div_ceil(CAPACITY);
    let values = json!({
        "scheduler": {"podCapacity": CAPACITY, "minDispatchers": pods, "maxDispatchers": pods},
        "dispatcher": {"image": {"repository": "none"}},
    });
    let release = system.cluster().shared_release("consumergroup-controller", roomy(values)).await;
    let placed = async || {
        let pool = system.list("pods", "weir.dev/pool").await;
        let placed = pool.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count();
        if placed == pods { Ok(()) } else { Err(placed) }
    };
    system.eventually("the dispatchers' nodes", placed).await;
    release
}
