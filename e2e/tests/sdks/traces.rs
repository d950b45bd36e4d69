//! A trace follows an event along the whole pipeline: as it came without an endpoint, and with one as a chain of spans.

use std::collections::HashSet;

use e2e::{
    Cluster, Json, Kafka, Listener, Namespace, Nats, Received, Release, Reply, Signal, Sink, Value, json,
    manifest::object, merged, tools,
};
use kafka::rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};

use crate::{PATIENCE, SUBJECT, TOPIC, peer::serve};

const PARENT: &str = "00f067aa0ba902b7";
const STATE: &str = "vendor=1";
const NATS: &str = "nats-trigger-controller";
const DISPATCHER: &str = "consumergroup-dispatcher";
const INBOUND: &str = "streamprocessor-inbound";
const ENGINE: &str = "streamprocessor-engine";

/// How an event brings its trace context.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Case {
    NatsHeader,
    NatsStructured,
    KafkaHeader,
    KafkaBinary,
    /// In a header of a record that is written straight to the processor's input.
    StreamHeader,
    NotSampled,
    Malformed,
}

use Case::*;

const CASES: [Case; 7] = [NotSampled, Malformed, NatsHeader, NatsStructured, KafkaHeader, KafkaBinary, StreamHeader];

struct Pipeline<'a> {
    ns: &'a Namespace,
    kafka: &'a Kafka,
    nats: &'a Nats,
    /// The last sink, which refuses each event once. So does the function.
    sink: Sink,
}

/// Needs the suite's pipeline, whose `releases` it upgrades from their values.
pub(crate) async fn follow(ns: &Namespace, kafka: &Kafka, nats: &Nats, releases: &[(Release, Value)]) {
    let pipeline = Pipeline { ns, kafka, nats, sink: ns.sink("last").await };
    let mut seen = HashSet::new();
    pipeline.sink.reply_with(move |request| match request.header("ce-type") {
        "test.traced" if seen.insert(request.header("ce-id").to_owned()) => Reply::status(500),
        _ => Reply::status(202),
    });
    pipeline.read("out", &pipeline.sink, json!({})).await;
    pipeline.without_an_endpoint().await;
    pipeline.export(releases).await;
    pipeline.with_an_endpoint(&releases[1].0).await;
    pipeline.in_a_batch().await;
}

fn trace_id(round: u8, case: Case) -> String {
    format!("{round:016x}{:016x}", case as u8)
}

fn traceparent(round: u8, case: Case) -> String {
    let flags = match case {
        NotSampled => "00",
        Malformed => "x",
        _ => "01",
    };
    format!("00-{}-{PARENT}-{flags}", trace_id(round, case))
}

