//! Distinguishes a target that refuses everything from one that refuses an occasional message.

use std::time::Duration;

use tokio::time::Instant;

/// How many attempts in a row must fail before a target counts as refusing.
const FAILURE_THRESHOLD: u32 = 3;
/// An attempt that fails after this long reaches the threshold by itself.
const LONG_ATTEMPT: Duration = Duration::from_secs(60);
/// How long the target must also have accepted nothing. It doubles with each relapse, so that status does not flap.
const GRACE_PERIOD: Duration = Duration::from_secs(10);
const MAX_RELAPSES: u32 = 5;
const RELAPSE_WINDOW: Duration = Duration::from_secs(3600);
/// The shortest time between changes of the reported cause, as each is a status write.
const CAUSE_UPDATE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct FailureCause {
    /// Without the body of the answer, which may differ each time.
    pub summary: String,
    pub with_answer: String,
}

/// The failures of one target.
#[derive(Default)]
pub(super) struct FailureDetector {
    /// The failures since it last accepted a message.
    streak: Option<Streak>,
    /// How often it has been refusing lately, and when it last began to.
    relapses: Option<(u32, Instant)>,
}

struct Streak {
    since: Instant,
    failures: u32,
    latest: FailureCause,
    /// What status says, and since when.
    reported: Option<(FailureCause, Instant)>,
}

impl FailureDetector {
    /// Records a failed attempt. A message that fails again while others succeed is itself at fault, so `begins_streak`
    /// is false for it.
    pub(super) fn failed(&mut self, cause: FailureCause, began: Instant, begins_streak: bool) {
        let weight = if began.elapsed() >= LONG_ATTEMPT { FAILURE_THRESHOLD } else { 1 };
        match &mut self.streak {
            Some(streak) => (streak.failures, streak.latest) = (streak.failures.saturating_add(weight), cause),
            None if begins_streak => {
                self.streak = Some(Streak { since: Instant::now(), failures: weight, latest: cause, reported: None });
            }
            None => {}
        }
    }

    /// Ends the streak, after a success or a change of address. Returns whether the target was refusing.
    pub(super) fn clear(&mut self) -> bool {
        self.streak.take().is_some_and(|streak| streak.reported.is_some())
    }

    /// Applies the thresholds at the current time. Returns whether [`Self::cause`] has changed.
    pub(super) fn evaluate(&mut self) -> bool {
        let Some(streak) = &mut self.streak else { return false };
        let relapses = self.relapses.filter(|(_, last)| last.elapsed() < RELAPSE_WINDOW).map_or(0, |(count, _)| count);
        match &streak.reported {
            Some((reported, at))
                if reported.summary != streak.latest.summary && at.elapsed() >= CAUSE_UPDATE_INTERVAL => {}
            None if streak.failures >= FAILURE_THRESHOLD
                && streak.since.elapsed() >= GRACE_PERIOD * (1 << relapses) =>
            {
                self.relapses = Some(((relapses + 1).min(MAX_RELAPSES), Instant::now()));
            }
            _ => return false,
        }
        streak.reported = Some((streak.latest.clone(), Instant::now()));
        true
    }

    /// Why the target counts as refusing, if it does.
    pub(super) fn cause(&self) -> Option<&str> {
        Some(&self.streak.as_ref()?.reported.as_ref()?.0.with_answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One step a second: a digit is a failure with that cause, `r` a failure again, `+` a success, `.` nothing.
    /// Returns the seconds at which status changes.
    async fn changes(steps: &str) -> Vec<usize> {
        let (mut detector, mut changes) = (FailureDetector::default(), Vec::new());
        for (second, step) in steps.chars().enumerate() {
            let cause = FailureCause { summary: step.into(), with_answer: format!("{step} {second}") };
            if !"+.".contains(step) {
                detector.failed(cause, Instant::now(), step != 'r');
            }
            if (step == '+' && detector.clear()) || detector.evaluate() {
                changes.push(second);
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        changes
    }

    #[tokio::test(start_paused = true)]
    async fn only_lasting_refusal_changes_status_and_seldom() {
        for (steps, expected) in [
            ("1".repeat(300), &[10][..]),
            (format!("111{}+", ".".repeat(20)), &[10, 23]),
            (format!("11{}", ".".repeat(99)), &[]),
            ("111111111+".repeat(9), &[]),
            (format!("+{}", "r".repeat(99)), &[]),
            (format!("{}+", "1".repeat(15)).repeat(9), &[10, 15]),
            (format!("{}{}", "1".repeat(11), "2".repeat(200)), &[10, 70]),
        ] {
            assert_eq!(changes(&steps).await, expected, "{steps}");
        }
    }
}
