//! NATSTriggers on JetStream, in one replica. An event's subject is `<stream>.<key>`.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Broker, Input, Mode, Settings};
use crate::{Json, Namespace, Nats, Pod, bench::nats_trigger::trigger};

const TRIGGER: &str = "natstrigger";
/// The server drops what exceeds the queue before a stream, so the loader waits after so many messages.
const LOAD_STEP: usize = 4000;

pub(super) struct JetStream {
    namespace: Namespace,
    client: async_nats::Client,
    controller: Pod,
}

impl JetStream {
    pub(super) async fn new(namespace: &Namespace) -> Self {
        let server = namespace.nats("nats", Nats::JETSTREAM).await;
        let values = json!({"nats": {"url": server.pod().address("client").await.to_string()}});
        let release = namespace.cluster().shared_release("nats-trigger-controller", values).await;
        let (client, controller) = (server.client().await, release.pods().await.remove(0));
        Self { namespace: namespace.within(Duration::from_secs(60)), client, controller }
    }

    async fn request(&self, subject: String, payload: Vec<u8>) -> Value {
        let answer = self.client.request(subject, payload.into()).await.unwrap();
        let answer: Value = serde_json::from_slice(&answer.payload).unwrap();
        assert!(answer["error"].is_null(), "JetStream answered {answer}");
        answer
    }
}

impl Broker for JetStream {
    const HEADERS: &[(&str, &str)] = &[
        ("content-type", "application/json"),
        ("ce-specversion", "1.0"),
        ("ce-type", "dev.weir.nats.message"),
        ("ce-source", "/apis/kubeless.io/v1beta1/namespaces/bench/natstriggers/run-10"),
        ("ce-time", "2025-01-01T00:00:00.123456789Z"),
        ("ce-id", "uniform:100000:1735689600123456789"),
        ("ce-subject", "uniform.1000"),
    ];
    /// The server also handles an acknowledgement for each message, on the same processors.
    const BATCH_TARGET: Option<f64> = None;

    async fn load(&self, input: &Input) {
        let name = input.name;
        let stream = json!({"name": name, "subjects": [format!("{name}.*")]});
        self.request(format!("$JS.API.STREAM.CREATE.{name}"), stream.to_string().into()).await;
        for (sequence, (key, payload)) in (1..).zip(input.generate()) {
            let subject = format!("{name}.{key}");
            if sequence % LOAD_STEP == 0 || sequence == input.events {
                assert_eq!(self.request(subject, payload).await["seq"], sequence, "the stream has every message");
            } else {
                self.client.publish(subject, payload.into()).await.unwrap();
            }
        }
    }

    async fn start(&self, name: &str, input: &Input, Settings { in_flight, mode }: Settings, sink: Value) {
        let jet_stream = json!({"stream": input.name, "start": "All", "deletionPolicy": "Delete"});
        let mut spec = json!({"topic": format!("{}.*", input.name), "sink": sink, "concurrency": in_flight, "jetStream": jet_stream});
        match mode {
            Mode::Unordered => {}
            Mode::KeyOrder => spec["ordering"] = "key".into(),
            Mode::Batches(size) => spec["batchSize"] = size.into(),
        }
        self.namespace.apply_json(&trigger(name, spec)).await;
    }

    async fn delete_all(&self) {
        for trigger in self.namespace.list(TRIGGER, "").await {
            self.namespace.delete(TRIGGER, trigger.name()).await;
        }
    }

    async fn wait_deleted(&self) {
        self.namespace
            .wait_until("the triggers to go", async || self.namespace.list(TRIGGER, "").await.is_empty())
            .await;
    }

    fn pod(&self) -> Pod {
        self.controller.clone()
    }

    fn kafka_server(&self) -> Option<&str> {
        None
    }
}
