//! A test's namespace. Its objects are in `objects`, and waiting for them in `wait`.

use std::{net::SocketAddr, sync::Arc, thread, time::Duration};

use serde_json::{Value, json};

use super::{BACKGROUND, cluster::output};
use crate::{Chart, Cluster, Json, Nats, Pod, Release, Sink, manifest::object, tools::KUBECTL};

/// Long enough for a machine that is busy with other tests. It costs nothing when the wait succeeds.
const DEADLINE: Duration = Duration::from_secs(60);

/// A handle to a namespace. Its methods also reach cluster-scoped objects.
#[derive(Clone)]
pub struct Namespace {
    inner: Arc<Inner>,
    pub(super) deadline: Duration,
}

struct Inner {
    cluster: Cluster,
    name: String,
    temporary: bool,
}

impl Drop for Inner {
    fn drop(&mut self) {
        if self.temporary && !thread::panicking() {
            // Its pods would take processor time from the tests that follow.
            let (api, path) = (self.cluster.api().clone(), format!("/api/v1/namespaces/{}", self.name));
            BACKGROUND.spawn(async move { api.delete(&path, &Value::Null).await });
        }
    }
}

impl Namespace {
    pub(super) async fn fresh(cluster: &Cluster) -> Self {
        let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(6).collect();
        Self::ensure(cluster, format!("test-{suffix}"), true).await
    }

    pub(super) async fn named(cluster: &Cluster, name: &str) -> Self {
        Self::ensure(cluster, name.into(), false).await
    }

    async fn ensure(cluster: &Cluster, name: String, temporary: bool) -> Self {
        match cluster.api().post("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await {
            Err(failure) if failure.code != 409 => panic!("cannot create the namespace {name}: {failure}"),
            _ => {}
        }
        let namespace =
            Self { inner: Arc::new(Inner { cluster: cluster.clone(), name, temporary }), deadline: DEADLINE };
        // No pod is admitted before this.
        namespace.wait_for("serviceaccount", "default", |_| true).await;
        namespace
    }

    pub fn name(&self) -> &str {
        &self.inner.name
    }

    pub fn cluster(&self) -> &Cluster {
        &self.inner.cluster
    }

    /// The same namespace, with another deadline for its waits.
    pub fn within(&self, deadline: Duration) -> Self {
        Self { inner: self.inner.clone(), deadline }
    }

    /// The name that a ServiceAccount of this namespace has in RBAC and in the audit log.
    pub fn user(&self, account: &str) -> String {
        format!("system:serviceaccount:{}:{account}", self.name())
    }

    /// From now on, only pods that meet the Pod Security level `restricted` are admitted.
    pub async fn restrict_pods(&self) {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        self.patch("namespace", self.name(), json!({"metadata": {"labels": labels}})).await;
    }

    /// Runs a pod once, to its end. Returns its logs, as the error if it failed.
    pub async fn try_run_pod(&self, mut spec: Value) -> Result<String, String> {
        let name = format!("run-{:x}", fastrand::u32(..));
        spec["restartPolicy"] = json!("Never");
        self.apply_json(&object("v1", "Pod", &name, spec)).await;
        let has_ended = |pod: &Value| matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed");
        let ended = self.wait_for("pod", &name, has_ended).await;
        self.delete("pod", &name).await;
        let logs = self.pod(&name).logs();
        if ended["status"]["phase"] == "Succeeded" { Ok(logs) } else { Err(logs) }
    }

    /// Installs `charts/<chart>` here as `release`, and waits until it runs.
    pub async fn install(&self, release: &str, chart: &str, values: Value) -> Release {
        let release = Release::new(Chart::named(chart), self.clone(), release);
        release.upgrade(values).await;
        release
    }

    /// Publishes a new HTTP sink as the Service `name`, on port 80.
    pub async fn sink(&self, name: &str) -> Sink {
        Sink::start(self, name).await
    }

    /// Starts a NATS server behind the Service `name`. See [`Nats::start`] for `config`.
    pub async fn nats(&self, name: &str, config: &str) -> Nats {
        let nats = Nats::new(self, name).await;
        nats.start(config).await;
        nats
    }

    pub fn pod(&self, name: &str) -> Pod {
        Pod::new(self, name)
    }

    /// The pods that match a label selector and are not being deleted.
    pub async fn pods(&self, selector: &str) -> Vec<Pod> {
        let pods = self.list("pods", selector).await;
        pods.iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .map(|pod| self.pod(pod.name()))
            .collect()
    }

    /// The pods of a Deployment, once it has rolled out.
    pub async fn pods_of(&self, deployment: &str) -> Vec<Pod> {
        let deployment = self.wait_rollout(deployment).await;
        self.pods(&selector(&deployment["spec"]["selector"]["matchLabels"])).await
    }

    /// A Service's address inside the cluster, for [`Cluster::connect`] and [`Cluster::forward`].
    pub async fn service_address(&self, service: &str, port: u16) -> SocketAddr {
        let service = self.get("service", service).await;
        SocketAddr::new(service["spec"]["clusterIP"].text().parse().expect("the Service has a cluster IP"), port)
    }

    /// Runs `kubectl` in this namespace and the repository's root, and returns its output.
    pub async fn kubectl(&self, arguments: &[&str]) -> String {
        self.try_kubectl(arguments).await.unwrap_or_else(|error| panic!("kubectl {arguments:?}: {error}"))
    }

    pub async fn try_kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        let mut kubectl = self.cluster().command(KUBECTL.path("kubectl"));
        output(kubectl.args(["--namespace", self.name()]).args(arguments), "").await
    }
}

/// The label selector for all of these labels.
pub(super) fn selector(labels: &Value) -> String {
    Vec::from_iter(labels.strings().map(|(key, value)| format!("{key}={value}"))).join(",")
}
