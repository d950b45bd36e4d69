//! The controller dies at each write of a sample's life in turn.

use std::collections::BTreeMap;

use e2e::{
    HeldWrite, HeldWrites,
    controllers::{DURABLES, GROUPS, TOPICS},
};
use http::Method;

use crate::{
    controller::Controller,
    rig::{PATIENCE, each},
};

#[tokio::test]
async fn a_crash_at_each_write_loses_nothing() {
    each(1, async |trial| {
        let controller = trial.controller;
        // A step takes dozens of restarts.
        trial.ns = trial.ns.within(PATIENCE * 4);
        for step in ["creation", "edit", "deletion"] {
            let mut writes = controller.relay.hold_writes();
            let (done, finished) = tokio::sync::oneshot::channel();
            let work = async {
                if step == "deletion" {
                    trial.delete("a").await
                } else {
                    trial.write("a").await
                }
                trial.settle().await;
                done.send(()).unwrap();
            };
            let ((), crashes) = tokio::join!(work, crash_at_each(controller, &mut writes, finished));
            println!("{} crashed {crashes} times in the {step}", controller.name());
            assert!(crashes > 0, "{} wrote nothing in the {step}", controller.name());
        }
    })
    .await;
}

/// A write lands, but the controller dies without the answer; from then on that write passes. A controller that may
/// have changed a broker just before the write first dies once with the write lost.
async fn crash_at_each(controller: &Controller, writes: &mut HeldWrites, finished: impl Future) -> usize {
    let losses =
        controller.descriptor.inventory.iter().any(|(kind, _)| [DURABLES, GROUPS, TOPICS].contains(kind)).into();
    let (mut crashes, mut finished) = (BTreeMap::<String, usize>::new(), std::pin::pin!(finished));
    loop {
        let mut write = tokio::select! {
            write = writes.next() => write,
            _ = &mut finished => return crashes.values().sum(),
        };
        let so_far = crashes.entry(identity(&write)).or_default();
        if *so_far < losses || *so_far == losses && write.land().await {
            *so_far += 1;
            controller.crash().await;
        } else {
            write.release();
        }
    }
}

/// Leaves out versions, times and preconditions, in which a write differs from its repetition.
fn identity(write: &HeldWrite) -> String {
    let (method, body) = (write.request.method(), String::from_utf8_lossy(write.request.body()));
    let body = if method == Method::DELETE { String::new() } else { body.replace(char::is_numeric, "") };
    format!("{method} {} {body}", write.request.uri().path())
}
