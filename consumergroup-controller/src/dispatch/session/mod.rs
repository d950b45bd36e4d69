//! One membership in a Kafka group, from joining to leaving. One task polls, delivers and hands partitions over.

mod dead_letters;
mod flow;
mod hot_keys;
mod rebalance;
mod recovery;
mod report;

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use delivery::{Dispatcher, Queued, Reservation};
use futures::future::OptionFuture;
use kafka::rdkafka::error::{KafkaError, KafkaResult};
use shared::{Process, api::gap::Gap};
use tokio::{
    sync::mpsc,
    task::{JoinSet, spawn_blocking},
    time::{MissedTickBehavior, interval, timeout},
};

use self::{dead_letters::DeadLetterReports, hot_keys::Rereading};
use super::{
    backlog::Backlog,
    checkpoint::Position,
    client::{Client, Positions, ProbeResult, Rebalance, StartPosition},
    continuity::Continuity,
    deliver::{Delivery, DeliveryContext},
    follow_up::SessionContext,
    handover::{CLOSE_TIMEOUT, Handovers},
    health::Health,
    metrics::Metrics,
    partition::{PartitionId, PartitionOffsets},
    passed_over::PassedOver,
    plan::Plan,
    plan_watch::PlanWatch,
    progress::{Digest, Unfinished},
    reader::Reader,
    status::MemberStatus,
};

const TICK: Duration = Duration::from_millis(250);
/// How long a partition's next owner waits for requests that are under way.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The result of a blocking call to the Kafka client.
enum BlockingResult {
    Probed(ProbeResult),
    StartPositions(KafkaResult<BTreeMap<PartitionId, StartPosition>>),
    /// The positions to commit after a discontinuity, and the gaps that they skip.
    Relocated(Positions, KafkaResult<Vec<Gap>>),
    Committed(KafkaResult<()>),
    CorruptBatch(Result<Option<(PartitionId, Range<i64>)>, String>),
    LogStart(PartitionId, Option<i64>),
    /// The dead-letter topic, and the offsets that each of its partitions holds.
    DeadLetterTopic(String, Result<BTreeMap<i32, Range<i64>>, String>),
}

/// What is unfinished in a partition.
#[derive(Default)]
struct Survey {
    entries: Vec<Unfinished>,
    passed_over: Vec<Unfinished>,
    /// The keys, and the offsets without a key, whose record has failed.
    failing: HashSet<Result<Digest, i64>>,
}

struct Session<'a> {
    plan: Arc<Plan>,
    status: &'a MemberStatus,
    client: Arc<Client>,
    context: Arc<SessionContext>,
    dispatcher: Dispatcher<Delivery>,
    backlog: Backlog,
    passed_over: PassedOver,
    rereading: Rereading,
    blocking_calls: JoinSet<BlockingResult>,
    health: Health,
    continuity: Continuity,
    /// The gaps that explain the discontinuity, if there is one.
    gaps: Vec<Gap>,
    probing: bool,
    /// The log end offsets at the last probe.
    ends: PartitionOffsets,
    /// When [`Self::commit_progress`] last looked, and the positions then.
    last_positions: (Instant, Positions),
    dead_letters: DeadLetterReports,
    /// An assignment that waits for its partitions' committed offsets and metadata.
    assigning: Option<Rebalance>,
    handovers: Handovers<Rebalance>,
    fatal: Option<String>,
}

