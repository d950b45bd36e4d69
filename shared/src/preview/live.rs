//! The real cluster, for `plan`. This is its only client, and it sends nothing but GET.

use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Runtime;

use crate::ApiError;

const TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct LiveCluster {
    /// A runtime of its own, because the controller's has a simulated clock.
    runtime: &'static Runtime,
    client: kube::Client,
}

impl LiveCluster {
    /// Connects, and also returns the account's namespace.
    pub(super) fn connect() -> anyhow::Result<(Self, String)> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        // The last handle may go in an asynchronous task, where a runtime must not be dropped.
        let runtime = &*Box::leak(Box::new(runtime));
        runtime.block_on(async {
            let config = kube::Config::infer().await.context("found no cluster: set KUBECONFIG, or run in a pod")?;
            let namespace = config.default_namespace.clone();
            Ok((Self { runtime, client: config.try_into()? }, namespace))
        })
    }

    pub(super) async fn get(&self, uri: &str) -> Result<String, ApiError> {
        let request = http::Request::get(uri).body(Vec::new()).map_err(ApiError::no_response)?;
        let (runtime, client) = (self.runtime, self.client.clone());
        let read = async move { tokio::time::timeout(TIMEOUT, client.request_text(request)).await };
        // The controller's clock stands still while a blocking task runs.
        let response = tokio::task::spawn_blocking(move || runtime.block_on(read)).await;
        Ok(response.map_err(ApiError::no_response)?.map_err(ApiError::no_response)??)
    }
}
