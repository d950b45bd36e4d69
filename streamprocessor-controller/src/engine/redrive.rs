//! Reads the dead-letter topic for a redrive, on the replica that has task 0.
//!
//! The machine marks each letter that it takes back, so a redrive that is interrupted simply reads from the start again.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use delivery::{Filter, REMEMBERED_IDS};
use kafka::{
    BoundedDrop, Context,
    rdkafka::{
        Offset,
        consumer::{BaseConsumer, Consumer},
        error::{KafkaError, RDKafkaErrorCode as Code},
    },
};
use serde::{Deserialize, Serialize};
use tokio::task::{JoinHandle, spawn_blocking};

use super::{
    fault::{Fault, OrTransient},
    group::FETCH_PROPERTIES,
    input_reader::incoming,
    machine::{Incoming, Layout, Letter, Machine, Millis, OwnedRecord, REDRIVE_KEY, Redriven},
    report::RedriveProgress,
    topics::{self, MetadataClient},
};
use crate::wiring::RedriveCommand;

const RECORDS_PER_TICK: usize = 1000;
const RETRY_DELAY: Millis = 5000;
/// The most calls whose letters are partly read. Other writers' records can come between those of one call.
const MAX_OPEN_GROUPS: usize = 64;

/// What the changelog keeps of the redrives.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    last: Option<RedriveProgress>,
    /// Where the last one ends, by partition.
    ends: BTreeMap<i32, i64>,
    earlier_ids: VecDeque<String>,
}

struct Reader {
    consumer: BoundedDrop<BaseConsumer<Context>>,
    unread: BTreeMap<i32, Range<i64>>,
    /// Where the partitions start whose older marks have yet to be removed.
    unpruned: Vec<(i32, i64)>,
    filter: Filter,
    groups: HashMap<String, Vec<OwnedRecord>>,
}

enum Phase {
    Idle { until: Millis },
    Opening(JoinHandle<Result<Reader, Fault>>),
    Reading(Reader),
}

pub(super) struct Redrive {
    client: Arc<MetadataClient>,
    topic: Arc<str>,
    app_id: String,
    stored: Stored,
    command: Option<RedriveCommand>,
    phase: Phase,
    /// When the rate allows the next letter, in milliseconds.
    next_letter: f64,
}

impl Redrive {
    pub(super) fn new(client: &Arc<MetadataClient>, layout: &Layout, machine: &mut Machine) -> Result<Self> {
        let stored = machine.store().get(0, &REDRIVE_KEY, |json| serde_json::from_slice(json).ok())?;
        Ok(Self {
            client: client.clone(),
            topic: layout.dead_letters.name.clone(),
            app_id: layout.app_id.clone(),
            stored: stored.flatten().unwrap_or_default(),
            command: None,
            phase: Phase::Idle { until: 0 },
            next_letter: 0.0,
        })
    }

    pub(super) fn progress(&self) -> Option<RedriveProgress> {
        self.stored.last.clone()
    }

    pub(super) fn set_command(&mut self, command: Option<RedriveCommand>) {
        let Stored { last, earlier_ids, ends } = &mut self.stored;
        let is_over = |id| earlier_ids.contains(id) || last.as_ref().is_some_and(|last| last.id == *id && last.is_done);
        let command = command.clone().filter(|_| command.as_ref().is_some_and(|it| !is_over(&it.id)));
        if command == self.command {
            return;
        }
        if let Some(RedriveCommand { id, .. }) =
            command.as_ref().filter(|it| last.as_ref().is_none_or(|last| last.id != it.id))
        {
            earlier_ids.extend(last.replace(RedriveProgress { id: id.clone(), ..Default::default() }).map(|it| it.id));
            earlier_ids.drain(..earlier_ids.len().saturating_sub(REMEMBERED_IDS));
            ends.clear();
        }
        (self.command, self.phase) = (command, Phase::Idle { until: 0 });
    }

    /// Redrives what the rate allows. It never blocks.
    pub(super) async fn tick(&mut self, machine: &mut Machine<'_, '_>, now: Millis) -> Result<()> {
        let (Some(command), Some(mut progress)) = (self.command.clone(), self.progress()) else { return Ok(()) };
        let phase = match std::mem::replace(&mut self.phase, Phase::Idle { until: now + RETRY_DELAY }) {
            Phase::Idle { until } if now >= until => {
                let (client, topic, app_id) = (self.client.clone(), self.topic.clone(), self.app_id.clone());
                Ok(Phase::Opening(spawn_blocking(move || open(&client, &topic, &app_id, command.filter))))
            }
            Phase::Opening(opening) if opening.is_finished() => opening.await?.map(|mut reader| {
                if self.stored.ends.is_empty() {
                    self.stored.ends = reader.unread.iter().map(|(partition, it)| (*partition, it.end)).collect();
                }
                for (partition, unread) in &mut reader.unread {
                    unread.end = unread.end.min(self.stored.ends.get(partition).copied().unwrap_or_default());
                }
                progress.left = 0;
                Phase::Reading(reader)
            }),
            Phase::Reading(mut reader) => {
                self.read(&mut reader, machine, &mut progress, command.rate, now).map(|()| Phase::Reading(reader))
            }
            waiting => Ok(waiting),
        };
        match phase {
            Ok(_) if progress.is_done => self.command = None,
            Ok(phase) => self.phase = phase,
            Err(Fault::Transient(cause) | Fault::Denied(cause)) => progress.problem = Some(cause),
            Err(Fault::Fatal(error)) => return Err(error),
        }
        if self.stored.last.replace(progress) != self.stored.last {
            machine.write(0, &REDRIVE_KEY, &serde_json::to_vec(&self.stored)?)?;
        }
        Ok(())
    }

