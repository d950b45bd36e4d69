//! Takes dead letters back. Each goes to its key's owner through the repartition topic, and is marked as redriven in
//! the same transaction.

use std::ops::ControlFlow;

use anyhow::Result;
use bytes::Bytes;
use delivery::Filter;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Machine,
    config::{Blob, Key, Millis},
    dead_letter::header,
    event::{self, Event, MAX_KEY_BYTES},
    format::{self, CallMember, Forwarded},
    identity::Identity,
    incoming::{Incoming, OwnedRecord, STRUCTURED},
    key_queue::KeyQueueId,
    timers,
};

/// The most marks of deleted dead letters that are removed at a time.
const MAX_PRUNED: usize = 1000;

/// What a record of the dead-letter topic is to this processor.
#[derive(Debug, PartialEq)]
pub(crate) enum Letter {
    /// Another processor's, or redriven already.
    Ignored,
    /// From before a replay that emptied the state, or split into parts.
    Unusable,
    Single,
    /// One of this many events of the call with this name.
    InGroup(String, usize),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Redriven {
    Yes,
    Filtered,
    /// It is no event, or not one that the processor can take.
    Impossible,
}

/// The key and value that mark a dead letter. The value tells it from another at that offset of a later topic.
fn mark(letter: &Incoming) -> (Vec<u8>, [u8; 8]) {
    let hash = letter.key.into_iter().chain(letter.value).fold(letter.time, |hash, it| xxh3_64_with_seed(it, hash));
    (format::redriven_key(letter.partition, letter.offset), hash.to_be_bytes())
}

fn text<'a>(letter: &Incoming<'a>, name: &str) -> Option<&'a str> {
    str::from_utf8(letter.header(name)?).ok()
}

fn passes(filter: &Filter, json: &[u8]) -> bool {
    let decode = || {
        let json = Bytes::copy_from_slice(&event::with_version(&Event::parse(json).ok()?, json));
        delivery::Event::decode(Some(STRUCTURED), std::iter::empty(), &json).ok()
    };
    filter.is_empty() || decode().is_some_and(|event| filter.passes(&event))
}

impl Machine<'_, '_> {
    /// Classifies a record of the dead-letter topic. The marks are in task 0, which this machine must have.
    pub(crate) fn letter(&self, letter: &Incoming) -> Result<Letter> {
        let (key, hash) = mark(letter);
        // One that names no processor is from the first release, and others may share its Stream.
        let is_foreign = text(letter, header::PROCESSOR).is_some_and(|name| name != self.layout.app_id);
        if is_foreign || self.storage.store.get(0, &key, |marked| marked == hash)? == Some(true) {
            return Ok(Letter::Ignored);
        }
        let is_outdated =
            self.rules.is_keyed() && text(letter, header::REPLAY).unwrap_or_default() != self.layout.replayed;
        if is_outdated || letter.header(header::PROCESSOR).is_none() || letter.header(header::PART).is_some() {
            return Ok(Letter::Unusable);
        }
        let group = text(letter, header::CALL).and_then(|it| it.split_once('/'));
        let group = group.and_then(|(name, count)| Some(Letter::InGroup(name.to_owned(), count.parse().ok()?)));
        Ok(group.unwrap_or(Letter::Single))
    }

    /// Redrives a [`Letter::Single`], or all the letters of a group if the filter passes one of them.
    pub(crate) fn redrive(&mut self, letters: &[OwnedRecord], filter: &Filter, now: Millis) -> Result<Redriven> {
        let letters = Vec::from_iter(letters.iter().map(OwnedRecord::record));
        let forwarded = match &letters[..] {
            [letter] if letter.header(header::CALL).is_none() => self.read_single(letter, now),
            group => self.read_group(group),
        };
        let Some(Resend { key, value, identity, events }) = forwarded else { return Ok(Redriven::Impossible) };
        if !events.iter().any(|event| passes(filter, event)) {
            return Ok(Redriven::Filtered);
        }
        self.storage.batch.forward(self.layout, key, value, identity);
        self.storage.batch.stats.redriven += letters.len() as u64;
        letters.iter().map(mark).try_for_each(|(key, hash)| self.write(0, &key, &hash))?;
        Ok(Redriven::Yes)
    }

