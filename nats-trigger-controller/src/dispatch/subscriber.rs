//! Reading from the client's subscribers, and draining them without loss.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, stream::BoxStream};
use tokio::time::{Instant, timeout_at};

use super::Connection;
use crate::client::{Message, Subscriber};

/// How long a server may take to confirm an unsubscribe.
const LINGER: Duration = Duration::from_secs(5);

/// Waits for the future, or for ever if there is none.
pub(super) async fn or_pending<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// The next message if it has arrived.
pub(super) fn next_ready(messages: &mut (impl Stream<Item = Message> + Unpin)) -> Option<Message> {
    messages.next().now_or_never().flatten()
}

/// Unsubscribes at `at`, and yields the messages that come until then or are still on their way. The connection is
/// kept open for them.
pub(super) fn drain(subscriber: Subscriber, connection: Arc<Connection>, at: Instant) -> BoxStream<'static, Message> {
    let next = move |(mut subscriber, connection): (Subscriber, _)| async move {
        let early = if Instant::now() < at { timeout_at(at, subscriber.next()).await.ok() } else { None };
        let message = match early {
            Some(message) => message,
            None => {
                subscriber.drain();
                timeout_at(at + LINGER, subscriber.next()).await.ok()?
            }
        };
        Some((message?, (subscriber, connection)))
    };
    futures::stream::unfold((subscriber, connection), next).boxed()
}
