//! What may be done to a topic. It does no I/O.

use kafka::mark::{SETTING as MARK_SETTING, is_mark};
use shared::Failure;

use super::TopicHealth;
use crate::{
    resources::topic::{
        CLEANUP_POLICY, MAX_MESSAGE_BYTES, RETENTION_BYTES, RETENTION_MS, Replication, Topic, TopicSettings,
        next_multiple,
    },
    wiring::START_OVER,
};

pub(crate) const CLAIMED: &str = "TopicClaimed";
/// The remedy for a Stream whose topic is [`CLAIMED`].
pub(crate) const OTHER_TOPIC: &str =
    "choose another topic with spec.topic, or have the admin set the chart's value topics.prefixByNamespace";
pub(super) const NOT_OWNED: &str = "TopicNotOwned";
pub(super) const MISMATCH: &str = "TopicMismatch";
pub(super) const STATE_LOST: &str = "StateLost";

const MIN_IN_SYNC: &str = "min.insync.replicas";

/// A topic as Kafka has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TopicDescription {
    /// A topic that is made again has another. Some brokers give none.
    pub(crate) id: Option<String>,
    pub(crate) partitions: u16,
    pub(crate) replication: u16,
    /// The mark on its marker topic, which counts only if the topic itself has none.
    pub(super) marker: Option<String>,
    /// The topic-level config overrides.
    pub(super) own: TopicSettings,
    /// The configs in [`Self::READ`] that it inherits from the broker.
    pub(super) inherited: TopicSettings,
    pub(crate) health: TopicHealth,
}

impl TopicDescription {
    pub(super) const READ: [&str; 5] = [CLEANUP_POLICY, RETENTION_MS, RETENTION_BYTES, MAX_MESSAGE_BYTES, MIN_IN_SYNC];

    /// All that a [`Step`] can change.
    pub(super) fn shape(&self) -> (u16, &TopicSettings, Option<&str>) {
        (self.partitions, &self.own, self.marker.as_deref())
    }

    pub(crate) fn max_message_bytes(&self) -> Option<u32> {
        self.setting(MAX_MESSAGE_BYTES)?.parse().ok()
    }

    pub(super) fn min_in_sync(&self) -> usize {
        self.setting(MIN_IN_SYNC).and_then(|count| count.parse().ok()).unwrap_or(1)
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.own.get(name).or_else(|| self.inherited.get(name)).map(String::as_str)
    }

    pub(crate) fn mark(&self) -> Option<&str> {
        self.setting(MARK_SETTING).filter(|value| is_mark(value)).or(self.marker.as_deref())
    }

    pub(crate) fn has_mark(&self, mark: &str) -> bool {
        self.mark() == Some(mark)
    }

    pub(super) fn is_compacted(&self) -> bool {
        self.setting(CLEANUP_POLICY).is_some_and(|policy| policy.contains("compact"))
    }

    /// Whether retention eventually deletes even the latest record of a key.
    pub(crate) fn expires(&self) -> bool {
        self.setting(CLEANUP_POLICY).is_none_or(|policy| policy.contains("delete"))
            && [RETENTION_MS, RETENTION_BYTES].iter().any(|limit| self.setting(limit) != Some("-1"))
    }
}

/// An object's claim to a topic, as far as Kubernetes knows.
#[derive(Clone, Debug, Default)]
pub(crate) struct TopicClaim {
    pub(crate) order: ClaimOrder,
    /// Whether the admin allows the object to adopt the topic.
    pub(crate) may_adopt: bool,
    /// A stateful processor that depends on the number of partitions.
    pub(crate) pinned_by: Option<Pin>,
    /// The topic has held state, so it must not be recreated empty.
    pub(crate) must_exist: bool,
    /// The topic as recorded in the object's status, if the object has had it.
    pub(crate) recorded: Option<RecordedTopic>,
    /// The id that a processor's status has for it. That comes before [`Self::recorded`], which needs all its topics.
    pub(crate) owned_id: Option<String>,
    /// The topic has just been created or adopted for the object, and has not kept the mark.
    pub(crate) awaits_marker: bool,
    /// This pass has tried to put back the settings that went with the mark.
    pub(crate) has_tried_restoring: bool,
}

