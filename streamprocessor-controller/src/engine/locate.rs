//! Finds where to resume each partition, and which of its records Kafka has lost meanwhile. It blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use kafka::{
    damage::{Found, Probe, first_intact},
    rdkafka::{Message, Offset},
};

use super::{
    context::Clients,
    fault::{Fault, OrTransient},
    group::{Group, Partition},
    machine::{Layout, Source},
    position::{Log, Loss, Position, WHOLE_LOG, fingerprint},
    report::UnreadableBatch,
    topics::MetadataClient,
};

#[derive(Default)]
pub(super) struct Located {
    pub(super) positions: BTreeMap<Partition, Position>,
    pub(super) losses: Vec<(Partition, Loss)>,
    /// The offsets that can be read.
    pub(super) readable: BTreeMap<Partition, Range<i64>>,
    /// The offsets to fetch from. One is below its position if the log may have been truncated and rewritten. A
    /// partition that is blocked by an unreadable batch has none.
    pub(super) starts: BTreeMap<Partition, i64>,
    /// The batches that block their partitions.
    pub(super) unreadable: Vec<UnreadableBatch>,
    /// Whether an input partition is left out, as it has no leader.
    pub(super) is_partial: bool,
}

/// Validates the `known` positions, one for each assigned partition, against the logs. `damaged` means that a batch at
/// one of them could not be read. A processor that `is_keyed` keeps its keys' order when an input gains partitions.
pub(super) async fn locate(
    Clients { group, metadata_client, .. }: &Clients,
    layout: &Layout,
    mut known: BTreeMap<Partition, Option<Position>>,
    damaged: bool,
    is_keyed: bool,
) -> Result<Located, Fault> {
    let app_id = &*layout.app_id;
    let (mut located, sources) = (Located::default(), BTreeSet::from_iter(known.keys().map(|(source, _)| *source)));
    for source in sources.iter().filter(|source| **source != Source::Repartition) {
        for index in metadata_client.leaderless(group.topic(*source))? {
            located.is_partial |= known.remove(&(*source, index)).is_some();
        }
    }
    let ids = group.topic_ids(&sources)?;
    let ask = |wanted: Vec<(Partition, Offset)>| {
        let found = metadata_client.offsets(group.list(wanted.iter().copied()))?;
        let of = |(partition, _): &(Partition, _)| Some((*partition, *found.get(&name(group, *partition))?));
        Ok::<_, Fault>(BTreeMap::from_iter(wanted.iter().filter_map(of)))
    };
    let starts = ask(known.keys().map(|it| (*it, Offset::Beginning)).collect())?;
    let ends = ask(known.keys().map(|it| (*it, Offset::End)).collect())?;
    // The first release committed no offset for a partition that it had read nothing from.
    let is_upgrade = known.values().flatten().any(|it| it.unchecked_end == WHOLE_LOG);
    let least_among = least_among(metadata_client, group, &known)?;
    for (partition @ (source, index), position) in known {
        let (start, end) = starts.get(&partition).zip(ends.get(&partition)).ok_or("no answer").cannot("find a log")?;
        let mut log = Log { topic_id: ids.get(&partition.0).cloned(), offsets: *start..*end };
        let mut position = position.unwrap_or_else(|| Position {
            unchecked_end: if is_upgrade { WHOLE_LOG } else { 0 },
            follows: is_keyed && least_among.get(&source).is_some_and(|among| *among <= index),
            ..Position::at(*start)
        });
        let is_skipping = position.skip_to.is_some();
        located.losses.extend(position.clamp_to(&log).into_iter().map(|loss| (partition, loss)));
        if is_skipping {
            log.offsets.start = position.offset;
        }
        if let (Source::Input(input), 0) = (source, position.among) {
            position.among = layout.partitions[input].max(index + 1);
        }
        located.readable.insert(partition, log.offsets);
        located.positions.insert(partition, position);
    }

    let times = located.positions.iter();
    let times = times.filter_map(|(partition, it)| Some((*partition, Offset::Offset(it.unread_time()? as i64))));
    let (unread, mut probe) = (ask(times.collect())?, Probe::new(&metadata_client.connection, app_id));
    for (&partition @ (source, index), position) in &mut located.positions {
        let (topic, readable) = (group.topic(source), located.readable.entry(partition).or_default());
        let (end, newer) = (readable.end, unread.get(&partition).map(|first| position.since.max(*first)));
        let mut start = position.offset;
        match compare(&mut probe, metadata_client, (source, topic, index), position, readable).await? {
            LastRecord::Replaced(offset) => {
                let earlier = newer.filter(|newer| *newer < offset).map(|newer| probe.read(topic, index, newer));
                let met = match earlier.transpose()? {
                    Some(Found::Record(record)) if record.offset() < offset => {
                        let time = record.timestamp().to_millis().and_then(|time| time.try_into().ok());
                        position.detect_truncation(record.offset(), time.unwrap_or_default())
                    }
                    _ => None,
                };
                let loss = met.unwrap_or_else(|| position.truncate(offset));
                (start, readable.end) = (position.offset, loss.1.start);
                located.losses.push((partition, loss));
            }
            // Do not rewind: the unreadable batch may be among the records that would be read again.
            _ if damaged || source == Source::Repartition => {}
            // Only markers and aborted records came after it.
            LastRecord::Same(offset) => start = start.min(position.since.max(offset + 1)),
            LastRecord::Unknown => start = newer.map_or(start, |newer| start.min(newer)),
        }

        if position.held.take().is_some() || damaged {
            // Check both offsets: in the repartition topic, reading jumps over deferred events.
            for offset in BTreeSet::from([position.offset, position.read_offset()]).into_iter().filter(|it| *it < end) {
                if let Some(defect) = probe.defect_at(topic, index, offset)? {
                    let is_unreadable = |offset| probe.defect_at(topic, index, offset).map(|it| it.is_some());
                    let offsets = offset..first_intact(offset..end, is_unreadable)?;
                    let (topic, group) = (topic.to_owned(), app_id.to_owned());
                    located.unreadable.push(UnreadableBatch { topic, partition: index, offsets, defect, group });
                    position.held = Some(defect);
                    break;
                }
            }
        }
        located.starts.extend(position.held.is_none().then_some((partition, start)));
    }
    Ok(located)
}