    fn read_single(&mut self, letter: &Incoming, now: Millis) -> Option<Resend> {
        let stream = letter.header(header::STREAM)?;
        let number = |name| text(letter, name)?.parse::<i64>().ok();
        let is_unchecked = letter.header(header::UNCHECKED).is_some();
        let own = letter.headers.iter().filter(|(name, _)| !name.starts_with("weir-"));
        let mut record = Incoming { headers: own.copied().collect(), is_unchecked, ..*letter };
        let origin = number(header::PARTITION).zip(number(header::OFFSET));
        if let Some((partition, offset)) = origin {
            (record.partition, record.offset) = (partition.try_into().ok()?, offset);
            record.time = number(header::TIMESTAMP)?.try_into().ok()?;
        }
        let (key, event, identity) = self.read(self.rules.input(stream)?, &record, origin.is_some()).ok()?;
        // An event that was sent again since, and so has counted, is a duplicate.
        let identity = identity.map(|identity| Identity { time: now, ..identity });
        Some(Resend { key, value: Forwarded::Event { stream, event: &event }.encode(), identity, events: vec![event] })
    }

    fn read_group(&self, letters: &[Incoming]) -> Option<Resend> {
        let mut members = Vec::new();
        for letter in letters {
            let (stream, event) = (letter.header(header::STREAM)?, letter.value?);
            let is_known = stream == timers::MEMBER.as_bytes() || self.rules.input(stream).is_some();
            Event::parse(event).ok().filter(|_| is_known && self.rules.is_keyed())?;
            members.push(CallMember { stream, event, is_checked: letter.header(header::UNCHECKED).is_none() });
        }
        let key: Key = letters.first()?.key.map(Blob::from);
        let value = Forwarded::Call(&format::call_value(&members)).encode();
        let fits =
            self.layout.internal().fits(&key, value.len()) && key.as_ref().is_none_or(|it| it.len() <= MAX_KEY_BYTES);
        fits.then(|| Resend { key, value, identity: None, events: members.iter().map(|it| it.event.into()).collect() })
    }

    /// Takes a redriven call from the repartition topic. It is stored as a timer that is due now, so that its events
    /// stay together.
    pub(super) fn take_call(&mut self, id: KeyQueueId, call: &[u8], offset: i64, now: Millis) -> Result<()> {
        let (members, mut fresh) = (format::read_call(call)?, Vec::new());
        for CallMember { stream, event, is_checked } in &members {
            let input = self.rules.input(stream);
            let digest =
                Event::parse(event).ok().filter(|_| *is_checked).map(|it| it.digest(&id.key, &mut self.buffer));
            match input.zip(digest.map(|digest| Identity { digest, time: now })) {
                Some((input, identity)) if self.is_duplicate(id.task, input, identity)? => {
                    self.storage.batch.stats.duplicates += 1;
                    continue;
                }
                Some((input, identity)) => self.remember(id.task, input, identity, now)?,
                None => {}
            }
            fresh.push((input, *event));
        }
        if fresh.len() == members.len() {
            let name = [&format::REDRIVEN[..], &now.to_be_bytes(), &offset.to_be_bytes()].concat();
            return self.set_timer(&id, &name, Some((now, call, now)));
        }
        // Some were sent again meanwhile, and wait for the others as partners.
        let mut key_queue = self.check_out(&id)?;
        for (input, event) in fresh.into_iter().filter_map(|(input, event)| Some((input?, event))) {
            self.enqueue(&id, &mut key_queue, input, event.into(), now);
        }
        self.check_in(id, key_queue)
    }

    /// Removes some marks of the dead letters in `partition` that were deleted, being below `start`.
    pub(crate) fn prune_marks(&mut self, partition: i32, start: i64) -> Result<bool> {
        let (first, end, mut keys) =
            (format::redriven_key(partition, 0), format::redriven_key(partition, start), Vec::new());
        self.storage.store.scan(0, &[], &first, |key, _| {
            let is_wanted = key < &*end && keys.len() < MAX_PRUNED;
            keys.extend(is_wanted.then(|| key.to_vec()));
            Ok(if is_wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        let is_complete = keys.len() < MAX_PRUNED;
        keys.into_iter().try_for_each(|key| self.storage.write(0, key, None)).map(|()| is_complete)
    }
}

/// A record for the repartition topic, and the events in it.
struct Resend {
    key: Key,
    value: Blob,
    identity: Option<Identity>,
    events: Vec<Blob>,
}
