//! Conditions, and the status that carries them.

use std::borrow::Borrow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Failure, Object, failure::Next};

/// The condition that sums up the others.
pub const READY: &str = "Ready";

/// The condition that is present, and True, while an object cannot become ready without an edit. Flux then stops
/// waiting for it.
pub const STALLED: &str = "Stalled";
/// The condition of an object that is ready while its last edit still rolls out. Helm and Flux wait while it is True.
pub const RECONCILING: &str = "Reconciling";

/// The cap on a message, as an API server's error can quote a whole object.
pub(crate) const MAX_MESSAGE_BYTES: usize = 1000;

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants would change the schema")]
pub enum ConditionStatus {
    True,
    False,
    #[default]
    Unknown,
}

/// One aspect of an object's state.
// It has no generation of its own, because Knative's CRDs would erase it. `Status` holds one for all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// A fixed name for the cause.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause, and what to do about it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When `status` last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    last_transition_time: Option<Timestamp>,
    #[serde(skip)]
    failure: Option<(&'static str, Next)>,
    #[serde(skip)]
    needs_edit: bool,
}

impl Condition {
    /// A condition that only reports: whatever its status, it causes no retry and no Event.
    pub fn new(type_: &str, status: ConditionStatus, reason: &str, message: &str) -> Self {
        let (type_, reason, message) = (type_.to_owned(), reason.to_owned(), truncated(message));
        Self { type_, status, reason, message, ..Self::default() }
    }

    /// A True condition without a reason or message.
    pub fn met(type_: &str) -> Self {
        Self::new(type_, ConditionStatus::True, "", "")
    }

    /// A False condition that only reports.
    pub fn unmet(type_: &str, reason: &str, message: &str) -> Self {
        Self::new(type_, ConditionStatus::False, reason, message)
    }

    /// An Unknown condition.
    pub fn unknown(type_: &str, reason: &str, message: &str) -> Self {
        Self::new(type_, ConditionStatus::Unknown, reason, message)
    }

    /// The condition for settings that are accepted but have no effect, if there are any. `message` gets the list of
    /// their `names`. Keep its type out of `Ready`: a preview then shows it as a note.
    pub fn ignored(
        type_: &str,
        reason: &str,
        names: &[impl Borrow<str>],
        message: impl Fn(&str) -> String,
    ) -> Option<Self> {
        (!names.is_empty()).then(|| Self::unmet(type_, reason, &message(&names.join(", "))))
    }

    /// A False condition. The failure decides about a retry, is counted, and raises an Event when it is new.
    pub fn failed(type_: &str, failure: &Failure) -> Self {
        let condition = Self::new(type_, ConditionStatus::False, failure.reason, &failure.message);
        Self { failure: Some((failure.reason, failure.next)), needs_edit: failure.needs_edit, ..condition }
    }

    /// As [`Failure::needing_edit`], for a condition that only reports, such as one that repeats a child's.
    pub fn needing_edit(self, needs_edit: bool) -> Self {
        Self { needs_edit, ..self }
    }

    /// [`Self::met`] or [`Self::failed`], as a step turned out.
    pub fn of<T>(type_: &str, result: &Result<T, Failure>) -> Self {
        result.as_ref().map_or_else(|failure| Self::failed(type_, failure), |_| Self::met(type_))
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.failure.map(|(reason, next)| Failure {
            reason,
            message: self.message.clone(),
            next,
            needs_edit: self.needs_edit,
        })
    }
}

/// Cuts the middle out of a long text, because a refusal names the field first and the cause last.
pub(crate) fn truncated(message: &str) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message.to_owned();
    }
    let half = (MAX_MESSAGE_BYTES - " … ".len()) / 2;
    let (head, tail) = (message.floor_char_boundary(half), message.ceil_char_boundary(message.len() - half));
    format!("{} … {}", &message[..head], &message[tail..])
}

/// What the controller last observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status<Fields> {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready, and the conditions that it sums up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// What is particular to the kind.
    #[serde(flatten)]
    pub fields: Fields,
}

/// The fields of a [`Status`] that has, or is read for, only the generation and the conditions.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct NoFields {}

impl<Fields: Default + serde::de::DeserializeOwned> Status<Fields> {
    /// The status of `object`. One that cannot be read counts as empty, and is soon replaced.
    pub fn of(object: &Object) -> Self {
        object.parse("status").unwrap_or_default()
    }
}

impl<Fields> Status<Fields> {
    /// The condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// The condition of this type, if it is True.
    pub fn met(&self, type_: &str) -> Option<&Condition> {
        self.condition(type_).filter(|condition| condition.status == ConditionStatus::True)
    }

    /// The condition of this type, if it is False.
    pub fn unmet(&self, type_: &str) -> Option<&Condition> {
        self.condition(type_).filter(|condition| condition.status == ConditionStatus::False)
    }

