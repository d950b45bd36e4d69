//! The memory budget for the bodies of all requests in flight.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::{
    sync::{AcquireError, Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use super::Rejection;

pub(super) const MAX_BODY_BYTES: u32 = 1 << 20;
const BUDGET_BYTES: u32 = 16 << 20;
/// What each request reserves beside its body, so that the number of requests is bounded too.
const REQUEST_BYTES: u32 = 4096;
/// How long a request may wait for the budget in total, and, separately, for its body.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct BodyBudget {
    bytes: Semaphore,
    /// Spare capacity for one whole body. Without it, bodies of unknown size could use up the budget and deadlock.
    spare: Semaphore,
}

/// One request's part of the budget, released when it is dropped.
pub(super) struct Reservation<'a> {
    budget: &'a BodyBudget,
    permits: Vec<SemaphorePermit<'a>>,
    /// The size of body that the permits cover.
    covered: u32,
    time_left: Duration,
}

impl BodyBudget {
    pub(super) fn new() -> Self {
        Self { bytes: Semaphore::new((BUDGET_BYTES - MAX_BODY_BYTES) as usize), spare: Semaphore::new(1) }
    }

    /// Reads `body`. One of known length reserves its memory at once, and a chunked one as it arrives.
    pub(super) async fn read(&self, mut body: Body) -> Result<(Bytes, Reservation<'_>), Rejection> {
        let stated = within_limit(body.size_hint().lower())?;
        let mut reservation = Reservation { budget: self, permits: Vec::new(), covered: stated, time_left: TIMEOUT };
        reservation
            .permits
            .push(wait(&mut reservation.time_left, self.bytes.acquire_many(stated + REQUEST_BYTES)).await?);

        let (mut bytes, mut time_left) = (Vec::with_capacity(stated as usize), TIMEOUT);
        let slow = || (StatusCode::REQUEST_TIMEOUT, format!("the body took more than {TIMEOUT:?}"));
        while let Some(frame) = within(&mut time_left, body.frame()).await.ok_or_else(slow)? {
            let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
            let Some(data) = frame.data_ref() else { continue };
            let size = within_limit((bytes.len() + data.len()) as u64)?;
            if size > reservation.covered {
                // Doubling keeps the copying in proportion to the size.
                let size = size.next_power_of_two().min(MAX_BODY_BYTES);
                reservation.grow(size).await?;
                bytes.reserve_exact(reservation.covered as usize - bytes.len());
            }
            bytes.extend_from_slice(data);
        }
        Ok((bytes.into(), reservation))
    }
}

impl Reservation<'_> {
    /// Grows the reservation to cover a decoded body of `size`.
    pub(super) async fn cover(&mut self, size: u64) -> Result<(), Rejection> {
        match within_limit(size)? {
            size if size > self.covered => self.grow(size).await,
            _ => Ok(()),
        }
    }

    async fn grow(&mut self, size: u32) -> Result<(), Rejection> {
        let (budget, more) = (self.budget, size - self.covered);
        let either = async {
            tokio::select! {
                biased;
                permit = budget.bytes.acquire_many(more) => permit.map(|permit| (permit, size)),
                permit = budget.spare.acquire() => permit.map(|permit| (permit, MAX_BODY_BYTES)),
            }
        };
        let (permit, covered) = wait(&mut self.time_left, either).await?;
        self.permits.push(permit);
        self.covered = covered;
        Ok(())
    }
}

fn within_limit(size: u64) -> Result<u32, Rejection> {
    let size = u32::try_from(size).ok().filter(|size| *size <= MAX_BODY_BYTES);
    size.ok_or_else(|| {
        (StatusCode::PAYLOAD_TOO_LARGE, format!("a body has at most {MAX_BODY_BYTES} bytes, also once it is decoded"))
    })
}

async fn wait<T>(
    time_left: &mut Duration,
    acquire: impl Future<Output = Result<T, AcquireError>>,
) -> Result<T, Rejection> {
    let permit = within(time_left, acquire).await.and_then(Result::ok);
    permit.ok_or_else(|| (StatusCode::SERVICE_UNAVAILABLE, "too many requests are under way".to_owned()))
}

/// Runs `work` with `time_left` as its timeout, and subtracts the time that it took.
async fn within<T>(time_left: &mut Duration, work: impl Future<Output = T>) -> Option<T> {
    let started = Instant::now();
    let result = timeout(*time_left, work).await.ok();
    *time_left = time_left.saturating_sub(started.elapsed());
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

    async fn size_read(budget: &BodyBudget, body: Body) -> Result<usize, u16> {
        budget.read(body).await.map(|(bytes, _)| bytes.len()).map_err(|(code, _)| code.as_u16())
    }

    #[tokio::test(start_paused = true)]
    async fn a_thousand_small_chunked_bodies_fit_at_once() {
        let budget = BodyBudget::new();
        let held = join_all((0..1000).map(|_| budget.read(chunked(3, KIB, Duration::from_secs(1))))).await;
        let whole = [[0; KIB], [1; KIB], [2; KIB]].concat();
        assert!(held.iter().all(|read| read.as_ref().is_ok_and(|(bytes, _)| *bytes == whole)));
    }

    #[tokio::test(start_paused = true)]
    async fn bodies_that_outgrow_the_budget_together_all_finish() {
        let budget = BodyBudget::new();
        let body = |index| match index % 4 {
            0 => Body::from(vec![0; 1024 * KIB]),
            _ => chunked(16, 64 * KIB, Duration::from_millis(1)),
        };
        let sizes = join_all((0..100).map(|index| size_read(&budget, body(index)))).await;
        assert_eq!(sizes, [Ok(1024 * KIB); 100]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_budget_refuses_until_its_reservations_are_dropped() {
        let (budget, mut held) = (BodyBudget::new(), Vec::new());
        let largest = || chunked(16, 64 * KIB, Duration::ZERO);
        while let Ok(read) = budget.read(largest()).await {
            held.push(read);
            assert!(held.len() <= 16);
        }
        assert!(held.len() >= 15);
        assert_eq!(size_read(&budget, largest()).await, Err(503));
        assert_eq!(size_read(&budget, Body::from(vec![0; 1024 * KIB])).await, Err(503));

        // The wait for the budget does not count toward the body's timeout.
        let free = async {
            sleep(TIMEOUT * 9 / 10).await;
            drop(held);
        };
        assert_eq!(tokio::join!(size_read(&budget, chunked(2, 512 * KIB, TIMEOUT / 3)), free).0, Ok(1024 * KIB));
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_is_too_large_or_too_slow_is_refused() {
        for (body, expected) in [
            (Body::empty(), Ok(0)),
            (Body::from(vec![0; 1024 * KIB + 1]), Err(413)),
            (chunked(17, 61_681, Duration::ZERO), Err(413)),
            (chunked(9, 1, TIMEOUT / 10), Ok(9)),
            (chunked(11, 1, TIMEOUT / 10), Err(408)),
        ] {
            assert_eq!(size_read(&BodyBudget::new(), body).await, expected);
        }
    }
}
