//! The processing loop for one assignment: it reads, calls and commits concurrently.

mod barrier;

use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::OptionFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{
    task::{JoinHandle, yield_now},
    time::{MissedTickBehavior, interval, timeout_at},
};
use tokio_util::sync::CancellationToken;

use self::barrier::Committed;
use super::{
    clock::Clock,
    context::{Clients, Engine},
    fault::Fault,
    function::{Function, Outcome},
    group::{Assignment, Interruption, tasks_of},
    health::{Component, Health},
    input_reader::{InputReader, Read},
    locate::Located,
    machine::{CallId, Layout, Machine, Millis, Source, Task},
    maintenance::Maintenance,
    metrics, preparation,
    redrive::Redrive,
    reporter::SHOWN_FOR,
    retry::BatchRetry,
    settings::Settings,
    state_api::StateRequests,
    watermark::{self, Watermarks},
};
use crate::wiring::{Commands, Unfinished};

const TICK: Duration = Duration::from_millis(25);
/// How many timers are queued before the loop reads records again. It is a third of the records in a turn.
const TIMERS_PER_TURN: usize = 85;
/// How often to poll while not reading, to stay in the group.
const POLL_INTERVAL: Millis = 500;
/// How long the engine may have unread records before it counts as lagging.
const LAG_THRESHOLD: Millis = 500;
const PROBE_INTERVAL: Millis = 1000;
/// How long a revocation or shutdown waits for calls in flight. The next owner repeats those that take longer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct ProcessLoop<'a, 's> {
    settings: &'a Settings,
    function: &'a Function,
    health: &'a mut Health,
    state_requests: &'a mut StateRequests,
    shutdown: &'a CancellationToken,
    clients: &'a Clients,
    assignment: &'a Assignment,
    layout: &'a Layout,
    machine: Machine<'a, 's>,
    input_reader: InputReader<'a>,
    maintenance: Maintenance<'a>,
    watermarks: Watermarks<'a>,
    /// Present on the replica that has task 0.
    redrive: Option<Redrive>,
    /// If it only drains the repartition topic, where each task's partition ends.
    drain_to: Option<BTreeMap<Task, i64>>,
    /// Present while an unreadable batch blocks a partition.
    retry: Option<BatchRetry>,
    /// The running step of a transaction. Only the last gives a result.
    commit: Option<JoinHandle<Result<Option<Committed>, Fault>>>,
    /// Whether a transaction is open, with records that were written ahead of the barrier.
    has_appended: bool,
    clock: Clock,
    reachable: bool,
    /// Whether a partition waits for a leader.
    is_partial: bool,
    /// Calls that have ended and wait for space in a batch.
    ended: VecDeque<(CallId, Outcome)>,
    /// Each task's offset in the repartition topic, as of the last barrier.
    forwarded: BTreeMap<Task, i64>,
    /// What each task had not finished then, and whether that has changed without a write.
    unfinished: (BTreeMap<Task, Unfinished>, bool),
    batch_started: Option<Millis>,
    /// Since when a barrier has been due, and waits for batched calls.
    closing_since: Option<Millis>,
    last_barrier: Millis,
    last_poll: Millis,
    /// When there last was nothing more to read.
    last_caught_up: Millis,
    last_probe: Millis,
}

