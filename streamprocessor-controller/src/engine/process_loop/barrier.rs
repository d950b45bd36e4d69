//! When the loop commits, what goes into the transaction, and what follows its success.

use std::collections::BTreeMap;

use anyhow::anyhow;
use futures::{TryFutureExt, future::OptionFuture};
use jiff::Timestamp;
use kafka::rdkafka::TopicPartitionList;
use shared::api::gap::Gap;

use super::ProcessLoop;
use crate::{
    engine::{
        commit::Transaction,
        fault::{Fault, OrTransient},
        health::{Component, Health},
        machine::{BatchStats, Millis, Source, Task},
        metrics,
        position::Position,
        preparation::{self, PREPARING},
        redrive::Redrive,
        report::RedriveProgress,
        state_api::StateAnswer,
    },
    wiring::{Expiry, Progress},
};

/// The longest that a batch stays open. With no call in flight it is committed sooner.
const BATCH_TIME: Millis = 100;
/// The same for one so large that its records are written ahead. Then a busy key's state goes to the changelog less often.
const LARGE_BATCH_TIME: Millis = 500;
/// The least time between commits, as a commit costs the broker more than its records do.
const MIN_COMMIT_INTERVAL: Millis = 25;
/// How long a barrier waits, without reading, for batched calls. Their events would otherwise be stored and removed.
const CLOSING_TIME: Millis = 15;

/// The result of a successful commit.
pub(super) struct Committed {
    /// The end offset of each task's changelog.
    ends: BTreeMap<Task, i64>,
    /// Each task's offset in the repartition topic.
    forwarded: BTreeMap<Task, i64>,
    stats: BatchStats,
    gaps: Vec<Gap>,
    snapshot: Snapshot,
}

/// What users may be told once the machine's present state is committed.
pub(super) struct Snapshot {
    states: Vec<StateAnswer>,
    redrive: Option<RedriveProgress>,
}

impl Snapshot {
    pub(super) fn publish(self, health: &mut Health) {
        self.states.into_iter().for_each(StateAnswer::send);
        health.reporter.on_redrive(self.redrive, Timestamp::now());
    }
}

impl ProcessLoop<'_, '_> {
    pub(super) fn snapshot(&mut self) -> Result<Snapshot, Fault> {
        let states = self.state_requests.look_up(Some(&self.machine))?;
        Ok(Snapshot { states, redrive: self.redrive.as_ref().and_then(Redrive::progress) })
    }

    /// Has a commit follow if a key has stalled since the last one, as that changes the backlog and writes nothing.
    pub(super) fn look_for_unwritten_changes(&mut self) -> Result<(), Fault> {
        if !self.is_dirty() {
            self.unfinished.1 = self.machine.unfinished()? != self.unfinished.0;
        }
        Ok(())
    }

    pub(super) fn is_dirty(&self) -> bool {
        !self.input_reader.moved.is_empty() || self.machine.has_changes() || self.unfinished.1 || self.has_appended
    }

    /// Starts the next step of the transaction, and returns whether one was due.
    pub(super) fn write(&mut self, now: Millis, quiet: bool) -> Result<bool, Fault> {
        if self.is_barrier_due(now, quiet) {
            self.barrier(now)?;
        } else if let Some(records) = self.machine.take_records() {
            let append = self.clients.committer.clone().append(records);
            (self.commit, self.has_appended) = (Some(tokio::spawn(append.map_ok(|()| None))), true);
        }
        Ok(self.commit.is_some())
    }

    fn is_barrier_due(&mut self, now: Millis, quiet: bool) -> bool {
        if !self.is_dirty() {
            return false;
        }
        let since = *self.batch_started.get_or_insert(now);
        let is_due = self.closing_since.is_some()
            || self.machine.needs_barrier()
            || now >= since + if self.has_appended { LARGE_BATCH_TIME } else { BATCH_TIME }
            || (quiet && now >= self.last_barrier + MIN_COMMIT_INTERVAL);
        is_due && (!self.machine.is_finishing() || now >= *self.closing_since.get_or_insert(now) + CLOSING_TIME)
    }

