//! The memory for the bodies of all requests that are under way.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::{
    sync::{AcquireError, Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use super::Refusal;

pub(super) const MAX_BODY_BYTES: u32 = 1 << 20;
const ROOM_BYTES: u32 = 16 << 20;
/// What a request takes of the room besides its body, so that their number is bounded too.
const REQUEST_BYTES: u32 = 4096;
/// How long a request may wait for room in all, and how long for its body.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Room {
    bytes: Semaphore,
    /// Room for one whole body. Bodies of unknown size could otherwise hold everything and wait for each other.
    reserve: Semaphore,
}

/// One request's part of the room, until it is dropped.
pub(super) struct Share<'a> {
    room: &'a Room,
    permits: Vec<SemaphorePermit<'a>>,
    /// The size of body that the permits cover.
    covered: u32,
    patience: Duration,
}

impl Room {
    pub(super) fn new() -> Self {
        Self { bytes: Semaphore::new((ROOM_BYTES - MAX_BODY_BYTES) as usize), reserve: Semaphore::new(1) }
    }

    /// A body of a stated size takes its room at once, and a chunked one as it arrives.
    pub(super) async fn read(&self, mut body: Body) -> Result<(Bytes, Share<'_>), Refusal> {
        let stated = within_limit(body.size_hint().lower())?;
        let mut share = Share { room: self, permits: Vec::new(), covered: stated, patience: PATIENCE };
        share.permits.push(wait(&mut share.patience, self.bytes.acquire_many(stated + REQUEST_BYTES)).await?);

        let (mut bytes, mut patience) = (Vec::with_capacity(stated as usize), PATIENCE);
        let slow = || (StatusCode::REQUEST_TIMEOUT, format!("the body took more than {PATIENCE:?}"));
        while let Some(frame) = spend(&mut patience, body.frame()).await.ok_or_else(slow)? {
            let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
            let Some(data) = frame.data_ref() else { continue };
            let size = within_limit((bytes.len() + data.len()) as u64)?;
            if size > share.covered {
                // Doubling keeps the copying in proportion to the size.
                let size = size.next_power_of_two().min(MAX_BODY_BYTES);
                share.grow(size).await?;
                bytes.reserve_exact(share.covered as usize - bytes.len());
            }
            bytes.extend_from_slice(data);
        }
        Ok((bytes.into(), share))
    }
}

impl Share<'_> {
    /// Takes room for a body that has grown to `size` in decoding.
    pub(super) async fn cover(&mut self, size: u64) -> Result<(), Refusal> {
        match within_limit(size)? {
            size if size > self.covered => self.grow(size).await,
            _ => Ok(()),
        }
    }

    async fn grow(&mut self, size: u32) -> Result<(), Refusal> {
        let (room, more) = (self.room, size - self.covered);
        let either = async {
            tokio::select! {
                biased;
                permit = room.bytes.acquire_many(more) => permit.map(|permit| (permit, size)),
                permit = room.reserve.acquire() => permit.map(|permit| (permit, MAX_BODY_BYTES)),
            }
        };
        let (permit, covered) = wait(&mut self.patience, either).await?;
        self.permits.push(permit);
        self.covered = covered;
        Ok(())
    }
}

fn within_limit(size: u64) -> Result<u32, Refusal> {
    let size = u32::try_from(size).ok().filter(|size| *size <= MAX_BODY_BYTES);
    size.ok_or_else(|| {
        (StatusCode::PAYLOAD_TOO_LARGE, format!("a body has at most {MAX_BODY_BYTES} bytes, also once it is decoded"))
    })
}

async fn wait<T>(patience: &mut Duration, room: impl Future<Output = Result<T, AcquireError>>) -> Result<T, Refusal> {
    let room = spend(patience, room).await.and_then(Result::ok);
    room.ok_or_else(|| (StatusCode::SERVICE_UNAVAILABLE, "too many requests are under way".to_owned()))
}

/// Takes the time that `work` needs from `patience`, and gives up when none is left.
async fn spend<T>(patience: &mut Duration, work: impl Future<Output = T>) -> Option<T> {
    let started = Instant::now();
    let result = timeout(*patience, work).await.ok();
    *patience = patience.saturating_sub(started.elapsed());
    result
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, future::join_all, stream};
    use tokio::time::sleep;

    use super::*;

    const KIB: usize = 1024;

    fn chunked(count: usize, size: usize, pause: Duration) -> Body {
        Body::from_stream(stream::iter(0..count).then(move |index| async move {
            sleep(pause).await;
            Ok::<_, std::io::Error>(vec![index as u8; size])
        }))
    }

    async fn size_read(room: &Room, body: Body) -> Result<usize, u16> {
        room.read(body).await.map(|(bytes, _)| bytes.len()).map_err(|(code, _)| code.as_u16())
    }

    #[tokio::test(start_paused = true)]
    async fn a_thousand_small_chunked_bodies_fit_at_once() {
        let room = Room::new();
        let held = join_all((0..1000).map(|_| room.read(chunked(3, KIB, Duration::from_secs(1))))).await;
        let whole = [[0; KIB], [1; KIB], [2; KIB]].concat();
        assert!(held.iter().all(|read| read.as_ref().is_ok_and(|(bytes, _)| *bytes == whole)));
    }

    #[tokio::test(start_paused = true)]
    async fn bodies_that_outgrow_the_room_together_all_finish() {
        let room = Room::new();
        let body = |index| match index % 4 {
            0 => Body::from(vec![0; 1024 * KIB]),
            _ => chunked(16, 64 * KIB, Duration::from_millis(1)),
        };
        let sizes = join_all((0..100).map(|index| size_read(&room, body(index)))).await;
        assert_eq!(sizes, [Ok(1024 * KIB); 100]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_room_refuses_until_its_shares_are_dropped() {
        let (room, mut held) = (Room::new(), Vec::new());
        let largest = || chunked(16, 64 * KIB, Duration::ZERO);
        while let Ok(read) = room.read(largest()).await {
            held.push(read);
            assert!(held.len() <= 16);
        }
        assert!(held.len() >= 15);
        assert_eq!(size_read(&room, largest()).await, Err(503));
        assert_eq!(size_read(&room, Body::from(vec![0; 1024 * KIB])).await, Err(503));

        // The wait for room does not count against the sender.
        let free = async {
            sleep(PATIENCE * 9 / 10).await;
            drop(held);
        };
        assert_eq!(tokio::join!(size_read(&room, chunked(2, 512 * KIB, PATIENCE / 3)), free).0, Ok(1024 * KIB));
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_is_too_large_or_too_slow_is_refused() {
        for (body, expected) in [
            (Body::empty(), Ok(0)),
            (Body::from(vec![0; 1024 * KIB + 1]), Err(413)),
            (chunked(17, 61_681, Duration::ZERO), Err(413)),
            (chunked(9, 1, PATIENCE / 10), Ok(9)),
            (chunked(11, 1, PATIENCE / 10), Err(408)),
        ] {
            assert_eq!(size_read(&Room::new(), body).await, expected);
        }
    }
}