    /// Whether it has the condition [`STALLED`].
    pub fn is_stalled(&self) -> bool {
        self.met(STALLED).is_some()
    }

    /// Whether it describes the present spec of `object`.
    pub fn is_current(&self, object: &Object) -> bool {
        self.observed_generation == Some(object.generation)
    }
}

/// Builds the conditions to store, sorted by type, from those that a pass `found`.
///
/// Each of the `required` types that was not found is Unknown, so a new generation inherits nothing.
/// Unless it was found too, `Ready` repeats the first False of them, else the first Unknown.
/// [`STALLED`] repeats the first of these that needs an edit.
pub(crate) fn summarise(
    required: &[&str],
    mut found: Vec<Condition>,
    previous: &[Condition],
    now: Timestamp,
) -> Vec<Condition> {
    for type_ in required {
        if !found.iter().any(|condition| condition.type_ == *type_) {
            found.push(Condition::unknown(type_, "", ""));
        }
    }
    if !found.iter().any(|condition| condition.type_ == READY) {
        let in_order = || required.iter().filter_map(|type_| found.iter().find(|found| found.type_ == *type_));
        let first = |status| in_order().find(|condition| condition.status == status);
        let cause = first(ConditionStatus::False).or_else(|| first(ConditionStatus::Unknown));
        let ready = cause.map_or_else(|| Condition::met(READY), |c| Condition { type_: READY.to_owned(), ..c.clone() });
        found.push(ready);
    }
    let mut deciding = required.iter().chain([&READY]).filter_map(|type_| found.iter().find(|it| it.type_ == *type_));
    if let Some(cause) = deciding.find(|condition| condition.status == ConditionStatus::False && condition.needs_edit) {
        found.push(Condition::new(STALLED, ConditionStatus::True, &cause.reason, &cause.message));
    }
    for condition in &mut found {
        let unchanged = previous.iter().find(|old| old.type_ == condition.type_ && old.status == condition.status);
        condition.last_transition_time = unchanged.and_then(|old| old.last_transition_time).or(Some(now));
    }
    found.sort_by(|a, b| a.type_.cmp(&b.type_));
    found
}

#[cfg(test)]
mod tests {
    use super::{ConditionStatus::*, *};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn ready_repeats_the_first_false_else_the_first_unknown() {
        for (z, a, expected) in [
            (Some(True), True, (True, "")),
            (Some(False), False, (False, "z")),
            (Some(Unknown), False, (False, "a")),
            (Some(Unknown), Unknown, (Unknown, "z")),
            (None, True, (Unknown, "")),
        ] {
            let mut found = vec![Condition::new("A", a, "a", ""), Condition::new("Extra", False, "extra", "")];
            found.extend(z.map(|z| Condition::new("Z", z, "z", "")));
            let conditions = summarise(&["Z", "A"], found, &[Condition::met("Z"), Condition::met(READY)], at(0));
            assert_eq!(conditions.iter().map(|c| c.type_.as_str()).collect::<Vec<_>>(), ["A", "Extra", READY, "Z"]);
            assert_eq!((conditions[2].status, conditions[2].reason.as_str()), expected);
        }
    }

    #[test]
    fn only_what_needs_an_edit_and_keeps_from_being_ready_is_stalled() {
        let (invalid, missing) = (Failure::invalid("spec.a", "is wrong"), Failure::stalled("NoAddressable", ""));
        for (failures, stalled) in [
            (&[(READY, &invalid)][..], true),
            (&[("A", &missing), ("B", &invalid)], true),
            (&[("A", &missing), ("Extra", &invalid)], false),
            (&[], false),
        ] {
            let found = failures.iter().map(|(type_, failure)| Condition::failed(type_, failure)).collect();
            let conditions = summarise(&["A", "B"], found, &[Condition::met(STALLED)], at(0));
            let shown = conditions.iter().find(|it| it.type_ == STALLED).map(|it| (it.status, it.reason.as_str()));
            assert_eq!(shown, stalled.then_some((True, "InvalidSpec")), "{failures:?}");
        }
    }

    #[test]
    fn the_transition_time_moves_with_the_status_alone() {
        let step = |status, message, previous: &[Condition], second| {
            summarise(&["A"], vec![Condition::new("A", status, "", message)], previous, at(second))
        };
        let reworded = step(False, "two", &step(False, "one", &[], 1), 2);
        assert_eq!(reworded[0].last_transition_time, Some(at(1)));
        assert_eq!(step(True, "two", &reworded, 3)[0].last_transition_time, Some(at(3)));
    }

    #[test]
    fn a_long_message_keeps_both_ends() {
        let message = truncated(&format!("field: {} is immutable", "é".repeat(5000)));
        assert!(message.len() <= MAX_MESSAGE_BYTES);
        assert!(message.starts_with("field: é") && message.ends_with("é is immutable"));
    }
}
