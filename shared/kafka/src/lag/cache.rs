//! Values that expire. Keys are compared one by one, as a connection has no hash.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(super) struct Cache<K, V>(Mutex<Vec<(K, V, Instant)>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V: Copy> Cache<K, V> {
    pub(super) fn get(&self, key: &K) -> Option<V> {
        let (mut entries, now) = (self.0.lock(), Instant::now());
        entries.retain(|(.., until)| now < *until);
        entries.iter().find(|(other, ..)| other == key).map(|(_, value, _)| *value)
    }

    pub(super) fn insert(&self, key: K, value: V, lifetime: Duration) {
        let mut entries = self.0.lock();
        entries.retain(|(other, ..)| *other != key);
        entries.push((key, value, Instant::now() + lifetime));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_value_is_kept_for_its_lifetime() {
        let (cache, hour) = (Cache::default(), Duration::from_secs(3600));
        for (key, value, lifetime) in [("a", 1, hour), ("a", 2, hour), ("b", 3, Duration::ZERO)] {
            cache.insert(key, value, lifetime);
        }
        assert_eq!(["a", "b", "c"].map(|key| cache.get(&key)), [Some(2), None, None]);
    }
}
