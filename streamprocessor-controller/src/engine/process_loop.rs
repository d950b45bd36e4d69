//! The processing loop for one assignment: it reads, calls and commits concurrently.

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
    context::{Clients, Engine},
    fault::{Fault, OrTransient},
    function::{Function, Outcome},
    group::{Assignment, Interruption},
    health::{Component, Health},
    input_reader::{InputReader, Read},
    locate::Located,
    machine::{BatchStats, Call, KeyQueueId, Layout, Machine, Millis, Source, Task},
    maintenance::Maintenance,
    metrics,
    position::Position,
    reporter::SHOWN_FOR,
    retry::BatchRetry,
    settings::Settings,
};

const TICK: Duration = Duration::from_millis(25);
/// The longest that a batch stays open. With no call in flight it is committed sooner.
const BATCH_TIME: Millis = 100;
/// The least time between commits, as a commit costs the broker more than its records do.
const MIN_COMMIT_INTERVAL: Millis = 25;
/// How often to poll while not reading, to stay in the group.
const POLL_INTERVAL: Millis = 500;
/// How long the engine may have unread records before it counts as lagging.
const LAG_THRESHOLD: Millis = 500;
const PROBE_INTERVAL: Millis = 1000;
/// How long a revocation or shutdown waits for calls in flight. The next owner repeats those that take longer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The result of a successful commit.
struct Committed {
    /// The end offset of each task's changelog.
    ends: BTreeMap<Task, i64>,
    /// Each task's offset in the repartition topic.
    forwarded: BTreeMap<Task, i64>,
    stats: BatchStats,
    gaps: Vec<Gap>,
}

pub(super) struct ProcessLoop<'a, 's> {
    settings: &'a Settings,
    function: &'a Function,
    health: &'a mut Health,
    shutdown: &'a CancellationToken,
    clients: &'a Clients,
    assignment: &'a Assignment,
    layout: &'a Layout,
    machine: Machine<'a, 's>,
    input_reader: InputReader<'a>,
    maintenance: Maintenance<'a>,
    /// Present while an unreadable batch blocks a partition.
    retry: Option<BatchRetry>,
    commit: Option<JoinHandle<Result<Committed, Fault>>>,
    clock: Clock,
    reachable: bool,
    /// Whether a partition waits for a leader.
    is_partial: bool,
    /// How many calls are in flight, or waiting in `ended`.
    calling: usize,
    /// Calls that have ended and wait for space in a batch.
    ended: VecDeque<(KeyQueueId, Outcome)>,
    /// Each task's offset in the repartition topic, as of the last barrier.
    forwarded: BTreeMap<Task, i64>,
    batch_started: Option<Millis>,
    last_barrier: Millis,
    last_poll: Millis,
    /// When there last was nothing more to read.
    last_caught_up: Millis,
    last_probe: Millis,
}

/// The wall-clock time, advanced monotonically so that it never jumps within one loop.
struct Clock(Millis, Instant);

impl Clock {
    fn new() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis, Instant::now())
    }

    fn now(&self) -> Millis {
        self.0 + self.1.elapsed().as_millis() as Millis
    }
}

