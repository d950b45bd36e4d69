//! Serves a key's state to whoever has the processor's token.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{Query, State},
    routing::get,
};
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::machine::{KeyState, Machine};
use crate::wiring::{STATE_PATH, TOKEN_HEADER};

const MAX_WAITING: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(5);

type Request = (Option<String>, oneshot::Sender<Option<KeyState>>);

/// The requests that wait for the engine's thread.
pub(super) struct StateRequests(mpsc::Receiver<Request>);

/// An answer that may be sent once what it shows is committed.
pub(super) struct StateAnswer(oneshot::Sender<Option<KeyState>>, Option<KeyState>);

#[derive(Deserialize)]
struct Parameters {
    key: Option<String>,
}

pub(super) fn routes(token_file: Option<PathBuf>) -> (Router, StateRequests) {
    let (sender, requests) = mpsc::channel(MAX_WAITING);
    (Router::new().route(STATE_PATH, get(serve)).with_state((token_file, sender)), StateRequests(requests))
}

/// The token, unless its file is missing or empty.
pub(super) fn token(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned()).filter(|token| !token.is_empty())
}

async fn serve(
    State((token_file, requests)): State<(Option<PathBuf>, mpsc::Sender<Request>)>,
    headers: HeaderMap,
    Query(Parameters { key }): Query<Parameters>,
) -> Result<Json<KeyState>, (StatusCode, &'static str)> {
    let tokens = token_file.as_deref().and_then(token).zip(headers.get(TOKEN_HEADER));
    if !tokens.is_some_and(|(token, given)| token.as_bytes().ct_eq(given.as_bytes()).into()) {
        return Err((
            StatusCode::UNAUTHORIZED,
            "the header weir-token must have the token of the processor's Secret\n",
        ));
    }
    let (sender, answer) = oneshot::channel();
    _ = requests.try_send((key, sender));
    match timeout(TIMEOUT, answer).await {
        Ok(Ok(Some(state))) => Ok(Json(state)),
        Ok(Ok(None)) => Err((StatusCode::MISDIRECTED_REQUEST, "another replica has this key\n")),
        _ => Err((StatusCode::SERVICE_UNAVAILABLE, "the engine is not at work on its tasks: see /readyz\n")),
    }
}

impl StateRequests {
    /// Looks up the keys that are asked for. Without a machine, no key is here.
    pub(super) fn look_up(&mut self, machine: Option<&Machine>) -> anyhow::Result<Vec<StateAnswer>> {
        let answer = |(key, sender): Request| {
            let state = machine.map_or(Ok(None), |machine| machine.key_state(key.as_deref()))?;
            Ok(StateAnswer(sender, state))
        };
        std::iter::from_fn(|| self.0.try_recv().ok()).take(MAX_WAITING).map(answer).collect()
    }
}

impl StateAnswer {
    pub(super) fn send(self) {
        _ = self.0.send(self.1);
    }
}
