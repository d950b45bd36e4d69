//! The adaptive concurrency limit: it falls by one with each refusal, and grows slowly with each success.
//!
//! So it settles at what the sink takes at a time, at the price of a few refusals.

use std::time::{Duration, Instant};

/// The growth for each success. The ratio of refusals to successes settles at it.
const MIN_GROWTH: f64 = 0.03;
const MAX_GROWTH: f64 = 2.0;
/// The growth while the sink has refused nothing lately: the limit triples with each round of calls.
const FAST_GROWTH: f64 = 2.0;
/// That begins after this many successes in a row, or after [`CALM`] with one round of them.
const CALM_SUCCESSES: u32 = 100;
const CALM: Duration = Duration::from_secs(2);
/// When the limit has kept calls from starting for this long, one more may start. Calls that hang would block all.
const MAX_STALL: Duration = Duration::from_secs(1);

pub(super) struct AdaptiveLimit {
    limit: f64,
    growth: f64,
    /// The time of the last refusal, and the successes since.
    refused: Option<(Instant, u32)>,
    decline: Decline,
    last_start: Option<Instant>,
}

/// The limit's fall from its last peak, and the answers meanwhile.
#[derive(Default)]
struct Decline {
    depth: f64,
    refusals: u32,
    successes: u32,
}

impl AdaptiveLimit {
    pub(super) fn new() -> Self {
        Self { limit: f64::INFINITY, growth: MIN_GROWTH, refused: None, decline: Decline::default(), last_start: None }
    }

    pub(super) fn get(&self, most: usize) -> usize {
        (self.limit as usize).min(most)
    }

    /// Whether a call may start beside `in_flight` others, which are below the user's limit. Else when one may.
    pub(super) fn admit(&mut self, in_flight: usize, now: Instant) -> Result<(), Instant> {
        if in_flight >= self.limit as usize {
            if let Some(due) = self.last_start.map(|last| last + MAX_STALL).filter(|due| now < *due) {
                return Err(due);
            }
            self.limit = in_flight as f64 + 1.0;
        }
        self.last_start = Some(now);
        Ok(())
    }

    pub(super) fn on_success(&mut self, most: usize, now: Instant) {
        let Some((at, successes)) = &mut self.refused else {
            self.limit = if self.limit + FAST_GROWTH < most as f64 { self.limit + FAST_GROWTH } else { f64::INFINITY };
            return;
        };
        *successes += 1;
        if f64::from(*successes) >= self.limit && (*successes >= CALM_SUCCESSES || now >= *at + CALM) {
            self.refused = None;
        }
        self.limit = (self.limit + self.growth).min(most as f64);
        self.decline.depth -= self.growth;
        self.decline.successes += 1;
        if self.decline.depth <= 0.0 {
            self.decline = Decline::default();
        }
        // It loses a tenth in four rounds of calls.
        self.growth = (self.growth * (1.0 - 0.025 / self.limit.max(16.0))).max(MIN_GROWTH);
    }

    pub(super) fn on_refusal(&mut self, most: usize, now: Instant) {
        self.limit = (self.limit.min(most as f64) - 1.0).max(1.0);
        self.refused = Some((now, 0));
        self.decline.depth += 1.0;
        self.decline.refusals += 1;
        if self.decline.depth >= 3.0 + self.limit * (0.125 + self.growth / 2.0) {
            // A sink that is full refuses in a burst. Refusals amid successes that go on while the limit falls have
            // another cause, which fewer calls do not cure, so the limit must bear more of them.
            if self.decline.successes * 2 >= self.decline.refusals {
                self.growth = (self.growth * 2.0).min(MAX_GROWTH);
            }
            self.decline = Decline::default();
        }
    }

    /// After an outage, the refusals before it say nothing.
    pub(super) fn on_recovery(&mut self) {
        self.refused = None;
    }
}
