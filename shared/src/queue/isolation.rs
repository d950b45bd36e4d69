//! Keeps a pass that panics or hangs from affecting any other.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;

use crate::Failure;

pub(super) const DEADLINE: Duration = Duration::from_secs(60);

/// Turns a panic or a missed deadline into a failure of this one object.
pub(crate) async fn isolated<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    isolated_within(DEADLINE, work).await
}

pub(super) async fn isolated_within<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    match tokio::time::timeout(deadline, AssertUnwindSafe(Box::pin(work)).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(Failure::retry(Failure::INTERNAL, "the controller hit a bug: its log has the details")),
        Err(_) => Err(Failure::retry("DeadlineExceeded", format!("the work did not finish within {deadline:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Next;

    #[tokio::test(start_paused = true)]
    async fn a_hang_or_a_panic_becomes_a_failure_to_retry() {
        let hung = isolated::<()>(std::future::pending()).await.unwrap_err();
        assert_eq!((hung.reason, hung.next), ("DeadlineExceeded", Next::Retry));
        let panicked = isolated::<()>(async { panic!("a bug") }).await.unwrap_err();
        assert_eq!((panicked.reason, panicked.next), ("InternalError", Next::Retry));
    }
}
