//! The pipeline that all cases share, one case at a time.

use std::time::Duration;

use async_nats::jetstream::{self, stream};
use e2e::{
    Cluster, Json, Kafka, Listener, Namespace, Nats, Received, Reply, Sink, Value,
    controllers::{CONSUMER_GROUP, NATS_TRIGGER, STREAM_PROCESSOR},
    json,
    manifest::object,
};
use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
    sync::{Mutex, MutexGuard, OnceCell},
    time::timeout,
};

/// Users with Kubernetes' roles `edit` and `view` in the namespace, and no other right.
pub(crate) const EDITOR: &str = "--as=editor";
pub(crate) const VIEWER: &str = "--as=viewer";
pub(crate) const GROUP: &str = "ledger";
const DEADLINE: Duration = Duration::from_secs(120);

const OBJECTS: &str = "
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: orders}
spec:
  topic: orders.*
  jetStream: {stream: ORDERS, start: All}
  sink: {ref: {apiVersion: streaming.knative.dev/v1alpha1, kind: Inbound, name: sales}}
---
{apiVersion: streaming.knative.dev/v1alpha1, kind: Inbound, metadata: {name: sales}, spec: {streamName: sales, key: subject}}
---
{apiVersion: streaming.knative.dev/v1alpha1, kind: Stream, metadata: {name: sales}, spec: {partitions: 1}}
---
apiVersion: streaming.knative.dev/v1alpha1
kind: StreamProcessor
metadata: {name: totals}
spec:
  input: [{name: sales}]
  state: {name: totals, parameterName: total}
  container:
    image: weir.invalid/example-total
    securityContext:
      {allowPrivilegeEscalation: false, runAsNonRoot: true, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
---
{apiVersion: streaming.knative.dev/v1alpha1, kind: Stream, metadata: {name: totals}, spec: {partitions: 1}}
---
{apiVersion: v1, kind: Secret, metadata: {name: alice}, stringData: {user: alice, password: alice-secret}}
---
apiVersion: sources.knative.dev/v1
kind: KafkaSource
metadata:
  name: ledger
  annotations: {weir.dev/dead-letter-topic: ledger-dead, weir.dev/stalled-after: PT2S}
spec:
  bootstrapServers: [$SASL]
  topics: [totals]
  consumerGroup: ledger
  initialOffset: earliest
  net:
    sasl:
      enable: true
      user: {secretKeyRef: {name: alice, key: user}}
      password: {secretKeyRef: {name: alice, key: password}}
  sink: {ref: {apiVersion: v1, kind: Service, name: ledger}}
---
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: jobs}
spec:
  topic: jobs.*
  jetStream: {stream: JOBS}
  ordering: key
  deadLetterSubject: dead.jobs
  sink: {ref: {apiVersion: v1, kind: Service, name: worker}}
---
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: pings}
spec:
  topic: pings
  sink: {ref: {apiVersion: v1, kind: Service, name: worker}}
";

pub(crate) struct Pipeline {
    pub(crate) ns: Namespace,
    pub(crate) kafka: Kafka,
    pub(crate) nats: Nats,
    pub(crate) ledger: Sink,
    pub(crate) worker: Sink,
}

pub(crate) async fn pipeline() -> MutexGuard<'static, Pipeline> {
    static PIPELINE: OnceCell<Mutex<Pipeline>> = OnceCell::const_new();
    let pipeline = PIPELINE.get_or_init(async || Mutex::new(Pipeline::start().await)).await.lock().await;
    for sink in [&pipeline.ledger, &pipeline.worker] {
        sink.reply(Reply::status(202));
        sink.take();
    }
    pipeline
}

async fn start_kafka(cluster: &Cluster) -> Kafka {
    let ns = cluster.namespace_named("kafka").await;
    let spec = json!({"selector": {"e2e.weir/kafka": "kafka"}, "ports": [{"port": Listener::Plain as u16}]});
    ns.apply_json(&object("v1", "Service", "my-cluster-kafka-bootstrap", spec)).await;
    let kafka = Kafka::start_with_acls(&ns, &["alice"]).await;
    kafka.create_topic("ledger-dead", 1).await;
    // Only what the KafkaSource itself needs.
    for (operation, resource, name) in [
        ("Read", "Topic", "totals"),
        ("Read", "Group", "ledger*"),
        ("Read", "Topic", "ledger-dead"),
        ("Write", "Topic", "ledger-dead"),
    ] {
        kafka.grant("alice", operation, resource, name).await;
    }
    kafka
}

