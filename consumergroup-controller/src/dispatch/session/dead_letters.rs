//! What a session reports about the dead-letter topic: how many records wait there, and how far a redrive has come.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use super::{BlockingResult, DRAIN_TIMEOUT, Session};
use crate::{
    api::{DeadLetterReport, RedriveReport},
    dispatch::client::Positions,
};

const COUNT_INTERVAL: Duration = Duration::from_secs(5);
/// The least time between reports of numbers that keep changing, as each costs a write to four objects.
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct DeadLetterReports {
    is_counting: bool,
    counted: Option<Instant>,
    /// When a number above zero was last reported.
    reported: Option<Instant>,
    is_redriven: bool,
    /// Whether dead letters that the redrive's filter leaves out are queued, and not yet set aside.
    pub(super) has_left_out: bool,
}

impl DeadLetterReports {
    pub(super) fn count_at_once(&mut self) {
        (self.counted, self.reported) = (None, None);
    }

    fn is_report_due(&self, now: Instant) -> bool {
        self.reported.is_none_or(|at| now >= at + REPORT_INTERVAL)
    }
}

impl Session<'_> {
    pub(super) fn count_dead_letters(&mut self, now: Instant) {
        let Some(topic) = self.plan.dead_letter_topic.as_ref().filter(|_| self.plan.redriven.is_some()) else {
            if self.status.set_dead_letters(None) {
                self.context.metrics.dead_letters.set(0.0);
            }
            return;
        };
        let reports = &mut self.dead_letters;
        if !reports.is_counting && reports.counted.is_none_or(|at| now >= at + COUNT_INTERVAL) {
            (reports.is_counting, reports.counted) = (true, Some(now));
            let (client, topic) = (self.client.clone(), topic.clone());
            self.blocking_calls.spawn_blocking(move || {
                let offsets = client.watermarks(&topic);
                BlockingResult::DeadLetterTopic(topic, offsets)
            });
        }
    }

    pub(super) fn on_dead_letter_topic(&mut self, topic: String, offsets: Result<BTreeMap<i32, Range<i64>>, String>) {
        let now = Instant::now();
        self.dead_letters.is_counting = false;
        let Some(redriven) = &self.plan.redriven else { return };
        let waiting = |(partition, held): (&i32, &Range<i64>)| {
            // An offset beyond the end is one of an earlier topic of this name.
            let first =
                redriven.get(partition).filter(|at| **at <= held.end).map_or(held.start, |at| held.start.max(*at));
            u64::try_from(held.end - first).unwrap_or(0)
        };
        let report = match offsets {
            Ok(offsets) => DeadLetterReport { topic, records: offsets.iter().map(waiting).sum(), problem: None },
            Err(problem) => DeadLetterReport { topic, records: 0, problem: Some(problem) },
        };
        let records = report.records;
        if report.problem.is_none() {
            self.context.metrics.dead_letters.set(records as f64);
        }
        if (records == 0 || self.dead_letters.is_report_due(now)) && self.status.set_dead_letters(Some(report)) {
            self.dead_letters.reported = (records > 0).then_some(now);
        }
    }

    /// Reports how many records of the redrive remain, and leaves the group when none does.
    pub(super) fn follow_redrive(&mut self, positions: &Positions, now: Instant) {
        let Some(redrive) = self.plan.redrive.as_ref().filter(|_| !self.handovers.is_leaving()) else { return };
        let remaining = redrive.until.iter().filter(|(_, until)| **until > 0).map(|(partition, until)| {
            let id = (0, *partition);
            // The log may have become shorter.
            let until = self.ends.get(&id).map_or(*until, |end| *end.min(until));
            Some(u64::try_from(until - positions.get(&id)?.offset).unwrap_or(0))
        });
        match remaining.sum() {
            Some(0) if self.continuity.discontinuity.is_none() => {
                self.dead_letters.is_redriven = true;
                self.leave(DRAIN_TIMEOUT);
            }
            Some(remaining) if self.dead_letters.is_report_due(now) => {
                self.dead_letters.reported = Some(now);
                let report = RedriveReport { id: redrive.id.clone(), remaining: Some(remaining), ..Default::default() };
                self.status.set_redrive(report);
            }
            Some(_) | None => {}
        }
    }

    /// Called after the last commit, so that no later redrive begins before it.
    pub(super) fn report_end_of_redrive(&self) {
        if let Some(redrive) = self.plan.redrive.as_ref().filter(|_| self.dead_letters.is_redriven) {
            self.status.set_redrive(RedriveReport { id: redrive.id.clone(), done: true, ..Default::default() });
        }
    }
}
