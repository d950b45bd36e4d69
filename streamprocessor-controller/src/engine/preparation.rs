//! What has to happen before any task may run: a split into more tasks, a replay, or the end of a detour through the
//! repartition topic.
//!
//! The replica with task 0 does it for all tasks, in many transactions, by a plan that it keeps in that task's changelog.
//! The last transaction sets task 0's [`Progress::prepared`], for which the other replicas wait.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use delivery::REMEMBERED_IDS;
use kafka::rdkafka::TopicPartitionList;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    commit::Transaction,
    context::{Clients, Engine},
    fault::{Fault, OrTransient},
    group::{Assignment, Interruption, Partition},
    health::Component,
    machine::{Batch, Layout, Migration, PREPARATION_KEY, Rules, Source, Task},
    position::Position,
    replay,
};
use crate::wiring::{Expiry, Progress, Replay, Unfinished};

/// The value of [`Progress::prepared`] while a plan is carried out.
pub(super) const PREPARING: u64 = 0;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a replica waits before it looks at the topics again, as its view of them may be outdated.
const WAIT: Duration = Duration::from_secs(3);

pub(super) enum Readiness {
    Prepared,
    /// The topics have to be looked at again.
    NotYet,
    /// By a revocation or a shutdown.
    Interrupted,
}

/// What the changelog keeps.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    /// The ids of the past replays, oldest first.
    replays: Vec<String>,
    plan: Option<Plan>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    /// The numbers of tasks.
    before: Task,
    after: Task,
    /// The text of a [`Replay`].
    replay: Option<String>,
    /// The tasks from this one on have yet to take in their repartition partitions. Otherwise an event there would be
    /// overtaken by a later one of its key, which takes another way.
    undrained: Task,
}

/// The inputs that do not have a partition for each task.
pub(super) fn unaligned(rules: &Rules, layout: &Layout) -> Vec<String> {
    let inputs = rules.bindings.inputs.iter().zip(&layout.aligned);
    inputs.filter(|(_, aligned)| !**aligned).map(|(input, _)| input.stream.clone()).collect()
}

/// The value of [`Progress::prepared`] for tasks that can run in `layout`, after `replay`.
pub(super) fn digest(rules: &Rules, layout: &Layout, replay: Option<&Replay>) -> u64 {
    let text = format!("{} {} {}", layout.tasks, unaligned(rules, layout).join(","), replay.map_or("", |it| &it.id));
    // It fits a JSON number in any language.
    (xxh3_64(text.as_bytes()) >> 12).max(PREPARING + 1)
}

/// A plan that is being carried out.
struct Run<'a> {
    clients: &'a Clients,
    assignment: &'a Assignment,
    stored: Stored,
    plan: Plan,
    /// The positions in the repartition topic, as far as they are known. That of task 0 always is.
    positions: BTreeMap<Task, Position>,
}

