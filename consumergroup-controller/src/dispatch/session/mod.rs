//! One stay in a Kafka group, from joining to leaving. One task polls, delivers and hands partitions over.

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
    backlog::{Backlog, PartitionId},
    checkpoint::Position,
    client::{Client, Offsets, Positions, Probe, Rebalance, Start},
    continuity::Continuity,
    flight::{Base, Fate, Flight, Lane},
    handover::{FAREWELL, Handovers, Step},
    health::Health,
    member::Observed,
    metrics::Metrics,
    orders::Orders,
    pace::Pace,
    plan::Plan,
};
use crate::{
    api::{REPLAY_ID, REPLAY_TO, State},
    event::Record,
};

const TICK: Duration = Duration::from_millis(250);
/// How long a partition's next owner waits for requests that are under way.
const DRAIN: Duration = Duration::from_secs(30);
const RECORDS_PER_TURN: usize = 64;

/// The end of a blocking call.
enum Chore {
    Probed(Probe),
    Inherited(KafkaResult<BTreeMap<PartitionId, Start>>),
    /// What to commit after a break, and the gaps that this passes.
    Relocated(Positions, KafkaResult<Vec<Gap>>),
    Committed(KafkaResult<()>),
    Searched(Result<Option<(PartitionId, Range<i64>)>, String>),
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
    continuity: Continuity,
    /// Those that explain its break.
    gaps: Vec<Gap>,
    probing: bool,
    /// Of the partitions, at the last probe.
    ends: Offsets,
    /// Waits for the notes of the partitions' last owners.
    assigning: Option<Rebalance>,
    handovers: Handovers<Rebalance>,
    fatal: Option<String>,
}

/// Runs until `orders` say stop or need another client. The error is the client's own end.
pub(super) async fn run(
    process: &Process,
    plan: Arc<Plan>,
    share: Reservation,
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
        continuity: Continuity::default(),
        gaps: Vec::new(),
        probing: false,
        ends: Offsets::new(),
        assigning: None,
        handovers: Handovers::new(),
        fatal: None,
    };
    let drain_at_shutdown = process.drain_time().saturating_sub(FAREWELL * 2);
    session.serve(orders, &mut rebalances, drain_at_shutdown).await;
    session.close(rebalances).await
}