    fn read(
        &mut self,
        Reader { consumer, unread, unpruned, filter, groups }: &mut Reader,
        machine: &mut Machine,
        progress: &mut RedriveProgress,
        rate: f64,
        now: Millis,
    ) -> Result<(), Fault> {
        if let Some((partition, start)) = unpruned.last().copied().filter(|_| !machine.is_full())
            && machine.prune_marks(partition, start)?
        {
            unpruned.pop();
        }
        // An event that expired must not do so again before the redrive has reached its partner.
        let end =
            now + (unread.values().map(|it| (it.end - it.start).max(0)).sum::<i64>() as f64 * 1000.0 / rate) as Millis;
        // Unused time is saved for one tick or so, and no longer.
        self.next_letter = self.next_letter.max(now as f64 - 50.0);
        for _ in 0..RECORDS_PER_TICK {
            if self.next_letter > now as f64 || machine.is_full() {
                break;
            }
            let record = match consumer.poll(Duration::ZERO) {
                Some(Ok(record)) => record,
                Some(Err(KafkaError::MessageConsumption(Code::TopicAuthorizationFailed))) => {
                    return Err(Fault::unreadable([&*self.topic]));
                }
                Some(Err(KafkaError::PartitionEOF(_))) => continue,
                Some(Err(error)) => return Err(consumer.context().explain(&error)).cannot("read the dead letters"),
                None => break,
            };
            let letter = incoming(&record, 0);
            progress.problem = None;
            if unread.get(&letter.partition).is_none_or(|unread| letter.offset >= unread.end) {
                continue;
            }
            let letters = complete(machine.letter(&letter)?, letter, groups, &mut progress.left);
            match (!letters.is_empty()).then(|| machine.redrive(&letters, filter, end)).transpose()? {
                Some(Redriven::Yes) => {
                    progress.redriven += letters.len() as u64;
                    self.next_letter += letters.len() as f64 * 1000.0 / rate;
                }
                Some(Redriven::Impossible) => progress.left += letters.len() as u64,
                Some(Redriven::Filtered) | None => {}
            }
        }
        for it in consumer.position().cannot("read the dead letters")?.elements() {
            if let (Some(unread), Offset::Offset(offset)) = (unread.get_mut(&it.partition()), it.offset()) {
                unread.start = offset;
            }
        }
        progress.remaining = unread.values().map(|it| (it.end - it.start).max(0) as u64).sum();
        if progress.remaining == 0 && unpruned.is_empty() {
            progress.left += groups.values().map(|letters| letters.len() as u64).sum::<u64>();
            (progress.is_done, progress.problem) = (true, None);
        }
        Ok(())
    }
}

/// The letters that can be redriven now that `letter` is read. Those that never can are added to `left`.
fn complete(
    kind: Letter,
    letter: Incoming,
    groups: &mut HashMap<String, Vec<OwnedRecord>>,
    left: &mut u64,
) -> Vec<OwnedRecord> {
    match kind {
        Letter::Single => return vec![OwnedRecord::new(letter)],
        Letter::InGroup(name, count) => {
            let mut group = groups.remove(&name).unwrap_or_default();
            group.push(OwnedRecord::new(letter));
            if group.len() >= count {
                return group;
            }
            if groups.len() >= MAX_OPEN_GROUPS {
                *left += groups.drain().map(|(_, letters)| letters.len() as u64).sum::<u64>();
            }
            groups.insert(name, group);
        }
        Letter::Unusable => *left += 1,
        Letter::Ignored => {}
    }
    Vec::new()
}

/// Begins to read every partition of `topic` from its start. It blocks.
fn open(client: &MetadataClient, topic: &str, app_id: &str, filter: Option<String>) -> Result<Reader, Fault> {
    let filter = filter.as_deref().map(Filter::cesql).transpose().cannot("use the filter")?.unwrap_or_default();
    let partitions = 0..client.partitions(topic)?;
    let starts = topics::list(partitions.clone().map(|partition| (topic, partition, Offset::Beginning)));
    let ends = client.high_watermarks(partitions.map(|partition| (topic, partition)))?;
    let unread =
        client.offsets(starts.clone())?.into_iter().filter_map(|(it, start)| Some((it.1, start..*ends.get(&it)?)));
    let unread = BTreeMap::from_iter(unread);

    let own = [("group.id", app_id), ("enable.partition.eof", "true"), ("auto.offset.reset", "earliest")];
    let properties = FETCH_PROPERTIES.into_iter().chain(own);
    let consumer: BaseConsumer<_> =
        client.connection.client(properties, client.connection.context()).cannot("make a Kafka client")?;
    consumer.assign(&starts).cannot("read the dead letters")?;
    let unpruned = unread.iter().filter(|(_, it)| it.start > 0).map(|(partition, it)| (*partition, it.start)).collect();
    Ok(Reader { consumer: consumer.into(), unread, unpruned, filter, groups: HashMap::new() })
}