impl TopicClaim {
    /// Whether `found` is the very topic that the object owned, and has only lost its mark.
    pub(super) fn has_lost_mark(&self, found: &TopicDescription) -> bool {
        let is_recorded = self.recorded.as_ref().is_some_and(|it| it.owned && it.is_known_as(found));
        found.mark().is_none() && (is_recorded || (found.id.is_some() && found.id == self.owned_id))
    }
}

/// How the named processor limits the partitions of a Stream.
#[derive(Clone, Debug)]
pub(crate) enum Pin {
    /// It reads the Stream. Any count but a multiple would move keys between the old partitions, out of order.
    Input(String),
    /// It keeps its state there. With any further partition, stale states would stay in the old ones.
    State(String),
}

#[derive(Clone, Debug)]
pub(crate) struct RecordedTopic {
    pub(crate) id: Option<String>,
    pub(crate) partitions: u16,
    pub(crate) owned: bool,
}

impl RecordedTopic {
    fn is_known_as(&self, found: &TopicDescription) -> bool {
        self.id.is_some() && self.id == found.id
    }

    /// Evidence that `found` was recreated, as brokers do by default when any client asks for a missing topic.
    pub(super) fn sign_of_replacement(&self, found: &TopicDescription) -> Option<&'static str> {
        match found.mark() {
            _ if self.is_known_as(found) => None,
            _ if found.partitions < self.partitions => Some("it has fewer partitions"),
            None if self.owned => Some("its owner's mark is gone"),
            None if self.id.is_some() && found.id.is_some() => Some("it has another id"),
            _ => None,
        }
    }
}

/// The object's rank among those that want the same topic. It decides when the topic has no owner's mark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ClaimOrder {
    #[default]
    None,
    First,
    Later,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Create {
        partitions: u16,
        replication: Replication,
        settings: TopicSettings,
    },
    /// Replaces all of the topic's own settings.
    Configure(TopicSettings),
    Grow(u16),
    /// Puts this mark on the topic's marker topic.
    Marker(String),
}

/// The next step toward `topic`, or none if it is as wanted.
pub(super) fn next_step(
    topic: &Topic,
    found: Option<&TopicDescription>,
    claim: &TopicClaim,
) -> Result<Option<Step>, Failure> {
    let name = &topic.name;
    let remedy = if topic.internal { "rename this object" } else { OTHER_TOPIC };
    let claimed = || Err(Failure::retry(CLAIMED, format!("topic {name} belongs to another object: {remedy}")));
    let Some(found) = found else {
        return match (claim.must_exist, claim.order) {
            (true, _) => Err(Failure::retry(STATE_LOST, format!("topic {name} is gone: restore it. {START_OVER}"))),
            (_, ClaimOrder::Later) => claimed(),
            _ => Ok(Some(Step::Create {
                partitions: topic.partitions.value(),
                replication: topic.replication,
                settings: settings(topic, &TopicDescription::default()),
            })),
        };
    };
    let consent = "have the admin delete it or list it in the chart value topics.adopted";
    let marker = || Ok(Some(Step::Marker(topic.mark.clone())));
    match (found.mark(), claim.order) {
        (Some(mark), _) if mark == topic.mark => change(topic, found, claim),
        // Settings come first, so that a refused marker never leaves state to expire.
        _ if claim.has_lost_mark(found) => match restored(topic, found) {
            wanted if wanted != found.own && !claim.has_tried_restoring => Ok(Some(Step::Configure(wanted))),
            _ => marker(),
        },
        (mark, _) if claim.awaits_marker && mark == found.marker.as_deref() => marker(),
        (_, ClaimOrder::None) if claim.may_adopt && found.marker.is_some() => marker(),
        (_, ClaimOrder::None) if claim.may_adopt => change(topic, found, claim),
        (Some(_), ClaimOrder::None) => {
            let message = format!("topic {name} was made for another object, and may still hold its events: {remedy}");
            Err(Failure::retry(CLAIMED, message))
        }
        (Some(_), _) | (None, ClaimOrder::Later) => claimed(),
        (None, _) if topic.internal => {
            Err(Failure::retry(NOT_OWNED, format!("topic {name} exists already: {consent}")))
        }
        (None, _) => difference(topic, found).map_or(Ok(None), |difference| {
            let message =
                format!("topic {name} existed already, and has {difference}: match the spec to it, or {consent}");
            Err(Failure::retry(NOT_OWNED, message))
        }),
    }
}

