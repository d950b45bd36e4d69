//! Finds out when the events that were in the inputs at some moment have reached this replica's tasks.
//!
//! Timers wait for that, so that a backlog causes no false alarm. So does a new partition of an input, as the older ones
//! may have earlier events of its keys. It rests on offsets alone, so it needs no clocks to agree.

use std::{collections::BTreeMap, sync::Arc, thread, time::Duration};

use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    context::Clients,
    fault::Fault,
    group::{Partition, tasks_of},
    input_reader::InputReader,
    machine::{Layout, Machine, Millis, Source, Task},
    topics::{ByPartition, MetadataClient},
};

/// The least time between two rounds for timers.
const MIN_INTERVAL: Millis = 100;
/// The most rounds for the new partitions of an input, as each takes a thread.
const MAX_ROUNDS: usize = 8;
const FIRST_DELAY: Duration = Duration::from_millis(25);
const MAX_DELAY: Duration = Duration::from_millis(500);

pub(super) struct Watermarks<'a> {
    clients: &'a Clients,
    layout: &'a Layout,
    /// The round for timers, and when the last one began.
    for_timers: (Option<Round>, Millis),
    /// The rounds for new partitions, each of which waits for the partitions that its keys may have come from.
    for_followers: BTreeMap<Partition, Round>,
}

impl<'a> Watermarks<'a> {
    pub(super) fn new(clients: &'a Clients, layout: &'a Layout) -> Self {
        Self { clients, layout, for_timers: (None, 0), for_followers: BTreeMap::new() }
    }

    /// Whether a partition with records is held back.
    pub(super) fn has_followers(&self) -> bool {
        !self.for_followers.is_empty()
    }

    /// Starts the rounds that are needed, and acts on those that are complete. It never blocks.
    pub(super) async fn tick(&mut self, machine: &mut Machine<'_, '_>, reader: &mut InputReader<'_>, now: Millis) {
        if self.for_timers.0.is_none() && now >= self.for_timers.1 + MIN_INTERVAL && machine.wants_watermark(now) {
            self.for_timers = (Some(self.start(None, reader)), now);
        }
        for partition in reader.followers() {
            // A lower one always starts, as the others may be waiting for it.
            let lower = self.for_followers.range((partition.0, 0)..partition).count();
            if lower < MAX_ROUNDS && !self.for_followers.contains_key(&partition) {
                self.for_followers.insert(partition, self.start(Some(partition), reader));
            }
        }
        if self.for_timers.0.is_some() || self.has_followers() {
            reader.skip_markers(machine);
        }
        if let (Some(round), began) = &mut self.for_timers
            && round.is_complete(machine, reader).await
        {
            machine.advance_watermark(*began);
            self.for_timers.0 = None;
        }
        for (partition, mut round) in std::mem::take(&mut self.for_followers) {
            match round.is_complete(machine, reader).await {
                true => reader.release(partition),
                false => _ = self.for_followers.insert(partition, round),
            }
        }
    }

    fn start(&self, follower: Option<Partition>, reader: &InputReader) -> Round {
        let (Clients { group, metadata_client, .. }, stop) = (self.clients, CancellationToken::new());
        let inputs =
            (0..self.layout.partitions.len()).filter(|it| follower.is_none_or(|(of, _)| of == Source::Input(*it)));
        let wait = Wait {
            client: metadata_client.clone(),
            topics: inputs.clone().map(|input| group.topic(Source::Input(input)).to_owned()).collect(),
            follower: follower.map(|(_, index)| index),
            ends: ByPartition::new(),
            repartition: group.topic(Source::Repartition).to_owned(),
            tasks: tasks_of(reader.positions.keys()),
            stop: stop.clone(),
        };
        let input = follower.and_then(|_| inputs.min());
        Round { waiting: Some(spawn_blocking(|| wait.run())), ends: None, input, _stop: stop.drop_guard() }
    }
}

