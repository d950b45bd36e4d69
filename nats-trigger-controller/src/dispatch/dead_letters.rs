//! Dead letters in a stream: their format, and the subject that they are published to.

use std::{sync::Arc, time::Duration};

use delivery::dead_letter::{self, HEADER_PREFIX, OWNER, SKIP};
use parking_lot::Mutex;
use shared::Failure;
use tokio::time::Instant;

use super::{
    Connection, TargetId, TriggerId,
    info::Retention,
    jetstream::{self, Api},
    job::Received,
    mapping::{EventIdentity, header, strip_prefix},
};
use crate::client::Message;

const SUBJECT: &str = "weir-dead-letter-subject";
const TARGET: &str = "weir-dead-letter-target";
const EVENT_ID: &str = "weir-dead-letter-event-id";
const EVENT_TIME: &str = "weir-dead-letter-event-time";
const STREAM: &str = "weir-dead-letter-stream";
const SEQUENCE: &str = "weir-dead-letter-sequence";
/// The server acts on headers that start with the first, so the original's get the second in its place.
const SERVER_PREFIX: &str = "Nats-";
const KEPT_SERVER_PREFIX: &str = "weir-dead-letter-nats-";

/// How long an answer about the stream is used, also a failure.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const FAILED_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// How long a failed publish is reported if no other follows. It is above the longest wait of a held message.
const REFUSAL_MEMORY: Duration = Duration::from_secs(120);
const NO_STREAM: &str = "NoDeadLetterStream";
const REFUSED: &str = "DeadLettersRefused";

/// A message that a target did not accept.
pub(super) struct DeadLetter {
    pub received: Arc<Received>,
    pub failure: delivery::Failure,
    pub attempts: u32,
    /// Tells it from a dead letter of the same message before a replay or a redrive, which is no duplicate.
    pub round: String,
}

impl DeadLetter {
    fn headers(&self, trigger: &TriggerId, target: &TargetId) -> Vec<(String, String)> {
        let (Received { message, identity, .. }, owner) = (&*self.received, owner(trigger));
        let mut own = vec![("Nats-Msg-Id", format!("{owner}/{}/{}/{}", target.token(), identity.id, self.round))];
        own.extend(dead_letter::headers(&owner, &self.failure, self.attempts));
        own.extend([
            (SUBJECT, message.subject.clone()),
            (TARGET, target.token().to_owned()),
            (EVENT_ID, identity.id.clone()),
            (EVENT_TIME, identity.time.to_string()),
        ]);
        if let [_, sequence, stream] = Vec::from_iter(identity.id.rsplitn(3, ':'))[..] {
            own.extend([(STREAM, stream.to_owned()), (SEQUENCE, sequence.to_owned())]);
        }
        let original = message.headers().filter(|(name, _)| strip_prefix(name, HEADER_PREFIX).is_none());
        let original = original.map(|(name, value)| match strip_prefix(name, SERVER_PREFIX) {
            Some(rest) => (format!("{KEPT_SERVER_PREFIX}{rest}"), value.to_owned()),
            None => (name.to_owned(), value.to_owned()),
        });
        let all = own.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(original);
        all.map(|(name, value)| (name.replace(['\r', '\n'], " "), value.replace(['\r', '\n'], " "))).collect()
    }
}

pub(super) fn owner(trigger: &TriggerId) -> String {
    format!("NATSTrigger/{trigger}")
}

/// The message in a dead letter of `trigger`, with the token of its target. None for any other message.
pub(super) fn original<'a>(letter: &'a Message, trigger: &TriggerId) -> Option<(Received, &'a str)> {
    header(letter, OWNER).filter(|found| *found == owner(trigger))?;
    let mut block = String::from("NATS/1.0\r\n");
    for (name, value) in letter.headers() {
        if let Some(rest) = name.strip_prefix(KEPT_SERVER_PREFIX) {
            block.extend([SERVER_PREFIX, rest, ":", value, "\r\n"]);
        } else if !name.starts_with(HEADER_PREFIX) && !name.starts_with(SERVER_PREFIX) {
            block.extend([name, ":", value, "\r\n"]);
        }
    }
    let message = Message::new(header(letter, SUBJECT)?.as_bytes(), None, block.as_bytes(), &letter.payload);
    let (id, time) = (header(letter, EVENT_ID)?.to_owned(), header(letter, EVENT_TIME)?.parse().ok()?);
    let identity = EventIdentity { id, time, is_redelivery: true };
    Some((Received { message, identity, sequence: None }, header(letter, TARGET)?))
}

/// The stream that stores a dead-letter subject.
#[derive(Clone)]
pub(crate) struct DeadLetterStream {
    pub name: String,
    pub last_sequence: u64,
    /// How many messages it has on the subject.
    pub count: u64,
    pub denies_delete: bool,
}

