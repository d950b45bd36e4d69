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
    commit::Committer,
    fault::{Fault, OrPassing},
    function::Function,
    group::{Assignment, Group, Polled},
    health::{Health, Part},
    intake::Intake,
    machine::{Layout, Source},
    metrics,
    restore::Restore,
    settings::Settings,
    shift::Shift,
    store::Store,
    topics::Inspector,
};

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
    pub(super) health: Health,
    pub(super) shutdown: CancellationToken,
}

pub(super) struct Clients {
    pub(super) inspector: Arc<Inspector>,
    pub(super) committer: Arc<Committer>,
    pub(super) group: Group,
}

impl Engine<'_> {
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
                Polled::Revoked => group.release()?,
                Polled::Record(..) => {}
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
        let started = Instant::now();
        // An input that gains partitions causes a rebalance.
        let layout = clients.inspector.survey(self.settings).await?;
        self.health.set(Part::Kafka, None);
        let mut intake = Intake::new(&clients.group);
        if !self.restore(clients, assignment, &layout, &mut intake).await? {
            return Ok(());
        }
        let shift = Shift::new(self, clients, assignment, &layout, intake)?;
        metrics::RESTORE_DURATION.observe(started.elapsed().as_secs_f64());
        shift.run().await
    }

    /// Tells whether it got to the end before a revocation or shutdown.
    async fn restore(
        &mut self,
        Clients { group, inspector, .. }: &Clients,
        assignment: &Assignment,
        layout: &Layout,
        intake: &mut Intake<'_>,
    ) -> Result<bool, Fault> {
        let started = Instant::now();
        self.health.set(Part::Tasks, Some("restores: waits for the group's offsets".into()));
        let committed = loop {
            match group.committed(&assignment.partitions) {
                Ok(committed) => break committed,
                Err(error) if started.elapsed() > SETTLING => return Err(error).cannot("read the group's offsets"),
                Err(_) if intake.stand_by()? || self.shutdown.is_cancelled() => return Ok(false),
                Err(_) => sleep(PAUSE).await,
            }
        };
        let mut notes = BTreeMap::from_iter(assignment.tasks().into_iter().map(|task| (task, None)));
        for (partition, offset, note) in committed {
            intake.start_at(partition, offset);
            if let (Source::Repartition, task) = partition {
                notes.insert(task, Some(note));
            }
        }

        let mut restore = Restore::begin(inspector, &self.settings.app_id, layout, &mut self.store, notes)?;
        let records = restore.remaining(&self.store);
        self.health.set(Part::Tasks, Some(format!("restores: reads up to {records} records of its changelog")));
        while !restore.step(&mut self.store)? {
            if intake.stand_by()? || self.shutdown.is_cancelled() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