/// First the group commits past the inputs' ends, by when it has forwarded what belongs here. Then this replica reads
/// its repartition partitions to their ends.
struct Round {
    waiting: Option<JoinHandle<Option<BTreeMap<Task, i64>>>>,
    ends: Option<BTreeMap<Task, i64>>,
    /// The only input whose events matter, if not all do.
    input: Option<usize>,
    _stop: DropGuard,
}

impl Round {
    async fn is_complete(&mut self, machine: &Machine<'_, '_>, reader: &InputReader<'_>) -> bool {
        if let Some(ended) = self.waiting.take_if(|waiting| waiting.is_finished()) {
            self.ends = ended.await.ok().flatten();
        }
        self.ends.as_ref().is_some_and(|ends| has_received(machine, reader, ends, self.input))
    }
}

/// Whether each task has taken all of its repartition partition below its entry in `ends`, or all of one input's.
pub(super) fn has_received(
    machine: &Machine,
    reader: &InputReader,
    ends: &BTreeMap<Task, i64>,
    input: Option<usize>,
) -> bool {
    ends.iter().all(|(&task, &end)| {
        let deferred = input.map_or(machine.deferred_from(task), |input| machine.input_deferred_from(task, input));
        deferred.is_none_or(|from| from >= end) && reader.has_read((Source::Repartition, task), end)
    })
}

/// The partitions that the keys of partition `index` of `count` were in while their topic was smaller.
fn ancestors(index: i32, count: i32) -> impl Iterator<Item = i32> {
    (1..=index).filter(move |earlier| count % earlier == 0).map(move |earlier| index % earlier)
}

struct Wait {
    client: Arc<MetadataClient>,
    /// The inputs whose partitions are not in `ends` yet. The group may not have noticed their latest ones.
    topics: Vec<String>,
    /// If set, only this partition's [`ancestors`] count.
    follower: Option<i32>,
    /// The input partitions that the group has yet to read up to these offsets.
    ends: ByPartition<i64>,
    repartition: String,
    tasks: Vec<Task>,
    stop: CancellationToken,
}

impl Wait {
    fn run(mut self) -> Option<BTreeMap<Task, i64>> {
        let mut delay = FIRST_DELAY;
        while !self.stop.is_cancelled() {
            // The engine's own checks report a Kafka that does not answer.
            if let Ok(Some(ends)) = self.check() {
                return Some(ends);
            }
            thread::sleep(delay);
            delay = (delay * 3 / 2).min(MAX_DELAY);
        }
        None
    }

    fn check(&mut self) -> Result<Option<BTreeMap<Task, i64>>, Fault> {
        while let Some(topic) = self.topics.last() {
            let count = self.client.partitions(topic)?;
            let wanted: Vec<_> = self.follower.map_or((0..count).collect(), |index| ancestors(index, count).collect());
            self.ends.extend(wanted.into_iter().map(|index| ((topic.clone(), index), i64::MAX)));
            self.topics.pop();
        }
        if !self.ends.is_empty() {
            let partitions = || self.ends.keys().map(|(topic, index)| (&**topic, *index));
            let (ends, committed) = (self.client.high_watermarks(partitions())?, self.client.committed(partitions())?);
            self.ends.retain(|partition, end| {
                // A log can also become shorter.
                *end = ends.get(partition).map_or(*end, |present| *present.min(end));
                committed.get(partition).map_or(0, |(offset, _)| *offset) < *end
            });
        }
        if !self.ends.is_empty() {
            return Ok(None);
        }
        let ends = self.client.high_watermarks(self.tasks.iter().map(|task| (&*self.repartition, *task)))?;
        Ok(Some(ends.into_iter().map(|((_, task), end)| (task, end)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_partition_waits_for_wherever_its_keys_have_been() {
        for (counts, hash) in
            [[3, 6, 12], [10, 30, 60], [1, 2, 8]].into_iter().flat_map(|it| (0..120).map(move |n| (it, n)))
        {
            let [first, second, last] = counts.map(|count| hash % count);
            let found = Vec::from_iter(ancestors(last, counts[2]));
            assert!([first, second].iter().all(|it| *it == last || found.contains(it)), "{counts:?}, {hash}");
            assert!(found.iter().all(|it| *it < last));
        }
    }
}
