//! The leader of two replicas ends, dies or freezes.

use std::time::{Duration, Instant};

use e2e::{
    Json, Signal, Value,
    controllers::{GROUPS, TOPICS},
    json,
};
use futures::{TryStreamExt, future::join_all};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, WatchEvent, WatchParams};

use crate::{
    controller::{Controller, holder},
    rig::{PATIENCE, Rig, each},
    trial::Trial,
};

const DEFAULT_LEASE_SECONDS: u64 = 15;

#[tokio::test]
async fn after_sigterm_the_successor_does_not_wait_for_the_lease() {
    each(2, async |trial| {
        // No test would outwait this Lease.
        trial.controller.set_lease_seconds(3600).await;
        trial.controller.scale(2).await;
        trial.write("a").await;
        trial.settle().await;
        let (before, _) = succession(trial.controller, Signal::TERM).await;
        assert_eq!(holder(&before), "", "{} did not release its Lease", trial.controller.name());
        trial.write("a").await;
        trial.settle().await;
        trial.controller.set_lease_seconds(DEFAULT_LEASE_SECONDS).await;
    })
    .await;
}

#[tokio::test]
async fn after_sigkill_the_successor_waits_until_the_leader_could_write_no_more() {
    each(2, async |trial| {
        trial.write("a").await;
        trial.write("b").await;
        trial.settle().await;
        trial.write("a").await;
        trial.delete("b").await;
        let (before, after) = succession(trial.controller, Signal::KILL).await;
        let time = |lease: &Value, field| lease["spec"][field].text().parse::<Timestamp>().unwrap();
        let waited = time(&after, "acquireTime").duration_since(time(&before, "renewTime"));
        assert!(waited >= SignedDuration::from_secs(DEFAULT_LEASE_SECONDS as i64) * 2 / 3, "it waited only {waited:?}");
        trial.write("c").await;
    })
    .await;
}

#[tokio::test]
async fn no_write_of_a_frozen_leader_lasts() {
    each(2, async |trial| {
        let (controller, (_, frozen)) = (trial.controller, trial.controller.leader().await);
        let mut writes = controller.relay.hold_writes();
        let telling = async {
            loop {
                let write = writes.next().await;
                if write.request.uri().path().contains(controller.descriptor.telling_write) {
                    return write;
                }
                write.release();
            }
        };
        let ((), late) = tokio::join!(trial.write("a"), tokio::time::timeout(PATIENCE, telling));
        let mut late = late.unwrap();
        succession_after(controller, async || {
            frozen.signal(Signal::STOP);
            drop(writes);
        })
        .await;
        trial.write("a").await;
        trial.settle().await;

        late.land().await;
        late.release();
        frozen.signal(Signal::CONT);
        controller.system.wait_metric(&frozen, "weir_leader", &[], |leads| leads == 0.0).await;
        assert_ne!(controller.leader().await.1.name(), frozen.name());
    })
    .await;
}

#[tokio::test]
async fn a_deposed_leaders_queued_work_does_not_reach_kafka() {
    Rig::turn(depose_while_kafka_is_frozen).await;
}

async fn depose_while_kafka_is_frozen(rig: &Rig) {
    let mut trials = rig.trials(1).await;
    trials
        .retain(|trial| trial.controller.descriptor.inventory.iter().any(|(kind, _)| [GROUPS, TOPICS].contains(kind)));
    let give_lease = async |trial: &Trial<'_>, holder: &str| {
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 3600});
        trial.controller.system.patch("lease", trial.controller.name(), json!({"spec": spec})).await;
    };
    // The read that precedes each write waits for the broker, and returns when the Lease is another's.
    rig.brokers.kafka.pod().signal(Signal::STOP);
    join_all(trials.iter_mut().map(async |trial| {
        let (controller, leader) = (trial.controller, trial.controller.leader().await.1);
        trial.write("a").await;
        let kind = trial.sample("a", "").pop().unwrap().0;
        trial.ns.wait_for(&kind, "a", |object| object["metadata"]["finalizers"].is_array()).await;
        give_lease(trial, "another").await;
        controller.system.wait_metric(&leader, "weir_leader", &[], |leads| leads == 0.0).await;
    }))
    .await;
    rig.brokers.kafka.pod().signal(Signal::CONT);
    // Nothing tells when a write has not come.
    for _ in 0..10 {
        for kind in [GROUPS, TOPICS] {
            assert_eq!(rig.brokers.list(kind).await, Some(Vec::new()), "{kind}");
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    join_all(trials.into_iter().map(async |trial| {
        give_lease(&trial, "").await;
        trial.end().await;
    }))
    .await;
}

async fn succession(controller: &Controller, signal: Signal) -> (Value, Value) {
    let (leader, started) = (controller.leader().await.1, Instant::now());
    let leases = succession_after(controller, async || leader.signal(signal)).await;
    println!("{} had a new leader {:.1?} after {signal:?}", controller.name(), started.elapsed());
    leases
}

/// Returns the Lease as it was just before, and just after, another replica took it.
async fn succession_after(controller: &Controller, fault: impl AsyncFnOnce()) -> (Value, Value) {
    let first = controller.leader().await.0;
    let leases = Api::<Lease>::namespaced(controller.system.cluster().client().await, controller.system.name());
    let only_ours = WatchParams::default().fields(&format!("metadata.name={}", controller.name()));
    let events =
        leases.watch(&only_ours.timeout(PATIENCE.as_secs() as u32), first["metadata"]["resourceVersion"].text()).await;
    let (mut events, mut before) = (std::pin::pin!(events.unwrap()), first.clone());
    fault().await;
    while let Some(event) = events.try_next().await.unwrap() {
        let WatchEvent::Modified(lease) = event else { continue };
        let lease = json!(lease);
        if !["", holder(&first)].contains(&holder(&lease)) {
            return (before, lease);
        }
        before = lease;
    }
    panic!("no replica of {} took over from {before}", controller.name());
}
