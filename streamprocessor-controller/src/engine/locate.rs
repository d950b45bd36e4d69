//! Finds where reading goes on in each partition, and what Kafka has lost of it meanwhile. It blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use kafka::{damage, rdkafka::Offset};
use shared::gap::Cause;

use super::{
    fault::{Fault, OrPassing},
    group::{Group, Partition},
    machine::Source,
    position::{Log, Loss, Position},
    session::Clients,
};

#[derive(Default)]
pub(super) struct Located {
    pub(super) positions: BTreeMap<Partition, Position>,
    pub(super) losses: Vec<(Partition, Loss)>,
    /// The offsets that can be read.
    pub(super) readable: BTreeMap<Partition, Range<i64>>,
    /// Where to fetch from. It is below the position if the log may have been cut and written again.
    pub(super) starts: BTreeMap<Partition, i64>,
    /// Whether an input partition is left out, as it has no leader.
    pub(super) is_partial: bool,
}

/// `known` has every partition of the assignment. With `damaged`, a batch at one of them has failed its checksum.
pub(super) fn locate(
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
    for (partition, position) in known {
        let (start, end) = starts.get(&partition).zip(ends.get(&partition)).ok_or("no answer").cannot("find a log")?;
        let log = Log { topic_id: ids.get(&partition.0).cloned(), offsets: *start..*end };
        let mut position = position.unwrap_or_else(|| Position::at(*start));
        located.losses.extend(position.fit(&log).into_iter().map(|loss| (partition, loss)));
        located.readable.insert(partition, log.offsets);
        located.positions.insert(partition, position);
    }

    if damaged {
        let mut all = Vec::from_iter(&mut located.positions);
        let places = Vec::from_iter(all.iter().map(|((source, index), it)| (group.topic(*source), *index, it.offset)));
        let found = damage::find(&inspector.connection, app_id, &places).cannot("find a damaged batch")?;
        if let Some((index, range)) = found {
            let (partition, position) = &mut all[index];
            located.losses.push((**partition, position.skip(Cause::Corrupt, range.end)));
            located.readable.entry(**partition).and_modify(|readable| readable.start = range.end);
        }
    }

    // The damage may be among what would be looked at again.
    let times = located.positions.iter().filter(|_| !damaged);
    let times = times.filter_map(|(partition, it)| Some((*partition, Offset::Offset(it.unread_time()? as i64))));
    let unread = ask(times.collect())?;
    for (partition, it) in &located.positions {
        let start = unread.get(partition).map_or(it.offset, |first| it.offset.min(it.since.max(*first)));
        located.starts.insert(*partition, start);
    }
    Ok(located)
}

fn name(group: &Group, (source, index): Partition) -> (String, i32) {
    (group.topic(source).to_owned(), index)
}
