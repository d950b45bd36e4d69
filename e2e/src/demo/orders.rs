//! Totals stay exact while every part of a pipeline fails.

use super::install;
use crate::{
    Namespace,
    orders::{self, Brokers, CHARTS, MANIFEST},
    workspace,
};

pub(super) async fn show(namespace: &Namespace) {
    install(namespace.cluster(), &CHARTS).await;
    println!("\n$ cat {MANIFEST}\n{}\n$ kubectl apply -f {MANIFEST}\n", workspace::read(MANIFEST));
    orders::run(namespace, Brokers::Single).await;
}
