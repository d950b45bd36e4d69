//! Keeps the engine's [`Report`]: what goes into it, and for how long.

use jiff::{SignedDuration, Timestamp, Unit};
use shared::api::gap::Gap;

use super::{
    machine::{BatchStats, Millis, Rules},
    report::{DeadLetter, MAX_UNBOUND, RedriveProgress, Report, ShortenedWindow},
};

const MAX_GAPS: usize = 16;
pub(super) const SHOWN_FOR: SignedDuration = SignedDuration::from_hours(24);
/// The least time between two dead letters in the report, so that a flood of them seldom changes it.
const DEAD_LETTER_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
const REDRIVE_INTERVAL: SignedDuration = SignedDuration::from_secs(10);
/// How long a window is reported after it was last shortened.
const SHORTENED_FOR: SignedDuration = SignedDuration::from_hours(1);
/// The values, in seconds, that a window's remaining length is rounded down to.
const STEPS: [u32; 11] = [0, 1, 10, 30, 60, 300, 900, 3600, 6 * 3600, 12 * 3600, 24 * 3600];

#[derive(Default)]
pub(super) struct Reporter {
    pub(super) report: Report,
    /// When a window was last as short as the report says, and when a member was last unbound.
    shortened_at: Timestamp,
    unbound_at: Timestamp,
    /// When the counts of a redrive last changed in the report.
    redriven_at: Timestamp,
    published: Option<Report>,
}

impl Reporter {
    pub(super) fn record_gap(&mut self, gap: Gap) {
        let gaps = &mut self.report.gaps;
        if !gaps.contains(&gap) {
            gaps.push(gap);
            gaps.sort_by_key(|gap| std::cmp::Reverse(gap.time));
            gaps.truncate(MAX_GAPS);
        }
    }

    pub(super) fn on_commit(&mut self, stats: BatchStats, rules: &Rules, now: Timestamp) {
        let report = &mut self.report;
        let is_due = report.dead_letter.as_ref().is_none_or(|it| now.duration_since(it.time) >= DEAD_LETTER_INTERVAL);
        if let Some(letter) = stats.dead_letter.filter(|_| is_due) {
            report.dead_letter = Some(DeadLetter { time: now.round(Unit::Second).unwrap_or(now), ..letter });
        }
        if let (1.., names) = stats.unbound {
            self.unbound_at = now;
            report.unbound.extend(names.into_iter().take(MAX_UNBOUND.saturating_sub(report.unbound.len())));
        }
        if let Some((left, input)) = stats.shortened {
            let seconds = STEPS.into_iter().rfind(|step| Millis::from(*step) * 1000 <= left).unwrap_or_default();
            let shown = report.shortened.as_ref().map_or(u32::MAX, |it| it.seconds);
            if seconds < shown || (seconds > shown && now.duration_since(self.shortened_at) > SHORTENED_FOR / 2) {
                let stream = rules.bindings.inputs[input].stream.clone();
                report.shortened = Some(ShortenedWindow { stream, seconds, events: rules.remembered_events });
            }
            if report.shortened.as_ref().is_some_and(|it| it.seconds == seconds) {
                self.shortened_at = now;
            }
        }
    }

    pub(super) fn on_redrive(&mut self, progress: Option<RedriveProgress>, now: Timestamp) {
        let stage = |it: &Option<RedriveProgress>| it.clone().map(|it| (it.id, it.is_done, it.problem));
        if stage(&progress) != stage(&self.report.redrive) || now.duration_since(self.redriven_at) >= REDRIVE_INTERVAL {
            (self.report.redrive, self.redriven_at) = (progress, now);
        }
    }

    /// Drops expired entries, and returns the report if it has changed since the last call.
    pub(super) fn changed_report(&mut self, now: Timestamp) -> Option<&Report> {
        let report = &mut self.report;
        report.gaps.retain(|gap| now.duration_since(gap.time) < SHOWN_FOR);
        report.dead_letter.take_if(|letter| now.duration_since(letter.time) >= SHOWN_FOR);
        report.unbound.retain(|_| now.duration_since(self.unbound_at) < SHOWN_FOR);
        report.shortened.take_if(|_| now.duration_since(self.shortened_at) >= SHORTENED_FOR);
        (self.published.as_ref() != Some(report)).then(|| &*self.published.insert(report.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::machine::tests::rules;

    #[test]
    fn a_flood_changes_the_report_seldom_and_its_end_clears_it() {
        let (rules, mut reporter, mut changes) = (rules("in", "", ""), Reporter::default(), 0);
        let at = |second: i64| Timestamp::from_second(1_000_000 + second).unwrap();
        for second in 0..3600 {
            let text = || second.to_string();
            let (reason, stream, origin, detail, answer, topic) = (text(), text(), text(), text(), text(), text());
            let stats = BatchStats {
                dead_letter: Some(DeadLetter { time: at(0), reason, stream, origin, detail, answer, topic }),
                unbound: (1, [text()].into()),
                shortened: Some((55_000 + second as Millis % 10 * 1000, 0)),
                ..BatchStats::default()
            };
            reporter.on_commit(stats, &rules, at(second));
            changes += usize::from(reporter.changed_report(at(second)).is_some());
        }
        assert_eq!((changes, reporter.report.shortened.as_ref().unwrap().seconds), (MAX_UNBOUND + 5, 30));
        assert_eq!(reporter.changed_report(at(25 * 3600)), Some(&Report::default()));
    }
}
