//! The report that an engine serves to the controller, and the StreamProcessor conditions derived from it.
//!
//! It goes into status, so it has no counts, and no part of it changes with every event.

use std::{collections::BTreeSet, fmt, ops::Range};

use delivery::dead_letter::SKIP;
use jiff::{SignedDuration, Timestamp};
use kafka::damage::Defect;
use serde::{Deserialize, Serialize};
use shared::api::{
    conditions::Condition,
    gap::{self, Gap},
};

/// The condition that no key is stuck and no partition is blocked. It counts toward Ready.
pub const KEYS_FLOWING: &str = "KeysFlowing";
/// This condition and the next two are present only while False, and do not count toward Ready.
pub const NO_DEAD_LETTERS: &str = "NoDeadLetters";
pub const ANSWERS_BOUND: &str = "AnswersBound";
pub const WINDOW_COMPLETE: &str = "WindowComplete";

/// The most unbound members that a report names.
pub(super) const MAX_UNBOUND: usize = 8;

/// The report of one replica.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub gaps: Vec<Gap>,
    pub dead_letter: Option<DeadLetter>,
    /// Members of answers that no output or state is bound to.
    pub unbound: BTreeSet<String>,
    pub stuck: Option<StuckKey>,
    /// The unreadable batch of the first blocked partition.
    pub unreadable: Option<UnreadableBatch>,
    pub shortened: Option<ShortenedWindow>,
    /// Whether the replica could run, and waits for the engines of another revision to end.
    pub is_standing_by: bool,
    /// Whether its token's file is missing or empty, so that no state can be read.
    pub lacks_token: bool,
    /// The id of the last replay, once the replica works on the tasks after it.
    pub replayed: Option<String>,
    /// The id of a replay that was not carried out, as the inputs could not rebuild the state.
    pub refused_replay: Option<String>,
    /// The last redrive. Only the replica with task 0 has it.
    pub redrive: Option<RedriveProgress>,
}

/// A redrive, running or ended. The counts change at most every 10 s.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RedriveProgress {
    pub id: String,
    pub is_done: bool,
    /// The dead letters that went back to the processor.
    pub redriven: u64,
    /// Its dead letters that match the filter but cannot be redriven, such as those that are no events.
    pub left: u64,
    /// About how many records of the dead-letter topic it has yet to look at.
    pub remaining: u64,
    /// Why it cannot go on for now.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub time: Timestamp,
    /// As in the header `weir-reason`.
    pub reason: String,
    pub stream: String,
    /// Such as `partition 0, offset 7`, or `key "k"`.
    pub origin: String,
    pub detail: String,
    /// The start of what the function said, if that is the cause.
    pub answer: String,
    /// The dead-letter topic.
    pub topic: String,
}

/// A key whose call keeps failing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StuckKey {
    pub since: Timestamp,
    /// Such as `key "k"`.
    pub key: String,
    pub cause: String,
    pub answer: String,
    /// Names the call in the annotation that sets it aside: 16 hexadecimal digits.
    #[serde(default)]
    pub call: String,
}

/// A record batch, or several in a row, that cannot be read and so blocks its partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnreadableBatch {
    pub topic: String,
    pub partition: i32,
    pub offsets: Range<i64>,
    pub defect: Defect,
    /// The consumer group.
    pub group: String,
}

impl fmt::Display for UnreadableBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, partition, offsets: Range { start, end }, defect, group } = self;
        let (cause, remedy) = match defect {
            Defect::Checksum => ("fail their checksum", "Make a replica with a sound copy the partition's leader"),
            Defect::Compression => (
                "cannot be decompressed, as when a zstd batch expands too far",
                "Send their events again in smaller batches",
            ),
        };
        write!(
            f,
            "partition {partition} of topic {topic} is held, as offsets {start} to {} {cause}. {remedy}. To skip \
             them, scale to 0 replicas and set the offset of group {group} in that partition to {end}",
            end.saturating_sub(1)
        )
    }
}

/// A deduplication window that lost events early, because the replica reached its limit of remembered events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShortenedWindow {
    pub stream: String,
    /// The window's remaining length, rounded down.
    pub seconds: u32,
    /// The limit of remembered events.
    pub events: u32,
}

