//! Who else depends on a topic: other objects that want it, and the processors of a Stream.

use std::sync::Arc;

use kafka::streaming::recorded_topic;
use shared::{Key, Object, Pass, cache::Store};

use crate::{
    api::{InboundSpec, ProcessorSpec, Scale},
    broker::{ClaimOrder, Pin},
    resources::names::{self, has_topic},
    settings::Settings,
};

/// The index terms of a Stream: each topic that it may want, whatever the admin's settings are.
pub(crate) fn stream_terms(stream: &Object) -> Vec<String> {
    let named = recorded_topic(stream).or_else(|| names::spec_topic(stream));
    let topics = named.map_or_else(|| vec![stream.key.name.clone(), names::prefixed_topic(stream)], |it| vec![it]);
    topics.iter().map(|topic| topic_term(topic)).collect()
}

pub(crate) fn processor_terms(processor: &Object) -> Vec<String> {
    let mut terms = vec![name_term(processor)];
    if let Ok(spec) = processor.parse::<ProcessorSpec>("spec") {
        let key = |stream| Key::new(&processor.key.namespace, stream);
        terms.extend(spec.streams().map(user_term));
        terms.extend(spec.state_stream().map(|stream| state_term(&key(stream))));
        let keyed = spec.inputs().filter(|_| spec.is_stateful());
        terms.extend(keyed.map(|stream| keyed_term(&key(stream))));
    }
    terms
}

pub(crate) fn inbound_terms(inbound: &Object) -> Vec<String> {
    inbound.parse::<InboundSpec>("spec").iter().map(|spec| user_term(&spec.stream_name)).collect()
}

fn user_term(stream: &str) -> String {
    format!("uses={stream}")
}

fn topic_term(topic: &str) -> String {
    format!("topic={topic}")
}

fn name_term(object: &Object) -> String {
    format!("name={}", object.key.name)
}

fn state_term(stream: &Key) -> String {
    format!("state={stream}")
}

fn keyed_term(stream: &Key) -> String {
    format!("keyed={stream}")
}

pub(super) fn holds_state(pass: &Pass, processors: &Store, stream: &Object) -> bool {
    !processors.find(pass, &state_term(&stream.key)).is_empty()
}

/// A processor that limits the partition count of `stream`: a stateful one that has begun to use it, or one that the
/// cache has omitted, which may keep its state there.
pub(super) fn pinned_by(pass: &Pass, processors: &Store, stream: &Object) -> Option<Pin> {
    let user = |term: String| processors.find(pass, &term).into_iter().find(|processor| has_topic(processor));
    let name = |processor: Arc<Object>| processor.key.name.clone();
    let keeper = user(state_term(&stream.key)).or_else(|| processors.omitted(pass, &stream.key.namespace).pop());
    keeper.map(name).map(Pin::State).or_else(|| user(keyed_term(&stream.key)).map(name).map(Pin::Input))
}

/// Whether a Stream that is new to `topic` would share it with pods of another namespace, which outlast their Stream.
pub(super) fn has_foreign_users(
    pass: &Pass,
    streams: &Store,
    users: [&Store; 2],
    stream: &Object,
    topic: &str,
) -> bool {
    let runs_elsewhere = |user: Arc<Object>| {
        let theirs = || streams.get(pass, &Key::new(&user.key.namespace, topic));
        user.key.namespace != stream.key.namespace
            && user.parse::<Scale>("status").is_ok_and(|it| it.replicas > 0)
            && theirs().and_then(|it| recorded_topic(&it)).is_none_or(|theirs| theirs == topic)
    };
    !has_topic(stream) && users.iter().flat_map(|it| it.find(pass, &user_term(topic))).any(runs_elsewhere)
}

/// The other Streams that want `topic`, and may have it.
pub(super) fn competing_streams(
    pass: &Pass,
    streams: &Store,
    stream: &Object,
    topic: &str,
    settings: &Settings,
) -> Vec<Arc<Object>> {
    let mut all = streams.find(pass, &topic_term(topic));
    all.retain(|other| other.key != stream.key && !other.deleting && names::topic(other, settings) == topic);
    all.retain(|other| settings.check_topic(&other.key.namespace, topic).is_ok());
    all
}

/// The processors of other namespaces that have `group`, or may yet get it.
pub(super) fn competing_processors(
    pass: &Pass,
    processors: &Store,
    processor: &Object,
    group: &str,
) -> Vec<Arc<Object>> {
    let may_have = |other: &Object| names::recorded_group(other).unwrap_or_else(|| names::bare_group(other)) == group;
    let mut all = processors.find(pass, &name_term(processor));
    all.retain(|other| other.key != processor.key && !other.deleting && may_have(other));
    all
}

/// Ranks `object` among its `competitors`. One that already has the topic comes first, then the oldest.
pub(super) fn claim_order(object: &Object, competitors: &[Arc<Object>]) -> ClaimOrder {
    let rank = |it: &Object| (!has_topic(it), it.created, it.key.clone());
    match competitors.iter().map(|competitor| rank(competitor)).min() {
        None => ClaimOrder::None,
        Some(first) if first < rank(object) => ClaimOrder::Later,
        Some(_) => ClaimOrder::First,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn the_holder_comes_before_the_oldest() {
        let stream = |namespace: &str, year: u32, partitions: Option<u16>| {
            let metadata = json!({"namespace": namespace, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
            Arc::new(object("s", json!({"metadata": metadata, "status": {"partitions": partitions}})))
        };
        for (first, second) in [
            (stream("b", 2001, None), stream("a", 2002, None)),
            (stream("b", 2002, Some(1)), stream("a", 2001, None)),
            (stream("a", 2001, Some(1)), stream("b", 2001, Some(1))),
        ] {
            assert_eq!(claim_order(&first, &[]), ClaimOrder::None);
            assert_eq!(claim_order(&first, std::slice::from_ref(&second)), ClaimOrder::First);
            assert_eq!(claim_order(&second, &[first]), ClaimOrder::Later);
        }
    }
}
