//! The connections of an Inbound. `axum::serve` bounds neither their number nor what they hold.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1::Builder;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use shared::process::Program;
use tokio::{net::TcpListener, sync::Semaphore};

const MAX_CONNECTIONS: usize = 1000;
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// It also ends idle connections, so it is longer than the 90 s for which Go's client keeps them.
const HEAD_TIMEOUT: Duration = Duration::from_secs(100);

/// Accepts until shutdown. Requests that are under way then finish.
pub(super) async fn serve(program: Program, mut listener: TcpListener, routes: Router) {
    let (slots, mut http) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Builder::new());
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    loop {
        let shutdown = program.shutdown();
        let accept = async { (slots.clone().acquire_owned().await, Listener::accept(&mut listener).await.0) };
        let Some((slot, stream)) = shutdown.run_until_cancelled(accept).await else { return };
        let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        program.spawn(async move {
            let (_slot, mut connection) = (slot, pin!(connection));
            if shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            }
        });
    }
}
