//! The cluster, the brokers and the controllers that all faults share.

use std::time::Duration;

use e2e::{Cluster, controllers::ALL};
use futures::future::join_all;
use tokio::sync::Mutex;

use crate::{brokers::Brokers, controller::Controller, trial::Trial};

/// Longer than a controller's longest backoff, with room for a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(150);
/// An administrator's account, which runs `plan`.
pub(crate) const PLANNER: &str = "planner";

pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    pub(crate) brokers: Brokers,
    controllers: Vec<Controller>,
}

impl Rig {
    /// Runs `test` when no other uses the rig. One that fails takes the rig with it, and the next starts another.
    pub(crate) async fn turn(test: impl AsyncFnOnce(&Self)) {
        static RIG: Mutex<Option<Rig>> = Mutex::const_new(None);
        let mut place = RIG.lock().await;
        let rig = match place.take() {
            Some(rig) => rig,
            None => Self::start().await,
        };
        test(&rig).await;
        *place = Some(rig);
    }

    async fn start() -> Self {
        let cluster = Cluster::start().await;
        let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await;
        let account = format!("--serviceaccount={}:{PLANNER}", system.name());
        system.kubectl(&["create", "serviceaccount", PLANNER]).await;
        system.kubectl(&["create", "clusterrolebinding", PLANNER, "--clusterrole=cluster-admin", &account]).await;
        let brokers = Brokers::start(&cluster).await;
        let controllers = join_all(ALL.iter().map(|it| Controller::install(&cluster, &brokers, it))).await;
        Self { cluster, brokers, controllers }
    }

    /// Begins a trial of each controller.
    pub(crate) async fn trials(&self, replicas: usize) -> Vec<Trial<'_>> {
        join_all(self.controllers.iter().map(|controller| Trial::begin(self, controller, replicas))).await
    }
}

/// Puts every controller through `fault`, and then checks that it has recovered.
pub(crate) async fn each(replicas: usize, fault: impl AsyncFn(&mut Trial<'_>)) {
    Rig::turn(async |rig| {
        let trials = rig.trials(replicas).await.into_iter().map(async |mut trial| {
            fault(&mut trial).await;
            trial.end().await;
        });
        join_all(trials).await;
    })
    .await;
}
