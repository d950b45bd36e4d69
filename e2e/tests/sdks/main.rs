//! An event reads the same in the CloudEvents SDKs for Go and Python as it was sent, over every path, and its trace
//! follows it.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod peer;
mod traces;

use std::time::Duration;

use e2e::{Cluster, Json, Kafka, Listener, Namespace, Nats, Release, Value, json, manifest::object};
use kafka::rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};

use crate::peer::{Event, GO_IMAGE, Peer, Sdk};

const PATIENCE: Duration = Duration::from_secs(120);
const STREAMING: &str = "streaming.knative.dev/v1alpha1";
/// The paths at which a sink gets events from the processor, from its dead letters, and straight from Kafka or NATS.
const PROCESSED: &str = "/processed";
const REFUSED: &str = "/refused";
const DIRECT: &str = "/direct";
const TOPIC: &str = "records";
const SUBJECT: &str = "messages";

/// A value for keys, headers and attributes, a content type, and data.
type Sample = (&'static str, &'static str, &'static [u8]);

/// The JSON is spaced as Python writes it, whose SDK takes structured data as objects.
const SAMPLES: [Sample; 7] = [
    ("Jane Roe", "application/json", br#"{"note": "a \"b\" 100%", "large": 12345678901234567890}"#),
    (r#"say "hi", \ 'twice'"#, "text/plain; charset=utf-8", "Grüße\r\n\"100%\"\n".as_bytes()),
    ("100%", "application/x-ndjson", b"{\"n\":1}\n{\"n\":2}\n"),
    ("a%20b+c%zz", "multipart/mixed; boundary=AbCdEf", b"--AbCdEf\r\n\r\npart\r\n--AbCdEf--\r\n"),
    ("Müller", "application/octet-stream", b"\x00\xff\xfe\x80\r\n"),
    ("東京", "application/x-ndjson", b"{\"n\":1}\n"),
    ("a=b;c", "application/json", br#""only a string""#),
];

/// An event that was sent, the attribute by which it is known, and the paths at which each sink must get it.
struct Sent(Event, &'static str, &'static [&'static str]);

#[tokio::test]
async fn events_read_as_they_were_sent_and_keep_their_traces() {
    let cluster = Cluster::shared().await;
    let ns = cluster.namespace().await.within(PATIENCE);
    let (kafka, nats, go, python) =
        tokio::join!(Kafka::start(&ns), ns.nats("nats", ""), Peer::go(&ns), Peer::python(&ns));
    let peers = [go, python];
    let releases = install(&cluster, &kafka, &nats).await;
    let inbound = connect(&ns, &kafka, &peers).await;

    let sent = [
        from_sdks(&peers, &inbound).await,
        refused(&peers[0], &inbound).await,
        from_kafka(&kafka).await,
        from_nats(&nats).await,
    ];
    let mut differences = Vec::new();
    for Sent(event, identity, paths) in sent.iter().flatten() {
        for (peer, path) in peers.iter().flat_map(|peer| paths.iter().map(move |path| (peer, path))) {
            differences.extend(peer.differences(path, identity, event).await);
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    traces::follow(&ns, &kafka, &nats, &releases).await;
}

/// The releases of the stream, NATS and Kafka charts, with their values.
async fn install(cluster: &Cluster, kafka: &Kafka, nats: &Nats) -> Vec<(Release, Value)> {
    let mut releases = Vec::new();
    for (chart, values) in [
        ("streamprocessor-controller", json!({"kafka": {"brokers": [kafka.server(Listener::Plain)]}})),
        ("nats-trigger-controller", json!({"nats": {"url": nats.url()}})),
        ("consumergroup-controller", json!({})),
    ] {
        releases.push((cluster.shared_release(chart, values.clone()).await, values));
    }
    releases
}

/// Leads the topic and the subject to each peer and to an Inbound, and the Inbound through a processor to each peer,
/// with its dead letters. Returns the Inbound's URL.
async fn connect(ns: &Namespace, kafka: &Kafka, peers: &[Peer]) -> String {
    let server = kafka.server(Listener::Plain);
    kafka.create_topic(TOPIC, 1).await;
    let source = |name: &str, topic: &str, sink: &Value| {
        let spec = json!({"bootstrapServers": [server], "topics": [topic], "sink": sink});
        object("sources.knative.dev/v1", "KafkaSource", &format!("{topic}-to-{name}"), spec)
    };
    let processor = json!({
        "input": [{"name": "in", "parameterName": "event"}],
        "output": [{"name": "out", "parameterName": "event"}],
        "container": {"image": GO_IMAGE},
    });
    let mut objects = vec![
        object(STREAMING, "Stream", "in", json!({"partitions": 1})),
        object(STREAMING, "Stream", "out", json!({"partitions": 1})),
        object(STREAMING, "Inbound", "in", json!({"streamName": "in", "key": "subject"})),
        object(STREAMING, "StreamProcessor", "echo", processor),
    ];
    objects.extend(peers.iter().map(|peer| source(peer.name, "out", &peer.sink(PROCESSED))));
    let inbound = ("inbound", json!({"ref": {"apiVersion": STREAMING, "kind": "Inbound", "name": "in"}}));
    for (name, sink) in peers.iter().map(|peer| (peer.name, peer.sink(DIRECT))).chain([inbound]) {
        objects.push(source(name, TOPIC, &sink));
        objects.push(object("kubeless.io/v1beta1", "NATSTrigger", name, json!({"topic": SUBJECT, "sink": sink})));
    }
    for object in &objects {
        ns.apply_json(object).await;
    }
    for object in &objects {
        ns.wait_ready(&object["kind"].text().to_lowercase(), object.name()).await;
    }
    let processor = ns.get("streamprocessor", "echo").await;
    for peer in peers {
        let mut source = source(peer.name, processor["status"]["deadLetterTopic"].text(), &peer.sink(REFUSED));
        source["metadata"]["name"] = format!("dead-letters-to-{}", peer.name).into();
        ns.apply_json(&source).await;
        ns.wait_ready("kafkasource", source.name()).await;
    }
    ns.get("inbound", "in").await["status"]["address"]["url"].text().into()
}

fn event(id: String, (value, content_type, data): Sample) -> Event {
    let attributes = [
        ("id", id),
        ("source", "https://example.test/a%20b".into()),
        ("type", "test.sample".into()),
        ("subject", value.into()),
        ("note", value.into()),
        ("datacontenttype", content_type.into()),
    ];
    Event { attributes: attributes.into(), data }
}

/// The headers of an event in the binary mode of Kafka or NATS.
fn binary_mode(event: &Event, prefix: &str, content_type: &str) -> Vec<(String, String)> {
    let name = |name: &str| if name == "datacontenttype" { content_type.into() } else { format!("{prefix}{name}") };
    let attributes = event.attributes.iter().map(|(attribute, value)| (name(attribute), value.clone()));
    attributes.chain([(name("specversion"), "1.0".into())]).collect()
}

async fn from_sdks(peers: &[Peer], inbound: &str) -> Vec<Sent> {
    let mut sent = Vec::new();
    for (peer, structured) in peers.iter().flat_map(|peer| [(peer, false), (peer, true)]) {
        for (number, sample) in SAMPLES.into_iter().enumerate() {
            let mode = if structured { "structured" } else { "binary" };
            let mut event = event(format!("{}-{mode}-{number}", peer.name), sample);
            // Python's client writes headers in Latin-1. The Inbound refuses what is not UTF-8, rather than guess.
            let answer = match (peer.sdk, structured, sample.0) {
                (Sdk::Python, false, "Müller") => "400",
                (Sdk::Python, false, "東京") => "UnicodeEncodeError",
                _ => "202",
            };
            assert_eq!(peer.send(inbound, &event, structured).await, answer, "{event:?}");
            // Go's SDK takes the spaces out of JSON data when it writes a structured event.
            if (peer.sdk, structured, number) == (Sdk::Go, true, 0) {
                event.data = br#"{"note":"a \"b\" 100%","large":12345678901234567890}"#;
            }
            sent.extend((answer == "202").then_some(Sent(event, "id", &[PROCESSED])));
        }
    }
    sent
}

async fn refused(peer: &Peer, inbound: &str) -> Vec<Sent> {
    let mut sent = Vec::new();
    for (number, sample) in SAMPLES.into_iter().enumerate() {
        let mut event = event(format!("refused-{number}"), sample);
        event.attributes.insert("type", "test.refused".into());
        assert_eq!(peer.send(inbound, &event, false).await, "202", "{event:?}");
        sent.push(Sent(event, "id", &[REFUSED]));
    }
    sent
}

async fn from_kafka(kafka: &Kafka) -> Vec<Sent> {
    let (producer, mut sent) = (kafka.client::<FutureProducer>(&[]), Vec::new());
    for (number, sample @ (value, content_type, data)) in SAMPLES.into_iter().enumerate() {
        let produce = async |headers: Vec<(String, String)>| {
            let add =
                |all: OwnedHeaders, (key, value): &(String, String)| all.insert(Header { key, value: Some(value) });
            let record = FutureRecord::to(TOPIC).key(value).payload(data);
            producer.send(record.headers(headers.iter().fold(OwnedHeaders::new(), add)), PATIENCE).await.unwrap().offset
        };
        let offset = produce(vec![("content-type".into(), content_type.into()), ("note".into(), value.into())]).await;
        let attributes = [
            ("id", format!("partition:0/offset:{offset}")),
            ("key", value.into()),
            ("kafkaheadernote", value.into()),
            ("datacontenttype", content_type.into()),
        ];
        sent.push(Sent(Event { attributes: attributes.into(), data }, "id", &[DIRECT, PROCESSED]));

        let event = event(format!("kafka-{number}"), sample);
        produce(binary_mode(&event, "ce_", "content-type")).await;
        sent.push(Sent(event, "id", &[DIRECT, PROCESSED]));
    }
    sent
}

async fn from_nats(nats: &Nats) -> Vec<Sent> {
    let (client, mut sent) = (nats.client().await, Vec::new());
    for (number, sample @ (value, content_type, data)) in SAMPLES.into_iter().enumerate() {
        let publish = async |headers: Vec<(String, String)>| {
            let mut all = async_nats::HeaderMap::new();
            headers.into_iter().for_each(|(name, value)| all.insert(name, value));
            client.publish_with_headers(SUBJECT, all, data.into()).await.unwrap();
        };
        let name = format!("message-{number}");
        let headers = [("Content-Type", content_type), ("Name", &name), ("Note", value)];
        publish(headers.map(|(name, value)| (name.into(), value.into())).into()).await;
        let attributes =
            [("natsheadername", name), ("natsheadernote", value.into()), ("datacontenttype", content_type.into())];
        sent.push(Sent(Event { attributes: attributes.into(), data }, "natsheadername", &[DIRECT, PROCESSED]));

        let event = event(format!("nats-{number}"), sample);
        publish(binary_mode(&event, "ce-", "Content-Type")).await;
        sent.push(Sent(event, "id", &[DIRECT, PROCESSED]));
    }
    client.flush().await.unwrap();
    sent
}
