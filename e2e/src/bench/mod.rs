//! `make bench`: each controller's benchmark, on a cluster of its own.

mod consumergroup;
mod containersource;
mod functionmesh;
mod nats_trigger;
mod streamprocessor;
mod streams;
mod watch;

use anyhow::{Result, ensure};
use futures::future::LocalBoxFuture;
use serde_json::json;

use crate::{Cluster, Namespace, Pod, Workloads};

struct Benchmark {
    /// The controller's crate, or its further binary.
    name: &'static str,
    workloads: Workloads,
    run: for<'a> fn(&'a Cluster, &'a mut Report) -> LocalBoxFuture<'a, ()>,
}

const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "containersource-controller",
        workloads: Workloads::SystemOnly,
        run: |cluster, report| Box::pin(containersource::run(cluster, report)),
    },
    Benchmark {
        name: "nats-trigger-controller",
        workloads: Workloads::All,
        run: |cluster, report| Box::pin(nats_trigger::run(cluster, report)),
    },
    Benchmark {
        name: "consumergroup-controller",
        workloads: Workloads::All,
        run: |cluster, report| Box::pin(consumergroup::run(cluster, report)),
    },
    Benchmark {
        name: "streamprocessor-controller",
        workloads: Workloads::All,
        run: |cluster, report| Box::pin(streams::run(cluster, report)),
    },
    Benchmark {
        name: "streamprocessor-engine",
        workloads: Workloads::All,
        run: |cluster, report| Box::pin(streamprocessor::run(cluster, report)),
    },
    Benchmark {
        name: "functionmesh-controller",
        workloads: Workloads::SystemOnly,
        run: |cluster, report| Box::pin(functionmesh::run(cluster, report)),
    },
];

pub async fn run(only: Option<&str>) -> Result<()> {
    ensure!(!cfg!(debug_assertions), "benchmarks need release builds: run `make bench`");
    let chosen: Vec<_> = BENCHMARKS.iter().filter(|it| only.is_none_or(|only| only == it.name)).collect();
    ensure!(!chosen.is_empty(), "ONLY must be one of {:?}", Vec::from_iter(BENCHMARKS.iter().map(|it| it.name)));

    let mut report = Report::default();
    for benchmark in chosen {
        println!("\n== {}", benchmark.name);
        (benchmark.run)(&Cluster::try_start(benchmark.workloads).await?, &mut report).await;
    }
    ensure!(report.missed.is_empty(), "targets missed: {}", report.missed.join("; "));
    Ok(())
}

/// Prints figures as they are measured. A missed target fails the run at its end.
#[derive(Default)]
pub struct Report {
    missed: Vec<String>,
}

impl Report {
    pub fn figure(&mut self, name: &str, value: f64, unit: &str) {
        println!("{name:<48} {value:>10.2} {unit}");
    }

    pub fn at_most(&mut self, name: &str, value: f64, unit: &str, limit: f64) {
        self.target(name, value, &format!("{unit:<8} at most {limit:.2}"), value <= limit);
    }

    pub fn at_least(&mut self, name: &str, value: f64, unit: &str, limit: f64) {
        self.target(name, value, &format!("{unit:<8} at least {limit:.2}"), value >= limit);
    }

    fn target(&mut self, name: &str, value: f64, target: &str, met: bool) {
        self.figure(name, value, &format!("{target}: {}", if met { "met" } else { "MISSED" }));
        self.missed.extend((!met).then(|| name.to_owned()));
    }
}

/// Starts a pod that is a trivial sink, or makes load for one.
async fn http_end(namespace: &Namespace, name: &str) -> Pod {
    let container = json!({"name": "main", "image": "weir/bench-end", "readinessProbe": {"tcpSocket": {"port": 8080}}});
    let metadata = json!({"name": name, "labels": {"app": name}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}});
    namespace.apply_json(&pod).await;
    namespace.wait_ready("pod", name).await;
    namespace.pod(name)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
