//! One stay in a Kafka group, from joining to leaving. One task polls, delivers and hands partitions over.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use delivery::Share;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kafka::rdkafka::error::{KafkaError, KafkaResult};
use shared::Process;
use tokio::{
    sync::mpsc,
    task::{JoinSet, spawn_blocking},
    time::{MissedTickBehavior, interval, sleep_until, timeout},
};

use super::{
    ahead::Ahead,
    backlog::{Backlog, PartitionId},
    client::{Client, Offsets, Positions, Rebalance},
    flight::{Base, Fate, Flight, Lane},
    health::Health,
    member::Observed,
    metrics::Metrics,
    orders::Orders,
    pace::Pace,
    plan::Plan,
};
use crate::{api::State, event::Record};

const TICK: Duration = Duration::from_millis(250);
/// How long a partition's next owner waits for requests that are under way.
const DRAIN: Duration = Duration::from_secs(30);
/// For the last commit, and again for leaving the group.
const FAREWELL: Duration = Duration::from_secs(5);
const RECORDS_PER_TURN: usize = 64;

/// The end of a blocking call.
enum Chore {
    Probed(Result<Offsets, String>),
    Inherited(KafkaResult<BTreeMap<PartitionId, Ahead>>),
    Committed(KafkaResult<()>),
}

/// Partitions that are being given up: drained first, then committed.
struct Handover {
    partitions: Vec<PartitionId>,
    abort_at: Instant,
    commit: Commit,
}

#[derive(Clone, Copy, PartialEq)]
enum Commit {
    Due,
    UnderWay,
    /// Due again at the next tick.
    Failed,
    Done,
}

struct Session<'a> {
    plan: Arc<Plan>,
    observed: &'a Observed,
    client: Arc<Client>,
    base: Arc<Base>,
    backlog: Backlog<Record>,
    lanes: BTreeMap<PartitionId, Arc<Lane>>,
    flights: FuturesUnordered<BoxFuture<'static, (Flight, Fate)>>,
    chores: JoinSet<Chore>,
    pace: Pace,
    health: Health,
    probing: bool,
    ends: Offsets,
    /// Waits for the notes of the partitions' last owners.
    assigning: Option<Rebalance>,
    revoking: Option<(Handover, Rebalance)>,
    leaving: Option<Handover>,
    /// When to give up on the last commit.
    leave_by: Option<Instant>,
    fatal: Option<String>,
}

/// Runs until `orders` say stop or need another client. The error is the client's own end.
pub(super) async fn run(
    process: &Process,
    plan: Arc<Plan>,
    share: Share,
    orders: &mut Orders<Plan>,
    observed: &Observed,
) -> Result<(), String> {
    let (client, mut rebalances) = Client::join(&plan)?;
    let base =
        Base { metrics: Metrics::new(&plan.subject), events: process.events().clone(), replies: Default::default() };
    let mut session = Session {
        backlog: Backlog::new(plan.limits, share),
        plan,
        observed,
        client,
        base: Arc::new(base),
        lanes: BTreeMap::new(),
        flights: FuturesUnordered::new(),
        chores: JoinSet::new(),
        pace: Pace::default(),
        health: Health::default(),
        probing: false,
        ends: Offsets::new(),
        assigning: None,
        revoking: None,
        leaving: None,
        leave_by: None,
        fatal: None,
    };
    session.serve(orders, &mut rebalances, process.drain_time().saturating_sub(FAREWELL * 2)).await;
    session.close(rebalances).await
}