async fn start_nats(cluster: &Cluster) -> Nats {
    let nats = cluster.namespace_named("nats-io").await.nats("nats", Nats::JETSTREAM).await;
    let streams = jetstream::new(nats.client().await);
    let [limits, queue] = [stream::RetentionPolicy::Limits, stream::RetentionPolicy::WorkQueue];
    for (name, subject, retention) in
        [("ORDERS", "orders.*", limits), ("JOBS", "jobs.*", queue), ("DEAD", "dead.*", limits)]
    {
        let config =
            stream::Config { name: name.into(), subjects: vec![subject.into()], retention, ..Default::default() };
        streams.create_stream(config).await.unwrap();
    }
    nats
}

impl Pipeline {
    async fn start() -> Self {
        let cluster = Cluster::shared().await;
        let ns = cluster.namespace().await.within(DEADLINE);
        let charts = [NATS_TRIGGER.chart, STREAM_PROCESSOR.chart, CONSUMER_GROUP.chart];
        let releases = join_all(charts.map(|chart| cluster.shared_release(chart, json!({}))));
        let (kafka, nats, _) = tokio::join!(start_kafka(&cluster), start_nats(&cluster), releases);
        let (ledger, worker) = tokio::join!(ns.sink("ledger"), ns.sink("worker"));
        for (role, user) in [("edit", "editor"), ("view", "viewer")] {
            ns.kubectl(&["create", "rolebinding", user, "--clusterrole", role, "--user", user]).await;
        }
        ns.restrict_pods().await;
        ns.apply(&OBJECTS.replace("$SASL", &kafka.server(Listener::Sasl))).await;
        for object in [
            "inbound/sales",
            "streamprocessor/totals",
            "kafkasource/ledger",
            "natstrigger/orders",
            "natstrigger/jobs",
            "natstrigger/pings",
        ] {
            let (kind, name) = object.split_once('/').unwrap();
            ns.wait_ready(kind, name).await;
        }
        Self { ns, kafka, nats, ledger, worker }
    }

    /// Publishes a message, and returns its sequence.
    pub(crate) async fn publish(&self, subject: &str, payload: &str) -> u64 {
        let streams = jetstream::new(self.nats.client().await);
        streams.publish(subject.to_owned(), payload.to_owned().into()).await.unwrap().await.unwrap().sequence
    }

    /// Places a first order of `customer`, and waits for its total.
    pub(crate) async fn order(&self, customer: &str, amount: i64) {
        self.publish(&format!("orders.{customer}"), &json!({"amount": amount}).to_string()).await;
        self.ledger.wait_for(has_sum(amount)).await;
    }

    /// The documents that a command prints with `-o json`.
    pub(crate) async fn json(&self, arguments: &[&str]) -> Vec<Value> {
        let output = self.ns.weir(&[arguments, &["-o", "json"]].concat()).await;
        serde_json::Deserializer::from_str(&output).into_iter().map(Result::unwrap).collect()
    }

    /// Runs a command that must fail with exit code 1, and say `text`.
    pub(crate) async fn refused(&self, arguments: &[&str], text: &str) {
        let output = self.ns.weir_command(arguments).output().await.unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && error.contains(text), "{arguments:?}: {}: {error}", output.status);
    }

    /// Starts a command that goes on.
    pub(crate) fn start_command(&self, arguments: &[&str]) -> Running {
        let mut child = self.ns.weir_command(arguments).spawn().unwrap();
        Running { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Starts `tail`, and waits until it can miss nothing.
    pub(crate) async fn tail(&self, arguments: &[&str]) -> Running {
        let mut tail = self.start_command(&[&["tail", EDITOR], arguments].concat());
        let mut notes = BufReader::new(tail.child.stderr.as_mut().unwrap()).lines();
        let note = timeout(DEADLINE, notes.next_line()).await.unwrap().unwrap().unwrap_or_default();
        assert!(note.starts_with("Waiting for new events"), "{note}");
        tail
    }
}

pub(crate) struct Running {
    pub(crate) child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    /// Ends it as Ctrl-C does.
    pub(crate) async fn interrupt(mut self) {
        kill_process(Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap(), Signal::INT).unwrap();
        assert!(self.child.wait().await.unwrap().success());
    }

    /// The next line that contains `text`.
    pub(crate) async fn line(&mut self, text: &str) -> String {
        loop {
            let line = timeout(DEADLINE, self.lines.next_line()).await.unwrap().unwrap();
            let line = line.unwrap_or_else(|| panic!("the output ends without {text:?}"));
            if line.contains(text) {
                return line;
            }
        }
    }
}

/// Matches the total with this sum, whose JSON is inside a string.
pub(crate) fn has_sum(sum: i64) -> impl Fn(&Received) -> bool + Copy {
    move |total| total.text().replace('\\', "").contains(&format!(r#""sum":{sum},"#))
}

/// The value of a printed record's header.
pub(crate) fn header<'a>(record: &'a Value, name: &str) -> &'a str {
    record["headers"].named(name)["value"].text()
}
