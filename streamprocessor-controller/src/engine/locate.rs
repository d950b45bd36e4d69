//! Finds where reading goes on in each partition, and what Kafka has lost of it meanwhile. It blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use kafka::rdkafka::Offset;

use super::{
    fault::{Fault, OrPassing},
    group::{Group, Partition},
    machine::Source,
    position::{Log, Loss, Position, WHOLE_LOG},
    probe::{Found, Probe},
    report::UnreadableBatch,
    session::Clients,
    topics::Inspector,
};

#[derive(Default)]
pub(super) struct Located {
    pub(super) positions: BTreeMap<Partition, Position>,
    pub(super) losses: Vec<(Partition, Loss)>,
    /// The offsets that can be read.
    pub(super) readable: BTreeMap<Partition, Range<i64>>,
    /// Where to fetch from. It is below the position if the log may have been cut and written again. A partition
    /// that is held has none.
    pub(super) starts: BTreeMap<Partition, i64>,
    /// Those that hold their partitions.
    pub(super) unreadable: Vec<UnreadableBatch>,
    /// Whether an input partition is left out, as it has no leader.
    pub(super) is_partial: bool,
}

/// `known` has every partition of the assignment. With `damaged`, a batch at one of them could not be read.
pub(super) async fn locate(
    Clients { group, inspector, .. }: &Clients,
    app_id: &str,
    mut known: BTreeMap<Partition, Option<Position>>,
    damaged: bool,
) -> Result<Located, Fault> {
    let (mut located, sources) = (Located::default(), BTreeSet::from_iter(known.keys().map(|(source, _)| *source)));
    for source in sources.iter().filter(|source| **source != Source::Repartition) {
        for index in inspector.leaderless(group.topic(*source))? {
            located.is_partial |= known.remove(&(*source, index)).is_some();
        }
    }
    let ids = group.topic_ids(&sources)?;
    let ask = |wanted: Vec<(Partition, Offset)>| {
        let found = inspector.offsets(group.list(wanted.iter().copied()))?;
        let of = |(partition, _): &(Partition, _)| Some((*partition, *found.get(&name(group, *partition))?));
        Ok::<_, Fault>(BTreeMap::from_iter(wanted.iter().filter_map(of)))
    };
    let starts = ask(known.keys().map(|it| (*it, Offset::Beginning)).collect())?;
    let ends = ask(known.keys().map(|it| (*it, Offset::End)).collect())?;
    // The first release committed no offset for a partition that it had read nothing from.
    let is_upgrade = known.values().flatten().any(|it| it.unchecked_end == WHOLE_LOG);
    for (partition, position) in known {
        let (start, end) = starts.get(&partition).zip(ends.get(&partition)).ok_or("no answer").cannot("find a log")?;
        let mut log = Log { topic_id: ids.get(&partition.0).cloned(), offsets: *start..*end };
        let first = || Position { unchecked_end: if is_upgrade { WHOLE_LOG } else { 0 }, ..Position::at(*start) };
        let mut position = position.unwrap_or_else(first);
        let is_skipping = position.skip_to.is_some();
        located.losses.extend(position.fit(&log).into_iter().map(|loss| (partition, loss)));
        if is_skipping {
            log.offsets.start = position.offset;
        }
        located.readable.insert(partition, log.offsets);
        located.positions.insert(partition, position);
    }

    let times = located.positions.iter();
    let times = times.filter_map(|(partition, it)| Some((*partition, Offset::Offset(it.unread_time()? as i64))));
    let (unread, mut probe) = (ask(times.collect())?, Probe::new(&inspector.connection, app_id));
    for (&partition @ (source, index), position) in &mut located.positions {
        let (topic, readable) = (group.topic(source), located.readable.entry(partition).or_default());
        let (end, newer) = (readable.end, unread.get(&partition).map(|first| position.since.max(*first)));
        let mut start = position.offset;
        match compare(&mut probe, inspector, (source, topic, index), position, readable).await? {
            Last::Replaced(offset) => {
                let earlier = newer.filter(|newer| *newer < offset).map(|newer| probe.read(topic, index, newer));
                let met = match earlier.transpose()? {
                    Some(Found::Record(record, time)) if record.offset < offset => position.meet(record.offset, time),
                    _ => None,
                };
                let loss = met.unwrap_or_else(|| position.cut(offset));
                (start, readable.end) = (position.offset, loss.1.start);
                located.losses.push((partition, loss));
            }
            // The damage may be among what would be looked at again.
            _ if damaged || source == Source::Repartition => {}
            // Only markers and aborted records came after it.
            Last::Same(offset) => start = start.min(position.since.max(offset + 1)),
            Last::Unknown => start = newer.map_or(start, |newer| start.min(newer)),
        }

        if position.held.take().is_some() || damaged {
            // In the repartition topic, reading jumps over events that were passed over.
            for offset in BTreeSet::from([position.offset, position.front()]).into_iter().filter(|it| *it < end) {
                if let Found::Unreadable(defect) = probe.read(topic, index, offset)? {
                    let offsets = offset..probe.first_readable(topic, index, offset..end)?;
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

/// What has become of the last record that was read, with its offset.
enum Last {
    Same(i64),
    /// The log was cut at this offset or before, and has grown again.
    Replaced(i64),
    /// Retention or compaction may have removed it.
    Unknown,
}

async fn compare(
    probe: &mut Probe<'_>,
    inspector: &Inspector,
    (source, topic, index): (Source, &str, i32),
    position: &Position,
    log: &Range<i64>,
) -> Result<Last, Fault> {
    let Some(last) = position.last.filter(|last| log.contains(&last.offset)) else { return Ok(Last::Unknown) };
    let is_replaced = match probe.read(topic, index, last.offset)? {
        Found::Record(record, _) if record == last => return Ok(Last::Same(last.offset)),
        Found::Record(record, _) if record.offset == last.offset => true,
        // Unless it is compacted away, a marker or an aborted record has its offset.
        Found::Record(..) | Found::End => source == Source::Repartition || inspector.is_uncompacted(topic).await?,
        Found::OutOfRange | Found::Unreadable(_) => false,
    };
    Ok(if is_replaced { Last::Replaced(last.offset) } else { Last::Unknown })
}

fn name(group: &Group, (source, index): Partition) -> (String, i32) {
    (group.topic(source).to_owned(), index)
}
