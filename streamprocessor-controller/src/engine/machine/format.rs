//! The bytes in the internal topics and the local store. `docs/stream-engine.md` describes those in Kafka, which
//! every later engine must be able to read.

use std::{collections::BTreeMap, ops::Range};

use anyhow::{Context, Result};

use super::{
    config::{Blob, Key, Millis},
    identity::IDENTITY_BYTES,
    repartition_offsets::RepartitionOffsets,
};

/// The first byte of a changelog key, and of a value in the repartition topic.
pub(super) const VERSION: u8 = 1;
const STATE: u8 = b's';
const EVENT: u8 = b'e';
/// Marks the engine's own records. It skips those that it does not know, so an older engine can read a newer one's
/// changelog.
const BOOKKEEPING: u8 = b'b';
/// Replaces the version in keys that are derived after each restore and never leave the local store.
const LOCAL: u8 = 0;
/// The key length that stands for a null key.
const NO_KEY: u16 = u16::MAX;

pub(super) const WAITING_PREFIX: [u8; 2] = [VERSION, EVENT];
pub(super) const REPARTITION_OFFSETS_KEY: [u8; 2] = [VERSION, BOOKKEEPING];
const WINDOW_PREFIX: [u8; 3] = [VERSION, BOOKKEEPING, b'd'];
pub(crate) const POSITION_PREFIX: [u8; 3] = [VERSION, BOOKKEEPING, b'p'];
/// The prefixes of state and waiting events, which would count twice if the inputs were read again.
pub(crate) const CONTENT_PREFIXES: [[u8; 2]; 2] = [[VERSION, STATE], WAITING_PREFIX];
pub(super) const EXPIRY_PREFIX: [u8; 2] = [LOCAL, b'x'];

pub(crate) fn is_changelog_key(key: &[u8]) -> bool {
    matches!(key, [VERSION, STATE | EVENT | BOOKKEEPING, ..])
}

fn keyed(prefix: [u8; 2], key: &Key, more: &[&[u8]]) -> Vec<u8> {
    let (length, key) = key.as_deref().map_or((NO_KEY, &[][..]), |key| (key.len() as u16, key));
    let mut bytes = Vec::with_capacity(4 + key.len() + more.iter().map(|part| part.len()).sum::<usize>());
    [&prefix, &length.to_be_bytes(), key].iter().chain(more).for_each(|part| bytes.extend_from_slice(part));
    bytes
}

fn split_stream(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first()?;
    rest.split_at_checked(usize::from(*length))
}

pub(super) fn state_key(key: &Key) -> Vec<u8> {
    keyed([VERSION, STATE], key, &[])
}

/// The store key of a waiting event. It names the Stream, so that inputs can be reordered.
pub(super) struct WaitingKey<'a> {
    pub(super) key: Key,
    pub(super) stream: &'a [u8],
    /// Orders the events of one queue.
    pub(super) sequence: u64,
}

impl<'a> WaitingKey<'a> {
    /// The prefix of all keys in one input's queue.
    pub(super) fn prefix(key: &Key, stream: &[u8]) -> Vec<u8> {
        keyed(WAITING_PREFIX, key, &[&[stream.len() as u8], stream])
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        keyed(WAITING_PREFIX, &self.key, &[&[self.stream.len() as u8], self.stream, &self.sequence.to_be_bytes()])
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self> {
        let decode = || {
            let (length, rest) = bytes.strip_prefix(&WAITING_PREFIX)?.split_first_chunk()?;
            let (key, rest) = match u16::from_be_bytes(*length) {
                NO_KEY => (None, rest),
                length => rest.split_at_checked(length.into()).map(|(key, rest)| (Some(key.into()), rest))?,
            };
            let (stream, sequence) = split_stream(rest)?;
            Some(Self { key, stream, sequence: u64::from_be_bytes(sequence.try_into().ok()?) })
        };
        decode().context("the changelog has a damaged key")
    }
}

pub(super) fn waiting_value(since: Millis, event: &[u8]) -> Blob {
    [&since.to_be_bytes(), event].concat().into()
}

pub(super) fn split_waiting_value(bytes: &[u8]) -> Result<(Millis, &[u8])> {
    let (since, event) = bytes.split_first_chunk().context("the changelog has a damaged value")?;
    Ok((Millis::from_be_bytes(*since), event))
}

/// Encodes the offsets. It is `None`, a tombstone, while no Stream is behind.
pub(super) fn repartition_offsets_value(
    RepartitionOffsets { read_offset, behind, .. }: &RepartitionOffsets,
) -> Option<Blob> {
    let entry = |(stream, from): (&Blob, &i64)| [&[stream.len() as u8], &**stream, &from.to_be_bytes()].concat();
    (!behind.is_empty()).then(|| read_offset.to_be_bytes().into_iter().chain(behind.iter().flat_map(entry)).collect())
}

pub(super) fn read_repartition_offsets(bytes: &[u8]) -> Result<RepartitionOffsets> {
    let read = || {
        let ((read_offset, mut rest), mut behind) = (bytes.split_first_chunk()?, BTreeMap::new());
        while !rest.is_empty() {
            let (stream, after) = split_stream(rest)?;
            let (from, after) = after.split_first_chunk()?;
            behind.insert(stream.into(), i64::from_be_bytes(*from));
            rest = after;
        }
        Some(RepartitionOffsets::restored(i64::from_be_bytes(*read_offset), behind))
    };
    read().context("the changelog has a damaged value")
}

/// The changelog key of a partition's position. `stream` is empty for the repartition topic.
pub(crate) fn position_key(stream: &str, partition: i32) -> Vec<u8> {
    [&POSITION_PREFIX[..], &[stream.len() as u8], stream.as_bytes(), &partition.to_be_bytes()].concat()
}

/// One changelog record of a deduplication window: a run of consecutive events.
pub(super) struct WindowRecord<'a> {
    pub(super) numbers: Range<u64>,
    pub(super) written: Millis,
    pub(super) events: &'a [[u8; IDENTITY_BYTES]],
}