/// The config overrides that `topic` should have. Those of `found` that others have set are kept.
pub(super) fn settings(topic: &Topic, found: &TopicDescription) -> TopicSettings {
    let (own, mut settings) = (&found.own, found.own.clone());
    settings.retain(|name, _| !topic.released.contains(name));
    settings.extend(topic.preferred.clone().into_iter().chain(topic.required.clone()));
    let limit = own.get(MAX_MESSAGE_BYTES).and_then(|bytes| bytes.parse().ok());
    settings.extend(
        topic
            .least_message_bytes
            .filter(|least| Some(*least) > limit)
            .map(|least| (MAX_MESSAGE_BYTES.to_owned(), least.to_string())),
    );
    settings.extend(found.marker.is_none().then(|| (MARK_SETTING.to_owned(), topic.mark.clone())));
    settings
}

/// The [`settings`] of a topic that has lost its mark. That is not put back: whatever removed it would do so again.
fn restored(topic: &Topic, found: &TopicDescription) -> TopicSettings {
    let mut settings = settings(topic, found);
    settings.remove(MARK_SETTING);
    settings.extend(found.own.get(MARK_SETTING).map(|value| (MARK_SETTING.to_owned(), value.clone())));
    settings
}

/// The next change to a topic that the object may alter. Configs come first, so that a rejected partition or replica
/// count never leaves state unprotected.
fn change(topic: &Topic, found: &TopicDescription, claim: &TopicClaim) -> Result<Option<Step>, Failure> {
    let (name, wanted) = (&topic.name, settings(topic, found));
    if wanted != found.own {
        return Ok(Some(Step::Configure(wanted)));
    }
    if let Some(wanted) = topic.replication.unmet(found.replication) {
        let has = found.replication;
        let remedy = "reassign its partitions with Kafka's tools, or match the spec to it";
        return Err(Failure::retry(MISMATCH, format!("topic {name} has {has} replicas, not {wanted}: {remedy}")));
    }
    let Some(wanted) = topic.partitions.unmet(found.partitions) else { return Ok(None) };
    let has = format!("topic {name} has {} partitions, not {wanted}", found.partitions);
    // An internal topic that has shrunk was replaced, and has lost what it held.
    let has_shrunk = claim.recorded.as_ref().is_some_and(|recorded| found.partitions < recorded.partitions);
    let is_multiple = wanted.is_multiple_of(found.partitions);
    let in_use =
        |problem: String| Err(Failure::retry("PartitionsInUse", format!("{has}, and {problem}")).needing_edit());
    match &claim.pinned_by {
        _ if topic.internal && is_multiple && !has_shrunk => Ok(Some(Step::Grow(wanted))),
        _ if topic.internal => Err(Failure::retry(MISMATCH, format!("{has}, so keys would miss their state"))),
        _ if wanted < found.partitions => {
            Err(Failure::retry(MISMATCH, format!("{has}, and Kafka cannot remove any")).needing_edit())
        }
        Some(Pin::State(processor)) => {
            in_use(format!("they cannot change while StreamProcessor {processor} keeps its state there"))
        }
        Some(Pin::Input(processor)) if !is_multiple => in_use(format!(
            "while StreamProcessor {processor} keeps state by key they can only grow to a multiple, {}",
            next_multiple(found.partitions, wanted)
        )),
        _ => Ok(Some(Step::Grow(wanted))),
    }
}

