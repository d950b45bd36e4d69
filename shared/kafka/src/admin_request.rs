//! Sends an admin request through librdkafka's own interface, and waits for its result.

#![expect(unsafe_code, reason = "rdkafka binds only some admin requests")]

use std::ffi::{CStr, c_char};

use rdkafka::{
    ClientContext,
    bindings::{self as sys, rd_kafka_event_t, rd_kafka_queue_t, rd_kafka_t},
    client::Client,
    error::{KafkaError, RDKafkaErrorCode as Code},
};

use crate::control::TIMEOUT;

/// Why a request as a whole has failed.
pub(crate) struct RequestError {
    code: Code,
    /// In librdkafka's words, which say more than the code.
    pub(crate) text: String,
}

impl From<RequestError> for KafkaError {
    fn from(error: RequestError) -> Self {
        Self::AdminOp(error.code)
    }
}

/// Sends one request, and reads its result. It blocks.
///
/// # Safety
///
/// `send` must start one admin request on the queue, and `read` must keep nothing of the event.
pub(crate) unsafe fn request<T>(
    client: &Client<impl ClientContext>,
    send: impl FnOnce(*mut rd_kafka_t, *mut rd_kafka_queue_t),
    read: impl FnOnce(*mut rd_kafka_event_t) -> T,
) -> Result<T, RequestError> {
    // SAFETY: `client` outlives the block. The queue is reference-counted, so a late answer to it is dropped.
    unsafe {
        let queue = sys::rd_kafka_queue_new(client.native_ptr());
        send(client.native_ptr(), queue);
        // The request itself times out first, with the client's socket timeout.
        let event = sys::rd_kafka_queue_poll(queue, 2 * TIMEOUT.as_millis() as i32);
        let result = if event.is_null() {
            Err(RequestError { code: Code::OperationTimedOut, text: "Kafka has not answered".into() })
        } else {
            let result = match sys::rd_kafka_event_error(event).into() {
                Code::NoError => Ok(read(event)),
                code => Err(RequestError { code, text: text(sys::rd_kafka_event_error_string(event)) }),
            };
            sys::rd_kafka_event_destroy(event);
            result
        };
        sys::rd_kafka_queue_destroy(queue);
        result
    }
}

/// A copy of one of librdkafka's strings.
///
/// # Safety
///
/// `string` must be null, or live and end with a zero.
pub(crate) unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned() }
}
