//! The bytes in the internal topics and the local store. `docs/stream-engine.md` describes those in Kafka, which
//! every later engine must be able to read.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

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
const CALL: u8 = b'c';
/// Marks the engine's own records. It skips those that it does not know, so an older engine can read a newer one's
/// changelog.
const BOOKKEEPING: u8 = b'b';
/// Replaces the version in keys that are derived after each restore and never leave the local store.
const LOCAL: u8 = 0;
/// The key length that stands for a null key.
const NO_KEY: u16 = u16::MAX;

pub(super) const STATE_PREFIX: [u8; 2] = [VERSION, STATE];
pub(super) const WAITING_PREFIX: [u8; 2] = [VERSION, EVENT];
pub(super) const REPARTITION_OFFSETS_KEY: [u8; 2] = [VERSION, BOOKKEEPING];
const WINDOW_PREFIX: [u8; 3] = [VERSION, BOOKKEEPING, b'd'];
pub(crate) const POSITION_PREFIX: [u8; 3] = [VERSION, BOOKKEEPING, b'p'];
pub(super) const TIMER_PREFIX: [u8; 3] = [VERSION, BOOKKEEPING, b't'];
/// Begins the name of a timer that holds a redriven call. No function can use it, as it is not UTF-8.
pub(super) const REDRIVEN: [u8; 1] = [0xff];
/// In task 0: the past replays and the unfinished migration, the last redrive, and the dead letters that are redriven.
pub(crate) const PREPARATION_KEY: [u8; 3] = [VERSION, BOOKKEEPING, b'm'];
pub(crate) const REDRIVE_KEY: [u8; 3] = [VERSION, BOOKKEEPING, b'r'];
const REDRIVEN_PREFIX: [u8; 3] = [VERSION, BOOKKEEPING, b'l'];
/// The prefixes of state and waiting events, which would count twice if the inputs were read again.
pub(crate) const CONTENT_PREFIXES: [[u8; 2]; 2] = [STATE_PREFIX, WAITING_PREFIX];
/// The indexes that sort by time: of waiting events, of timers, and of states.
pub(super) const EXPIRY_PREFIX: [u8; 2] = [LOCAL, b'x'];
pub(super) const DUE_PREFIX: [u8; 2] = [LOCAL, b't'];
pub(super) const WRITTEN_PREFIX: [u8; 2] = [LOCAL, b'w'];

const DAMAGED_KEY: &str = "the changelog has a damaged key";
const DAMAGED_VALUE: &str = "the changelog has a damaged value";

pub(crate) fn is_changelog_key(key: &[u8]) -> bool {
    matches!(key, [VERSION, STATE | EVENT | BOOKKEEPING, ..])
}

fn keyed<const N: usize>(prefix: [u8; N], key: &Key, more: &[&[u8]]) -> Vec<u8> {
    let (length, key) = key.as_deref().map_or((NO_KEY, &[][..]), |key| (key.len() as u16, key));
    let mut bytes = Vec::with_capacity(N + 2 + key.len() + more.iter().map(|part| part.len()).sum::<usize>());
    [&prefix[..], &length.to_be_bytes(), key].iter().chain(more).for_each(|part| bytes.extend_from_slice(part));
    bytes
}

fn split_key(bytes: &[u8]) -> Option<(Key, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    match u16::from_be_bytes(*length) {
        NO_KEY => Some((None, rest)),
        length => rest.split_at_checked(length.into()).map(|(key, rest)| (Some(key.into()), rest)),
    }
}

fn split_stream(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first()?;
    rest.split_at_checked(usize::from(*length))
}

pub(super) fn state_key(key: &Key) -> Vec<u8> {
    keyed(STATE_PREFIX, key, &[])
}

/// What the store holds for a changelog record. A state gets the record's timestamp in front, as the time of its write.
pub(crate) fn local_value<'a>(key: &[u8], value: &'a [u8], time: Millis) -> Cow<'a, [u8]> {
    if key.starts_with(&STATE_PREFIX) { [&time.to_be_bytes(), value].concat().into() } else { value.into() }
}

