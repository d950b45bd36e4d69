//! From a request to records, and to its answer.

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
    Refusal, encoding, metrics,
    room::Room,
    writer::{Record, WriteError, Writer},
};

/// Of a key and its event. With the overhead of a batch, it is within a broker's default limit.
const MAX_RECORD_BYTES: usize = 1_000_000;

pub(super) struct Intake {
    writer: Arc<Writer>,
    key: String,
    percent_encoded: bool,
    room: Room,
}

pub(super) fn routes(intake: Arc<Intake>) -> Router {
    Router::new().route("/", post(answer)).route("/{*path}", post(answer)).with_state(intake)
}

async fn answer(State(intake): State<Arc<Intake>>, headers: HeaderMap, body: Body) -> Response {
    let _timer = metrics::DURATION.start_timer();
    let response = match intake.take(&headers, body).await {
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

impl Intake {
    pub(super) fn new(writer: Arc<Writer>, key: &str, percent_encoded: bool) -> Self {
        Self { writer, key: key.to_ascii_lowercase(), percent_encoded, room: Room::new() }
    }

    async fn take(&self, headers: &HeaderMap, body: Body) -> Result<(), Refusal> {
        let (mut body, mut share) = self.room.read(body).await?;
        if encoding::is_gzip(headers)? {
            body = encoding::gunzip(body, &mut share).await?;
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

/// All or none, so that a refused batch leaves nothing in the Stream.
fn records(headers: &HeaderMap, body: &Bytes, key: &str, percent_encoded: bool) -> Result<Vec<Record>, Refusal> {
    let events = Event::all_from_http(headers, body, percent_encoded)
        .map_err(|problem| bad(format!("not a CloudEvent: {problem}")))?;
    // A batch has no one trace, and a copy of the headers in each of its events would multiply their size.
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

fn bad(cause: impl Display) -> Refusal {
    (StatusCode::BAD_REQUEST, cause.to_string())
}
