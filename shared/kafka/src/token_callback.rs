//! Gives a client its `OAUTHBEARER` tokens, on a background thread of librdkafka's.
//!
//! `rdkafka` asks for a token within a poll. So its admin client, which cannot be polled, never gets one, and a slow
//! endpoint would block whoever polls. Nor can it send SASL extensions.

#![expect(unsafe_code, reason = "the only way to librdkafka's background thread and to SASL extensions")]

use std::ffi::{CStr, CString, c_char, c_void};

use rdkafka::{ClientContext, bindings as sys, client::OAuthToken, types::RDKafkaRespErr};

use crate::AnyClient;

/// The property that keeps requests for a token out of the queue that is polled.
pub(crate) const OWN_QUEUE: &str = "enable_sasl_queue";
/// The property that librdkafka hands to the callback. Here it holds `name=value`, joined by commas.
pub(crate) const EXTENSIONS: &str = "sasl.oauthbearer.config";

/// Starts to ask the context of a new `client`, which has [`OWN_QUEUE`], for tokens.
pub(crate) fn start<T: AnyClient>(client: &T) -> Result<(), String> {
    let client = client.common().native_ptr();
    // SAFETY: `client` is alive, and owns its configuration. The callback is read only when the SASL queue is served,
    // which begins with the second call.
    unsafe {
        let configuration = sys::rd_kafka_conf(client).cast_mut();
        sys::rd_kafka_conf_set_oauthbearer_token_refresh_cb(configuration, Some(refresh::<T::Context>));
        let error = sys::rd_kafka_sasl_background_callbacks_enable(client);
        if error.is_null() {
            return Ok(());
        }
        let problem = crate::admin_request::text(sys::rd_kafka_error_string(error));
        sys::rd_kafka_error_destroy(error);
        Err(problem)
    }
}

/// librdkafka calls this at the start, when four fifths of a token's life are over, and ten seconds after a failure.
unsafe extern "C" fn refresh<C: ClientContext>(
    client: *mut sys::rd_kafka_t,
    extensions: *const c_char,
    context: *mut c_void,
) {
    // SAFETY: `rdkafka` makes the client's context its opaque pointer, and drops that only after the client, whose
    // destruction joins this thread. `extensions` is null, or a text in the client's configuration.
    unsafe {
        let extensions = if extensions.is_null() { &[][..] } else { CStr::from_ptr(extensions).to_bytes() };
        let token = (*context.cast::<C>()).generate_oauth_token(None).map_err(|error| error.to_string());
        if let Err(problem) = token.and_then(|token| set(client, token, extensions)) {
            let problem = CString::new(problem.replace('\0', " ")).unwrap_or_default();
            sys::rd_kafka_oauthbearer_set_token_failure(client, problem.as_ptr());
        }
    }
}

/// # Safety
///
/// `client` must be alive.
unsafe fn set(client: *mut sys::rd_kafka_t, token: OAuthToken, extensions: &[u8]) -> Result<(), String> {
    // librdkafka's own message would quote the token.
    const UNUSABLE: &str = "the token has expired, or is not text";
    let text = |bytes: &[u8]| CString::new(bytes).map_err(|_| UNUSABLE);
    let pairs = extensions.split(|byte| *byte == b',').filter(|pair| !pair.is_empty());
    let parts: Vec<_> =
        pairs.flat_map(|pair| pair.splitn(2, |byte| *byte == b'=')).map(text).collect::<Result<_, _>>()?;
    let mut pointers = Vec::from_iter(parts.iter().map(|part| part.as_ptr()));
    let (value, principal) = (text(token.token.as_bytes())?, text(token.principal_name.as_bytes())?);
    let mut message: [c_char; 1] = [0];
    // SAFETY: each pointer is to a live text or comes with its length, and librdkafka copies what it keeps.
    let code = unsafe {
        sys::rd_kafka_oauthbearer_set_token(
            client,
            value.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            message.as_mut_ptr(),
            message.len(),
        )
    };
    if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(UNUSABLE.into()) }
}
