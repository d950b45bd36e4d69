//! 500 sources at once, until each has its sink in its status and in its Deployment.

use std::time::Duration;

use futures::future::join;
use kube::api::GroupVersionKind;
use serde_json::{Value, json};

use super::{
    Args, Report,
    convergence::{self, Controller, Cost, create, install_crds, needless_writes, second_cluster, set_status},
    peers::knative,
    watch::all_hold,
};
use crate::{
    Cluster, Json, Namespace,
    controllers::{CONTAINER_SOURCE, containersource::source},
    manifest::controlled_by,
};

const CHART: &str = CONTAINER_SOURCE.chart;
const SOURCES: usize = 500;

pub(super) async fn run(cluster: &Cluster, report: &mut Report, args: &Args) {
    let count = args.size(SOURCES);
    let plain = plain_client(count).await;
    let release = cluster.shared_release(CHART, json!({})).await;

    let ours = Figures::measure(cluster, &Controller::of(&release).await, count).await;
    // A pass for each source, and one for its SinkBinding.
    let needless = needless_writes(&release, 2 * count).await;

    report.at_most("time", ours.cost.seconds, "s", 2.0 * plain.as_secs_f64());
    report.beside("time", "plain client", plain.as_secs_f64());
    report.at_most("CPU", ours.cost.cpu_seconds, "s", 2.87 * count as f64 / SOURCES as f64);
    report.figure("memory, idle", ours.cost.idle_mib, "MiB");
    report.at_most("memory, peak", ours.cost.peak_mib, "MiB", 30.0);
    report.figure("writes per source", ours.writes, "");
    report.at_most("ReplicaSets per source", ours.replica_sets, "", 1.0);
    report.at_most("writes when idle and after a restart", needless as f64, "", 0.0);

    let peer = knative::PEER.measure(args.peers.knative.as_deref(), report, async |folder| {
        let cluster = second_cluster().await;
        Figures::measure(&cluster, &knative::install(&cluster, folder).await, count).await
    });
    if let Some(theirs) = peer.await {
        theirs.cost.report_as(knative::PEER.name, report);
        report.beside("writes per source", knative::PEER.name, theirs.writes);
        report.beside("ReplicaSets per source", knative::PEER.name, theirs.replica_sets);
    }
}

/// The counts are for each source.
struct Figures {
    cost: Cost,
    writes: f64,
    replica_sets: f64,
}

impl Figures {
    async fn measure(cluster: &Cluster, controller: &Controller, count: usize) -> Self {
        let ns = namespace_with_sink(cluster).await;
        let cost = controller.cost(&ns, timed(&ns, count, async |name| _ = create(&ns, &source(&name)).await)).await;
        let per_source = |total: usize| total as f64 / count as f64;
        // The creation of the source counts, as it does among the plain client's four.
        let writes = per_source(cost.writes + count);
        Self { cost, writes, replica_sets: per_source(ns.list("replicaset", "").await.len()) }
    }
}

/// The fewest writes that reach the same state, on a cluster that has the CRDs and no controller or webhook.
async fn plain_client(count: usize) -> Duration {
    let cluster = second_cluster().await;
    let ns = namespace_with_sink(&cluster).await;
    install_crds(&ns, CHART).await;
    timed(&ns, count, async |name| {
        let source = create(&ns, &source(&name)).await;
        let owners = controlled_by(&source);
        let subject = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": format!("{name}-deployment")});
        let binding = json!({
            "apiVersion": source["apiVersion"], "kind": "SinkBinding",
            "metadata": {"name": format!("{name}-sinkbinding"), "ownerReferences": owners},
            "spec": {"sink": source["spec"]["sink"], "subject": subject},
        });
        create(&ns, &binding).await;
        let (labels, mut pod) = (json!({"source": name}), source["spec"]["template"]["spec"].clone());
        pod["containers"][0]["env"] = json!([{"name": "K_SINK", "value": sink_url(&ns)}, {"name": "K_CE_OVERRIDES"}]);
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"name": subject["name"], "ownerReferences": owners},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        });
        create(&ns, &deployment).await;
        set_status(&ns, &source, json!({"sinkUri": sink_url(&ns)})).await;
    })
    .await
}

pub(super) async fn namespace_with_sink(cluster: &Cluster) -> Namespace {
    let ns = super::namespace(cluster).await;
    ns.apply("{apiVersion: v1, kind: Service, metadata: {name: sink}, spec: {ports: [{port: 80}]}}").await;
    ns
}

fn sink_url(ns: &Namespace) -> String {
    format!("http://sink.{}.svc.cluster.local", ns.name())
}

/// Runs `make` for every name, and measures until watches have shown the sink everywhere.
async fn timed(ns: &Namespace, count: usize, make: impl AsyncFn(String)) -> Duration {
    let url = sink_url(ns);
    let in_status = |source: &Value| source["status"]["sinkUri"] == url;
    let in_pods = |d: &Value| d["spec"]["template"]["spec"]["containers"][0]["env"].named("K_SINK")["value"] == url;
    let sources =
        all_hold(ns, GroupVersionKind::gvk("sources.knative.dev", "v1", "ContainerSource"), count, in_status).await;
    let deployments = all_hold(ns, GroupVersionKind::gvk("apps", "v1", "Deployment"), count, in_pods).await;
    let make = async |number| make(format!("source-{number}")).await;
    convergence::timed(ns, "containersource", count, make, join(sources, deployments)).await
}
