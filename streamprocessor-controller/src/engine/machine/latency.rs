//! What the function's past answers say about the size of the next batch, and about when a call hangs.

use super::config::Millis;

/// The most calls in a batch, whatever the function offers.
pub(super) const MAX_BATCH_CALLS: usize = 1000;
const FIRST_BATCH_CALLS: usize = 16;
/// A call hangs once it has taken this many times as long as expected.
const TOLERANCE: f64 = 4.0;
const MIN_PATIENCE: Millis = 1000;
/// The patience before any call has been answered.
const FIRST_PATIENCE: Millis = 5000;
/// The weight of the latest answer in the averages.
const WEIGHT: f64 = 0.125;

pub(super) struct Latency {
    call_timeout: Millis,
    /// The most calls that the function takes in a batch.
    offered: usize,
    size: usize,
    /// The moving averages of a request's duration and of its number of calls.
    typical: Option<(f64, f64)>,
}

impl Latency {
    pub(super) fn new(call_timeout: Millis) -> Self {
        Self { call_timeout, offered: 1, size: FIRST_BATCH_CALLS, typical: None }
    }

    pub(super) fn set_offer(&mut self, calls: usize) {
        self.offered = calls.clamp(1, MAX_BATCH_CALLS);
    }

    pub(super) fn batch_size(&self) -> usize {
        self.size.min(self.offered)
    }

    pub(super) fn on_answer(&mut self, calls: usize, duration: Millis) {
        let latest = (duration as f64, calls as f64);
        let (millis, count) = self.typical.unwrap_or(latest);
        self.typical = Some((millis + (latest.0 - millis) * WEIGHT, count + (latest.1 - count) * WEIGHT));
        if calls > 1 && duration > self.call_timeout / 4 {
            self.shrink(calls);
        } else if calls >= self.size && duration <= self.call_timeout / 16 {
            self.size = (2 * self.size).min(MAX_BATCH_CALLS);
        }
    }

    /// Halves the batches after one of `calls` took too long.
    pub(super) fn shrink(&mut self, calls: usize) {
        self.size = self.size.min(calls / 2).max(2);
    }

    /// After how long a request of `calls` hangs.
    pub(super) fn patience(&self, calls: usize) -> Millis {
        let expected = self.typical.map(|(millis, count)| millis * (calls as f64 / count).max(1.0));
        let patience = expected.map_or(FIRST_PATIENCE, |expected| (TOLERANCE * expected) as Millis);
        patience.max(MIN_PATIENCE).min(self.call_timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_grow_only_as_far_as_the_function_answers_in_time() {
        for (millis_for_each, expected) in [(0, 1000), (10, 256), (100, 32), (1000, 4)] {
            let mut latency = Latency::new(30_000);
            latency.set_offer(usize::MAX);
            latency.on_answer(1, millis_for_each);
            for _ in 0..20 {
                let (calls, duration) = (latency.batch_size(), latency.batch_size() as Millis * millis_for_each);
                assert!(duration < latency.patience(calls), "{calls} calls of {millis_for_each} ms are given up");
                latency.on_answer(calls, duration);
            }
            assert_eq!(latency.batch_size(), expected, "{millis_for_each} ms");
        }
    }
}
