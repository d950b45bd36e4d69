//! The pod template of the instances, and what the clean-up pod has in common with it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shared::Failure;

use super::{
    Component, METRICS_PORT, PORTS,
    command::{self, ClientConfig},
    container::{pod_name_env_var, restricted_security_context},
    filebeat, omit_empty, unique_by,
    volumes::Volumes,
};
use crate::api::{ComponentType, Level, Liveness, PodPolicy, Runtime, is_package_url, or};

const RUNNER_TAG: &str = "2.10.0.0-rc10";

/// The instances' pod template. `selector` overrides the user's labels, because a StatefulSet must select its own pods.
pub(super) fn instance(component: &Component<'_>, selector: &Value) -> Result<Value, Failure> {
    let policy = policy(component);
    let mut volumes = Volumes::new(&component.spec.pod.volumes);
    let mut init_containers: Vec<_> = policy.init_containers.iter().map(Value::from).collect();
    init_containers.extend(downloader(component, &mut volumes)?);

    let mut containers: Vec<_> = policy.sidecars.iter().map(Value::from).collect();
    containers.push(runner(component, &policy, &mut volumes)?);
    containers.extend(filebeat::container(component, &mut volumes)?);
    containers.iter_mut().for_each(|container| add_backend_env_vars(component, container));

    let runners = &component.settings.runners;
    let mut labels = component.labels();
    labels.extend(runners.resource_labels.clone());
    // A BackendConfig's labels only fill gaps, and are no part of the default anti-affinity.
    labels.extend(component.spec.pod.labels.clone());
    let selector = selector.as_object().into_iter().flatten();
    labels.extend(selector.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))));
    let mut spec = common_spec(component, &policy);
    spec["affinity"] = affinity(component, &policy, &labels);
    spec["initContainers"] = json!(init_containers);
    spec["containers"] = json!(containers);
    spec["volumes"] = volumes.finish()?;

    let scrape = [("scrape", "true".to_owned()), ("port", METRICS_PORT.to_string())];
    let mut annotations = BTreeMap::from(scrape.map(|(name, value)| (format!("prometheus.io/{name}"), value)));
    annotations.extend(component.backend.pod.annotations.clone());
    annotations.extend(runners.resource_annotations.clone());
    annotations.extend(component.spec.pod.annotations.clone());
    let labels: BTreeMap<_, _> = component.backend.pod.labels.clone().into_iter().chain(labels).collect();
    Ok(json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": omit_empty(spec)}))
}

/// The component's policy, with the gaps filled from the BackendConfigs.
pub(super) fn policy(component: &Component<'_>) -> PodPolicy {
    let mut policy = component.spec.pod.clone();
    policy.inherit(&component.backend.pod);
    policy
}

