//! The checks that a durable must pass before anything is pulled from it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use shared::Failure;

use super::{
    Connection, TriggerId, durables,
    info::ConsumerInfo,
    jetstream::{Api, CONSUMER_NOT_FOUND},
};
use crate::{
    api::{Order, subject},
    tenancy::AllowedSubjects,
};

/// A durable, and what is expected of it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Binding {
    pub stream: String,
    pub consumer: String,
    pub ownership: Ownership,
    pub order: Order,
    /// Whether its order needs a single reader.
    pub is_exclusive: bool,
}

/// Whether the trigger created the durable or binds to an existing one, with what its config must match.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Ownership {
    Owned { topic: String, ack_wait: Duration },
    Bound { topic: Option<String>, allowed: AllowedSubjects, dead_letter_subject: Option<String> },
}

/// The limits in a durable's config that pull requests and acks must respect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ConsumerLimits {
    pub ack_wait: Duration,
    pub max_ack_pending: usize,
    pub max_batch: usize,
    pub max_bytes: usize,
    pub max_expires: Duration,
    /// The creation time, which distinguishes it from an earlier durable of the same name.
    pub created: Option<Timestamp>,
}

impl Binding {
    /// Whether a message on this subject may be the durable's. A read by sequence passes by the durable's filter.
    pub(super) fn may_read(&self, name: &str) -> bool {
        match &self.ownership {
            Ownership::Owned { topic, .. } => subject::overlaps(topic, name),
            Ownership::Bound { topic, allowed, .. } => {
                topic.as_ref().is_none_or(|topic| subject::overlaps(topic, name)) && allowed.check(name).is_ok()
            }
        }
    }

    pub(super) async fn check(
        &self,
        connection: &Connection,
        trigger: &TriggerId,
    ) -> Result<(ConsumerLimits, ConsumerInfo), Failure> {
        let Self { stream, consumer, ownership, .. } = self;
        let api = Api::new(connection, stream)?;
        let missing =
            |what| Failure::retry(CONSUMER_NOT_FOUND, format!("consumer {consumer} of stream {stream} {what}"));
        let live = api.consumer(consumer).await?.ok_or_else(|| missing("does not exist"))?;
        let config = &live.config;
        let limits = ConsumerLimits { created: live.created, ..parse_limits(config) };
        match ownership {
            Ownership::Owned { topic, ack_wait } => {
                let current = config["filter_subject"] == **topic && limits.ack_wait == *ack_wait;
                if !(current && durables::is_owned_by(config, trigger)) {
                    return Err(missing("does not match the trigger yet"));
                }
            }
            Ownership::Bound { topic, allowed, dead_letter_subject } => {
                let unsuitable = |fault| Failure::retry("ConsumerUnsuitable", format!("consumer {consumer} {fault}"));
                check_bindable(config, &trigger.namespace).map_err(unsuitable)?;
                let mut subjects = live.filters();
                if subjects.is_empty()
                    && (topic.is_some() || dead_letter_subject.is_some() || *allowed != AllowedSubjects::All)
                {
                    subjects = api.stream().await?.subjects;
                }
                for read in &subjects {
                    allowed.check(read)?;
                    if topic.as_ref().is_some_and(|topic| !subject::covers(topic, read)) {
                        return Err(unsuitable("reads more than spec.topic; widen the topic or leave it out"));
                    }
                    if dead_letter_subject.as_ref().is_some_and(|name| subject::overlaps(read, name)) {
                        return Err(unsuitable("reads spec.deadLetterSubject, and so its own dead letters"));
                    }
                }
            }
        }
        Ok((limits, live))
    }
}

fn check_bindable(config: &Value, namespace: &str) -> Result<(), &'static str> {
    if durables::owning_namespace(config).is_some_and(|owner| owner != namespace) {
        Err("belongs to a trigger in another namespace")
    } else if config["deliver_subject"].is_string() {
        Err("is a push consumer; only pull consumers can be bound")
    } else if config["ack_policy"] != "explicit" {
        Err("must have the ack policy explicit, or messages could be lost")
    } else if config["max_deliver"].as_i64() > Some(0) {
        Err("must have max_deliver -1, or the server would give up on messages that nobody has accepted")
    } else if config["headers_only"] == true {
        Err("must not be headers_only, or messages would be acknowledged without their payload being delivered")
    } else {
        Ok(())
    }
}

fn parse_limits(config: &Value) -> ConsumerLimits {
    let positive = |value: &Value| value.as_u64().filter(|number| *number > 0);
    let limit = |key: &str| positive(&config[key]).and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    // A list of backoffs takes the place of `ack_wait`.
    let waits = config["backoff"].as_array().into_iter().flatten().chain([&config["ack_wait"]]);
    ConsumerLimits {
        ack_wait: waits.filter_map(positive).min().map_or(Duration::from_secs(30), Duration::from_nanos),
        max_ack_pending: limit("max_ack_pending"),
        max_batch: limit("max_batch"),
        max_bytes: limit("max_bytes"),
        max_expires: positive(&config["max_expires"]).map_or(Duration::MAX, Duration::from_nanos),
        created: None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_consumer_that_loses_nothing_is_bound() {
        for (config, fault) in [
            (json!({"ack_policy": "explicit", "max_deliver": -1}), None),
            (json!({"ack_policy": "explicit", "metadata": {"weir.dev/trigger": "shop/old"}}), None),
            (json!({"ack_policy": "explicit", "metadata": {"weir.dev/trigger": "blog/a"}}), Some("another namespace")),
            (json!({"ack_policy": "explicit", "deliver_subject": "a"}), Some("push")),
            (json!({"ack_policy": "all"}), Some("explicit")),
            (json!({"ack_policy": "explicit", "max_deliver": 5}), Some("max_deliver")),
            (json!({"ack_policy": "explicit", "headers_only": true}), Some("headers_only")),
        ] {
            match (check_bindable(&config, "shop"), fault) {
                (Err(text), Some(fault)) => assert!(text.contains(fault), "{text}"),
                (result, fault) => assert!(result.is_ok() && fault.is_none(), "{config}"),
            }
        }
    }

    #[test]
    fn a_message_outside_the_topic_is_not_read() {
        let bound = |topic| Ownership::Bound { topic, allowed: AllowedSubjects::All, dead_letter_subject: None };
        for (ownership, expected) in [
            (Ownership::Owned { topic: "a.*".into(), ack_wait: Duration::ZERO }, [true, false]),
            (bound(Some("b.>".into())), [false, true]),
            (bound(None), [true, true]),
        ] {
            let binding = Binding {
                stream: "S".into(),
                consumer: "c".into(),
                ownership,
                order: Order::None,
                is_exclusive: false,
            };
            assert_eq!(["a.1", "b.1"].map(|name| binding.may_read(name)), expected);
        }
    }

    #[test]
    fn the_shortest_backoff_is_the_ack_wait() {
        let limits = parse_limits(&json!({"ack_wait": 9, "backoff": [9, 4, 20], "max_batch": 2}));
        assert_eq!((limits.ack_wait, limits.max_batch, limits.max_bytes), (Duration::from_nanos(4), 2, usize::MAX));
    }
}