/// For each input in which a partition has no position, the number of partitions that it had when it was first read.
fn least_among(
    metadata_client: &MetadataClient,
    group: &Group,
    known: &BTreeMap<Partition, Option<Position>>,
) -> Result<BTreeMap<Source, i32>, Fault> {
    let unknown = known.iter().filter(|((source, _), position)| *source != Source::Repartition && position.is_none());
    let mut all = BTreeMap::new();
    for source in BTreeSet::from_iter(unknown.map(|((source, _), _)| *source)) {
        let first = metadata_client.committed([(group.topic(source), 0)])?.into_values().next();
        let position = first.and_then(|(offset, text)| Position::of_commit(offset, &text));
        all.extend(position.filter(|it| it.among > 0).map(|it| (source, it.among)));
    }
    Ok(all)
}

/// What has become of the last record that was read, with its offset.
enum LastRecord {
    Same(i64),
    /// The log was truncated at or before this offset, and has grown again.
    Replaced(i64),
    /// Retention or compaction may have removed it.
    Unknown,
}

async fn compare(
    probe: &mut Probe<'_>,
    metadata_client: &MetadataClient,
    (source, topic, index): (Source, &str, i32),
    position: &Position,
    log: &Range<i64>,
) -> Result<LastRecord, Fault> {
    let Some(last) = position.last.filter(|last| log.contains(&last.offset)) else { return Ok(LastRecord::Unknown) };
    let is_replaced = match probe.read(topic, index, last.offset)? {
        Found::Record(record) if fingerprint(&record) == last => return Ok(LastRecord::Same(last.offset)),
        Found::Record(record) if record.offset() == last.offset => true,
        // Unless compaction removed the record, a marker or an aborted record now has its offset.
        Found::Record(..) | Found::End => {
            source == Source::Repartition || metadata_client.is_uncompacted(topic).await?
        }
        Found::OutOfRange | Found::Unreadable(_) => false,
    };
    Ok(if is_replaced { LastRecord::Replaced(last.offset) } else { LastRecord::Unknown })
}

fn name(group: &Group, (source, index): Partition) -> (String, i32) {
    (group.topic(source).to_owned(), index)
}
