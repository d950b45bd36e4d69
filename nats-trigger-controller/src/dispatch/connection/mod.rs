//! Connections to NATS: one for each distinct [`Settings`], open for as long as anything holds it.

mod keeper;
mod state;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use shared::Failure;
use tokio::{
    sync::{broadcast, watch},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::state::{ConnectionEvent, Link, is_subscription_limit};
use self::{
    keeper::Keeper,
    state::{Changes, REFUSALS},
};
use super::{Health, Settings, durables::StreamWatch, metrics::ConnectionMeters};
use crate::client::Client;

/// An attempt on a list of silent servers takes this long for each of them.
const ESTABLISH_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Connection {
    pub settings: Arc<Settings>,
    /// By the name of the stream.
    pub(super) stream_watches: Mutex<HashMap<String, Weak<StreamWatch>>>,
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

    /// Waits, briefly, until the server has what was published.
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
        let refusals = broadcast::Sender::new(REFUSALS);
        let keeper = Keeper {
            settings: settings.clone(),
            link,
            refusals: refusals.clone(),
            changed: self.changed.clone(),
            meters: self.meters.clone(),
        };
        let task = AbortOnDropHandle::new(tokio::spawn(keeper.run()));
        let connection = Arc::new(Connection {
            settings: settings.clone(),
            stream_watches: Mutex::default(),
            link: link_receiver,
            refusals,
            _task: task,
        });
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

#[cfg(test)]
mod tests {
    use super::*;

    fn connecting() -> (Connection, watch::Sender<Link>) {
        let (sender, link) = watch::channel(Link::Connecting);
        let settings = Arc::new(Settings::from_url("a").unwrap());
        let task = AbortOnDropHandle::new(tokio::spawn(async {}));
        (
            Connection {
                settings,
                stream_watches: Mutex::default(),
                link,
                refusals: broadcast::Sender::new(1),
                _task: task,
            },
            sender,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn silent_servers_are_not_waited_for() {
        let (connection, _link) = connecting();
        let failure = timeout(ESTABLISH_TIME * 2, connection.established()).await.unwrap().unwrap_err();
        assert_eq!(failure.reason, "ConnectionFailed");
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
