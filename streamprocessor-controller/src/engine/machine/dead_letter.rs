//! Writes dead letters, split into parts if they are too large for their topic.

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    batch::{Batch, Headers, Record},
    config::{Blob, Key, Layout, Millis, Task, name_key},
    event::Event,
    incoming::{CONTENT_TYPE, Incoming, OUTPUT, STRUCTURED},
    key_queue::KeyQueueId,
    poison::Poison,
};
use crate::engine::report::DeadLetter;

/// An upper bound on a header's overhead in a record, beside its name and value.
const HEADER_BYTES: usize = 8;
/// Kept free in a part for its key, and for the headers that only parts have.
const PART_BYTES: usize = 160;
const MIN_PART: usize = 256;

/// The headers that a redrive reads.
pub(super) mod header {
    pub(crate) const STREAM: &str = "weir-stream";
    pub(crate) const PROCESSOR: &str = "weir-processor";
    pub(crate) const REPLAY: &str = "weir-replay";
    pub(crate) const PARTITION: &str = "weir-partition";
    pub(crate) const OFFSET: &str = "weir-offset";
    pub(crate) const TIMESTAMP: &str = "weir-timestamp";
    pub(crate) const CALL: &str = "weir-call";
    pub(crate) const TASK: &str = "weir-task";
    pub(crate) const EPOCH: &str = "weir-epoch";
    pub(crate) const UNCHECKED: &str = "weir-unchecked";
    pub(crate) const PART: &str = "weir-part";
}

type Header = (String, Vec<u8>);

/// A record or an event to be dead-lettered.
pub(super) struct DeadLetterRecord<'a> {
    stream: &'a str,
    key: Key,
    value: Option<Blob>,
    headers: Vec<Header>,
    /// Its partition and offset. They are no longer known for an event that was queued.
    origin: Option<(i32, i64)>,
    /// The task in which it was queued.
    task: Option<Task>,
    time: Option<Millis>,
    /// Whether a duplicate of it is removed.
    is_checked: bool,
    /// A name for its call, and the number of events in that.
    group: Option<(u64, usize)>,
}

fn header(name: &str, value: impl AsRef<[u8]>) -> Header {
    (name.to_owned(), value.as_ref().to_vec())
}

fn size(headers: &[Header]) -> usize {
    headers.iter().map(|(name, value)| HEADER_BYTES + name.len() + value.len()).sum()
}

impl<'a> DeadLetterRecord<'a> {
    /// `time` is that of its record, if it was remembered for deduplication.
    pub(super) fn of_event(stream: &'a str, id: &KeyQueueId, event: Blob, time: Option<Millis>) -> Self {
        let (key, task, headers) = (id.key.clone(), Some(id.task), vec![header(CONTENT_TYPE, STRUCTURED)]);
        Self {
            stream,
            key,
            value: Some(event),
            headers,
            origin: None,
            task,
            time,
            is_checked: time.is_some(),
            group: None,
        }
    }

    pub(super) fn in_group(self, group: Option<(u64, usize)>) -> Self {
        Self { group, ..self }
    }

    pub(super) fn of_record(stream: &'a str, record: &Incoming, is_plain: bool) -> Self {
        let is_structured = !is_plain && !record.is_binary() && record.value.is_some_and(|it| Event::parse(it).is_ok());
        let is_replaced =
            |name: &str| name.starts_with("weir-") || (is_structured && name.eq_ignore_ascii_case(CONTENT_TYPE));
        let kept = record.headers.iter().filter(|(name, _)| !is_replaced(name)).map(|(name, it)| header(name, it));
        let headers = kept.chain(is_structured.then(|| header(CONTENT_TYPE, STRUCTURED))).collect();
        let (key, value) = (record.key.map(Blob::from), record.value.map(Blob::from));
        let (origin, time) = (Some((record.partition, record.offset)), Some(record.time));
        Self {
            stream,
            key,
            value,
            headers,
            origin,
            task: None,
            time,
            is_checked: record.is_checked(stream),
            group: None,
        }
    }

    fn causes(&self, layout: &Layout, Poison { reason, detail, answer, .. }: &Poison) -> Vec<Header> {
        let all = [
            (header::STREAM, self.stream),
            ("weir-reason", reason.name()),
            ("weir-detail", detail),
            ("weir-answer", answer),
            (header::PROCESSOR, &layout.app_id),
            (header::EPOCH, &layout.epoch),
            (header::REPLAY, &layout.replayed),
            (header::UNCHECKED, if self.is_checked { "" } else { "true" }),
            (OUTPUT, &layout.dead_letters.name),
        ];
        let mut all = Vec::from_iter(all.iter().filter(|it| !it.1.is_empty()).map(|(name, value)| header(name, value)));
        if let Some((partition, offset)) = self.origin {
            all.extend([header(header::PARTITION, partition.to_string()), header(header::OFFSET, offset.to_string())]);
        }
        all.extend(self.time.map(|time| header(header::TIMESTAMP, time.to_string())));
        all.extend(self.task.map(|task| header(header::TASK, task.to_string())));
        all.extend(self.group.map(|(name, count)| header(header::CALL, format!("{name:016x}/{count}"))));
        all
    }

    /// The payload that is split into parts: the key and headers as lines of text, an empty line, and the value.
    fn whole(&self) -> Vec<u8> {
        let key = self.key.as_deref().map(|key| ("weir-key", key));
        let lines = key.into_iter().chain(self.headers.iter().map(|(name, value)| (&**name, &**value)));
        let lines =
            lines.map(|(name, value)| format!("{}: {}\n", name.as_bytes().escape_ascii(), value.escape_ascii()));
        [String::from_iter(lines).as_bytes(), b"\n", self.value.as_deref().unwrap_or_default()].concat()
    }
}

impl Batch {
    /// Writes a dead letter, in parts if its topic does not take it whole, and counts it.
    pub(super) fn push_dead_letter(&mut self, layout: &Layout, letter: DeadLetterRecord, poison: &Poison) {
        let (Poison { reason, detail, answer, .. }, stream, target) = (poison, letter.stream, &layout.dead_letters);
        self.stats.discarded.entry(*reason).or_insert_with(|| (0, format!("in {stream}, {detail}"))).0 += 1;
        self.stats.dead_letter = Some(DeadLetter {
            time: Timestamp::UNIX_EPOCH,
            reason: reason.name().to_owned(),
            stream: stream.to_owned(),
            origin: match letter.origin {
                Some((partition, offset)) => format!("partition {partition}, offset {offset}"),
                None => name_key(&letter.key),
            },
            detail: detail.clone(),
            answer: answer.clone(),
            topic: target.name.to_string(),
        });

        let causes = letter.causes(layout, poison);
        let bytes = letter.value.as_ref().map_or(0, |it| it.len()) + size(&letter.headers) + size(&causes);
        if target.fits(&letter.key, bytes) {
            let headers = Headers::These([letter.headers, causes].concat());
            return self.push(Record { headers, ..Record::new(target, letter.key, letter.value) });
        }
        let whole = letter.whole();
        let parts = whole.chunks(target.capacity().saturating_sub(size(&causes) + PART_BYTES).max(MIN_PART));
        let (name, count) = (xxh3_128(&whole), parts.len());
        for (number, part) in (1..).zip(parts) {
            let headers = causes.iter().cloned().chain([header(header::PART, format!("{number}/{count}"))]).collect();
            // Each has a key of its own, or compaction would leave only the last.
            let record =
                Record::new(target, Some(format!("{name:032x}-{number}").as_bytes().into()), Some(part.into()));
            self.push(Record { partition: Some(0), headers: Headers::These(headers), ..record });
        }
    }
}
