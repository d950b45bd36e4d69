//! How many messages a consumer pulls ahead of its calls: as many as it has delivered lately.
//!
//! So a fast target never waits for NATS, and a slow one leaves the backlog to the other replicas.

use std::time::Duration;

use tokio::time::Instant;

const WINDOW: Duration = Duration::from_millis(100);
const MAX_MESSAGES: usize = 256;

/// The deliveries in the current and the previous [`WINDOW`].
pub(super) struct Prefetch {
    since: Instant,
    current: usize,
    previous: usize,
}

impl Prefetch {
    pub(super) fn new() -> Self {
        Self { since: Instant::now(), current: 0, previous: 0 }
    }

    pub(super) fn count_delivery(&mut self) {
        self.advance();
        self.current += 1;
    }

    /// How many messages to prefetch. A single delivery says nothing about speed, so one is subtracted.
    ///
    /// It is at most [`MAX_MESSAGES`], or `capacity` if that is more: what all calls together can hold.
    pub(super) fn messages(&mut self, capacity: usize) -> usize {
        self.advance();
        self.current.max(self.previous).saturating_sub(1).min(MAX_MESSAGES.max(capacity))
    }

    fn advance(&mut self) {
        let age = self.since.elapsed();
        if age >= WINDOW {
            let previous = if age < WINDOW * 2 { self.current } else { 0 };
            *self = Self { previous, ..Self::new() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_follows_the_deliveries_of_the_last_two_windows() {
        for (deliveries, windows_since, expected) in [(1, 0, 0), (9, 0, 8), (9, 1, 8), (9, 2, 0), (999, 0, 256)] {
            let mut prefetch = Prefetch::new();
            (0..deliveries).for_each(|_| prefetch.count_delivery());
            tokio::time::advance(WINDOW * windows_since).await;
            assert_eq!(prefetch.messages(1), expected, "{deliveries} {windows_since}");
        }
    }
}