fn difference(topic: &Topic, found: &TopicDescription) -> Option<String> {
    let count = |wanted: Option<u16>, has, what| wanted.map(|wanted| format!("{has} {what}, not {wanted}"));
    let setting = |(name, wanted): (&String, &String)| {
        let has = found.setting(name).unwrap_or_default();
        (has != wanted).then(|| format!("{name}={has}, not {wanted}"))
    };
    count(topic.partitions.unmet(found.partitions), found.partitions, "partitions")
        .or_else(|| count(topic.replication.unmet(found.replication), found.replication, "replicas"))
        .or_else(|| topic.required.iter().find_map(setting))
}

/// Why the object with `mark` may not delete `found`, or `None` if it may.
pub(super) fn reason_to_keep(found: &TopicDescription, mark: &str, claim: &TopicClaim) -> Option<&'static str> {
    match claim.order {
        ClaimOrder::None if found.marker.is_some() && found.id.is_none() && !claim.may_adopt => {
            Some("the brokers keep no mark and give no id, so it may be a later topic of that name")
        }
        ClaimOrder::None if found.has_mark(mark) || claim.has_lost_mark(found) => None,
        ClaimOrder::None if claim.may_adopt && found.mark().is_none() => None,
        ClaimOrder::None => Some("it was not made for this object"),
        _ => Some("another object names it too"),
    }
}

#[cfg(test)]
mod tests {
    use super::{ClaimOrder::*, *};
    use crate::resources::topic::Count;

    const OURS: &str = "9100000000000000001";
    const THEIRS: &str = "9100000000000000002";

    fn pairs(pairs: &[(&str, &str)]) -> TopicSettings {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
    }

    fn bare() -> Topic {
        Topic {
            name: "t".into(),
            mark: OURS.into(),
            partitions: Count::Initially(10),
            replication: Replication::DefaultOr(1),
            required: pairs(&[]),
            preferred: pairs(&[]),
            released: Vec::new(),
            least_message_bytes: Option::None,
            internal: false,
        }
    }

    fn found(mark: &str) -> TopicDescription {
        let own = pairs(&[(MARK_SETTING, mark), ("segment.ms", "5")]);
        let inherited = pairs(&[(CLEANUP_POLICY, "delete"), (RETENTION_MS, "7"), (RETENTION_BYTES, "-1")]);
        TopicDescription { partitions: 3, replication: 1, own, inherited, ..TopicDescription::default() }
    }

