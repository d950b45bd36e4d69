//! Knative's Kafka dispatcher, without its control plane: it takes its groups from a contract file that we write.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Peer, variables};
use crate::{
    Kafka, Namespace, Pod,
    bench::consumergroup::{Dispatcher, IN_FLIGHT, Ordering, TOPIC},
    manifest::object,
};

pub(in crate::bench) const PEER: Peer =
    Peer { name: "Knative's dispatcher", variable: "KNATIVE_DISPATCHER", contents: &[] };
const POD: &str = "knative-dispatcher";
/// As in a KafkaSource's dispatcher, a record need not be a CloudEvent. Like our client, it checks no checksums.
const CONSUMER: &str = "cloudevent.invalid.transformer.enabled=true cloudevent.invalid.kind.plural=kafkasources \
    auto.offset.reset=earliest enable.auto.commit=false isolation.level=read_committed check.crcs=false \
    receive.buffer.bytes=-1";
const JVM: &str = "-Dlogback.configurationFile=/peer/logging.xml -Dio.netty.leakDetection.level=disabled \
    -Dvertx.disableContextTimings=true -Dvertx.disableHttpHeadersValidation=true";
/// Errors, and the line that says that a group has its partitions.
const LOGGING: &str = r#"<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender"><encoder><pattern>%m%n</pattern></encoder></appender>
  <logger name="dev.knative.eventing.kafka.broker.dispatcher.main.ConsumerVerticleContext" level="INFO"/>
  <root level="ERROR"><appender-ref ref="out"/></root>
</configuration>"#;
const ASSIGNED: &str = "Received assign partitions";

/// No one choice is best for every figure.
pub(in crate::bench) struct Settings {
    poll_records: usize,
    fetch_kib: usize,
    jvm: &'static str,
}

impl Settings {
    /// Its own defaults, on a small heap.
    pub(in crate::bench) const SMALL: Self =
        Self { poll_records: 50, fetch_kib: 64, jvm: "-Xms32m -Xmx128m -XX:+UseSerialGC" };

    pub(in crate::bench) fn fast(ordering: Ordering) -> Self {
        let jvm = "-Xms1g -Xmx1g -XX:+UseParallelGC";
        match ordering {
            Ordering::Unordered => Self { poll_records: 500, fetch_kib: 1024, jvm },
            // In this mode it polls only five times a second.
            Ordering::Ordered => Self { poll_records: 32_000, fetch_kib: 4096, jvm },
        }
    }
}

pub(in crate::bench) struct KnativeDispatcher {
    namespace: Namespace,
    server: String,
    files: TempDir,
}

impl KnativeDispatcher {
    /// Takes the place of the one before it.
    pub(in crate::bench) async fn launch(namespace: &Namespace, server: &str, jar: &Path, settings: Settings) -> Self {
        if namespace.try_get("pod", POD).await.is_some() {
            namespace.remove("pod", POD).await;
        }
        let this = Self { namespace: namespace.clone(), server: server.into(), files: tempfile::tempdir().unwrap() };
        let Settings { poll_records, fetch_kib, jvm } = settings;
        let consumer =
            format!("{CONSUMER} max.poll.records={poll_records} max.partition.fetch.bytes={}", fetch_kib << 10);
        this.write("consumer", &consumer.replace(' ', "\n"));
        this.write("producer", "");
        this.write("client", &format!("maxPoolSize={IN_FLIGHT}"));
        this.write("logging.xml", LOGGING);
        this.stop().await;

        let env = variables([
            ("CONSUMER_CONFIG_FILE_PATH", "/peer/consumer"),
            ("PRODUCER_CONFIG_FILE_PATH", "/peer/producer"),
            ("WEBCLIENT_CONFIG_FILE_PATH", "/peer/client"),
            ("DATA_PLANE_CONFIG_FILE_PATH", "/peer/contract"),
            // With no files, it exports neither metrics nor traces.
            ("CONFIG_OBSERVABILITY_PATH", "/none"),
            ("EGRESSES_INITIAL_CAPACITY", "20"),
            ("SERVICE_NAMESPACE", namespace.name()),
            ("WAIT_STARTUP_SECONDS", "60"),
            // In place of the image's, which are for a quick start.
            ("JAVA_TOOL_OPTIONS", &format!("{JVM} {jvm}")),
        ]);
        let mounts = json!([{"name": "files", "mountPath": "/peer"}, {"name": "jar", "mountPath": "/peer.jar"}]);
        let command = ["sh", "-c", "exec java -jar /peer.jar"];
        let spec = json!({
            "containers": [{"name": "main", "image": Kafka::IMAGE, "command": command, "env": env, "volumeMounts": mounts}],
            "volumes": [{"name": "files", "hostPath": {"path": this.files.path()}}, {"name": "jar", "hostPath": {"path": jar}}],
            "restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
        });
        namespace.apply_json(&object("v1", "Pod", POD, spec)).await;
        this
    }

    /// By renaming, so that the dispatcher never reads half a file.
    fn write(&self, name: &str, text: &str) {
        let draft = self.files.path().join("draft");
        fs::write(&draft, text).and_then(|()| fs::rename(draft, self.files.path().join(name))).unwrap();
    }

    /// It takes any generation but the one before.
    fn write_contract(&self, resources: &[Value]) {
        self.write("contract", &json!({"generation": fastrand::u32(..), "resources": resources}).to_string());
    }
}

impl Dispatcher for KnativeDispatcher {
    fn pod(&self) -> Pod {
        self.namespace.pod(POD)
    }

    async fn start(&self, groups: &[Ordering], sink: &str) {
        let ids = Vec::from_iter(groups.iter().map(|_| format!("peer-{}", fastrand::u64(..))));
        let resource = |(ordering, id): (&Ordering, &String)| {
            let reference = json!({"uuid": id, "namespace": self.namespace.name(), "name": id, "kind": "KafkaSource"});
            let egress = json!({
                "uid": id, "consumerGroup": id, "reference": reference, "destination": sink, "discardReply": {},
                "deliveryOrder": ordering.name().to_uppercase(), "vReplicas": 1,
            });
            json!({"uid": id, "reference": reference, "topics": [TOPIC], "bootstrapServers": self.server, "egresses": [egress]})
        };
        self.write_contract(&Vec::from_iter(groups.iter().zip(&ids).map(resource)));
        let all = async || {
            let logs = self.pod().logs();
            let assigned = |id: &&String| logs.lines().any(|line| line.starts_with(ASSIGNED) && line.contains(*id));
            ids.iter().find(|id| !assigned(id)).map_or(Ok(()), |id| Err(format!("{id} has none")))
        };
        self.namespace.eventually("the groups to get their partitions", all).await;
    }

    async fn stop(&self) {
        self.write_contract(&[]);
    }
}
