//! From a request to records, and to its answer.

use std::{fmt::Display, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::State,
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::Bytes;
use delivery::Event;
use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::{sync::Semaphore, time::timeout};

use super::{
    metrics,
    writer::{Record, WriteError, Writer},
};

const MAX_BODY_BYTES: u32 = 1 << 20;
/// Of a key and its event. With the overhead of a batch, it is within a broker's default limit.
const MAX_RECORD_BYTES: usize = 1_000_000;
/// Of the bodies of all requests that are under way.
const ROOM_BYTES: usize = 16 << 20;
/// What a request takes of the room besides its body, so that their number is bounded too.
const REQUEST_BYTES: u32 = 4096;
/// How long a request waits for room, and then for its body.
const PATIENCE: Duration = Duration::from_secs(10);

type Refusal = (StatusCode, String);

pub(super) struct Intake {
    writer: Arc<Writer>,
    key: String,
    room: Semaphore,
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
        Err((code, cause)) => (code, cause + "\n").into_response(),
    };
    metrics::REQUESTS.with_label_values(&[response.status().as_str()]).inc();
    response
}

impl Intake {
    pub(super) fn new(writer: Arc<Writer>, key: &str) -> Self {
        Self { writer, key: key.to_ascii_lowercase(), room: Semaphore::new(ROOM_BYTES) }
    }

    async fn take(&self, headers: &HeaderMap, body: Body) -> Result<(), Refusal> {
        let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("a request has at most {MAX_BODY_BYTES} bytes"));
        let size = body.size_hint().exact().map_or(Ok(MAX_BODY_BYTES), u32::try_from).ok();
        let size = size.filter(|size| *size <= MAX_BODY_BYTES).ok_or_else(too_large)?;
        let room = timeout(PATIENCE, self.room.acquire_many(size + REQUEST_BYTES)).await;
        let _room =
            room.map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "too many requests are under way".to_owned()))?;

        let body = timeout(PATIENCE, Limited::new(body, size as usize).collect()).await;
        let body = body.map_err(|_| (StatusCode::REQUEST_TIMEOUT, format!("the body took more than {PATIENCE:?}")))?;
        let body = body.map_err(|error| if error.is::<LengthLimitError>() { too_large() } else { bad(error) })?;
        let records = records(headers, &body.to_bytes(), &self.key)?;
        self.writer.write(records).await.map_err(|error| match error {
            WriteError::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "the event is larger than the topic allows".into()),
            WriteError::Failed(cause) => {
                (StatusCode::SERVICE_UNAVAILABLE, format!("Kafka did not acknowledge: {cause}"))
            }
        })
    }
}

/// All or none, so that a refused batch leaves nothing in the Stream.
fn records(headers: &HeaderMap, body: &Bytes, key: &str) -> Result<Vec<Record>, Refusal> {
    let events = Event::all_from_http(headers, body).map_err(|problem| bad(format!("not a CloudEvent: {problem}")))?;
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
