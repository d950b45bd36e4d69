//! The task that keeps one connection up, and passes on what the server refuses.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use shared::Failure;
use tokio::{
    sync::{broadcast, watch},
    time::{Instant, sleep},
};
use tracing::{debug, info, warn};

use super::state::{Changes, ConnectionEvent, Link, REFUSALS, is_subscription_limit};
use crate::{
    client::{self, Server, Session},
    dispatch::{Settings, metrics::ConnectionMeters},
};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(20);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
const LOST: &str = "the connection to ";

pub(super) struct Keeper {
    pub settings: Arc<Settings>,
    pub link: watch::Sender<Link>,
    pub refusals: broadcast::Sender<ConnectionEvent>,
    pub changed: Arc<Changes>,
    pub meters: ConnectionMeters,
}

impl Keeper {
    pub(super) async fn run(self) {
        let (mut delay, mut peers) = (FIRST_RETRY_DELAY, Vec::new());
        let server = self.settings.address();
        for number in 0.. {
            match Box::pin(self.connect(&peers)).await {
                Ok(mut session) => {
                    info!(server, "connected to NATS");
                    let began = Instant::now();
                    self.set(Link::Up { client: session.client(), session: number });
                    let cause = session.run(|text| self.pass_on(text)).await;
                    self.meters.disconnects.inc();
                    self.set_down(Failure::stalled("ConnectionFailed", format!("{LOST}{server} was lost: {cause}")));
                    peers = std::mem::take(&mut session.peers);
                    if began.elapsed() > MAX_RETRY_DELAY {
                        delay = FIRST_RETRY_DELAY;
                    }
                }
                Err(failure) => self.set_down(failure),
            }
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = (delay * 2).min(MAX_RETRY_DELAY);
        }
    }

    /// Tries the servers of the settings in any order, then the `peers` that the last of them named.
    async fn connect(&self, peers: &[Server]) -> Result<Session, Failure> {
        let config = OnceLock::new();
        let tls = || {
            let config = config.get_or_init(|| self.settings.tls().map(Arc::new)).clone();
            config.map_err(|fault| Failure::stalled("InvalidSecret", fault))
        };
        if self.settings.has_certificates() {
            tls()?;
        }
        let mut servers = self.settings.addresses();
        fastrand::shuffle(&mut servers);
        let mut failures = Vec::new();
        for server in servers.iter().chain(peers) {
            match client::connect(server, self.settings.network(), self.settings.login(), &tls).await {
                Ok(session) => return Ok(session),
                Err(failure) => failures.push(failure),
            }
        }
        // A server that refuses the login tells more than one that is away.
        let telling = failures.into_iter().min_by_key(|failure| failure.reason == "ConnectionFailed");
        let mut failure = telling.unwrap_or_else(|| Failure::stalled("ConnectionFailed", "no server is named"));
        failure.message = format!("cannot connect to {}: {}", self.settings.address(), failure.message);
        Err(failure)
    }

    fn pass_on(&self, refusal: &str) {
        // One refusal for the limit stands for all. An overflow would have everybody subscribe again, and there
        // that costs a member its place.
        if !is_subscription_limit(refusal) || self.refusals.len() < REFUSALS / 2 {
            _ = self.refusals.send(ConnectionEvent::Refusal(refusal.into()));
        }
    }

    fn set_down(&self, failure: Failure) {
        if matches!(&*self.link.borrow(), Link::Down(known) if !is_news(known, &failure)) {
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

/// The servers of a list fail in turn, each with its own text, and each new text would rewrite every trigger's status.
/// So the first cause stands while the reason does, unless TLS fails. A loss does not say why there is no way back.
fn is_news(known: &Failure, failure: &Failure) -> bool {
    let is_about_tls = |failure: &Failure| ["TLS", "fatal alert"].iter().any(|word| failure.message.contains(word));
    known.reason != failure.reason || known.message.starts_with(LOST) || (is_about_tls(failure) && !is_about_tls(known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_cause_stands_while_the_reason_does() {
        let [refused, silent, lost, tls] = ["refused", "timed out", LOST, "the TLS handshake failed"]
            .map(|text| Failure::stalled("ConnectionFailed", text));
        assert!(!is_news(&refused, &silent));
        assert!(is_news(&lost, &refused));
        assert!(is_news(&refused, &tls) && !is_news(&tls, &refused));
        assert!(is_news(&refused, &Failure::stalled("AuthenticationFailed", "no")));
    }
}