    /// Starts to commit all that has happened. Calls go on meanwhile, for the next batch.
    pub(super) fn barrier(&mut self, now: Millis) -> Result<(), Fault> {
        (self.batch_started, self.closing_since, self.last_barrier) = (None, None, now);
        self.has_appended = false;
        let (mut batch, mut moved) = (self.machine.barrier(now)?, std::mem::take(&mut self.input_reader.moved));
        let (group, mut offsets, mut forwarded) = (&self.clients.group, TopicPartitionList::new(), BTreeMap::new());
        for (&partition @ (source, index), position) in &self.input_reader.positions {
            let text = match source {
                Source::Input(_) => position.add_to(&mut offsets, group.topic(source), index).cannot("commit")?,
                Source::Repartition => {
                    let offset = self.machine.forwarded_offset(index).unwrap_or(position.offset);
                    forwarded.insert(index, offset);
                    // The offset also moves without a new record, when a deferred event is accepted.
                    moved.extend((self.forwarded.insert(index, offset) != Some(offset)).then_some(partition));
                    Position { offset, ..position.clone() }.text()
                }
            };
            if moved.contains(&partition) {
                let (task, key) = group.position_key(partition, self.layout);
                if self.input_reader.positions.contains_key(&(Source::Repartition, task)) {
                    self.machine.store().set(task, &key, Some(text.as_bytes()))?;
                }
                batch.changes.insert((task, key), Some(text.as_bytes().into()));
            }
        }
        let (stats, gaps) = (std::mem::take(&mut batch.stats), std::mem::take(&mut self.input_reader.gaps));
        let prepared = match self.layout.is_draining() {
            true => PREPARING,
            false => preparation::digest(&self.settings.rules, self.layout, self.settings.replay.as_ref()),
        };
        self.unfinished = (self.machine.unfinished()?, false);
        let tasks = forwarded.iter().map(|(task, offset)| {
            let progress = Progress {
                tasks: self.layout.tasks,
                end: self.machine.store().offset(*task),
                prepared: Some(prepared),
                replayed: self.layout.replayed.clone(),
                unfinished: self.unfinished.0.get(task).cloned().unwrap_or_default(),
                expiry: Expiry { timeout: self.settings.rules.join_timeout, state_ttl: self.settings.rules.state_ttl },
            };
            (*task, (*offset, progress))
        });
        let transaction = Transaction {
            batch,
            offsets,
            tasks: tasks.collect(),
            group_metadata: self.assignment.group_metadata.clone(),
        };
        let snapshot = self.snapshot()?;
        let commit = self.clients.committer.clone().commit(transaction);
        self.commit =
            Some(tokio::spawn(
                async move { Ok(Some(Committed { ends: commit.await?, forwarded, stats, gaps, snapshot })) },
            ));
        Ok(())
    }

    pub(super) async fn await_commit(&mut self) -> Result<(), Fault> {
        OptionFuture::from(self.commit.as_mut()).await.map_or(Ok(()), |ended| self.on_commit(ended))
    }

    pub(super) fn on_commit(
        &mut self,
        ended: Result<Result<Option<Committed>, Fault>, tokio::task::JoinError>,
    ) -> Result<(), Fault> {
        self.commit = None;
        let Some(Committed { ends, forwarded, stats, gaps, snapshot }) = ended.map_err(|error| anyhow!(error))?? else {
            return Ok(());
        };
        metrics::count(&stats, &gaps);
        gaps.into_iter().for_each(|gap| self.health.reporter.record_gap(gap));
        self.health.reporter.on_commit(stats, &self.settings.rules, Timestamp::now());
        snapshot.publish(self.health);
        self.health.set(Component::Rights, None);
        if !self.layout.is_draining() {
            self.health.set(Component::Tasks, None);
        }
        self.maintenance.on_commit(forwarded);
        Ok(ends.into_iter().try_for_each(|(task, end)| self.machine.store().confirm(task, end))?)
    }
}
