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
    commit::Committer,
    context::{Clients, Engine},
    fault::{Fault, OrTransient},
    group::{Assignment, Group, Interruption, Partition, Polled, tasks_of},
    health::Component,
    locate::locate,
    machine::{Layout, Source},
    metrics,
    position::Position,
    preparation::Readiness,
    process_loop::ProcessLoop,
    restore::{self, Restore},
    state_api::StateAnswer,
    topics::MetadataClient,
};
use crate::wiring::Progress;

/// The position of each partition, if it has one.
type Known = BTreeMap<Partition, Option<Position>>;

const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);
/// How long an engine that was succeeded leaves the group to its successor, which may only be joining again.
const SUCCEEDED_FOR: Duration = Duration::from_secs(20);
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
        let metadata_client = Arc::new(MetadataClient::new(connection.clone(), &self.settings.app_id)?);
        let layout = metadata_client.describe_layout(self.settings).await?;
        let committer = Arc::new(Committer::new(&connection, &self.settings.transactional_id, &layout)?);
        self.health.set(Component::Kafka, None);
        if !self.stand_by(&metadata_client).await? {
            return Ok(());
        }

        let clients = Clients { metadata_client, committer, group: Group::join(&connection, self.settings)? };
        let result = self.run_member(&clients, &layout).await;
        _ = timeout(CLOSE_TIMEOUT, spawn_blocking(|| drop(clients))).await;
        result
    }

    /// Waits until the function listens and no engine of another revision is in the group. Returns false at shutdown.
    ///
    /// A replica that only waits for those is ready, so that a rollout goes on to end them.
    async fn stand_by(&mut self, metadata_client: &MetadataClient) -> Result<bool, Fault> {
        loop {
            // A replica whose function does not start must not take partitions from those that work.
            let unreachable = self.function.probe().await;
            let is_standing_by =
                unreachable.is_none() && (self.has_rivals(metadata_client)? || Instant::now() < self.joins_from);
            let may_join = unreachable.is_none() && !is_standing_by;
            self.health
                .set(Component::Tasks, (!is_standing_by).then(|| "has not joined its consumer group yet".into()));
            self.health.set(Component::Function, unreachable);
            if !std::mem::replace(&mut self.health.reporter.report.is_standing_by, is_standing_by) && is_standing_by {
                tracing::info!("stands by until the engines of another revision have left the group");
            }
            self.health.publish();
            if may_join {
                return Ok(true);
            }
            self.state_requests.look_up(None)?.into_iter().for_each(StateAnswer::send);
            let delay = if is_standing_by { STANDBY_INTERVAL } else { POLL_INTERVAL };
            if self.shutdown.run_until_cancelled(sleep(delay)).await.is_none() {
                return Ok(false);
            }
        }
    }

    /// Whether the group has a member of another revision. It may have other inputs, or another function.
    fn has_rivals(&mut self, metadata_client: &MetadataClient) -> Result<bool, Fault> {
        let has_rivals = metadata_client.members()?.iter().any(|id| *id != self.settings.client_id);
        if has_rivals && self.has_worked {
            self.joins_from = Instant::now() + SUCCEEDED_FOR.mul_f64(1.0 + fastrand::f64() / 4.0);
        }
        Ok(has_rivals)
    }

    async fn run_member(&mut self, clients: &Clients, first: &Layout) -> Result<(), Fault> {
        while let Some(assignment) = self.assignment(clients).await? {
            if self.has_rivals(&clients.metadata_client)? {
                // The other leaves too, and they must not come back together.
                self.joins_from = self.joins_from.max(Instant::now() + Duration::from_millis(fastrand::u64(..5000)));
                return Err(Fault::Transient(
                    "leaves its group, which an engine of another revision has joined".into(),
                ));
            }
            self.has_worked = true;
            let result = self.work(clients, &assignment, first).await;
            self.health.set(Component::Tasks, Some("waits for its consumer group".into()));
            self.health.set(Component::Waiting, None);
            self.health.reporter.report.stuck = None;
            self.health.reporter.report.unreadable = None;
            self.health.reporter.report.redrive = None;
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
    async fn work(&mut self, clients: &Clients, assignment: &Assignment, first: &Layout) -> Result<(), Fault> {
        let mut damaged = false;
        loop {
            let started = Instant::now();
            let mut layout = clients.metadata_client.describe_layout(self.settings).await?;
            self.health.set(Component::Kafka, None);
            // The assignment and the producer may not know of the new partitions yet.
            if (layout.tasks, &layout.partitions) != (first.tasks, &first.partitions) {
                return Err(Fault::Transient("joins its group again, as a topic has gained partitions".into()));
            }
            match self.prepare(clients, assignment, &mut layout).await? {
                Readiness::Prepared => {}
                Readiness::NotYet => continue,
                Readiness::Interrupted => return Ok(()),
            }
            self.health.reporter.report.replayed = self.settings.replay.as_ref().map(|replay| replay.id.clone());
            let Some(known) = self.restore(clients, &assignment.partitions, &layout, false).await? else {
                return Ok(());
            };
            metrics::RESTORE_DURATION.observe(started.elapsed().as_secs_f64());
            let interruption = self.process(clients, assignment, &layout, known, damaged).await?;
            let Some(Interruption::OffsetInvalid | Interruption::Damaged) = interruption else { return Ok(()) };
            damaged = interruption == Some(Interruption::Damaged);
            let cause = if damaged { "looks for a batch that cannot be read" } else { "looks for its offsets" };
            self.health.set(Component::Tasks, Some(cause.into()));
        }
    }

    /// Runs the restored partitions until they are interrupted, or until shutdown.
    pub(super) async fn process(
        &mut self,
        clients: &Clients,
        assignment: &Assignment,
        layout: &Layout,
        known: Known,
        damaged: bool,
    ) -> Result<Option<Interruption>, Fault> {
        let located = locate(clients, layout, known, damaged, self.settings.rules.is_keyed()).await?;
        let layout =
            &Layout { epoch: clients.group.topic_id(Source::Repartition).unwrap_or_default(), ..layout.clone() };
        clients.group.fetch(&located.starts)?;
        self.has_uncommitted = true;
        let interruption = ProcessLoop::new(self, clients, assignment, layout, located)?.run().await?;
        self.has_uncommitted = false;
        if interruption.is_some_and(|it| it != Interruption::Revoked) {
            clients.group.fetch(&BTreeMap::new())?;
            sleep(POLL_INTERVAL).await;
        }
        Ok(interruption)
    }

    /// Whether the partitions are revoked or the engine shuts down. It also keeps the replica in its group.
    pub(super) fn is_interrupted(&self, clients: &Clients) -> Result<bool, Fault> {
        Ok(clients.group.is_revoked()? || self.shutdown.is_cancelled())
    }

    /// Restores the tasks among `partitions` to the store, with the positions of others too if it `keeps_all`. Returns
    /// `None` on a revocation or shutdown.
    pub(super) async fn restore(
        &mut self,
        clients @ Clients { group, metadata_client, .. }: &Clients,
        partitions: &[Partition],
        layout: &Layout,
        keeps_all: bool,
    ) -> Result<Option<Known>, Fault> {
        let started = Instant::now();
        self.health.set(Component::Tasks, Some("restores: waits for the group's offsets".into()));
        let committed = loop {
            match group.committed(partitions) {
                Ok(committed) => break committed,
                Err(error) if started.elapsed() > STABLE_OFFSETS_TIMEOUT => {
                    return Err(error).cannot("read the group's offsets");
                }
                Err(_) if self.is_interrupted(clients)? => return Ok(None),
                Err(_) => sleep(POLL_INTERVAL).await,
            }
        };
        let committed = |partition: Partition| {
            committed.iter().find(|it| it.0 == partition).map(|(_, offset, metadata)| (*offset, metadata.as_str()))
        };
        let commit = |task| committed((Source::Repartition, task)).and_then(|(_, metadata)| Progress::parse(metadata));
        let commits = BTreeMap::from_iter(tasks_of(partitions).into_iter().map(|task| (task, commit(task))));
        let keys = partitions.iter().map(|partition| group.position_key(*partition, layout)).collect();

        let mut restore =
            Restore::begin(metadata_client, &self.settings.app_id, layout, &mut self.store, &commits, keys)?;
        restore.keeps_all = keeps_all;
        let records = restore.remaining();
        self.health.set(Component::Tasks, Some(format!("restores: reads up to {records} records of its changelog")));
        while !restore.step(&mut self.store)? {
            if self.is_interrupted(clients)? {
                return Ok(None);
            }
        }

        let mut known = BTreeMap::new();
        for &partition @ (source, index) in partitions {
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
