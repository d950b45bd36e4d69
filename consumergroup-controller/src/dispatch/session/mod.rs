//! One membership in a Kafka group, from joining to leaving. One task polls, delivers and hands partitions over.

mod recovery;

use std::{
    collections::BTreeMap,
    ops::Range,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use delivery::Reservation;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kafka::rdkafka::{
    Offset,
    error::{KafkaError, KafkaResult},
};
use shared::{Process, api::gap::Gap};
use tokio::{
    sync::mpsc,
    task::{JoinSet, spawn_blocking},
    time::{MissedTickBehavior, interval, sleep_until, timeout},
};

use super::{
    backlog::Backlog,
    checkpoint::Position,
    client::{Client, Positions, ProbeResult, Rebalance, StartPosition},
    continuity::Continuity,
    deliver::{Delivery, DeliveryResult, PartitionContext, SessionContext},
    handover::{CLOSE_TIMEOUT, Handovers, Step},
    health::Health,
    metrics::Metrics,
    partition::{PartitionId, PartitionOffsets},
    plan::Plan,
    plan_watch::PlanWatch,
    rate_limiter::RateLimiter,
    status::MemberStatus,
};
use crate::{
    api::{REPLAY_ID, REPLAY_TO, State},
    event::Record,
};

const TICK: Duration = Duration::from_millis(250);
/// How long a partition's next owner waits for requests that are under way.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const BATCH_SIZE: usize = 64;

/// The result of a blocking call to the Kafka client.
enum BlockingResult {
    Probed(ProbeResult),
    StartPositions(KafkaResult<BTreeMap<PartitionId, StartPosition>>),
    /// The positions to commit after a discontinuity, and the gaps that they skip.
    Relocated(Positions, KafkaResult<Vec<Gap>>),
    Committed(KafkaResult<()>),
    CorruptBatch(Result<Option<(PartitionId, Range<i64>)>, String>),
}

struct Session<'a> {
    plan: Arc<Plan>,
    status: &'a MemberStatus,
    client: Arc<Client>,
    context: Arc<SessionContext>,
    backlog: Backlog<Record>,
    partition_contexts: BTreeMap<PartitionId, Arc<PartitionContext>>,
    deliveries: FuturesUnordered<BoxFuture<'static, (Delivery, DeliveryResult)>>,
    blocking_calls: JoinSet<BlockingResult>,
    rate_limiter: RateLimiter,
    health: Health,
    continuity: Continuity,
    /// The gaps that explain the discontinuity, if there is one.
    gaps: Vec<Gap>,
    probing: bool,
    /// The log end offsets at the last probe.
    ends: PartitionOffsets,
    /// An assignment that waits for its partitions' committed offsets and metadata.
    assigning: Option<Rebalance>,
    handovers: Handovers<Rebalance>,
    fatal: Option<String>,
}

/// Runs a session until the plan is withdrawn or needs a new client. An error means that the client failed.
pub(super) async fn run(
    process: &Process,
    plan: Arc<Plan>,
    reservation: Reservation,
    plan_watch: &mut PlanWatch<Plan>,
    status: &MemberStatus,
) -> Result<(), String> {
    let (client, mut rebalances) = Client::join(&plan)?;
    let context = SessionContext {
        metrics: Metrics::new(&plan.subject),
        events: process.events().clone(),
        replies: Default::default(),
    };
    let mut session = Session {
        backlog: Backlog::new(plan.limits, reservation),
        plan,
        status,
        client,
        context: Arc::new(context),
        partition_contexts: BTreeMap::new(),
        deliveries: FuturesUnordered::new(),
        blocking_calls: JoinSet::new(),
        rate_limiter: RateLimiter::default(),
        health: Health::default(),
        continuity: Continuity::default(),
        gaps: Vec::new(),
        probing: false,
        ends: PartitionOffsets::new(),
        assigning: None,
        handovers: Handovers::new(),
        fatal: None,
    };
    let drain_at_shutdown = process.drain_time().saturating_sub(CLOSE_TIMEOUT * 2);
    session.serve(plan_watch, &mut rebalances, drain_at_shutdown).await;
    session.close(rebalances).await
}

