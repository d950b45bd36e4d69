//! When the controller keeps its shared admin client, and when it makes another.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kafka::Connection;
use parking_lot::Mutex;

use super::admin::Error;

/// For so long one failure to connect answers every caller, or each Stream would wait for a timeout of its own.
const RETRY_AFTER: Duration = Duration::from_secs(3);
/// librdkafka keeps every topic that a client has asked about, deleted or not, so a client serves only so many calls.
const CALLS_PER_CLIENT: usize = 256;

pub(super) struct Link<C>(Mutex<Option<(Connection, State<C>)>>);

enum State<C> {
    Up { client: Arc<C>, calls: usize },
    Down { since: Instant, cause: String },
}

impl<C> Link<C> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// Tries once more with a new client, so that one lost connection does not show on any object. librdkafka
    /// repeats a request for metadata by itself, but no admin request.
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
        // Nothing can poll an admin client for its errors, so they would pile up, and none would be told.
        self.0.lock().take_if(|(_, state)| matches!(state, State::Up { client, .. } if Arc::ptr_eq(client, &failed)));
        drop(failed);
        call(&*self.client(connection, &connect)?)
    }

    fn client(&self, connection: &Connection, connect: impl Fn() -> Result<C, String>) -> Result<Arc<C>, Error> {
        let mut link = self.0.lock();
        match link.as_mut().filter(|(made_for, _)| made_for == connection) {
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
        *link = Some((connection.clone(), state));
        client.map_err(Error::Unreachable)
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, rc::Rc};

    use super::*;

    /// Its clients are numbered from 1, and each holds a share of `open`.
    struct Numbered {
        link: Link<(usize, Rc<()>)>,
        made: Cell<usize>,
        open: Rc<()>,
    }

    impl Numbered {
        fn new() -> Self {
            Self { link: Link::new(), made: Cell::new(0), open: Rc::new(()) }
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
            let answered = self.link.call(&Connection::mounted(servers, None).unwrap(), connect, answer).ok();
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
