//! What the faults need to know about each controller.

use e2e::{Listener, Value, json};

use crate::brokers::{Brokers, DURABLES, GROUPS, TOPICS};

pub(crate) struct Subject {
    pub(crate) chart: &'static str,
    pub(crate) values: fn(&Brokers) -> Value,
    /// What a user writes, all under one name. An edit changes the mark, which is a word.
    pub(crate) sample: fn(&Brokers, mark: &str) -> Vec<Value>,
    /// The CRD of the sample's first object.
    pub(crate) crd: &'static str,
    /// How many of each kind there are for one sample, in the cluster or in a broker.
    pub(crate) inventory: &'static [(&'static str, usize)],
    /// The kinds that the mark must reach.
    pub(crate) marked: &'static [&'static str],
    /// Part of the path of a write that would do harm if it came late.
    pub(crate) telling_write: &'static str,
}

pub(crate) const SUBJECTS: &[Subject] = &[
    Subject {
        chart: "containersource-controller",
        values: |_| json!({}),
        sample: |brokers, mark| {
            let overrides = json!({"extensions": {"mark": mark}});
            let pod = json!({"containers": [{"name": "main", "image": "weir.invalid/event-display"}]});
            let source = json!({"sink": brokers.sink(), "ceOverrides": overrides, "template": {"spec": pod}});
            let subject = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "$NAME"});
            let binding = json!({"sink": brokers.sink(), "ceOverrides": overrides, "subject": subject});
            let template = json!({"metadata": {"labels": {"app": "$NAME"}}, "spec": pod});
            let workload = json!({"replicas": 0, "selector": {"matchLabels": {"app": "$NAME"}}, "template": template});
            vec![
                object("sources.knative.dev/v1", "ContainerSource", source),
                object("apps/v1", "StatefulSet", workload),
                object("sources.knative.dev/v1", "SinkBinding", binding),
            ]
        },
        crd: "containersources.sources.knative.dev",
        inventory: &[("containersources", 1), ("sinkbindings", 2), ("deployments", 1), ("statefulsets", 1)],
        marked: &["deployments", "statefulsets"],
        telling_write: "/deployments",
    },
    Subject {
        chart: "nats-trigger-controller",
        values: |brokers| json!({"nats": {"url": brokers.nats.url()}}),
        sample: |brokers, mark| {
            let topic = format!("{}.{mark}", Brokers::INPUT);
            let durable = json!({"stream": Brokers::INPUT, "deletionPolicy": "Delete"});
            let spec = json!({"topic": topic, "jetStream": durable, "sink": brokers.sink()});
            vec![object("kubeless.io/v1beta1", "NATSTrigger", spec)]
        },
        crd: "natstriggers.kubeless.io",
        inventory: &[("natstriggers", 1), (DURABLES, 1)],
        marked: &[DURABLES],
        telling_write: "/status",
    },
    Subject {
        chart: "consumergroup-controller",
        // The dispatchers keep the direct way to the API server.
        values: |_| json!({"scheduler": {"minDispatchers": 1}, "dispatcher": {"extraEnv": []}}),
        sample: |brokers, mark| {
            let spec = json!({
                "bootstrapServers": [brokers.kafka.server(Listener::Plain)],
                "topics": [Brokers::INPUT],
                "ceOverrides": {"extensions": {"mark": mark}},
                "sink": brokers.sink(),
            });
            let mut source = object("sources.knative.dev/v1", "KafkaSource", spec);
            source["metadata"]["annotations"] = json!({"weir.dev/deletion-policy": "delete"});
            vec![source]
        },
        crd: "kafkasources.sources.knative.dev",
        inventory: &[("kafkasources", 1), ("consumergroups", 1), ("consumers", 1), (GROUPS, 1)],
        marked: &["consumers"],
        telling_write: "/consumers/",
    },
    Subject {
        chart: "streamprocessor-controller",
        values: |brokers| json!({"kafka": {"brokers": [brokers.kafka.server(Listener::Plain)]}, "topics": {"partitions": 1}}),
        sample: |_, mark| {
            let function = json!({"image": "weir.invalid/example-total", "env": [{"name": "MARK", "value": mark}]});
            let processor = json!({"container": function, "input": [{"name": "$NAME"}], "deletionPolicy": "Delete"});
            let stream = json!({"deletionPolicy": "Delete"});
            [("StreamProcessor", processor), ("Inbound", json!({"streamName": "$NAME"})), ("Stream", stream)]
                .map(|(kind, spec)| object("streaming.knative.dev/v1alpha1", kind, spec))
                .into()
        },
        crd: "streamprocessors.streaming.knative.dev",
        inventory: &[
            ("streamprocessors", 1),
            ("inbounds", 1),
            ("streams", 1),
            ("deployments", 2),
            ("services", 1),
            (TOPICS, 4),
        ],
        marked: &["deployments"],
        telling_write: "/deployments/streaming-node-",
    },
    Subject {
        chart: "functionmesh-controller",
        values: |_| json!({}),
        sample: |_, mark| {
            let entry = |own: Value| {
                let mut entry = json!({
                    "image": "busybox", "className": "Main", "java": {"jar": "/a.jar"}, "replicas": 0,
                    "pulsar": {"pulsarConfig": "pulsar"}, "resources": {"requests": {"memory": "1M"}},
                });
                json_patch::merge(&mut entry, &own);
                entry
            };
            let edited = entry(json!({"name": "f", "input": {"topics": [mark]}}));
            // An edit replaces it. There is no Pulsar here, so its clean-up Job gets a client that does nothing.
            let replaced = entry(json!({
                "name": mark, "input": {"topics": ["in"]}, "cleanupSubscription": true,
                "pod": {"volumes": [{"name": "client", "hostPath": {"path": "/bin/true"}}]},
                "volumeMounts": [{"name": "client", "mountPath": "/pulsar/bin/pulsar-admin"}],
            }));
            let spec = json!({"functions": [edited], "sinks": [replaced]});
            vec![object("compute.functionmesh.io/v1alpha1", "FunctionMesh", spec)]
        },
        crd: "functionmeshes.compute.functionmesh.io",
        inventory: &[
            ("functionmeshes", 1),
            ("functions.compute.functionmesh.io", 1),
            ("sinks", 1),
            ("statefulsets", 2),
            ("services", 2),
            ("jobs", 0),
        ],
        marked: &["functions.compute.functionmesh.io", "statefulsets"],
        telling_write: "-f-function",
    },
];

/// `$NAME` stands for the sample's name, here and in `spec`.
fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "$NAME"}, "spec": spec})
}
