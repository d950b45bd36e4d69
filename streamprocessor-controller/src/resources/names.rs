//! What objects are called in Kafka, which knows no namespaces.

use kafka::streaming::{GROUP_PREFIX, recorded_topic};
use serde::Deserialize;
use shared::Object;

use super::ENGINE;
use crate::{api::StreamSpec, settings::Settings};

/// What the status of a Stream or a processor says of its topics. Stored format 1 has only the partitions.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Recorded {
    partitions: Option<u16>,
    consumer_group: Option<String>,
}

fn recorded(object: &Object) -> Option<Recorded> {
    object.parse::<Recorded>("status").ok().filter(|status| status.partitions.is_some())
}

/// Whether a Stream or a processor has got its topics.
pub(crate) fn has_topic(object: &Object) -> bool {
    recorded(object).is_some()
}

pub(crate) fn spec_topic(stream: &Object) -> Option<String> {
    stream.parse::<StreamSpec>("spec").ok()?.topic
}

pub(crate) fn prefixed_topic(stream: &Object) -> String {
    format!("{}.{}", stream.key.namespace, stream.key.name)
}

/// The topic that `stream` has, or else asks for.
pub(crate) fn topic(stream: &Object, settings: &Settings) -> String {
    recorded_topic(stream).or_else(|| spec_topic(stream)).unwrap_or_else(|| match settings.prefix_topics_by_namespace {
        true => prefixed_topic(stream),
        false => stream.key.name.clone(),
    })
}

/// The consumer group of a new processor. No Kubernetes name has an underscore, so it cannot collide with a
/// [`bare_group`].
pub(crate) fn namespaced_group(processor: &Object) -> String {
    format!("{GROUP_PREFIX}{}_{}", processor.key.namespace, ENGINE.label_value(processor))
}

/// The consumer group that the prototype and stored format 1 gave a processor.
pub(crate) fn bare_group(processor: &Object) -> String {
    format!("{GROUP_PREFIX}{}", ENGINE.label_value(processor))
}

/// The consumer group that `processor` has, if it has got its topics.
pub(crate) fn recorded_group(processor: &Object) -> Option<String> {
    recorded(processor).map(|status| status.consumer_group.unwrap_or_else(|| bare_group(processor)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{object, settings};

    #[test]
    fn a_stream_keeps_the_topic_that_it_has() {
        let prefix = ["--prefix-topics-by-namespace"];
        for (fields, flags, expected) in [
            (json!({}), &[][..], "s"),
            (json!({}), &prefix, "ns.s"),
            (json!({"spec": {"topic": "T"}}), &prefix, "T"),
            (json!({"status": {"partitions": 1}}), &prefix, "s"),
            (json!({"spec": {"topic": "T"}, "status": {"partitions": 1, "topic": "ns.s"}}), &[], "ns.s"),
        ] {
            assert_eq!(topic(&object("s", fields.clone()), &settings(flags)), expected, "{fields}");
        }
    }

    #[test]
    fn a_processor_keeps_the_group_that_it_has() {
        let new = namespaced_group(&object("p", json!({})));
        assert_eq!(new, "stream-processor-ns_p");
        for (status, expected) in [
            (json!({}), None),
            (json!({"partitions": 1}), Some("stream-processor-p")),
            (json!({"partitions": 1, "consumerGroup": new}), Some(&*new)),
        ] {
            assert_eq!(recorded_group(&object("p", json!({"status": status}))).as_deref(), expected);
        }
    }
}
