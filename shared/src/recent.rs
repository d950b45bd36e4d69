//! A set whose keys expire.

use std::{collections::HashMap, hash::Hash, time::Duration};

use tokio::time::Instant;

/// The latest time at which something happened to each `K`, for `SECONDS` after it.
#[derive(Default)]
pub(crate) struct Recent<K, const SECONDS: u64> {
    times: HashMap<K, Instant>,
    swept: Option<Instant>,
}

impl<K: Eq + Hash, const SECONDS: u64> Recent<K, SECONDS> {
    pub(crate) fn get(&self, key: &K) -> Option<Instant> {
        self.times.get(key).copied().filter(Self::is_recent)
    }

    /// Returns the latest time of `key`.
    pub(crate) fn record(&mut self, key: K, at: Instant) -> Instant {
        if !self.swept.as_ref().is_some_and(Self::is_recent) {
            self.times.retain(|_, at| Self::is_recent(at));
            self.times.shrink_to_fit();
            self.swept = Some(Instant::now());
        }
        *self.times.entry(key).and_modify(|latest| *latest = at.max(*latest)).or_insert(at)
    }

    fn is_recent(at: &Instant) -> bool {
        at.elapsed() < Duration::from_secs(SECONDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_expired_key_takes_no_memory() {
        let mut recent = Recent::<_, 1>::default();
        recent.record("old", Instant::now());
        tokio::time::advance(Duration::from_secs(1)).await;
        recent.record("new", Instant::now());
        assert_eq!(Vec::from_iter(recent.times.keys()), [&"new"]);
    }
}
