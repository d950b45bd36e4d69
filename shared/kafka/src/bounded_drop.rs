//! A deadline for closing a client.

use std::{ops::Deref, sync::mpsc, thread, time::Duration};

/// How long a drop blocks. A healthy client closes within a few hundred milliseconds.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// A client whose drop blocks only briefly, and then goes on in the background.
///
/// librdkafka joins a client's threads without a deadline. One may be in a name lookup, or wait for ever for a
/// request to a group's coordinator that was never released.
pub struct BoundedDrop<T: Send + 'static>(Option<T>);

impl<T: Send> From<T> for BoundedDrop<T> {
    fn from(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send> Deref for BoundedDrop<T> {
    type Target = T;

    #[expect(clippy::expect_used, reason = "only the drop takes the client")]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("a client")
    }
}

impl<T: Send> Drop for BoundedDrop<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        let (closed, wait) = mpsc::channel();
        _ = thread::Builder::new().name("closing".into()).spawn(move || {
            drop(client);
            _ = closed.send(());
        });
        _ = wait.recv_timeout(CLOSE_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Stuck {
        released: mpsc::Receiver<()>,
        closed: mpsc::Sender<()>,
    }

    impl Drop for Stuck {
        fn drop(&mut self) {
            self.released.recv().unwrap();
            self.closed.send(()).unwrap();
        }
    }

    #[test]
    fn a_client_that_is_stuck_closes_in_the_background() {
        let (release, released) = mpsc::channel();
        let (closed, has_closed) = mpsc::channel();
        drop(BoundedDrop::from(Stuck { released, closed }));
        assert!(has_closed.try_recv().is_err());
        release.send(()).unwrap();
        has_closed.recv().unwrap();
    }
}
