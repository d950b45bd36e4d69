//! The machine's configuration: the user's rules, and the layout of the topics.

use std::sync::Arc;

pub(crate) use crate::engine::store::Task;
use crate::wiring::Bindings;

/// A time since the Unix epoch, or a duration.
pub(crate) type Millis = u64;
pub(crate) type Blob = Arc<[u8]>;
/// A join key. All records without a key share `None`.
pub(crate) type Key = Option<Blob>;

/// An upper bound on the overhead of a record batch with one record, including our framing and headers.
const OVERHEAD: usize = 512;

/// How much of a key or an answer goes into status.
const EXCERPT_BYTES: usize = 200;

/// The start of `bytes`, on one line.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(EXCERPT_BYTES)]).replace(char::is_control, " ");
    text.trim().to_owned() + if bytes.len() > EXCERPT_BYTES { "…" } else { "" }
}

/// Describes a key for status. It is user content, so it must never be logged.
pub(super) fn name_key(key: &Key) -> String {
    key.as_ref().map_or("no key".to_owned(), |key| format!("key {:?}", excerpt(key)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Input(usize),
    Repartition,
}

/// What becomes of an event whose partners do not come in time.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
pub(crate) enum OnTimeout {
    DeadLetter,
    Call,
}

pub(crate) struct Rules {
    pub(crate) bindings: Bindings,
    pub(crate) join_timeout: Option<Millis>,
    pub(crate) on_timeout: OnTimeout,
    pub(crate) state_ttl: Option<Millis>,
    /// For each input, whether every record is plain JSON.
    pub(crate) json_inputs: Vec<bool>,
    /// The `source` of the events in which plain records are wrapped.
    pub(crate) source: String,
    pub(crate) max_waiting_bytes: u64,
    pub(crate) concurrency: usize,
    /// How many hanging calls do not count toward the concurrency.
    pub(crate) hanging_calls: usize,
    pub(crate) call_timeout: Millis,
    pub(crate) max_attempts: Option<u16>,
    /// The length of each input's deduplication window, or `None` if deduplication is off.
    pub(crate) windows: Vec<Option<Millis>>,
    pub(crate) remembered_events: u32,
}

impl Rules {
    pub(super) fn joins(&self) -> bool {
        self.bindings.inputs.len() > 1
    }

    /// Whether it matters which task gets an event.
    pub(crate) fn is_keyed(&self) -> bool {
        self.joins() || self.bindings.state.is_some()
    }

    /// The join timeout, if it applies. A single input waits for no partner.
    pub(super) fn expiry(&self) -> Option<Millis> {
        self.join_timeout.filter(|_| self.joins())
    }

    pub(crate) fn input(&self, stream: &[u8]) -> Option<usize> {
        self.bindings.inputs.iter().position(|input| input.stream.as_bytes() == stream)
    }
}

/// A topic that the engine writes to.
#[derive(Clone)]
pub(crate) struct TargetTopic {
    pub(crate) name: Arc<str>,
    pub(crate) max_bytes: usize,
    pub(crate) compacted: bool,
}

impl TargetTopic {
    /// Whether the topic accepts a record of this size. A rejected record would fail its transaction, and every retry
    /// of it.
    pub(super) fn fits(&self, key: &Key, value_bytes: usize) -> bool {
        key.as_ref().map_or(0, |key| key.len()) + value_bytes <= self.capacity()
    }

    /// The most bytes for a record's key and value together.
    pub(super) fn capacity(&self) -> usize {
        self.max_bytes.saturating_sub(OVERHEAD)
    }
}

#[derive(Clone)]
pub(crate) struct Layout {
    pub(crate) app_id: String,
    pub(crate) tasks: Task,
    /// The id of the repartition topic, which is another after a start without state. It is empty if unknown.
    pub(crate) epoch: String,
    /// The id of the last replay, or the empty string.
    pub(crate) replayed: String,
    /// Set for an outdated layout, under which only the repartition topic is read, to its end: the number of tasks in
    /// the next layout.
    pub(crate) drains_for: Option<Task>,
    /// The number of partitions of each input.
    pub(crate) partitions: Vec<i32>,
    /// For each input, whether it is co-partitioned with the internal topics, and so assigned along with the tasks.
    pub(crate) aligned: Vec<bool>,
    pub(crate) outputs: Vec<TargetTopic>,
    pub(crate) state: Option<TargetTopic>,
    pub(crate) dead_letters: TargetTopic,
    pub(crate) changelog: TargetTopic,
    pub(crate) repartition: TargetTopic,
}

impl Layout {
    pub(crate) fn targets(&self) -> impl Iterator<Item = &TargetTopic> {
        self.outputs.iter().chain(&self.state).chain([&self.dead_letters, &self.changelog, &self.repartition])
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.drains_for.is_some()
    }

    pub(super) fn owner(&self, key: &Key) -> Task {
        partition(key, self.tasks)
    }

    /// The task that will own `key` when what is forwarded now is read.
    pub(super) fn next_owner(&self, key: &Key) -> Task {
        partition(key, self.drains_for.unwrap_or(self.tasks))
    }

    /// The smaller of the internal topics, either of which an event or a state may have to pass.
    pub(super) fn internal(&self) -> &TargetTopic {
        std::cmp::min_by_key(&self.changelog, &self.repartition, |target| target.max_bytes)
    }
}

/// The partition that Java's producer picks for `key`.
fn partition(key: &Key, count: i32) -> i32 {
    key.as_ref().map_or(0, |key| (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as i32 % count)
}
