//! Reads the committed offsets of any group with one client.
//!
//! A consumer reads only its own group's, and a client for each of thousands of groups would cost too much. librdkafka
//! has an admin request for this, and `rdkafka` no safe way to make it.

#![expect(unsafe_code, reason = "the only way to librdkafka's ListConsumerGroupOffsets")]

use std::{
    collections::BTreeMap,
    ffi::{CString, c_int},
    ptr::NonNull,
    slice,
    sync::Arc,
    time::Duration,
};

use rdkafka::{
    TopicPartitionList,
    bindings::*,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode as Code,
};

use crate::{BoundedDrop, Context, admin_request::text};

/// librdkafka's own timeout, which must never run out: it would keep the request, and use freed memory if the
/// coordinator then came back. So a client must be dropped before its first request is this old.
pub(crate) const REQUEST_LIFETIME: Duration = Duration::from_secs(3600);

pub(crate) type Client = Arc<BoundedDrop<BaseConsumer<Context>>>;

/// The offset and its metadata, by topic and partition. Partitions without an offset are left out.
pub(crate) type Commits = BTreeMap<(String, i32), (i64, String)>;

/// A request that is under way.
pub(crate) struct OffsetRequest {
    queue: NonNull<rd_kafka_queue_t>,
    /// Outlives the queue.
    _client: Client,
}

// SAFETY: librdkafka's queues have their own locks, and belong to no thread.
unsafe impl Send for OffsetRequest {}

impl OffsetRequest {
    /// `partitions` must not be empty.
    pub(crate) fn send(client: &Client, group: &str, partitions: &TopicPartitionList) -> Result<Self, Code> {
        let (group, native) = (CString::new(group).map_err(|_| Code::InvalidGroupId)?, client.client().native_ptr());
        let mut error = [0; 128];
        // SAFETY: the client, the name and the list are alive. The request copies its arguments, which are freed once.
        unsafe {
            let queue = NonNull::new(rd_kafka_queue_new(native)).ok_or(Code::Fail)?;
            let options = rd_kafka_AdminOptions_new(native, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
            let timeout = REQUEST_LIFETIME.as_millis() as c_int;
            rd_kafka_AdminOptions_set_request_timeout(options, timeout, error.as_mut_ptr(), error.len());
            let mut request = rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), partitions.ptr());
            rd_kafka_ListConsumerGroupOffsets(native, &raw mut request, 1, options, queue.as_ptr());
            rd_kafka_ListConsumerGroupOffsets_destroy(request);
            rd_kafka_AdminOptions_destroy(options);
            Ok(Self { queue, _client: client.clone() })
        }
    }

    /// Blocks until the answer comes, or for `timeout`.
    pub(crate) fn wait(&self, timeout: Duration) -> Option<Result<Commits, Code>> {
        // SAFETY: the queue is alive, and gets only our request's result. The event is freed once it has been read.
        unsafe {
            let event = NonNull::new(rd_kafka_queue_poll(self.queue.as_ptr(), timeout.as_millis() as c_int))?.as_ptr();
            let commits = read(event);
            rd_kafka_event_destroy(event);
            Some(commits)
        }
    }
}

impl Drop for OffsetRequest {
    fn drop(&mut self) {
        // SAFETY: nothing uses the queue after this, and a late result for it is discarded.
        unsafe { rd_kafka_queue_destroy(self.queue.as_ptr()) }
    }
}

fn check(error: rd_kafka_resp_err_t) -> Result<(), Code> {
    match Code::from(error) {
        Code::NoError => Ok(()),
        code => Err(code),
    }
}

/// # Safety
///
/// `event` must be alive.
unsafe fn read(event: *mut rd_kafka_event_t) -> Result<Commits, Code> {
    // SAFETY: the event owns all that these pointers lead to. Each is checked for null, and each list has its length.
    unsafe {
        check(rd_kafka_event_error(event))?;
        let (result, mut count) = (rd_kafka_event_ListConsumerGroupOffsets_result(event), 0);
        if result.is_null() {
            return Err(Code::BadMessage);
        }
        let groups = rd_kafka_ListConsumerGroupOffsets_result_groups(result, &raw mut count);
        let group = *groups.as_ref().filter(|_| count > 0).ok_or(Code::BadMessage)?;
        let error = rd_kafka_group_result_error(group);
        if !error.is_null() {
            check(rd_kafka_error_code(error))?;
        }
        let mut commits = Commits::new();
        let Some(list) = rd_kafka_group_result_partitions(group).as_ref().filter(|list| list.cnt > 0) else {
            return Ok(commits);
        };
        for partition in slice::from_raw_parts(list.elems, list.cnt as usize) {
            check(partition.err)?;
            let metadata = match partition.metadata.is_null() {
                true => &[],
                false => slice::from_raw_parts(partition.metadata.cast::<u8>(), partition.metadata_size),
            };
            if partition.offset >= 0 {
                let topic = text(partition.topic);
                commits
                    .insert((topic, partition.partition), (partition.offset, String::from_utf8_lossy(metadata).into()));
            }
        }
        Ok(commits)
    }
}