impl Pipeline<'_> {
    async fn read(&self, topic: &str, sink: &Sink, annotations: Value) {
        let spec = json!({
            "bootstrapServers": [self.kafka.server(Listener::Plain)],
            "topics": [topic],
            "initialOffset": "earliest",
            "sink": {"uri": sink.url()},
        });
        let source = object("sources.knative.dev/v1", "KafkaSource", &format!("{topic}-traced"), spec);
        self.ns.apply_json(&merged(source, json!({"metadata": {"annotations": annotations}}))).await;
    }

    /// Sends an event for each case. Returns the request in which the last sink has accepted each.
    async fn send(&self, round: u8) -> Vec<(Case, Received)> {
        let (producer, client) = (self.kafka.client::<FutureProducer>(&[]), self.nats.client().await);
        let name = |case| format!("test.traced {round} {case:?}");
        for case in CASES {
            let (parent, name, json) = (traceparent(round, case), name(case), "application/json");
            let mut body = json!({"name": name});
            let mut headers = vec![("content-type", json), ("traceparent", &parent), ("tracestate", STATE)];
            if case == NatsStructured {
                headers.clear();
                body = json!({
                    "specversion": "1.0", "id": name, "source": "s", "type": "t", "subject": "s", "data": body,
                    "traceparent": parent, "tracestate": STATE,
                });
            } else if case == KafkaBinary {
                headers.splice(1.., [("ce_traceparent", &*parent), ("ce_tracestate", STATE), ("ce_id", &name)]);
                headers.extend([("ce_specversion", "1.0"), ("ce_source", "s"), ("ce_type", "t"), ("ce_subject", "s")]);
            }
            let body = body.to_string();
            if matches!(case, NatsHeader | NatsStructured | NotSampled) {
                let mut all = async_nats::HeaderMap::new();
                headers.into_iter().for_each(|(name, value)| all.insert(name, value));
                client.publish_with_headers(SUBJECT, all, body.into()).await.unwrap();
            } else {
                let add = |all: OwnedHeaders, (key, value)| all.insert(Header { key, value: Some(value) });
                let record = FutureRecord::to(if case == StreamHeader { "in" } else { TOPIC }).key("secret-key");
                let record = record.payload(&body).headers(headers.into_iter().fold(OwnedHeaders::new(), add));
                producer.send(record, PATIENCE).await.unwrap();
            }
        }
        client.flush().await.unwrap();
        let mut accepted = Vec::new();
        for case in CASES {
            let of_case = |request: &Received| request.header("ce-id") == name(case);
            let second = async || self.sink.received().into_iter().filter(of_case).nth(1).ok_or("none");
            accepted.push((case, self.ns.eventually(&name(case), second).await));
        }
        accepted
    }

    async fn without_an_endpoint(&self) {
        for (case, request) in self.send(1).await {
            let sent = traceparent(1, case);
            let (parent, state) = if case == Malformed { ("", "") } else { (&*sent, STATE) };
            let seen = json!({"header": parent, "state": state, "extension": parent});
            assert_eq!(request.json(), seen, "at the function, for {case:?}");
            let arrived = ["traceparent", "tracestate", "ce-traceparent"].map(|name| request.header(name));
            assert_eq!(arrived, [parent, state, parent], "at the last sink, for {case:?}");
        }
    }

    /// Starts a collector, and follows the recipe of `docs/tracing.md`.
    async fn export(&self, releases: &[(Release, Value)]) {
        tools::OTLP_RECEIVER.fetch().unwrap();
        serve(self.ns, "collector", json!({"image": "weir.invalid/otlp-receiver", "args": [":8080"]}), json!([])).await;
        let url = format!("http://collector.{}.svc", self.ns.name());
        let env = |delay: &str| {
            let endpoint = json!({"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": url});
            json!({"extraEnv": [endpoint, {"name": "OTEL_BSP_SCHEDULE_DELAY", "value": delay}]})
        };
        // The NATS controller exports only when it exits.
        let added =
            [json!({"engine": env("100"), "inbound": env("100")}), env("3600000"), json!({"dispatcher": env("100")})];
        let upgrades =
            releases.iter().zip(added).map(|((release, values), added)| release.upgrade(merged(values.clone(), added)));
        futures::future::join_all(upgrades).await;

        let system = self.ns.cluster().namespace_named(Cluster::SYSTEM_NAMESPACE).await;
        let all_export = async || {
            let pods = [system.list("pods", "").await, self.ns.list("pods", "").await].concat();
            [NATS, DISPATCHER, INBOUND, ENGINE].iter().all(|program| {
                let image = format!("weir.invalid/{program}:");
                let runs = |pod: &&Value| {
                    pod["spec"]["containers"].items().iter().any(|it| it["image"].text().starts_with(&image))
                };
                let exports =
                    |pod: &Value| pod["spec"].to_string().contains(&url) && pod.condition("Ready")["status"] == "True";
                pods.iter().any(|pod| runs(&pod)) && pods.iter().filter(runs).all(exports)
            })
        };
        self.ns.wait_until("only pods that export", all_export).await;
    }

    /// Every span that the collector has, with its attributes as an object, and `program` among them.
    fn spans(&self) -> Vec<Value> {
        let attributes = |of: &Value| -> Value {
            let value = |it: &Value| it["value"].as_object().unwrap().values().next().cloned();
            of["attributes"].items().iter().map(|it| (it["key"].text(), value(it))).collect()
        };
        let mut spans = Vec::new();
        for request in self.ns.pod("collector").logs().lines().filter_map(|it| serde_json::from_str::<Value>(it).ok()) {
            let resource = &request["resourceSpans"][0];
            for mut span in resource["scopeSpans"][0]["spans"].items().iter().cloned() {
                span["attributes"] = attributes(&span);
                span["program"] = attributes(&resource["resource"])["service.name"].clone();
                spans.push(span);
            }
        }
        spans
    }

    async fn with_an_endpoint(&self, nats_release: &Release) {
        let accepted = self.send(2).await;
        nats_release.pods().await.iter().for_each(|pod| pod.signal(Signal::TERM));
        for (case, request) in accepted {
            let (trace, last) = match Vec::from_iter(request.header("traceparent").split('-'))[..] {
                _ if case == NotSampled => {
                    assert_eq!(request.header("traceparent"), traceparent(2, case));
                    continue;
                }
                ["00", trace, span, "01"] => (trace, span),
                ref other => panic!("{case:?}: {other:?}"),
            };
            assert_eq!(trace == trace_id(2, case), case != Malformed);
            assert_eq!(request.header("tracestate"), if case == Malformed { "" } else { STATE });
            let mut expected = vec![format!("{DISPATCHER}: process out"), format!("{ENGINE}: process in")];
            // An event's own extension is never changed, so it stays the engine's parent.
            match case {
                NatsHeader => expected.extend([format!("{INBOUND}: send in"), format!("{NATS}: process {SUBJECT}")]),
                KafkaHeader | Malformed => {
                    expected.extend([format!("{INBOUND}: send in"), format!("{DISPATCHER}: process {TOPIC}")]);
                }
                _ => {}
            }
            let root = if case == Malformed { "" } else { PARENT };
            let whole = async || {
                let spans = Vec::from_iter(self.spans().into_iter().filter(|span| span["traceId"] == trace));
                let find = |id: &str| spans.iter().find(|span| span["spanId"] == id);
                let chain = Vec::from_iter(std::iter::successors(find(last), |span| find(span["parentSpanId"].text())));
                let names = Vec::from_iter(chain.iter().copied().map(title));
                let failed = |status: &str| {
                    let has_failed =
                        |it: &&Value| it["status"]["code"] == 2 && it["attributes"]["error.type"] == status;
                    Vec::from_iter(spans.iter().filter(has_failed).map(title))
                };
                let is_whole = names == expected
                    && chain.last().is_some_and(|span| span["parentSpanId"].text() == root)
                    && (failed("500"), failed("503")) == (expected[..1].into(), expected[1..2].into())
                    && spans.iter().any(|span| span["program"] == INBOUND) == (case != StreamHeader);
                if is_whole { Ok(Vec::from_iter(chain.into_iter().cloned())) } else { Err(json!(spans)) }
            };
            let chain = self.ns.eventually(&format!("the trace of {case:?}"), whole).await;
            assert_eq!(request.json()["header"], format!("00-{trace}-{}-01", chain[1]["spanId"].text()));
            let attributes = &chain[0]["attributes"];
            assert_eq!(attributes["weir.object"], format!("KafkaSource/{}/out-traced", self.ns.name()));
            let names = ["messaging.system", "http.request.resend_count", "http.response.status_code"];
            assert_eq!(names.map(|name| attributes[name].text()), ["kafka", "1", "202"]);
        }
        let exported = self.ns.pod("collector").logs();
        for text in [&trace_id(2, NotSampled), "test.traced", "secret-key"] {
            assert!(!exported.contains(text), "{text}");
        }
    }

    /// Reads the topic from its start, so that the records are there to fill a batch.
    async fn in_a_batch(&self) {
        let (sink, trace) = (self.ns.sink("batches").await, trace_id(2, KafkaHeader));
        self.read(TOPIC, &sink, json!({"weir.dev/batch-size": "100"})).await;
        let request = sink.wait_for(|request| request.text().contains(&trace)).await;
        let events = request.json();
        let own = events.items().iter().find_map(|it| it["traceparent"].text().strip_prefix(&format!("00-{trace}-")));
        let (own, batch) = (&own.unwrap()[..16], request.header("traceparent").split('-').nth(2).unwrap());
        let linked = async || {
            let spans = self.spans();
            let find = |id: &str| spans.iter().find(|span| span["spanId"] == id).cloned();
            find(own).zip(find(batch)).ok_or("none")
        };
        let (own, batch) = self.ns.eventually("the spans of a batch", linked).await;
        assert_eq!(batch["attributes"]["messaging.batch.message_count"], events.items().len().to_string());
        assert_eq!((own["parentSpanId"].text(), &own["links"][0]["spanId"]), (PARENT, &batch["spanId"]));
        assert!(batch["links"].items().iter().any(|link| link["spanId"] == own["spanId"]));
    }
}

fn title(span: &Value) -> String {
    format!("{}: {}", span["program"].text(), span["name"].text())
}
