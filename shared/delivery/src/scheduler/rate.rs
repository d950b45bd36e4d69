//! The limit on how many events start each second.

use std::time::{Duration, Instant};

/// How much unused time may be made up for, since a timer wakes late.
const BURST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct RateLimiter {
    /// When the last event was due.
    last: Option<Instant>,
}

impl RateLimiter {
    /// Takes a permit, or returns when the next is due. It counts from the last, so a new rate applies at once.
    pub(super) fn take(&mut self, rate: f64, now: Instant) -> Result<(), Instant> {
        let due = self.last.map_or(now, |last| last + Duration::from_secs_f64(rate.recip()));
        if due > now {
            return Err(due);
        }
        self.last = Some(now.checked_sub(BURST).map_or(due, |earliest| due.max(earliest)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_holds_however_often_it_is_asked_and_idle_time_is_not_saved_up() {
        for (rate, every_ms, expected) in [(0.5, 1, 6), (100.0, 1, 1001), (100.0, 50, 1001), (100.0, 10_000, 12)] {
            let (mut rate_limiter, start) = (RateLimiter::default(), Instant::now());
            let times = (0..=10_000).step_by(every_ms).map(|ms| start + Duration::from_millis(ms));
            let taken: usize =
                times.map(|now| (0..).take_while(|_| rate_limiter.take(rate, now).is_ok()).count()).sum();
            assert_eq!(taken, expected, "{rate} every {every_ms}");
        }
    }
}
