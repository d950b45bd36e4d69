//! The parsed responses to `STREAM.INFO` and `CONSUMER.INFO`.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::api::subject;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Retention {
    #[default]
    Limits,
    Interest,
    WorkQueue,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct StreamInfo {
    /// The creation time, which distinguishes it from an earlier stream of the same name.
    pub created: String,
    /// The subjects that its messages may have.
    pub subjects: Vec<String>,
    pub retention: Retention,
    /// The stream's `consumer_limits.inactive_threshold`: how long a consumer may be idle.
    pub max_inactive_threshold: Option<Duration>,
    pub is_replicated: bool,
    pub denies_delete: bool,
    /// The first sequence. All earlier messages have been removed.
    pub first: u64,
    pub last: u64,
    /// When the first and the last message were stored, if there are any.
    pub first_time: Option<Timestamp>,
    pub last_time: Option<Timestamp>,
    pub messages: u64,
    /// The messages between the first and the last that are gone.
    pub interior_deletes: u64,
    pub consumers: u64,
}

impl StreamInfo {
    /// Parses a response. None if a replicated stream has no leader, as a follower's state may be stale.
    pub(super) fn parse(info: &Value) -> Option<Self> {
        let (config, state) = (&info["config"], &info["state"]);
        let from_elsewhere = ["mirror", "sources", "subject_transform"].iter().any(|key| !config[key].is_null());
        let max_inactive_threshold = number(&config["consumer_limits"]["inactive_threshold"]);
        let is_replicated = number(&config["num_replicas"]) > 1;
        (!is_replicated || has_leader(info)).then(|| Self {
            created: info["created"].as_str().unwrap_or_default().to_owned(),
            subjects: if from_elsewhere { vec![">".into()] } else { strings(&config["subjects"]) },
            retention: match config["retention"].as_str() {
                Some("interest") => Retention::Interest,
                Some("workqueue") => Retention::WorkQueue,
                _ => Retention::Limits,
            },
            max_inactive_threshold: (max_inactive_threshold > 0).then(|| Duration::from_nanos(max_inactive_threshold)),
            is_replicated,
            denies_delete: config["deny_delete"] == true,
            first: number(&state["first_seq"]).max(1),
            last: number(&state["last_seq"]),
            first_time: time(&state["first_ts"]).filter(|_| number(&state["messages"]) > 0),
            last_time: time(&state["last_ts"]),
            messages: number(&state["messages"]),
            interior_deletes: number(&state["num_deleted"]),
            consumers: number(&state["consumer_count"]),
        })
    }

    /// Whether a consumer with these filters gets every message.
    pub(super) fn is_covered_by(&self, filters: &[String]) -> bool {
        let is_covered = |stored: &String| filters.iter().any(|filter| subject::covers(filter, stored));
        filters.is_empty() || self.subjects.iter().all(is_covered)
    }
}

/// The limits at which a stream removes messages, whether or not they have been read.
pub(super) struct StreamLimits {
    pub max_age: Option<Duration>,
    /// The greater share of `max_msgs` and of `max_bytes` that is in use.
    pub fullness: Option<f64>,
}

impl StreamLimits {
    pub(super) fn parse(info: &Value) -> Self {
        let (config, state) = (&info["config"], &info["state"]);
        let limit = |name| Some(number(&config[name])).filter(|limit| *limit > 0);
        let share = |(used, name)| Some(number(&state[used]) as f64 / limit(name)? as f64);
        let shares = [("messages", "max_msgs"), ("bytes", "max_bytes")].into_iter().filter_map(share);
        // With `discard: new`, a full stream refuses its publishers instead.
        let fullness = shares.reduce(f64::max).filter(|_| config["discard"] != "new");
        Self { max_age: limit("max_age").map(Duration::from_nanos), fullness }
    }
}

/// A stream sequence, and the consumer sequence (its count of deliveries) at that point.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Cursor {
    pub sequence: u64,
    pub deliveries: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct ConsumerInfo {
    pub config: Value,
    /// The creation time, which distinguishes it from an earlier consumer of the same name.
    pub created: Option<Timestamp>,
    pub delivered: Cursor,
    /// All up to here is acknowledged, or was removed from the stream.
    pub ack_floor: Cursor,
    /// Delivered, and not acknowledged.
    pub in_flight: u64,
    /// Those of them that were delivered more than once.
    pub redelivered: u64,
    /// Not yet delivered.
    pub backlog: u64,
    pub waiting_pulls: u64,
    /// A server of a cluster that has not yet got the consumer's state answers with zeros, and names no leader.
    pub has_leader: bool,
}

impl ConsumerInfo {
    pub(super) fn parse(mut info: Value) -> Self {
        let cursor =
            |it: &Value| Cursor { sequence: number(&it["stream_seq"]), deliveries: number(&it["consumer_seq"]) };
        Self {
            created: time(&info["created"]),
            delivered: cursor(&info["delivered"]),
            ack_floor: cursor(&info["ack_floor"]),
            in_flight: number(&info["num_ack_pending"]),
            redelivered: number(&info["num_redelivered"]),
            backlog: number(&info["num_pending"]),
            waiting_pulls: number(&info["num_waiting"]),
            has_leader: has_leader(&info),
            config: info.get_mut("config").filter(|config| config.is_object()).map(Value::take).unwrap_or_default(),
        }
    }

    /// The filter subjects. Empty for a consumer that gets every subject.
    pub(super) fn filters(&self) -> Vec<String> {
        let mut filters = strings(&self.config["filter_subjects"]);
        filters.extend(self.config["filter_subject"].as_str().filter(|it| !it.is_empty()).map(str::to_owned));
        filters
    }
}

pub(super) fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

fn has_leader(info: &Value) -> bool {
    info["cluster"]["leader"].is_string()
}

/// Parses a timestamp. The server sends the year 1 or 1970 for none.
fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok().filter(|time| *time > Timestamp::UNIX_EPOCH)
}

/// Parses a counter, of which the server omits zeros. No real value is near the cap, which keeps sums from overflowing.
fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(1 << 62)
}