/// The conditions of a processor whose replicas gave these reports, in whatever order. [`KEYS_FLOWING`] is always
/// among them.
pub fn conditions(reports: &[Report]) -> Vec<Condition> {
    let unmet = |type_, reason, message: String| Condition::unmet(type_, reason, &message);
    let stuck = reports.iter().filter_map(|it| it.stuck.as_ref()).min_by_key(|it| (it.since, &it.key));
    let stuck = stuck.map(|StuckKey { since, key, cause, answer, call }| {
        let message = format!("calls for {key} have failed since {since}, and its events wait: {cause}");
        let remedy = format!("To set the event aside, annotate {SKIP}={call}");
        unmet(KEYS_FLOWING, "KeyStuck", format!("{}. {remedy}", with_answer(message, answer)))
    });
    let letters = reports.iter().filter_map(|it| it.dead_letter.as_ref());
    let letter = letters.max_by_key(|it| (it.time, &it.stream, &it.origin)).map(|letter| {
        let DeadLetter { time, reason, stream, origin, detail, answer, topic } = letter;
        let message = format!("at {time}, a record of {stream} ({origin}) went to topic {topic} as {reason}: {detail}");
        unmet(NO_DEAD_LETTERS, "DeadLettered", with_answer(message, answer))
    });
    let unbound = BTreeSet::from_iter(reports.iter().flat_map(|it| &it.unbound));
    let unbound = (!unbound.is_empty()).then(|| {
        let names = Vec::from_iter(unbound.iter().take(MAX_UNBOUND).map(|name| format!("{name:?}"))).join(", ");
        let message = format!("the function returns {names}, which no output or state has as its parameterName");
        unmet(ANSWERS_BOUND, "UnboundMember", message + ", so that goes nowhere")
    });
    let shortened = reports.iter().filter_map(|it| it.shortened.as_ref()).min_by_key(|it| (it.seconds, &it.stream));
    let shortened = shortened.map(|ShortenedWindow { stream, seconds, events }| {
        let left = SignedDuration::from_secs((*seconds).into());
        let message = format!("a replica remembers {events} events, so a duplicate in {stream} may count again");
        let remedy = "Raise engine.rememberedEvents or replicas, or set a shorter deduplicate";
        unmet(WINDOW_COMPLETE, "WindowShortened", format!("{message} if it comes more than {left:#} later. {remedy}"))
    });
    let gaps = gap::condition(&Vec::from_iter(reports.iter().flat_map(|it| it.gaps.iter().cloned())));
    let unreadable = reports.iter().filter_map(|it| it.unreadable.as_ref()).min_by_key(|it| (&it.topic, it.partition));
    let unreadable = unreadable.map(|batch| unmet(KEYS_FLOWING, "BatchUnreadable", batch.to_string()));
    let flowing = unreadable.or(stuck).unwrap_or_else(|| Condition::met(KEYS_FLOWING));
    [Some(flowing), letter, unbound, shortened, gaps].into_iter().flatten().collect()
}

fn with_answer(message: String, answer: &str) -> String {
    if answer.is_empty() { message } else { format!("{message}: {answer}") }
}

#[cfg(test)]
mod tests {
    use shared::api::gap::Cause;

    use super::*;

    fn report(second: i64) -> Report {
        let (time, text) = (Timestamp::from_second(second).unwrap(), |text: &str| format!("{text}{second}"));
        Report {
            gaps: vec![Gap { time, ..Gap::new(Cause::Deleted, "p", 0..2) }],
            dead_letter: Some(DeadLetter {
                time,
                reason: "rejected".into(),
                stream: "in".into(),
                origin: text("origin"),
                detail: "400".into(),
                answer: text("answer"),
                topic: "dead".into(),
            }),
            unbound: [text("member")].into(),
            stuck: Some(StuckKey {
                since: time,
                key: text("key"),
                cause: "500".into(),
                answer: text("answer"),
                call: text("call"),
            }),
            shortened: Some(ShortenedWindow { stream: "in".into(), seconds: 60 * second as u32, events: 9 }),
            ..Report::default()
        }
    }

    #[test]
    fn the_order_of_replicas_does_not_matter() {
        assert_eq!(conditions(&[Report::default()]), [Condition::met(KEYS_FLOWING)]);
        let found = conditions(&[report(1), report(2)]);
        assert_eq!(found, conditions(&[report(2), Report::default(), report(1)]));
        let expected = [
            (
                KEYS_FLOWING,
                "key1 have failed since 1970-01-01T00:00:01Z, and its events wait: 500: answer1. To set the event aside, annotate weir.dev/skip=call1",
            ),
            (NO_DEAD_LETTERS, "in (origin2) went to topic dead as rejected: 400: answer2"),
            (ANSWERS_BOUND, r#""member1", "member2""#),
            (WINDOW_COMPLETE, "more than 1m later"),
            (gap::NO_GAPS, "0 to 1 (up to 2 events)"),
        ];
        assert_eq!(found.len(), expected.len());
        for (it, (type_, text)) in found.iter().zip(expected) {
            assert!(
                it.type_ == type_
                    && it.status == shared::api::conditions::ConditionStatus::False
                    && it.message.contains(text),
                "{it:?}"
            );
        }
    }
}
