//! Our options. They are annotations, because Knative's CRDs and webhooks would erase or refuse new fields.

use std::{ops::RangeInclusive, time::Duration};

use delivery::{
    PAUSED,
    dead_letter::{REDRIVE_FILTER, REDRIVE_ID, REDRIVE_RATE, SKIP},
};
pub(crate) use delivery::{REPLAY_ID, REPLAY_TO};
pub(crate) use kafka::replay::ReplayTarget;
pub(super) use kafka::replay::positions;
use shared::Failure;

use super::{
    BATCH_SIZE, DEAD_LETTER_TOPIC, DeliveryOptions, FILTER, ON_OUTAGE, ORDER_BY, ORDERING, SINK_SECRET, Strings,
};

pub(crate) const MAX_IN_FLIGHT: &str = "weir.dev/max-in-flight";
pub(crate) const MAX_RATE: &str = "weir.dev/max-rate";
pub(crate) const DELETION_POLICY: &str = "weir.dev/deletion-policy";
pub(crate) const UNDELIVERABLE: &str = "weir.dev/undeliverable";
const STALLED_AFTER: &str = "weir.dev/stalled-after";
const CLIENT_PROPERTIES: &str = "weir.dev/client-properties";

/// The options that a group copies to its Consumers unchanged. It divides the two limits among them instead.
pub(crate) const MEMBER_OPTIONS: [&str; 11] = [
    UNDELIVERABLE,
    STALLED_AFTER,
    CLIENT_PROPERTIES,
    ORDERING,
    ORDER_BY,
    BATCH_SIZE,
    FILTER,
    ON_OUTAGE,
    SINK_SECRET,
    DEAD_LETTER_TOPIC,
    SKIP,
];
/// The options that only the Consumer which runs a redrive gets.
pub(crate) const REDRIVE_OPTIONS: [&str; 3] = [REDRIVE_ID, REDRIVE_FILTER, REDRIVE_RATE];
pub(crate) const GROUP_OPTIONS: [&str; 6] = [MAX_IN_FLIGHT, MAX_RATE, DELETION_POLICY, PAUSED, REPLAY_ID, REPLAY_TO];

/// Every option that users may set.
pub(crate) fn all_options() -> Vec<&'static str> {
    [&GROUP_OPTIONS[..], &MEMBER_OPTIONS, &REDRIVE_OPTIONS].concat()
}

enum Allowed {
    Number(RangeInclusive<u32>),
    OneOf(&'static [&'static str]),
    Name,
}

