//! The peer: Confluent's Parallel Consumer in key order, run by `e2e/peers/KeyOrderedCalls.java`.

use serde_json::json;

use super::{
    Broker,
    rounds::{Bench, PEER_LABEL, Sender},
};
use crate::{Kafka, manifest::object, programs::delivery_end::sink::Behaviour, tools, workspace};

/// No one setup is best for every figure, so each figure counts from the one that is.
///
/// It can read far beyond its buffer before it pauses, so a capped heap may end it. Hence one that grows as needed.
pub(super) const SETUPS: &[Setup] = &[
    Setup {
        name: "large heap",
        client: "virtual",
        buffer: 10_000,
        fetch_kib: 512,
        jvm: "-Xms512m -Xmx1g -XX:+UseParallelGC",
    },
    Setup {
        name: "growing heap",
        client: "virtual",
        buffer: 4000,
        fetch_kib: 128,
        jvm: "-Xms32m -Xmn16m -Xmx1g -XX:+UseSerialGC",
    },
    Setup {
        name: "capped heap",
        client: "virtual",
        buffer: 4000,
        fetch_kib: 64,
        jvm: "-Xms32m -Xmx96m -XX:+UseSerialGC",
    },
];
const JVM: &str = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error -Dio.netty.leakDetection.level=disabled \
    -Dvertx.disableContextTimings=true -Dvertx.disableHttpHeadersValidation=true -Dvertx.disableMetrics=true";

pub(super) struct Setup {
    pub(super) name: &'static str,
    /// `virtual`, `threads` or `vertx`.
    client: &'static str,
    /// The records that it reads ahead.
    buffer: usize,
    /// From each partition.
    fetch_kib: usize,
    jvm: &'static str,
}

impl Setup {
    pub(super) async fn start(
        &self,
        bench: &Bench<impl Broker>,
        server: &str,
        in_flight: usize,
        behaviour: Behaviour,
    ) -> Sender {
        tools::PARALLEL_CONSUMER.fetch().unwrap();
        let (Self { client, buffer, fetch_kib, jvm, .. }, run) = (self, bench.add_run(behaviour).await);
        // The image's options for Java are for a quick start.
        let script = format!(
            "unset JAVA_TOOL_OPTIONS
             javac -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -proc:none -d /tmp /peers/KeyOrderedCalls.java
             exec java {JVM} {jvm} KeyOrderedCalls {} http://{}/{run} {client} {in_flight} {buffer} \\
               bootstrap.servers={server} group.id={run} max.partition.fetch.bytes={}",
            bench.uniform.name,
            bench.address,
            fetch_kib << 10,
        );
        let container = json!({
            "name": "peer",
            "image": Kafka::IMAGE,
            "command": ["sh", "-ec", script],
            "env": [{"name": "CLASSPATH", "value": "/tmp:/libs/*"}],
            "volumeMounts": [{"name": "libs", "mountPath": "/libs"}, {"name": "peers", "mountPath": "/peers"}],
        });
        let volumes = json!([
            {"name": "libs", "hostPath": {"path": tools::PARALLEL_CONSUMER.prefix()}},
            {"name": "peers", "hostPath": {"path": workspace::path("e2e/peers")}},
        ]);
        let spec = json!({
            "containers": [container], "volumes": volumes, "restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
        });
        let mut pod = object("v1", "Pod", &run, spec);
        pod["metadata"]["labels"] = json!({PEER_LABEL: "parallel-consumer"});
        bench.namespace.apply_json(&pod).await;
        Sender { process: bench.namespace.pod(&run), run, usable: bench.uniform.usable() }
    }
}
