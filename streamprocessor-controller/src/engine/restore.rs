//! Brings the local store up to what is committed in the changelog, and finds the positions in it.
//!
//! The group's offsets can revert to an older commit, so every position is also read from the changelog. The store
//! keeps only the positions of the replica's own partitions: another replica may write a position to our task's
//! changelog, and our next commit moves the store's offset past that record.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use kafka::{
    Context,
    rdkafka::{
        Message, Offset,
        consumer::{BaseConsumer, Consumer},
        error::{KafkaError, RDKafkaErrorCode as Code},
    },
};

use super::{
    clock,
    fault::{Fault, OrTransient},
    group::FETCH_PROPERTIES,
    machine::{self, Layout, POSITION_PREFIX, Task},
    metrics,
    position::Position,
    store::Store,
    topics::{self, MetadataClient},
};
use crate::wiring::{Progress, START_OVER};

const RECORDS_PER_STEP: usize = 10_000;
/// How long a restore may make no progress. The client recovers from a shorter broker outage by itself.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Restore<'a> {
    layout: &'a Layout,
    reader: Option<BaseConsumer<Context>>,
    /// The replica's own tasks.
    tasks: BTreeSet<Task>,
    /// The offsets left to read up to each task's high watermark. The reader waits for open transactions to end.
    left: BTreeMap<Task, std::ops::Range<i64>>,
    moved: Instant,
    /// Whether the store also gets the positions that are not wanted, as a migration has to move them.
    pub(super) keeps_all: bool,
    /// The positions of the replica's partitions, by task and changelog key.
    pub(super) positions: BTreeMap<(Task, Vec<u8>), Option<Position>>,
}

impl<'a> Restore<'a> {
    /// Starts a restore, and blocks. `commits` has the commit metadata of each of the replica's tasks. Their offsets
    /// must be stable, so that the previous owner can commit nothing more. `keys` are the keys of the wanted positions.
    /// A task's changelog is read from the start if the store lacks one of its positions.
    pub(super) fn begin(
        metadata_client: &MetadataClient,
        group_id: &str,
        layout: &'a Layout,
        store: &mut Store,
        commits: &BTreeMap<Task, Option<Progress>>,
        keys: BTreeSet<(Task, Vec<u8>)>,
    ) -> Result<Self, Fault> {
        let (topic, tasks) = (&*layout.changelog.name, BTreeSet::from_iter(commits.keys().copied()));
        store.retain(|task| tasks.contains(&task))?;
        let needed = BTreeSet::from_iter(keys.iter().map(|(task, _)| *task).chain(tasks.iter().copied()));
        metadata_client.check_leaders(topic, |task| needed.contains(&task))?;
        let (mut left, mut positions) = (BTreeMap::new(), BTreeMap::from_iter(keys.into_iter().map(|key| (key, None))));
        for ((_, task), end) in metadata_client.high_watermarks(needed.iter().map(|task| (topic, *task)))? {
            commits.get(&task).and_then(Option::as_ref).map_or(Ok(()), |commit| check(commit, end, layout))?;
            if store.offset(task) > end {
                store.retain(|other| other != task)?;
            }
            load_positions(store, task, &mut positions)?;
            let lacks_one = positions.iter().any(|((of, _), position)| *of == task && position.is_none());
            left.insert(task, if lacks_one { 0 } else { store.offset(task) }..end);
        }
        left.retain(|_, left| !left.is_empty());

        let read = || {
            let own = [("group.id", group_id), ("enable.partition.eof", "true"), ("auto.offset.reset", "earliest")];
            let connection = &metadata_client.connection;
            let reader: BaseConsumer<_> =
                connection.client(FETCH_PROPERTIES.into_iter().chain(own), connection.context())?;
            let starts = topics::list(left.iter().map(|(task, left)| (topic, *task, Offset::Offset(left.start))));
            reader.assign(&starts).map_err(|error| error.to_string()).map(|()| reader)
        };
        let reader = (!left.is_empty()).then(read).transpose().cannot("read the changelog")?;
        Ok(Self { layout, reader, tasks, left, moved: Instant::now(), keeps_all: false, positions })
    }

