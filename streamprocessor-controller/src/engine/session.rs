//! One set of Kafka clients, from joining the group to the first fault: assignment, restore, work, and again.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    commit::{CommitMetadata, Committer},
    context::{Clients, Engine},
    fault::{Fault, OrTransient},
    group::{Assignment, Group, Interruption, Partition, Polled},
    health::Component,
    locate::locate,
    machine::{Layout, Source},
    metrics,
    position::Position,
    process_loop::ProcessLoop,
    restore::{self, Restore},
    topics::MetadataClient,
};

const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait for stable offsets. A dead replica's open transaction keeps them unstable for about 20 s.
const STABLE_OFFSETS_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a join may take before a client error fails it, as the group may be waiting for a dead member.
const JOIN_TIMEOUT: Duration = Duration::from_secs(15);
/// How long to wait for a clean exit from the group. That speeds up the rebalance, but is not worth a long wait.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

impl Engine<'_> {
    /// Prepares the next session after a failed one: reports the cause, drops uncommitted state, and backs off.
    pub(super) async fn reset(&mut self, part: Component, cause: String) -> anyhow::Result<()> {
        metrics::RESETS.inc();
        self.health.set(part, Some(cause));
        if std::mem::take(&mut self.has_uncommitted) {
            self.store.retain(|_| false)?;
        }
        self.shutdown.run_until_cancelled(sleep(RECONNECT_DELAY)).await;
        Ok(())
    }

    /// Runs one session. It returns `Ok` only at shutdown.
    pub(super) async fn session(&mut self) -> Result<(), Fault> {
        let connection = self.settings.connection().cannot("connect to Kafka")?;
        let metadata_client = Arc::new(MetadataClient::new(connection.clone())?);
        let layout = metadata_client.describe_layout(self.settings).await?;
        let committer = Arc::new(Committer::new(&connection, &self.settings.transactional_id, &layout)?);
        self.health.set(Component::Kafka, None);
        // A replica whose function does not start must not take partitions from those that work.
        while let Some(cause) = self.function.probe().await {
            self.health.set(Component::Function, Some(cause));
            if self.shutdown.run_until_cancelled(sleep(POLL_INTERVAL)).await.is_none() {
                return Ok(());
            }
        }
        self.health.set(Component::Function, None);

        let clients = Clients { metadata_client, committer, group: Group::join(&connection, self.settings)? };
        let result = self.run_member(&clients).await;
        _ = timeout(CLOSE_TIMEOUT, spawn_blocking(|| drop(clients))).await;
        result
    }

    async fn run_member(&mut self, clients: &Clients) -> Result<(), Fault> {
        while let Some(assignment) = self.assignment(clients).await? {
            let result = self.work(clients, &assignment).await;
            self.health.set(Component::Tasks, Some("waits for its consumer group".into()));
            self.health.set(Component::Waiting, None);
            self.health.reporter.report.stuck = None;
            self.health.reporter.report.unreadable = None;
            self.health.publish();
            metrics::clear_gauges();
            result?;
            clients.group.release()?;
        }
        Ok(())
    }

    async fn assignment(&mut self, Clients { group, .. }: &Clients) -> Result<Option<Assignment>, Fault> {
        let started = Instant::now();
        while !self.shutdown.is_cancelled() {
            match group.poll()? {
                Polled::Assigned(assignment) => return Ok(Some(assignment)),
                Polled::Interrupted(Interruption::Revoked) => group.release()?,
                Polled::Record(..) | Polled::Interrupted(_) => {}
                Polled::Nothing => _ = timeout(POLL_INTERVAL, group.wakeup()).await,
            }
            if let Some(cause) = (started.elapsed() > JOIN_TIMEOUT).then(|| group.recent_error()).flatten() {
                return Err(cause).cannot("join the consumer group");
            }
        }
        Ok(None)
    }

    /// Processes one assignment until it is revoked or until shutdown. Everything in the store is committed by then.
    async fn work(&mut self, clients: &Clients, assignment: &Assignment) -> Result<(), Fault> {
        let mut damaged = false;
        loop {
            let started = Instant::now();
            // An input that gains partitions causes a rebalance.
            let layout = clients.metadata_client.describe_layout(self.settings).await?;
            self.health.set(Component::Kafka, None);
            let Some(known) = self.restore(clients, assignment, &layout).await? else { return Ok(()) };
            let located = locate(clients, &self.settings.app_id, known, damaged).await?;
            clients.group.fetch(&located.starts)?;

            self.has_uncommitted = true;
            let process_loop = ProcessLoop::new(self, clients, assignment, &layout, located)?;
            metrics::RESTORE_DURATION.observe(started.elapsed().as_secs_f64());
            let interruption = process_loop.run().await?;
            self.has_uncommitted = false;
            let Some(Interruption::OffsetInvalid | Interruption::Damaged) = interruption else { return Ok(()) };
            damaged = interruption == Some(Interruption::Damaged);
            let cause = if damaged { "looks for a batch that cannot be read" } else { "looks for its offsets" };
            self.health.set(Component::Tasks, Some(cause.into()));
            clients.group.fetch(&BTreeMap::new())?;
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Restores the store, and returns each partition's position if it has one. Returns `None` on a revocation or
    /// shutdown.
    async fn restore(
        &mut self,
        Clients { group, metadata_client, .. }: &Clients,
        assignment: &Assignment,
        layout: &Layout,
    ) -> Result<Option<BTreeMap<Partition, Option<Position>>>, Fault> {
        let started = Instant::now();
        self.health.set(Component::Tasks, Some("restores: waits for the group's offsets".into()));
        let committed = loop {
            match group.committed(&assignment.partitions) {
                Ok(committed) => break committed,
                Err(error) if started.elapsed() > STABLE_OFFSETS_TIMEOUT => {
                    return Err(error).cannot("read the group's offsets");
                }
                Err(_) if group.is_revoked()? || self.shutdown.is_cancelled() => return Ok(None),
                Err(_) => sleep(POLL_INTERVAL).await,
            }
        };
        let committed = |partition: Partition| {
            committed.iter().find(|it| it.0 == partition).map(|(_, offset, metadata)| (*offset, metadata.as_str()))
        };
        let commit =
            |task| committed((Source::Repartition, task)).and_then(|(_, metadata)| CommitMetadata::parse(metadata));
        let commits = BTreeMap::from_iter(assignment.tasks().into_iter().map(|task| (task, commit(task))));
        let keys = assignment.partitions.iter().map(|partition| group.position_key(*partition, layout)).collect();

        let mut restore =
            Restore::begin(metadata_client, &self.settings.app_id, layout, &mut self.store, &commits, keys)?;
        let records = restore.remaining();
        self.health.set(Component::Tasks, Some(format!("restores: reads up to {records} records of its changelog")));
        while !restore.step(&mut self.store)? {
            if group.is_revoked()? || self.shutdown.is_cancelled() {
                return Ok(None);
            }
        }

        let mut known = BTreeMap::new();
        for &partition @ (source, index) in &assignment.partitions {
            let logged = restore.positions.remove(&group.position_key(partition, layout)).flatten();
            logged.as_ref().map_or(Ok(()), |it| restore::check_tasks(it.tasks, layout))?;
            let may_replay = source != Source::Repartition && self.settings.rules.bindings.state.is_none();
            let position = Position::choose(committed(partition), logged, may_replay);
            match (committed(partition), &position) {
                (_, None) if source == Source::Repartition => restore::check_unused(index, &self.store, layout)?,
                (Some((offset, _)), Some(position)) if offset < position.offset => {
                    let (topic, kept) = (group.topic(source), position.offset);
                    tracing::warn!(topic, partition = index, "the group's offset went back to {offset}; keeps {kept}");
                }
                _ => {}
            }
            known.insert(partition, position);
        }
        Ok(Some(known))
    }
}
