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
use tracing::{info, warn};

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
    refusals: broadcast::Sender<Arc<str>>,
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

    /// Waits for the first attempt to end, and fails while the connection is down.
    pub(crate) async fn established(&self) -> Result<(), Failure> {
        match self.link.clone().wait_for(|link| !matches!(link, Link::Connecting)).await.as_deref() {
            Ok(Link::Down(failure)) => Err(failure.clone()),
            _ => Ok(()),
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
    refusals: broadcast::Receiver<Arc<str>>,
}

pub(super) enum ConnectionEvent {
    LinkChanged,
    /// An error from the server. Only its text tells which subscription or request it is about.
    Refusal(Arc<str>),
}

impl ConnectionWatch {
    pub(super) async fn next(&mut self) -> ConnectionEvent {
        loop {
            tokio::select! {
                Ok(()) = self.link.changed() => return ConnectionEvent::LinkChanged,
                refusal = self.refusals.recv() => match refusal {
                    Ok(text) => return ConnectionEvent::Refusal(text),
                    Err(broadcast::error::RecvError::Lagged(_)) => {}
                    Err(broadcast::error::RecvError::Closed) => return std::future::pending().await,
                },
            }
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
    refusals: broadcast::Sender<Arc<str>>,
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
        let (sender, events) = mpsc::channel(16);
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
        let lost = || Failure::stalled("ConnectionFailed", format!("the connection to {server} was lost"));
        while let Some(event) = events.recv().await {
            match event {
                Event::Disconnected => {
                    self.meters.disconnects.inc();
                    self.set_down(lost());
                }
                Event::ServerError(ServerError::Other(text)) => _ = self.refusals.send(text.into()),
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
        if !matches!(&*self.link.borrow(), Link::Down(known) if *known == failure) {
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
