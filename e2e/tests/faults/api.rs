//! The API server goes away, falls behind or silent, is overloaded, or lacks a kind.

use std::time::{Duration, Instant};

use e2e::{Json, json};
use futures::future::join_all;

use crate::rig::{Rig, each};

#[tokio::test]
async fn a_missing_crd_is_reported_and_waited_for() {
    each(0, async |trial| {
        let (controller, system) = (trial.controller, &trial.controller.system);
        let crd = system.get("customresourcedefinition", controller.descriptor.crd).await;
        system.remove("customresourcedefinition", crd.name()).await;

        controller.set_replicas(1).await;
        let pod = system.eventually("a pod", async || controller.pods().await.pop().ok_or("none")).await;
        let pod = system.pod(pod.name());
        pod.wait_log(crd["spec"]["names"]["plural"].text()).await;
        controller.system.wait_metric(&pod, "weir_watches_failing", &[], |failing| failing >= 1.0).await;
        assert_eq!(pod.try_get("metrics", "/readyz").await.unwrap().status(), 503);
        pod.get("metrics", "/healthz").await;

        let (api_version, kind, name) = (&crd["apiVersion"], &crd["kind"], crd.name());
        let crd = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": crd["spec"]});
        system.apply_json(&crd).await;
        trial.write("a").await;
        trial.settle().await;
        assert_eq!(controller.restarts().await, 0);
    })
    .await;
}

#[tokio::test]
async fn a_restart_of_the_api_server_is_outlasted() {
    Rig::turn(restart_the_api_server).await;
}

async fn restart_the_api_server(rig: &Rig) {
    let mut trials = rig.trials(1).await;
    let before = join_all(trials.iter_mut().map(async |trial| {
        trial.write("a").await;
        trial.write("b").await;
        trial.settle().await;
        let leader = trial.controller.leader().await.1;
        (trial.controller.restarts().await, leader.logs().len(), leader)
    }))
    .await;
    // The outage begins in the middle of work, and lasts until the leaders have given up their Leases.
    join_all(trials.iter_mut().map(async |trial| {
        trial.write("a").await;
        trial.delete("b").await;
    }))
    .await;
    rig.cluster.stop_api_server().await;
    for (trial, (_, seen, leader)) in trials.iter().zip(&before) {
        let gave_up = async || leader.logs()[*seen..].contains("no longer leading");
        trial.ns.wait_until(&format!("{} to stand down", leader.name()), gave_up).await;
    }
    rig.cluster.start_api_server().await;

    join_all(trials.into_iter().zip(before).map(async |(mut trial, (restarts, ..))| {
        trial.write("c").await;
        let controller = trial.controller;
        trial.end().await;
        assert_eq!(controller.restarts().await, restarts, "{} was restarted", controller.name());
    }))
    .await;
}

#[tokio::test]
async fn watches_of_children_lag() {
    each(1, async |trial| {
        trial.write("a").await;
        trial.write("b").await;
        trial.settle().await;
        let (controller, leader) = (trial.controller, trial.controller.leader().await.1);
        let crd = controller.descriptor.crd;
        controller.relay.lag_watches(move |resource| !crd.starts_with(resource));
        trial.delete("b").await;
        for name in ["a", "c", "a", "c"] {
            let passes = controller.system.wait_metric(&leader, "weir_reconciles_total", &[], |_| true).await;
            trial.write(name).await;
            controller.system.wait_metric(&leader, "weir_reconciles_total", &[], |now| now > passes).await;
        }
        controller.relay.catch_up();
    })
    .await;
}

#[tokio::test]
async fn watches_expire_with_changes_unseen() {
    each(1, async |trial| {
        for name in ["a", "b", "c"] {
            trial.write(name).await;
        }
        trial.settle().await;
        trial.controller.relay.lag_watches(|_| true);
        trial.delete_child(2).await;
        trial.write("a").await;
        trial.delete("b").await;
        trial.write("d").await;

        let audit = trial.ns.cluster().audit();
        trial.controller.relay.expire_watches().await;
        trial.settle().await;
        let (crd, reads) = (trial.controller.descriptor.crd, audit.reads(&trial.controller.user()));
        assert!(
            reads.iter().any(|read| read.verb == "list" && crd.starts_with(&read.resource)),
            "no new list of {crd}"
        );
    })
    .await;
}

#[tokio::test]
async fn connections_go_silent() {
    each(1, async |trial| {
        let (controller, leader) = (trial.controller, trial.controller.leader().await.1);
        let resource = [("resource", controller.descriptor.crd.split('.').next().unwrap())];
        let before = e2e::metric(&leader.metrics().await, "weir_watch_errors_total", &resource).unwrap_or_default();
        controller.relay.silence();
        let silenced = Instant::now();
        trial.write("a").await;
        controller.system.wait_metric(&leader, "weir_watch_errors_total", &resource, |now| now > before).await;
        assert!(silenced.elapsed() < Duration::from_secs(60), "{}: {:?}", controller.name(), silenced.elapsed());
        trial.settle().await;
        println!("{} had caught up {:.1?} after the silence", controller.name(), silenced.elapsed());
    })
    .await;
}

#[tokio::test]
async fn retry_after_is_honoured() {
    each(1, async |trial| {
        let controller = trial.controller;
        let mut refusals = controller.relay.throttle(controller.descriptor.crd.split('.').next().unwrap(), 5);
        controller.relay.disconnect();
        let first = refusals.recv().await.unwrap();
        // Other requests for the kind may have been under way.
        let mut pause = Duration::ZERO;
        while pause < Duration::from_secs(2) {
            pause = refusals.recv().await.unwrap() - first;
        }
        assert!(pause >= Duration::from_secs(5), "{} asked again after {pause:?}", controller.name());
    })
    .await;
}