/// What a changelog key stands for.
pub(super) enum Entry {
    State(Key),
    /// A waiting event, a timer, or the mark of an event that was sent again.
    OfKey(Key),
    Window,
    /// The position of the partition with this number.
    Position(i32),
    RepartitionOffsets,
    Other,
}

impl Entry {
    pub(super) fn of(key: &[u8]) -> Result<Self> {
        let entry = match key {
            [VERSION, STATE, rest @ ..] => split_key(rest).map(|(key, _)| Self::State(key)),
            [VERSION, EVENT, rest @ ..] | [VERSION, BOOKKEEPING, b't' | b's', rest @ ..] => {
                split_key(rest).map(|(key, _)| Self::OfKey(key))
            }
            _ if key.starts_with(&WINDOW_PREFIX) => Some(Self::Window),
            _ if key.starts_with(&POSITION_PREFIX) => {
                key.last_chunk().map(|it| Self::Position(i32::from_be_bytes(*it)))
            }
            _ if key == REPARTITION_OFFSETS_KEY => Some(Self::RepartitionOffsets),
            _ => Some(Self::Other),
        };
        entry.context(DAMAGED_KEY)
    }
}

pub(super) fn timer_key(key: &Key, name: &[u8]) -> Vec<u8> {
    keyed(TIMER_PREFIX, key, &[name])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timer {
    /// When it fires: at `time`, or at once if that had passed.
    pub(super) due: Millis,
    /// The time that the function asked for.
    pub(super) time: Millis,
}

impl Timer {
    /// `payload` is empty, or a [`call_value`].
    pub(super) fn value(self, payload: &[u8]) -> Blob {
        [&self.due.to_be_bytes(), &self.time.to_be_bytes(), payload].concat().into()
    }

    pub(super) fn of_value(value: &[u8]) -> Result<Self> {
        let (due, rest) = split_time(value)?;
        Ok(Self { due, time: split_time(rest)?.0 })
    }

    pub(super) fn payload(value: &[u8]) -> &[u8] {
        value.get(2 * size_of::<Millis>()..).unwrap_or_default()
    }
}

/// The key in the index of timers for the one at `timer_key`.
pub(super) fn due_key(timer: Timer, timer_key: &[u8]) -> Vec<u8> {
    [&DUE_PREFIX[..], &timer.due.to_be_bytes(), &timer.time.to_be_bytes(), &timer_key[TIMER_PREFIX.len()..]].concat()
}

/// The timer, key and name in a [`due_key`].
pub(super) fn read_due_key(entry: &[u8]) -> Result<(Timer, Key, &[u8])> {
    let rest = &entry[DUE_PREFIX.len()..];
    let (key, name) = split_key(Timer::payload(rest)).context(DAMAGED_KEY)?;
    Ok((Timer::of_value(rest)?, key, name))
}

/// The key in the index of states for the one at `state_key`.
pub(super) fn written_key(time: Millis, state_key: &[u8]) -> Vec<u8> {
    [&WRITTEN_PREFIX[..], &time.to_be_bytes(), &state_key[STATE_PREFIX.len()..]].concat()
}

pub(super) fn read_written_key(entry: &[u8]) -> Result<Key> {
    Ok(split_key(split_time(&entry[WRITTEN_PREFIX.len()..])?.1).context(DAMAGED_KEY)?.0)
}

/// The time by which an index sorts `entry`.
pub(super) fn index_time(entry: &[u8]) -> Result<Millis> {
    Ok(split_time(&entry[EXPIRY_PREFIX.len()..])?.0)
}

/// The key that marks a dead letter as redriven.
pub(super) fn redriven_key(partition: i32, offset: i64) -> Vec<u8> {
    [&REDRIVEN_PREFIX[..], &partition.to_be_bytes(), &offset.to_be_bytes()].concat()
}

/// The key that marks an event which was a dead letter, and has counted since as its sender sent it again.
pub(super) fn resent_key(key: &Key, stream: &str, digest: u128) -> Vec<u8> {
    keyed([VERSION, BOOKKEEPING, b's'], key, &[&[stream.len() as u8], stream.as_bytes(), &digest.to_be_bytes()])
}

/// An event of a redriven call.
pub(super) struct CallMember<'a> {
    pub(super) stream: &'a [u8],
    /// Its record's timestamp, if it is to be deduplicated.
    pub(super) time: Option<Millis>,
    pub(super) event: &'a [u8],
}

