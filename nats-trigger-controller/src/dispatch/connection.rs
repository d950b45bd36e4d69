//! Connections to NATS: one for each distinct [`Settings`], open for as long as anything holds it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use async_nats::{Client, ClientError, ConnectErrorKind, Event, ServerError};
use parking_lot::Mutex;
use shared::Failure;
use tokio::{
    sync::{Notify, broadcast, mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::{Health, Settings, metrics::ConnectionMeters};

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
/// An attempt on a list of silent servers takes this long for each of them.
const ESTABLISH_TIME: Duration = Duration::from_secs(5);
/// The client queues 128 events and silently drops the rest. It cannot have come to that unless this many wait for us.
const BURST: usize = 32;

#[derive(Clone)]
pub(super) enum Link {
    Connecting,
    /// A client restores its subscriptions by itself. A new client, with a higher `session`, has none.
    Up {
        client: Client,
        session: u64,
    },
    Down(Failure),
}

pub(crate) struct Connection {
    pub settings: Arc<Settings>,
    link: watch::Receiver<Link>,
    refusals: broadcast::Sender<ConnectionEvent>,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    pub(crate) fn health(&self) -> Health {
        match &*self.link.borrow() {
            Link::Connecting => Health::Starting,
            Link::Up { .. } => Health::Active,
            Link::Down(failure) => Health::Failing(failure.clone()),
        }
    }

    /// Waits, briefly, for the first attempt to end, and fails while the connection is down.
    pub(crate) async fn established(&self) -> Result<(), Failure> {
        let mut link = self.link.clone();
        _ = timeout(ESTABLISH_TIME, link.wait_for(|link| !matches!(link, Link::Connecting))).await;
        match self.link() {
            Link::Up { .. } => Ok(()),
            Link::Down(failure) => Err(failure),
            Link::Connecting => {
                Err(Failure::retry("ConnectionFailed", format!("{} did not answer", self.settings.address())))
            }
        }
    }

    pub(super) fn link(&self) -> Link {
        self.link.borrow().clone()
    }

    pub(super) fn client(&self) -> Option<Client> {
        match &*self.link.borrow() {
            Link::Up { client, .. } => Some(client.clone()),
            _ => None,
        }
    }

    /// Waits, briefly, until what was published has left the process.
    pub(super) async fn flush(&self) {
        if let Some(client) = self.client() {
            _ = timeout(Duration::from_secs(1), client.flush()).await;
        }
    }

    pub(super) fn watch(&self) -> ConnectionWatch {
        let mut link = self.link.clone();
        link.mark_unchanged();
        ConnectionWatch { link, refusals: self.refusals.subscribe() }
    }
}

pub(super) struct ConnectionWatch {
    link: watch::Receiver<Link>,
    refusals: broadcast::Receiver<ConnectionEvent>,
}

#[derive(Clone)]
pub(super) enum ConnectionEvent {
    LinkChanged,
    /// An error from the server. Only its text tells which subscription or request it is about.
    Refusal(Arc<str>),
    /// There were so many that some may not have been passed on.
    RefusalsLost,
}

impl ConnectionWatch {
    pub(super) async fn next(&mut self) -> ConnectionEvent {
        tokio::select! {
            Ok(()) = self.link.changed() => ConnectionEvent::LinkChanged,
            refusal = self.refusals.recv() => match refusal {
                Ok(event) => event,
                Err(broadcast::error::RecvError::Lagged(_)) => ConnectionEvent::RefusalsLost,
                Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
            },
        }
    }
}

pub(super) struct Connections {
    open: Mutex<HashMap<Arc<Settings>, Weak<Connection>>>,
    changed: Arc<Changes>,
    meters: ConnectionMeters,
}

#[derive(Default)]
struct Changes {
    connections: Mutex<HashSet<Arc<Settings>>>,
    bell: Notify,
}

impl Connections {
    pub(super) fn new(meters: ConnectionMeters) -> Self {
        Self { open: Mutex::default(), changed: Arc::default(), meters }
    }

    pub(super) fn get(&self, settings: &Settings) -> Arc<Connection> {
        let mut open = self.open.lock();
        if let Some(connection) = open.get(settings).and_then(Weak::upgrade) {
            return connection;
        }
        let settings = Arc::new(settings.clone());
        let (link, link_receiver) = watch::channel(Link::Connecting);
        let refusals = broadcast::Sender::new(128);
        let keeper = Keeper {
            settings: settings.clone(),
            link,
            refusals: refusals.clone(),
            changed: self.changed.clone(),
            meters: self.meters.clone(),
        };
        let task = AbortOnDropHandle::new(tokio::spawn(keeper.run()));
        let connection =
            Arc::new(Connection { settings: settings.clone(), link: link_receiver, refusals, _task: task });
        open.retain(|_, connection| connection.strong_count() > 0);
        open.insert(settings, Arc::downgrade(&connection));
        connection
    }

    /// Waits for the connections whose link has changed since the last call. Cancel safe.
    pub(super) async fn changed(&self) -> HashSet<Arc<Settings>> {
        self.changed.bell.notified().await;
        std::mem::take(&mut self.changed.connections.lock())
    }

    /// How many connections are up, and how many are not.
    pub(super) fn count(&self) -> (usize, usize) {
        let open: Vec<_> = self.open.lock().values().filter_map(Weak::upgrade).collect();
        let up = open.iter().filter(|connection| connection.client().is_some()).count();
        (up, open.len() - up)
    }
}

/// Keeps one connection up.
struct Keeper {
    settings: Arc<Settings>,
    link: watch::Sender<Link>,
    refusals: broadcast::Sender<ConnectionEvent>,
    changed: Arc<Changes>,
    meters: ConnectionMeters,
}

impl Keeper {
    async fn run(self) {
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

pub(super) fn is_subscription_limit(refusal: &str) -> bool {
    refusal.eq_ignore_ascii_case("maximum subscriptions exceeded")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connecting() -> (Connection, watch::Sender<Link>) {
        let (sender, link) = watch::channel(Link::Connecting);
        let settings = Arc::new(Settings::from_url("a").unwrap());
        let task = AbortOnDropHandle::new(tokio::spawn(async {}));
        (Connection { settings, link, refusals: broadcast::Sender::new(1), _task: task }, sender)
    }

    #[tokio::test(start_paused = true)]
    async fn silent_servers_are_not_waited_for() {
        let (connection, _link) = connecting();
        let failure = timeout(ESTABLISH_TIME * 2, connection.established()).await.unwrap().unwrap_err();
        assert_eq!(failure.reason, "ConnectionFailed");
    }

    #[test]
    fn the_first_cause_stands_while_the_reason_does() {
        let settings = Settings::from_url("a,b").unwrap();
        let [refused, silent] = ["refused", "timed out"].map(|text| Failure::stalled("ConnectionFailed", text));
        assert!(!is_news(&refused, &silent, &settings));
        assert!(!is_news(&lost(&settings), &lost(&settings), &settings));
        assert!(is_news(&lost(&settings), &refused, &settings));
        assert!(is_news(&refused, &Failure::stalled("AuthenticationFailed", "no"), &settings));
    }

    #[tokio::test]
    async fn a_watch_that_lags_is_told() {
        let (connection, _link) = connecting();
        let mut watch = connection.watch();
        for text in ["a", "b"] {
            _ = connection.refusals.send(ConnectionEvent::Refusal(text.into()));
        }
        assert!(matches!(watch.next().await, ConnectionEvent::RefusalsLost));
    }
}
