//! A team: a namespace, and a user who may write Weir's kinds there and nothing else.

use std::{fs, time::Duration};

use e2e::{Cluster, Kafka, Listener, Namespace, Release, Value, json, manifest::object, merged};
use tokio::sync::OnceCell;

pub(crate) const KAFKA_CHART: &str = e2e::controllers::CONSUMER_GROUP.chart;
pub(crate) const SOURCE: &str = "kafkasource";

const GROUPS: [&str; 4] =
    ["sources.knative.dev", "internal.kafka.eventing.knative.dev", "kubeless.io", "streaming.knative.dev"];

pub(crate) struct Team {
    pub(crate) ns: Namespace,
    user: String,
}

impl Team {
    pub(crate) async fn new(cluster: &Cluster) -> Self {
        let ns = cluster.namespace().await.within(Duration::from_secs(120));
        let team = Self { user: format!("developer-of-{}", ns.name()), ns };
        team.grant("kinds", json!({"apiGroups": GROUPS, "resources": ["*"], "verbs": ["*"]})).await;
        team
    }

    /// Gives the user a further `rule` in the namespace.
    pub(crate) async fn grant(&self, name: &str, rule: Value) {
        let of = |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
        self.ns.apply_json(&merged(of("Role"), json!({"rules": [rule]}))).await;
        let binding =
            json!({"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "User", "name": self.user}]});
        self.ns.apply_json(&merged(of("RoleBinding"), binding)).await;
    }

    pub(crate) async fn try_apply(&self, object: &Value) -> Result<String, String> {
        apply_as(&self.ns, &self.user, object).await
    }

    /// Applies as the user, as soon as the API server has taken up the user's rights.
    pub(crate) async fn apply(&self, object: &Value) {
        self.ns.eventually("the object to be admitted", || self.try_apply(object)).await;
    }

    /// Waits until the API server refuses `object` with `text`. A new policy takes a moment.
    pub(crate) async fn refused(&self, object: &Value, text: &str) {
        let file = written(object);
        refused(
            &self.ns,
            &self.user,
            &["apply", "--dry-run=server", "--filename", file.path().to_str().unwrap()],
            text,
        )
        .await;
    }
}

pub(crate) fn written(object: &Value) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, object.to_string()).unwrap();
    file
}

/// `kubectl apply` as `user`.
pub(crate) async fn apply_as(ns: &Namespace, user: &str, object: &Value) -> Result<String, String> {
    ns.try_kubectl(&["--as", user, "apply", "--filename", written(object).path().to_str().unwrap()]).await
}

/// Waits until `kubectl` with these `arguments` fails for `user`, with `text`.
pub(crate) async fn refused(ns: &Namespace, user: &str, arguments: &[&str], text: &str) {
    let is_refused = async || match ns.try_kubectl(&[&["--as", user], arguments].concat()).await {
        Err(refusal) if refusal.contains(text) => Ok(()),
        Ok(other) | Err(other) => Err(other),
    };
    ns.eventually(&format!("a refusal with {text:?}"), is_refused).await;
}

/// `chart` on the shared cluster, with its default values.
pub(crate) async fn release(chart: &str) -> Release {
    Cluster::shared().await.shared_release(chart, json!({})).await
}

/// A broker without authentication on its plain listener, at the stream chart's default address.
pub(crate) async fn broker() -> &'static Kafka {
    static KAFKA: OnceCell<Kafka> = OnceCell::const_new();
    let start = async || {
        let ns = Cluster::shared().await.namespace_named("kafka").await;
        let spec = json!({"selector": {"e2e.weir/kafka": "kafka"}, "ports": [{"port": Listener::Plain as u16}]});
        ns.apply_json(&object("v1", "Service", "my-cluster-kafka-bootstrap", spec)).await;
        Kafka::start(&ns).await
    };
    KAFKA.get_or_init(start).await
}

/// A KafkaSource that sends all of `topic` to the Service `sink`, with `change` merged over it.
pub(crate) fn source(name: &str, server: &str, topic: &str, change: Value) -> Value {
    let sink = json!({"ref": {"apiVersion": "v1", "kind": "Service", "name": "sink"}});
    let spec = json!({"bootstrapServers": [server], "topics": [topic], "initialOffset": "earliest", "sink": sink});
    merged(object("sources.knative.dev/v1", "KafkaSource", name, spec), change)
}
