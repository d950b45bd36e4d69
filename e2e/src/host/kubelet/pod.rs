//! One pod's life: volumes and network, init containers, containers, and the end of its deletion.

use std::{
    fs,
    future::pending,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Kubelet, container, images, sandbox, status::Status, volumes::Volumes};
use crate::{
    host::network::{GATEWAY, PodNetwork},
    json::Json,
};

const RETRY: Duration = Duration::from_millis(500);
/// How often tokens are checked for renewal when nothing else changes.
const VOLUME_RESYNC: Duration = Duration::from_secs(60);

/// A pod whose containers can start.
pub(super) struct Pod {
    pub(super) kubelet: Kubelet,
    pub(super) object: Value,
    pub(super) network: PodNetwork,
    /// For logs and process ids.
    pub(super) directory: PathBuf,
    /// For what goes with the pod.
    pub(super) scratch: PathBuf,
    pub(super) status: Status,
    pub(super) deletion: Deletion,
}

/// Follows the pod's object, to tell when and how fast it must stop.
#[derive(Clone)]
pub(super) struct Deletion(watch::Receiver<Arc<Value>>);

impl Deletion {
    pub(super) fn has_begun(&self) -> bool {
        self.0.has_changed().is_err() || self.0.borrow()["metadata"]["deletionTimestamp"].is_string()
    }

    pub(super) async fn begun(&self) {
        let _ = self.0.clone().wait_for(|pod| pod["metadata"]["deletionTimestamp"].is_string()).await;
    }

    /// Lasts as long as a container may take to stop. A forced deletion cuts that to a second.
    pub(super) async fn grace_period(&self) {
        let mut updates = self.0.clone();
        let pod = updates.borrow().clone();
        let seconds = pod["metadata"]["deletionGracePeriodSeconds"].as_u64();
        let seconds = seconds.or(pod["spec"]["terminationGracePeriodSeconds"].as_u64()).unwrap_or_default();
        let gone = async { while updates.changed().await.is_ok() {} };
        let _ = timeout(Duration::from_secs(seconds.saturating_sub(1)), gone).await;
        sleep(Duration::from_secs(1)).await;
    }
}

pub(super) async fn run(kubelet: Kubelet, updates: watch::Receiver<Arc<Value>>) {
    let object = updates.borrow().clone();
    let (status, deletion) = (Status::new(&object), Deletion(updates));
    let scratch = kubelet.folder.file("scratch").join(object.uid());
    let life = async {
        let mut volumes = Volumes::default();
        let prepared = tokio::select! {
            biased;
            () = deletion.begun() => None,
            network = prepare(&kubelet, &object, &status, &mut volumes, &scratch) => Some(network),
        };
        if let Some(network) = prepared {
            status.update(|state| state.address = Some(network.address));
            let mut object = Value::clone(&object);
            object["status"] = json!({"podIP": network.address, "hostIP": GATEWAY});
            let directory = kubelet.folder.pod(object.namespace(), object.name());
            let (kubelet, scratch, status, deletion) =
                (kubelet.clone(), scratch.clone(), status.clone(), deletion.clone());
            let pod = Pod { kubelet, object, network, directory, scratch, status, deletion };
            tokio::select! {
                () = run_containers(&pod) => {}
                () = refresh_volumes(&pod, volumes) => {}
            }
        }
        status.update(|state| state.finished = true);
    };
    tokio::join!(life, status.report(&kubelet.api, &object));
    let _ = fs::remove_dir_all(&scratch);

    deletion.begun().await;
    let path = format!("/api/v1/namespaces/{}/pods/{}", object.namespace(), object.name());
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": object["metadata"]["uid"]}});
    while kubelet.api.delete(&path, &options).await.is_err_and(|failure| !matches!(failure.code, 404 | 409)) {
        sleep(RETRY).await;
    }
}

/// Tries until the pod has its volumes and network. A pod with no image to run never gets them, and costs nothing.
async fn prepare(kubelet: &Kubelet, pod: &Value, status: &Status, volumes: &mut Volumes, scratch: &Path) -> PodNetwork {
    let containers = || pod["spec"]["initContainers"].items().iter().chain(pod["spec"]["containers"].items());
    let failures: Vec<_> = containers()
        .filter_map(|spec| Some((spec, images::pull(&kubelet.folder, spec["image"].text()).err()?)))
        .collect();
    for (spec, message) in &failures {
        status.container(spec["name"].text(), |container| container.wait("ErrImagePull", message));
    }
    if failures.len() == containers().count() {
        return pending().await;
    }
    loop {
        match set_up(kubelet, pod, volumes, scratch).await {
            Ok(network) => return network,
            Err(error) => status.update(|state| {
                state.containers.iter_mut().for_each(|it| it.wait("ContainerCreating", &format!("{error:#}")));
            }),
        }
        sleep(RETRY).await;
    }
}

async fn set_up(kubelet: &Kubelet, pod: &Value, volumes: &mut Volumes, scratch: &Path) -> Result<PodNetwork> {
    // An earlier pod of the same name may have left its logs.
    let directory = kubelet.folder.pod(pod.namespace(), pod.name());
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(directory)?;
    fs::create_dir_all(scratch)?;
    volumes.refresh(kubelet, pod, scratch).await?;
    let network = PodNetwork::create().await?;
    sandbox::write_network_files(pod, network.address, scratch)?;
    Ok(network)
}

async fn run_containers(pod: &Pod) {
    let spec = &pod.object["spec"];
    let policy = spec["restartPolicy"].text();
    for init in spec["initContainers"].items() {
        container::run(pod, init, if policy == "Never" { policy } else { "OnFailure" }).await;
        if !pod.status.init_container_succeeded(init["name"].text()) {
            return;
        }
    }
    pod.status.update(|state| state.initialized = true);
    join_all(spec["containers"].items().iter().map(|spec| container::run(pod, spec, policy))).await;
}

/// Never ends. A volume whose source is gone keeps its files, as under a kubelet.
async fn refresh_volumes(pod: &Pod, mut volumes: Volumes) {
    let Kubelet { mut config_maps, mut secrets, .. } = pod.kubelet.clone();
    let (mut object, mut updates) = (pod.object.clone(), pod.deletion.0.clone());
    loop {
        // The downward API shows labels and annotations as they are now.
        object["metadata"] = updates.borrow_and_update()["metadata"].clone();
        let _ = volumes.refresh(&pod.kubelet, &object, &pod.scratch).await;
        tokio::select! {
            Ok(()) = updates.changed() => {}
            () = config_maps.changed() => {}
            () = secrets.changed() => {}
            () = sleep(VOLUME_RESYNC) => {}
        }
    }
}
