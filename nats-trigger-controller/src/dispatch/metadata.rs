//! A JetStream message's metadata, parsed from its `$JS.ACK` reply subject.

use jiff::Timestamp;

use crate::client::Message;

#[derive(Debug, PartialEq)]
pub(super) struct MessageMetadata<'a> {
    pub stream: &'a str,
    pub sequence: u64,
    pub time: Timestamp,
    /// How often this message has been delivered.
    pub delivery_count: u32,
    /// The number of this delivery among all of the consumer's.
    pub consumer_sequence: u64,
    /// How many messages wait behind it.
    pub backlog: u64,
}

impl<'a> MessageMetadata<'a> {
    pub(super) fn of(message: &'a Message) -> Option<Self> {
        Self::parse(message.reply.as_deref()?)
    }

    pub(super) fn parse(reply: &'a str) -> Option<Self> {
        let mut tokens = [""; 9];
        let count = tokens.iter_mut().zip(reply.strip_prefix("$JS.ACK.")?.split('.')).map(|(to, token)| *to = token);
        let count = count.count();
        // The longer form starts with a domain and an account.
        let ([stream, _, delivery_count, sequence, consumer_sequence, time, backlog]
        | [_, _, stream, _, delivery_count, sequence, consumer_sequence, time, backlog]) = tokens[..count]
        else {
            return None;
        };
        Some(Self {
            stream,
            sequence: sequence.parse().ok()?,
            time: Timestamp::from_nanosecond(time.parse::<i64>().ok()?.into()).ok()?,
            delivery_count: delivery_count.parse().ok()?,
            consumer_sequence: consumer_sequence.parse().ok()?,
            backlog: backlog.parse().ok()?,
        })
    }

    /// The reply subject for another unacknowledged message of the consumer that has sent `latest`.
    ///
    /// The server finds a message by its stream sequence. Of the consumer sequence it checks only that it is neither
    /// acknowledged nor in the future.
    pub(super) fn reply_for(latest: &str, sequence: u64, time: Timestamp) -> String {
        let mut tokens = Vec::from_iter(latest.split('.'));
        let (sequence, time) = (sequence.to_string(), time.as_nanosecond().to_string());
        let position = if tokens.len() == 9 { 5 } else { 7 };
        if let Some([old_sequence, _, old_time]) = tokens.get_mut(position..position + 3) {
            (*old_sequence, *old_time) = (&sequence, &time);
        }
        tokens.join(".")
    }

    #[cfg(test)]
    pub(super) fn sample(consumer_sequence: u64, sequence: u64, delivery_count: u32) -> Self {
        Self { stream: "S", sequence, time: Timestamp::UNIX_EPOCH, delivery_count, consumer_sequence, backlog: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_subject_is_made_in_either_form() {
        let time = Timestamp::from_nanosecond(42).unwrap();
        for prefix in ["$JS.ACK.S.c", "$JS.ACK._.HASH.S.c"] {
            let reply = MessageMetadata::reply_for(&format!("{prefix}.1.90.80.7000.5"), 17, time);
            assert_eq!(reply, format!("{prefix}.1.17.80.42.5"));
        }
    }
}