    fn outcome(topic: &Topic, found: Option<&TopicDescription>, claim: &TopicClaim) -> &'static str {
        match next_step(topic, found, claim) {
            Ok(Option::None) => "use",
            Ok(Some(Step::Create { .. })) => "create",
            Ok(Some(Step::Configure(_))) => "configure",
            Ok(Some(Step::Grow(_))) => "grow",
            Ok(Some(Step::Marker(_))) => "marker",
            Err(failure) => failure.reason,
        }
    }

    #[test]
    fn only_the_owner_or_one_with_consent_and_no_rival_changes_or_deletes_a_topic() {
        // The topic's mark, the claim order and may_adopt; then what the object does, and whether it may delete.
        for (mark, order, may_adopt, expected, deletes) in [
            (OURS, None, false, "use", true),
            (OURS, Later, true, "use", false),
            ("3600000", None, false, "use", false),
            ("3600000", None, true, "configure", true),
            ("3600000", First, true, "use", false),
            ("3600000", Later, true, CLAIMED, false),
            (THEIRS, None, false, CLAIMED, false),
            (THEIRS, None, true, "configure", false),
            (THEIRS, First, true, CLAIMED, false),
        ] {
            let (found, claim) = (found(mark), TopicClaim { order, may_adopt, ..TopicClaim::default() });
            assert_eq!(outcome(&bare(), Some(&found), &claim), expected, "{mark} {claim:?}");
            assert_eq!(reason_to_keep(&found, OURS, &claim).is_none(), deletes, "{mark} {claim:?}");
        }
    }

    #[test]
    fn a_topic_without_a_mark_is_known_by_its_marker_or_its_id() {
        let had = |id: &str, owned| TopicClaim {
            recorded: Some(RecordedTopic { id: Some(id.into()), partitions: 3, owned }),
            ..TopicClaim::default()
        };
        let (new, id, none) = (TopicClaim::default, Some("id"), Option::None);
        // The topic's id and marker, and the claim; then what the object does, whether it may delete, and a loss.
        for (id, marker, claim, expected, deletes, is_loss) in [
            (id, Some(OURS), new(), "use", true, false),
            (id, Some(THEIRS), new(), CLAIMED, false, false),
            (id, Some(THEIRS), had("id", true), CLAIMED, false, false),
            (id, Some(THEIRS), TopicClaim { may_adopt: true, ..new() }, "marker", false, false),
            (id, none, had("id", true), "marker", true, false),
            (id, none, TopicClaim { order: First, ..had("id", true) }, "marker", false, false),
            (id, none, had("id", false), "use", false, false),
            (id, none, had("earlier", true), "use", false, true),
            (id, none, had("earlier", false), "use", false, true),
            (id, none, TopicClaim { awaits_marker: true, ..new() }, "marker", false, false),
            (none, Some(OURS), new(), "use", false, false),
            (none, Some(THEIRS), TopicClaim { awaits_marker: true, ..new() }, "marker", false, false),
        ] {
            // The setting is as Redpanda caps it.
            let (id, marker) = (id.map(String::from), marker.map(String::from));
            let found = TopicDescription { id, marker, ..found("9223372036854") };
            let sign = claim.recorded.as_ref().and_then(|recorded| recorded.sign_of_replacement(&found));
            let got = (outcome(&bare(), Some(&found), &claim), reason_to_keep(&found, OURS, &claim).is_none());
            assert_eq!((got, sign.is_some()), ((expected, deletes), is_loss), "{found:?} {claim:?}");
        }
    }

    #[test]
    fn settings_that_went_with_the_mark_are_restored_before_the_marker_is_made() {
        let compact = pairs(&[(CLEANUP_POLICY, "compact")]);
        let (restore, marker) = (Some(Step::Configure(compact.clone())), Some(Step::Marker(OURS.into())));
        let changelog = Topic { required: compact.clone(), internal: true, ..bare() };
        let state = Topic { preferred: compact.clone(), ..bare() };
        for (topic, id, own, has_tried_restoring, expected) in [
            (&changelog, "id", pairs(&[]), false, Ok(restore.clone())),
            (&state, "id", pairs(&[]), false, Ok(restore)),
            (&changelog, "id", compact, false, Ok(marker.clone())),
            (&changelog, "id", pairs(&[]), true, Ok(marker)),
            (&changelog, "later", pairs(&[]), false, Err(NOT_OWNED)),
        ] {
            let recorded = Some(RecordedTopic { id: Some("id".into()), partitions: 3, owned: true });
            // A marker that was refused in an earlier pass is still awaited.
            let claim =
                TopicClaim { recorded, awaits_marker: id == "id", has_tried_restoring, ..TopicClaim::default() };
            let found = TopicDescription { id: Some(id.into()), own, ..found("") };
            assert_eq!(next_step(topic, Some(&found), &claim).map_err(|it| it.reason), expected, "{found:?}");
        }
    }

    #[test]
    fn a_missing_topic_is_made_unless_it_held_state_or_another_comes_first() {
        for (claim, expected) in [
            (TopicClaim::default(), "create"),
            (TopicClaim { order: First, ..TopicClaim::default() }, "create"),
            (TopicClaim { order: Later, ..TopicClaim::default() }, CLAIMED),
            (TopicClaim { must_exist: true, ..TopicClaim::default() }, "StateLost"),
        ] {
            assert_eq!(outcome(&bare(), Option::None, &claim), expected);
        }
    }

    #[test]
    fn a_difference_is_mended_or_named() {
        let partitions = |count| Topic { partitions: Count::Exactly(count), ..bare() };
        let pinned = TopicClaim { pinned_by: Some(Pin::Input("p".into())), ..TopicClaim::default() };
        // For our own topic, the same under a stateful processor, and one without a mark.
        for (topic, expected) in [
            (partitions(3), ["use", "use", "use"]),
            (partitions(4), ["grow", "PartitionsInUse", NOT_OWNED]),
            (partitions(6), ["grow", "grow", NOT_OWNED]),
            (Topic { internal: true, ..partitions(6) }, ["grow", "grow", NOT_OWNED]),
            (partitions(2), [MISMATCH, MISMATCH, NOT_OWNED]),
            (Topic { internal: true, ..partitions(4) }, [MISMATCH, MISMATCH, NOT_OWNED]),
            (Topic { internal: true, ..bare() }, ["use", "use", NOT_OWNED]),
            (Topic { replication: Replication::Given(Count::Exactly(3)), ..bare() }, [MISMATCH, MISMATCH, NOT_OWNED]),
            (Topic { required: pairs(&[(RETENTION_MS, "7")]), ..bare() }, ["configure", "configure", "use"]),
            (Topic { required: pairs(&[(RETENTION_MS, "8")]), ..bare() }, ["configure", "configure", NOT_OWNED]),
            (Topic { preferred: pairs(&[(CLEANUP_POLICY, "compact")]), ..bare() }, ["configure", "configure", "use"]),
        ] {
            let cases = [(OURS, &TopicClaim::default()), (OURS, &pinned), ("1", &TopicClaim::default())];
            assert_eq!(cases.map(|(mark, claim)| outcome(&topic, Some(&found(mark)), claim)), expected, "{topic:?}");
        }
    }

    #[test]
    fn a_changelog_may_have_grown_to_a_multiple_of_what_status_says() {
        for (had, expected) in [(1, "use"), (3, "use"), (2, MISMATCH), (6, MISMATCH)] {
            let topic = Topic { internal: true, partitions: Count::MultipleOf(had), ..bare() };
            let recorded = Some(RecordedTopic { id: Option::None, partitions: had, owned: true });
            let claim = TopicClaim { recorded, ..TopicClaim::default() };
            assert_eq!(outcome(&topic, Some(&found(OURS)), &claim), expected, "{had}");
        }
    }

    #[test]
    fn a_size_limit_is_raised_and_never_lowered() {
        let topic = Topic { least_message_bytes: Some(20), ..bare() };
        for (own, expected) in
            [(&[][..], "20"), (&[(MAX_MESSAGE_BYTES, "3")], "20"), (&[(MAX_MESSAGE_BYTES, "100")], "100")]
        {
            let found = TopicDescription { own: pairs(own), ..TopicDescription::default() };
            assert_eq!(settings(&topic, &found)[MAX_MESSAGE_BYTES], expected);
        }
    }

    #[test]
    fn a_topic_was_replaced_if_it_shrank_or_lost_its_mark() {
        for (partitions, owned, mark, expected) in
            [(3, true, OURS, false), (2, false, "1", false), (3, true, "1", true), (4, false, "1", true)]
        {
            let recorded = RecordedTopic { id: Option::None, partitions, owned };
            assert_eq!(recorded.sign_of_replacement(&found(mark)).is_some(), expected);
        }
    }

    #[test]
    fn a_change_keeps_what_others_have_set() {
        let mut found = found(OURS);
        found.own.extend(pairs(&[(RETENTION_MS, "1"), (CLEANUP_POLICY, "compact")]));
        assert!(!found.expires() && self::found(OURS).expires());
        let topic = Topic { released: vec![RETENTION_MS.into()], ..bare() };
        let expected = pairs(&[(MARK_SETTING, OURS), ("segment.ms", "5"), (CLEANUP_POLICY, "compact")]);
        assert_eq!(next_step(&topic, Some(&found), &TopicClaim::default()).unwrap(), Some(Step::Configure(expected)));
    }
}