impl Session<'_> {
    async fn serve(
        &mut self,
        orders: &mut Orders<Plan>,
        rebalances: &mut mpsc::UnboundedReceiver<Rebalance>,
        drain_at_shutdown: Duration,
    ) {
        let client = self.client.clone();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut turn = pin!(sleep_until(Instant::now().into()));
        while !self.hand_over() {
            let next_turn = self.take_off();
            if let Some(at) = next_turn {
                turn.as_mut().reset(at.into());
            }
            tokio::select! {
                biased;
                Some(rebalance) = rebalances.recv() => self.rebalance(rebalance),
                _ = ticks.tick() => self.tick(),
                plan = orders.next(), if !self.handovers.is_leaving() => {
                    if !plan.is_some_and(|plan| self.follow(plan)) {
                        self.leave(if orders.is_shutdown() { drain_at_shutdown } else { DRAIN });
                    }
                }
                Some(chore) = self.chores.join_next() => match chore {
                    Ok(chore) => self.chore_done(chore),
                    Err(_) => {
                        self.fatal = Some("the Kafka client failed".into());
                        return;
                    }
                },
                Some(first) = self.flights.next() => self.land_all(first),
                received = client.receive(), if self.wants_records() => self.take_in(received),
                () = &mut turn, if next_turn.is_some() => {}
            }
            // Records that a filter turns away never wait for anything.
            tokio::task::consume_budget().await;
        }
    }

    fn wants_records(&self) -> bool {
        self.backlog.has_room() && !self.continuity.is_searching
    }

    fn take_in(&mut self, first: KafkaResult<Option<(PartitionId, Record)>>) {
        let (now, mut received) = (Instant::now(), first);
        for taken in 1.. {
            match received {
                Ok(Some((id, record))) => {
                    self.health.on_record();
                    if self.follows_on(id, &record) {
                        self.backlog.push(id, record.offset, record.weight(), record, now);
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
            if taken == RECORDS_PER_TURN || !self.wants_records() {
                return;
            }
            let Some(next) = self.client.receive().now_or_never() else { return };
            received = next;
        }
    }

    /// Starts every record that may. If only the rate holds one back, tells until when.
    fn take_off(&mut self) -> Option<Instant> {
        let now = self.backlog.can_start().then(Instant::now)?;
        while self.backlog.can_start() {
            if let Some(Err(due)) = self.plan.max_rate.map(|rate| self.pace.take(rate, now)) {
                return Some(due);
            }
            let started = self.backlog.start(now);
            let mut low = self.backlog.take_to_resume();
            low.retain(|id| self.continuity.broken.is_none() && !self.continuity.is_damaged(id));
            self.check(self.client.resume(&low));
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
            Fate::Finished => self.backlog.finish(flight.ticket),
            Fate::Abandoned => self.backlog.abandon(flight.ticket),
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
        self.backlog.limits = plan.limits;
        self.plan = plan;
        self.publish(Instant::now());
        true
    }

    fn rebalance(&mut self, rebalance: Rebalance) {
        let partitions = self.client.partitions(&rebalance);
        tracing::debug!(rebalance.assigns, rebalance.lost, ?partitions, "rebalancing");
        // The positions of a break hold only for the partitions as they were assigned then.
        if self.continuity.broken.is_some() {
            self.leave(DRAIN);
        }
        if !rebalance.assigns {
            self.drain(&partitions);
            if rebalance.lost {
                self.health.set_joined(false);
                self.handovers.lose(partitions, Instant::now(), rebalance);
            } else {
                self.handovers.revoke(partitions, Instant::now() + DRAIN, rebalance);
            }
        } else if partitions.is_empty() {
            self.assign(rebalance, BTreeMap::new());
        } else {
            let (client, plan) = (self.client.clone(), self.plan.clone());
            self.chores.spawn_blocking(move || Chore::Inherited(client.inherit(&plan, &partitions)));
            self.assigning = Some(rebalance);
        }
    }

    /// A partition that is not among `starts` begins at its commit, which the client looks up.
    fn assign(&mut self, mut rebalance: Rebalance, mut starts: BTreeMap<PartitionId, Start>) {
        let partitions = self.client.partitions(&rebalance);
        for id in &partitions {
            let (topic, start) = (&self.client.topics[id.0], starts.remove(id));
            if let Some(Start { offset, .. }) = start {
                rebalance.start_at(topic, id.1, offset.map_or(Offset::Beginning, Offset::Offset));
            }
            let Start { offset, ahead, checkpoint, gap } = start.unwrap_or_default();
            self.report(gap.as_slice());
            self.lanes.insert(*id, Arc::new(Lane::new(self.base.clone(), topic.clone(), &self.plan)));
            self.backlog.assign(*id, ahead);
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
        self.publish(Instant::now());
    }

    fn drain(&mut self, partitions: &[PartitionId]) {
        for id in partitions {
            self.backlog.drain(*id);
            if let Some(lane) = self.lanes.get(id) {
                lane.stop();
            }
        }
    }

    fn leave(&mut self, within: Duration) {
        if !self.handovers.is_leaving() {
            let partitions = Vec::from_iter(self.lanes.keys().copied());
            _ = self.client.pause(&partitions);
            self.drain(&partitions);
            self.handovers.leave(partitions, Instant::now() + within);
        }
    }

    fn fail(&mut self, error: &KafkaError) {
        self.fatal = Some(self.client.explain(error));
        self.leave(DRAIN);
    }

    /// The client cannot go on after one of its local calls has failed.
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
                    let broken = self.continuity.broken.clone();
                    self.chores.spawn_blocking(move || match broken {
                        Some(seen) => {
                            let gaps = client.relocate(&plan, &mut positions, &seen);
                            Chore::Relocated(positions, gaps)
                        }
                        None => Chore::Committed(client.commit(positions)),
                    });
                }
                Step::Release(partitions, rebalance) => {
                    for id in &partitions {
                        self.backlog.remove(id);
                        self.lanes.remove(id);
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

    fn chore_done(&mut self, chore: Chore) {
        match chore {
            Chore::Probed((ends, result)) => {
                self.probing = false;
                // A partition that does not answer keeps its last end, and so its part in the lag.
                self.ends.extend(ends);
                self.health.on_probe(result, Instant::now());
                self.publish(Instant::now());
            }
            Chore::Inherited(result) => {
                if let Err(error) = &result {
                    tracing::warn!(%error, "cannot read the last commits: some records may be delivered again");
                }
                if let Some(rebalance) = self.assigning.take() {
                    self.assign(rebalance, result.unwrap_or_default());
                }
            }
            Chore::Relocated(positions, result) => {
                // The positions are stored, and so may move, also if their commit fails.
                let relocated = result.map(|gaps| self.on_relocated(gaps));
                // What is finished counts, also if the rest has to be relocated by the next session.
                let client = self.client.clone();
                self.chores.spawn_blocking(move || Chore::Committed(client.commit(positions).and(relocated)));
            }
            Chore::Committed(result) => {
                if let Err(error) = &result {
                    tracing::debug!(%error, "cannot commit");
                }
                let worth_repeating = result.is_err() && self.fatal.is_none();
                self.handovers.on_commit(worth_repeating);
            }
            Chore::Searched(result) => self.on_searched(result),
        }
    }

    fn positions(&self) -> Positions {
        let fetched = self.fetched();
        let positions = self.lanes.keys().filter_map(|id| {
            let offset = self.backlog.position(id, fetched.get(id).copied()).or(self.continuity.start(id))?;
            let (note, checkpoint) = (self.backlog.note(id, offset), self.continuity.checkpoint(id));
            Some((*id, Position { offset, note, checkpoint }))
        });
        positions.collect()
    }

    fn tick(&mut self) {
        let now = Instant::now();
        // After a break nothing is fetched, so nothing may be let go.
        if self.continuity.broken.is_none() {
            let relief = self.backlog.relieve(now);
            self.check(self.client.pause(&relief.pause));
            self.check(self.client.rewind(&relief.rewind));
            self.base.metrics.refetched.inc_by(relief.let_go as u64);
        }

        self.handovers.on_tick();
        self.abort_overdue(now);
        if !self.handovers.is_leaving() && !self.probing && self.health.is_probe_due(now) {
            self.probe();
        }

        self.check_continuity(now);
        let positions = self.positions();
        // After a break, only the commit knows the positions.
        if self.continuity.broken.is_none() {
            self.client.store(&positions);
        }
        self.measure(&positions, now);
        self.publish(now);
    }

    fn abort_overdue(&mut self, now: Instant) {
        let overdue = Vec::from_iter(self.handovers.overdue(now).filter_map(|id| self.lanes.get(id)));
        if !overdue.is_empty() {
            overdue.iter().for_each(|lane| lane.abort());
            // A new set polls them all.
            self.flights = std::mem::take(&mut self.flights).into_iter().collect();
        }
    }

    fn measure(&self, positions: &Positions, now: Instant) {
        let metrics = &self.base.metrics;
        let lag = positions.iter().filter_map(|(id, position)| Some((self.ends.get(id)? - position.offset).max(0)));
        metrics.lag.set(lag.sum::<i64>() as f64);
        metrics.oldest.set(self.backlog.oldest().map_or(0.0, |since| (now - since).as_secs_f64()));
        metrics.in_flight.set(self.backlog.in_flight() as f64);
        metrics.waiting.set(self.backlog.waiting() as f64);
        metrics.buffered.set(self.backlog.bytes() as f64);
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
                    let (kind, subject) = &self.plan.subject;
                    self.base.events.warning(kind, subject, "Stalled", cause);
                }
                State::Joining | State::Stopped => {}
            }
        }
    }

    fn stall(&self, now: Instant) -> Option<String> {
        let stuck = self.backlog.worst().filter(|(_, it)| it.held || now >= it.since + self.plan.stalled_after);
        let (id, offsets, cause) = match stuck {
            Some((id, record)) => {
                let cause = self.lanes.get(&id)?.trouble(record.offset);
                (id, record.offset..record.offset + 1, cause.unwrap_or_else(|| "the sink has not answered".to_owned()))
            }
            None => {
                let (id, offsets) = self.continuity.first_damage()?;
                let cause = format!("the checksum of offsets {} to {} does not match", offsets.start, offsets.end - 1);
                (id, offsets, cause)
            }
        };
        let (topic, partition) = (&self.client.topics[id.0], id.1);
        let remedy = match self.backlog.is_finished_before(&id, offsets.start) {
            true => {
                format!("to pass over that, set {REPLAY_TO}={topic}:{partition}={} and a new {REPLAY_ID}", offsets.end)
            }
            false => "a replay past it would also skip earlier records, which are still being tried".to_owned(),
        };
        Some(format!("partition {partition} of {topic} is stuck at offset {}: {cause}; {remedy}", offsets.start))
    }

    async fn close(self, mut rebalances: mpsc::UnboundedReceiver<Rebalance>) -> Result<(), String> {
        let Self { client, assigning, mut handovers, mut chores, fatal, base, lanes, continuity, gaps, .. } = self;
        // A break that no gap explains may come again at once.
        let fatal = fatal.or(continuity.broken.filter(|_| gaps.is_empty()).map(|seen| seen.cause));
        client.begin_closing();
        let unanswered = assigning.into_iter().chain(handovers.take_unanswered());
        let unanswered = unanswered.chain(std::iter::from_fn(|| rebalances.try_recv().ok()));
        unanswered.for_each(|rebalance| _ = client.complete(&rebalance));
        // The last handle leaves the group. If no broker answers, that goes on in the background.
        let left = async {
            _ = spawn_blocking(move || drop((client, base, lanes))).await;
            while chores.join_next().await.is_some() {}
        };
        _ = timeout(FAREWELL, left).await;
        fatal.map_or(Ok(()), Err)
    }
}
