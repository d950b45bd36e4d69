//! 100 meshes of five components at once, until each mesh reports that all have their StatefulSet and Service.

use std::time::Duration;

use futures::future::join_all;
use kube::api::GroupVersionKind;
use serde_json::{Value, json};

use super::{
    Args, Report,
    convergence::{self, Controller, Cost, create, install_crds, needless_writes, second_cluster, set_status},
    mib, namespace,
    peers::function_mesh,
    watch::all_hold,
};
use crate::{
    Cluster, Json, Namespace,
    controllers::{
        FUNCTION_MESH,
        functionmesh::{ENTRIES, is_complete, mesh},
    },
    manifest::controlled_by,
};

const CHART: &str = FUNCTION_MESH.chart;
const GROUP: &str = "compute.functionmesh.io";
const MESHES: usize = 100;

pub(super) async fn run(cluster: &Cluster, report: &mut Report, args: &Args) {
    let count = args.size(MESHES);
    let release = cluster.shared_release(CHART, json!({})).await;
    let ns = namespace(cluster).await;
    let ours = cost(&ns, &Controller::of(&release).await, count).await;
    let needless = needless_writes(&release, count + count * ENTRIES.len()).await;
    let restarted = release.pods().await.remove(0);
    let peak = ours.peak_mib.max(mib(restarted.usage().peak_rss_bytes));

    let plain = plain_client(&ns, count).await;
    report.at_most("time", ours.seconds, "s", 2.0 * plain.as_secs_f64());
    report.beside("time", "plain client", plain.as_secs_f64());
    report.figure("CPU", ours.cpu_seconds, "s");
    report.figure("memory, idle", ours.idle_mib, "MiB");
    report.at_most("memory, peak", peak, "MiB", 50.0);
    report.figure("writes per mesh", ours.writes as f64 / count as f64, "");
    report.at_most("writes when idle and after a restart", needless as f64, "", 0.0);

    let peer = function_mesh::PEER.measure(args.peers.function_mesh.as_deref(), report, async |folder| {
        let cluster = second_cluster().await;
        let operator = function_mesh::install(&cluster, folder).await;
        cost(&namespace(&cluster).await, &operator, count).await
    });
    if let Some(theirs) = peer.await {
        theirs.report_as(function_mesh::PEER.name, report);
        report.beside("writes per mesh", function_mesh::PEER.name, theirs.writes as f64 / count as f64);
    }
}

async fn cost(ns: &Namespace, controller: &Controller, count: usize) -> Cost {
    controller.cost(ns, timed(ns, count, async |name| _ = create(ns, &mesh(&name)).await)).await
}

/// Makes copies of the objects in `made`, with one write for each and for each status, on a cluster with no controller.
async fn plain_client(made: &Namespace, count: usize) -> Duration {
    let cluster = second_cluster().await;
    let ns = namespace(&cluster).await;
    install_crds(&ns, CHART).await;
    let original = made.get("functionmesh", "mesh-0").await;
    let components = join_all(ENTRIES.map(async |(entry, kind, _)| {
        let (name, kind) = (format!("mesh-0-{entry}"), kind.to_lowercase());
        let mut service = made.get("service", &format!("{name}-{kind}-headless")).await;
        service["status"].take();
        let mut set = made.get("statefulset", &format!("{name}-{kind}")).await;
        set["status"].take();
        [made.get(&kind, &name).await, service, set]
    }))
    .await;
    timed(&ns, count, async |name| {
        let copy = |original: &Value, owner: &Value| {
            let mut copy = json!({"metadata": {"name": original.name(), "labels": original["metadata"]["labels"]}});
            for field in ["apiVersion", "kind", "spec", "status"] {
                copy[field] = original[field].clone();
            }
            let mut copy: Value = copy.to_string().replace("mesh-0", &name).parse().unwrap();
            copy["metadata"]["ownerReferences"] = controlled_by(owner);
            copy
        };
        let mesh = create(&ns, &mesh(&name)).await;
        for [component, children @ ..] in &components {
            let mut wanted = copy(component, &mesh);
            let status = wanted["status"].take();
            let component = create(&ns, &wanted).await;
            for child in children {
                create(&ns, &copy(child, &component)).await;
            }
            set_status(&ns, &component, status).await;
        }
        set_status(&ns, &mesh, original["status"].clone()).await;
    })
    .await
}

/// Runs `make` for every name, and measures until a watch has shown `MeshReady` on every mesh.
async fn timed(ns: &Namespace, count: usize, make: impl AsyncFn(String)) -> Duration {
    let meshes = all_hold(ns, GroupVersionKind::gvk(GROUP, "v1alpha1", "FunctionMesh"), count, is_complete).await;
    convergence::timed(ns, "functionmesh", count, async |number| make(format!("mesh-{number}")).await, meshes).await
}
