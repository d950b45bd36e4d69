//! Apache Pulsar in standalone mode, as `examples/functionmesh-pulsar.yaml` runs it, and its command-line clients.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{Namespace, tools, workspace};

/// A JVM is slow to start on a machine that is busy with others.
const DEADLINE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Pulsar {
    namespace: Namespace,
}

impl Pulsar {
    /// The image of the broker, the clients, and the Java and Python instances.
    pub const IMAGE: &str = "apachepulsar/pulsar:4.0.6";

    /// Starts the broker behind the Service `pulsar`, and makes the ConfigMap `pulsar` that leads to it.
    pub async fn start(namespace: &Namespace) -> Self {
        for tool in [tools::JAVA, tools::PULSAR, tools::PYTHON, tools::PULSAR_PYTHON] {
            tool.fetch().unwrap_or_else(|error| panic!("{error:#}"));
        }
        let pulsar = Self { namespace: namespace.within(DEADLINE) };
        namespace.apply(&workspace::read("examples/functionmesh-pulsar.yaml")).await;
        pulsar.namespace.wait_rollout("pulsar").await;
        pulsar
    }

    /// The same namespace, with a deadline that suits JVMs.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The answer of the admin API to a GET below `/admin/v2/`, or null if there is no such thing.
    pub async fn admin(&self, path: &str) -> Value {
        let broker = self.namespace.pods("app=pulsar").await.remove(0);
        let answer = broker.try_get("http", &format!("/admin/v2/{path}")).await.expect("the broker answers");
        if answer.status().is_success() { answer.body().parse().expect("it is JSON") } else { Value::Null }
    }

    /// The subscriptions of a topic in `public/default`, by name, with their statistics.
    pub async fn subscriptions(&self, topic: &str) -> Value {
        self.admin(&format!("persistent/public/default/{topic}/stats")).await["subscriptions"].take()
    }

    /// Sends strings, in order. None may hold a comma.
    pub async fn produce(&self, topic: &str, messages: &[&str]) {
        let command = ["pulsar-client", "--url", "pulsar://pulsar:6650", "produce", topic];
        // Once a topic has messages without a schema, Pulsar refuses a consumer of strings.
        self.run(&[&command[..], &["--value-schema", "string", "-m", &messages.join(",")]].concat(), None).await;
    }

    /// Waits for a topic's first messages.
    pub async fn consume(&self, topic: &str, count: usize) -> Vec<String> {
        let (count, subscription) = (count.to_string(), format!("test-{}", fastrand::u32(..)));
        let command = ["pulsar-client", "--url", "pulsar://pulsar:6650", "consume", topic];
        let options = ["-n", &count, "-s", &subscription, "-p", "Earliest", "-m", "NonDurable"];
        let log = self.run(&[&command[..], &options].concat(), None).await;
        log.lines().filter_map(|line| Some(line.split_once(", content:")?.1.to_owned())).collect()
    }

    /// Runs a command of the image to its end, and returns its output. The keys of the ConfigMap `files` are in `/files`.
    pub async fn run(&self, command: &[&str], files: Option<&str>) -> String {
        let volume = json!({"name": "files", "configMap": {"name": files.unwrap_or("pulsar")}});
        let container = json!({
            "name": "client",
            "image": Self::IMAGE,
            "command": command,
            "volumeMounts": [{"name": "files", "mountPath": "/files"}],
        });
        let ended = self.namespace.try_run_pod(json!({"containers": [container], "volumes": [volume]})).await;
        ended.unwrap_or_else(|logs| panic!("{command:?}: {logs}"))
    }
}
