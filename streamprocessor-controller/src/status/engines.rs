//! What the engines' reports say about their StreamProcessor.

use jiff::{SignedDuration, Timestamp};
use shared::api::conditions::{Condition, ConditionStatus};

use super::AVAILABLE;
use crate::{
    engine::report::{self, ANSWERS_BOUND, KEYS_FLOWING, NO_DEAD_LETTERS, Report, WINDOW_COMPLETE},
    wiring::ENGINE_PORT,
};

const STANDING_BY: &str = "StandingBy";
const REPORTING: &str = "EnginesReporting";
/// How long a dead letter stays in status: as long as an engine that does not restart reports it.
const DEAD_LETTER_SHOWN_FOR: SignedDuration = SignedDuration::from_hours(24);

/// The state of one engine's report.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum ReportState {
    /// This controller has not polled the engine yet.
    #[default]
    NotPolled,
    Report(Box<Report>),
    /// The engine is ready, but does not respond.
    Unreachable,
}

impl ReportState {
    fn report(&self) -> Option<&Report> {
        match self {
            Self::Report(report) => Some(report),
            Self::NotPolled | Self::Unreachable => None,
        }
    }

    pub(crate) fn is_standing_by(&self) -> bool {
        self.report().is_some_and(|report| report.is_standing_by)
    }
}

/// The engines of one processor, of every revision.
pub(crate) struct Engines {
    /// Each with its pod's name.
    pub(crate) reports: Vec<(String, ReportState)>,
    /// Whether the processor is paused, or has no replicas.
    pub(crate) is_stopped: bool,
}

impl Engines {
    pub(crate) fn reported(&self) -> impl Iterator<Item = &Report> {
        self.reports.iter().filter_map(|(_, state)| state.report())
    }

    pub(super) fn are_polled(&self) -> bool {
        self.reports.iter().all(|(_, state)| *state != ReportState::NotPolled)
    }

    /// Corrects the condition of the `deployment`, for which an engine that stands by is ready. `shown` is the
    /// condition in status, if that is of the present generation.
    pub(crate) fn availability(&self, deployment: Condition, shown: Option<&Condition>) -> Condition {
        if deployment.status != ConditionStatus::True || self.is_stopped {
            return deployment;
        }
        if self.reports.iter().any(|(_, state)| state.is_standing_by()) {
            let message = "the new engines wait for those of another revision to leave the consumer group, and then \
                           restore; if it lasts, stop any other member of the group";
            return Condition::unmet(AVAILABLE, STANDING_BY, message);
        }
        match shown {
            _ if self.are_polled() => deployment,
            Some(shown) if shown.status == ConditionStatus::True => deployment,
            Some(shown) if shown.reason == STANDING_BY => shown.clone(),
            _ => Condition::unknown(AVAILABLE, "DeploymentPending", "the engines have yet to report"),
        }
    }
}

/// The conditions from the engines' reports. `previous` is kept until every engine has been polled, so that a restarted
/// controller writes nothing.
pub(crate) fn reported(engines: Vec<(String, ReportState)>, previous: &[Condition], now: Timestamp) -> Vec<Condition> {
    let shown =
        |type_: &str| previous.iter().find(|it| it.type_ == type_ && it.status == ConditionStatus::False).cloned();
    let (mut reports, mut unreachable) = (Vec::new(), None);
    for (pod, report_state) in engines {
        match report_state {
            ReportState::Report(report) => reports.push(*report),
            ReportState::Unreachable => unreachable = unreachable.or(Some(pod)),
            ReportState::NotPolled => {
                let others = [NO_DEAD_LETTERS, ANSWERS_BOUND, WINDOW_COMPLETE, REPORTING].into_iter().filter_map(shown);
                return others.chain([shown(KEYS_FLOWING).unwrap_or_else(|| Condition::met(KEYS_FLOWING))]).collect();
            }
        }
    }
    let mut conditions = report::conditions(&reports);
    let time = |letter: &Condition| letter.message.split([' ', ',']).find_map(|word| word.parse::<Timestamp>().ok());
    let latest = conditions.extract_if(.., |it| it.type_ == NO_DEAD_LETTERS).collect::<Vec<_>>();
    let latest = shown(NO_DEAD_LETTERS).into_iter().chain(latest).max_by_key(time);
    conditions.extend(latest.filter(|it| time(it).is_some_and(|at| now.duration_since(at) < DEAD_LETTER_SHOWN_FOR)));
    conditions.extend(unreachable.map(|pod| {
        let message = format!(
            "pod {pod} does not answer the controller on port {ENGINE_PORT}, so its gaps, dead letters and stuck keys \
             do not show here: see the NetworkPolicies of both"
        );
        Condition::unmet(REPORTING, "EngineUnreachable", &message)
    }));
    conditions
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::report::{DeadLetter, StuckKey};

    fn day(day: i64) -> Timestamp {
        Timestamp::from_second(day * 86_400).unwrap()
    }

    #[test]
    fn a_processor_is_not_available_while_an_engine_stands_by_or_may() {
        let report = |is_standing_by| ReportState::Report(Box::new(Report { is_standing_by, ..Report::default() }));
        let (met, standing_by) = (Condition::met(AVAILABLE), Condition::unmet(AVAILABLE, STANDING_BY, ""));
        for (second, shown, expected) in [
            (report(false), Some(&standing_by), ""),
            (report(true), Some(&met), STANDING_BY),
            (ReportState::Unreachable, None, ""),
            (ReportState::NotPolled, None, "DeploymentPending"),
            (ReportState::NotPolled, Some(&met), ""),
            (ReportState::NotPolled, Some(&standing_by), STANDING_BY),
        ] {
            let engines =
                Engines { reports: vec![("a".into(), report(false)), ("b".into(), second)], is_stopped: false };
            assert_eq!(engines.availability(met.clone(), shown).reason, expected, "{:?}", engines.reports);
        }
    }

    #[test]
    fn conditions_outlast_the_controller_and_a_dead_letter_its_engine() {
        let text = String::new;
        let letter = DeadLetter {
            time: day(0),
            reason: text(),
            stream: text(),
            origin: text(),
            detail: text(),
            answer: text(),
            topic: text(),
        };
        let stuck = StuckKey { since: day(0), key: text(), cause: text(), answer: text(), call: text() };
        let failing = Report { dead_letter: Some(letter), stuck: Some(stuck), ..Report::default() };
        let calm = || ReportState::Report(Box::default());
        let mut shown = Vec::new();
        for (today, report_state, expected) in [
            (0, vec![ReportState::NotPolled], &[][..]),
            (0, vec![calm(), ReportState::Report(Box::new(failing))], &[KEYS_FLOWING, NO_DEAD_LETTERS]),
            (0, vec![calm(), ReportState::NotPolled], &[KEYS_FLOWING, NO_DEAD_LETTERS]),
            (0, vec![calm(), ReportState::Unreachable], &[REPORTING, NO_DEAD_LETTERS]),
            (0, vec![], &[NO_DEAD_LETTERS]),
            (1, vec![calm()], &[]),
        ] {
            shown = reported(report_state.into_iter().map(|it| ("pod".to_owned(), it)).collect(), &shown, day(today));
            let mut unmet =
                Vec::from_iter(shown.iter().filter(|it| it.status == ConditionStatus::False).map(|it| &it.type_));
            unmet.sort();
            assert_eq!(unmet, expected, "day {today}");
            assert!(shown.iter().any(|it| it.type_ == KEYS_FLOWING));
        }
    }
}
