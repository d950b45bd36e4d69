//! The request handler: it turns a request into records, and their delivery into a response.

use std::{fmt::Display, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::Bytes;
use delivery::Event;
use http::{
    HeaderMap, StatusCode,
    header::{ACCEPT_ENCODING, RETRY_AFTER},
};

use super::{
    Rejection,
    budget::BodyBudget,
    encoding, metrics,
    writer::{Record, WriteError, Writer},
};

/// The size limit of a key and its event. With a batch's overhead, it is within a broker's default limit.
const MAX_RECORD_BYTES: usize = 1_000_000;

pub(super) struct Handler {
    writer: Arc<Writer>,
    key: String,
    percent_encoded: bool,
    budget: BodyBudget,
}

pub(super) fn routes(handler: Arc<Handler>) -> Router {
    Router::new().route("/", post(handle)).route("/{*path}", post(handle)).with_state(handler)
}

async fn handle(State(handler): State<Arc<Handler>>, headers: HeaderMap, body: Body) -> Response {
    let _timer = metrics::DURATION.start_timer();
    let response = match handler.ingest(&headers, body).await {
        Ok(()) => StatusCode::ACCEPTED.into_response(),
        Err((code @ StatusCode::SERVICE_UNAVAILABLE, cause)) => {
            (code, [(RETRY_AFTER, "1")], cause + "\n").into_response()
        }
        Err((code @ StatusCode::UNSUPPORTED_MEDIA_TYPE, cause)) => {
            (code, [(ACCEPT_ENCODING, "gzip")], cause + "\n").into_response()
        }
        Err((code, cause)) => (code, cause + "\n").into_response(),
    };
    metrics::REQUESTS.with_label_values(&[response.status().as_str()]).inc();
    response
}

impl Handler {
    pub(super) fn new(writer: Arc<Writer>, key: &str, percent_encoded: bool) -> Self {
        Self { writer, key: key.to_ascii_lowercase(), percent_encoded, budget: BodyBudget::new() }
    }

    async fn ingest(&self, headers: &HeaderMap, body: Body) -> Result<(), Rejection> {
        let (mut body, mut reservation) = self.budget.read(body).await?;
        if encoding::is_gzip(headers)? {
            body = encoding::gunzip(body, &mut reservation).await?;
        }
        let records = records(headers, &body, &self.key, self.percent_encoded)?;
        drop(body);
        self.writer.write(records).await.map_err(|error| match error {
            WriteError::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "the event is larger than the topic allows".into()),
            WriteError::Failed(cause) => {
                (StatusCode::SERVICE_UNAVAILABLE, format!("Kafka did not acknowledge: {cause}"))
            }
        })
    }
}

/// Converts a request into records. It is all or nothing, so that a rejected batch leaves nothing in the Stream.
fn records(headers: &HeaderMap, body: &Bytes, key: &str, percent_encoded: bool) -> Result<Vec<Record>, Rejection> {
    let events = Event::all_from_http(headers, body, percent_encoded)
        .map_err(|problem| bad(format!("not a CloudEvent: {problem}")))?;
    // Only a single event gets the trace headers: a batch has no one trace, and copying them into each event would
    // multiply their size.
    let is_single = events.len() == 1;
    let record = |(index, mut event): (usize, Event)| {
        let which = || if is_single { "the event".to_owned() } else { format!("event {index} of the batch") };
        if is_single {
            event.keep_trace(headers);
        }
        let key = event.get(key).ok_or_else(|| bad(format!("{} lacks the attribute {key}, its key", which())))?;
        let value = event.to_json().map_err(|problem| bad(format!("{}: {problem}", which())))?;
        if key.len() + value.len() > MAX_RECORD_BYTES {
            let message = format!("{} has more than {MAX_RECORD_BYTES} bytes as JSON", which());
            return Err((StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(Record { key: key.to_owned(), value })
    };
    events.into_iter().enumerate().map(record).collect()
}

fn bad(cause: impl Display) -> Rejection {
    (StatusCode::BAD_REQUEST, cause.to_string())
}