impl Engine<'_> {
    /// Waits for the tasks to be prepared for `layout`, or prepares them. Then `layout` names the last replay.
    pub(super) async fn prepare(
        &mut self,
        clients: &Clients,
        assignment: &Assignment,
        layout: &mut Layout,
    ) -> Result<Readiness, Fault> {
        let (client, replay, started) = (&clients.metadata_client, self.settings.replay.as_ref(), Instant::now());
        let wanted = digest(&self.settings.rules, layout, replay);
        loop {
            let committed = client.committed((0..layout.tasks).map(|task| (&*layout.repartition.name, task)))?;
            let progress = committed.iter().filter_map(|((_, task), (_, text))| Some((*task, Progress::parse(text)?)));
            let progress = BTreeMap::from_iter(progress);
            let is_prepared = match progress.get(&0) {
                Some(Progress { prepared: Some(prepared), .. }) => *prepared == wanted,
                Some(first_format) => replay.is_none() && first_format.tasks == layout.tasks,
                None => {
                    let ends = client.high_watermarks((0..layout.tasks).map(|task| (&*layout.changelog.name, task)))?;
                    replay.is_none() && progress.is_empty() && ends.values().all(|end| *end == 0)
                }
            };
            // Only task 0's changelog tells whether a replay that was not the last is done, or was refused.
            let is_settled = replay.is_none_or(|replay| progress.get(&0).is_some_and(|it| it.replayed == replay.id));
            if is_prepared && (is_settled || !assignment.tasks().contains(&0)) {
                self.health.reporter.report.replayed = replay.filter(|_| is_settled).map(|replay| replay.id.clone());
                layout.replayed = progress.get(&0).map(|it| it.replayed.clone()).unwrap_or_default();
                return Ok(Readiness::Prepared);
            }
            if assignment.tasks().contains(&0) {
                return self.plan(clients, assignment, layout, &progress).await;
            }
            self.health.set(Component::Tasks, Some("waits for the replica with task 0 to prepare the tasks".into()));
            if self.is_interrupted(clients)? {
                return Ok(Readiness::Interrupted);
            }
            if started.elapsed() > WAIT {
                return Ok(Readiness::NotYet);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Finds out from task 0's changelog what there is to do, and does it.
    async fn plan(
        &mut self,
        clients: &Clients,
        assignment: &Assignment,
        layout: &mut Layout,
        progress: &BTreeMap<Task, Progress>,
    ) -> Result<Readiness, Fault> {
        let (first, rules) = ((Source::Repartition, 0), &self.settings.rules);
        let Some(mut known) = self.restore(clients, &[first], layout, false).await? else {
            return Ok(Readiness::Interrupted);
        };
        let position = known.remove(&first).flatten().unwrap_or_default();
        let stored = self.store.get(0, &PREPARATION_KEY, |json| serde_json::from_slice::<Stored>(json))?;
        let stored = stored.transpose().context("the changelog has a damaged plan")?.unwrap_or_default();
        layout.replayed = stored.replays.last().cloned().unwrap_or_default();

        let counts = progress.values().map(|it| it.tasks).chain([position.tasks]);
        let before = counts.filter(|tasks| *tasks > 0).max().unwrap_or(layout.tasks);
        let (mut replay, report) = (self.settings.replay.as_ref(), &mut self.health.reporter.report);
        report.replayed = replay.take_if(|replay| stored.replays.contains(&replay.id)).map(|replay| replay.id.clone());
        // Retention may have gone on since the controller's check.
        if let Some(Replay { id, to }) = replay.filter(|_| self.settings.replay_must_rebuild && rules.is_keyed())
            && stored.plan.is_none()
            && !replay::rebuilds(clients, layout, to)?
        {
            (replay, report.refused_replay) = (None, Some(id.clone()));
        }
        let is_aligned = |stream: &String| rules.input(stream.as_bytes()).is_some_and(|input| layout.aligned[input]);
        let reroutes = before != layout.tasks || position.unaligned.iter().any(is_aligned);
        let drains = replay.is_none() || !rules.is_keyed();
        let plan = match stored.plan.clone() {
            Some(unfinished) => unfinished,
            None if !reroutes && replay.is_none() => return Ok(Readiness::Prepared),
            None => {
                let undrained = if drains { 0 } else { before };
                Plan { before, after: layout.tasks, replay: replay.map(Replay::to_string), undrained }
            }
        };
        if plan.after > layout.tasks {
            return Err(Fault::Transient(format!(
                "{} has fewer than {} partitions",
                layout.changelog.name, plan.after
            )));
        }

        let was_announced = stored.plan.is_some() && progress.get(&0).is_some_and(|it| it.prepared == Some(PREPARING));
        let mut run = Run { clients, assignment, stored, plan, positions: [(0, position)].into() };
        if !was_announced {
            run.commit(Batch::default()).await?;
            // Another replica may have begun before the announcement. The next generation fences it.
            if clients.metadata_client.members()?.len() > 1 {
                return Err(Fault::Transient("joins its group again, so that all replicas wait for its tasks".into()));
            }
        }
        let is_complete = self.carry_out(&mut run, layout).await?;
        self.store.retain(|_| false)?;
        Ok(if is_complete { Readiness::NotYet } else { Readiness::Interrupted })
    }

    /// Returns false on a revocation or shutdown.
    async fn carry_out(&mut self, run: &mut Run<'_>, layout: &Layout) -> Result<bool, Fault> {
        let (Plan { before, after, .. }, rules) = (run.plan.clone(), &self.settings.rules);
        let replay =
            run.plan.replay.as_deref().map(Replay::parse).transpose().map_err(|it| anyhow!("the replay {it}"))?;
        let aligned = layout.partitions.iter().map(|count| *count == after).collect();
        let layout = Layout { tasks: after, aligned, ..layout.clone() };
        let activity = match &replay {
            Some(replay) => format!("prepares the replay {:?}", replay.id),
            None if before < after => format!("splits its tasks from {before} into {after}"),
            None => "takes in its repartition topic, as an input now has a partition for each task".to_owned(),
        };
        // No more tasks at a time than its volume has to hold anyway.
        for tasks in Vec::from_iter(0..before).chunks(run.assignment.tasks().len()) {
            if !self.load(run, tasks, &layout, &activity).await? {
                return Ok(false);
            }
            let mut batch = Batch::default();
            for task in tasks {
                let mut migration = Migration::new(rules, &layout, *task, before, replay.is_some());
                while !migration.step(&self.store, &mut batch)? {
                    run.commit(std::mem::take(&mut batch)).await?;
                    if self.is_interrupted(run.clients)? {
                        return Ok(false);
                    }
                }
            }
            run.commit(batch).await?;
        }
        run.finish(rules, &layout, replay).await?;
        tracing::info!("has finished: {activity}");
        Ok(true)
    }

    /// Brings `tasks` into the store, with what their repartition partitions hold. Returns false on a revocation or
    /// shutdown.
    async fn load(
        &mut self,
        run: &mut Run<'_>,
        tasks: &[Task],
        layout: &Layout,
        activity: &str,
    ) -> Result<bool, Fault> {
        let (clients, mut damaged) = (run.clients, false);
        let partitions: Vec<Partition> = tasks.iter().map(|task| (Source::Repartition, *task)).collect();
        loop {
            self.store.retain(|_| false)?;
            let Some(mut known) = self.restore(clients, &partitions, layout, true).await? else { return Ok(false) };
            self.health.set(Component::Tasks, Some(activity.to_owned()));
            run.positions.extend(known.iter().map(|((_, task), it)| (*task, it.clone().unwrap_or_default())));
            // A task that is drained may have given away a part of its keys, so it must make no more calls.
            known.retain(|(_, task), _| *task >= run.plan.undrained);
            let Some(&(_, last)) = known.keys().last() else { return Ok(true) };
            let draining = Layout { tasks: run.plan.before, drains_for: Some(layout.tasks), ..layout.clone() };
            match self.process(clients, run.assignment, &draining, known, damaged).await? {
                Some(Interruption::Drained) => {}
                Some(Interruption::Revoked) | None => return Ok(false),
                Some(interruption) => {
                    damaged = interruption == Interruption::Damaged;
                    continue;
                }
            }
            for partition in &partitions {
                let (task, key) = clients.group.position_key(*partition, layout);
                run.positions.extend(self.store.get(task, &key, Position::parse)?.flatten().map(|it| (task, it)));
            }
            // The first transaction that moves anything also writes this.
            run.plan.undrained = last + 1;
            return Ok(true);
        }
    }
}

impl Run<'_> {
    /// Commits `batch` with the plan as it stands.
    async fn commit(&mut self, batch: Batch) -> Result<(), Fault> {
        self.stored.plan = Some(self.plan.clone());
        let progress = Progress { tasks: self.plan.before, ..self.progress(PREPARING) };
        let offset = self.positions.get(&0).map_or(0, |position| position.offset);
        self.write(batch, TopicPartitionList::new(), [(0, (offset, progress))].into()).await
    }

    /// Gives every task its position, and every input partition the one that a replay asks for.
    async fn finish(&mut self, rules: &Rules, layout: &Layout, replay: Option<Replay>) -> Result<(), Fault> {
        let Clients { group, metadata_client, .. } = self.clients;
        let mut moved = BTreeMap::new();
        if let Some(replay) = &replay {
            moved = replay::positions(self.clients, rules, layout, &replay.to)?;
            self.stored.replays.push(replay.id.clone());
            self.stored.replays.drain(..self.stored.replays.len().saturating_sub(REMEMBERED_IDS));
        }
        if replay.is_some() && rules.is_keyed() {
            let ends =
                metadata_client.high_watermarks((0..layout.tasks).map(|task| (&*layout.repartition.name, task)))?;
            self.positions = ends.into_iter().map(|((_, task), end)| (task, Position::at(end))).collect();
        }
        self.positions.entry(0).or_default().unaligned = unaligned(rules, layout);
        moved.extend(
            (0..layout.tasks)
                .map(|task| ((Source::Repartition, task), self.positions.remove(&task).unwrap_or_default())),
        );

        self.stored.plan = None;
        let progress = self.progress(digest(rules, layout, replay.as_ref()));
        let (mut batch, mut offsets, mut tasks) = (Batch::default(), TopicPartitionList::new(), BTreeMap::new());
        for (partition @ (source, index), position) in moved {
            let (task, key) = group.position_key(partition, layout);
            let position = Position { tasks: layout.tasks, ..position };
            let text = if source == Source::Repartition {
                tasks.insert(task, (position.offset, progress.clone()));
                position.text()
            } else {
                position.add_to(&mut offsets, group.topic(source), index).cannot("commit")?
            };
            batch.change(task, key, Some(text.as_bytes().into()));
        }
        self.write(batch, offsets, tasks).await
    }

    fn progress(&self, prepared: u64) -> Progress {
        Progress {
            tasks: self.plan.after,
            end: 0,
            prepared: Some(prepared),
            replayed: self.stored.replays.last().cloned().unwrap_or_default(),
            // An engine has to run, if only to say what is unfinished.
            unfinished: Unfinished { due: Some(0), ..Unfinished::default() },
            expiry: Expiry::default(),
        }
    }

    async fn write(
        &self,
        mut batch: Batch,
        offsets: TopicPartitionList,
        tasks: BTreeMap<Task, (i64, Progress)>,
    ) -> Result<(), Fault> {
        let stored = serde_json::to_vec(&self.stored).context("cannot write the plan")?;
        batch.change(0, PREPARATION_KEY.into(), Some(stored.into()));
        let transaction = Transaction { batch, offsets, tasks, group_metadata: self.assignment.group_metadata.clone() };
        self.clients.committer.clone().commit(transaction).await.map(drop)
    }
}
