//! An Inbound, a processor with state and a KafkaSource in a row.

use std::cell::Cell;

use e2e::{Json, Namespace, Sink, Value, json, manifest::object};
use http::Request;

const STREAMING: &str = "streaming.knative.dev/v1alpha1";
/// Enough for the keys to have leaders on every broker.
const KEYS: usize = 20;

pub(crate) fn stream(name: &str) -> Value {
    object(STREAMING, "Stream", name, json!({}))
}

pub(crate) fn inbound(stream: &str) -> Value {
    object(STREAMING, "Inbound", stream, json!({"streamName": stream, "key": "subject"}))
}

/// It delivers to the Service `sink`.
pub(crate) fn source(topic: &str, server: &str) -> Value {
    let sink = json!({"ref": {"apiVersion": "v1", "kind": "Service", "name": "sink"}});
    let spec = json!({"bootstrapServers": [server], "topics": [topic], "sink": sink});
    object("sources.knative.dev/v1", "KafkaSource", topic, spec)
}

pub(crate) fn kind(object: &Value) -> String {
    object["kind"].text().to_lowercase()
}

/// The first Stream and the Inbound have the name `input`. The state's Stream, the processor and the source have the
/// name `totals`.
pub(crate) struct Pipeline {
    pub(crate) ns: Namespace,
    pub(crate) input: String,
    pub(crate) totals: String,
    sink: Sink,
    rounds: Cell<usize>,
}

impl Pipeline {
    pub(crate) async fn new(ns: &Namespace) -> Self {
        let [input, totals] = ["input", "totals"].map(|name| format!("{}-{name}", ns.name()));
        Self { ns: ns.clone(), input, totals, sink: ns.sink("sink").await, rounds: Cell::new(0) }
    }

    /// The two Streams, the Inbound, the processor and the source.
    pub(crate) fn objects(&self, server: &str) -> [Value; 5] {
        let processor = json!({
            "input": [{"name": self.input}],
            "state": {"name": self.totals, "parameterName": "total"},
            "container": {"image": "weir.invalid/example-total"},
        });
        let processor = object(STREAMING, "StreamProcessor", &self.totals, processor);
        [stream(&self.input), stream(&self.totals), inbound(&self.input), processor, source(&self.totals, server)]
    }

    pub(crate) async fn apply(&self, objects: &[Value]) {
        for object in objects {
            self.ns.apply_json(object).await;
        }
    }

    pub(crate) async fn wait_ready(&self, objects: &[Value]) {
        for object in objects {
            self.ns.wait_ready(&kind(object), object.name()).await;
        }
    }

    /// Adds 1 to the total of each key, and waits until the sink has the new totals.
    pub(crate) async fn round(&self) {
        let round = self.rounds.get() + 1;
        self.rounds.set(round);
        let ids = Vec::from_iter((0..KEYS).map(|key| format!("{round}-{key}")));
        let events = ids.iter().enumerate().map(|(key, id)| event(id, &key.to_string(), json!({"amount": 1})));
        self.post(&Vec::from_iter(events)).await;
        for id in ids {
            let data = self.sink.wait_for(|request| request.header("ce-id") == id).await.json();
            let total: Value = serde_json::from_str(data.text()).unwrap();
            assert_eq!(total, json!({"sum": round, "count": round}), "the total of {id}");
        }
    }

    /// Tries until the Inbound accepts the batch, as a sender would.
    pub(crate) async fn post(&self, events: &[Value]) {
        let server = self.ns.pods(&format!("streaming-inbound={}", self.input)).await.remove(0);
        let accepted = async || {
            let request = Request::post("/").header("content-type", "application/cloudevents-batch+json");
            let answer = server.try_request("http", request.body(json!(events).to_string().into()).unwrap()).await?;
            if answer.status() == 202 { Ok(()) } else { Err(answer.into_body()) }
        };
        self.ns.eventually("the Inbound to accept", accepted).await;
    }
}

pub(crate) fn event(id: &str, key: &str, data: Value) -> Value {
    json!({"specversion": "1.0", "id": id, "source": "/test", "type": "sale", "subject": key, "data": data})
}

/// Waits until a condition is False, and its message has each of `words`, in any case.
pub(crate) async fn wait_false(ns: &Namespace, object: &Value, condition: &str, words: &[&str]) {
    let says = |object: &Value| {
        let condition = object.condition(condition);
        let message = condition["message"].text().to_lowercase();
        condition["status"] == "False" && words.iter().all(|word| message.contains(&word.to_lowercase()))
    };
    ns.wait_for(&kind(object), object.name(), says).await;
}
