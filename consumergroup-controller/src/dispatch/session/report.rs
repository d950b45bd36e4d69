//! What a session shows of itself: its gauges, and its state with the record that is stuck.

use std::time::Instant;

use delivery::{dead_letter::SKIP, shown_key};

use super::Session;
use crate::{
    api::{ON_OUTAGE, REPLAY_ID, REPLAY_TO, State},
    dispatch::{client::Positions, deliver::Delivery},
};

impl Session<'_> {
    pub(super) fn update_metrics(&self, positions: &Positions, now: Instant) {
        let metrics = &self.context.metrics;
        let lag = positions.iter().filter_map(|(id, position)| Some((self.ends.get(id)? - position.offset).max(0)));
        metrics.lag.set(lag.sum::<i64>() as f64);
        let oldest = self.entries().map(|entry| entry.started.unwrap_or(entry.fetched)).min();
        metrics.oldest.set(oldest.map_or(0.0, |since| (now - since).as_secs_f64()));
        metrics.in_flight.set(self.backlog.started() as f64);
        metrics.waiting.set(self.backlog.waiting() as f64);
        metrics.buffered.set(self.backlog.bytes() as f64);
        metrics.outage.set(self.dispatcher.outage().map_or(0.0, |_| 1.0));
        metrics.limit.set(self.dispatcher.limit() as f64);
        metrics.passed_over.set(self.passed_over.len() as f64);
    }

    pub(super) fn publish_state(&self, now: Instant) {
        let state = match self.health.state(now) {
            State::Member => match self.outage_message() {
                Some(message) => State::SinkUnavailable(message),
                None => self.stall_message(now).map_or(State::Member, State::Stalled),
            },
            other => other,
        };
        if self.status.set(self.plan.generation, &state) {
            let (kind, subject) = &self.plan.subject;
            match &state {
                State::Member => tracing::info!("in the group"),
                State::Failing(_) => tracing::warn!("cannot consume: the Consumer's status has the details"),
                State::Stalled(cause) => _ = self.context.events.warning(kind, subject, "Stalled", cause),
                State::SinkUnavailable(cause) => {
                    _ = self.context.events.warning(kind, subject, "SinkUnavailable", cause)
                }
                State::Joining | State::Stopped | State::InvalidSinkSecret(_) => {}
            }
        }
    }

    fn outage_message(&self) -> Option<String> {
        let cause = self.dispatcher.outage()?.with_answer();
        // A few bad records look the same. The oldest stays the oldest, so the text does not change with each probe.
        let jobs = self.dispatcher.jobs().map(|queued| &queued.job);
        let oldest = jobs
            .filter(|job| job.entry.started.is_some() && !job.is_set_aside)
            .min_by_key(|job| (job.entry.started, job.entry.partition, job.entry.offset));
        let oldest = oldest.map(|job| {
            format!(
                "; to set aside the oldest record, of {}, annotate with {}",
                self.place(job),
                self.skip_annotation(job)
            )
        });
        Some(format!(
            "the sink fails for every record: {cause}; records wait, and none spends its retries or is dead-lettered; \
             to count these failures against them, annotate with {ON_OUTAGE}=fail{}",
            oldest.unwrap_or_default()
        ))
    }

    pub(super) fn stall_message(&self, now: Instant) -> Option<String> {
        self.stuck_record(now).or_else(|| self.corrupt_batch())
    }

    /// Describes a record that is held or else, if it has taken too long, the one that started first.
    fn stuck_record(&self, now: Instant) -> Option<String> {
        let jobs = self.dispatcher.jobs().map(|queued| &queued.job);
        let job = jobs
            .filter(|job| job.holds > 0 || job.entry.started.is_some_and(|at| now >= at + self.plan.stalled_after))
            .min_by_key(|job| (job.holds == 0, job.entry.started, job.entry.partition, job.entry.offset))?;
        let cause = job.last_failure().unwrap_or_else(|| "the sink has not answered".to_owned());
        let (place, offset, skip) = (self.place(job), job.entry.offset, self.skip_annotation(job));
        Some(format!(
            "{place} is stuck at offset {offset}: {cause}; it goes on when that is repaired; to set the record aside \
             instead, annotate with {skip}"
        ))
    }

    /// Names a record's partition and, in key order, its key.
    fn place(&self, job: &Delivery) -> String {
        let key = self.plan.order_by.as_ref().and_then(|by| by.key(&job.record.key, || job.to_event(&self.plan)));
        let key = key.map(|key| format!("key {} in ", shown_key(&key))).unwrap_or_default();
        let (topic, partition) = job.entry.partition;
        format!("{key}partition {partition} of {}", self.client.topics[topic])
    }

    fn skip_annotation(&self, job: &Delivery) -> String {
        let (topic, partition) = job.entry.partition;
        format!("{SKIP}={}:{partition}={}", self.client.topics[topic], job.entry.offset)
    }

    fn corrupt_batch(&self) -> Option<String> {
        let (id, offsets) = self.continuity.first_corrupt_batch()?;
        let (topic, partition) = (&self.client.topics[id.0], id.1);
        let is_finished = self.backlog.is_idle(&id) && self.passed_over.unfinished().all(|(other, _)| other != id);
        let remedy = match is_finished {
            true => format!(
                "it goes on when that is repaired; to skip it instead, annotate with \
                 {REPLAY_TO}={topic}:{partition}={} and a new {REPLAY_ID}",
                offsets.end
            ),
            false => "a replay past it would also skip earlier records, which are still being tried".to_owned(),
        };
        let (first, last) = (offsets.start, offsets.end - 1);
        Some(format!(
            "partition {partition} of {topic} is stuck at offset {first}: the checksum of offsets {first} to {last} \
             does not match; {remedy}"
        ))
    }
}
