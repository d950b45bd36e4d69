//! The work on one assignment: read, call, and commit, all at the same time.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

use anyhow::anyhow;
use futures::{FutureExt, StreamExt, future::OptionFuture, stream::FuturesUnordered};
use kafka::rdkafka::Offset;
use tokio::{
    task::{JoinHandle, yield_now},
    time::{MissedTickBehavior, interval, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    commit::Transaction,
    fault::Fault,
    function::{Function, Outcome},
    group::Assignment,
    health::{Health, Part},
    intake::{Intake, Read},
    machine::{Call, LaneId, Layout, Machine, Millis, Source, Task},
    metrics,
    session::{Clients, Engine},
    settings::Settings,
    upkeep::Upkeep,
};

const TICK: Duration = Duration::from_millis(25);
/// The longest that a batch is gathered. With no call under way it is committed sooner.
const BATCH_TIME: Millis = 100;
/// A commit costs the broker more than its records do.
const BETWEEN_COMMITS: Millis = 25;
/// After so long without reading, we poll for the sake of the group alone.
const POLL_INTERVAL: Millis = 500;
/// After so long with records left to read, the engine counts as behind.
const BEHIND: Millis = 500;
const PROBE_INTERVAL: Millis = 1000;
/// How long a hand-over waits for calls. Those that take longer are made again by the next owner.
const HAND_OVER: Duration = Duration::from_secs(2);

/// Where each task's changelog ends, and its offset in the repartition topic.
type Committed = (BTreeMap<Task, i64>, BTreeMap<Task, i64>);

pub(super) struct Shift<'a, 's> {
    settings: &'a Settings,
    function: &'a Function,
    health: &'a mut Health,
    shutdown: &'a CancellationToken,
    clients: &'a Clients,
    assignment: &'a Assignment,
    machine: Machine<'a, 's>,
    intake: Intake<'a>,
    upkeep: Upkeep<'a>,
    commit: Option<JoinHandle<Result<Committed, Fault>>>,
    clock: Clock,
    reachable: bool,
    /// How many calls are under way.
    calling: usize,
    gathering_since: Option<Millis>,
    last_barrier: Millis,
    last_poll: Millis,
    /// When there last was nothing more to read.
    last_caught_up: Millis,
    last_probe: Millis,
}

/// The time of day, which never jumps within a shift.
struct Clock(Millis, Instant);

impl Clock {
    fn new() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis, Instant::now())
    }

    fn now(&self) -> Millis {
        self.0 + self.1.elapsed().as_millis() as Millis
    }
}

impl<'a, 's> Shift<'a, 's> {
    pub(super) fn new(
        Engine { settings, function, store, health, shutdown }: &'a mut Engine<'s>,
        clients: &'a Clients,
        assignment: &'a Assignment,
        layout: &'a Layout,
        intake: Intake<'a>,
    ) -> Result<Self, Fault> {
        let (clock, tasks) = (Clock::new(), assignment.tasks());
        metrics::TASKS.set(tasks.len() as i64);
        let machine = Machine::new(&settings.rules, layout, store, tasks, clock.now())?;
        health.set(Part::Tasks, None);
        Ok(Self {
            settings,
            function,
            health,
            shutdown,
            clients,
            assignment,
            machine,
            upkeep: Upkeep::new(clients, &intake.offsets),
            intake,
            commit: None,
            clock,
            reachable: true,
            calling: 0,
            gathering_since: None,
            last_barrier: 0,
            last_poll: 0,
            last_caught_up: 0,
            last_probe: 0,
        })
    }

    /// Returns when the partitions are revoked or at shutdown, after a last commit.
    pub(super) async fn run(mut self) -> Result<(), Fault> {
        let result = self.work().await;
        // A commit gets to end before the next session begins. One that is overdue is fenced by the next producer.
        OptionFuture::from(self.commit.take()).await;
        result
    }

