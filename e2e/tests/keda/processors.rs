//! StreamProcessors.

use std::{collections::BTreeSet, time::Duration};

use e2e::{
    Json, Kafka, Listener, Namespace, Value,
    controllers::STREAM_PROCESSOR,
    json,
    manifest::{config_map, object},
};
use kafka::rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    producer::{FutureProducer, FutureRecord},
};

use crate::fixture::*;

const PROCESSOR: &str = "streamprocessor";

/// Passes an event on after a while. It fails for the type `bad`, and for `later` it sets a timer instead.
const FUNCTION: &str = r#"
import json, os, signal, time
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer

class Function(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        bundle = json.loads(self.rfile.read(int(self.headers["content-length"])))
        event = bundle.get("in") or {**bundle["@timer"], "id": "fired"}
        time.sleep(0.2)
        answer = {"@timers": {"wake": "PT90S"}} if event["type"] == "later" else {"out": event}
        body = json.dumps(answer).encode()
        self.send_response(503 if event["type"] == "bad" else 200)
        self.send_header("content-type", "application/cloudevents-bundle+json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
server = ThreadingUnixStreamServer(os.environ["UNIX_DOMAIN_SOCKET"], Function)
os.chmod(server.server_address, 0o666)
server.serve_forever()
"#;

struct Site {
    ns: Namespace,
    kafka: &'static Kafka,
    processor: Value,
}

impl Site {
    /// Has a processor `p` with three tasks, which has been scaled to zero.
    async fn new() -> Self {
        let ns = namespace().await;
        let kafka = kafka(ns.cluster()).await;
        let values = json!({"kafka": {"brokers": [kafka.server(Listener::Plain)]}, "rbac": {"keda": true}});
        ns.cluster().shared_release(STREAM_PROCESSOR.chart, values).await;
        let apply = async |kind, name: &str, spec| {
            ns.apply_json(&object("streaming.knative.dev/v1alpha1", kind, name, spec)).await
        };
        let [input, output, state] = ["in", "out", "state"].map(|name| format!("{}-{name}", ns.name()));
        for stream in [&input, &output, &state] {
            apply("Stream", stream, json!({"partitions": 3})).await;
        }
        ns.apply_json(&config_map("function", json!({"function.py": FUNCTION}))).await;
        let mounts = json!([{"name": "function", "mountPath": "/function"}]);
        let spec = json!({
            "input": [{"name": input, "parameterName": "in"}],
            "output": [{"name": output, "parameterName": "out"}],
            "state": {"name": state, "parameterName": "state"},
            "engine": {"concurrency": 2},
            "container": {"image": "python", "command": ["python", "/function/function.py"], "volumeMounts": mounts},
            "volumes": [{"name": "function", "configMap": {"name": "function"}}],
            "autoscaling": {"max": 9, "targetSeconds": 5, "cooldownSeconds": 5},
        });
        let processor = apply("StreamProcessor", "p", spec).await;
        let site = Self { ns: ns.clone(), kafka, processor };
        site.wait_stopped().await;
        site
    }

    async fn wait_stopped(&self) {
        wait_replicas(&self.ns, PROCESSOR, "p", |replicas| replicas == 0).await;
        self.ns.wait_until("no engine", async || self.ns.pods("").await.is_empty()).await;
    }

    /// Each event has a key and a type.
    async fn produce(&self, events: impl IntoIterator<Item = (i32, &str)>) {
        let (producer, topic): (FutureProducer, _) = (self.kafka.client(&[]), format!("{}-in", self.ns.name()));
        let send = |(id, (key, type_)): (usize, (i32, &str))| {
            let event = json!({"specversion": "1.0", "id": id.to_string(), "source": "/test", "type": type_});
            let (key, value) = (key.to_string(), event.to_string());
            producer
                .send_result(FutureRecord::to(&topic).key(&key).payload(&value))
                .map_err(|(error, _)| error)
                .unwrap()
        };
        for sent in Vec::from_iter(events.into_iter().enumerate().map(send)) {
            sent.await.unwrap().unwrap();
        }
    }

    /// The ids of all committed outputs.
    async fn outputs(&self) -> Vec<String> {
        let consumer: BaseConsumer = self.kafka.client(&[("group.id", "reader"), ("enable.partition.eof", "true")]);
        let (mut list, topic) = (TopicPartitionList::new(), format!("{}-out", self.ns.name()));
        (0..3).for_each(|partition| list.add_partition_offset(&topic, partition, Offset::Beginning).unwrap());
        let read = move || {
            consumer.assign(&list).unwrap();
            let (mut ids, mut ends) = (Vec::new(), 0);
            while ends < 3 {
                match consumer.poll(Duration::from_secs(60)).expect("a record or an end") {
                    Ok(record) => {
                        let event: Value = serde_json::from_slice(record.payload().unwrap()).unwrap();
                        ids.push(event["id"].text().to_owned());
                    }
                    Err(_) => ends += 1,
                }
            }
            ids
        };
        tokio::task::spawn_blocking(read).await.unwrap()
    }
}

#[tokio::test]
async fn a_processor_goes_from_zero_to_its_tasks_and_back() {
    let site = Site::new().await;
    site.produce((0..600).map(|key| (key, "good"))).await;
    let grown = wait_replicas(&site.ns, PROCESSOR, "p", |replicas| replicas >= 3).await;
    assert_eq!((&grown["spec"]["replicas"], &grown.condition("Autoscaled")["status"]), (&json!(3), &json!("True")));
    site.wait_stopped().await;
    let outputs = site.outputs().await;
    assert_eq!((outputs.len(), BTreeSet::from_iter(&outputs).len()), (600, 600));
}

#[tokio::test]
async fn a_timer_wakes_a_processor_and_a_stuck_key_adds_no_replica() {
    let site = Site::new().await;
    site.produce([(1, "later")]).await;
    wait_replicas(&site.ns, PROCESSOR, "p", |replicas| replicas == 1).await;
    site.wait_stopped().await;
    assert!(site.outputs().await.is_empty());
    site.ns.wait_until("the timer's call", async || site.outputs().await == ["fired"]).await;

    site.produce((0..500).map(|_| (2, "bad"))).await;
    site.ns.wait_condition(PROCESSOR, "p", "KeysFlowing", "False").await;
    assert_one_replica(&site.ns, &site.processor).await;
    site.ns.remove(PROCESSOR, "p").await;
}
