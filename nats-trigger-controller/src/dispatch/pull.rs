//! Pull requests to a durable, one at a time.
//!
//! The client's own message stream refills as it is read and cannot be ended without losing what is on its way.
//! Here the reader says how much it has room for.

use std::{sync::Arc, time::Duration};

use async_nats::{Client, Message, Subscriber};
use futures::{StreamExt, stream::BoxStream};
use serde_json::json;
use shared::Failure;
use tokio::time::{Instant, sleep_until};

use super::{
    Connection,
    binding::{Binding, Terms},
    jetstream::{self, nanos},
    subscriber::{arrived, leave, when},
};

const EXPIRES: Duration = Duration::from_secs(15);
/// A request whose end is this much overdue was lost.
const OVERDUE: Duration = Duration::from_secs(5);

pub(super) struct Puller {
    client: Client,
    subject: String,
    inbox: String,
    subscriber: Subscriber,
    pub terms: Terms,
    requests: u64,
    open: Option<Request>,
    /// The next message did not fit the last request.
    oversized: bool,
}

/// What is left of a request.
struct Request {
    /// Its own, so that a late status of an earlier request cannot end it.
    reply: String,
    messages: usize,
    bytes: usize,
    /// Whether any message has come for it.
    fruitful: bool,
    lost_at: Instant,
}

impl Puller {
    pub(super) async fn new(client: Client, binding: &Binding, terms: Terms) -> Result<Self, Failure> {
        let inbox = client.new_inbox();
        let subscriber = client.subscribe(format!("{inbox}.*")).await.map_err(|_| closed())?;
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", binding.stream, binding.consumer);
        Ok(Self { client, subject, inbox, subscriber, terms, requests: 0, open: None, oversized: false })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.open.is_none()
    }

    pub(super) fn is_named_in(&self, refusal: &str) -> bool {
        refusal.contains(&self.inbox) || refusal.contains(&format!("\"{}\"", self.subject))
    }

    /// Asks for at most this much, or for one message if the next is known to be larger.
    pub(super) async fn request(&mut self, messages: usize, bytes: usize) -> Result<(), Failure> {
        let (messages, bytes) = match std::mem::take(&mut self.oversized) {
            true => (1, None),
            false => (messages.min(self.terms.max_batch), Some(bytes.clamp(1, self.terms.max_bytes))),
        };
        let expires = EXPIRES.min(self.terms.max_expires);
        let body = json!({"batch": messages, "max_bytes": bytes.unwrap_or(0), "expires": nanos(expires)});
        self.requests += 1;
        let reply = format!("{}.{}", self.inbox, self.requests);
        let sent = self.client.publish_with_reply(self.subject.clone(), reply.clone(), body.to_string().into());
        sent.await.map_err(|_| closed())?;
        let lost_at = Instant::now() + expires + OVERDUE;
        self.open = Some(Request { reply, messages, bytes: bytes.unwrap_or(usize::MAX), fruitful: false, lost_at });
        Ok(())
    }

    /// Waits for news, and adds all messages that have arrived to `messages`. Cancel safe.
    pub(super) async fn receive(&mut self, messages: &mut Vec<Message>) -> Result<(), Failure> {
        let mut next = tokio::select! {
            biased;
            message = self.subscriber.next() => Some(message.ok_or_else(closed)?),
            () = when(self.open.as_ref().map(|request| sleep_until(request.lost_at))) => {
                return Err(Failure::retry(jetstream::UNAVAILABLE, "JetStream did not answer a pull request"));
            }
        };
        while let Some(message) = next {
            if message.reply.is_some() {
                self.count(&message);
                messages.push(message);
            } else {
                self.read_status(&message)?;
            }
            next = arrived(&mut self.subscriber);
        }
        Ok(())
    }

    fn count(&mut self, message: &Message) {
        let Some(request) = &mut self.open else { return };
        request.messages -= 1;
        request.bytes = request.bytes.saturating_sub(message.length);
        request.fruitful = true;
        if request.messages == 0 || request.bytes == 0 {
            self.open = None;
        }
    }

    fn read_status(&mut self, status: &Message) -> Result<(), Failure> {
        let Some(request) = self.open.take_if(|request| *request.reply == *status.subject) else { return Ok(()) };
        match (status.status.map(u16::from), status.description.as_deref().unwrap_or_default()) {
            (Some(404 | 408), _) | (Some(409), "Batch Completed") => {}
            (Some(409), "Message Size Exceeds MaxBytes") => self.oversized = !request.fruitful,
            (Some(503), _) => return Err(Failure::retry(jetstream::UNAVAILABLE, "the consumer does not answer")),
            (_, text) => return Err(Failure::retry(jetstream::REFUSED, format!("JetStream ended a pull: {text}"))),
        }
        Ok(())
    }

    /// Stops pulling, and yields the messages that were on their way.
    pub(super) fn leave(self, connection: Arc<Connection>) -> BoxStream<'static, Message> {
        let messages = leave(self.subscriber, connection, Instant::now());
        messages.filter(|message| std::future::ready(message.reply.is_some())).boxed()
    }
}

fn closed() -> Failure {
    Failure::retry(jetstream::UNAVAILABLE, "the connection to NATS has closed")
}
