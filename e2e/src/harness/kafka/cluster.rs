//! Three Kafka brokers with the defaults of production, at the addresses that the chart and the examples have.

use std::sync::Arc;

use kafka::rdkafka::{
    admin::{AdminClient, NewTopic, TopicReplication},
    client::DefaultClientContext,
    config::FromClientConfig,
    metadata::{Metadata, MetadataPartition},
};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{CLUSTER_ID, Kafka, LOCAL_PORT, Listener, TIMEOUT, client};
use crate::{Cluster, Servers};

type Admin = AdminClient<DefaultClientContext>;

const PORT: u16 = Listener::Plain as u16;
const CONTROLLER_PORT: u16 = 9099;

const SETTINGS: &str = "
process.roles=broker,controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAIN
listener.security.protocol.map=PLAIN:PLAINTEXT,LOCAL:PLAINTEXT,CONTROLLER:PLAINTEXT
log.dirs=/data/log
auto.create.topics.enable=false
default.replication.factor=3
min.insync.replicas=2

# For a small machine: less to make, and no election because a controller is slow.
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=3
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=65536
group.initial.rebalance.delay.ms=0
num.network.threads=1
num.io.threads=2
controller.quorum.fetch.timeout.ms=5000
controller.quorum.election.timeout.ms=2000
initial.broker.registration.timeout.ms=240000
";

/// A broker's id is its number among the `servers`.
pub struct KafkaCluster {
    pub servers: Servers,
    /// The brokers' addresses for the test, joined by commas.
    local: String,
}

impl KafkaCluster {
    /// The address that pods use.
    pub const SERVER: &str = "kafka.kafka.svc:9092";

    /// Starts the brokers behind the Services `kafka` and `my-cluster-kafka-bootstrap` of the namespace `kafka`.
    pub async fn start(cluster: &Cluster) -> Self {
        Kafka::fetch();
        // A broker that is replaced has another address, which Java would not look up for half a minute.
        let script = format!(
            "[ -d /data/log ] || java kafka.tools.StorageTool format -t {CLUSTER_ID} -c /config/server
             exec java -Xmx384m -Dsun.net.inetaddr.ttl=1 -Dsun.net.inetaddr.negative.ttl=0 kafka.Kafka /config/server"
        );
        let container = json!({
            "image": Kafka::IMAGE,
            "command": ["sh", "-ec", script],
            "env": [{"name": "CLASSPATH", "value": "/opt/kafka/libs/*"}],
            "readinessProbe": {"tcpSocket": {"port": PORT}},
        });
        let servers = Servers::new(&cluster.namespace_named("kafka").await, "kafka", container).await;
        let voters = Vec::from_iter(Servers::ALL.map(|id| format!("{id}@{}:{CONTROLLER_PORT}", servers.host(id))));
        let mut locals = Vec::new();
        for id in Servers::ALL {
            let (host, local) = (servers.host(id), servers.forward(id, LOCAL_PORT).await);
            let own = [
                format!("node.id={id}"),
                format!("controller.quorum.voters={}", voters.join(",")),
                format!("listeners=PLAIN://:{PORT},LOCAL://:{LOCAL_PORT},CONTROLLER://:{CONTROLLER_PORT}"),
                format!(
                    "advertised.listeners=PLAIN://{host}:{PORT},LOCAL://{local},CONTROLLER://{host}:{CONTROLLER_PORT}"
                ),
            ];
            servers.configure(id, &(own.join("\n") + SETTINGS));
            locals.push(local.to_string());
        }
        for service in ["kafka", "my-cluster-kafka-bootstrap"] {
            servers.expose(service, PORT).await;
        }
        let kafka = Self { servers, local: locals.join(",") };
        kafka.recover().await;
        kafka
    }

    /// Has all brokers run, and waits until every replica is in sync.
    pub async fn recover(&self) {
        self.servers.run_all().await;
        let admin = Arc::new(self.client::<Admin>(&[]));
        let in_sync = async || {
            let metadata = metadata(admin.clone()).await?;
            let is_behind = |it: &MetadataPartition| it.isr().len() < it.replicas().len();
            let behind = metadata.topics().iter().filter(|topic| topic.partitions().iter().any(is_behind));
            match (metadata.brokers().len(), Vec::from_iter(behind.map(|topic| topic.name()))) {
                (count, _) if count < Servers::ALL.len() => Err(format!("{count} brokers")),
                (_, behind) if !behind.is_empty() => Err(format!("replicas of {behind:?} are behind")),
                _ => Ok(()),
            }
        };
        self.servers.namespace.eventually("all replicas to be in sync", in_sync).await;
    }

    /// A client for the test itself.
    pub fn client<T: FromClientConfig>(&self, properties: &[(&str, &str)]) -> T {
        client(&self.local, properties)
    }

    /// `brokers` has, for each partition, those that hold it.
    pub async fn create_topic_on(&self, name: &str, brokers: &[&[i32]]) {
        let admin: Admin = self.client(&[]);
        let topic = NewTopic::new(name, brokers.len() as i32, TopicReplication::Variable(brokers));
        admin.create_topics([&topic], &Kafka::patiently()).await.unwrap().remove(0).unwrap();
    }

    /// What the brokers say about themselves and all topics.
    pub async fn metadata(&self) -> Metadata {
        let admin = Arc::new(self.client::<Admin>(&[]));
        self.servers.namespace.eventually("the brokers' metadata", || metadata(admin.clone())).await
    }
}

async fn metadata(admin: Arc<Admin>) -> Result<Metadata, String> {
    let ask = move || admin.inner().fetch_metadata(None, TIMEOUT / 12);
    spawn_blocking(ask).await.unwrap().map_err(|error| error.to_string())
}
