//! What the tests share: a namespace, a NATS client, and short ways to say the usual things.

use std::{
    collections::BTreeSet,
    ops::{Deref, Range},
};

use async_nats::{Client, ConnectOptions, HeaderMap};
use bytes::Bytes;
use e2e::{Cluster, Json, Namespace, Nats, Pod, Release, Sink, Value, json, manifest::object, metric};
use tokio::sync::OnceCell;

pub(crate) const CHART: &str = e2e::controllers::NATS_TRIGGER.chart;
pub(crate) const TRIGGER: &str = "natstrigger";
pub(crate) const PASSWORD: &str = "the-controllers-password";
pub(crate) const JETSTREAM: &str = Nats::JETSTREAM;

pub(crate) struct Fixture {
    pub ns: Namespace,
    pub release: Release,
    pub client: Client,
    /// For the triggers of a test that has a server of its own.
    url: Option<String>,
}

impl Deref for Fixture {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.ns
    }
}

/// The server that the shared release has in `NATS_URL`.
pub(crate) async fn shared_nats() -> &'static Nats {
    static NATS: OnceCell<Nats> = OnceCell::const_new();
    NATS.get_or_init(async || {
        let system = Cluster::shared().await.namespace_named(Cluster::SYSTEM_NAMESPACE).await;
        system.nats("nats", &format!("{JETSTREAM}\nauthorization {{ user: weir, password: {PASSWORD} }}")).await
    })
    .await
}

impl Fixture {
    /// On the shared release and its server. Subjects must come from [`Self::subject`].
    pub(crate) async fn new() -> Self {
        let (cluster, nats) = (Cluster::shared().await, shared_nats().await);
        let url = nats.url().replace("://", &format!("://weir:{PASSWORD}@"));
        let values = json!({
            "nats": {"url": url, "allowedSubjects": {"*": [">"]}},
            "rbac": {"secrets": true}, "functionCrd": {"install": true}, "log": {"level": "debug"},
        });
        let release = cluster.shared_release(CHART, values).await;
        let login = ConnectOptions::with_user_and_password("weir".into(), PASSWORD.into());
        Self::on(cluster.namespace().await, release, nats.client_with(login).await)
    }

    /// On the shared release, with a server that the test may stop.
    pub(crate) async fn with_own_server(config: &str) -> (Self, Nats) {
        let fixture = Self::new().await;
        let nats = fixture.nats("nats", config).await;
        (Self { client: nats.client().await, url: Some(nats.url()), ..fixture }, nats)
    }

    pub(crate) fn on(ns: Namespace, release: Release, client: Client) -> Self {
        Self { ns, release, client, url: None }
    }

    pub(crate) fn subject(&self, name: &str) -> String {
        format!("{}.{name}", self.name())
    }

    pub(crate) async fn controller(&self) -> Pod {
        self.release.pods().await.remove(0)
    }

    /// Applies a trigger. Its `topic` is its own name unless given, and is put under the namespace's subjects.
    pub(crate) async fn trigger(&self, name: &str, mut spec: Value) {
        spec["topic"] = self.subject(spec["topic"].as_str().unwrap_or(name)).into();
        if let Some(url) = &self.url {
            spec["connection"]["url"] = url.as_str().into();
        }
        self.apply_json(&trigger(name, spec)).await;
    }

    pub(crate) async fn ready_trigger(&self, name: &str, spec: Value) -> Value {
        self.trigger(name, spec).await;
        self.wait_ready(TRIGGER, name).await
    }

    /// Merges into the spec, and waits until the trigger is ready with it.
    pub(crate) async fn edit(&self, name: &str, spec: Value) -> Value {
        self.patch(TRIGGER, name, json!({"spec": spec})).await;
        self.wait_ready(TRIGGER, name).await
    }

    /// Sets annotations, each named without its `weir.dev/`.
    pub(crate) async fn annotate(&self, name: &str, annotations: &[(&str, &str)]) {
        let annotations = Value::from_iter(annotations.iter().map(|(key, value)| (format!("weir.dev/{key}"), *value)));
        self.patch(TRIGGER, name, json!({"metadata": {"annotations": annotations}})).await;
    }

    pub(crate) async fn remove(&self, name: &str) {
        self.ns.remove(TRIGGER, name).await;
    }

    /// Waits until the trigger is not ready for this reason, and returns the message.
    pub(crate) async fn wait_reason(&self, name: &str, reason: &str) -> String {
        self.wait_not_ready(TRIGGER, name, reason, "").await.condition("Ready")["message"].text().into()
    }

