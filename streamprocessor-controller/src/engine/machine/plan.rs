//! What the machine is told: the user's rules, and the topics as Kafka has them.

use std::sync::Arc;

use crate::wiring::Bindings;

/// A share of the keys, with the partition of that number in each internal topic.
pub(crate) type Task = i32;
/// A time since the Unix epoch, or a duration.
pub(crate) type Millis = u64;
pub(crate) type Blob = Arc<[u8]>;
/// Records without a key share one.
pub(crate) type Key = Option<Blob>;

/// What a record batch of one record needs beside its key and value, at most, with our framing and headers.
const OVERHEAD: usize = 512;

/// Of a key or an answer, so much goes into status.
const EXCERPT_BYTES: usize = 200;

/// The start of `bytes`, on one line.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(EXCERPT_BYTES)]).replace(char::is_control, " ");
    text.trim().to_owned() + if bytes.len() > EXCERPT_BYTES { "…" } else { "" }
}

/// For status, and never for the log.
pub(super) fn name_key(key: &Key) -> String {
    key.as_ref().map_or("no key".to_owned(), |key| format!("key {:?}", excerpt(key)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Input(usize),
    Repartition,
}

pub(crate) struct Rules {
    pub(crate) bindings: Bindings,
    pub(crate) join_timeout: Option<Millis>,
    pub(crate) max_waiting_bytes: u64,
    pub(crate) concurrency: usize,
    pub(crate) max_attempts: Option<u16>,
    /// For each input whose duplicates are removed, how far from the original they may be.
    pub(crate) windows: Vec<Option<Millis>>,
    pub(crate) remembered_events: u32,
}

impl Rules {
    pub(super) fn joins(&self) -> bool {
        self.bindings.inputs.len() > 1
    }

    /// Whether it matters which task gets an event.
    pub(super) fn is_keyed(&self) -> bool {
        self.joins() || self.bindings.state.is_some()
    }

    /// A lone input waits for no partner.
    pub(super) fn expiry(&self) -> Option<Millis> {
        self.join_timeout.filter(|_| self.joins())
    }

    pub(super) fn input(&self, stream: &[u8]) -> Option<usize> {
        self.bindings.inputs.iter().position(|input| input.stream.as_bytes() == stream)
    }
}

/// A topic that the engine writes to.
pub(crate) struct Target {
    pub(crate) name: Arc<str>,
    pub(crate) max_bytes: usize,
    pub(crate) compacted: bool,
}

impl Target {
    /// A record that the broker refuses would fail its transaction, and every repetition of it.
    pub(super) fn takes(&self, key: &Key, value_bytes: usize) -> bool {
        key.as_ref().map_or(0, |key| key.len()) + value_bytes <= self.room()
    }

    /// For a record's key and value.
    pub(super) fn room(&self) -> usize {
        self.max_bytes.saturating_sub(OVERHEAD)
    }
}

pub(crate) struct Layout {
    pub(crate) tasks: Task,
    /// For each input, whether it has a partition for each task, which the group then assigns along with it.
    pub(crate) aligned: Vec<bool>,
    pub(crate) outputs: Vec<Target>,
    pub(crate) state: Option<Target>,
    pub(crate) dead_letters: Target,
    pub(crate) changelog: Target,
    pub(crate) repartition: Target,
}

impl Layout {
    pub(crate) fn targets(&self) -> impl Iterator<Item = &Target> {
        self.outputs.iter().chain(&self.state).chain([&self.dead_letters, &self.changelog, &self.repartition])
    }

    /// The partition that Java's producer picks for `key`.
    pub(super) fn owner(&self, key: &Key) -> Task {
        key.as_ref().map_or(0, |key| (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as Task % self.tasks)
    }

    /// The smaller of the internal topics, either of which an event or a state may have to pass.
    pub(super) fn internal(&self) -> &Target {
        std::cmp::min_by_key(&self.changelog, &self.repartition, |target| target.max_bytes)
    }
}
