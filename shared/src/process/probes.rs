//! `/metrics`, `/healthz`, `/readyz` and `/report`.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Router, http::StatusCode, http::header::CONTENT_TYPE, response::IntoResponse, routing::get};
use parking_lot::Mutex;
use prometheus::TextEncoder;

/// What the process still waits for: a cause for each part that is not ready.
#[derive(Clone, Default)]
pub(super) struct Readiness(Arc<Mutex<BTreeMap<&'static str, String>>>);

impl Readiness {
    pub(super) fn set(&self, part: &'static str, cause: Option<&str>) {
        let mut waiting = self.0.lock();
        _ = match cause {
            Some(cause) => waiting.insert(part, cause.replace(char::is_control, " ")),
            None => waiting.remove(part),
        };
    }

    fn response(&self) -> (StatusCode, String) {
        match Vec::from_iter(self.0.lock().values().map(String::as_str)).as_slice() {
            [] => (StatusCode::OK, "ok\n".to_owned()),
            waiting => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", waiting.join(", "))),
        }
    }
}

/// The JSON text that `/report` serves to the process's controller.
#[derive(Clone, Default)]
pub(super) struct Report(Arc<Mutex<Option<String>>>);

impl Report {
    pub(super) fn set(&self, json: String) {
        *self.0.lock() = Some(json);
    }

    fn response(&self) -> Result<impl IntoResponse + use<>, StatusCode> {
        Ok(([(CONTENT_TYPE, "application/json")], self.0.lock().clone().ok_or(StatusCode::NOT_FOUND)?))
    }
}

pub(super) fn routes(readiness: Readiness, report: Report) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        // A restart does not help against an absent API server or broker, so only a stuck runtime fails this.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness.response()))
        .route("/report", get(async move || report.response()))
}

async fn metrics() -> Result<impl IntoResponse, StatusCode> {
    let text = TextEncoder::new().encode_to_string(&prometheus::gather());
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?))
}
