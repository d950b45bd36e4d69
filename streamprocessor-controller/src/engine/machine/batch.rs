//! What one transaction writes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    plan::{Blob, Key, Layout, Target, Task},
    poison::{Poison, Reason},
};

/// What a record costs in memory beside its key and value, here and in the producer.
pub(super) const RECORD_BYTES: usize = 200;

pub(crate) struct Record {
    pub(crate) topic: Arc<str>,
    /// Without one, the producer goes by the key.
    pub(crate) partition: Option<i32>,
    pub(crate) key: Key,
    pub(crate) value: Option<Blob>,
    pub(crate) headers: Vec<(&'static str, String)>,
}

impl Record {
    pub(super) fn new(target: &Target, key: Key, value: Option<Blob>) -> Self {
        // A compacted topic refuses a record without a key.
        let key = key.or_else(|| target.compacted.then(Blob::default));
        Self { topic: target.name.clone(), partition: None, key, value, headers: Vec::new() }
    }
}

/// It reaches the metrics with the commit, so that nothing is counted twice.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    pub(crate) processed: u64,
    pub(crate) forwarded: u64,
    /// By reason and by whether they were dead-lettered: how many, and what was wrong with the first.
    pub(crate) discarded: BTreeMap<(Reason, bool), (u64, String)>,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) records: Vec<Record>,
    /// For the changelog, which needs only the last value of each key.
    pub(crate) changes: HashMap<(Task, Vec<u8>), Option<Blob>>,
    pub(crate) tally: Tally,
    pub(super) bytes: usize,
}

fn size(blob: &Option<Blob>) -> usize {
    blob.as_ref().map_or(0, |blob| blob.len())
}

impl Batch {
    pub(super) fn push(&mut self, record: Record) {
        self.bytes += RECORD_BYTES + size(&record.key) + size(&record.value);
        self.records.push(record);
    }

    pub(super) fn change(&mut self, task: Task, key: Vec<u8>, value: Option<Blob>) {
        let fixed = RECORD_BYTES + key.len();
        self.bytes += fixed + size(&value);
        if let Some(replaced) = self.changes.insert((task, key), value) {
            self.bytes -= fixed + size(&replaced);
        }
    }

    pub(super) fn forward(&mut self, layout: &Layout, key: Key, value: Blob) {
        self.tally.forwarded += 1;
        self.push(Record { partition: Some(layout.owner(&key)), ..Record::new(&layout.repartition, key, Some(value)) });
    }

    /// Dead-letters an event of `stream` where that can be done, and counts it.
    pub(super) fn discard(&mut self, layout: &Layout, stream: &str, key: Key, value: Option<Blob>, poison: &Poison) {
        let Poison { reason, detail } = poison;
        let bytes = size(&value) + stream.len() + detail.len();
        let target = layout.dead_letters.as_ref().filter(|target| value.is_some() && target.takes(&key, bytes));
        if let Some(target) = target {
            let headers = [("weir-stream", stream), ("weir-reason", reason.name()), ("weir-detail", detail)];
            let headers = headers.map(|(name, value)| (name, value.to_owned())).into();
            self.push(Record { headers, ..Record::new(target, key, value) });
        }
        let example = || (0, format!("in {stream}, {detail}"));
        self.tally.discarded.entry((*reason, target.is_some())).or_insert_with(example).0 += 1;
    }
}