/// The client properties that users may set. None can lose a record, reach a file or another host, or lift the bounds
/// on memory.
const PROPERTIES: &[(&str, Allowed)] = &[
    ("auto.commit.interval.ms", Allowed::Number(100..=60_000)),
    ("check.crcs", Allowed::OneOf(&["true", "false"])),
    ("client.id", Allowed::Name),
    ("client.rack", Allowed::Name),
    ("fetch.max.bytes", Allowed::Number(65_536..=1_048_576)),
    ("fetch.min.bytes", Allowed::Number(1..=524_288)),
    ("fetch.wait.max.ms", Allowed::Number(10..=2_000)),
    ("heartbeat.interval.ms", Allowed::Number(100..=100_000)),
    ("isolation.level", Allowed::OneOf(&["read_committed", "read_uncommitted"])),
    ("max.partition.fetch.bytes", Allowed::Number(1_024..=524_288)),
    ("session.timeout.ms", Allowed::Number(1_000..=300_000)),
    ("topic.metadata.refresh.interval.ms", Allowed::Number(1_000..=3_600_000)),
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Options {
    pub(crate) paused: bool,
    pub(crate) replay: Option<Replay>,
    pub(crate) max_in_flight: Option<u32>,
    /// Records a second.
    pub(crate) max_rate: Option<f64>,
    /// Whether a record that nobody accepts is held, instead of being dropped.
    pub(crate) hold: bool,
    pub(crate) stalled_after: Duration,
    pub(crate) properties: Strings,
    pub(crate) delivery: DeliveryOptions,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Replay {
    pub(crate) id: String,
    pub(crate) to: ReplayTarget,
}

impl Options {
    pub(crate) fn parse(annotations: &Strings) -> Result<Self, Failure> {
        deletes_offsets(annotations)?;
        let id = read(annotations, REPLAY_ID, |id| {
            (id.len() <= 63).then(|| id.to_owned()).ok_or("may have at most 63 characters".to_owned())
        })?;
        let replay = match (id, read(annotations, REPLAY_TO, ReplayTarget::parse)?) {
            (Some(id), Some(to)) => Some(Replay { id, to }),
            (None, None) => None,
            _ => return Err(invalid(REPLAY_ID, format!("goes together with {REPLAY_TO}: set both or neither"))),
        };
        let stalled_after = read(annotations, STALLED_AFTER, delivery::parse_duration)?;
        Ok(Self {
            paused: read(annotations, PAUSED, |text| either(text, "true", "false"))?.unwrap_or(false),
            replay,
            max_in_flight: read(annotations, MAX_IN_FLIGHT, |text| number(text, &(1..=1000)))?,
            max_rate: read(annotations, MAX_RATE, |text| number(text, &(1e-9..=1e9)))?,
            hold: read(annotations, UNDELIVERABLE, |text| either(text, "hold", "drop"))?.unwrap_or(true),
            stalled_after: stalled_after.unwrap_or(Duration::from_secs(60)).max(Duration::from_secs(1)),
            properties: read(annotations, CLIENT_PROPERTIES, properties)?.unwrap_or_default(),
            delivery: DeliveryOptions::parse(annotations)?,
        })
    }

    /// Checks that a replay and a skip name only offsets of the `topics` that are read.
    pub(crate) fn check_topics(&self, topics: &[String]) -> Result<(), Failure> {
        let replayed = match &self.replay {
            Some(Replay { to: ReplayTarget::Offsets(offsets), .. }) => Some(offsets.keys()),
            _ => None,
        };
        let skipped = self.delivery.skip.iter().map(|(topic, ..)| topic);
        let skipped = skipped.filter(|topic| Some(*topic) != self.delivery.dead_letter_topic.as_ref());
        let mut named = replayed.into_iter().flatten().map(|it| (REPLAY_TO, it)).chain(skipped.map(|it| (SKIP, it)));
        let other = named.find(|(_, topic)| !topics.contains(topic));
        other.map_or(Ok(()), |(key, topic)| Err(invalid(key, format!("{topic:?} is not among the topics"))))
    }
}

/// Whether the Kafka group is deleted with its object.
pub(crate) fn deletes_offsets(annotations: &Strings) -> Result<bool, Failure> {
    Ok(read(annotations, DELETION_POLICY, |text| either(text, "delete", "keep"))?.unwrap_or(false))
}

/// Parses an annotation. An empty one counts as none.
pub(crate) fn read<T>(
    annotations: &Strings,
    key: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Failure> {
    let text = annotations.get(key).map(|text| text.trim()).filter(|text| !text.is_empty());
    text.map(parse).transpose().map_err(|problem| invalid(key, problem))
}

pub(super) fn invalid(key: &str, problem: String) -> Failure {
    Failure::invalid(&format!("metadata.annotations[{key}]"), problem)
}

pub(super) fn either(text: &str, yes: &str, no: &str) -> Result<bool, String> {
    (text == yes || text == no).then_some(text == yes).ok_or_else(|| format!("must be {yes} or {no}"))
}

pub(crate) fn number<T>(text: &str, range: &RangeInclusive<T>) -> Result<T, String>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("must be a number from {} to {}", range.start(), range.end()))
}

fn properties(text: &str) -> Result<Strings, String> {
    let property = |entry: &str| {
        let (name, value) = entry.split_once('=').map_or((entry, ""), |(name, value)| (name.trim(), value.trim()));
        let Some((_, allowed)) = PROPERTIES.iter().find(|(known, _)| *known == name) else {
            let known: Vec<_> = PROPERTIES.iter().map(|(name, _)| *name).collect();
            return Err(format!("{name:?} is none of {}", known.join(", ")));
        };
        let value = match allowed {
            // In its plain form, or librdkafka would read a leading zero as octal.
            Allowed::Number(range) => number(value, range).map(|number| number.to_string()),
            Allowed::OneOf(values) if values.contains(&value) => Ok(value.to_owned()),
            Allowed::OneOf(values) => Err(format!("must be {}", values.join(" or "))),
            Allowed::Name if (1..=255).contains(&value.len()) && !value.contains(char::is_control) => Ok(value.into()),
            Allowed::Name => Err("must have 1 to 255 characters".to_owned()),
        };
        value.map(|value| (name.to_owned(), value)).map_err(|problem| format!("{name} {problem}"))
    };
    text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty()).map(property).collect()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use kafka::replay::Offsets;

    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<Options, Failure> {
        Options::parse(&pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect())
    }

    #[test]
    fn options_are_read() {
        let properties = "client.id = a b,\n session.timeout.ms=06000\n";
        let replay = [(REPLAY_ID, "1"), (REPLAY_TO, "1970-01-01T01:00:01+01:00")];
        let options = parse(&[(MAX_RATE, "0.5"), (PAUSED, ""), (CLIENT_PROPERTIES, properties), replay[0], replay[1]]);
        let options = options.unwrap();
        assert_eq!((options.max_rate, options.paused, options.hold), (Some(0.5), false, true));
        assert_eq!(Vec::from_iter(options.properties.values()), ["a b", "6000"]);
        assert_eq!(options.replay.unwrap().to, ReplayTarget::Time(Timestamp::from_second(1).unwrap()));
    }

    #[test]
    fn a_replay_takes_offsets_of_single_partitions() {
        let options = parse(&[(REPLAY_ID, "1"), (REPLAY_TO, "a.b:0=17, a.b : 3 = 5\nc:0=0,")]).unwrap();
        let expected = Offsets::from([("a.b".into(), [(0, 17), (3, 5)].into()), ("c".into(), [(0, 0)].into())]);
        assert_eq!(options.replay.as_ref().unwrap().to, ReplayTarget::Offsets(expected));
        assert_eq!(options.check_topics(&["a.b".into(), "c".into()]), Ok(()));
        assert!(options.check_topics(&["c".into()]).unwrap_err().message.contains("\"a.b\" is not among the topics"));
    }

    #[test]
    fn a_bad_value_is_refused_under_its_name() {
        for (key, value) in [
            (PAUSED, "yes"),
            (MAX_IN_FLIGHT, "0"),
            (MAX_RATE, "NaN"),
            (UNDELIVERABLE, "retry"),
            (DELETION_POLICY, "Delete"),
            (STALLED_AFTER, "60s"),
            (REPLAY_ID, "alone"),
            (REPLAY_TO, "1969-12-31T23:59:59Z"),
            (REPLAY_TO, "17"),
            (REPLAY_TO, "a:0=-1"),
            (REPLAY_TO, "a:0=1,a:0=2"),
            (ORDERING, "ordered"),
            (ORDER_BY, "subject"),
            (BATCH_SIZE, "1001"),
            (FILTER, "type ="),
            (ON_OUTAGE, "drop"),
            (SINK_SECRET, "other/login"),
            (DEAD_LETTER_TOPIC, "a b"),
            (REDRIVE_ID, "without-a-topic"),
            (REDRIVE_RATE, "0"),
            (SKIP, "17"),
            (CLIENT_PROPERTIES, "plugin.library.paths=/x"),
            (CLIENT_PROPERTIES, "enable.auto.offset.store=true"),
            (CLIENT_PROPERTIES, "max.partition.fetch.bytes=999999999"),
        ] {
            let message = parse(&[(key, value)]).unwrap_err().message;
            assert!(message.starts_with(&format!("metadata.annotations[{key}]: ")), "{message}");
        }
    }
}
