//! What the engines' reports say about their StreamProcessor.

use jiff::{SignedDuration, Timestamp};
use shared::api::conditions::{Condition, ConditionStatus};

use crate::{
    engine::report::{self, ANSWERS_BOUND, KEYS_FLOWING, NO_DEAD_LETTERS, Report, WINDOW_COMPLETE},
    wiring::ENGINE_PORT,
};

const REPORTING: &str = "EnginesReporting";
/// As long as an engine reports it, unless it restarts.
const DEAD_LETTER_SHOWN_FOR: SignedDuration = SignedDuration::from_hours(24);

/// What is known of one engine.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Heard {
    /// This controller has yet to ask.
    #[default]
    Nothing,
    Report(Box<Report>),
    /// It is ready, and does not answer.
    Silent,
}

/// `previous` holds until every engine is heard from, so that a new controller writes nothing.
pub(crate) fn reported(engines: Vec<(String, Heard)>, previous: &[Condition], now: Timestamp) -> Vec<Condition> {
    let shown =
        |type_: &str| previous.iter().find(|it| it.type_ == type_ && it.status == ConditionStatus::False).cloned();
    let (mut reports, mut silent) = (Vec::new(), None);
    for (pod, heard) in engines {
        match heard {
            Heard::Report(report) => reports.push(*report),
            Heard::Silent => silent = silent.or(Some(pod)),
            Heard::Nothing => {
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
    conditions.extend(silent.map(|pod| {
        let message = format!(
            "pod {pod} does not answer the controller on port {ENGINE_PORT}, so its gaps, dead letters and stuck keys \
             do not show here: see the NetworkPolicies of both"
        );
        Condition::new(REPORTING, ConditionStatus::False, "EngineUnreachable", &message)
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
        let stuck = StuckKey { since: day(0), key: text(), cause: text(), answer: text() };
        let troubled = Report { dead_letter: Some(letter), stuck: Some(stuck), ..Report::default() };
        let calm = || Heard::Report(Box::default());
        let mut shown = Vec::new();
        for (today, heard, expected) in [
            (0, vec![Heard::Nothing], &[][..]),
            (0, vec![calm(), Heard::Report(Box::new(troubled))], &[KEYS_FLOWING, NO_DEAD_LETTERS]),
            (0, vec![calm(), Heard::Nothing], &[KEYS_FLOWING, NO_DEAD_LETTERS]),
            (0, vec![calm(), Heard::Silent], &[REPORTING, NO_DEAD_LETTERS]),
            (0, vec![], &[NO_DEAD_LETTERS]),
            (1, vec![calm()], &[]),
        ] {
            shown = reported(heard.into_iter().map(|it| ("pod".to_owned(), it)).collect(), &shown, day(today));
            let mut unmet =
                Vec::from_iter(shown.iter().filter(|it| it.status == ConditionStatus::False).map(|it| &it.type_));
            unmet.sort();
            assert_eq!(unmet, expected, "day {today}");
            assert!(shown.iter().any(|it| it.type_ == KEYS_FLOWING));
        }
    }
}