/// Runs a session until the plan is withdrawn, needs a new client, or is a redrive that has ended. An error means that
/// the client failed.
pub(super) async fn run(
    process: &Process,
    plan: Arc<Plan>,
    reservation: Reservation,
    plan_watch: &mut PlanWatch<Plan>,
    status: &MemberStatus,
) -> Result<(), String> {
    let (client, mut rebalances) = Client::join(&plan)?;
    let context = Arc::new(SessionContext {
        metrics: Metrics::new(&plan.subject),
        events: process.events().clone(),
        producers: Default::default(),
    });
    let delivery_context = DeliveryContext {
        plan: plan.clone(),
        session: context.clone(),
        senders: BTreeMap::new(),
        now: Instant::now(),
        started: Default::default(),
    };
    let mut session = Session {
        dispatcher: Dispatcher::new(delivery_context, Arc::new(plan.route.clone()), plan.settings),
        backlog: Backlog::new(plan.limits(), reservation),
        plan,
        status,
        client,
        context,
        passed_over: PassedOver::default(),
        rereading: Rereading::default(),
        blocking_calls: JoinSet::new(),
        health: Health::default(),
        continuity: Continuity::default(),
        gaps: Vec::new(),
        probing: false,
        ends: PartitionOffsets::new(),
        last_positions: (Instant::now(), Positions::new()),
        dead_letters: DeadLetterReports::default(),
        assigning: None,
        handovers: Handovers::new(),
        fatal: None,
    };
    let drain_at_shutdown = process.drain_time().saturating_sub(CLOSE_TIMEOUT * 2);
    session.serve(plan_watch, &mut rebalances, drain_at_shutdown).await;
    session.report_end_of_redrive();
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
        while !self.hand_over() {
            let reader = self.reader();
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
                () = self.dispatcher.progress() => {}
                received = client.receive(), if self.wants_records() => self.receive(received),
                Some(received) = OptionFuture::from(reader.as_deref().map(Reader::receive)) => self.reread(received),
            }
            self.dispatch();
            // Yield now and then, because filtered records never await anything.
            tokio::task::consume_budget().await;
        }
    }

    /// Applies a new plan. Returns false if it needs a new client.
    fn apply_plan(&mut self, plan: Arc<Plan>) -> bool {
        let (old, new) = (&self.plan.connection, &plan.connection);
        if plan.subscription != self.plan.subscription || (old != new && !self.client.rotate(old, new)) {
            return false;
        }
        if old != new {
            self.close_reader();
        }
        self.dispatcher.context.senders.values().for_each(|senders| senders.apply_plan(&plan));
        self.dispatcher.context.plan = plan.clone();
        self.dispatcher.configure(Arc::new(plan.route.clone()), plan.settings);
        self.backlog.limits = plan.limits();
        if plan.redriven != self.plan.redriven || plan.dead_letter_topic != self.plan.dead_letter_topic {
            self.dead_letters.count_at_once();
        }
        self.plan = plan;
        self.publish_state(Instant::now());
        true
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
            BlockingResult::LogStart(id, start) => self.on_log_start(id, start),
            BlockingResult::DeadLetterTopic(topic, offsets) => self.on_dead_letter_topic(topic, offsets),
        }
    }

    /// What may be committed now.
    fn positions(&mut self) -> Positions {
        self.collect_exits();
        let (fetched, mut surveys) = (self.fetched(), BTreeMap::<_, Survey>::new());
        for Queued { job: Delivery { entry, .. }, last_failure, .. } in self.dispatcher.jobs() {
            let survey = surveys.entry(entry.partition).or_default();
            survey.entries.push((entry.offset, entry.key));
            survey.failing.extend(last_failure.as_ref().map(|_| entry.key.ok_or(entry.offset)));
        }
        self.passed_over.unfinished().for_each(|(id, key)| surveys.entry(id).or_default().passed_over.push(key));
        let positions = Vec::from_iter(self.backlog.assigned()).into_iter().filter_map(|id| {
            let Survey { mut entries, passed_over, failing } = surveys.remove(&id).unwrap_or_default();
            let tally = self.backlog.tally(&id, &entries, &passed_over, &failing);
            entries.extend(passed_over);
            let start = self.continuity.start(&id);
            let (offset, mut progress) = self.backlog.position(&id, entries, fetched.get(&id).copied(), start)?;
            // Otherwise the offset tells all.
            let is_by_key = self.plan.order_by.is_some();
            let tally = tally.filter(|tally| !progress.is_empty() || (is_by_key && tally.stuck > 0));
            progress.extend(tally.map(|tally| tally.to_string()));
            Some((id, Position { offset, progress, checkpoint: self.continuity.checkpoint(&id) }))
        });
        positions.collect()
    }

    fn tick(&mut self) {
        let now = Instant::now();
        // After a discontinuity nothing is fetched, so nothing may be evicted.
        if self.continuity.discontinuity.is_none() {
            self.review_hot_keys(now);
            self.apply_backpressure(now);
        }
        self.skip(now);
        self.handovers.on_tick();
        self.abort_overdue(now);
        if !self.handovers.is_leaving() && !self.probing && self.health.is_probe_due(now) {
            self.probe();
        }
        self.count_dead_letters(now);

        self.check_continuity(now);
        let positions = self.positions();
        // After a discontinuity, only the final commit has the relocated positions.
        if self.continuity.discontinuity.is_none() {
            self.client.store(&positions);
            self.commit_progress(&positions, now);
        }
        if self.plan.redrive.is_some() {
            self.follow_redrive(&positions, now);
        } else {
            self.update_metrics(&positions, now);
        }
        self.publish_state(now);
    }

    /// Commits the progress beyond offsets that stand still. The client commits by itself only those that have grown.
    fn commit_progress(&mut self, positions: &Positions, now: Instant) {
        let (at, before) = &self.last_positions;
        if now < *at + self.plan.commit_interval || self.handovers.is_under_way() || self.assigning.is_some() {
            return;
        }
        let is_due = |(id, position): &(&PartitionId, &Position)| {
            !position.progress.is_empty() && before.get(*id).is_none_or(|before| before != *position)
        };
        self.client.commit_in_background(&positions.iter().filter(is_due).map(|(id, it)| (*id, it.clone())).collect());
        self.last_positions = (now, positions.clone());
        if self.dispatcher.is_empty() {
            self.dispatcher.shrink();
        }
    }

    fn probe(&mut self) {
        let (client, partitions) = (self.client.clone(), Vec::from_iter(self.backlog.assigned()));
        // Without partitions, one topic's metadata shows that the brokers answer.
        let topics = if self.health.is_confirmed() { usize::from(partitions.is_empty()) } else { client.topics.len() };
        self.blocking_calls
            .spawn_blocking(move || BlockingResult::Probed(client.probe(&client.topics[..topics], &partitions)));
        self.probing = true;
    }

    async fn close(self, mut rebalances: mpsc::UnboundedReceiver<Rebalance>) -> Result<(), String> {
        let Self {
            client,
            assigning,
            mut handovers,
            mut blocking_calls,
            fatal,
            context,
            dispatcher,
            continuity,
            gaps,
            ..
        } = self;
        // A discontinuity that no gap explains may recur at once, so it counts as a failure.
        let fatal =
            fatal.or(continuity.discontinuity.filter(|_| gaps.is_empty()).map(|discontinuity| discontinuity.cause));
        drop(dispatcher);
        client.begin_closing();
        let pending = assigning.into_iter().chain(handovers.take_pending());
        let pending = pending.chain(std::iter::from_fn(|| rebalances.try_recv().ok()));
        pending.for_each(|rebalance| _ = client.complete(&rebalance));
        // Dropping the last handle leaves the group. If no broker answers, that continues in the background.
        let left = async {
            _ = spawn_blocking(move || drop((client, context))).await;
            while blocking_calls.join_next().await.is_some() {}
        };
        _ = timeout(CLOSE_TIMEOUT, left).await;
        fatal.map_or(Ok(()), Err)
    }
}
