//! Finds out who is in a consumer group.
//!
//! rdkafka's own call asks every broker for all its groups, and so fails while any one is down.

#![expect(unsafe_code, reason = "rdkafka has no binding for DescribeConsumerGroups")]

use std::{ffi::CString, ptr};

use rdkafka::{
    bindings::{self as sys, rd_kafka_event_t},
    consumer::{BaseConsumer, Consumer},
    types::RDKafkaRespErr,
};

use crate::{
    Connection, Context,
    admin_request::{request, text},
    control,
};

/// The `client.id` of each member of `group`. It blocks.
///
/// It has a client of its own with further `properties`, for the same reason as [`control::delete_group`].
pub fn client_ids(connection: &Connection, properties: &[(&str, &str)], group: &str) -> Result<Vec<String>, String> {
    let name = CString::new(group).map_err(|error| error.to_string())?;
    let consumer = control::client::<BaseConsumer<Context>>(connection, properties)?;
    // SAFETY: librdkafka copies the name, and `read` copies what it keeps.
    unsafe {
        let send = |client, queue| {
            sys::rd_kafka_DescribeConsumerGroups(client, [name.as_ptr()].as_mut_ptr(), 1, ptr::null(), queue);
        };
        request(consumer.client(), send, |event| read(event)).map_err(|error| error.text)?
    }
}

/// # Safety
///
/// `event` must be the live, successful result of a request for one group.
unsafe fn read(event: *mut rd_kafka_event_t) -> Result<Vec<String>, String> {
    // SAFETY: every pointer is checked, or comes with a count, and belongs to `event`.
    unsafe {
        let (result, mut count) = (sys::rd_kafka_event_DescribeConsumerGroups_result(event), 0);
        if result.is_null() {
            return Err(text(sys::rd_kafka_event_error_string(event)));
        }
        let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
        if count == 0 {
            return Ok(Vec::new());
        }
        let (group, error) = (*groups, sys::rd_kafka_ConsumerGroupDescription_error(*groups));
        if !error.is_null() {
            let is_absent = sys::rd_kafka_error_code(error) == RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND;
            return if is_absent { Ok(Vec::new()) } else { Err(text(sys::rd_kafka_error_string(error))) };
        }
        let member = |index| sys::rd_kafka_ConsumerGroupDescription_member(group, index);
        let members = (0..sys::rd_kafka_ConsumerGroupDescription_member_count(group)).map(member);
        Ok(members.map(|member| text(sys::rd_kafka_MemberDescription_client_id(member))).collect())
    }
}
