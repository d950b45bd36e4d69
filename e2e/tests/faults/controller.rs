//! An installed controller, which reaches the API server through a relay.

use e2e::{Chart, Cluster, Json, Namespace, Pod, Relay, Release, Signal, Value, controllers::Descriptor, json, merged};

use crate::{
    brokers::Brokers,
    rig::{PATIENCE, PLANNER},
};

pub(crate) struct Controller {
    pub(crate) descriptor: &'static Descriptor,
    pub(crate) relay: Relay,
    pub(crate) system: Namespace,
}

impl Controller {
    pub(crate) async fn install(cluster: &Cluster, brokers: &Brokers, descriptor: &'static Descriptor) -> Self {
        let relay = Relay::start(cluster, descriptor.chart).await;
        let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await.within(PATIENCE);
        let variables = brokers.variables();
        let mut values = merged(descriptor.values(&variables), variables.expand(descriptor.fault_values).remove(0));
        values["extraEnv"] = relay.env();
        values["podAnnotations"] = json!({Pod::NO_BACKOFF: "true"});
        Release::new(Chart::named(descriptor.chart), system.clone(), descriptor.chart).upgrade(values).await;
        Self { descriptor, relay, system }
    }

    /// Of the release, its Deployment, its account and its Lease.
    pub(crate) fn name(&self) -> &'static str {
        self.descriptor.chart
    }

    pub(crate) fn user(&self) -> String {
        self.system.user(self.name())
    }

    /// Does not wait.
    pub(crate) async fn set_replicas(&self, replicas: usize) {
        self.system.patch("deployment", self.name(), json!({"spec": {"replicas": replicas}})).await;
    }

    /// Waits until exactly `replicas` pods exist, and are ready.
    pub(crate) async fn scale(&self, replicas: usize) {
        self.set_replicas(replicas).await;
        self.system.wait_rollout(self.name()).await;
        let counted = async || match self.pods().await.len() {
            count if count == replicas => Ok(()),
            count => Err(count),
        };
        self.system.eventually(&format!("{replicas} pods of {}", self.name()), counted).await;
    }

    /// Also those that are ending.
    pub(crate) async fn pods(&self) -> Vec<Value> {
        self.system.list("pods", &format!("app.kubernetes.io/name={}", self.name())).await
    }

    pub(crate) async fn restarts(&self) -> u64 {
        let pods = self.pods().await;
        pods.iter().filter_map(|pod| pod["status"]["containerStatuses"][0]["restartCount"].as_u64()).sum()
    }

    async fn variables(&self) -> Vec<Value> {
        let deployment = self.system.get("deployment", self.name()).await;
        deployment["spec"]["template"]["spec"]["containers"][0]["env"].items().to_vec()
    }

    /// Replaces the pods, and waits until one of the new ones leads.
    pub(crate) async fn set_lease_seconds(&self, seconds: u64) {
        let index = self.variables().await.iter().position(|it| it["name"] == "WEIR_LEASE_SECONDS").unwrap();
        let path = format!("/spec/template/spec/containers/0/env/{index}/value");
        let patch = json!([{"op": "replace", "path": path, "value": seconds.to_string()}]);
        self.system.patch("deployment", self.name(), patch).await;
        self.system.wait_rollout(self.name()).await;
        self.system.wait_for("lease", self.name(), |it| it["spec"]["leaseDurationSeconds"] == seconds).await;
    }

    /// Waits until a replica holds the Lease, and returns the Lease and the replica.
    pub(crate) async fn leader(&self) -> (Value, Pod) {
        let lease = self.system.wait_for("lease", self.name(), |lease| !holder(lease).is_empty()).await;
        let pod = self.system.pod(holder(&lease).split('_').next().unwrap());
        (lease, pod)
    }

    /// Kills the leader, and spares the test the wait for its Lease to expire.
    pub(crate) async fn crash(&self) {
        self.leader().await.1.signal(Signal::KILL);
        self.relay.disconnect();
        self.system.patch("lease", self.name(), json!({"spec": {"holderIdentity": ""}})).await;
    }

    /// Runs `plan` with the controller's own settings. In a pod, because those refer to its fields.
    pub(crate) async fn plan(&self) -> Result<(), String> {
        let mut env = self.variables().await;
        env.retain(|variable| variable["name"] != "KUBERNETES_SERVICE_HOST");
        let container =
            json!({"name": "plan", "image": format!("weir.invalid/{}", self.name()), "args": ["plan"], "env": env});
        self.system.try_run_pod(json!({"serviceAccountName": PLANNER, "containers": [container]})).await.map(drop)
    }
}

pub(crate) fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].text()
}