/// The scheduling and identity fields of a pod spec, shared by the instances and the clean-up pod.
pub(super) fn common_spec(component: &Component<'_>, policy: &PodPolicy) -> Value {
    let default_context = json!({
        "runAsUser": 10000,
        "runAsGroup": 10001,
        "fsGroup": 10001,
        "runAsNonRoot": component.settings.run_as_non_root,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let pull_secrets = policy.image_pull_secrets.iter().chain(&component.settings.runners.runner_image_pull_secrets);
    json!({
        "securityContext": policy.security_context.as_ref().map_or(default_context, Value::from),
        "serviceAccountName": policy.service_account_name,
        "imagePullSecrets": unique_by("name", pull_secrets.map(Value::from)),
        "nodeSelector": (!policy.node_selector.is_empty()).then_some(&policy.node_selector),
        "affinity": policy.affinity,
        "tolerations": policy.tolerations,
        "terminationGracePeriodSeconds": policy.termination_grace_period_seconds,
    })
}

fn affinity(component: &Component<'_>, policy: &PodPolicy, labels: &BTreeMap<String, String>) -> Value {
    let mut affinity = json!(policy.affinity);
    let anti_affinity = &affinity["podAntiAffinity"];
    // A malformed value is left for the API server to reject.
    if component.settings.add_default_affinity
        && !policy.disable_default_affinity
        && (anti_affinity.is_null() || anti_affinity.is_object())
    {
        let terms = &mut affinity["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
        if terms.is_null() {
            *terms = json!([]);
        }
        if let Value::Array(terms) = terms {
            let term = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"});
            terms.push(json!({"weight": 100, "podAffinityTerm": term}));
        }
    }
    affinity
}

fn runner(component: &Component<'_>, policy: &PodPolicy, volumes: &mut Volumes) -> Result<Value, Failure> {
    let spec = component.spec;
    let mut client_configs = vec![ClientConfig::main(spec)];
    client_configs.extend(ClientConfig::package_service(spec).filter(|_| command::downloads_at_start(component)));
    Ok(omit_empty(json!({
        "name": format!("pulsar-{}", component.component_type.as_str()),
        "image": image(component)?,
        "imagePullPolicy": pull_policy(component),
        "command": command::instance(component)?,
        "ports": PORTS.map(|(name, port)| json!({"name": name, "containerPort": port, "protocol": "TCP"})),
        "env": env_vars(component),
        "envFrom": client_configs.iter().flat_map(ClientConfig::env_from).collect::<Vec<_>>(),
        "resources": spec.resources,
        "volumeMounts": volumes.for_runner(component, &client_configs),
        "livenessProbe": policy.liveness.as_ref().and_then(liveness_probe),
        "startupProbe": policy.startup_probe,
        "securityContext": restricted_security_context(),
    })))
}

fn downloader(component: &Component<'_>, volumes: &mut Volumes) -> Result<Option<Value>, Failure> {
    if !command::downloads_in_init_container(component) {
        return Ok(None);
    }
    let client_config = ClientConfig::for_downloads(component.spec);
    Ok(Some(json!({
        "name": "downloader",
        "image": or(&component.spec.downloader_image, "streamnative/pulsarctl:2.10.2.3"),
        "imagePullPolicy": "IfNotPresent",
        "command": command::downloader(component)?,
        "env": [{"name": "HOME", "value": "/tmp"}],
        "envFrom": client_config.env_from(),
        "volumeMounts": volumes.for_downloader(component, &client_config),
        "securityContext": restricted_security_context(),
    })))
}

pub(super) fn pull_policy<'a>(component: &Component<'a>) -> &'a str {
    or(&component.spec.image_pull_policy, or(&component.settings.runners.runner_image_pull_policy, "IfNotPresent"))
}

pub(super) fn image(component: &Component<'_>) -> Result<String, Failure> {
    let images = &component.settings.runners.runner_images;
    let runner = |name: &str, tag: &str| format!("streamnative/pulsar-functions-{name}-runner:{tag}");
    let (configured, default) = match component.runtime {
        Runtime::Java(java)
            if component.component_type != ComponentType::Function && !is_package_url(&java.jar_location) =>
        {
            ("", format!("streamnative/pulsar-all:{RUNNER_TAG}"))
        }
        Runtime::Java(_) => (images.java.as_str(), runner("java", RUNNER_TAG)),
        Runtime::Python(_) => (images.python.as_str(), runner("python", RUNNER_TAG)),
        Runtime::Go(_) => (images.go.as_str(), runner("go", RUNNER_TAG)),
        Runtime::Generic(generic) => (
            images.generic_runtime.get(&generic.language).map_or("", String::as_str),
            match generic.language.as_str() {
                language @ ("nodejs" | "python") => runner(&format!("generic-{language}"), "0.1.0"),
                "executable" | "wasm" => runner("generic-base", "0.1.0"),
                _ => String::new(),
            },
        ),
    };
    match or(&component.spec.image, or(configured, &default)) {
        "" => Err(Failure::invalid("spec.image", "is required, because the language has no default image")),
        image => Ok(image.to_owned()),
    }
}

pub(super) fn env_vars(component: &Component<'_>) -> Vec<Value> {
    let mut env_vars = vec![pod_name_env_var()];
    env_vars.extend(component.spec.secrets_map.iter().map(
        |(name, secret)| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret.path, "key": secret.key}}}),
    ));
    env_vars.extend(component.spec.pod.env.iter().map(Value::from));
    if let Runtime::Go(go) = component.runtime {
        let level = go.log.level.filter(|level| !matches!(level, Level::Off | Level::All)).unwrap_or(Level::Info);
        env_vars.push(json!({"name": "LOGGING_LEVEL", "value": level}));
    }
    env_vars
}

pub(super) fn add_backend_env_vars(component: &Component<'_>, container: &mut Value) {
    let own = match container.get("env") {
        Some(Value::Array(own)) => own.clone(),
        Some(_) => return,
        None => Vec::new(),
    };
    let shared = component.backend.env.iter().map(|(name, value)| json!({"name": name, "value": value}));
    let all = unique_by("name", shared.chain(own));
    if !all.is_empty() {
        container["env"] = json!(all);
    }
}

fn liveness_probe(liveness: &Liveness) -> Option<Value> {
    let positive = |number: i32| (number > 0).then_some(number);
    let period = positive(liveness.period_seconds)?;
    Some(omit_empty(json!({
        "httpGet": {"path": "/", "port": METRICS_PORT, "scheme": "HTTP"},
        "periodSeconds": period,
        "timeoutSeconds": period,
        "initialDelaySeconds": positive(liveness.initial_delay_seconds),
        "successThreshold": positive(liveness.success_threshold),
        "failureThreshold": positive(liveness.failure_threshold),
    })))
}
