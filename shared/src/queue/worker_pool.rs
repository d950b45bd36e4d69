//! How many passes of a loop run at a time, and how soon one follows another.

use std::{future::poll_fn, pin::pin, time::Duration};

use tokio::time::Instant;

/// A singleton rests this many times as long as it has computed.
const COOLDOWN_FACTOR: u32 = 20;
/// Well within the second in which an edit is to be served.
const MAX_COOLDOWN: Duration = Duration::from_millis(250);

/// A set of slots that takes keys from a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WorkerPool {
    /// For any key, first come first served.
    General,
    /// For the keys that serve an edit, the latest first. So an edit waits for no backlog, not even one of edits.
    Edits,
    /// For the one key of a singleton.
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

    /// Runs a pass, and also tells how long its slot is to stay empty. The time that it waited does not count.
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
