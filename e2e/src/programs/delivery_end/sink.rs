//! The sink. Each sender posts to a path of its own, a *run*, whose calls can be held while another run is measured.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::{Deserialize, Serialize};
use tokio::{
    net::TcpSocket,
    sync::watch,
    time::{Instant, sleep},
};
use tokio_rustls::TlsAcceptor;

use super::{KEYS, key_and_number};
use crate::web::Connection;

pub(crate) const PORT: u16 = 8081;
pub(crate) const TLS_PORT: u16 = 8443;

static RUNS: Mutex<BTreeMap<String, Arc<Run>>> = Mutex::new(BTreeMap::new());

/// The default accepts everything at once.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Behaviour {
    pub(crate) delay: Duration,
    /// With so many calls at work, a further one gets 429.
    pub(crate) capacity: Option<usize>,
    pub(crate) checks_order: bool,
    /// The keys below this are left out of [`Tally::counted`].
    pub(crate) hot_keys: usize,
    /// Whether those keys get 500.
    pub(crate) hot_keys_fail: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(crate) enum Gate {
    /// Calls wait unanswered.
    Closed,
    Open,
}

/// What a run has seen since it was added.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Tally {
    pub(crate) elapsed: Duration,
    pub(crate) calls: usize,
    /// Accepted events, but for those of hot keys.
    pub(crate) counted: usize,
    /// Calls that got 429.
    pub(crate) refused: usize,
    /// Accepted events that were not the next of their key, so also repeats and those after a gap.
    pub(crate) inversions: usize,
    /// Calls that came while another of their key was unanswered.
    pub(crate) overlaps: usize,
}

/// A tally is given at the first of these.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Until {
    pub(crate) counted: usize,
    pub(crate) timeout: Duration,
}

struct Run {
    behaviour: Behaviour,
    /// Nothing once the run has ended.
    gate: watch::Sender<Option<Gate>>,
    added: Instant,
    state: Mutex<State>,
}

struct State {
    tally: Tally,
    at_work: usize,
    keys: Vec<Key>,
}

#[derive(Clone, Default)]
struct Key {
    next: u32,
    calls: u32,
}

/// Counts a call for as long as it lasts, also if its sender hangs up.
struct Call<'a> {
    run: &'a Run,
    key: Option<usize>,
    is_at_work: bool,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut state = self.run.state.lock();
        state.at_work -= usize::from(self.is_at_work);
        if let Some(key) = self.key {
            state.keys[key].calls -= 1;
        }
    }
}

impl Run {
    fn new(behaviour: Behaviour, gate: Gate) -> Self {
        let state = State { tally: Tally::default(), at_work: 0, keys: vec![Key::default(); KEYS] };
        Self { behaviour, gate: watch::Sender::new(Some(gate)), added: Instant::now(), state: Mutex::new(state) }
    }

    /// `event` is the key and the number of a single event, if order is checked.
    async fn answer(&self, events: usize, event: Option<(usize, u32)>) -> StatusCode {
        let Behaviour { delay, capacity, hot_keys, hot_keys_fail, .. } = self.behaviour;
        let mut call = self.arrive(event.map(|(key, _)| key));
        if !self.gate.subscribe().wait_for(|gate| *gate != Some(Gate::Closed)).await.is_ok_and(|gate| gate.is_some()) {
            return StatusCode::ACCEPTED;
        }
        {
            let mut state = self.state.lock();
            if capacity == Some(state.at_work) {
                state.tally.refused += 1;
                return StatusCode::TOO_MANY_REQUESTS;
            }
            state.at_work += 1;
            call.is_at_work = true;
        }
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let is_hot = call.key.is_some_and(|key| key < hot_keys);
        if is_hot && hot_keys_fail {
            return StatusCode::INTERNAL_SERVER_ERROR;
        }
        let mut state = self.state.lock();
        state.tally.counted += if is_hot { 0 } else { events };
        if let Some((key, number)) = event {
            state.tally.inversions += usize::from(std::mem::replace(&mut state.keys[key].next, number + 1) != number);
        }
        StatusCode::ACCEPTED
    }

    fn arrive(&self, key: Option<usize>) -> Call<'_> {
        let mut state = self.state.lock();
        state.tally.calls += 1;
        if let Some(key) = key {
            state.keys[key].calls += 1;
            state.tally.overlaps += usize::from(state.keys[key].calls > 1);
        }
        Call { run: self, key, is_at_work: false }
    }
}

