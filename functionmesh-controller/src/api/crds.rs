//! The five CustomResourceDefinitions.

use serde_json::{Value, json};
use shared::api::{
    conditions::Condition,
    crd::{add_scale, definition, schema},
};

use super::{
    BACKEND_CONFIG, BackendSpec, BackendStatus, ChildCondition, ComponentStatus, Connector, FUNCTION_MESH, MeshSpec,
    MeshStatus, Role, Spec, validation::MAX_NAME,
};

/// The fields of [`Spec`] that not every kind has, by the kinds that have them.
const PARTICULAR: &[(&[Role], &[&str])] = &[
    (
        &[Role::Function],
        &[
            "funcConfig",
            "maxPendingAsyncRequests",
            "persistentVolumeClaimRetentionPolicy",
            "skipToLatest",
            "volumeClaimTemplates",
            "windowConfig",
        ],
    ),
    (&[Role::Source], &["batchSourceConfig", "sourceType"]),
    (&[Role::Sink], &["negativeAckRedeliveryDelayMs", "sinkType"]),
    (&[Role::Function, Role::Source], &["forwardSourceMessageProperty", "output", "sourceConfig"]),
    (
        &[Role::Function, Role::Sink],
        &[
            "autoAck",
            "deadLetterTopic",
            "input",
            "maxMessageRetry",
            "retainKeyOrdering",
            "retainOrdering",
            "sinkConfig",
            "subscriptionName",
            "subscriptionPosition",
            "timeout",
        ],
    ),
];

pub(crate) fn crds() -> Vec<Value> {
    let about = "Defaults for the pods of functions, sources and sinks.";
    let backend = definition::<BackendSpec, BackendStatus>(&BACKEND_CONFIG, about, &[]);
    [mesh()].into_iter().chain(Role::ALL.map(component)).chain([backend]).collect()
}

/// Its entries have no rules, so that one bad entry does not keep out the rest.
fn mesh() -> Value {
    let about = "Pulsar functions, sources and sinks that run as one application.";
    let mut crd = definition::<MeshSpec, MeshStatus>(&FUNCTION_MESH, about, &[]);
    let lists = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    for role in Role::ALL {
        lists[&*role.kind().plural]["items"] = spec_schema(role);
    }
    crd
}

fn component(role: Role) -> Value {
    let mut crd = definition::<Spec, ComponentStatus>(&role.kind(), &format!("A Pulsar {}.", role.word()), &[]);
    add_scale(&mut crd, "replicas");
    let version = &mut crd["spec"]["versions"][0];
    version["additionalPrinterColumns"] = json!([
        {"name": "Replicas", "type": "integer", "jsonPath": ".status.replicas"},
        {"name": "Running", "type": "integer", "jsonPath": ".status.readyReplicas"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Ready", "type": "string", "jsonPath": ".status.conditions.Ready.status"},
        {"name": "Reason", "type": "string", "jsonPath": ".status.conditions.Ready.reason"},
    ]);
    let root = &mut version["schema"]["openAPIV3Schema"];
    root["x-kubernetes-validations"] = json!([on_create(
        &format!("self.metadata.name.size() <= {MAX_NAME}"),
        &format!("the name must be at most {MAX_NAME} characters"),
    )]);
    root["properties"]["spec"] = spec_schema(role);
    root["properties"]["spec"]["x-kubernetes-validations"] = spec_rules(role);

    let mut condition = schema::<ChildCondition>();
    for field in ["type", "lastTransitionTime"] {
        condition["properties"][field] = schema::<Condition>()["properties"][field].take();
    }
    root["properties"]["status"]["properties"]["conditions"] = json!({
        "type": "object",
        "description": "Ready, which follows the pods, and the state of each child by its kind.",
        "additionalProperties": condition,
    });
    crd
}

fn spec_schema(role: Role) -> Value {
    let mut spec = schema::<Spec>();
    let foreign = PARTICULAR.iter().filter(|(roles, _)| !roles.contains(&role));
    remove(&mut spec, foreign.flat_map(|(_, fields)| fields.iter().copied()));
    spec["properties"]["minReplicas"]["default"] = json!(1);
    if role == Role::Function {
        for (field, foreign) in
            [("sourceConfig", &["sinkType"][..]), ("sinkConfig", &["sourceType", "batchSourceConfig"])]
        {
            spec["properties"][field] = schema::<Connector>();
            remove(&mut spec["properties"][field], foreign.iter().copied());
        }
    }
    spec
}

fn remove<'a>(schema: &mut Value, fields: impl Iterator<Item = &'a str>) {
    if let Value::Object(properties) = &mut schema["properties"] {
        fields.for_each(|field| _ = properties.remove(field));
    }
}

/// The commonest mistakes, refused at once. [`Spec::validate`] finds the rest.
fn spec_rules(role: Role) -> Value {
    let rule = |rule: &str, message: &str| json!({"rule": rule, "message": message});
    let runtime = match role {
        Role::Function => rule(
            "[has(self.java), has(self.python), has(self.golang)].exists_one(set, set) || \
             (has(self.genericRuntime) && !has(self.java) && !has(self.python) && !has(self.golang))",
            "set one of java, python, golang and genericRuntime",
        ),
        Role::Source | Role::Sink => rule("has(self.java)", "java is required"),
    };
    json!([
        runtime,
        rule("has(self.pulsar) && has(self.pulsar.pulsarConfig)", "pulsar.pulsarConfig is required"),
        rule("!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas", "minReplicas exceeds maxReplicas"),
        rule(
            "!(has(self.maxReplicas) && has(self.pod) && has(self.pod.vpa))",
            "set only one of maxReplicas and pod.vpa"
        ),
        on_create(
            "!has(self.replicas) || self.replicas == 0 || \
             (self.replicas >= self.minReplicas && (!has(self.maxReplicas) || self.replicas <= self.maxReplicas))",
            "replicas must be 0, or between minReplicas and maxReplicas",
        ),
    ])
}

fn on_create(rule: &str, message: &str) -> Value {
    json!({"rule": format!("oldSelf.hasValue() || {rule}"), "optionalOldSelf": true, "message": message})
}