/// A trigger's dead-letter subject on one connection.
pub(crate) struct DeadLetterSubject {
    pub(super) name: String,
    pub(super) connection: Arc<Connection>,
    /// The last answer about the stream, and until when it is used.
    stream: tokio::sync::Mutex<Option<(Result<DeadLetterStream, Failure>, Instant)>>,
    /// Why the last publish failed, if it did, and when.
    refusal: Mutex<Option<(Failure, Instant)>>,
}

impl DeadLetterSubject {
    pub(super) fn new(name: String, connection: Arc<Connection>) -> Self {
        Self { name, connection, stream: Default::default(), refusal: Mutex::default() }
    }

    /// The stream as it was some seconds ago.
    pub(crate) async fn stream(&self) -> Result<DeadLetterStream, Failure> {
        let mut known = self.stream.lock().await;
        if let Some((stream, _)) = known.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return stream.clone();
        }
        let stream = self.read_stream().await;
        *known = Some((
            stream.clone(),
            Instant::now() + if stream.is_ok() { CHECK_INTERVAL } else { FAILED_CHECK_INTERVAL },
        ));
        stream
    }

    /// The stream as it is now.
    pub(crate) async fn read_stream(&self) -> Result<DeadLetterStream, Failure> {
        let unusable = |fault: &str| Failure::stalled(NO_STREAM, format!("spec.deadLetterSubject: {fault}"));
        let name = jetstream::stream_of(&self.connection, &self.name).await.map_err(refused)?;
        let name = name.ok_or_else(|| unusable("no stream stores it; create one"))?;
        let api = Api::new(&self.connection, &name).map_err(refused)?;
        let (info, count) = api.stream_with_count(&self.name).await.map_err(refused)?;
        if info.retention == Retention::Interest {
            return Err(unusable(&format!("stream {name} has interest retention, and would discard dead letters")));
        }
        Ok(DeadLetterStream { name, last_sequence: info.last, count, denies_delete: info.denies_delete })
    }

    /// Why the last dead letter was not stored, if it was not.
    pub(crate) fn refusal(&self) -> Option<Failure> {
        self.refusal.lock().as_ref().filter(|(_, at)| at.elapsed() < REFUSAL_MEMORY).map(|(failure, _)| failure.clone())
    }

    /// Returns when the stream has stored the dead letter.
    pub(super) async fn publish(
        &self,
        letter: &DeadLetter,
        trigger: &TriggerId,
        target: &TargetId,
    ) -> Result<(), Failure> {
        let stream = self.stream().await?;
        let headers = letter.headers(trigger, target);
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let api = Api::new(&self.connection, &stream.name).map_err(refused)?;
        let result = api.publish(&self.name, &headers, &letter.received.message.payload).await.map_err(refused);
        *self.refusal.lock() = result.clone().err().map(|failure| (failure, Instant::now()));
        result
    }
}

fn refused(cause: Failure) -> Failure {
    let mut message = format!("spec.deadLetterSubject: {}", cause.message);
    if cause.reason == jetstream::TOO_LARGE {
        message += &format!(". Raise that limit; or, to drop the message, unset this field while {SKIP} names it");
    }
    Failure::stalled(REFUSED, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_letter_gives_its_message_back_to_its_own_trigger_alone() {
        let block = b"NATS/1.0\r\nNats-Expected-Stream: S\r\nA: 1\r\nA: 2\r\nWeir-Dead-Letter-Target: forged\r\n\r\n";
        let received = Arc::new(Received::new(Message::new(b"a.b", Some(b"$JS.ACK.S.c.1.17.5.42.0"), block, b"\xff")));
        let letter =
            DeadLetter { received, failure: delivery::Failure::other("no"), attempts: 1, round: String::new() };
        let trigger = TriggerId::new("n", "t");
        let headers = letter.headers(&trigger, &TargetId::Sink);
        let block = String::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let stored = Message::new(b"dead", None, format!("NATS/1.0\r\n{block}").as_bytes(), b"\xff");
        assert_eq!([SEQUENCE, "Nats-Expected-Stream"].map(|name| header(&stored, name)), [Some("17"), None]);

        let (Received { message, identity, .. }, target) = original(&stored, &trigger).unwrap();
        assert_eq!(Vec::from_iter(message.headers()), [("Nats-Expected-Stream", "S"), ("A", "1"), ("A", "2")]);
        assert_eq!(
            (&*message.subject, &*identity.id, identity.time, target),
            ("a.b", "S:17:42", letter.received.identity.time, "SINK")
        );
        assert!(original(&stored, &TriggerId::new("n", "other")).is_none());
    }
}
