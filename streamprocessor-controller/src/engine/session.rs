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
use tokio_util::sync::CancellationToken;

use super::{
    commit::{Committer, Note},
    fault::{Fault, OrPassing},
    function::Function,
    group::{Assignment, Group, Interruption, Partition, Polled},
    health::{Health, Part},
    locate::locate,
    machine::{Layout, Source},
    metrics,
    position::Position,
    restore::{self, Restore},
    settings::Settings,
    shift::Shift,
    store::Store,
    topics::Inspector,
};

const BETWEEN_SESSIONS: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);
/// How long offsets may stay unsettled. A dead replica's transaction holds them for about 20 s.
const SETTLING: Duration = Duration::from_secs(60);
/// A joining member waits this long for one that has died, before anything is amiss.
const JOINING: Duration = Duration::from_secs(15);
/// To leave the group in order spares the others a wait, but is not worth one.
const LEAVING: Duration = Duration::from_secs(3);

/// What outlasts a session.
pub(super) struct Engine<'a> {
    pub(super) settings: &'a Settings,
    pub(super) function: &'a Function,
    pub(super) store: Store<'a>,
    /// Whether the store may hold what is not committed.
    pub(super) is_ahead: bool,
    pub(super) health: Health,
    pub(super) shutdown: CancellationToken,
}

pub(super) struct Clients {
    pub(super) inspector: Arc<Inspector>,
    pub(super) committer: Arc<Committer>,
    pub(super) group: Group,
}

impl Engine<'_> {
    /// What comes between a session that has failed and the next.
    pub(super) async fn start_over(&mut self, part: Part, cause: String) -> anyhow::Result<()> {
        metrics::RESETS.inc();
        self.health.set(part, Some(cause));
        if std::mem::take(&mut self.is_ahead) {
            self.store.retain(|_| false)?;
        }
        self.shutdown.run_until_cancelled(sleep(BETWEEN_SESSIONS)).await;
        Ok(())
    }

    /// Returns without a fault only at shutdown.
    pub(super) async fn session(&mut self) -> Result<(), Fault> {
        let connection = self.settings.connection().cannot("connect to Kafka")?;
        let inspector = Arc::new(Inspector::new(connection.clone())?);
        let layout = inspector.survey(self.settings).await?;
        let committer = Arc::new(Committer::new(&connection, &self.settings.transactional_id, &layout)?);
        self.health.set(Part::Kafka, None);
        // A replica whose function does not start must not take partitions from those that work.
        while let Some(cause) = self.function.probe().await {
            self.health.set(Part::Function, Some(cause));
            if self.shutdown.run_until_cancelled(sleep(PAUSE)).await.is_none() {
                return Ok(());
            }
        }
        self.health.set(Part::Function, None);

        let clients = Clients { inspector, committer, group: Group::join(&connection, self.settings)? };
        let result = self.take_part(&clients).await;
        _ = timeout(LEAVING, spawn_blocking(|| drop(clients))).await;
        result
    }

    async fn take_part(&mut self, clients: &Clients) -> Result<(), Fault> {
        while let Some(assignment) = self.assignment(clients).await? {
            let result = self.work(clients, &assignment).await;
            self.health.set(Part::Tasks, Some("waits for its consumer group".into()));
            self.health.set(Part::Waiting, None);
            self.health.reporter.set_stuck(None);
            self.health.reporter.set_unreadable(None);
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
                Polled::Nothing => _ = timeout(PAUSE, group.arrival()).await,
            }
            if let Some(cause) = (started.elapsed() > JOINING).then(|| group.trouble()).flatten() {
                return Err(cause).cannot("join the consumer group");
            }
        }
        Ok(None)
    }

    /// Returns when the partitions are revoked or at shutdown, with all committed that the store holds.
    async fn work(&mut self, clients: &Clients, assignment: &Assignment) -> Result<(), Fault> {
        let mut damaged = false;
        loop {
            let started = Instant::now();
            // An input that gains partitions causes a rebalance.
            let layout = clients.inspector.survey(self.settings).await?;
            self.health.set(Part::Kafka, None);
            let Some(known) = self.restore(clients, assignment, &layout).await? else { return Ok(()) };
            let located = locate(clients, &self.settings.app_id, known, damaged).await?;
            clients.group.fetch(&located.starts)?;

            self.is_ahead = true;
            let shift = Shift::new(self, clients, assignment, &layout, located)?;
            metrics::RESTORE_DURATION.observe(started.elapsed().as_secs_f64());
            let interruption = shift.run().await?;
            self.is_ahead = false;
            let Some(Interruption::Displaced | Interruption::Damaged) = interruption else { return Ok(()) };
            damaged = interruption == Some(Interruption::Damaged);
            let cause = if damaged { "looks for a batch that cannot be read" } else { "looks for its offsets" };
            self.health.set(Part::Tasks, Some(cause.into()));
            clients.group.fetch(&BTreeMap::new())?;
            sleep(PAUSE).await;
        }
    }

    /// Returns the position of each partition, as far as it has one, unless a revocation or shutdown comes first.
    async fn restore(
        &mut self,
        Clients { group, inspector, .. }: &Clients,
        assignment: &Assignment,
        layout: &Layout,
    ) -> Result<Option<BTreeMap<Partition, Option<Position>>>, Fault> {
        let started = Instant::now();
        self.health.set(Part::Tasks, Some("restores: waits for the group's offsets".into()));
        let committed = loop {
            match group.committed(&assignment.partitions) {
                Ok(committed) => break committed,
                Err(error) if started.elapsed() > SETTLING => return Err(error).cannot("read the group's offsets"),
                Err(_) if group.is_revoked()? || self.shutdown.is_cancelled() => return Ok(None),
                Err(_) => sleep(PAUSE).await,
            }
        };
        let committed = |partition: Partition| {
            committed.iter().find(|it| it.0 == partition).map(|(_, offset, metadata)| (*offset, metadata.as_str()))
        };
        let note = |task| committed((Source::Repartition, task)).and_then(|(_, metadata)| Note::parse(metadata));
        let notes = BTreeMap::from_iter(assignment.tasks().into_iter().map(|task| (task, note(task))));
        let keys = assignment.partitions.iter().map(|partition| group.position_key(*partition, layout)).collect();

        let mut restore = Restore::begin(inspector, &self.settings.app_id, layout, &mut self.store, &notes, keys)?;
        let records = restore.remaining();
        self.health.set(Part::Tasks, Some(format!("restores: reads up to {records} records of its changelog")));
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