pub(super) fn window_prefix(stream: &str) -> Vec<u8> {
    [&WINDOW_PREFIX[..], &[stream.len() as u8], stream.as_bytes()].concat()
}

/// `end` is the number after that of the record's last event.
pub(super) fn window_key(prefix: &[u8], end: u64) -> Vec<u8> {
    [prefix, &end.to_be_bytes()].concat()
}

pub(super) fn window_value(written: Millis, events: &[[u8; IDENTITY_BYTES]]) -> Blob {
    [&written.to_be_bytes(), events.as_flattened()].concat().into()
}

pub(super) fn read_window<'a>(key: &[u8], value: &'a [u8]) -> Result<WindowRecord<'a>> {
    let read = || {
        let (end, (written, events)) = (u64::from_be_bytes(*key.last_chunk()?), value.split_first_chunk()?);
        let (events, []) = events.as_chunks() else { return None };
        let numbers = end.checked_sub(events.len() as u64)?..end;
        Some(WindowRecord { numbers, written: Millis::from_be_bytes(*written), events })
    };
    read().context("the changelog has a damaged value")
}

/// The store key for the number of stored events that each input has for `key`.
pub(super) fn counts_key(key: &Key) -> Vec<u8> {
    keyed([LOCAL, b'n'], key, &[])
}

/// A key of the expiry index, which sorts by age. Its value is the event's [`WaitingKey`].
pub(super) fn expiry_key(since: Millis, sequence: u64) -> Vec<u8> {
    [&EXPIRY_PREFIX[..], &since.to_be_bytes(), &sequence.to_be_bytes()].concat()
}

/// A value in the repartition topic. The record's key is the key that it concerns.
pub(super) enum Forwarded<'a> {
    Event { stream: &'a [u8], event: &'a [u8] },
    State(&'a [u8]),
}

impl<'a> Forwarded<'a> {
    pub(super) fn encode(&self) -> Blob {
        match *self {
            Self::Event { stream, event } => [&[VERSION, EVENT, stream.len() as u8], stream, event].concat().into(),
            Self::State(event) => [&[VERSION, STATE], event].concat().into(),
        }
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self> {
        let decoded = match bytes {
            [VERSION, EVENT, rest @ ..] => split_stream(rest).map(|(stream, event)| Self::Event { stream, event }),
            [VERSION, STATE, event @ ..] => Some(Self::State(event)),
            _ => None,
        };
        decoded.context("the repartition topic has a record of an unknown format, as from a newer engine")
    }
}

#[cfg(test)]
mod tests {
    use super::{super::identity::Identity, *};

    /// Users' state is stored like this. A change needs a new version, beside this one.
    #[test]
    fn version_1_stays_as_it_is() {
        let key: Key = Some(b"k7"[..].into());
        assert_eq!(state_key(&key), b"\x01s\0\x02k7");
        assert_eq!(state_key(&Some(Blob::default())), b"\x01s\0\0");
        assert_eq!(state_key(&None), b"\x01s\xff\xff");
        for (key, stored) in
            [(key, &b"\x01e\0\x02k7\x02in\0\0\0\0\0\0\0\x09"[..]), (None, b"\x01e\xff\xff\x02in\0\0\0\0\0\0\0\x09")]
        {
            assert_eq!(WaitingKey { key: key.clone(), stream: b"in", sequence: 9 }.encode(), stored);
            let waiting_key = WaitingKey::decode(stored).unwrap();
            assert_eq!((waiting_key.key, waiting_key.stream, waiting_key.sequence), (key, &b"in"[..], 9));
            assert!((0..stored.len()).all(|length| WaitingKey::decode(&stored[..length]).is_err()));
        }
        assert_eq!(&*waiting_value(258, b"{}"), b"\0\0\0\0\0\0\x01\x02{}");
        assert_eq!(&*Forwarded::Event { stream: b"in", event: b"{}" }.encode(), b"\x01e\x02in{}");
        assert_eq!(&*Forwarded::State(b"{}").encode(), b"\x01s{}");
        let stored = b"\0\0\0\0\0\0\0\x09\x01a\0\0\0\0\0\0\0\x04\x02in\0\0\0\0\0\0\0\x02";
        let repartition_offsets = read_repartition_offsets(stored).unwrap();
        assert_eq!(
            (REPARTITION_OFFSETS_KEY, repartition_offsets.read_offset, repartition_offsets.behind[&b"a"[..]]),
            (*b"\x01b", 9, 4)
        );
        assert_eq!(&*repartition_offsets_value(&repartition_offsets).unwrap(), stored);
        assert_eq!(position_key("in", 3), b"\x01bp\x02in\0\0\0\x03");
        let (key, identity) = (window_key(&window_prefix("in"), 9), Identity { digest: 5, time: 6 });
        let value = window_value(7, &[identity.encode()]);
        assert_eq!(key, b"\x01bd\x02in\0\0\0\0\0\0\0\x09");
        assert_eq!(*value, [&[0; 7][..], &[7], &[0; 15], &[5], &[0; 7], &[6]].concat());
        let record = read_window(&key, &value).unwrap();
        assert_eq!((record.numbers, record.written, Identity::decode(&record.events[0])), (8..9, 7, identity));
        assert!(Forwarded::decode(b"\x02s{}").is_err() && !is_changelog_key(b"\x02s\0\0"));
    }
}
