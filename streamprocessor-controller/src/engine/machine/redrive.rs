//! Takes dead letters back. Each goes to its key's owner through the repartition topic, and is marked as redriven in
//! the same transaction.

use std::ops::ControlFlow;

use anyhow::Result;
use bytes::Bytes;
use delivery::Filter;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Machine,
    batch::{Headers, Record},
    config::{Blob, Key, Millis, Task},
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
    /// From before the state was emptied, or split into parts.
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
        let is_of_old_marks = text(letter, header::EPOCH).is_some_and(|it| ![it, ""].contains(&&*self.layout.epoch));
        if is_outdated
            || is_of_old_marks
            || letter.header(header::PROCESSOR).is_none()
            || letter.header(header::PART).is_some()
        {
            return Ok(Letter::Unusable);
        }
        let group = text(letter, header::CALL).and_then(|it| it.split_once('/'));
        let group = group.and_then(|(name, count)| Some(Letter::InGroup(name.to_owned(), count.parse().ok()?)));
        Ok(group.unwrap_or(Letter::Single))
    }

    /// Redrives a [`Letter::Single`], or all the letters of a group if the filter passes one of them. They wait for
    /// partners as if they were read at `since`.
    pub(crate) fn redrive(&mut self, letters: &[OwnedRecord], filter: &Filter, since: Millis) -> Result<Redriven> {
        let letters = Vec::from_iter(letters.iter().map(OwnedRecord::record));
        let events: Option<Vec<_>> = letters.iter().map(|letter| self.read_letter(letter)).collect();
        let Some(events @ [Resend { key, task, .. }, ..]) = events.as_deref() else { return Ok(Redriven::Impossible) };
        if !events.iter().any(|it| passes(filter, &it.event)) {
            return Ok(Redriven::Filtered);
        }
        let members = events.iter().map(|it| CallMember { stream: it.stream, time: it.time, event: &it.event });
        let value = Forwarded::Call { since, call: &format::call_value(&Vec::from_iter(members)) }.encode();
        if !self.layout.internal().fits(key, value.len()) {
            return Ok(Redriven::Impossible);
        }
        // Without an owner for its key, it goes to the task that would know of a duplicate.
        let task = task.filter(|task| !self.rules.is_keyed() && (0..self.layout.tasks).contains(task));
        let record = Record::new(&self.layout.repartition, key.clone(), Some(value));
        let partition = Some(task.unwrap_or_else(|| self.layout.owner(key)));
        self.storage.batch.push(Record { partition, headers: Headers::None, ..record });
        self.storage.batch.stats.redriven += letters.len() as u64;
        letters.iter().map(mark).try_for_each(|(key, hash)| self.write(0, &key, &hash))?;
        Ok(Redriven::Yes)
    }

    fn read_letter<'l>(&mut self, letter: &Incoming<'l>) -> Option<Resend<'l>> {
        let (stream, number) = (letter.header(header::STREAM)?, |name| text(letter, name)?.parse::<i64>().ok());
        let time = number(header::TIMESTAMP).and_then(|time| time.try_into().ok());
        let Some(offset) = number(header::OFFSET) else {
            let is_known =
                self.rules.input(stream).is_some() || (stream == timers::MEMBER.as_bytes() && self.rules.is_keyed());
            let event = letter.value.filter(|json| is_known && Event::parse(json).is_ok())?.into();
            let (key, task) = (letter.key.map(Blob::from), number(header::TASK).map(|task| task as Task));
            return letter.key.is_none_or(|key| key.len() <= MAX_KEY_BYTES).then_some(Resend {
                stream,
                key,
                task,
                time,
                event,
            });
        };
        // It was rejected on reading, so it is read again as the record that it was.
        let (input, partition) = (self.rules.input(stream)?, number(header::PARTITION)? as i32);
        let headers = letter.headers.iter().filter(|(name, _)| !name.starts_with("weir-")).copied().collect();
        let is_unchecked = letter.header(header::UNCHECKED).is_some();
        let (key, event, identity) =
            self.read(input, &Incoming { partition, offset, time: time?, headers, is_unchecked, ..*letter }).ok()?;
        let task = self.layout.aligned[input].then_some(partition);
        Some(Resend { stream, key, task, time: identity.map(|identity| identity.time), event })
    }

    /// Takes redriven events from the record at `offset` of the repartition topic.
    pub(super) fn take_call(
        &mut self,
        id: KeyQueueId,
        call: &[u8],
        (since, offset): (Millis, i64),
        now: Millis,
    ) -> Result<()> {
        let mut fresh = Vec::new();
        for member in format::read_call(call)? {
            let input = self.rules.input(member.stream);
            if let (Some(input), Some(time), Ok(event)) = (input, member.time, Event::parse(member.event)) {
                let identity = Identity { digest: event.digest(&id.key, &mut self.buffer), time };
                if self.has_counted(&id, input, identity)? {
                    self.storage.batch.stats.duplicates += 1;
                    continue;
                }
                self.remember(id.task, input, identity, now)?;
            }
            fresh.push((input, member));
        }
        // A whole call of a join is kept as a timer that is due now, so that its events stay together. So is a timer's.
        let is_whole = self.rules.joins() && fresh.len() == self.rules.bindings.inputs.len();
        if is_whole || fresh.iter().any(|(input, _)| input.is_none()) {
            let name = [&format::REDRIVEN[..], &now.to_be_bytes(), &offset.to_be_bytes()].concat();
            let call = format::call_value(&Vec::from_iter(fresh.into_iter().map(|(_, member)| member)));
            return self.set_timer(&id, &name, Some((now, &call, now)));
        }
        let (mut key_queue, since) =
            (self.check_out(&id)?, if self.rules.expiry().is_some() { since.max(now) } else { now });
        for (input, member) in fresh.into_iter().filter_map(|(input, member)| Some((input?, member))) {
            self.enqueue(&id, &mut key_queue, input, member.event.into(), since);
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

/// The event in a dead letter.
struct Resend<'a> {
    stream: &'a [u8],
    key: Key,
    task: Option<Task>,
    /// Its record's timestamp, if it is to be deduplicated.
    time: Option<Millis>,
    event: Blob,
}
