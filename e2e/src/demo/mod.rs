//! `make demo`: each controller at work, one step after another on one cluster.

mod consumergroup;
mod containersource;
mod functionmesh;
mod nats_trigger;

use anyhow::{Result, ensure};
use futures::future::LocalBoxFuture;
use serde_json::json;

use crate::{Cluster, Namespace, Workloads, workspace};

type Step = fn(&Namespace) -> LocalBoxFuture<'_, ()>;

/// A step runs in a namespace of its own, once the chart of its crate is installed.
const STEPS: &[(&str, Step)] = &[
    ("containersource-controller", |namespace| Box::pin(containersource::show(namespace))),
    ("nats-trigger-controller", |namespace| Box::pin(nats_trigger::show(namespace))),
    ("consumergroup-controller", |namespace| Box::pin(consumergroup::show(namespace))),
    ("functionmesh-controller", |namespace| Box::pin(functionmesh::show(namespace))),
];

pub async fn run(only: Option<&str>) -> Result<()> {
    let steps: Vec<_> = STEPS.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)).collect();
    ensure!(!steps.is_empty(), "ONLY must be one of {:?}", Vec::from_iter(STEPS.iter().map(|(name, _)| name)));

    heading("Starting etcd, the API server, the controller manager and the scheduler");
    let cluster = Cluster::try_start(Workloads::All).await?;
    for (name, step) in steps {
        heading(name);
        println!("\n$ helm install {name} charts/{name} --namespace {} --create-namespace", Cluster::SYSTEM_NAMESPACE);
        let release = cluster.shared_release(name, json!({})).await;
        kubectl(release.namespace(), &["get", "pods", "--namespace", Cluster::SYSTEM_NAMESPACE]).await;
        step(&cluster.namespace().await).await;
    }
    heading("Done. `make up` keeps a cluster running for your own manifests.");
    Ok(())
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
