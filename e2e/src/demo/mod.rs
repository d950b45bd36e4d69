//! `make demo`: each controller at work, one step after another on one cluster.

mod consumergroup;
mod containersource;
mod functionmesh;
mod nats_trigger;
mod orders;
mod pipeline;
mod streamprocessor;

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::LocalBoxFuture;
use serde_json::json;

use crate::{Cluster, Kafka, Namespace, Workloads, tools, workspace};

/// A JVM is slow to start on a small machine.
const PATIENCE: Duration = Duration::from_secs(180);

type Step = fn(&Namespace) -> LocalBoxFuture<'_, ()>;

/// A step runs in a namespace of its own, once the chart of its name, if there is one, is installed.
const STEPS: &[(&str, Step)] = &[
    ("containersource-controller", |namespace| Box::pin(containersource::show(namespace))),
    ("nats-trigger-controller", |namespace| Box::pin(nats_trigger::show(namespace))),
    ("consumergroup-controller", |namespace| Box::pin(consumergroup::show(namespace))),
    ("functionmesh-controller", |namespace| Box::pin(functionmesh::show(namespace))),
    ("streamprocessor-controller", |namespace| Box::pin(streamprocessor::show(namespace))),
    ("pipeline", |namespace| Box::pin(pipeline::show(namespace))),
    ("orders", |namespace| Box::pin(orders::show(namespace))),
];

pub async fn run(only: Option<&str>) -> Result<()> {
    let steps: Vec<_> = STEPS.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)).collect();
    ensure!(!steps.is_empty(), "ONLY must be one of {:?}", Vec::from_iter(STEPS.iter().map(|(name, _)| name)));

    heading("Starting etcd, the API server, the controller manager and the scheduler");
    let cluster = Cluster::try_start(Workloads::All).await?;
    for (name, step) in steps {
        heading(name);
        if workspace::charts().iter().any(|chart| chart == name) {
            install(&cluster, name).await;
        }
        step(&cluster.namespace().await).await;
    }
    heading("Done. `make up` keeps a cluster running for your own manifests.");
    Ok(())
}

/// Does nothing more for a chart that an earlier step has installed.
async fn install(cluster: &Cluster, chart: &str) {
    println!(
        "\n$ helm upgrade --install {chart} charts/{chart} --namespace {} --create-namespace",
        Cluster::SYSTEM_NAMESPACE
    );
    let release = cluster.shared_release(chart, json!({})).await;
    kubectl(release.namespace(), &["get", "pods", "--namespace", Cluster::SYSTEM_NAMESPACE]).await;
}

async fn start_kafka(cluster: &Cluster) {
    Kafka::fetch();
    let kafka = cluster.namespace_named("kafka").await.within(PATIENCE);
    kubectl(&kafka, &["apply", "-f", "examples/kafka-broker.yaml"]).await;
    kafka.wait_rollout("kafka").await;
}

async fn start_nats(cluster: &Cluster) {
    tools::NATS.fetch().unwrap_or_else(|error| panic!("{error:#}"));
    let nats = cluster.namespace_named("nats-io").await;
    kubectl(&nats, &["apply", "-f", "examples/nats-server.yaml"]).await;
    nats.wait_rollout("nats").await;
}

fn heading(text: &str) {
    println!("\n== {text}");
}

/// Shows a command and its output.
async fn kubectl(namespace: &Namespace, arguments: &[&str]) {
    println!("\n$ kubectl {}", arguments.join(" "));
    print!("{}", namespace.kubectl(arguments).await);
}

/// Shows a file of the repository, and applies it.
async fn apply(namespace: &Namespace, file: &str) {
    print!("\n$ cat {file}\n{}", workspace::read(file));
    kubectl(namespace, &["apply", "-f", file]).await;
}

/// Shows the first lines of a Deployment's log as they come.
async fn follow(namespace: &Namespace, deployment: &str, lines: usize) {
    println!("\n$ kubectl logs --follow deployment/{deployment}");
    let pod = namespace.pods_of(deployment).await.remove(0);
    for index in 0..lines {
        let line = async || pod.logs().lines().nth(index).map(String::from).ok_or("no further line");
        println!("{}", namespace.eventually("the next event", line).await);
    }
}