impl Session<'_> {
    async fn serve(
        &mut self,
        plan_watch: &mut PlanWatch<Plan>,
        rebalances: &mut mpsc::UnboundedReceiver<Rebalance>,
        drain_at_shutdown: Duration,
    ) {
        let client = self.client.clone();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut rate_timer = pin!(sleep_until(Instant::now().into()));
        while !self.hand_over() {
            let next_start = self.start_deliveries();
            if let Some(at) = next_start {
                rate_timer.as_mut().reset(at.into());
            }
            tokio::select! {
                biased;
                Some(rebalance) = rebalances.recv() => self.rebalance(rebalance),
                _ = ticks.tick() => self.tick(),
                plan = plan_watch.next(), if !self.handovers.is_leaving() => {
                    if !plan.is_some_and(|plan| self.apply_plan(plan)) {
                        self.leave(if plan_watch.is_shutdown() { drain_at_shutdown } else { DRAIN_TIMEOUT });
                    }
                }
                Some(result) = self.blocking_calls.join_next() => match result {
                    Ok(result) => self.on_blocking_result(result),
                    Err(_) => {
                        self.fatal = Some("the Kafka client failed".into());
                        return;
                    }
                },
                Some(first) = self.deliveries.next() => self.complete_ready(first),
                received = client.receive(), if self.wants_records() => self.receive_batch(received),
                () = &mut rate_timer, if next_start.is_some() => {}
            }
            // Yield now and then, because filtered records never await anything.
            tokio::task::consume_budget().await;
        }
    }

    fn wants_records(&self) -> bool {
        self.backlog.has_capacity() && !self.continuity.is_searching
    }

    fn receive_batch(&mut self, first: KafkaResult<Option<(PartitionId, Record)>>) {
        let (now, mut received) = (Instant::now(), first);
        for taken in 1.. {
            match received {
                Ok(Some((id, record))) => {
                    self.health.on_record();
                    if self.continues_log(id, &record) {
                        self.backlog.push(id, record.offset, record.memory_size(), record, now);
                    }
                }
                Ok(None) => {}
                Err(error @ KafkaError::MessageConsumptionFatal(_)) => self.fail(&error),
                Err(error) if self.recovers_from(&error) => {}
                Err(error) => {
                    if let Some(code) = error.rdkafka_error_code() {
                        self.health.on_error(code, self.client.explain(&error), now);
                    }
                }
            }
            if taken == BATCH_SIZE || !self.wants_records() {
                return;
            }
            let Some(next) = self.client.receive().now_or_never() else { return };
            received = next;
        }
    }

    /// Starts every delivery that may start. If only the rate limit holds one back, returns when it is due.
    fn start_deliveries(&mut self) -> Option<Instant> {
        let now = self.backlog.can_start().then(Instant::now)?;
        while self.backlog.can_start() {
            if let Some(Err(due)) = self.plan.max_rate.map(|rate| self.rate_limiter.take(rate, now)) {
                return Some(due);
            }
            let started = self.backlog.start(now);
            let mut low = self.backlog.take_to_resume();
            low.retain(|id| self.continuity.discontinuity.is_none() && !self.continuity.is_corrupt(id));
            self.check(self.client.resume(&low));
            let (record_id, record) = started?;
            let delivery =
                Delivery::new(record_id, self.partition_contexts.get(&record_id.partition)?.clone(), record, now);
            self.deliveries.push(delivery.run(self.plan.clone()).boxed());
        }
        None
    }

    /// Completes `first` and the other deliveries that are ready. Responses come in bursts, and a loop iteration for
    /// each would cost more than completing it.
    fn complete_ready(&mut self, first: (Delivery, DeliveryResult)) {
        self.complete(first);
        for _ in 1..BATCH_SIZE {
            let Some(Some(next)) = self.deliveries.next().now_or_never() else { return };
            self.complete(next);
        }
    }

    fn complete(&mut self, (delivery, result): (Delivery, DeliveryResult)) {
        match result {
            DeliveryResult::Finished => self.backlog.finish(delivery.record_id),
            DeliveryResult::Abandoned => self.backlog.abandon(delivery.record_id),
            DeliveryResult::Held => {
                self.backlog.hold(delivery.record_id);
                self.deliveries.push(delivery.run(self.plan.clone()).boxed());
            }
        }
    }

    /// Applies a new plan. Returns false if it needs a new client.
    fn apply_plan(&mut self, plan: Arc<Plan>) -> bool {
        let (old, new) = (&self.plan.connection, &plan.connection);
        if plan.subscription != self.plan.subscription
            || plan.limits.ordered != self.plan.limits.ordered
            || (old != new && !self.client.rotate(old, new))
        {
            return false;
        }
        self.partition_contexts.values().for_each(|context| context.apply_plan(&plan));
        self.backlog.limits = plan.limits;
        self.plan = plan;
        self.publish_state(Instant::now());
        true
    }

    fn rebalance(&mut self, rebalance: Rebalance) {
        let partitions = self.client.partitions(&rebalance);
        tracing::debug!(rebalance.assigns, rebalance.lost, ?partitions, "rebalancing");
        // The positions of a discontinuity are valid only for the assignment in which it was found.
        if self.continuity.discontinuity.is_some() {
            self.leave(DRAIN_TIMEOUT);
        }
        if !rebalance.assigns {
            self.drain(&partitions);
            if rebalance.lost {
                self.health.set_joined(false);
                self.handovers.lose(partitions, Instant::now(), rebalance);
            } else {
                self.handovers.revoke(partitions, Instant::now() + DRAIN_TIMEOUT, rebalance);
            }
        } else if partitions.is_empty() {
            self.assign(rebalance, BTreeMap::new());
        } else {
            let (client, plan) = (self.client.clone(), self.plan.clone());
            self.blocking_calls
                .spawn_blocking(move || BlockingResult::StartPositions(client.start_positions(&plan, &partitions)));
            self.assigning = Some(rebalance);
        }
    }

    /// Completes an assignment. A partition that is not among `starts` begins at its commit, which the client looks up.
    fn assign(&mut self, mut rebalance: Rebalance, mut starts: BTreeMap<PartitionId, StartPosition>) {
        let partitions = self.client.partitions(&rebalance);
        for id in &partitions {
            let (topic, start) = (&self.client.topics[id.0], starts.remove(id));
            if let Some(StartPosition { offset, .. }) = start {
                rebalance.start_at(topic, id.1, offset.map_or(Offset::Beginning, Offset::Offset));
            }
            let StartPosition { offset, completed, checkpoint, gap } = start.unwrap_or_default();
            self.report_gaps(gap.as_slice());
            self.partition_contexts
                .insert(*id, Arc::new(PartitionContext::new(self.context.clone(), topic.clone(), &self.plan)));
            self.backlog.assign(*id, completed);
            self.continuity.assign(*id, offset, checkpoint);
            if self.handovers.is_leaving() {
                self.backlog.drain(*id);
            }
        }
        self.check(self.client.complete(&rebalance));
        if self.handovers.is_leaving() {
            self.check(self.client.pause(&partitions));
        } else {
            // The client remembers a pause from when we last had the partition.
            self.check(self.client.resume(&partitions));
        }
        self.health.set_joined(true);
        self.publish_state(Instant::now());
    }

    fn drain(&mut self, partitions: &[PartitionId]) {
        for id in partitions {
            self.backlog.drain(*id);
            if let Some(context) = self.partition_contexts.get(id) {
                context.stop();
            }
        }
    }

    fn leave(&mut self, within: Duration) {
        if !self.handovers.is_leaving() {
            let partitions = Vec::from_iter(self.partition_contexts.keys().copied());
            _ = self.client.pause(&partitions);
            self.drain(&partitions);
            self.handovers.leave(partitions, Instant::now() + within);
        }
    }

    fn fail(&mut self, error: &KafkaError) {
        self.fatal = Some(self.client.explain(error));
        self.leave(DRAIN_TIMEOUT);
    }

    /// Ends the session if a local call failed, since the client is unusable after that.
    fn check(&mut self, result: KafkaResult<()>) {
        if let Err(error) = result {
            self.fail(&error);
        }
    }

    /// Takes the steps of a revocation or of leaving that are due. Tells whether the session is over.
    fn hand_over(&mut self) -> bool {
        while let Some(step) = self.handovers.next_step(|id| self.backlog.is_idle(id), Instant::now) {
            match step {
                Step::Commit => {
                    let (client, plan, mut positions) = (self.client.clone(), self.plan.clone(), self.positions());
                    let discontinuity = self.continuity.discontinuity.clone();
                    self.blocking_calls.spawn_blocking(move || match discontinuity {
                        Some(discontinuity) => {
                            let gaps = client.relocate(&plan, &mut positions, &discontinuity);
                            BlockingResult::Relocated(positions, gaps)
                        }
                        None => BlockingResult::Committed(client.commit(positions)),
                    });
                }
                Step::Release(partitions, rebalance) => {
                    for id in &partitions {
                        self.backlog.remove(id);
                        self.partition_contexts.remove(id);
                        self.continuity.release(id);
                    }
                    self.check(self.client.complete(&rebalance));
                }
                Step::Leave => return true,
                Step::LeaveUncommitted => {
                    tracing::warn!("left the group without a last commit: some records will be delivered again");
                    return true;
                }
            }
        }
        false
    }

    fn on_blocking_result(&mut self, result: BlockingResult) {
        match result {
            BlockingResult::Probed((ends, result)) => {
                self.probing = false;
                // A partition that does not answer keeps its last end offset, so it still counts in the lag.
                self.ends.extend(ends);
                self.health.on_probe(result, Instant::now());
                self.publish_state(Instant::now());
            }
            BlockingResult::StartPositions(result) => {
                if let Err(error) = &result {
                    tracing::warn!(%error, "cannot read the last commits: some records may be delivered again");
                }
                if let Some(rebalance) = self.assigning.take() {
                    self.assign(rebalance, result.unwrap_or_default());
                }
            }
            BlockingResult::Relocated(positions, result) => {
                // Report the gaps now: the positions are stored, so they may move even if this commit fails.
                let relocated = result.map(|gaps| self.on_relocated(gaps));
                // Commit the finished records even if relocating failed, which the next session then does.
                let client = self.client.clone();
                self.blocking_calls
                    .spawn_blocking(move || BlockingResult::Committed(client.commit(positions).and(relocated)));
            }
            BlockingResult::Committed(result) => {
                if let Err(error) = &result {
                    tracing::debug!(%error, "cannot commit");
                }
                let should_retry = result.is_err() && self.fatal.is_none();
                self.handovers.on_commit(should_retry);
            }
            BlockingResult::CorruptBatch(result) => self.on_corrupt_batch(result),
        }
    }

    fn positions(&self) -> Positions {
        let fetched = self.fetched();
        let positions = self.partition_contexts.keys().filter_map(|id| {
            let offset = self.backlog.position(id, fetched.get(id).copied()).or(self.continuity.start(id))?;
            let (encoded_ranges, checkpoint) =
                (self.backlog.encoded_ranges(id, offset), self.continuity.checkpoint(id));
            Some((*id, Position { offset, encoded_ranges, checkpoint }))
        });
        positions.collect()
    }

    fn tick(&mut self) {
        let now = Instant::now();
        // After a discontinuity nothing is fetched, so nothing may be evicted.
        if self.continuity.discontinuity.is_none() {
            let backpressure = self.backlog.apply_backpressure(now);
            self.check(self.client.pause(&backpressure.pause));
            self.check(self.client.rewind(&backpressure.rewind));
            self.context.metrics.refetched.inc_by(backpressure.evicted as u64);
        }

        self.handovers.on_tick();
        self.abort_overdue(now);
        if !self.handovers.is_leaving() && !self.probing && self.health.is_probe_due(now) {
            self.probe();
        }

        self.check_continuity(now);
        let positions = self.positions();
        // After a discontinuity, only the final commit has the relocated positions.
        if self.continuity.discontinuity.is_none() {
            self.client.store(&positions);
        }
        self.update_metrics(&positions, now);
        self.publish_state(now);
    }

    fn abort_overdue(&mut self, now: Instant) {
        let overdue = Vec::from_iter(self.handovers.overdue(now).filter_map(|id| self.partition_contexts.get(id)));
        if !overdue.is_empty() {
            overdue.iter().for_each(|context| context.abort());
            // Moving them to a new set polls each once, so that they see the abort.
            self.deliveries = std::mem::take(&mut self.deliveries).into_iter().collect();
        }
    }

    fn update_metrics(&self, positions: &Positions, now: Instant) {
        let metrics = &self.context.metrics;
        let lag = positions.iter().filter_map(|(id, position)| Some((self.ends.get(id)? - position.offset).max(0)));
        metrics.lag.set(lag.sum::<i64>() as f64);
        metrics.oldest.set(self.backlog.oldest().map_or(0.0, |since| (now - since).as_secs_f64()));
        metrics.in_flight.set(self.backlog.in_flight() as f64);
        metrics.waiting.set(self.backlog.waiting() as f64);
        metrics.buffered.set(self.backlog.bytes() as f64);
    }

    fn probe(&mut self) {
        let (client, partitions) = (self.client.clone(), Vec::from_iter(self.partition_contexts.keys().copied()));
        // Without partitions, one topic's metadata shows that the brokers answer.
        let topics = if self.health.is_confirmed() { usize::from(partitions.is_empty()) } else { client.topics.len() };
        self.blocking_calls
            .spawn_blocking(move || BlockingResult::Probed(client.probe(&client.topics[..topics], &partitions)));
        self.probing = true;
    }

    fn publish_state(&self, now: Instant) {
        let state = match self.health.state(now) {
            State::Member => self.stall_message(now).map_or(State::Member, State::Stalled),
            other => other,
        };
        if self.status.set(self.plan.generation, &state) {
            match &state {
                State::Member => tracing::info!("in the group"),
                State::Failing(_) => tracing::warn!("cannot consume: the Consumer's status has the details"),
                State::Stalled(cause) => {
                    let (kind, subject) = &self.plan.subject;
                    self.context.events.warning(kind, subject, "Stalled", cause);
                }
                State::Joining | State::Stopped => {}
            }
        }
    }

    fn stall_message(&self, now: Instant) -> Option<String> {
        let stuck = self.backlog.most_stalled().filter(|(_, it)| it.held || now >= it.since + self.plan.stalled_after);
        let (id, offsets, cause) = match stuck {
            Some((id, record)) => {
                let cause = self.partition_contexts.get(&id)?.last_failure(record.offset);
                (id, record.offset..record.offset + 1, cause.unwrap_or_else(|| "the sink has not answered".to_owned()))
            }
            None => {
                let (id, offsets) = self.continuity.first_corrupt_batch()?;
                let cause = format!("the checksum of offsets {} to {} does not match", offsets.start, offsets.end - 1);
                (id, offsets, cause)
            }
        };
        let (topic, partition) = (&self.client.topics[id.0], id.1);
        let remedy = match self.backlog.is_finished_before(&id, offsets.start) {
            true => {
                let next = format!("{REPLAY_TO}={topic}:{partition}={}", offsets.end);
                format!(
                    "it goes on when that is repaired; to skip it instead, annotate with {next} and a new {REPLAY_ID}"
                )
            }
            false => "a replay past it would also skip earlier records, which are still being tried".to_owned(),
        };
        Some(format!("partition {partition} of {topic} is stuck at offset {}: {cause}; {remedy}", offsets.start))
    }

    async fn close(self, mut rebalances: mpsc::UnboundedReceiver<Rebalance>) -> Result<(), String> {
        let Self {
            client,
            assigning,
            mut handovers,
            mut blocking_calls,
            fatal,
            context,
            partition_contexts,
            continuity,
            gaps,
            ..
        } = self;
        // A discontinuity that no gap explains may recur at once, so it counts as a failure.
        let fatal =
            fatal.or(continuity.discontinuity.filter(|_| gaps.is_empty()).map(|discontinuity| discontinuity.cause));
        client.begin_closing();
        let pending = assigning.into_iter().chain(handovers.take_pending());
        let pending = pending.chain(std::iter::from_fn(|| rebalances.try_recv().ok()));
        pending.for_each(|rebalance| _ = client.complete(&rebalance));
        // Dropping the last handle leaves the group. If no broker answers, that continues in the background.
        let left = async {
            _ = spawn_blocking(move || drop((client, context, partition_contexts))).await;
            while blocking_calls.join_next().await.is_some() {}
        };
        _ = timeout(CLOSE_TIMEOUT, left).await;
        fatal.map_or(Ok(()), Err)
    }
}
