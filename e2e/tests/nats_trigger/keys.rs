//! Messages that are numbered within their keys, and a record of those that a sink has accepted.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use parking_lot::Mutex;

use crate::fixture::Fixture;

/// The key and the number in a payload of [`Fixture::publish_keyed`].
pub(crate) fn parse(payload: &str) -> (usize, usize) {
    let mut numbers = payload.split(' ').map(|word| word.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

/// For each key, the numbers that were accepted, in that order.
#[derive(Clone, Default)]
pub(crate) struct Accepted(Arc<Mutex<BTreeMap<usize, Vec<usize>>>>);

impl Accepted {
    pub(crate) fn add(&self, payload: &str) {
        let (key, number) = parse(payload);
        self.0.lock().entry(key).or_default().push(number);
    }

    pub(crate) fn of(&self, key: usize) -> Vec<usize> {
        self.0.lock().get(&key).cloned().unwrap_or_default()
    }

    /// Fails unless each key has had all of `0..count` in order. With `may_repeat`, it may go back, and on from there.
    pub(crate) fn assert_in_order(&self, keys: Range<usize>, count: usize, may_repeat: bool) {
        for key in keys {
            let numbers = self.of(key);
            let follows = |pair: &[usize]| pair[1] == pair[0] + 1 || (may_repeat && pair[1] <= pair[0]);
            let is_whole = numbers.first() == Some(&0) && numbers.last() == Some(&(count - 1));
            assert!(is_whole && numbers.windows(2).all(follows), "key {key}: {numbers:?}");
        }
    }
}

impl Fixture {
    /// Publishes each number for each key, on the subject `in.<key>`, with `padding` more bytes.
    pub(crate) async fn publish_keyed(&self, keys: Range<usize>, numbers: Range<usize>, padding: usize) {
        for number in numbers {
            for key in keys.clone() {
                let payload = format!("{key} {number} {}", "x".repeat(padding));
                self.publish_with(&format!("in.{key}"), &[("Content-Type", "text/plain")], payload).await;
            }
        }
        self.round_trip().await;
    }

    /// Waits until each key has had `number` accepted.
    pub(crate) async fn wait_accepted(&self, accepted: &Accepted, keys: Range<usize>, number: usize) {
        self.eventually(&format!("number {number} of every key"), async || {
            let behind = keys.clone().find(|key| !accepted.of(*key).contains(&number));
            behind.map_or(Ok(()), |key| Err(format!("key {key} has {:?}", accepted.of(key))))
        })
        .await;
    }
}