    async fn work(&mut self) -> Result<(), Fault> {
        let (function, group) = (self.function, &self.clients.group);
        let mut calls = FuturesUnordered::new();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut held_are_due = true;
        loop {
            let now = self.clock.now();
            let mut read = None;
            if self.reachable && self.machine.is_hungry() {
                if std::mem::take(&mut held_are_due) {
                    self.intake.offer_held(&mut self.machine, now)?;
                }
                (read, self.last_poll) = (Some(self.intake.read(&mut self.machine, now)?), now);
            }
            match read {
                Some(Read::Revoked) => break,
                Some(Read::All) => self.last_caught_up = now,
                Some(Read::Some) | None => {}
            }
            self.start_calls(now, |together| calls.push(function.call(together)))?;
            if self.commit.is_none() && self.is_barrier_due(now, calls.is_empty() && read != Some(Read::Some)) {
                self.barrier(now)?;
            }

            let hungry = self.reachable && self.machine.is_hungry();
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    held_are_due = true;
                    if self.shutdown.is_cancelled() || self.tick().await? {
                        break;
                    }
                }
                Some(ended) = OptionFuture::from(self.commit.as_mut()) => self.note_commit(ended)?,
                Some(first) = calls.next() => {
                    let now = self.clock.now();
                    self.settle(first, now)?;
                    while let Some(Some(next)) = calls.next().now_or_never() {
                        self.settle(next, now)?;
                    }
                }
                () = group.arrival(), if hungry && read == Some(Read::All) => {}
                () = yield_now(), if hungry && read != Some(Read::All) => {}
            }
        }

        let deadline = tokio::time::Instant::now() + HAND_OVER;
        while let Ok(Some(ended)) = timeout_at(deadline, calls.next()).await {
            self.settle(ended, self.clock.now())?;
        }
        drop(calls);
        self.await_commit().await?;
        if self.is_dirty() {
            self.barrier(self.clock.now())?;
        }
        self.await_commit().await
    }

    /// Hands `start` the calls that share a connection.
    fn start_calls(&mut self, now: Millis, mut start: impl FnMut(Vec<Call>)) -> Result<(), Fault> {
        let mut together = Vec::new();
        while self.reachable
            && self.calling < self.settings.rules.concurrency
            && let Some(call) = self.machine.next_call(now)?
        {
            self.calling += 1;
            // By itself, it is neither held up by the call that broke its pipeline, nor holds others up again.
            if call.is_repeated || self.settings.pipeline == 1 {
                start(vec![call]);
                continue;
            }
            together.push(call);
            if together.len() == self.settings.pipeline {
                start(std::mem::take(&mut together));
            }
        }
        if !together.is_empty() {
            start(together);
        }
        Ok(())
    }

    fn settle(&mut self, ended: Vec<(LaneId, Outcome)>, now: Millis) -> Result<(), Fault> {
        self.calling -= ended.len();
        ended.into_iter().try_for_each(|(lane, outcome)| self.settle_one(lane, outcome, now))
    }

    fn settle_one(&mut self, lane: LaneId, outcome: Outcome, now: Millis) -> Result<(), Fault> {
        match outcome {
            Outcome::Answered(body) => self.machine.finish(lane, Ok(&body))?,
            Outcome::Refused(poison) => self.machine.finish(lane, Err(poison))?,
            Outcome::Failed(cause) => {
                count_failure(&cause);
                self.machine.fail(lane, cause, now)?;
            }
            Outcome::Unanswered(cause) => {
                count_failure(&cause);
                self.machine.retry(lane, now)?;
            }
            Outcome::Unreachable(cause) => {
                self.reachable = false;
                self.health.set(Part::Function, Some(cause));
                self.machine.retry(lane, now)?;
            }
        }
        Ok(())
    }

    /// Tells whether the partitions are revoked.
    async fn tick(&mut self) -> Result<bool, Fault> {
        let now = self.clock.now();
        if !self.reachable || now >= self.last_probe + PROBE_INTERVAL {
            let cause = self.function.probe().await;
            (self.reachable, self.last_probe) = (cause.is_none(), now);
            self.health.set(Part::Function, cause);
        }
        // The partner of a waiting event may be among what is not read yet.
        if !self.reachable || now > self.last_caught_up + BEHIND {
            self.machine.put_off_expiry(now);
        }
        self.machine.tick(now)?;

        let load = self.machine.load();
        metrics::WAITING_EVENTS.set(load.events as i64);
        metrics::WAITING_BYTES.set(load.bytes as i64);
        metrics::STALLED_KEYS.set(load.stalled as i64);
        self.health.set(Part::Waiting, self.machine.limit_reached());
        if let Some(cause) = self.upkeep.tick(&self.intake.offsets, |task| self.machine.left_from(task)).await {
            let is_outdated =
                |_: &String| self.settings.connection().is_ok_and(|it| it != self.clients.inspector.connection);
            if cause.as_ref().is_some_and(is_outdated) {
                return Err(Fault::Passing("connects to Kafka again, with new credentials".into()));
            }
            self.health.set(Part::Kafka, cause);
        }
        if now < self.last_poll + POLL_INTERVAL {
            return Ok(false);
        }
        self.last_poll = now;
        self.intake.stand_by()
    }

    fn is_dirty(&self) -> bool {
        self.intake.moved || self.machine.has_changes()
    }

    fn is_barrier_due(&mut self, now: Millis, quiet: bool) -> bool {
        if !self.is_dirty() {
            return false;
        }
        let since = *self.gathering_since.get_or_insert(now);
        self.machine.is_full() || now >= since + BATCH_TIME || (quiet && now >= self.last_barrier + BETWEEN_COMMITS)
    }

    /// Starts to commit all that has happened. Calls go on meanwhile, for the next batch.
    fn barrier(&mut self, now: Millis) -> Result<(), Fault> {
        (self.intake.moved, self.gathering_since, self.last_barrier) = (false, None, now);
        let offsets = &self.intake.offsets;
        let restored = |task| offsets.get(&(Source::Repartition, task)).copied().unwrap_or_default();
        let forwarded = |task| self.machine.forwarded_offset(task).unwrap_or_else(|| restored(task));
        let forwarded = BTreeMap::from_iter(self.assignment.tasks().into_iter().map(|task| (task, forwarded(task))));
        let inputs = offsets.iter().filter(|((source, _), _)| *source != Source::Repartition);
        let transaction = Transaction {
            batch: self.machine.barrier()?,
            offsets: self.clients.group.list(inputs.map(|(partition, offset)| (*partition, Offset::Offset(*offset)))),
            tasks: forwarded
                .iter()
                .map(|(task, offset)| (*task, (*offset, self.machine.store().offset(*task))))
                .collect(),
            proof: self.assignment.proof.clone(),
        };
        let committer = self.clients.committer.clone();
        self.commit = Some(tokio::spawn(async move { Ok((committer.commit(transaction).await?, forwarded)) }));
        Ok(())
    }

    async fn await_commit(&mut self) -> Result<(), Fault> {
        OptionFuture::from(self.commit.as_mut()).await.map_or(Ok(()), |ended| self.note_commit(ended))
    }

    fn note_commit(&mut self, ended: Result<Result<Committed, Fault>, tokio::task::JoinError>) -> Result<(), Fault> {
        self.commit = None;
        let (ends, forwarded) = ended.map_err(|error| anyhow!(error))??;
        self.upkeep.note_commit(forwarded);
        Ok(ends.into_iter().try_for_each(|(task, end)| self.machine.store().confirm(task, end))?)
    }
}

fn count_failure(cause: &str) {
    metrics::RETRIES.inc();
    // Whenever the count has doubled, which keeps the log short.
    if metrics::RETRIES.get().is_power_of_two() {
        tracing::warn!(total = metrics::RETRIES.get(), "a call failed: {cause}");
    }
}