    /// Waits until the trigger is ready with exactly these Functions.
    pub(crate) async fn wait_functions(&self, name: &str, functions: &[&str]) {
        let listed = |it: &Value| it["status"]["functions"] == json!(functions);
        self.wait_for(TRIGGER, name, |it| listed(it) && it.condition("Ready")["status"] == "True").await;
    }

    /// A Function with the label `function=<name>`, and its Service.
    pub(crate) async fn function(&self, name: &str) -> Sink {
        let sink = self.sink(name).await;
        self.apply_json(&function(name)).await;
        sink
    }

    pub(crate) async fn publish(&self, subject: &str, payload: impl Into<Bytes>) {
        self.publish_with(subject, &[], payload).await;
    }

    pub(crate) async fn publish_with(&self, subject: &str, headers: &[(&str, &str)], payload: impl Into<Bytes>) {
        let mut map = HeaderMap::new();
        headers.iter().for_each(|(name, value)| map.append(*name, *value));
        self.client.publish_with_headers(self.subject(subject), map, payload.into()).await.unwrap();
    }

    /// Publishes each number as a message, and returns when the server has them all.
    pub(crate) async fn publish_numbers(&self, subject: &str, numbers: Range<usize>) {
        for number in numbers {
            self.publish(subject, number.to_string()).await;
        }
        self.round_trip().await;
    }

    /// The server answers a request that nobody serves after all that came before it.
    pub(crate) async fn round_trip(&self) {
        let error = self.client.request(self.client.new_inbox(), Bytes::new()).await.unwrap_err();
        assert_eq!(error.kind(), async_nats::RequestErrorKind::NoResponders);
    }

    /// Stores each number in a stream, and waits for the server to confirm it.
    pub(crate) async fn store(&self, subject: &str, numbers: Range<usize>) {
        let requests = numbers.map(|number| self.client.request(self.subject(subject), number.to_string().into()));
        for answer in futures::future::join_all(requests).await {
            let answer: Value = serde_json::from_slice(&answer.unwrap().payload).unwrap();
            assert!(answer["seq"].is_u64(), "{answer}");
        }
    }

    /// Waits until what has been stored is older than any trigger that is made now. A creation time has whole seconds.
    pub(crate) async fn next_second(&self) {
        let second = jiff::Timestamp::now().as_second();
        self.wait_until("the next second", async || jiff::Timestamp::now().as_second() > second).await;
    }

    /// A request to the JetStream API, which must succeed.
    pub(crate) async fn api(&self, endpoint: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.client.request(format!("$JS.API.{endpoint}"), body.into()).await.unwrap();
        let answer: Value = serde_json::from_slice(&answer.payload).unwrap();
        assert!(answer["error"].is_null(), "{endpoint}: {answer}");
        answer
    }

    /// Creates a stream named as the namespace, for all of its subjects.
    pub(crate) async fn stream(&self) -> &str {
        self.stream_with(">", json!({})).await
    }

    /// As [`Self::stream`], for one of the namespace's subjects and with more settings.
    pub(crate) async fn stream_with(&self, subject: &str, mut config: Value) -> &str {
        config["name"] = self.name().into();
        config["subjects"] = json!([self.subject(subject)]);
        self.api(&format!("STREAM.CREATE.{}", self.name()), config).await;
        self.name()
    }

    /// Creates a second stream, for the namespace's subject `dead`, and returns its name.
    pub(crate) async fn dead_letter_stream(&self) -> String {
        let name = format!("{}-dead", self.name());
        self.api(&format!("STREAM.CREATE.{name}"), json!({"name": name, "subjects": [self.subject("dead")]})).await;
        name
    }

    /// The name of the durable of the trigger `t` for this target.
    pub(crate) fn durable(&self, target: &str) -> String {
        format!("weir_{}_t_{target}", self.name())
    }

    pub(crate) async fn delete_durable(&self, target: &str) {
        self.api(&format!("CONSUMER.DELETE.{}.{}", self.name(), self.durable(target)), Value::Null).await;
    }

    /// Waits until the trigger `t` names a gap with this text.
    pub(crate) async fn wait_gap(&self, text: &str) {
        self.wait_for(TRIGGER, "t", |it| it.condition("NoGaps")["message"].text().contains(text)).await;
    }

    /// Waits until the trigger `t` has saved this position, and fails if it names a gap by then.
    pub(crate) async fn wait_saved_without_gap(&self, sequence: u64) {
        let saved =
            self.wait_for(TRIGGER, "t", |it| it["status"]["positions"][0]["sequence"].as_u64() >= Some(sequence));
        assert_eq!(*saved.await.condition("NoGaps"), Value::Null);
    }

