//! The task that keeps one connection up, and passes on what the server refuses.

use std::{sync::Arc, time::Duration};

use async_nats::{Client, ClientError, ConnectErrorKind, Event, ServerError};
use shared::Failure;
use tokio::{
    sync::{broadcast, mpsc, watch},
    time::sleep,
};
use tracing::{debug, info, warn};

use super::{Changes, ConnectionEvent, Link, is_subscription_limit};
use crate::dispatch::{Settings, metrics::ConnectionMeters};

/// Three missed pings end a connection whose peer has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
/// The client hands over up to 128 reads at a time, so this bounds what piles up ahead of our own buffers.
const READ_BUFFER: u16 = 16 * 1024;
/// The client's queues drop without saying how much. They are emptied eagerly, and too long ever to fill.
const CLIENT_QUEUE: usize = 1 << 24;
/// The client's own attempts also reach the servers that it has discovered, and resend what was waiting. They must
/// end, because a client that is reconnecting does not notice that it was dropped; then we make a new one.
const CLIENT_RECONNECTS: usize = 8;
/// The client queues 128 events and silently drops the rest. It cannot have come to that unless this many wait for us.
const BURST: usize = 32;

pub(super) struct Keeper {
    pub settings: Arc<Settings>,
    pub link: watch::Sender<Link>,
    pub refusals: broadcast::Sender<ConnectionEvent>,
    pub changed: Arc<Changes>,
    pub meters: ConnectionMeters,
}

impl Keeper {
    pub(super) async fn run(self) {
        let mut delay = Duration::from_millis(50);
        for session in 0.. {
            match self.connect().await {
                Ok((client, events)) => self.follow(client, session, events).await,
                Err(failure) => self.set_down(failure),
            }
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = (delay * 2).min(MAX_RETRY_DELAY);
        }
    }

    async fn connect(&self) -> Result<(Client, mpsc::Receiver<Event>), Failure> {
        let options = self.settings.options().map_err(|fault| Failure::stalled("InvalidSecret", fault))?;
        let servers = self.settings.addresses();
        let (sender, events) = mpsc::channel(BURST * 2);
        let connecting = options
            .name(env!("CARGO_PKG_NAME"))
            .ping_interval(PING_INTERVAL)
            .read_buffer_capacity(READ_BUFFER)
            .subscription_capacity(CLIENT_QUEUE)
            .max_reconnects(servers.len() + CLIENT_RECONNECTS)
            .event_callback(move |event| {
                let sender = sender.clone();
                async move { _ = sender.send(event).await }
            })
            .connect(servers);
        let client = connecting.await.map_err(|error| {
            let reason = match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => "AuthenticationFailed",
                _ => "ConnectionFailed",
            };
            Failure::stalled(reason, format!("cannot connect to {}: {error}", self.settings.address()))
        })?;
        Ok((client, events))
    }

    /// Returns when the client has given up.
    async fn follow(&self, client: Client, session: u64, mut events: mpsc::Receiver<Event>) {
        let server = self.settings.address();
        let lost = || lost(&self.settings);
        while let Some(event) = events.recv().await {
            // One refusal for the limit stands for all, and subscribing again there would cost a member its place.
            let at_limit =
                matches!(&event, Event::ServerError(ServerError::Other(text)) if is_subscription_limit(text));
            // A backlog passes this length once as it drains.
            if events.len() == BURST && !at_limit {
                _ = self.refusals.send(ConnectionEvent::RefusalsLost);
            }
            match event {
                Event::Disconnected => {
                    self.meters.disconnects.inc();
                    self.set_down(lost());
                }
                Event::ServerError(ServerError::Other(text)) => {
                    _ = self.refusals.send(ConnectionEvent::Refusal(text.into()));
                }
                Event::ClientError(ClientError::MaxReconnects) | Event::Closed => break,
                _ => {}
            }
            // The client drops events in a burst, so its state has the last word.
            let connected = client.connection_state() == async_nats::connection::State::Connected;
            match (connected, self.is_up()) {
                (true, false) => {
                    info!(server, "connected to NATS");
                    self.set(Link::Up { client: client.clone(), session });
                }
                (false, true) => self.set_down(lost()),
                _ => {}
            }
        }
        self.set_down(lost());
    }

    fn is_up(&self) -> bool {
        matches!(*self.link.borrow(), Link::Up { .. })
    }

    fn set_down(&self, failure: Failure) {
        if matches!(&*self.link.borrow(), Link::Down(known) if !is_news(known, &failure, &self.settings)) {
            debug!("{}", failure.message);
        } else {
            warn!("{}", failure.message);
            self.set(Link::Down(failure));
        }
    }

    fn set(&self, link: Link) {
        self.link.send_replace(link);
        self.changed.connections.lock().insert(self.settings.clone());
        self.changed.bell.notify_one();
    }
}

fn lost(settings: &Settings) -> Failure {
    Failure::stalled("ConnectionFailed", format!("the connection to {} was lost", settings.address()))
}

/// The servers of a list fail in turn, each with its own text, and each new text would rewrite every trigger's status.
/// So the first cause stands while the reason does. A mere loss names no cause.
fn is_news(known: &Failure, failure: &Failure, settings: &Settings) -> bool {
    known.reason != failure.reason || (known != failure && *known == lost(settings))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_cause_stands_while_the_reason_does() {
        let settings = Settings::from_url("a,b").unwrap();
        let [refused, silent] = ["refused", "timed out"].map(|text| Failure::stalled("ConnectionFailed", text));
        assert!(!is_news(&refused, &silent, &settings));
        assert!(!is_news(&lost(&settings), &lost(&settings), &settings));
        assert!(is_news(&lost(&settings), &refused, &settings));
        assert!(is_news(&refused, &Failure::stalled("AuthenticationFailed", "no"), &settings));
    }
}
