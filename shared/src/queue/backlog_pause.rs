//! A short pause of all backlogs after an edit.
//!
//! An edit's passes have their own workers, but their API requests would still wait behind the backlog's.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The length of a pause: the time within which an edit is to be served.
const LENGTH: Duration = Duration::from_secs(1);
/// The least time between the starts of two pauses, so that edits take at most a fifth of a backlog's time.
const PERIOD: Duration = Duration::from_secs(5);

/// The pause. All queues of a process share one, as they share its thread and its API server.
#[derive(Default)]
pub(crate) struct BacklogPause {
    began: Mutex<Option<Instant>>,
}

impl BacklogPause {
    pub(super) fn begin(&self) {
        let mut began = self.began.lock();
        if began.is_none_or(|began| began.elapsed() >= PERIOD) {
            *began = Some(Instant::now());
        }
    }

    pub(super) async fn wait(&self) {
        let began = *self.began.lock();
        if let Some(began) = began.filter(|began| began.elapsed() < LENGTH) {
            tokio::time::sleep_until(began + LENGTH).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn edits_without_end_halt_a_backlog_for_a_fifth_of_the_time() {
        let (backlog_pause, start, mut halted) = (BacklogPause::default(), Instant::now(), Duration::ZERO);
        while start.elapsed() < 5 * PERIOD {
            let edited = Instant::now();
            backlog_pause.begin();
            backlog_pause.wait().await;
            halted += edited.elapsed();
            tokio::time::sleep(LENGTH / 5).await;
        }
        assert_eq!(halted, PERIOD);
    }
}
