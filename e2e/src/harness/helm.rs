//! Charts and their releases.

use std::path::PathBuf;

use serde_json::Value;
use tokio::process::Command;

use super::{cluster::output, namespace::selector, objects};
use crate::{Json, Namespace, Pod, tools::HELM, workspace};

#[derive(Clone)]
pub struct Chart(PathBuf);

impl Chart {
    /// `charts/<name>`, or the chart at an absolute path.
    pub fn named(name: &str) -> Self {
        Self(workspace::path("charts").join(name))
    }

    /// The objects that `helm template` renders, which needs no cluster.
    pub async fn template(&self, release: &str, namespace: &str, values: Value) -> Vec<Value> {
        self.try_template(release, namespace, values).await.unwrap_or_else(|error| panic!("helm template: {error}"))
    }

    /// The error is Helm's, such as a refusal by the values schema.
    pub async fn try_template(&self, release: &str, namespace: &str, values: Value) -> Result<Vec<Value>, String> {
        HELM.fetch().map_err(|error| format!("{error:#}"))?;
        let mut helm = Command::new(HELM.path("helm"));
        helm.args(["template", release]).arg(&self.0).args(["--namespace", namespace, "--values", "-"]);
        Ok(objects::parse(&output(&mut helm, &values.to_string()).await?))
    }
}

#[derive(Clone)]
pub struct Release {
    chart: Chart,
    namespace: Namespace,
    name: String,
}

impl Release {
    /// A handle to a release that need not be installed yet.
    pub fn new(chart: Chart, namespace: Namespace, name: &str) -> Self {
        Self { chart, namespace, name: name.into() }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// Installs or upgrades with exactly these values, and waits until the release runs.
    pub async fn upgrade(&self, values: Value) {
        self.try_upgrade(values).await.unwrap_or_else(|error| panic!("helm upgrade --install {}: {error}", self.name));
        self.wait().await;
    }

    /// Does not wait. The error is Helm's.
    pub async fn try_upgrade(&self, values: Value) -> Result<(), String> {
        self.try_upgrade_with(values, &[]).await
    }

    /// As [`Self::try_upgrade`], with `more` flags.
    pub async fn try_upgrade_with(&self, values: Value, more: &[&str]) -> Result<(), String> {
        // The API server validates, so Helm need not spend seconds on parsing its OpenAPI document.
        let flags = ["--install", "--reset-values", "--disable-openapi-validation", "--values", "-"];
        output(self.helm("upgrade").arg(&self.chart.0).args(flags).args(more), &values.to_string()).await.map(drop)
    }

    /// Goes back to the previous revision, and waits until it runs.
    pub async fn rollback(&self) {
        output(&mut self.helm("rollback"), "").await.unwrap_or_else(|error| panic!("helm rollback: {error}"));
        self.wait().await;
    }

    pub async fn uninstall(&self) {
        output(&mut self.helm("uninstall"), "").await.unwrap_or_else(|error| panic!("helm uninstall: {error}"));
    }

    /// The pods of the release's Deployments, once they have rolled out.
    pub async fn pods(&self) -> Vec<Pod> {
        let mut pods = Vec::new();
        for deployment in self.objects("deployments").await {
            pods.extend(self.namespace.pods_of(deployment.name()).await);
        }
        pods
    }

    /// The name that the release's service account has in the audit log.
    pub async fn user(&self) -> String {
        let deployments = self.objects("deployments").await;
        let pod = &deployments.first().expect("the release has a Deployment")["spec"]["template"]["spec"];
        self.namespace.user(pod["serviceAccountName"].as_str().unwrap_or("default"))
    }

    /// Upgrades to no replicas and otherwise default values, and waits until the pods are gone.
    pub async fn stop(&self) {
        let pods = self.pods().await;
        self.upgrade(serde_json::json!({"replicas": 0})).await;
        for pod in pods {
            self.namespace.wait_gone("pod", pod.name()).await;
        }
    }

    /// Deletes the release's pods, and waits until they are gone and new ones run.
    pub async fn restart(&self) {
        let pods = self.pods().await;
        for pod in &pods {
            self.namespace.delete("pod", pod.name()).await;
        }
        for pod in &pods {
            self.namespace.wait_gone("pod", pod.name()).await;
        }
        // A Deployment's status may still be that of the old pods.
        let replaced = async || {
            let new = self.pods().await;
            if new.len() >= pods.len() { Ok(new) } else { Err("too few pods") }
        };
        for pod in self.namespace.eventually("new pods", replaced).await {
            self.namespace.wait_ready("pod", pod.name()).await;
        }
        self.wait().await;
    }

    /// Waits until the Deployments have rolled out, and the Services lead to their pods.
    pub async fn wait(&self) {
        self.pods().await;
        for service in self.objects("services").await {
            self.namespace.eventually(&format!("the Service {}", service.name()), || self.check_routes(&service)).await;
        }
    }

    /// A pod is ready a moment before it is an endpoint, and that a moment before the Service takes connections. A
    /// webhook that may be ignored would be skipped in silence until then.
    async fn check_routes(&self, service: &Value) -> Result<(), String> {
        let slices = format!("kubernetes.io/service-name={}", service.name());
        let slices = self.namespace.list("endpointslices", &slices).await;
        let is_endpoint = |pod: &Value| {
            let mut endpoints = slices.iter().flat_map(|slice| slice["endpoints"].items());
            endpoints.any(|it| it["targetRef"]["name"] == pod.name() && it["conditions"]["ready"] == true)
        };
        let mut pods = self.namespace.list("pods", &selector(&service["spec"]["selector"])).await;
        pods.retain(|pod| pod.condition("Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null());
        if let Some(pod) = pods.iter().find(|pod| !is_endpoint(pod)) {
            return Err(format!("{} is no ready endpoint", pod.name()));
        }
        if !pods.is_empty() {
            let port = service["spec"]["ports"][0]["port"].as_u64().expect("the Service has a port") as u16;
            let address = self.namespace.service_address(service.name(), port).await;
            self.namespace.cluster().connect(address).await.map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    async fn objects(&self, kind: &str) -> Vec<Value> {
        let mut objects = self.namespace.list(kind, "").await;
        objects.retain(|object| object["metadata"]["annotations"]["meta.helm.sh/release-name"] == self.name);
        objects
    }

    fn helm(&self, verb: &str) -> Command {
        let mut helm = self.namespace.cluster().command(HELM.path("helm"));
        helm.args([verb, &self.name, "--namespace", self.namespace.name()]);
        helm
    }
}
