//! Small programs for examples and tests. They live in the `e2e` binary, which a pod runs under their names.

pub mod bench_end;
pub mod delivery_end;
pub mod event_display;
pub mod heartbeat;
pub mod nats_publish;

use tokio::signal::unix::{SignalKind, signal};

/// Each is the image `weir.invalid/<name>`.
pub const NAMES: &[&str] = &["heartbeat", "event-display", "nats-publish", "bench-end", "delivery-end"];

/// Listens for SIGTERM from now on.
fn terminated() -> std::io::Result<impl Future<Output = ()>> {
    let mut signals = signal(SignalKind::terminate())?;
    Ok(async move {
        signals.recv().await;
    })
}