pub(super) fn call_value(members: &[CallMember]) -> Vec<u8> {
    let encode = |CallMember { stream, time, event }: &CallMember| {
        let (time, length) = (time.unwrap_or_default().to_be_bytes(), (event.len() as u32).to_be_bytes());
        [&[stream.len() as u8], *stream, &time, &length, event].concat()
    };
    members.iter().flat_map(encode).collect()
}

pub(super) fn read_call(mut bytes: &[u8]) -> Result<Vec<CallMember<'_>>> {
    let mut read = || {
        let mut members = Vec::new();
        while !bytes.is_empty() {
            let (stream, rest) = split_stream(bytes)?;
            let (time, rest) = split_time(rest).ok()?;
            let (length, rest) = rest.split_first_chunk()?;
            let (event, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            members.push(CallMember { stream, time: (time > 0).then_some(time), event });
            bytes = rest;
        }
        Some(members)
    };
    read().context("a redriven call is damaged")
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
            let (key, rest) = split_key(bytes.strip_prefix(&WAITING_PREFIX)?)?;
            let (stream, sequence) = split_stream(rest)?;
            Some(Self { key, stream, sequence: u64::from_be_bytes(sequence.try_into().ok()?) })
        };
        decode().context(DAMAGED_KEY)
    }
}

pub(super) fn waiting_value(since: Millis, event: &[u8]) -> Blob {
    [&since.to_be_bytes(), event].concat().into()
}

/// The time at the start of `bytes`, and the rest.
pub(super) fn split_time(bytes: &[u8]) -> Result<(Millis, &[u8])> {
    let (since, event) = bytes.split_first_chunk().context(DAMAGED_VALUE)?;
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
    read().context(DAMAGED_VALUE)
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
    read().context(DAMAGED_VALUE)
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
#[derive(Clone, Copy)]
pub(super) enum Forwarded<'a> {
    Event {
        stream: &'a [u8],
        event: &'a [u8],
    },
    State(&'a [u8]),
    /// A [`call_value`], whose events count as read at `since`.
    Call {
        since: Millis,
        call: &'a [u8],
    },
}

impl<'a> Forwarded<'a> {
    pub(super) fn encode(&self) -> Blob {
        match *self {
            Self::Event { stream, event } => [&[VERSION, EVENT, stream.len() as u8], stream, event].concat().into(),
            Self::State(event) => [&[VERSION, STATE], event].concat().into(),
            Self::Call { since, call } => [&[VERSION, CALL][..], &since.to_be_bytes(), call].concat().into(),
        }
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self> {
        let decoded = match bytes {
            [VERSION, EVENT, rest @ ..] => split_stream(rest).map(|(stream, event)| Self::Event { stream, event }),
            [VERSION, STATE, event @ ..] => Some(Self::State(event)),
            [VERSION, CALL, rest @ ..] => split_time(rest).ok().map(|(since, call)| Self::Call { since, call }),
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
        assert_eq!(timer_key(&None, b"n"), b"\x01bt\xff\xffn");
        assert_eq!(*Timer { due: 2, time: 1 }.value(b""), [&[0; 7][..], &[2], &[0; 7], &[1]].concat());
        let call = call_value(&[CallMember { stream: b"in", time: Some(2), event: b"{}" }]);
        let stored = b"\x01c\0\0\0\0\0\0\0\x03\x02in\0\0\0\0\0\0\0\x02\0\0\0\x02{}";
        assert_eq!(&*Forwarded::Call { since: 3, call: &call }.encode(), stored);
        assert!((1..call.len()).all(|length| read_call(&call[..length]).is_err()));
        assert_eq!(redriven_key(1, 2), b"\x01bl\0\0\0\x01\0\0\0\0\0\0\0\x02");
        assert!(Forwarded::decode(b"\x02s{}").is_err() && !is_changelog_key(b"\x02s\0\0"));
    }
}