impl<'a, 's> ProcessLoop<'a, 's> {
    pub(super) fn new(
        Engine { settings, function, store, health, state_requests, shutdown, .. }: &'a mut Engine<'s>,
        clients: &'a Clients,
        assignment: &'a Assignment,
        layout: &'a Layout,
        Located { mut positions, losses, readable, unreadable, is_partial, .. }: Located,
    ) -> Result<Self, Fault> {
        let (clock, tasks) = (Clock::new(), tasks_of(positions.keys()));
        metrics::TASKS.set(tasks.len() as i64);
        let mut machine = Machine::new(&settings.rules, layout, store, tasks, clock.now())?;
        let readable = readable.range((Source::Repartition, 0)..).map(|((_, task), readable)| (*task, readable));
        readable.clone().for_each(|(task, readable)| machine.clamp_offsets(task, readable));
        let drain_to = layout.is_draining().then(|| readable.map(|(task, readable)| (task, readable.end)).collect());
        let mut redrive = None;
        if let Some(first) = positions.get_mut(&(Source::Repartition, 0)).filter(|_| !layout.is_draining()) {
            first.unaligned = preparation::unaligned(&settings.rules, layout);
            redrive = Some(Redrive::new(&clients.metadata_client, layout, &mut machine)?);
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
        if !layout.is_draining() {
            health.set(Component::Tasks, (!input_reader.moved.is_empty()).then(|| "commits for the first time".into()));
        }
        if input_reader.moved.is_empty() {
            health.set(Component::Rights, None);
        }
        Ok(Self {
            settings,
            function,
            health,
            state_requests,
            shutdown,
            clients,
            assignment,
            layout,
            machine,
            maintenance: Maintenance::new(clients, &assignment.partitions, layout, &input_reader.positions),
            watermarks: Watermarks::new(clients, layout),
            redrive,
            drain_to,
            retry: BatchRetry::new(unreadable),
            input_reader,
            commit: None,
            has_appended: false,
            clock,
            reachable: true,
            is_partial,
            ended: VecDeque::new(),
            forwarded: BTreeMap::new(),
            unfinished: Default::default(),
            batch_started: None,
            closing_since: None,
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
            if self.wants_input() {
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
            let has_timers =
                self.reachable && self.closing_since.is_none() && self.machine.run_timers(TIMERS_PER_TURN)?;
            while self.reachable
                && let Some(call) = self.machine.next_call(now)?
            {
                calls.push(function.call(call));
            }
            let is_quiet = calls.is_empty() && read != Some(Read::Some) && !has_timers;
            if self.commit.is_none() && self.write(now, is_quiet)? {
                self.complete_calls(None, now)?;
                // There is room again for calls and timers.
                continue;
            }

            let wants_input = self.wants_input();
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
                    self.complete_calls(Some(first), now)?;
                    while let Some(Some(next)) = calls.next().now_or_never() {
                        self.complete_calls(Some(next), now)?;
                    }
                }
                () = group.wakeup(), if wants_input && read == Some(Read::All) => {}
                () = yield_now(), if has_timers || (wants_input && read != Some(Read::All)) => {}
            }
        };

        let deadline = tokio::time::Instant::now() + DRAIN_TIMEOUT;
        while self.ended.is_empty()
            && let Ok(Some(ended)) = timeout_at(deadline, calls.next()).await
        {
            self.complete_calls(Some(ended), self.clock.now())?;
        }
        drop(calls);
        self.await_commit().await?;
        if self.is_dirty() {
            self.barrier(self.clock.now())?;
        }
        self.await_commit().await.map(|()| interruption)
    }

    fn wants_input(&self) -> bool {
        self.reachable && self.closing_since.is_none() && self.machine.wants_input()
    }

    fn complete_calls(&mut self, ended: Option<(CallId, Outcome)>, now: Millis) -> Result<(), Fault> {
        self.ended.extend(ended);
        while let Some((call, outcome)) = self.ended.pop_front_if(|_| self.machine.takes_answers()) {
            self.complete_call(call, outcome, now)?;
        }
        Ok(())
    }

    fn complete_call(&mut self, call: CallId, outcome: Outcome, now: Millis) -> Result<(), Fault> {
        match outcome {
            Outcome::Answered(body, offer) => {
                offer.into_iter().for_each(|calls| self.machine.set_batch_offer(calls));
                self.machine.finish(call, Ok(&body.bytes), now)?;
            }
            Outcome::Refused(poison) => self.machine.finish(call, Err(poison), now)?,
            Outcome::Failed(cause) => {
                count_failure(&cause.detail);
                self.machine.fail(call, cause, now)?;
            }
            Outcome::TimedOut(cause) => {
                count_failure(&cause.detail);
                self.machine.time_out(call, cause, now)?;
            }
            Outcome::Unreachable(cause) => {
                self.reachable = false;
                self.health.set(Component::Function, Some(cause));
                self.machine.retry(call, now)?;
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
            self.input_reader.skip_markers(&mut self.machine);
            self.read_commands();
            self.look_for_unwritten_changes()?;
        }
        if let Some(ends) = &self.drain_to {
            if watermark::has_received(&self.machine, &self.input_reader, ends, None) {
                return Ok(Some(Interruption::Drained));
            }
        } else {
            self.watermarks.tick(&mut self.machine, &mut self.input_reader, now).await;
        }
        if let Some(redrive) = &mut self.redrive {
            redrive.tick(&mut self.machine, now).await?;
        }
        if self.commit.is_none() && !self.is_dirty() {
            self.snapshot()?.publish(self.health);
        }
        if let Some(retry) = &mut self.retry
            && retry.tick(&self.clients.metadata_client).await
        {
            return Ok(Some(Interruption::OffsetInvalid));
        }
        // The partner of a waiting event may be among what is not read yet.
        // At the limit, though, only expiry makes the room that the older partitions need.
        let is_held =
            self.retry.is_some() || (self.watermarks.has_followers() && self.machine.limit_reached().is_none());
        if !self.reachable || is_held || now > self.last_caught_up + LAG_THRESHOLD {
            self.machine.postpone_expiry(now);
        }
        self.machine.tick(now)?;

        let load = self.machine.load();
        metrics::WAITING_EVENTS.set(load.events as i64);
        metrics::WAITING_BYTES.set(load.bytes as i64);
        metrics::STALLED_KEYS.set(load.stalled as i64);
        metrics::TIMERS.set(load.timers as i64);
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

    fn read_commands(&mut self) {
        let json = self.settings.commands_file.as_ref().and_then(|file| fs::read(file).ok()).unwrap_or_default();
        let Commands { skip, redrive } = serde_json::from_slice(&json).unwrap_or_default();
        self.machine.set_skipped(skip);
        if let Some(it) = &mut self.redrive {
            it.set_command(redrive);
        }
    }
}

fn count_failure(cause: &str) {
    metrics::RETRIES.inc();
    // Whenever the count has doubled, which keeps the log short.
    if metrics::RETRIES.get().is_power_of_two() {
        tracing::warn!(total = metrics::RETRIES.get(), "a call failed: {cause}");
    }
}