impl<'a, 's> ProcessLoop<'a, 's> {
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
            machine.clamp_offsets(*task, readable);
        }
        for position in positions.values_mut() {
            position.tasks = layout.tasks;
            position.gap.take_if(|gap| Timestamp::now().duration_since(gap.time) > SHOWN_FOR);
            position.gap.iter().for_each(|gap| health.reporter.record_gap(gap.clone()));
        }
        unreadable.iter().for_each(|batch| tracing::warn!("{batch}"));
        health.reporter.report.unreadable = unreadable.first().cloned();
        let mut input_reader = InputReader::new(&clients.group, positions);
        losses.into_iter().for_each(|(partition, loss)| input_reader.record_loss(partition, loss));
        // It is ready once it has shown that it can commit.
        health.set(Component::Tasks, (!input_reader.moved.is_empty()).then(|| "commits for the first time".into()));
        if input_reader.moved.is_empty() {
            health.set(Component::Rights, None);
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
            maintenance: Maintenance::new(clients, &assignment.partitions, layout, &input_reader.positions),
            retry: BatchRetry::new(unreadable),
            input_reader,
            commit: None,
            clock,
            reachable: true,
            is_partial,
            calling: 0,
            ended: VecDeque::new(),
            forwarded: BTreeMap::new(),
            batch_started: None,
            last_barrier: 0,
            last_poll: 0,
            last_caught_up: 0,
            last_probe: 0,
        })
    }

    /// Returns when reading is interrupted or at shutdown, after a last commit.
    pub(super) async fn run(mut self) -> Result<Option<Interruption>, Fault> {
        let result = self.work().await;
        // Let a running commit end before the next session begins. If it times out, the next producer fences it.
        OptionFuture::from(self.commit.take()).await;
        result
    }

    async fn work(&mut self) -> Result<Option<Interruption>, Fault> {
        let (function, group) = (self.function, &self.clients.group);
        let mut calls = FuturesUnordered::new();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut should_offer_buffered = true;
        let interruption = loop {
            let now = self.clock.now();
            let mut read = None;
            if self.reachable && self.machine.wants_input() {
                if std::mem::take(&mut should_offer_buffered) {
                    self.input_reader.offer_buffered(&mut self.machine, now)?;
                }
                (read, self.last_poll) = (Some(self.input_reader.read(&mut self.machine, now)?), now);
            }
            match read {
                Some(Read::Interrupted(why)) => break Some(why),
                Some(Read::All) => self.last_caught_up = now,
                Some(Read::Some) | None => {}
            }
            self.start_calls(now, |pipelined| calls.push(function.call(pipelined)))?;
            if self.commit.is_none() && self.is_barrier_due(now, calls.is_empty() && read != Some(Read::Some)) {
                self.barrier(now)?;
                self.complete_calls(Vec::new(), now)?;
            }

            let wants_input = self.reachable && self.machine.wants_input();
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    should_offer_buffered = true;
                    if self.shutdown.is_cancelled() {
                        break None;
                    }
                    if let Some(why) = self.tick().await? {
                        break Some(why);
                    }
                }
                Some(ended) = OptionFuture::from(self.commit.as_mut()) => self.on_commit(ended)?,
                Some(first) = calls.next() => {
                    let now = self.clock.now();
                    self.complete_calls(first, now)?;
                    while let Some(Some(next)) = calls.next().now_or_never() {
                        self.complete_calls(next, now)?;
                    }
                }
                () = group.wakeup(), if wants_input && read == Some(Read::All) => {}
                () = yield_now(), if wants_input && read != Some(Read::All) => {}
            }
        };

        let deadline = tokio::time::Instant::now() + DRAIN_TIMEOUT;
        while self.ended.is_empty()
            && let Ok(Some(ended)) = timeout_at(deadline, calls.next()).await
        {
            self.complete_calls(ended, self.clock.now())?;
        }
        drop(calls);
        self.await_commit().await?;
        if self.is_dirty() {
            self.barrier(self.clock.now())?;
        }
        self.await_commit().await.map(|()| interruption)
    }

    /// Starts as many calls as allowed. `start` gets each group of calls that share a connection.
    fn start_calls(&mut self, now: Millis, mut start: impl FnMut(Vec<Call>)) -> Result<(), Fault> {
        let mut pipelined = Vec::new();
        while self.reachable
            && self.calling < self.settings.rules.concurrency
            && let Some(call) = self.machine.next_call(now)?
        {
            self.calling += 1;
            // A retry goes alone, so that it neither waits behind the call that broke its pipeline nor blocks others
            // again.
            if call.is_repeated || self.settings.pipeline == 1 {
                start(vec![call]);
                continue;
            }
            pipelined.push(call);
            if pipelined.len() == self.settings.pipeline {
                start(std::mem::take(&mut pipelined));
            }
        }
        if !pipelined.is_empty() {
            start(pipelined);
        }
        Ok(())
    }

    fn complete_calls(&mut self, ended: Vec<(KeyQueueId, Outcome)>, now: Millis) -> Result<(), Fault> {
        self.ended.extend(ended);
        while let Some((queue_id, outcome)) = self.ended.pop_front_if(|_| self.machine.takes_answers()) {
            self.calling -= 1;
            self.complete_call(queue_id, outcome, now)?;
        }
        Ok(())
    }

    fn complete_call(&mut self, queue_id: KeyQueueId, outcome: Outcome, now: Millis) -> Result<(), Fault> {
        match outcome {
            Outcome::Answered(body) => self.machine.finish(queue_id, Ok(&body.bytes))?,
            Outcome::Refused(poison) => self.machine.finish(queue_id, Err(poison))?,
            Outcome::Failed(cause) => {
                count_failure(&cause.detail);
                self.machine.fail(queue_id, cause, now)?;
            }
            Outcome::Unanswered(cause) => {
                count_failure(&cause);
                self.machine.retry(queue_id, now)?;
            }
            Outcome::Unreachable(cause) => {
                self.reachable = false;
                self.health.set(Component::Function, Some(cause));
                self.machine.retry(queue_id, now)?;
            }
        }
        Ok(())
    }

    async fn tick(&mut self) -> Result<Option<Interruption>, Fault> {
        let now = self.clock.now();
        if !self.reachable || now >= self.last_probe + PROBE_INTERVAL {
            let cause = self.function.probe().await;
            (self.reachable, self.last_probe) = (cause.is_none(), now);
            self.health.set(Component::Function, cause);
            self.health.reporter.report.stuck = self.machine.stuck(now);
            self.health.publish();
            self.input_reader.skip_markers();
        }
        if let Some(retry) = &mut self.retry
            && retry.tick(&self.clients.metadata_client).await
        {
            return Ok(Some(Interruption::OffsetInvalid));
        }
        // The partner of a waiting event may be among what is not read yet.
        if !self.reachable || self.retry.is_some() || now > self.last_caught_up + LAG_THRESHOLD {
            self.machine.postpone_expiry(now);
        }
        self.machine.tick(now)?;

        let load = self.machine.load();
        metrics::WAITING_EVENTS.set(load.events as i64);
        metrics::WAITING_BYTES.set(load.bytes as i64);
        metrics::STALLED_KEYS.set(load.stalled as i64);
        metrics::REMEMBERED.set(load.remembered as i64);
        self.health.set(Component::Waiting, self.machine.limit_reached());
        if let Some(cause) =
            self.maintenance.tick(&self.input_reader.positions, |task| self.machine.deferred_from(task)).await
        {
            let is_outdated =
                |_: &String| self.settings.connection().is_ok_and(|it| it != self.clients.metadata_client.connection);
            if cause.as_ref().is_some_and(is_outdated) {
                return Err(Fault::Transient("connects to Kafka again, with new credentials".into()));
            }
            if self.is_partial && cause.is_none() {
                return Ok(Some(Interruption::OffsetInvalid));
            }
            self.health.set(Component::Kafka, cause);
        }
        if now < self.last_poll + POLL_INTERVAL {
            return Ok(None);
        }
        self.last_poll = now;
        Ok(if let Read::Interrupted(why) = self.input_reader.poll_idle(now)? { Some(why) } else { None })
    }

    fn is_dirty(&self) -> bool {
        !self.input_reader.moved.is_empty() || self.machine.has_changes()
    }

    fn is_barrier_due(&mut self, now: Millis, quiet: bool) -> bool {
        if !self.is_dirty() {
            return false;
        }
        let since = *self.batch_started.get_or_insert(now);
        self.machine.is_full() || now >= since + BATCH_TIME || (quiet && now >= self.last_barrier + MIN_COMMIT_INTERVAL)
    }

    /// Starts to commit all that has happened. Calls go on meanwhile, for the next batch.
    fn barrier(&mut self, now: Millis) -> Result<(), Fault> {
        (self.batch_started, self.last_barrier) = (None, now);
        let (mut batch, mut moved) = (self.machine.barrier(now)?, std::mem::take(&mut self.input_reader.moved));
        let (group, mut offsets, mut forwarded) = (&self.clients.group, TopicPartitionList::new(), BTreeMap::new());
        for (&partition @ (source, index), position) in &self.input_reader.positions {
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
        let tasks = forwarded.iter().map(|(task, offset)| (*task, (*offset, self.machine.store().offset(*task))));
        let transaction = Transaction {
            batch,
            offsets,
            tasks: tasks.collect(),
            group_metadata: self.assignment.group_metadata.clone(),
        };
        let commit = self.clients.committer.clone().commit(transaction);
        self.commit = Some(tokio::spawn(async move { Ok(Committed { ends: commit.await?, forwarded, stats, gaps }) }));
        Ok(())
    }

    async fn await_commit(&mut self) -> Result<(), Fault> {
        OptionFuture::from(self.commit.as_mut()).await.map_or(Ok(()), |ended| self.on_commit(ended))
    }

    fn on_commit(&mut self, ended: Result<Result<Committed, Fault>, tokio::task::JoinError>) -> Result<(), Fault> {
        self.commit = None;
        let Committed { ends, forwarded, stats, gaps } = ended.map_err(|error| anyhow!(error))??;
        metrics::count(&stats, &gaps);
        gaps.into_iter().for_each(|gap| self.health.reporter.record_gap(gap));
        self.health.reporter.on_commit(stats, &self.settings.rules, Timestamp::now());
        [Component::Tasks, Component::Rights].into_iter().for_each(|part| self.health.set(part, None));
        self.maintenance.on_commit(forwarded);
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
