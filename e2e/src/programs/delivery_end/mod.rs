//! The two ends of the benchmarks `delivery-*`: a sink that checks each key's order, and a direct client.

pub(crate) mod direct;
pub(crate) mod sink;

use std::sync::Arc;

use anyhow::Result;
use axum::{Json, Router, extract::Path, routing::post};
use http::StatusCode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::crypto::CryptoProvider;
use tokio::net::TcpListener;

pub(crate) const KEYS: usize = 10_000;
const PAYLOAD_BYTES: usize = 1024;

/// Takes commands on port 8080. Is a sink on 8081, and with TLS on 8443, or makes load for one.
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> Result<()> {
    let terminated = super::terminated()?;
    // Each sender has up to a thousand connections.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    sink::listen(sink::PORT, None)?;
    let routes = Router::new()
        .route("/tls", post(async |Json(identity)| answer(sink::listen_with_tls(identity))))
        .route("/add/{run}", post(async |Path(run), Json(behaviour)| sink::add(run, behaviour)))
        .route("/gate/{run}", post(async |Path(run): Path<String>, Json(gate)| answer(sink::set_gate(&run, gate))))
        .route(
            "/tally/{run}",
            post(async |Path(run): Path<String>, Json(until)| answer(sink::tally(&run, until).await)),
        )
        .route("/direct", post(async |Json(load)| answer(direct::start(load))))
        .route(
            "/end",
            post(async || {
                direct::stop();
                sink::end_runs();
            }),
        );
    tokio::select! {
        result = axum::serve(TcpListener::bind("0.0.0.0:8080").await?, routes).into_future() => Ok(result?),
        () = terminated => Ok(()),
    }
}

fn crypto_provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring is what the controllers use")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn answer<T>(result: Result<T>) -> Result<Json<T>, (StatusCode, String)> {
    result.map(Json).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")))
}

/// The JSON data of a key's event, where `number` counts from 0. Both are at fixed places, so the sink parses nothing.
pub(crate) fn payload(key: usize, number: u32) -> Vec<u8> {
    let mut payload = format!(r#"{{"key":"{key:05}","number":"{number:08}","rest":""#).into_bytes();
    payload.resize(PAYLOAD_BYTES - 2, b'x');
    payload.extend(b"\"}");
    payload
}

fn key_and_number(payload: &[u8]) -> Option<(usize, u32)> {
    let digits = |range| str::from_utf8(payload.get(range)?).ok();
    Some((digits(8..13)?.parse().ok().filter(|key| *key < KEYS)?, digits(25..33)?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::{key_and_number, payload};

    #[test]
    fn a_payload_is_a_kibibyte_of_json_with_its_key_and_number() {
        let payload = payload(9999, 12_345_678);
        assert_eq!((payload.len(), key_and_number(&payload)), (1024, Some((9999, 12_345_678))));
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&payload).unwrap()["key"], "09999");
    }
}
