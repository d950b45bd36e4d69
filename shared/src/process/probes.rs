//! `/metrics`, `/healthz`, `/readyz` and `/report`.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    response::IntoResponse,
    routing::get,
};
use http::{StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use prometheus::TextEncoder;
use tower_service::Service;

/// What the program tells its kubelet and its controller.
#[derive(Default)]
pub(super) struct Probes {
    /// What it still waits for: a cause for each part that is not ready.
    pub(super) unready: Mutex<BTreeMap<&'static str, String>>,
    /// The JSON text that `/report` serves.
    pub(super) report: Mutex<Option<String>>,
    /// The program's own routes.
    pub(super) routes: Mutex<Router>,
}

pub(super) fn routes(probes: Arc<Probes>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        // A restart does not help against an absent API server or broker, so only a stuck runtime fails this.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/report", get(report))
        .fallback(own_routes)
        .with_state(probes)
}

async fn readiness(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    match Vec::from_iter(probes.unready.lock().values().map(String::as_str)).as_slice() {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        waiting => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", waiting.join(", "))),
    }
}

async fn report(State(probes): State<Arc<Probes>>) -> Result<impl IntoResponse, StatusCode> {
    Ok(([(CONTENT_TYPE, "application/json")], probes.report.lock().clone().ok_or(StatusCode::NOT_FOUND)?))
}

async fn own_routes(State(probes): State<Arc<Probes>>, request: Request) -> impl IntoResponse {
    let mut routes = probes.routes.lock().clone();
    routes.call(request).await
}

async fn metrics() -> Result<impl IntoResponse, StatusCode> {
    let text = TextEncoder::new().encode_to_string(&prometheus::gather());
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?))
}
