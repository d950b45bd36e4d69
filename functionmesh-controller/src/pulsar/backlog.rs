//! A subscription's backlog, from the statistics of its topics. Pulsar counts entries, so a batch of messages is one.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use shared::{
    Failure,
    backlog::{Backlog, Part, age},
};

use super::{Admin, UNSUPPORTED};
use crate::api::{Guarantee, Spec, Topic, or};

const STATS_QUERY: &str = "getEarliestTimeInBacklog=true&subscriptionBacklogSize=false&perPartition=false\
                           &excludePublishers=true&excludeConsumers=true";
/// The age from which a backlog is compared with its topic's time to live.
const RETENTION_FROM: Duration = Duration::from_secs(30);

/// The subscription of a Function or a Sink.
pub(crate) struct Subscription {
    name: String,
    /// Each topic's path in the admin API.
    topics: Vec<[String; 4]>,
    /// Whether each partition has only one active consumer.
    is_failover: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stats {
    subscriptions: HashMap<String, SubscriptionStats>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubscriptionStats {
    msg_backlog: i64,
    msg_delayed: i64,
    earliest_msg_publish_time_in_backlog: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PartitionedLogs {
    partitions: HashMap<String, Log>,
}

/// The internal statistics of a partition.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Log {
    last_confirmed_entry: String,
    cursors: HashMap<String, Cursor>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cursor {
    read_position: String,
    messages_consumed_counter: i64,
}

/// A ledger and an entry in it.
fn position(text: &str) -> Option<(i64, i64)> {
    let (ledger, entry) = text.split_once(':')?;
    ledger.parse().ok().zip(entry.parse().ok())
}

impl Subscription {
    /// `spec` has its defaults.
    pub(crate) fn of(spec: &Spec) -> Result<Self, Failure> {
        let topics = spec
            .input
            .consumers()
            .into_iter()
            .map(|(name, consumer)| Topic::parse(name).filter(|_| !consumer.is_regex_pattern)?.admin_path());
        let topics = topics.collect::<Option<Vec<_>>>().filter(|topics| !topics.is_empty());
        let message = "the controller measures only persistent topics that are named one by one";
        Ok(Self {
            name: or(&spec.subscription_name, &format!("{}/{}/{}", spec.tenant, spec.namespace, spec.name)).to_owned(),
            topics: topics.ok_or_else(|| Failure::stalled(UNSUPPORTED, message))?,
            is_failover: spec.retain_ordering || spec.processing_guarantee == Some(Guarantee::EffectivelyOnce),
        })
    }

    pub(crate) async fn measure(&self, admin: &Admin) -> Result<Backlog, Failure> {
        let (mut backlog, mut partitions) = (Backlog::default(), 0);
        for topic in &self.topics {
            let path = |last| [topic[0].as_str(), &topic[1], &topic[2], &topic[3], last];
            let (stats, logs) = match admin.get::<Stats>(&path("stats"), STATS_QUERY).await? {
                Some(stats) => (Some(stats), Vec::from_iter(admin.get::<Log>(&path("internalStats"), "").await?)),
                None => {
                    let logs = admin.get::<PartitionedLogs>(&path("partitioned-internalStats"), "").await?;
                    let logs = logs.unwrap_or_default().partitions.into_values().collect();
                    (admin.get(&path("partitioned-stats"), STATS_QUERY).await?, logs)
                }
            };
            partitions += logs.len();
            let Some(oldest) = self.add(&mut backlog, stats.unwrap_or_default(), &logs) else { continue };
            backlog.oldest = Some(backlog.oldest.map_or(oldest, |other| other.min(oldest)));
            let ratio = match age(oldest) {
                age if age < RETENTION_FROM => Some(0.0),
                // A consumer's login need not be allowed to ask.
                age => match admin.get::<u32>(&path("messageTTL"), "applied=true").await {
                    Ok(Some(seconds @ 1..)) => Some(age.as_secs_f64() / f64::from(seconds)),
                    _ => None,
                },
            };
            backlog.retention_ratio = backlog.retention_ratio.into_iter().chain(ratio).reduce(f64::max);
        }
        Ok(Backlog { max_replicas: self.is_failover.then(|| partitions.try_into().unwrap_or(u32::MAX)), ..backlog })
    }

    /// Adds a topic to `backlog`, and returns the time of its oldest unacknowledged message.
    fn add(&self, backlog: &mut Backlog, stats: Stats, logs: &[Log]) -> Option<Timestamp> {
        let Some(own) = stats.subscriptions.get(&self.name) else {
            // Pulsar keeps nothing for a subscription until an instance has made it.
            backlog.needs_replica = true;
            backlog.parts.push(Part::default());
            return None;
        };
        let cursor = String::from_iter(url::form_urlencoded::byte_serialize(self.name.as_bytes()));
        let cursors = || logs.iter().filter_map(|log| Some((log, log.cursors.get(&cursor)?)));
        // An instance keeps what it has been sent, so a new one could not help with messages that keep failing.
        let has_unsent = cursors().any(|(log, it)| position(&it.read_position) <= position(&log.last_confirmed_entry));
        let events = own.msg_backlog.max(0).unsigned_abs();
        backlog.events = backlog.events.saturating_add(events);
        backlog.needs_replica |= events > 0;
        backlog.parts.push(Part {
            finished: cursors().fold(0, |sum, (_, cursor)| sum.saturating_add(cursor.messages_consumed_counter)),
            scalable: if has_unsent { events.saturating_sub(own.msg_delayed.max(0).unsigned_abs()) } else { 0 },
        });
        let millis = Some(own.earliest_msg_publish_time_in_backlog).filter(|millis| events > 0 && *millis > 0)?;
        Timestamp::from_millisecond(millis).ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_what_has_yet_to_be_sent_calls_for_replicas() {
        let stats = json!({"subscriptions": {"a/b": {"msgBacklog": 40, "msgDelayed": 4}}});
        for (name, read, expected) in [("a/b", "7:10", (40, 36)), ("a/b", "7:100", (40, 0)), ("new", "7:10", (0, 0))] {
            let cursors = json!({"a%2Fb": {"readPosition": read, "messagesConsumedCounter": 5}});
            let log = from_value(json!({"lastConfirmedEntry": "7:99", "cursors": cursors})).unwrap();
            let mut backlog = Backlog::default();
            let subscription = Subscription { name: name.into(), topics: Vec::new(), is_failover: false };
            subscription.add(&mut backlog, from_value(stats.clone()).unwrap(), &[log]);
            assert_eq!((backlog.events, backlog.parts[0].scalable), expected, "{name} {read}");
            assert!(backlog.needs_replica);
        }
    }
}
