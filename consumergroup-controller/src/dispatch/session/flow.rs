//! The way of a record through a session: from the client into the dispatcher, and out again.

use std::time::{Duration, Instant};

use delivery::{Arrival, Exit, OrderKey};
use futures::FutureExt;
use kafka::rdkafka::error::{KafkaError, KafkaResult};

use super::Session;
use crate::{
    dispatch::{
        backlog::{Demand, Entry, Removal},
        dead_letter::Origin,
        deliver::Delivery,
        metrics::Finished,
        partition::PartitionId,
        progress::Digest,
    },
    event::Record,
};

/// The most records that are taken from a client at once, unless a batch needs more.
pub(super) const RECORDS_AT_ONCE: usize = 64;
/// How long a first attempt may go unanswered before `weir.dev/skip` applies to its record.
const SKIP_AFTER: Duration = Duration::from_secs(1);

/// What is to become of a record that has been read.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one, and a box would cost an allocation")]
pub(super) enum Admission {
    Queue(Delivery, Option<OrderKey>),
    Filtered,
    /// An earlier owner has finished it, or it is another object's dead letter.
    Ignored,
}

impl Session<'_> {
    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.dispatcher.jobs().map(|queued| &queued.job.entry)
    }

    fn demand(&self) -> Demand {
        let dispatcher = &self.dispatcher;
        Demand { ready: dispatcher.ready(), in_flight: dispatcher.in_flight(), is_in_outage: dispatcher.is_in_outage() }
    }

    pub(super) fn wants_records(&self) -> bool {
        self.backlog.has_capacity(self.demand()) && !self.continuity.is_searching
    }

    /// Takes `first`, and the records that the client has at hand.
    pub(super) fn receive(&mut self, first: KafkaResult<Option<(PartitionId, Record)>>) {
        let (now, mut received) = (Instant::now(), first);
        let most = RECORDS_AT_ONCE.max(2 * self.backlog.limits.batch);
        for taken in 1.. {
            match received {
                Ok(Some((id, record))) => self.on_record(id, record, now),
                Ok(None) => {}
                Err(error @ KafkaError::MessageConsumptionFatal(_)) => self.fail(&error),
                Err(error) if self.recovers_from(&error) => {}
                Err(error) => {
                    if let Some(code) = error.rdkafka_error_code() {
                        self.health.on_error(code, self.client.explain(&error), now);
                    }
                }
            }
            if taken == most || !self.wants_records() {
                return;
            }
            let Some(next) = self.client.receive().now_or_never() else { return };
            received = next;
        }
    }

    fn top_up(&mut self) {
        if self.wants_records()
            && let Some(first) = self.client.receive().now_or_never()
        {
            self.receive(first);
        }
    }

    fn on_record(&mut self, id: PartitionId, record: Record, now: Instant) {
        self.health.on_record();
        if !self.continues_log(id, &record) || !self.backlog.take(id, record.offset) {
            return;
        }
        match self.admit(id, record, now) {
            Admission::Queue(delivery, key) => {
                if self.plan.order_by.is_some() && key.is_none() {
                    self.context.metrics.unkeyed.inc();
                }
                if !key.is_some_and(|key| self.passes_over(key, &delivery.entry)) {
                    self.queue(delivery, key);
                }
            }
            Admission::Filtered => self.context.metrics.count(Finished::Filtered),
            Admission::Ignored => {}
        }
    }

    pub(super) fn admit(&self, id: PartitionId, mut record: Record, now: Instant) -> Admission {
        let (plan, offset, bytes) = (&self.plan, record.offset, record.memory_size());
        let origin = match plan.redrive.as_ref().map(|_| Origin::restore(&mut record, &plan.owner)) {
            Some(None) => return Admission::Ignored,
            origin => origin.flatten().map(Box::new),
        };
        let entry = Entry { partition: id, offset, key: None, bytes, fetched: now, started: None };
        let mut delivery = Delivery::new(entry, record, origin);
        let event = (!plan.filter.is_empty()).then(|| delivery.to_event(plan));
        let passes = event.as_ref().is_none_or(|event| plan.filter.passes(event));
        if !passes && plan.redrive.is_none() {
            return Admission::Filtered;
        }
        delivery.is_left_out = !passes;
        if let Some(order_by) = &plan.order_by {
            let key = order_by.key(&delivery.record.key, || event.unwrap_or_else(|| delivery.to_event(plan)));
            delivery.entry.key = key.map(|key| Digest::of(&key));
        }
        if self.backlog.is_inherited(&delivery.entry) {
            return Admission::Ignored;
        }
        let key = self.backlog.order_key(&id, delivery.entry.key);
        Admission::Queue(delivery, key)
    }

    pub(super) fn queue(&mut self, delivery: Delivery, key: Option<OrderKey>) {
        self.backlog.add(&delivery.entry);
        self.dead_letters.has_left_out |= delivery.is_left_out;
        // Dead letters that all fail again must not look like an outage, or their redrive would never end.
        let has_failed = delivery.origin.is_some();
        self.dispatcher.push(Arrival { key, bytes: delivery.entry.bytes, has_failed }, delivery);
    }

    /// Accounts for the records that have left, and starts every call that may start.
    pub(super) fn dispatch(&mut self) {
        self.collect_exits();
        let mut low = self.backlog.resume(self.demand());
        low.retain(|id| self.continuity.discontinuity.is_none() && !self.continuity.is_corrupt(id));
        self.check(self.client.resume(&low));
        // librdkafka's thread for a broker notices a resume within a second, or at once if it has a request to send.
        if !low.is_empty() && !self.probing {
            self.probe();
        }
        // Answers come before records in the loop, and with many calls under way there always are some.
        if self.plan.order_by.is_some() {
            self.top_up();
            self.reread_at_hand();
        }
        self.dispatcher.context.now = Instant::now();
        while self.backlog.may_start(self.dispatcher.in_flight()) {
            // A batch takes what is there, so give it what the client has.
            if self.plan.settings.batch_size.is_some_and(|size| self.dispatcher.ready() < size) {
                self.top_up();
            }
            if std::mem::take(&mut self.dead_letters.has_left_out) {
                self.dispatcher.set_aside(false, |job| job.is_left_out && !job.is_set_aside);
            }
            if !self.dispatcher.start() {
                break;
            }
            self.dispatcher.context.started.get_mut().drain(..).for_each(|entry| self.backlog.start(&entry));
        }
    }

    pub(super) fn collect_exits(&mut self) {
        let mut now = None;
        while let Some((Delivery { entry, finished, .. }, exit)) = self.dispatcher.next_exit() {
            if exit == Exit::Withdrawn {
                self.backlog.remove(&entry, Removal::Abandoned);
                continue;
            }
            self.backlog.remove(&entry, Removal::Finished);
            if let (Some(finished), Some(started)) = (finished, entry.started) {
                self.context.metrics.count(finished);
                let duration = *now.get_or_insert_with(Instant::now) - started;
                self.context.metrics.duration.observe(duration.as_secs_f64());
            }
            if !self.passed_over.is_empty()
                && let Some(key) = self.backlog.order_key(&entry.partition, entry.key)
            {
                self.check_low(key);
            }
        }
    }

    /// Pauses the partitions that keep the buffer full. If the paused ones hold too much, evicts the fullest.
    pub(super) fn apply_backpressure(&mut self, now: Instant) {
        let demand = self.demand();
        let pause = self.backlog.pause(self.dispatcher.jobs().map(|queued| &queued.job.entry), demand, now);
        self.check(self.client.pause(&pause));
        let mut rewind = Vec::new();
        for (id, mut from) in self.backlog.eviction_candidates() {
            if !self.backlog.must_evict() {
                break;
            }
            // A dead letter that is being written again has had no attempt, and is under way all the same.
            let left_out = self.dispatcher.jobs().filter(|it| it.job.is_left_out && it.job.entry.partition == id);
            from = left_out.map(|it| it.job.entry.offset + 1).fold(from, i64::max);
            let evicted = self.dispatcher.withdraw(|job| job.entry.partition == id && job.entry.offset >= from);
            evicted.iter().for_each(|job| self.backlog.remove(&job.entry, Removal::Evicted));
            self.context.metrics.refetched.inc_by(evicted.len() as u64);
            if let Some(first) = evicted.iter().map(|job| job.entry.offset).min() {
                self.backlog.rewind(id, first);
                self.passed_over.rewind(id, first);
                rewind.push((id, first));
            }
        }
        self.check(self.client.rewind(&rewind));
    }

    /// Sets aside the records that `weir.dev/skip` names, once they have failed or gone unanswered. So an annotation
    /// that is left in place skips nothing that the sink would take, as after a replay.
    pub(super) fn skip(&mut self, now: Instant) {
        let skip = &self.plan.skip;
        let is_chosen = |job: &Delivery| {
            skip.contains(&(job.entry.partition, job.entry.offset))
                && !job.is_set_aside
                && job.entry.started.is_some_and(|at| now >= at + SKIP_AFTER || job.last_failure().is_some())
        };
        if !skip.is_empty() && self.dispatcher.jobs().any(|queued| is_chosen(&queued.job)) {
            self.dispatcher.set_aside(true, is_chosen);
        }
    }
}
