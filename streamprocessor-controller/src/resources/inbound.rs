//! The Deployment and the Service of an Inbound.

use serde_json::{Value, json};
use shared::{
    Object,
    api::names::{MAX_LABEL, is_dns_label},
};

use super::workload::{Credentials, FEW_ARENAS, Workload, digested, env, pull_secrets, security_context};
use crate::{
    api::{INBOUND, InboundSpec},
    inbound::{EVENT_PORT, KEY_VARIABLE, METRICS_PORT, PERCENT_ENCODED_VARIABLE, STREAM_VARIABLE},
    settings::Settings,
    wiring::variable,
};

pub(crate) static SERVER: Workload = Workload {
    owner: INBOUND,
    name_prefix: "inbound-deployment-",
    label: "streaming-inbound",
    container: "inbound",
    binary: "streamprocessor-inbound",
    port: METRICS_PORT,
    port_name: "inbound-metrics",
    allocator: &[FEW_ARENAS],
};

pub(crate) fn service_name(inbound: &Object) -> String {
    let name = format!("inbound-svc-{}", inbound.key.name);
    if is_dns_label(&name) { name } else { digested(&name, MAX_LABEL) }
}

pub(crate) fn url(inbound: &Object, cluster_domain: &str) -> String {
    format!("http://{}.{}.svc.{cluster_domain}", service_name(inbound), inbound.key.namespace)
}

pub(crate) fn service(inbound: &Object) -> Value {
    json!({
        "metadata": SERVER.metadata(inbound, &service_name(inbound)),
        "spec": {
            "selector": SERVER.labels(inbound),
            "ports": [{"name": "http", "port": 80, "protocol": "TCP", "targetPort": EVENT_PORT}],
        },
    })
}

pub(crate) fn deployment(inbound: &Object, spec: &InboundSpec, topic: &str, settings: &Settings) -> Value {
    let credentials = Credentials::new(spec.kafka_secret_name.as_deref(), settings);
    let mut variables = vec![env(STREAM_VARIABLE, topic), env(variable::BROKERS, &settings.kafka_brokers)];
    // The kubelet expands `$(NAME)` and `$$`, which a JSON pointer may contain.
    variables.extend((!spec.key.is_empty()).then(|| env(KEY_VARIABLE, spec.key.replace('$', "$$"))));
    variables.push(env(variable::SOURCE, SERVER.source(inbound)));
    variables.extend(spec.percent_encoded.filter(|on| *on).map(|on| env(PERCENT_ENCODED_VARIABLE, on)));
    variables.extend(credentials.env);

    let admins = &settings.inbound_container;
    let mut server = SERVER.own_container(admins, spec.resources.as_ref(), variables);
    server["ports"] = json!([{"name": "http", "containerPort": EVENT_PORT}, server["ports"][0]]);
    server["volumeMounts"] = json!(credentials.mounts);
    server["securityContext"] = security_context(&[&admins.security_context]);
    // The Service needs a moment to stop sending requests to this pod.
    server["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 2}}});
    let pod = json!({
        "containers": [server],
        "volumes": credentials.volumes,
        "imagePullSecrets": pull_secrets(&[], settings),
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
    });
    SERVER.deployment(inbound, spec.replicas, pod)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::testing::object;

    #[test]
    fn every_inbound_has_a_valid_service_name_of_its_own() {
        let names = ["a-b", "a.b", &"a".repeat(51), &"a".repeat(52), &"a".repeat(253)];
        let services = names.map(|name| service_name(&object(name, json!({}))));
        assert_eq!((services[0].as_str(), &services[2][12..]), ("inbound-svc-a-b", names[2]));
        assert!(services.iter().all(|name| is_dns_label(name)), "{services:?}");
        assert_eq!(BTreeSet::from(services).len(), names.len());
    }
}