/// Adds a run, whose gate is closed.
pub(super) fn add(name: String, behaviour: Behaviour) {
    RUNS.lock().insert(name, Arc::new(Run::new(behaviour, Gate::Closed)));
}

pub(super) fn set_gate(name: &str, gate: Gate) -> Result<()> {
    find(name).context("no such run")?.gate.send_replace(Some(gate));
    Ok(())
}

/// From now on, the calls of these runs are accepted at once, so that their senders can drain.
pub(super) fn end_runs() {
    std::mem::take(&mut *RUNS.lock()).values().for_each(|run| _ = run.gate.send_replace(None));
}

pub(super) async fn tally(name: &str, until: Until) -> Result<Tally> {
    let (run, deadline) = (find(name).context("no such run")?, Instant::now() + until.timeout);
    loop {
        let tally = run.state.lock().tally;
        if tally.counted >= until.counted || Instant::now() >= deadline {
            return Ok(Tally { elapsed: run.added.elapsed(), ..tally });
        }
        sleep(Duration::from_millis(10)).await;
    }
}

fn find(name: &str) -> Option<Arc<Run>> {
    RUNS.lock().get(name).cloned()
}

/// The certificate and its key are PEM.
pub(super) fn listen_with_tls((certificate, key): (String, String)) -> Result<()> {
    let config = ServerConfig::builder_with_provider(super::crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
            PrivateKeyDer::from_pem_slice(key.as_bytes())?,
        )?;
    listen(TLS_PORT, Some(Arc::new(config).into()))
}

pub(super) fn listen(port: u16, tls: Option<TlsAcceptor>) -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)))?;
    // Senders connect a thousand times at once, and what does not fit is delayed by a second.
    let listener = socket.listen(4096)?;
    tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.expect("the sink can take another connection");
            let tls = tls.clone();
            tokio::spawn(async move {
                stream.set_nodelay(true)?;
                match tls {
                    Some(tls) => serve(tls.accept(stream).await?).await,
                    None => serve(stream).await,
                }
            });
        }
    });
    Ok(())
}

async fn serve(connection: impl Connection) -> Result<()> {
    let service = service_fn(async |request| {
        let mut response = Response::new(Empty::<Bytes>::new());
        *response.status_mut() = receive(request).await.unwrap_or(StatusCode::BAD_REQUEST);
        Ok::<_, Infallible>(response)
    });
    Ok(http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(connection), service).await?)
}

async fn receive(request: Request<Incoming>) -> Option<StatusCode> {
    let run = find(request.uri().path().trim_start_matches('/'));
    let content_type = request.headers().get(CONTENT_TYPE);
    let is_batch = content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/cloudevents-batch"));
    let body = request.into_body().collect().await.ok()?.to_bytes();
    let Some(run) = run else { return Some(StatusCode::ACCEPTED) };
    let events = if is_batch { memchr::memmem::find_iter(&body, b"\"specversion\"").count() } else { 1 };
    let event = if run.behaviour.checks_order { Some(key_and_number(&body)?) } else { None };
    drop(body);
    Some(run.answer(events, event).await)
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_run_counts_what_breaks_key_order() {
        let (delay, capacity) = (Duration::from_millis(50), Some(2));
        let behaviour = Behaviour { delay, capacity, checks_order: true, hot_keys: 1, hot_keys_fail: true };
        let run = Run::new(behaviour, Gate::Open);
        // Calls at the same time, their answers, and the totals: counted, inversions and overlaps.
        for (calls, statuses, totals) in [
            (&[(1, 0), (2, 0), (3, 0)][..], &[202, 202, 429][..], (2, 0, 0)),
            (&[(3, 0), (0, 0)], &[202, 500], (3, 0, 0)),
            (&[(1, 1), (1, 2)], &[202, 202], (5, 0, 1)),
            (&[(2, 2)], &[202], (6, 1, 1)),
            (&[(2, 1)], &[202], (7, 2, 1)),
        ] {
            assert_eq!(join_all(calls.iter().map(|event| run.answer(1, Some(*event)))).await, statuses);
            let tally = run.state.lock().tally;
            assert_eq!((tally.counted, tally.inversions, tally.overlaps), totals, "{calls:?}");
        }
    }
}
