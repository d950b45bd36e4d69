//! Waiting for a condition, and explaining a wait that fails.

use std::{
    fmt::Display,
    fs,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::time::sleep;

use crate::{Cluster, Json, Namespace, folder::tail};

const LOG_LINES: usize = 30;

impl Namespace {
    /// Repeats `attempt` until it succeeds. At the deadline, panics with its last error, and the pods, warnings and
    /// logs of this namespace and of the shared releases.
    pub async fn eventually<T, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        what: &str,
        mut attempt: impl FnMut() -> F,
    ) -> T {
        let started = Instant::now();
        loop {
            let last = match attempt().await {
                Ok(value) => return value,
                Err(last) => last.to_string(),
            };
            if started.elapsed() > self.deadline {
                panic!(
                    "waited {:?} for {what} in {}; last: {last}\n{}",
                    self.deadline,
                    self.name(),
                    self.report().await
                );
            }
            // Quick at first, and light on the API server when the wait is long.
            sleep((started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250))).await;
        }
    }

    /// Waits until the object exists and `holds`, and returns it.
    pub async fn wait_for(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.eventually(&format!("{kind} {name}"), async || {
            let object = self.fetch(kind, name).await.map_err(|failure| failure.message)?;
            if holds(&object) { Ok(object) } else { Err(show(object)) }
        })
        .await
    }

    /// Waits until a condition has `status`, for the object's current generation if it reports one.
    pub async fn wait_condition(&self, kind: &str, name: &str, condition: &str, status: &str) -> Value {
        self.wait_for(kind, name, |object| is_current(object) && object.condition(condition)["status"] == status).await
    }

    pub async fn wait_ready(&self, kind: &str, name: &str) -> Value {
        self.wait_condition(kind, name, "Ready", "True").await
    }

    /// Waits until all of a Deployment's replicas are of its current template, and ready.
    pub async fn wait_rollout(&self, deployment: &str) -> Value {
        self.wait_for("deployment", deployment, |it| {
            let complete = |field| it["spec"]["replicas"] == it["status"][field].as_u64().unwrap_or_default();
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "readyReplicas"].into_iter().all(complete)
        })
        .await
    }

    pub async fn wait_gone(&self, kind: &str, name: &str) {
        self.eventually(&format!("the end of {kind} {name}"), async || match self.fetch(kind, name).await {
            Err(failure) if failure.code == 404 => Ok(()),
            Err(failure) => Err(failure.message),
            Ok(object) => Err(show(object)),
        })
        .await;
    }

    async fn report(&self) -> String {
        let mut report = String::new();
        let mut namespaces = vec![self.name(), Cluster::SYSTEM_NAMESPACE];
        namespaces.dedup();
        for namespace in namespaces {
            let list = async |rest| self.cluster().api().get(&format!("/api/v1/namespaces/{namespace}/{rest}")).await;
            for event in list("events?fieldSelector=type=Warning").await.unwrap_or_default()["items"].items() {
                let (about, message) = (event["involvedObject"]["name"].text(), event["message"].text());
                report += &format!("--- warning about {namespace}/{about}: {message}\n");
            }
            for pod in list("pods").await.unwrap_or_default()["items"].items() {
                let states =
                    Value::from_iter(pod["status"]["containerStatuses"].items().iter().map(|it| it["state"].clone()));
                report += &format!("--- pod {namespace}/{}: {} {states}\n", pod.name(), pod["status"]["phase"].text());
                let files = fs::read_dir(self.cluster().folder().pod(namespace, pod.name())).into_iter().flatten();
                for log in
                    files.flatten().map(|file| file.path()).filter(|path| path.extension() == Some("log".as_ref()))
                {
                    report += &format!("{}\n", tail(&log, LOG_LINES));
                }
            }
        }
        report
    }
}

fn is_current(object: &Value) -> bool {
    let observed = &object["status"]["observedGeneration"];
    observed.is_null() || *observed == object["metadata"]["generation"]
}

fn show(mut object: Value) -> String {
    object["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
    format!("{object:#}")
}