    pub(crate) async fn consumers(&self) -> Vec<Value> {
        self.api(&format!("CONSUMER.LIST.{}", self.name()), json!({})).await["consumers"].items().to_vec()
    }

    /// Waits until every consumer of the stream has had everything acknowledged.
    ///
    /// A stream takes a moment to store what was published, so wait for the messages to arrive first.
    pub(crate) async fn wait_acknowledged(&self) {
        self.eventually("acknowledgements", async || {
            let busy =
                self.consumers().await.into_iter().find(|it| it["num_pending"] != 0 || it["num_ack_pending"] != 0);
            busy.map_or(Ok(()), Err)
        })
        .await;
    }

    /// `weir_nats_<name>` of a trigger, summed over the replicas.
    pub(crate) async fn metric(&self, trigger: &str, name: &str, more: &[(&str, &str)]) -> usize {
        let labels = [&[("namespace", self.name()), ("trigger", trigger)], more].concat();
        let mut sum = 0.0;
        for pod in self.release.pods().await {
            sum += metric(&pod.metrics().await, &format!("weir_nats_{name}"), &labels).unwrap_or(0.0);
        }
        sum as usize
    }

    pub(crate) async fn wait_metric(&self, trigger: &str, name: &str, expected: usize) {
        self.eventually(&format!("{name} of {trigger} to be {expected}"), async || {
            let found = self.metric(trigger, name, &[]).await;
            if found == expected { Ok(()) } else { Err(found) }
        })
        .await;
    }

    /// The Events so far that have this reason.
    pub(crate) async fn events(&self, reason: &str) -> Vec<Value> {
        self.list("events", "").await.into_iter().filter(|event| event["reason"] == reason).collect()
    }

    /// Waits until the server has exactly these queue groups of the namespace, each as often as it has members.
    pub(crate) async fn wait_groups(&self, nats: &Nats, expected: &[String]) {
        self.eventually(&format!("the queue groups {expected:?}"), async || {
            let connections = connections(nats).await;
            let subscriptions = connections.iter().flat_map(|it| it["subscriptions_list_detail"].items());
            let groups = subscriptions.map(|it| it["qgroup"].text()).filter(|group| group.starts_with(self.name()));
            let mut groups: Vec<_> = groups.collect();
            groups.sort();
            if groups == expected { Ok(()) } else { Err(format!("{groups:?}")) }
        })
        .await;
    }

    pub(crate) fn group(&self, trigger: &str, function: &str, topic: &str) -> String {
        format!("{}_{trigger}_{function}_{}", self.name(), self.subject(topic))
    }

    /// Waits until the sink has had each of the numbers at least once.
    pub(crate) async fn wait_all(&self, sink: &Sink, all: Range<usize>) {
        self.eventually("every message", async || {
            let seen: BTreeSet<_> = numbers(sink).into_iter().collect();
            let missing: Vec<_> = all.clone().filter(|number| !seen.contains(number)).collect();
            if missing.is_empty() { Ok(()) } else { Err(format!("missing {missing:?}")) }
        })
        .await;
    }
}

/// The controller's connections to a server.
pub(crate) async fn connections(nats: &Nats) -> Vec<Value> {
    let page: Value = serde_json::from_str(&nats.pod().get("monitor", "/connz?subs=detail&auth=true").await).unwrap();
    page["connections"].items().iter().filter(|it| it["name"] == CHART).cloned().collect()
}

pub(crate) fn trigger(name: &str, spec: Value) -> Value {
    object("kubeless.io/v1beta1", "NATSTrigger", name, spec)
}

pub(crate) fn function(name: &str) -> Value {
    json!({
        "apiVersion": "kubeless.io/v1beta1",
        "kind": "Function",
        "metadata": {"name": name, "labels": {"created-by": "kubeless", "function": name}},
        "spec": {"runtime": "python3.7", "handler": "main.run", "function": "def run(event, context): pass"},
    })
}

pub(crate) fn selecting(function: &str) -> Value {
    json!({"matchLabels": {"created-by": "kubeless", "function": function}})
}

pub(crate) fn to(sink: &Sink) -> Value {
    json!({"uri": sink.url()})
}

pub(crate) fn texts(sink: &Sink) -> Vec<String> {
    sink.received().iter().map(|request| request.text().to_owned()).collect()
}

pub(crate) fn numbers(sink: &Sink) -> Vec<usize> {
    texts(sink).iter().map(|text| text.parse().unwrap()).collect()
}

pub(crate) fn sorted(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort();
    numbers
}
