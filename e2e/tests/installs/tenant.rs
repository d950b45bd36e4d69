//! A namespace that uses every controller.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use async_nats::jetstream;
use e2e::{
    Json, Kafka, Namespace, Sink, Value,
    controllers::{self, CONSUMER_GROUP, NATS_TRIGGER, is_ready},
    json, metric,
};
use http::Request;
use kafka::rdkafka::producer::FutureProducer;

use crate::site::{Site, variables};

/// The workloads' kinds that these charts serve. Each has an object that is named as its namespace.
pub(crate) fn kinds(charts: impl Fn(&str) -> bool) -> Vec<String> {
    controllers::ALL.iter().filter(|it| charts(it.chart)).flat_map(|it| it.workload_kinds()).collect()
}

pub(crate) async fn apply_workloads(ns: &Namespace) {
    for object in controllers::ALL.iter().flat_map(|it| it.workload(&variables(ns.name()))) {
        ns.apply_json(&object).await;
    }
}

pub(crate) struct Tenant {
    pub(crate) ns: Namespace,
    pub(crate) nats: async_nats::Client,
    producer: FutureProducer,
    beats: Sink,
    /// Where each data path delivers.
    sinks: Vec<(&'static str, Sink)>,
    sent: Cell<usize>,
}

impl Tenant {
    pub(crate) async fn start(site: &Site, name: &str) -> Self {
        let (ns, nats) = (site.namespace(name).await, site.nats.client().await);
        jetstream(&nats).create_stream(name).await.unwrap();
        site.kafka.create_topic(&format!("{name}-records"), 1).await;
        let sinks =
            vec![(NATS_TRIGGER.chart, ns.sink("messages").await), (CONSUMER_GROUP.chart, ns.sink("records").await)];
        let (producer, beats) = (site.kafka.client(&[]), ns.sink("beats").await);
        apply_workloads(&ns).await;
        let tenant = Self { ns, nats, producer, beats, sinks, sent: Cell::new(0) };
        tenant.is_served_by(|_| true).await;
        tenant
    }

    /// Waits until these charts' controllers have reconciled anew, and have delivered all that was sent and one more.
    pub(crate) async fn is_served_by(&self, charts: impl Fn(&str) -> bool) {
        for kind in &kinds(&charts) {
            self.ns.wait_for(kind, self.ns.name(), is_ready).await;
            self.ns.patch_status(kind, self.ns.name(), json!({"observedGeneration": 0})).await;
            self.ns.wait_for(kind, self.ns.name(), is_ready).await;
        }
        self.send().await;
        for (chart, sink) in self.sinks.iter().filter(|(chart, _)| charts(chart)) {
            let all_arrived = async || {
                let received: BTreeSet<_> = sink.received().iter().map(|event| event.text().to_owned()).collect();
                (0..self.sent.get()).find(|n| !received.contains(&n.to_string())).map_or(Ok(()), Err)
            };
            self.ns.eventually(&format!("every number through {chart}"), all_arrived).await;
        }
        // Workloads go on whether or not their controllers run.
        let engine = self.ns.pods("stream-processor").await.remove(0);
        let all_committed = async || {
            let count = metric(&engine.get("engine-metrics", "/metrics").await, "weir_stream_processed_total", &[]);
            if count >= Some(self.sent.get() as f64) { Ok(()) } else { Err(format!("{count:?}")) }
        };
        self.ns.eventually("every number through the engine", all_committed).await;
        self.beats.wait_count(self.beats.count() + 1).await;
    }

    /// Sends the next number into each data path.
    async fn send(&self) {
        let (name, number) = (self.ns.name(), self.sent.get().to_string());
        jetstream(&self.nats).publish(name.to_owned(), number.clone().into()).await.unwrap().await.unwrap();
        Kafka::produce(&self.producer, &format!("{name}-records"), [(0, &number)]).await;
        self.post(&number, json!({"amount": 1})).await;
        self.sent.set(self.sent.get() + 1);
    }

    /// Posts an event to the Inbound.
    pub(crate) async fn post(&self, id: &str, data: Value) {
        let event = json!({"specversion": "1.0", "id": id, "source": "/test", "type": "sale", "data": data});
        let server = self.ns.pods("streaming-inbound").await.remove(0);
        let accepted = async || {
            let request = Request::post("/").header("content-type", "application/cloudevents+json");
            let answer = server.try_request("http", request.body(event.to_string().into()).unwrap()).await?;
            if answer.status() == 202 { Ok(()) } else { Err(answer.into_body()) }
        };
        self.ns.eventually("the Inbound", accepted).await;
    }

    pub(crate) async fn while_sending(&self, work: impl Future<Output = ()>) {
        let done = Cell::new(false);
        let sending = async {
            while !done.get() {
                self.send().await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let working = async {
            work.await;
            done.set(true);
        };
        tokio::join!(sending, working);
    }

    /// Equal for as long as no object is replaced and no container restarts.
    pub(crate) async fn identities(&self) -> Vec<Value> {
        let mut objects = self.ns.list("pods", "").await;
        assert!(objects.len() >= 4 && objects.iter().all(|pod| pod["status"]["phase"] == "Running"), "{objects:?}");
        for kind in &kinds(|_| true) {
            objects.push(self.ns.get(kind, self.ns.name()).await);
        }
        let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].clone();
        objects.iter().map(|it| json!([it.name(), it["metadata"]["uid"], restarts(it)])).collect()
    }
}

fn jetstream(client: &async_nats::Client) -> jetstream::Context {
    jetstream::ContextBuilder::new().timeout(Duration::from_secs(60)).build(client.clone())
}
