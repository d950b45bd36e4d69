//! Caches the controller's shared admin client, and replaces it when it fails or gets old.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kafka::Connection;
use parking_lot::Mutex;

use super::admin::Error;

/// How long a connection failure is cached. Otherwise each Stream would wait for its own timeout.
const RETRY_AFTER: Duration = Duration::from_secs(3);
/// How many calls a client serves before it is replaced. librdkafka never frees the metadata of a topic that it has
/// looked up, even a deleted one.
const CALLS_PER_CLIENT: usize = 256;

pub(super) struct AdminClientCache<C>(Mutex<Option<(Connection, State<C>)>>);

enum State<C> {
    Up { client: Arc<C>, calls: usize },
    Down { since: Instant, cause: String },
}

impl<C> AdminClientCache<C> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// Runs `call`, and retries once with a new client, so that one lost connection does not show in any status.
    /// librdkafka retries metadata requests itself, but not admin requests.
    pub(super) fn call<T>(
        &self,
        connection: &Connection,
        connect: impl Fn() -> Result<C, String>,
        call: impl Fn(&C) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let failed = self.client(connection, &connect)?;
        match call(&failed) {
            Err(Error::Unreachable(cause)) => tracing::warn!("connecting to Kafka anew: {cause}"),
            answered => return answered,
        }
        // Drop the failed client: an admin client cannot be polled, so its errors would pile up unreported.
        self.0.lock().take_if(|(_, state)| matches!(state, State::Up { client, .. } if Arc::ptr_eq(client, &failed)));
        drop(failed);
        call(&*self.client(connection, &connect)?)
    }

    fn client(&self, connection: &Connection, connect: impl Fn() -> Result<C, String>) -> Result<Arc<C>, Error> {
        let mut cached = self.0.lock();
        match cached.as_mut().filter(|(made_for, _)| made_for == connection) {
            Some((_, State::Up { client, calls })) if *calls < CALLS_PER_CLIENT => {
                *calls += 1;
                return Ok(client.clone());
            }
            Some((_, State::Down { since, cause })) if since.elapsed() < RETRY_AFTER => {
                return Err(Error::Unreachable(cause.clone()));
            }
            _ => {}
        }
        let client = connect().map(Arc::new);
        let state = match client.clone() {
            Ok(client) => State::Up { client, calls: 1 },
            Err(cause) => State::Down { since: Instant::now(), cause },
        };
        *cached = Some((connection.clone(), state));
        client.map_err(Error::Unreachable)
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, rc::Rc};

    use super::*;

    /// A cache of fake clients, numbered from 1. Each holds a clone of `open`.
    struct Numbered {
        client_cache: AdminClientCache<(usize, Rc<()>)>,
        made: Cell<usize>,
        open: Rc<()>,
    }

    impl Numbered {
        fn new() -> Self {
            Self { client_cache: AdminClientCache::new(), made: Cell::new(0), open: Rc::new(()) }
        }

        /// The client that answered. Those before `first_working` cannot reach Kafka.
        fn call(&self, servers: &str, first_working: usize) -> Option<usize> {
            let connect = || {
                self.made.set(self.made.get() + 1);
                Ok((self.made.get(), self.open.clone()))
            };
            let answer = |(number, _): &(usize, Rc<()>)| match *number >= first_working {
                true => Ok(*number),
                false => Err(Error::Unreachable("away".into())),
            };
            let answered = self.client_cache.call(&Connection::mounted(servers, None).unwrap(), connect, answer).ok();
            assert_eq!(Rc::strong_count(&self.open), 2, "one client stays open");
            answered
        }
    }

    #[test]
    fn a_client_is_replaced_after_its_share_of_calls() {
        let clients = Numbered::new();
        for call in 0..3 * CALLS_PER_CLIENT {
            assert_eq!(clients.call("a:1", 1), Some(1 + call / CALLS_PER_CLIENT));
        }
    }

    #[test]
    fn a_new_connection_or_a_lost_one_gets_one_new_client() {
        let clients = Numbered::new();
        for (servers, first_working, expected) in
            [("a:1", 1, Some(1)), ("b:1", 1, Some(2)), ("b:1", 3, Some(3)), ("b:1", 9, None), ("b:1", 1, Some(4))]
        {
            assert_eq!(clients.call(servers, first_working), expected);
        }
    }
}