    /// Restores some records, blocking briefly, and returns whether the store is complete.
    pub(super) fn step(&mut self, store: &mut Store) -> Result<bool, Fault> {
        let (Some(reader), topic) = (&self.reader, &*self.layout.changelog.name) else { return Ok(true) };
        for _ in 0..RECORDS_PER_STEP {
            let record = match reader.poll(Duration::from_millis(50)) {
                Some(Ok(record)) => record,
                Some(Err(KafkaError::MessageConsumption(Code::TopicAuthorizationFailed))) => {
                    return Err(Fault::unreadable([topic]));
                }
                Some(Err(error @ KafkaError::MessageConsumption(code))) if kafka::damage::defect(code).is_some() => {
                    return Err(reader.context().explain(&error)).cannot(&format!("restore, as {topic} is damaged"));
                }
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                    return Err(error).cannot("read the changelog");
                }
                Some(Err(_)) | None => break,
            };
            let (task, key) = (record.partition(), record.key().unwrap_or_default());
            if !machine::is_changelog_key(key) {
                return Err(anyhow!("{topic} has a record of an unknown format, as from a newer engine").into());
            }
            metrics::RESTORED.inc();
            if key.starts_with(&POSITION_PREFIX) {
                match self.positions.get_mut(&(task, key.to_vec())) {
                    Some(position) => *position = record.payload().and_then(Position::parse),
                    None if self.keeps_all => {}
                    None => continue,
                }
            }
            if self.tasks.contains(&task) && record.offset() >= store.offset(task) {
                let time =
                    record.timestamp().to_millis().and_then(|time| time.try_into().ok()).unwrap_or_else(clock::now);
                let value = record.payload().map(|value| machine::local_value(key, value, time));
                store.set(task, key, value.as_deref())?;
            }
        }
        // A position also passes markers and aborted records, which never come out of a poll.
        for it in reader.position().cannot("read the changelog")?.elements() {
            let (task, Offset::Offset(position)) = (it.partition(), it.offset()) else { continue };
            if self.tasks.contains(&task) {
                store.confirm(task, position)?;
            }
            if let Some(left) = self.left.get_mut(&task).filter(|left| left.start < position) {
                (left.start, self.moved) = (position, Instant::now());
            }
        }
        self.left.retain(|_, left| !left.is_empty());
        match reader.context().recent_error().filter(|_| self.moved.elapsed() > STALL_TIMEOUT) {
            Some(cause) => Err(cause).cannot("read the changelog"),
            None => Ok(self.left.is_empty()),
        }
    }

    /// Roughly how many records are left, for the readiness message.
    pub(super) fn remaining(&self) -> i64 {
        self.left.values().map(|left| left.end - left.start).sum()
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

/// Fills in the `wanted` positions that the store has for `task`, and removes the others from the store.
fn load_positions(
    store: &mut Store,
    task: Task,
    wanted: &mut BTreeMap<(Task, Vec<u8>), Option<Position>>,
) -> anyhow::Result<()> {
    let mut others = Vec::new();
    store.scan(task, &POSITION_PREFIX, &POSITION_PREFIX, |key, value| {
        match wanted.get_mut(&(task, key.to_vec())) {
            Some(position) => *position = Position::parse(value),
            None => others.push(key.to_vec()),
        }
        Ok(ControlFlow::Continue(()))
    })?;
    others.iter().try_for_each(|key| store.set(task, key, None))
}

fn check(commit: &Progress, end: i64, layout: &Layout) -> anyhow::Result<()> {
    check_tasks(commit.tasks, layout)?;
    ensure!(
        commit.end <= end,
        "{} has lost state that the group's offsets rely on. {START_OVER}",
        layout.changelog.name
    );
    Ok(())
}

/// Fails unless the tasks are as many as `before`, or a multiple. 0 stands for an unknown number.
pub(super) fn check_tasks(before: Task, layout: &Layout) -> anyhow::Result<()> {
    let (topic, tasks) = (&layout.changelog.name, layout.tasks);
    let problem = format!("{topic} had {before} partitions and has {tasks}, so keys would lose their state");
    let remedy = format!("Give both internal topics a multiple of {before}");
    ensure!(before <= 0 || tasks % before == 0, "{problem}. {remedy}. {START_OVER}");
    Ok(())
}

/// Fails if `task`, which has no position, has state or waiting events. An engine that wrote no positions to the
/// changelog can leave it so.
pub(super) fn check_unused(task: Task, store: &Store, layout: &Layout) -> anyhow::Result<()> {
    let problem =
        format!("{} holds state, but the group's offsets have expired or were deleted", layout.changelog.name);
    for prefix in machine::CONTENT_PREFIXES {
        let is_unused = store.first(task, &prefix, &prefix)?.is_none();
        ensure!(is_unused, "{problem}, so events would count twice. Set the offsets. {START_OVER}");
    }
    Ok(())
}
