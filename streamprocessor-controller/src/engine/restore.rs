//! Brings the local store up to what is committed in the changelog.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{anyhow, ensure};
use kafka::{
    Context,
    rdkafka::{
        Message, Offset,
        consumer::{BaseConsumer, Consumer},
        error::KafkaError,
    },
};

use super::{
    commit::Note,
    fault::{Fault, OrPassing},
    group::READING,
    machine::{self, Layout, Task},
    metrics,
    store::Store,
    topics::{self, Inspector},
};
use crate::wiring::START_OVER;

const RECORDS_PER_STEP: usize = 10_000;

pub(super) struct Restore<'a> {
    layout: &'a Layout,
    reader: Option<BaseConsumer<Context>>,
    /// The high watermarks that are not reached yet. The reader waits for open transactions below them to end.
    ends: BTreeMap<Task, i64>,
    /// Has every task, with nothing for one that the group has no offset for.
    notes: BTreeMap<Task, Option<String>>,
}

impl<'a> Restore<'a> {
    /// The offsets that `notes` came with must be stable, so that the last owner can commit nothing more. It blocks.
    pub(super) fn begin(
        inspector: &Inspector,
        group_id: &str,
        layout: &'a Layout,
        store: &mut Store,
        notes: BTreeMap<Task, Option<String>>,
    ) -> Result<Self, Fault> {
        let topic = &*layout.changelog.name;
        store.retain(|task| notes.contains_key(&task))?;
        let ends = inspector.ends(notes.keys().map(|task| (topic, *task)))?;
        let mut ends = BTreeMap::from_iter(ends.into_iter().map(|((_, task), end)| (task, end)));
        for (task, end) in &ends {
            notes
                .get(task)
                .and_then(|note| Note::parse(note.as_deref()?))
                .map_or(Ok(()), |note| check(note, *end, layout))?;
            if store.offset(*task) > *end {
                return Err(Fault::Passing(format!("topic {topic} has become shorter")));
            }
        }
        ends.retain(|task, end| store.offset(*task) < *end);

        let read = || {
            let properties = READING.into_iter().chain([("group.id", group_id), ("enable.partition.eof", "true")]);
            let reader: BaseConsumer<_> = inspector.connection.client(properties, inspector.connection.context())?;
            let starts = topics::list(ends.keys().map(|task| (topic, *task, Offset::Offset(store.offset(*task)))));
            reader.assign(&starts).map_err(|error| error.to_string()).map(|()| reader)
        };
        let reader = (!ends.is_empty()).then(read).transpose().cannot("read the changelog")?;
        Ok(Self { layout, reader, ends, notes })
    }

    /// Blocks for a moment, and tells whether the store is complete.
    pub(super) fn step(&mut self, store: &mut Store) -> Result<bool, Fault> {
        let Some(reader) = &self.reader else { return Ok(true) };
        for _ in 0..RECORDS_PER_STEP {
            let record = match reader.poll(Duration::from_millis(50)) {
                Some(Ok(record)) => record,
                Some(Err(KafkaError::PartitionEOF(_))) | None => break,
                Some(Err(error)) => return Err(error).cannot("read the changelog"),
            };
            let (task, key, topic) =
                (record.partition(), record.key().unwrap_or_default(), &self.layout.changelog.name);
            if !machine::is_changelog_key(key) {
                return Err(anyhow!("{topic} has a record of an unknown format, as from a newer engine").into());
            }
            if self.notes.get(&task).is_some_and(Option::is_none) {
                let problem = format!("{topic} holds state, but the group's offsets have expired or were deleted");
                return Err(anyhow!("{problem}, so events would count twice. Set the offsets. {START_OVER}").into());
            }
            store.set(task, key, record.payload())?;
            metrics::RESTORED.inc();
        }
        // A position also passes markers and aborted records, which never come out of a poll.
        for it in reader.position().cannot("read the changelog")?.elements() {
            if let Offset::Offset(position) = it.offset() {
                store.confirm(it.partition(), position)?;
            }
        }
        self.ends.retain(|task, end| store.offset(*task) < *end);
        Ok(self.ends.is_empty())
    }

    /// Roughly how far it has to go, for people.
    pub(super) fn remaining(&self, store: &Store) -> i64 {
        self.ends.iter().map(|(task, end)| end - store.offset(*task)).sum()
    }
}

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        // Closing a consumer blocks.
        if let Some(reader) = self.reader.take() {
            tokio::task::spawn_blocking(|| drop(reader));
        }
    }
}

fn check(note: Note, end: i64, layout: &Layout) -> anyhow::Result<()> {
    let (topic, tasks) = (&layout.changelog.name, layout.tasks);
    ensure!(
        note.tasks == tasks,
        "{topic} had {} partitions and has {tasks}, so keys would lose their state. {START_OVER}",
        note.tasks
    );
    ensure!(note.end <= end, "{topic} has lost state that the group's offsets rely on. {START_OVER}");
    Ok(())
}
