//! The events that wait in a topic or stream.

use crate::programs::delivery_end::{KEYS, payload};

#[derive(Clone, Copy)]
pub(super) struct Input {
    /// Of the topic or stream.
    pub(super) name: &'static str,
    pub(super) events: usize,
    /// The first so many keys have `hot_percent` of the events.
    pub(super) hot_keys: usize,
    pub(super) hot_percent: usize,
}

impl Input {
    /// Keys and payloads, the same in every run.
    pub(super) fn generate(&self) -> impl Iterator<Item = (usize, Vec<u8>)> {
        let (mut random, mut counts) = (fastrand::Rng::with_seed(1), vec![0; KEYS]);
        (0..self.events).map(move |_| {
            let keys = if random.usize(..100) < self.hot_percent { 0..self.hot_keys } else { self.hot_keys..KEYS };
            let key = random.usize(keys);
            counts[key] += 1;
            (key, payload(key, counts[key] - 1))
        })
    }

    /// How many events of the other keys the rounds may use. Partitions do not run out together, so some must stay.
    pub(super) fn usable(&self) -> usize {
        self.events * (100 - self.hot_percent) / 100 * 9 / 10
    }
}
