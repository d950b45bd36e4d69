//! JSON requests to the API server.

use std::{fmt, path::Path, time::Duration};

use http::{Method, Request, header::CONTENT_TYPE};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::{runtime::Handle, time::timeout};

pub(crate) const APPLY: &str = "application/apply-patch+yaml";
pub(crate) const JSON_PATCH: &str = "application/json-patch+json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(crate) const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

/// Why a request failed: the API server's own words, or code 0 if it did not answer.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub(crate) code: u16,
    pub(crate) message: String,
}

fn unanswered(error: impl fmt::Display) -> Failure {
    Failure { code: 0, message: error.to_string() }
}

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) client: kube::Client,
    /// Pooled connections die with the runtime that opened them, and each test has its own. So requests run on the
    /// runtime that made the client.
    runtime: Handle,
}

impl Api {
    pub(crate) async fn connect(kubeconfig: &Path) -> anyhow::Result<Self> {
        let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.default_retry = false;
        config.proxy_url = None;
        Ok(Self { client: config.try_into()?, runtime: Handle::current() })
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value, Failure> {
        self.send(Method::GET, path, "application/json", &Value::Null).await
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Value, Failure> {
        self.send(Method::POST, path, "application/json", body).await
    }

    pub(crate) async fn patch(&self, path: &str, kind: &str, body: &Value) -> Result<Value, Failure> {
        self.send(Method::PATCH, path, kind, body).await
    }

    pub(crate) async fn delete(&self, path: &str, options: &Value) -> Result<Value, Failure> {
        self.send(Method::DELETE, path, "application/json", options).await
    }

    /// An answer that is not JSON, such as that of `/readyz`, comes back as a string.
    async fn send(&self, method: Method, path: &str, kind: &str, body: &Value) -> Result<Value, Failure> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, kind).body(body);
        let (client, request) = (self.client.clone(), request.map_err(unanswered)?);
        let answer =
            self.runtime.spawn(async move { timeout(Duration::from_secs(60), client.request_text(request)).await });
        match answer.await.map_err(unanswered)?.map_err(unanswered)? {
            Ok(text) => Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))),
            Err(kube::Error::Api(status)) => Err(Failure { code: status.code, message: status.message }),
            Err(error) => Err(unanswered(error)),
        }
    }
}
