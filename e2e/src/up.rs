//! `make up`: a cluster for the user's own commands.

use std::{fs, os::unix::fs::symlink};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::net::UnixStream;

use crate::{Cluster, Workloads, folder::Folder, harness::cluster::KEPT_CLUSTER, tools, workspace};

pub async fn run(bare: bool) -> Result<()> {
    let link = workspace::path(KEPT_CLUSTER);
    let taken = UnixStream::connect(Folder(link.clone()).control_socket()).await.is_ok();
    ensure!(!taken, "a cluster is already up for this checkout: see {}", link.display());
    // A pod cannot fetch its program, because the cluster has no way out.
    tools::BROKERS.iter().chain([&tools::PROMETHEUS]).try_for_each(tools::Tool::fetch)?;

    println!("Starting the cluster");
    let cluster = Cluster::try_start(Workloads::All).await?;
    for chart in workspace::charts().iter().filter(|_| !bare) {
        println!("Installing charts/{chart}");
        cluster.shared_release(chart, json!({})).await;
    }

    let folder = cluster.folder();
    let bin = cluster.plugin_directory()?;
    symlink(tools::KUBECTL.path("kubectl"), bin.join("kubectl"))?;
    symlink(tools::HELM.path("helm"), bin.join("helm"))?;
    let quoted = |path: &std::path::Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    let [kubeconfig, cache, bin] = [cluster.kubeconfig(), &folder.file("cache"), &bin].map(quoted);
    fs::write(
        folder.file("env"),
        format!("export KUBECONFIG={kubeconfig} KUBECACHEDIR={cache} PATH={bin}:\"$PATH\"\n"),
    )?;
    fs::create_dir_all(workspace::path(".local"))?;
    let _ = fs::remove_file(&link);
    symlink(&folder.0, &link)?;

    println!(
        "
The cluster is up until you press Ctrl-C. In another shell:

  . {KEPT_CLUSTER}/env    # puts kubectl, its plugin weir and helm on the path, and points them at it
  kubectl get pods --all-namespaces
  kubectl apply -f examples/containersource.yaml
  kubectl logs --follow deployment/event-display
  kubectl weir status

The logs of the servers, and of pods that are gone, are in {KEPT_CLUSTER}/."
    );
    tokio::signal::ctrl_c().await?;
    Ok(fs::remove_file(link)?)
}
