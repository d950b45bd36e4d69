//! 500 sources at once, until each has its sink in its status and in its Deployment.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use kube::api::GroupVersionKind;
use serde_json::{Value, json};

use super::{
    Args, CONCURRENCY, Report,
    convergence::{Controller, Cost},
    peers::knative,
    watch::all_hold,
};
use crate::{Chart, Cluster, Json, Namespace, Workloads, api::MERGE_PATCH, metric};

const CHART: &str = "containersource-controller";
const SOURCES: usize = 500;
const IDLE: Duration = Duration::from_secs(20);

pub(super) async fn run(cluster: &Cluster, report: &mut Report, args: &Args) {
    let count = args.size(SOURCES);
    let plain = plain_client(count).await;
    let release = cluster.shared_release(CHART, json!({})).await;
    let user = release.user().await;
    let ours = Figures::measure(cluster, &Controller::of(&release).await, count).await;

    let audit = cluster.audit();
    tokio::time::sleep(IDLE).await;
    release.restart().await;
    tokio::time::sleep(IDLE).await;
    let page = release.pods().await[0].get("metrics", "/metrics").await;
    assert!(metric(&page, "weir_reconciles_total", &[]) >= Some(2.0 * count as f64), "the new leader did not run");
    let needless = audit.writes(&user).iter().filter(|write| write.resource != "leases").count();

    report.at_most("time", ours.cost.seconds, "s", 2.0 * plain.as_secs_f64());
    report.beside("time", "plain client", plain.as_secs_f64());
    report.at_most("CPU", ours.cost.cpu_seconds, "s", 2.87 * count as f64 / SOURCES as f64);
    report.at_most("memory, idle", ours.cost.idle_mib, "MiB", 12.0);
    report.at_most("memory, peak", ours.cost.peak_mib, "MiB", 30.0);
    report.at_most("writes per source", ours.writes, "", 7.0);
    report.at_most("ReplicaSets per source", ours.replica_sets, "", 1.0);
    report.at_most("writes when idle and after a restart", needless as f64, "", 0.0);

    let peer = knative::PEER.measure(args.peers.knative.as_deref(), report, async |folder| {
        let cluster = Cluster::try_start(Workloads::SystemOnly).await.expect("a second cluster starts");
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
        let cost = controller.cost(&ns, timed(&ns, count, async |name| _ = create(&ns, source(&name)).await)).await;
        let per_source = |total: usize| total as f64 / count as f64;
        // The creation of the source counts, as it does among the plain client's four.
        let writes = per_source(cost.writes + count);
        Self { cost, writes, replica_sets: per_source(ns.list("replicaset", "").await.len()) }
    }
}

/// The fewest writes that reach the same state, on a cluster that has the CRDs and no controller or webhook.
async fn plain_client(count: usize) -> Duration {
    let cluster = Cluster::try_start(Workloads::SystemOnly).await.expect("a second cluster starts");
    let ns = namespace_with_sink(&cluster).await;
    for object in Chart::named(CHART).template(CHART, ns.name(), json!({})).await {
        if object["kind"] == "CustomResourceDefinition" {
            ns.apply_json(&object).await;
        }
    }
    timed(&ns, count, async |name| {
        let source = create(&ns, source(&name)).await;
        let owners = json!([{
            "apiVersion": source["apiVersion"], "kind": source["kind"], "name": name, "uid": source["metadata"]["uid"],
            "controller": true, "blockOwnerDeletion": true,
        }]);
        let subject = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": format!("{name}-deployment")});
        let binding = json!({
            "apiVersion": source["apiVersion"], "kind": "SinkBinding",
            "metadata": {"name": format!("{name}-sinkbinding"), "ownerReferences": owners},
            "spec": {"sink": source["spec"]["sink"], "subject": subject},
        });
        create(&ns, binding).await;
        let (labels, mut pod) = (json!({"source": name}), source["spec"]["template"]["spec"].clone());
        pod["containers"][0]["env"] = json!([{"name": "K_SINK", "value": sink_url(&ns)}, {"name": "K_CE_OVERRIDES"}]);
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"name": subject["name"], "ownerReferences": owners},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        });
        create(&ns, deployment).await;
        let path = format!("{}/{name}/status", collection(&ns, &source));
        let status = json!({"status": {"sinkUri": sink_url(&ns)}});
        cluster.api().patch(&path, MERGE_PATCH, &status).await.map_err(|failure| failure.message).unwrap();
    })
    .await
}

pub(super) async fn namespace_with_sink(cluster: &Cluster) -> Namespace {
    let ns = cluster.namespace_named("bench").await.within(Duration::from_secs(300));
    ns.apply("{apiVersion: v1, kind: Service, metadata: {name: sink}, spec: {ports: [{port: 80}]}}").await;
    ns
}

fn sink_url(ns: &Namespace) -> String {
    format!("http://sink.{}.svc.cluster.local", ns.name())
}

pub(super) fn source(name: &str) -> Value {
    json!({
        "apiVersion": "sources.knative.dev/v1", "kind": "ContainerSource", "metadata": {"name": name},
        "spec": {
            "sink": {"ref": {"apiVersion": "v1", "kind": "Service", "name": "sink"}},
            "template": {"spec": {"containers": [{"name": "main", "image": "weir/heartbeat", "args": ["--period=1"]}]}},
        },
    })
}

fn collection(ns: &Namespace, object: &Value) -> String {
    format!("/apis/{}/namespaces/{}/{}s", object["apiVersion"].text(), ns.name(), object["kind"].text().to_lowercase())
}

async fn create(ns: &Namespace, object: Value) -> Value {
    ns.cluster().api().post(&collection(ns, &object), &object).await.map_err(|failure| failure.message).unwrap()
}

/// Runs `make` for every name, and measures until watches have shown the sink everywhere.
async fn timed(ns: &Namespace, count: usize, make: impl AsyncFn(String)) -> Duration {
    let url = sink_url(ns);
    let in_status = |source: &Value| source["status"]["sinkUri"] == url;
    let in_pods = |d: &Value| d["spec"]["template"]["spec"]["containers"][0]["env"].named("K_SINK")["value"] == url;
    let sources =
        all_hold(ns, GroupVersionKind::gvk("sources.knative.dev", "v1", "ContainerSource"), count, in_status).await;
    let deployments = all_hold(ns, GroupVersionKind::gvk("apps", "v1", "Deployment"), count, in_pods).await;
    let started = Instant::now();
    let made = stream::iter(0..count).for_each_concurrent(CONCURRENCY, |number| make(format!("source-{number}")));
    tokio::join!(made, sources, deployments);
    started.elapsed()
}
