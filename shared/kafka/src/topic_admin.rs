//! The requests about a topic that `rdkafka` lacks, or whose errors it drops. Each blocks.

#![expect(unsafe_code, reason = "rdkafka has no binding for DescribeTopics, and hides a refusal of AlterConfigs")]

use std::{collections::BTreeMap, ffi::CString, ptr, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rdkafka::{
    admin::AdminClient,
    bindings as sys,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaResult, RDKafkaErrorCode as Code},
};

use crate::{Context, admin_request::request, control};

/// More lines than a client logs about one topic's metadata.
const MAX_LOGGED: usize = 20_000;

/// The id of `topic`, as Kafka's tools show it. `None` if the brokers give no ids. The inner error is the topic's.
///
/// It is for the admin's brokers only, as librdkafka mishandles an answer about another topic. For a tenant's there is
/// [`id_by_metadata`].
pub fn id(admin: &AdminClient<Context>, topic: &str) -> KafkaResult<Result<Option<String>, Code>> {
    let name = CString::new(topic)?;
    // SAFETY: librdkafka copies the names. What is read is checked or comes with a count, and belongs to the event.
    let halves = unsafe {
        let send = |client, queue| {
            let topics = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
            sys::rd_kafka_DescribeTopics(client, topics, ptr::null(), queue);
            sys::rd_kafka_TopicCollection_destroy(topics);
        };
        request(admin.inner(), send, |event| {
            let (result, mut count) = (sys::rd_kafka_event_DescribeTopics_result(event), 0);
            let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            if count == 0 {
                return Err(Code::UnknownTopicOrPartition);
            }
            let error = sys::rd_kafka_TopicDescription_error(*topics);
            if !error.is_null() {
                return Err(sys::rd_kafka_error_code(error).into());
            }
            let id = sys::rd_kafka_TopicDescription_topic_id(*topics);
            Ok([sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)])
        })?
    };
    let text = |halves: [i64; 2]| BASE64_URL_SAFE_NO_PAD.encode(halves.map(i64::to_be_bytes).as_flattened());
    Ok(halves.map(|halves| (halves != [0, 0]).then(|| text(halves))))
}

/// As [`id`], for a `consumer` with [`crate::TOPIC_IDS`] that has not asked about the topic before.
pub fn id_by_metadata(consumer: &BaseConsumer<Context>, topic: &str) -> Result<Option<String>, String> {
    if let Some(error) = control::metadata(consumer, topic)?.topics().iter().find_map(|it| it.error()) {
        return Err(format!("topic {topic}: {}", Code::from(error)));
    }
    // The id is in the client's log by now. Each poll takes a line, however busy the machine is.
    let id = (0..MAX_LOGGED).find_map(|_| {
        consumer.poll(Duration::ZERO);
        consumer.context().topic_id(topic)
    });
    Ok(id.map(|id| id.replace('+', "-").replace('/', "_")))
}

/// Replaces all of the topic's own settings. Returns the brokers' error, if they refuse.
pub fn configure(
    admin: &AdminClient<Context>,
    topic: &str,
    settings: &BTreeMap<String, String>,
) -> KafkaResult<Option<Code>> {
    let name = CString::new(topic)?;
    let pair = |(name, value): (&String, &String)| Ok((CString::new(&**name)?, CString::new(&**value)?));
    let settings = settings.iter().map(pair).collect::<KafkaResult<Vec<_>>>()?;
    // SAFETY: librdkafka copies the texts and the resource, which is not null as its name is not. What is read comes
    // with a count, and belongs to the event.
    unsafe {
        let send = |client, queue| {
            let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            let mut resource = sys::rd_kafka_ConfigResource_new(kind, name.as_ptr());
            for (name, value) in &settings {
                sys::rd_kafka_ConfigResource_set_config(resource, name.as_ptr(), value.as_ptr());
            }
            sys::rd_kafka_AlterConfigs(client, &mut resource, 1, ptr::null(), queue);
            sys::rd_kafka_ConfigResource_destroy(resource);
        };
        request(admin.inner(), send, |event| {
            let (result, mut count) = (sys::rd_kafka_event_AlterConfigs_result(event), 0);
            let resources = sys::rd_kafka_AlterConfigs_result_resources(result, &mut count);
            let code = (count > 0).then(|| Code::from(sys::rd_kafka_ConfigResource_error(*resources)));
            code.filter(|code| *code != Code::NoError)
        })
        .map_err(Into::into)
    }
}
