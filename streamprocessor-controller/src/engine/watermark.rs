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
    position::Position,
    topics::{ByPartition, MetadataClient},
};

/// The least time between two rounds for timers.
const MIN_INTERVAL: Millis = 100;
const FIRST_DELAY: Duration = Duration::from_millis(25);
const MAX_DELAY: Duration = Duration::from_millis(500);

pub(super) struct Watermarks<'a> {
    clients: &'a Clients,
    layout: &'a Layout,
    /// The round for timers, and when the last one began.
    for_timers: (Option<Round>, Millis),
    /// The rounds for new partitions, by input and [`Position::among`], with the partitions that wait for each.
    for_followers: BTreeMap<(Source, i32), (Round, Vec<Partition>)>,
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
            let inputs = (0..self.layout.partitions.len()).map(Source::Input);
            self.for_timers = (Some(self.start(inputs, None, reader)), now);
        }
        for (partition, among) in reader.followers() {
            if !self.for_followers.contains_key(&(partition.0, among)) {
                let waiting = reader.followers().filter(|(it, its)| (it.0, *its) == (partition.0, among));
                let round = self.start([partition.0].into_iter(), Some((partition.1, among)), reader);
                self.for_followers.insert((partition.0, among), (round, waiting.map(|(it, _)| it).collect()));
            }
        }
        if self.for_timers.0.is_some() || self.has_followers() {
            reader.skip_markers();
        }
        if let (Some(round), began) = &mut self.for_timers
            && round.is_complete(machine, reader).await
        {
            machine.advance_watermark(*began);
            self.for_timers.0 = None;
        }
        for (name, (mut round, waiting)) in std::mem::take(&mut self.for_followers) {
            match round.is_complete(machine, reader).await {
                true => waiting.into_iter().for_each(|partition| reader.release(partition)),
                false => _ = self.for_followers.insert(name, (round, waiting)),
            }
        }
    }

    fn start(&self, inputs: impl Iterator<Item = Source>, follower: Option<(i32, i32)>, reader: &InputReader) -> Round {
        let Clients { group, metadata_client, .. } = self.clients;
        let partitions = |source| {
            let count = if let Source::Input(input) = source { self.layout.partitions[input] } else { 0 };
            (0..follower.map_or(count, |(index, _)| index)).map(move |index| (group.topic(source).to_owned(), index))
        };
        let (stop, among) = (CancellationToken::new(), follower.map(|(_, among)| among));
        let wait = Wait {
            client: metadata_client.clone(),
            ends: inputs.flat_map(partitions).map(|partition| (partition, i64::MAX)).collect(),
            among,
            repartition: group.topic(Source::Repartition).to_owned(),
            tasks: tasks_of(reader.positions.keys()),
            stop: stop.clone(),
        };
        Round { waiting: Some(spawn_blocking(|| wait.run())), ends: None, _stop: stop.drop_guard() }
    }
}

/// First the group commits past the inputs' ends, by when it has forwarded what belongs here. Then this replica reads
/// its repartition partitions to their ends.
struct Round {
    waiting: Option<JoinHandle<Option<BTreeMap<Task, i64>>>>,
    ends: Option<BTreeMap<Task, i64>>,
    _stop: DropGuard,
}

impl Round {
    async fn is_complete(&mut self, machine: &Machine<'_, '_>, reader: &InputReader<'_>) -> bool {
        if let Some(ended) = self.waiting.take_if(|waiting| waiting.is_finished()) {
            self.ends = ended.await.ok().flatten();
        }
        self.ends.as_ref().is_some_and(|ends| has_received(machine, reader, ends))
    }
}

/// Whether each task has taken all of its repartition partition below its entry in `ends`.
pub(super) fn has_received(machine: &Machine, reader: &InputReader, ends: &BTreeMap<Task, i64>) -> bool {
    ends.iter().all(|(task, end)| {
        machine.deferred_from(*task).is_none_or(|from| from >= *end)
            && reader.has_read((Source::Repartition, *task), *end)
    })
}

struct Wait {
    client: Arc<MetadataClient>,
    /// The input partitions that the group has yet to read up to these offsets.
    ends: ByPartition<i64>,
    /// If set, only the partitions count that are older than one with this [`Position::among`].
    among: Option<i32>,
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
        if !self.ends.is_empty() {
            let partitions = || self.ends.keys().map(|(topic, index)| (&**topic, *index));
            let (ends, committed) = (self.client.stable_ends(partitions())?, self.client.committed(partitions())?);
            self.ends.retain(|partition, end| {
                // A log can also become shorter.
                *end = ends.get(partition).map_or(*end, |present| *present.min(end));
                let (offset, metadata) = committed.get(partition).map_or((0, ""), |(offset, text)| (*offset, text));
                let position = Position::of_commit(offset, metadata);
                offset < *end && self.among.zip(position).is_none_or(|(among, position)| position.among < among)
            });
        }
        if !self.ends.is_empty() {
            return Ok(None);
        }
        let ends = self.client.high_watermarks(self.tasks.iter().map(|task| (&*self.repartition, *task)))?;
        Ok(Some(ends.into_iter().map(|((_, task), end)| (task, end)).collect()))
    }
}
