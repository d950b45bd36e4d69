//! Reading from the client's subscribers, and leaving them without loss.

use std::{sync::Arc, time::Duration};

use async_nats::{Message, Subscriber};
use futures::{FutureExt, Stream, StreamExt, stream::BoxStream};
use tokio::{
    task::unconstrained,
    time::{Instant, sleep_until, timeout},
};

use super::Connection;

/// After an unsubscribe, messages are taken until none has come for this long,
const QUIET: Duration = Duration::from_millis(250);
/// but no longer than this.
const LINGER: Duration = Duration::from_secs(5);

/// Waits for the future, or for ever if there is none.
pub(super) async fn when<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// The next message if it has arrived. It ignores the scheduler's budget, under which a flood would come in
/// faster than it is taken out of the client's queue.
pub(super) fn arrived(messages: &mut (impl Stream<Item = Message> + Unpin)) -> Option<Message> {
    unconstrained(messages.next()).now_or_never().flatten()
}

/// Unsubscribes at `at`, and yields the messages that come until then or are still on their way.
///
/// The client's own `unsubscribe` and `drain` forget the subscription before the server has heard of it, and so
/// lose those. A limit too large to read is an immediate unsubscribe to the server, while the client listens on.
pub(super) fn leave(subscriber: Subscriber, connection: Arc<Connection>, at: Instant) -> BoxStream<'static, Message> {
    let leaving = Leaving { subscriber, subscribed: true, at, _connection: connection };
    futures::stream::unfold(leaving, |mut leaving| async move { Some((leaving.next().await?, leaving)) }).boxed()
}

struct Leaving {
    subscriber: Subscriber,
    subscribed: bool,
    at: Instant,
    /// Kept open until the last message has come.
    _connection: Arc<Connection>,
}

impl Leaving {
    async fn next(&mut self) -> Option<Message> {
        if self.subscribed {
            if Instant::now() < self.at {
                tokio::select! {
                    message = self.subscriber.next() => return message,
                    () = sleep_until(self.at) => {}
                }
            }
            timeout(LINGER, self.subscriber.unsubscribe_after(u64::MAX)).await.ok()?.ok()?;
            self.subscribed = false;
        }
        let message = timeout(QUIET, self.subscriber.next()).await.ok()??;
        (self.at.elapsed() < LINGER).then_some(message)
    }
}