impl Session<'_> {
    async fn serve(
        &mut self,
        orders: &mut Orders<Plan>,
        rebalances: &mut mpsc::UnboundedReceiver<Rebalance>,
        at_shutdown: Duration,
    ) {
        let client = self.client.clone();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut turn = pin!(sleep_until(Instant::now().into()));
        while !self.hand_over() {
            let next_turn = self.take_off();
            next_turn.into_iter().for_each(|at| turn.as_mut().reset(at.into()));
            tokio::select! {
                biased;
                Some(rebalance) = rebalances.recv() => self.rebalance(rebalance),
                _ = ticks.tick() => self.tick(),
                plan = orders.next(), if self.leaving.is_none() => {
                    if !plan.is_some_and(|plan| self.follow(plan)) {
                        self.leave(if orders.is_shutdown() { at_shutdown } else { DRAIN });
                    }
                }
                Some(chore) = self.chores.join_next() => match chore {
                    Ok(chore) => self.chore_done(chore),
                    Err(_) => return self.fatal = Some("the Kafka client failed".into()),
                },
                Some(first) = self.flights.next() => self.land_all(first),
                received = client.receive(), if self.backlog.has_room() => self.take_in(received),
                () = &mut turn, if next_turn.is_some() => {}
            }
            // Records that a filter turns away never wait for anything.
            tokio::task::consume_budget().await;
        }
    }

    fn take_in(&mut self, first: KafkaResult<Option<(PartitionId, Record)>>) {
        let (now, mut received) = (Instant::now(), first);
        for taken in 1.. {
            match received {
                Ok(Some((id, record))) => {
                    self.health.on_record();
                    self.backlog.push(id, record.offset, record.weight(), record, now);
                }
                Ok(None) => {}
                Err(error @ KafkaError::MessageConsumptionFatal(_)) => self.fail(&error),
                Err(error) => {
                    let text = self.client.explain(&error);
                    error
                        .rdkafka_error_code()
                        .into_iter()
                        .for_each(|code| self.health.on_error(code, text.clone(), now));
                }
            }
            let more =
                (taken < RECORDS_PER_TURN && self.backlog.has_room()).then(|| self.client.receive().now_or_never());
            let Some(next) = more.flatten() else { return };
            received = next;
        }
    }

    /// Starts every record that may. If only the rate holds one back, tells until when.
    fn take_off(&mut self) -> Option<Instant> {
        while self.backlog.can_start() {
            let now = Instant::now();
            if let Some(Err(due)) = self.plan.max_rate.map(|rate| self.pace.take(rate, now)) {
                return Some(due);
            }
            let started = self.backlog.start(now);
            let low = self.backlog.take_to_resume();
            self.set_paused(&low, false);
            let (ticket, record) = started?;
            let flight = Flight::new(ticket, self.lanes.get(&ticket.partition)?.clone(), record, now);
            self.flights.push(flight.fly(self.plan.clone()).boxed());
        }
        None
    }

    /// Answers come in bursts, and a turn of the loop for each would cost more than landing it.
    fn land_all(&mut self, first: (Flight, Fate)) {
        self.land(first);
        for _ in 1..RECORDS_PER_TURN {
            let Some(Some(next)) = self.flights.next().now_or_never() else { return };
            self.land(next);
        }
    }

    fn land(&mut self, (flight, fate): (Flight, Fate)) {
        match fate {
            Fate::Finished => self.backlog.land(flight.ticket, true),
            Fate::Abandoned => self.backlog.land(flight.ticket, false),
            Fate::Held => {
                self.backlog.hold(flight.ticket);
                self.flights.push(flight.fly(self.plan.clone()).boxed());
            }
        }
    }

    /// Takes on a new plan, unless that needs another client.
    fn follow(&mut self, plan: Arc<Plan>) -> bool {
        let (old, new) = (&self.plan.connection, &plan.connection);
        if plan.subscription != self.plan.subscription
            || plan.limits.ordered != self.plan.limits.ordered
            || (old != new && !self.client.rotate(old, new))
        {
            return false;
        }
        self.lanes.values().for_each(|lane| lane.follow(&plan));
        (self.backlog.limits, self.plan) = (plan.limits, plan);
        self.publish(Instant::now());
        true
    }

    fn rebalance(&mut self, rebalance: Rebalance) {
        let partitions = self.client.partitions(&rebalance);
        tracing::debug!(rebalance.assigns, rebalance.lost, ?partitions, "rebalancing");
        if !rebalance.assigns {
            // The client sends no other before this one is answered, unless it is closing.
            let mut handover = self.drain(partitions, if rebalance.lost { Duration::ZERO } else { DRAIN });
            if rebalance.lost {
                self.health.set_joined(false);
                handover.commit = Commit::Done;
            }
            self.revoking = Some((handover, rebalance));
        } else if partitions.is_empty() {
            self.assign(&rebalance, BTreeMap::new());
        } else {
            let client = self.client.clone();
            self.chores.spawn_blocking(move || Chore::Inherited(client.inherit(&partitions)));
            self.assigning = Some(rebalance);
        }
    }

    fn assign(&mut self, rebalance: &Rebalance, mut inherited: BTreeMap<PartitionId, Ahead>) {
        let partitions = self.client.partitions(rebalance);
        for id in &partitions {
            let lane = Lane::new(self.base.clone(), self.client.topics[id.0].clone(), &self.plan);
            self.lanes.insert(*id, Arc::new(lane));
            self.backlog.assign(*id, inherited.remove(id).unwrap_or_default());
            if self.leaving.is_some() {
                self.backlog.drain(*id);
            }
        }
        if let Err(error) = self.client.complete(rebalance) {
            self.fail(&error);
        }
        // The client remembers a pause from when we last had the partition.
        self.set_paused(&partitions, self.leaving.is_some());
        self.health.set_joined(true);
        self.publish(Instant::now());
    }

    fn drain(&mut self, partitions: Vec<PartitionId>, within: Duration) -> Handover {
        for id in &partitions {
            self.backlog.drain(*id);
            self.lanes.get(id).into_iter().for_each(|lane| lane.stop());
        }
        Handover { partitions, abort_at: Instant::now() + within, commit: Commit::Due }
    }

    fn leave(&mut self, within: Duration) {
        if self.leaving.is_none() {
            let partitions = Vec::from_iter(self.lanes.keys().copied());
            _ = self.client.set_paused(&partitions, true);
            self.leaving = Some(self.drain(partitions, within));
        }
    }

    fn fail(&mut self, error: &KafkaError) {
        self.fatal = Some(self.client.explain(error));
        self.leave(DRAIN);
    }

    fn set_paused(&mut self, partitions: &[PartitionId], paused: bool) {
        if let Err(error) = self.client.set_paused(partitions, paused) {
            self.fail(&error);
        }
    }

    /// Takes the next step of a revocation or else of leaving. Tells whether the session is over.
    fn hand_over(&mut self) -> bool {
        let mut all = self.revoking.iter().map(|(handover, _)| handover).chain(&self.leaving);
        let Some(first) = all.clone().next() else { return false };
        if first.commit == Commit::Failed
            || all.any(|it| it.commit == Commit::UnderWay)
            || !first.partitions.iter().all(|id| self.backlog.is_idle(id))
        {
            return false;
        }
        if first.commit == Commit::Due {
            let (client, positions) = (self.client.clone(), self.positions());
            client.store(&positions);
            self.chores.spawn_blocking(move || Chore::Committed(client.commit(positions)));
            if self.revoking.is_none() {
                self.leave_by.get_or_insert(Instant::now() + FAREWELL);
            }
            self.revoking
                .iter_mut()
                .map(|(it, _)| it)
                .chain(&mut self.leaving)
                .take(1)
                .for_each(|it| it.commit = Commit::UnderWay);
            return false;
        }
        let Some((handover, rebalance)) = self.revoking.take() else { return true };
        for id in &handover.partitions {
            self.backlog.remove(id);
            self.lanes.remove(id);
        }
        if let Err(error) = self.client.complete(&rebalance) {
            self.fail(&error);
        }
        self.hand_over()
    }

    fn chore_done(&mut self, chore: Chore) {
        match chore {
            Chore::Probed(result) => {
                self.probing = false;
                let result = result.map(|ends| self.ends = ends);
                self.health.on_probe(result, Instant::now());
                self.publish(Instant::now());
            }
            Chore::Inherited(result) => {
                if let Err(error) = &result {
                    tracing::warn!(%error, "cannot read the last commits: some records may be delivered again");
                }
                if let Some(rebalance) = self.assigning.take() {
                    self.assign(&rebalance, result.unwrap_or_default());
                }
            }
            Chore::Committed(result) => {
                if let Err(error) = &result {
                    tracing::debug!(%error, "cannot commit");
                }
                if let Some((handover, _)) = self.revoking.as_mut().filter(|(it, _)| it.commit == Commit::UnderWay) {
                    handover.commit = Commit::Done;
                } else if let Some(handover) = self.leaving.as_mut().filter(|_| result.is_ok() || self.fatal.is_some())
                {
                    handover.commit = Commit::Done;
                } else if let Some(handover) = &mut self.leaving {
                    // The group refuses commits while others join or leave, which is soon over.
                    handover.commit = Commit::Failed;
                }
            }
        }
    }

    fn positions(&self) -> Positions {
        let fetched = self.client.fetched();
        let positions = self.lanes.keys().filter_map(|id| {
            let position = self.backlog.position(id, fetched.get(id).copied())?;
            Some((*id, (position, self.backlog.note(id, position))))
        });
        positions.collect()
    }

    fn tick(&mut self) {
        let now = Instant::now();
        let relief = self.backlog.relieve(now);
        self.set_paused(&relief.pause, true);
        if let Err(error) = self.client.rewind(&relief.rewind) {
            self.fail(&error);
        }
        self.base.metrics.refetched.inc_by(relief.let_go as u64);
        for handover in self.revoking.iter().map(|(it, _)| it).chain(&self.leaving).filter(|it| now >= it.abort_at) {
            handover.partitions.iter().filter_map(|id| self.lanes.get(id)).for_each(|lane| lane.abort());
        }
        match &mut self.leaving {
            Some(leaving) if self.leave_by.is_some_and(|by| now >= by) && leaving.commit != Commit::Done => {
                tracing::warn!("left the group without a last commit: some records will be delivered again");
                leaving.commit = Commit::Done;
            }
            Some(leaving) if leaving.commit == Commit::Failed => leaving.commit = Commit::Due,
            None if !self.probing && self.health.is_probe_due(now) => self.probe(),
            _ => {}
        }

        let (positions, metrics) = (self.positions(), &self.base.metrics);
        self.client.store(&positions);
        let lag = positions.iter().filter_map(|(id, (position, _))| Some((self.ends.get(id)? - position).max(0)));
        metrics.lag.set(lag.sum::<i64>() as f64);
        metrics.oldest.set(self.backlog.oldest().map_or(0.0, |since| (now - since).as_secs_f64()));
        metrics.in_flight.set(self.backlog.in_flight() as f64);
        metrics.waiting.set(self.backlog.waiting() as f64);
        metrics.buffered.set(self.backlog.bytes() as f64);
        self.publish(now);
    }

    fn probe(&mut self) {
        let (client, partitions) = (self.client.clone(), Vec::from_iter(self.lanes.keys().copied()));
        // Without partitions, one topic's metadata shows that the brokers answer.
        let topics = if self.health.is_sure() { usize::from(partitions.is_empty()) } else { client.topics.len() };
        self.chores.spawn_blocking(move || Chore::Probed(client.probe(&client.topics[..topics], &partitions)));
        self.probing = true;
    }

    fn publish(&self, now: Instant) {
        let state = match self.health.state(now) {
            State::Member => self.stall(now).map_or(State::Member, State::Stalled),
            other => other,
        };
        if self.observed.set(self.plan.generation, &state) {
            match &state {
                State::Member => tracing::info!("in the group"),
                State::Failing(_) => tracing::warn!("cannot consume: the Consumer's status has the details"),
                State::Stalled(cause) => {
                    _ = self.base.events.warning(&self.plan.subject.0, &self.plan.subject.1, "Stalled", cause)
                }
                State::Joining | State::Stopped => {}
            }
        }
    }

    fn stall(&self, now: Instant) -> Option<String> {
        let (id, record) =
            self.backlog.worst().filter(|(_, it)| it.held || now >= it.since + self.plan.stalled_after)?;
        let lane = self.lanes.get(&id)?;
        let cause = lane.trouble(record.offset).unwrap_or_else(|| "the sink has not answered".to_owned());
        Some(format!("partition {} of {} is stuck at offset {}: {cause}", id.1, lane.topic, record.offset))
    }

    async fn close(self, mut rebalances: mpsc::UnboundedReceiver<Rebalance>) -> Result<(), String> {
        let Self { client, assigning, revoking, mut chores, fatal, base, .. } = self;
        client.begin_closing();
        let unanswered = assigning.into_iter().chain(revoking.map(|(_, it)| it));
        let unanswered = unanswered.chain(std::iter::from_fn(|| rebalances.try_recv().ok()));
        unanswered.for_each(|rebalance| _ = client.complete(&rebalance));
        // The last handle leaves the group. If no broker answers, that goes on in the background.
        let left = async {
            _ = spawn_blocking(move || drop((client, base))).await;
            while chores.join_next().await.is_some() {}
        };
        _ = timeout(FAREWELL, left).await;
        fatal.map_or(Ok(()), Err)
    }
}
