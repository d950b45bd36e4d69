//! What one transaction writes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    config::{Blob, Key, Layout, Millis, TargetTopic, Task},
    identity::Identity,
    poison::Reason,
};
use crate::engine::report::DeadLetter;

/// What a record costs in memory beside its key and value, here and in the producer.
pub(super) const RECORD_BYTES: usize = 200;

pub(crate) struct Record {
    pub(crate) topic: Arc<str>,
    /// `None` lets the producer partition by key.
    pub(crate) partition: Option<i32>,
    pub(crate) key: Key,
    pub(crate) value: Option<Blob>,
    pub(crate) headers: Headers,
    /// Its timestamp, if that is not the present.
    pub(crate) time: Option<Millis>,
}

/// A record's headers. The common cases need no allocation.
pub(crate) enum Headers {
    None,
    /// Those of an event in structured mode that an engine has written.
    Output,
    /// The identity of a forwarded event, by which its key's owner detects a duplicate.
    Identity(Identity),
    These(Vec<(String, Vec<u8>)>),
}

impl Record {
    pub(super) fn new(target: &TargetTopic, key: Key, value: Option<Blob>) -> Self {
        // A compacted topic refuses a record without a key.
        let key = key.or_else(|| target.compacted.then(Blob::default));
        let headers = if value.is_some() { Headers::Output } else { Headers::None };
        Self { topic: target.name.clone(), partition: None, key, value, headers, time: None }
    }
}

/// A batch's counts. They reach the metrics only with its commit, so that nothing is counted twice.
#[derive(Clone, Default)]
pub(crate) struct BatchStats {
    pub(crate) processed: u64,
    pub(crate) forwarded: u64,
    pub(crate) duplicates: u64,
    pub(crate) timers: u64,
    pub(crate) expired_states: u64,
    pub(crate) redriven: u64,
    /// How often a batch of calls, or a key's part of one, had to be sent again.
    pub(crate) halved: u64,
    /// By reason: how many, and what was wrong with the first.
    pub(crate) discarded: BTreeMap<Reason, (u64, String)>,
    /// The last dead letter. Its time is not set yet.
    pub(crate) dead_letter: Option<DeadLetter>,
    /// How many members of answers were unbound, and the names of some.
    pub(crate) unbound: (u64, BTreeSet<String>),
    /// The shortest remaining length of a deduplication window that was shortened, and its input.
    pub(crate) shortened: Option<(Millis, usize)>,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) records: Vec<Record>,
    /// For the changelog, which needs only the last value of each key.
    pub(crate) changes: HashMap<(Task, Vec<u8>), Option<Blob>>,
    pub(crate) stats: BatchStats,
    /// The size of the records, and that of the rest.
    pub(super) record_bytes: usize,
    pub(super) change_bytes: usize,
}

pub(super) fn size(blob: &Option<Blob>) -> usize {
    blob.as_ref().map_or(0, |blob| blob.len())
}

impl Batch {
    pub(super) fn push(&mut self, record: Record) {
        self.record_bytes += RECORD_BYTES + size(&record.key) + size(&record.value);
        if let Headers::These(headers) = &record.headers {
            self.record_bytes += headers.iter().map(|it| size_of_val(it) + it.0.len() + it.1.len()).sum::<usize>();
        }
        self.records.push(record);
    }

    pub(crate) fn change(&mut self, task: Task, key: Vec<u8>, value: Option<Blob>) {
        let fixed = RECORD_BYTES + key.len();
        self.change_bytes += fixed + size(&value);
        if let Some(replaced) = self.changes.insert((task, key), value) {
            self.change_bytes -= fixed + size(&replaced);
        }
    }

    pub(super) fn forward(&mut self, layout: &Layout, key: Key, value: Blob, identity: Option<Identity>) {
        self.stats.forwarded += 1;
        let (partition, headers) = (Some(layout.next_owner(&key)), identity.map_or(Headers::None, Headers::Identity));
        self.push(Record { partition, headers, ..Record::new(&layout.repartition, key, Some(value)) });
    }
}
