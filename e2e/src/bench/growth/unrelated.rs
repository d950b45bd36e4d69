//! The five controllers' memory with no objects, and what others' Secrets, ConfigMaps, Deployments and Pods add.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    create, create_all, numerous_kinds, object,
    site::{Site, flow},
};
use crate::{
    Cluster, Listener, Usage,
    bench::{Args, Report, mib},
    controllers::{CONTAINER_SOURCE, FUNCTION_MESH},
};

/// Of each kind.
const UNRELATED: usize = 10_000;
const SETTLE: Duration = Duration::from_secs(10);
/// The controllers that see every object of a kind in the namespace go by. The rest they watch by label or name.
const UNFILTERED: [(&str, &str); 3] =
    [("containersource", "deployments"), ("consumergroup", "secrets"), ("streamprocessor", "pods")];

pub(in crate::bench) async fn run(cluster: &Cluster, report: &mut Report, args: &Args) {
    let (site, count) = (Site::start(cluster).await, args.size(UNRELATED));
    idle(&site, report).await;
    put_to_work(&site).await;
    // It would give each Deployment a ReplicaSet and a Pod.
    cluster.stop_controller_manager().await;

    let before = settled(&site).await;
    create_all(&site.ns, (0..count).flat_map(|number| strangers(&format!("stranger-{number}")))).await;
    let after = settled(&site).await;
    for ((controller, before), after) in site.controllers.iter().zip(before).zip(after) {
        let (name, cpu) = (controller.name, (after.cpu - before.cpu).as_secs_f64() * 1e6 / (4 * count) as f64);
        report.at_most(&format!("{name}: memory added"), mib(after.rss_bytes) - mib(before.rss_bytes), "MiB", 2.0);
        report.at_most(&format!("{name}: CPU added"), cpu, "µs/object", 200.0);
    }
}

async fn idle(site: &Site, report: &mut Report) {
    let usages = settled(site).await;
    let each = |size: fn(&Usage) -> u64| Vec::from_iter(usages.iter().map(size).map(mib));
    for (size, values, limit) in [
        ("resident", each(|usage| usage.rss_bytes), None),
        ("proportional", each(|usage| usage.proportional_bytes), None),
        ("anonymous", each(|usage| usage.anonymous_bytes), Some(4.0)),
    ] {
        for (controller, value) in site.controllers.iter().zip(&values) {
            let name = format!("{}: idle, {size}", controller.name);
            match limit {
                Some(limit) => report.at_most(&name, *value, "MiB", limit),
                None => report.figure(&name, *value, "MiB"),
            }
        }
        report.figure(&format!("all five: idle, {size}"), values.iter().sum::<f64>(), "MiB");
    }
}

/// Gives each controller the objects that make it watch the most, in the namespace where the strangers will be.
async fn put_to_work(site: &Site) {
    let Site { ns, kafka, nats, .. } = site;
    let (audit, name) = (ns.cluster().audit(), "ours");
    kafka.create_topic(name, 1).await;
    let data = json!({"url": nats.url(), "ca": kafka.ca()});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
    let [source, mut trigger, mut group, mesh] = numerous_kinds().map(|it| (it.object)(name));
    trigger["spec"]["connection"] = json!({"secretRef": {"name": name}});
    group["spec"]["bootstrapServers"] = json!([kafka.server(Listener::Tls)]);
    group["spec"]["net"] = json!({"tls": {"enable": true, "caCert": {"secretKeyRef": {"name": name, "key": "ca"}}}});
    let subject = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let binding = json!({"sink": source["spec"]["sink"], "subject": subject});
    let binding = object("sources.knative.dev/v1", "SinkBinding", name, binding);
    // The flow's pods never start, so its controller goes on watching for the cause.
    for object in [secret, deployment(name), source, binding, trigger, group, mesh].into_iter().chain(flow(name)) {
        create(ns, &object).await;
    }
    for kind in ["sinkbinding", "natstrigger", "kafkasource", "stream"] {
        ns.wait_ready(kind, name).await;
    }
    for subject in [CONTAINER_SOURCE.growth(), FUNCTION_MESH.growth()] {
        ns.wait_for(&subject.resource(), name, subject.converged).await;
    }
    for (name, resource) in UNFILTERED {
        let user = site.controllers.iter().find(|it| it.name == name).expect("it is installed").release.user().await;
        let watching = async || {
            let mut watches = audit.reads(&user).into_iter().filter(|read| read.verb == "watch");
            watches.find(|watch| watch.resource == resource && !watch.uri.contains("Selector")).ok_or("it does not")
        };
        ns.eventually(&format!("{name} to watch all {resource}"), watching).await;
    }
}

async fn settled(site: &Site) -> Vec<Usage> {
    sleep(SETTLE).await;
    site.controllers.iter().map(|controller| controller.pod.usage()).collect()
}

fn strangers(name: &str) -> [Value; 4] {
    let with_data = |kind: &str, field: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: {"key": "x".repeat(1024)}});
    let pod = object("v1", "Pod", name, pod_spec());
    [with_data("Secret", "stringData"), with_data("ConfigMap", "data"), deployment(name), pod]
}

fn deployment(name: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec()});
    object("apps/v1", "Deployment", name, json!({"selector": {"matchLabels": {"app": name}}, "template": template}))
}

fn pod_spec() -> Value {
    json!({"containers": [{"name": "main", "image": "none"}]})
}
