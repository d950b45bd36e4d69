//! Three NATS servers with JetStream, at the address that the chart has by default.

use std::net::SocketAddr;

use async_nats::{Client, ConnectOptions};
use serde_json::json;

use crate::{Cluster, Servers, tools};

const PORT: u16 = 4222;
const ROUTE_PORT: u16 = 6222;
const MONITOR_PORT: u16 = 8222;

pub struct NatsCluster {
    pub servers: Servers,
    local: SocketAddr,
}

impl NatsCluster {
    /// Starts the servers behind the Service `nats` of the namespace `nats-io`.
    pub async fn start(cluster: &Cluster) -> Self {
        tools::NATS.fetch().unwrap_or_else(|error| panic!("{error:#}"));
        let container = json!({
            "image": "nats",
            "args": ["--config", "/config/server"],
            "readinessProbe": {"httpGet": {"path": "/healthz", "port": MONITOR_PORT}, "timeoutSeconds": 5},
        });
        let servers = Servers::new(&cluster.namespace_named("nats-io").await, "nats", container).await;
        let routes = Vec::from_iter(Servers::ALL.map(|peer| format!("nats://{}:{ROUTE_PORT}", servers.host(peer))));
        for server in Servers::ALL {
            let configuration = json!({
                "server_name": servers.name_of(server),
                "http_port": MONITOR_PORT,
                "jetstream": {"store_dir": "/data"},
                // Clients know the Service alone.
                "cluster": {"name": "nats", "port": ROUTE_PORT, "routes": routes, "no_advertise": true},
            });
            servers.configure(server, &format!("{configuration:#}"));
        }
        let local = cluster.forward(servers.expose("nats", PORT).await);
        servers.run_all().await;
        Self { servers, local }
    }

    /// A client for the test itself. It moves to another server when its own is gone.
    pub async fn client(&self) -> Client {
        ConnectOptions::new().retry_on_initial_connect().connect(self.local.to_string()).await.unwrap()
    }

    /// The number of the server that JetStream calls `name`.
    pub fn server_named(&self, name: &str) -> usize {
        Servers::ALL.into_iter().find(|server| self.servers.name_of(*server) == name).expect("it is one of ours")
    }
}
