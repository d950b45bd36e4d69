//! The work on one assignment: read, call, and commit, all at the same time.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant, SystemTime},
};

use anyhow::anyhow;
use futures::{FutureExt, StreamExt, future::OptionFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use kafka::rdkafka::{Offset, TopicPartitionList};
use shared::api::gap::Gap;
use tokio::{
    task::{JoinHandle, yield_now},
    time::{MissedTickBehavior, interval, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    commit::Transaction,
    fault::{Fault, OrPassing},
    function::{Function, Outcome},
    group::{Assignment, Interruption},
    health::{Health, Part},
    intake::{Intake, Read},
    locate::Located,
    machine::{Call, LaneId, Layout, Machine, Millis, Source, Tally, Task},
    metrics,
    position::Position,
    reporter::SHOWN_FOR,
    retry::BatchRetry,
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

/// What a commit has made final.
struct Committed {
    /// Of each task's changelog.
    ends: BTreeMap<Task, i64>,
    /// Each task's offset in the repartition topic.
    forwarded: BTreeMap<Task, i64>,
    tally: Tally,
    gaps: Vec<Gap>,
}

pub(super) struct Shift<'a, 's> {
    settings: &'a Settings,
    function: &'a Function,
    health: &'a mut Health,
    shutdown: &'a CancellationToken,
    clients: &'a Clients,
    assignment: &'a Assignment,
    layout: &'a Layout,
    machine: Machine<'a, 's>,
    intake: Intake<'a>,
    upkeep: Upkeep<'a>,
    /// While a partition is held.
    retry: Option<BatchRetry>,
    commit: Option<JoinHandle<Result<Committed, Fault>>>,
    clock: Clock,
    reachable: bool,
    /// Whether a partition waits for a leader.
    is_partial: bool,
    /// How many calls are under way, or ended and not settled.
    calling: usize,
    /// Those that wait for room in a batch.
    ended: VecDeque<(LaneId, Outcome)>,
    /// Each task's offset in the repartition topic, as of the last barrier.
    forwarded: BTreeMap<Task, i64>,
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
        Engine { settings, function, store, health, shutdown, .. }: &'a mut Engine<'s>,
        clients: &'a Clients,
        assignment: &'a Assignment,
        layout: &'a Layout,
        Located { mut positions, losses, readable, unreadable, is_partial, .. }: Located,
    ) -> Result<Self, Fault> {
        let (clock, tasks) = (Clock::new(), assignment.tasks());
        metrics::TASKS.set(tasks.len() as i64);
        let mut machine = Machine::new(&settings.rules, layout, store, tasks, clock.now())?;
        for ((_, task), readable) in readable.range((Source::Repartition, 0)..) {
            machine.confine(*task, readable);
        }
        for position in positions.values_mut() {
            position.tasks = layout.tasks;
            position.gap.take_if(|gap| Timestamp::now().duration_since(gap.time) > SHOWN_FOR);
            position.gap.iter().for_each(|gap| health.reporter.note_gap(gap.clone()));
        }
        unreadable.iter().for_each(|batch| tracing::warn!("{batch}"));
        health.reporter.set_unreadable(unreadable.first().cloned());
        let mut intake = Intake::new(&clients.group, positions);
        losses.into_iter().for_each(|(partition, loss)| intake.note_loss(partition, loss));
        // It is ready once it has shown that it can commit.
        health.set(Part::Tasks, (!intake.moved.is_empty()).then(|| "commits for the first time".into()));
        if intake.moved.is_empty() {
            health.set(Part::Rights, None);
        }
        Ok(Self {
            settings,
            function,
            health,
            shutdown,
            clients,
            assignment,
            layout,
            machine,
            upkeep: Upkeep::new(clients, &assignment.partitions, layout, &intake.positions),
            retry: BatchRetry::new(unreadable),
            intake,
            commit: None,
            clock,
            reachable: true,
            is_partial,
            calling: 0,
            ended: VecDeque::new(),
            forwarded: BTreeMap::new(),
            gathering_since: None,
            last_barrier: 0,
            last_poll: 0,
            last_caught_up: 0,
            last_probe: 0,
        })
    }

    /// Returns when reading is interrupted or at shutdown, after a last commit.
    pub(super) async fn run(mut self) -> Result<Option<Interruption>, Fault> {
        let result = self.work().await;
        // A commit gets to end before the next session begins. One that is overdue is fenced by the next producer.
        OptionFuture::from(self.commit.take()).await;
        result
    }

    async fn work(&mut self) -> Result<Option<Interruption>, Fault> {
        let (function, group) = (self.function, &self.clients.group);
        let mut calls = FuturesUnordered::new();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut held_are_due = true;
        let interruption = loop {
            let now = self.clock.now();
            let mut read = None;
            if self.reachable && self.machine.is_hungry() {
                if std::mem::take(&mut held_are_due) {
                    self.intake.offer_held(&mut self.machine, now)?;
                }
                (read, self.last_poll) = (Some(self.intake.read(&mut self.machine, now)?), now);
            }
            match read {
                Some(Read::Interrupted(why)) => break Some(why),
                Some(Read::All) => self.last_caught_up = now,
                Some(Read::Some) | None => {}
            }
            self.start_calls(now, |together| calls.push(function.call(together)))?;
            if self.commit.is_none() && self.is_barrier_due(now, calls.is_empty() && read != Some(Read::Some)) {
                self.barrier(now)?;
                self.settle(Vec::new(), now)?;
            }

            let hungry = self.reachable && self.machine.is_hungry();
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    held_are_due = true;
                    if self.shutdown.is_cancelled() {
                        break None;
                    }
                    if let Some(why) = self.tick().await? {
                        break Some(why);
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
        };

        let deadline = tokio::time::Instant::now() + HAND_OVER;
        while self.ended.is_empty()
            && let Ok(Some(ended)) = timeout_at(deadline, calls.next()).await
        {
            self.settle(ended, self.clock.now())?;
        }
        drop(calls);
        self.await_commit().await?;
        if self.is_dirty() {
            self.barrier(self.clock.now())?;
        }
        self.await_commit().await.map(|()| interruption)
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
        self.ended.extend(ended);
        while let Some((lane, outcome)) = self.ended.pop_front_if(|_| self.machine.takes_answers()) {
            self.calling -= 1;
            self.settle_one(lane, outcome, now)?;
        }
        Ok(())
    }

    fn settle_one(&mut self, lane: LaneId, outcome: Outcome, now: Millis) -> Result<(), Fault> {
        match outcome {
            Outcome::Answered(body) => self.machine.finish(lane, Ok(&body.bytes))?,
            Outcome::Refused(poison) => self.machine.finish(lane, Err(poison))?,
            Outcome::Failed(cause) => {
                count_failure(&cause.detail);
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

    async fn tick(&mut self) -> Result<Option<Interruption>, Fault> {
        let now = self.clock.now();
        if !self.reachable || now >= self.last_probe + PROBE_INTERVAL {
            let cause = self.function.probe().await;
            (self.reachable, self.last_probe) = (cause.is_none(), now);
            self.health.set(Part::Function, cause);
            self.health.reporter.set_stuck(self.machine.stuck(now));
            self.health.publish();
            self.intake.pass_markers();
        }
        if let Some(retry) = &mut self.retry
            && retry.tick(&self.clients.inspector).await
        {
            return Ok(Some(Interruption::Displaced));
        }
        // The partner of a waiting event may be among what is not read yet.
        if !self.reachable || self.retry.is_some() || now > self.last_caught_up + BEHIND {
            self.machine.put_off_expiry(now);
        }
        self.machine.tick(now)?;

        let load = self.machine.load();
        metrics::WAITING_EVENTS.set(load.events as i64);
        metrics::WAITING_BYTES.set(load.bytes as i64);
        metrics::STALLED_KEYS.set(load.stalled as i64);
        metrics::REMEMBERED.set(load.remembered as i64);
        self.health.set(Part::Waiting, self.machine.limit_reached());
        if let Some(cause) = self.upkeep.tick(&self.intake.positions, |task| self.machine.left_from(task)).await {
            let is_outdated =
                |_: &String| self.settings.connection().is_ok_and(|it| it != self.clients.inspector.connection);
            if cause.as_ref().is_some_and(is_outdated) {
                return Err(Fault::Passing("connects to Kafka again, with new credentials".into()));
            }
            if self.is_partial && cause.is_none() {
                return Ok(Some(Interruption::Displaced));
            }
            self.health.set(Part::Kafka, cause);
        }
        if now < self.last_poll + POLL_INTERVAL {
            return Ok(None);
        }
        self.last_poll = now;
        Ok(if let Read::Interrupted(why) = self.intake.stand_by(now)? { Some(why) } else { None })
    }

    fn is_dirty(&self) -> bool {
        !self.intake.moved.is_empty() || self.machine.has_changes()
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
        (self.gathering_since, self.last_barrier) = (None, now);
        let (mut batch, mut moved) = (self.machine.barrier(now)?, std::mem::take(&mut self.intake.moved));
        let (group, mut offsets, mut forwarded) = (&self.clients.group, TopicPartitionList::new(), BTreeMap::new());
        for (&partition @ (source, index), position) in &self.intake.positions {
            let text = match source {
                Source::Input(_) => {
                    let (mut entry, text) = (offsets.add_partition(group.topic(source), index), position.text());
                    entry.set_offset(Offset::Offset(position.offset)).cannot("commit")?;
                    entry.set_metadata(&text);
                    text
                }
                Source::Repartition => {
                    let offset = self.machine.forwarded_offset(index).unwrap_or(position.offset);
                    forwarded.insert(index, offset);
                    // It also moves without a record, when one that was left is taken.
                    moved.extend((self.forwarded.insert(index, offset) != Some(offset)).then_some(partition));
                    Position { offset, ..position.clone() }.text()
                }
            };
            if moved.contains(&partition) {
                let (task, key) = group.position_key(partition, self.layout);
                if self.intake.positions.contains_key(&(Source::Repartition, task)) {
                    self.machine.store().set(task, &key, Some(text.as_bytes()))?;
                }
                batch.changes.insert((task, key), Some(text.as_bytes().into()));
            }
        }
        let (tally, gaps) = (std::mem::take(&mut batch.tally), std::mem::take(&mut self.intake.gaps));
        let tasks = forwarded.iter().map(|(task, offset)| (*task, (*offset, self.machine.store().offset(*task))));
        let transaction = Transaction { batch, offsets, tasks: tasks.collect(), proof: self.assignment.proof.clone() };
        let commit = self.clients.committer.clone().commit(transaction);
        self.commit = Some(tokio::spawn(async move { Ok(Committed { ends: commit.await?, forwarded, tally, gaps }) }));
        Ok(())
    }

    async fn await_commit(&mut self) -> Result<(), Fault> {
        OptionFuture::from(self.commit.as_mut()).await.map_or(Ok(()), |ended| self.note_commit(ended))
    }

    fn note_commit(&mut self, ended: Result<Result<Committed, Fault>, tokio::task::JoinError>) -> Result<(), Fault> {
        self.commit = None;
        let Committed { ends, forwarded, tally, gaps } = ended.map_err(|error| anyhow!(error))??;
        metrics::count(&tally, &gaps);
        gaps.into_iter().for_each(|gap| self.health.reporter.note_gap(gap));
        self.health.reporter.note_commit(tally, &self.settings.rules, Timestamp::now());
        [Part::Tasks, Part::Rights].into_iter().for_each(|part| self.health.set(part, None));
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
