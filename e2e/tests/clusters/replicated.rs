//! Three Kafka brokers and three NATS servers, and charts with their default values.

use std::time::{Duration, Instant};

use e2e::{
    Cluster, Json, KafkaCluster, Namespace, NatsCluster, Signal, json,
    orders::{self, Brokers},
};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::pipeline::{Pipeline, inbound, source, stream, wait_false};

/// A Stream's topic is checked once a minute.
const PATIENCE: Duration = Duration::from_secs(150);

struct Site {
    kafka: KafkaCluster,
    nats: NatsCluster,
}

/// The servers, whole and for the caller alone, and a namespace.
async fn site() -> (MutexGuard<'static, Site>, Namespace) {
    static SITE: OnceCell<Mutex<Site>> = OnceCell::const_new();
    let cluster = Cluster::shared().await;
    let start = async || {
        let install = async {
            for chart in orders::CHARTS {
                cluster.shared_release(chart, json!({})).await;
            }
        };
        let (kafka, nats, ()) = tokio::join!(KafkaCluster::start(&cluster), NatsCluster::start(&cluster), install);
        Mutex::new(Site { kafka, nats })
    };
    let site = SITE.get_or_init(start).await.lock().await;
    // A test that has failed may have left a server down.
    tokio::join!(site.kafka.recover(), site.nats.servers.run_all());
    (site, cluster.namespace().await.within(PATIENCE))
}

#[tokio::test]
async fn every_total_is_exact_whatever_fails() {
    let (site, ns) = site().await;
    orders::run(&ns, Brokers::Clusters(&site.kafka, &site.nats)).await;
}

/// One test, because the objects on both kinds of topic take a while to notice the same fault.
#[tokio::test]
async fn a_frozen_broker_stops_only_the_topic_that_has_one_replica() {
    let (site, ns) = site().await;
    let (kafka, pipeline) = (&site.kafka, Pipeline::new(&ns).await);
    let frozen = 1;
    let single = format!("single-{}", ns.name());
    // Not on broker 0, whose disk the other test erases: such a partition may never get a leader again.
    kafka.create_topic_on(&single, &[&[2], &[frozen as i32]]).await;
    let replicated = pipeline.objects(KafkaCluster::SERVER);
    let fragile = [stream(&single), inbound(&single), source(&single, KafkaCluster::SERVER)];
    let all = [&replicated[..], &fragile].concat();
    pipeline.apply(&all).await;
    pipeline.wait_ready(&all).await;
    pipeline.round().await;

    let metadata = kafka.metadata().await;
    let made = metadata.topics().iter().filter(|topic| topic.name().contains(ns.name()) && topic.name() != single);
    let replicas = Vec::from_iter(made.map(|topic| topic.partitions().iter().map(|it| it.replicas().len()).min()));
    assert_eq!(replicas, [Some(3); 5], "two Streams, and a processor's changelog, repartition and dead letters");
    wait_false(&ns, &stream(&single), "Replicated", &["replica", "kafka-reassign-partitions"]).await;

    // Its port still takes connections, so it stays behind the bootstrap Service.
    kafka.servers.freeze(frozen);
    let began = Instant::now();
    pipeline.round().await;
    println!("events flow {:.1?} after the freeze", began.elapsed());

    // New clients, of which every third is led to the frozen broker first.
    let system = ns.cluster().namespace_named(Cluster::SYSTEM_NAMESPACE).await;
    system.pods("weir.dev/pool=source").await[0].signal(Signal::KILL);
    ns.pods(&format!("streaming-inbound={}", pipeline.input)).await[0].signal(Signal::KILL);
    ns.pods("stream-processor").await[0].container("stream-processor").signal(Signal::KILL);
    let began = Instant::now();
    pipeline.round().await;
    println!("events flow {:.1?} after the restarts", began.elapsed());

    for object in &fragile {
        wait_false(&ns, object, "Ready", &["no leader", object.name()]).await;
    }
    pipeline.wait_ready(&replicated).await;

    kafka.recover().await;
    pipeline.wait_ready(&all).await;
    pipeline.round().await;
}
