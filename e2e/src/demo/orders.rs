//! Totals stay exact while every part of a pipeline fails.

use super::{install, start_kafka, start_nats};
use crate::{
    Namespace,
    orders::{self, Brokers, CHARTS, MANIFEST},
    workspace,
};

pub(super) async fn show(namespace: &Namespace) {
    for chart in CHARTS {
        install(namespace.cluster(), chart).await;
    }
    start_kafka(namespace.cluster()).await;
    start_nats(namespace.cluster()).await;
    println!("\n$ cat {MANIFEST}\n{}\n$ kubectl apply -f {MANIFEST}\n", workspace::read(MANIFEST));
    orders::run(namespace, Brokers::Single).await;
}
