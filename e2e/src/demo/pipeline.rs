//! Four controllers in a row: a ContainerSource and a NATSTrigger feed an Inbound, a StreamProcessor keeps totals,
//! and a KafkaSource delivers them.

use super::{PATIENCE, apply, install, kubectl, start_kafka, start_nats, streamprocessor::total};
use crate::Namespace;

const CHARTS: [&str; 4] =
    ["containersource-controller", "nats-trigger-controller", "streamprocessor-controller", "consumergroup-controller"];
/// The keys of the totals. Each source sends the amounts 1, 2, 3 and so on.
const TYPES: [&str; 2] = ["dev.weir.heartbeat", "dev.weir.nats.message"];
/// Of each source.
const EVENTS: i64 = 10;

pub(super) async fn show(namespace: &Namespace) {
    for chart in CHARTS {
        install(namespace.cluster(), chart).await;
    }
    start_kafka(namespace.cluster()).await;
    start_nats(namespace.cluster()).await;
    let namespace = &namespace.within(PATIENCE);
    apply(namespace, "examples/pipeline.yaml").await;
    for (kind, name) in
        [("containersource", "till"), ("natstrigger", "web"), ("streamprocessor", "totals"), ("kafkasource", "totals")]
    {
        namespace.wait_ready(kind, name).await;
    }
    kubectl(namespace, &["get", "containersources,natstriggers,inbounds,streams,streamprocessors,kafkasources"]).await;
    // Only now, because core NATS keeps nothing for a subscriber that is not there yet.
    let publisher = ["--server=nats.nats-io.svc.cluster.local", "--field=amount", "sales.web"];
    kubectl(namespace, &[&["run", "web", "--image=weir/nats-publish", "--"][..], &publisher].concat()).await;

    println!("\n$ kubectl logs deployment/total-display");
    let display = namespace.pods_of("total-display").await.remove(0);
    for type_ in TYPES {
        let arrived = async || {
            let log = display.logs();
            let own = log.lines().filter(|line| line.contains(&format!(" ce-key={type_} ")));
            let totals = Vec::from_iter(own.filter_map(|line| total(&line[line.find('{')?..])).take(EVENTS as usize));
            if totals.len() == EVENTS as usize { Ok(totals) } else { Err(log) }
        };
        let totals = namespace.eventually("the totals", arrived).await;
        println!("{type_}: {:?}", Vec::from_iter(totals.iter().map(|(sum, _)| sum)));
        assert_eq!(totals, Vec::from_iter((1..=EVENTS).map(|n| (n * (n + 1) / 2, n))), "the totals are wrong");
    }
    println!("\nThe totals are right: the first {EVENTS} events of each source counted once each.");
}
