//! Whatever a producer writes reaches the sink, and stops no partition.

use std::time::Duration;

use e2e::{Kafka, json};
use kafka::rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord, Producer},
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::fixture::*;

#[tokio::test]
async fn odd_headers_keys_and_events_are_mapped() {
    let it = Fixture::shared(1).await;
    let structured = r#"{"specversion":"1.0","id":"s","source":"/s","type":"t","data":{"a":1}}"#;
    let cloud_event = ("content-type", Some("application/cloudevents+json"));
    let trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let binary =
        [("ce_specversion", "1.0"), ("ce_id", "b"), ("ce_source", "/b"), ("ce_type", "t"), ("traceparent", trace)];
    let records = [
        (vec![("null", None), ("Line", Some("a\r\nb"))], Some("plain"), &b"k\n"[..]),
        (vec![], None, &7i32.to_be_bytes()),
        (vec![cloud_event], Some(structured), b""),
        (vec![cloud_event], Some("{"), b""),
        (binary.map(|(name, value)| (name, Some(value))).to_vec(), Some("data"), b"k"),
    ];
    for (headers, value, key) in records {
        let headers =
            headers.into_iter().fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
        let record = FutureRecord { payload: value, ..FutureRecord::to(&it.topic).key(key).headers(headers) };
        it.producer.send(record, Duration::ZERO).await.unwrap();
    }
    let labels = json!({"kafkasources.sources.knative.dev/key-type": "int"});
    let overrides = json!({"extensions": {"type": "mine", "Route": "r"}});
    it.apply("a", json!({"metadata": {"labels": labels}, "spec": {"ceOverrides": overrides}})).await;

    let got = it.sink.wait_count(5).await;
    assert_eq!(Vec::from_iter(got.iter().map(|it| it.text())), ["plain", "", r#"{"a":1}"#, "{", "data"]);
    for (index, header, expected) in [
        (0, "ce-kafkaheaderline", "a%0D%0Ab"),
        (0, "ce-kafkaheadernull", ""),
        (3, "content-type", "application/octet-stream"),
        (0, "ce-key", "k%0A"),
        (0, "ce-route", "r"),
        (1, "ce-partitionkey", "7"),
        (2, "ce-id", "s"),
        (2, "content-type", "application/json"),
        (3, "ce-id", "partition:0/offset:3"),
        (4, "ce-key", ""),
        (4, "ce-knativekafkaoffset", "4"),
        (4, "traceparent", trace),
    ] {
        assert_eq!(got[index].header(header), expected, "{header} of record {index}");
    }
    assert!(got.iter().all(|it| it.headers.get_all("ce-type").iter().eq(["mine"])));
}

#[tokio::test]
async fn large_and_highly_compressed_records_arrive_in_every_codec() {
    let it = Fixture::shared(1).await;
    // The broker takes batches of 1 MiB, as they are after compression.
    let sizes = [("none", 1_048_000), ("gzip", 20 << 20), ("snappy", 8 << 20), ("lz4", 20 << 20), ("zstd", 20 << 20)];
    for (codec, size) in sizes {
        let producer = it.kafka.client(&[("compression.codec", codec), ("message.max.bytes", "100000000")]);
        Kafka::produce(&producer, &it.topic, [(0, vec![b'x'; size])]).await;
    }
    it.produce(0..1).await;
    it.apply("a", json!({})).await;
    it.wait_committed("a", 6).await;
    let got = it.sink.take();
    assert_eq!(Vec::from_iter(got.iter().map(|it| it.body.len())), [&sizes.map(|(_, size)| size)[..], &[1]].concat());
}

#[tokio::test]
async fn commits_step_over_transaction_markers_and_aborted_records() {
    let it = Fixture::shared(1).await;
    let producer: FutureProducer = it.kafka.client(&[("transactional.id", &it.topic)]);
    producer.init_transactions(PATIENCE).unwrap();
    for (value, commits) in [("0", true), ("-1", false), ("1", true), ("-2", false)] {
        producer.begin_transaction().unwrap();
        Kafka::produce(&producer, &it.topic, [(0, value)]).await;
        if commits { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }.unwrap();
    }
    it.apply("a", json!({})).await;
    // Four records and four markers: with less, the backlog would never be empty.
    it.wait_committed("a", 8).await;
    it.receive_exactly(0..2).await;
}

/// A Produce request of version 3 for partition 0, with the value `0` and one header. No client library writes this.
fn produce_request(topic: &str, header_name: [u8; 2]) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as i32).to_be_bytes(), bytes].concat();
    // Length, attributes, two deltas, no key, the value, one header. Lengths are zigzag-encoded.
    let record = [24, 0, 0, 0, 1, 2, b'0', 2, 4, header_name[0], header_name[1], 2, b'v'];
    let times = [jiff::Timestamp::now().as_millisecond().to_be_bytes(); 2].concat();
    let checked = [&[0; 6][..], &times, &[0xff; 14], &1i32.to_be_bytes(), &record].concat();
    let step = |crc: u32, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
    let crc32c = !checked.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), step));
    let batch = [&[0; 8][..], &sized(&[&[0, 0, 0, 0, 2][..], &crc32c.to_be_bytes(), &checked].concat())].concat();
    // Key, version, correlation, no client or transaction id, acks, timeout, one topic.
    let head =
        [0, 0, 0, 3, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0, 1, 0, 0, 0x75, 0x30, 0, 0, 0, 1, 0, topic.len() as u8];
    sized(&[&head[..], topic.as_bytes(), &[0, 0, 0, 1, 0, 0, 0, 0], &sized(&batch)].concat())
}

#[tokio::test]
async fn a_header_whose_name_is_not_text_is_skipped() {
    let it = Fixture::shared(1).await;
    let mut broker = TcpStream::connect(it.kafka.local_address()).await.unwrap();
    broker.write_all(&[*b"ok", [0xff, 0xfe]].map(|name| produce_request(&it.topic, name)).concat()).await.unwrap();
    it.apply("a", json!({})).await;
    let headers = |it: &e2e::Received| it.headers.keys().filter(|name| name.as_str().contains("kafkaheader")).count();
    assert_eq!(Vec::from_iter(it.sink.wait_count(2).await.iter().map(headers)), [1, 0]);
    assert!(!it.dispatcher(0).logs().contains("panicked"));
}
