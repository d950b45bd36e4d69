//! How many passes of a loop run at a time, and how soon one follows another.

use std::{future::poll_fn, pin::pin, time::Duration};

use tokio::time::Instant;

/// A singleton's cooldown after a pass, as a multiple of the time that the pass spent computing.
const COOLDOWN_FACTOR: u32 = 20;
/// The cap on the cooldown, so that an edit is not kept waiting.
const MAX_COOLDOWN: Duration = Duration::from_millis(250);

/// A fixed number of workers that take keys from a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WorkerPool {
    /// Takes any key, first in, first out.
    General,
    /// Takes only prioritized keys, the latest edit first. So an edit waits for no backlog, not even one of edits.
    Edits,
    /// Takes the one key of a singleton.
    Singleton,
}

impl WorkerPool {
    pub(super) fn size(self) -> usize {
        match self {
            Self::General => 16,
            Self::Edits => 8,
            Self::Singleton => 1,
        }
    }

    /// Runs a pass, and also returns its worker's cooldown. Only time spent computing counts, not time spent waiting.
    pub(super) async fn run<T>(self, pass: impl Future<Output = T>) -> (T, Option<Duration>) {
        let (mut pass, mut busy) = (pin!(pass), Duration::ZERO);
        let timed = poll_fn(|context| {
            let (began, poll) = (Instant::now(), pass.as_mut().poll(context));
            busy += began.elapsed();
            poll
        });
        let output = timed.await;
        (output, (self == Self::Singleton && !busy.is_zero()).then(|| MAX_COOLDOWN.min(busy * COOLDOWN_FACTOR)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_singleton_cools_down_and_only_for_what_it_computed() {
        for (pool, computing, cooldown) in [
            (WorkerPool::Singleton, 0, None),
            (WorkerPool::Singleton, 2, Some(40)),
            (WorkerPool::Singleton, 500, Some(250)),
            (WorkerPool::General, 2, None),
        ] {
            let pass = async {
                tokio::time::sleep(Duration::from_secs(60)).await;
                // Moves the clock within one poll, as computing does.
                tokio::time::advance(Duration::from_millis(computing)).await;
            };
            assert_eq!(pool.run(pass).await.1, cooldown.map(Duration::from_millis));
        }
    }
}
