//! Three servers that form a cluster: a pod each, with a disk that outlives it.

use std::{fs, net::SocketAddr, ops::Range, path::PathBuf, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{Json, Namespace, Pod, Signal, manifest::object, merged};

/// Three JVMs are slow to start on a small machine.
const DEADLINE: Duration = Duration::from_secs(240);
const CLUSTER_LABEL: &str = "e2e.weir/cluster";
const SERVER_LABEL: &str = "e2e.weir/server";

pub struct Servers {
    pub(super) namespace: Namespace,
    name: &'static str,
    container: Value,
}

impl Servers {
    pub const ALL: Range<usize> = 0..3;

    /// Starts nothing yet. `container` finds its configuration in `/config/server`, and its disk in `/data`.
    pub(super) async fn new(namespace: &Namespace, name: &'static str, container: Value) -> Self {
        let peers = json!({"selector": {CLUSTER_LABEL: name}, "clusterIP": "None", "publishNotReadyAddresses": true});
        namespace.apply_json(&object("v1", "Service", &format!("{name}-peers"), peers)).await;
        let mounts = ["config", "data"].map(|volume| json!({"name": volume, "mountPath": format!("/{volume}")}));
        let container = merged(container, json!({"name": name, "volumeMounts": mounts}));
        Self { namespace: namespace.within(DEADLINE), name, container }
    }

    /// Makes a Service that leads to every ready server, and returns its address.
    pub(super) async fn expose(&self, service: &str, port: u16) -> SocketAddr {
        self.service(service, port, json!({CLUSTER_LABEL: self.name})).await
    }

    /// A loopback address that leads to one server, also after it was replaced.
    pub(super) async fn forward(&self, server: usize, port: u16) -> SocketAddr {
        let name = self.name_of(server);
        self.namespace.cluster().forward(self.service(&name, port, json!({SERVER_LABEL: name})).await)
    }

    async fn service(&self, name: &str, port: u16, selector: Value) -> SocketAddr {
        let spec = json!({"selector": selector, "ports": [{"port": port}]});
        self.namespace.apply_json(&object("v1", "Service", name, spec)).await;
        self.namespace.service_address(name, port).await
    }

    pub(super) fn configure(&self, server: usize, text: &str) {
        let directory = self.volume(server, "config");
        fs::create_dir_all(&directory).and_then(|()| fs::write(directory.join("server"), text)).unwrap();
    }

    pub(super) fn name_of(&self, server: usize) -> String {
        format!("{}-{server}", self.name)
    }

    /// The name under which pods, the other servers among them, reach a server.
    pub(super) fn host(&self, server: usize) -> String {
        format!("{}.{}-peers.{}.svc.cluster.local", self.name_of(server), self.name, self.namespace.name())
    }

    fn volume(&self, server: usize, name: &str) -> PathBuf {
        let servers = self.namespace.cluster().folder().file("servers");
        servers.join(self.namespace.name()).join(self.name_of(server)).join(name)
    }

    pub fn pod(&self, server: usize) -> Pod {
        self.namespace.pod(&self.name_of(server))
    }

    /// Starts the servers that do not run, thaws those that are frozen, and waits until all are ready.
    pub async fn run_all(&self) {
        join_all(Self::ALL.map(|server| self.run(server))).await;
    }

    async fn run(&self, server: usize) {
        let name = self.name_of(server);
        let volumes = ["config", "data"].map(|it| json!({"name": it, "hostPath": {"path": self.volume(server, it)}}));
        let spec = json!({
            "hostname": name,
            "subdomain": format!("{}-peers", self.name),
            "automountServiceAccountToken": false,
            "restartPolicy": "Never",
            "containers": [self.container],
            "volumes": volumes,
        });
        let labels = json!({"metadata": {"labels": {CLUSTER_LABEL: self.name, SERVER_LABEL: name}}});
        let pod = self.namespace.apply_json(&merged(object("v1", "Pod", &name, spec), labels)).await;
        if pod["status"]["phase"].text() == "Running" {
            self.pod(server).signal(Signal::CONT);
        }
        self.namespace.wait_ready("pod", &name).await;
    }

    /// The server's connections stay open, and nothing answers on them.
    pub fn freeze(&self, server: usize) {
        self.pod(server).signal(Signal::STOP);
    }

    /// Stops a server as a crash would.
    pub async fn kill(&self, server: usize) {
        self.pod(server).signal(Signal::KILL);
        self.namespace.remove("pod", &self.name_of(server)).await;
    }

    /// Kills a server and erases its disk.
    pub async fn lose(&self, server: usize) {
        self.kill(server).await;
        fs::remove_dir_all(self.volume(server, "data")).expect("the server has a disk");
    }
}
