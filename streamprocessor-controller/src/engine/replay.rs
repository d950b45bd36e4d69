//! The positions that a replay gives the inputs.

use std::collections::BTreeMap;

use kafka::{rdkafka::Offset, replay::ReplayTarget};

use super::{
    clock,
    context::Clients,
    fault::Fault,
    group::Partition,
    machine::{Layout, Rules, Source},
    position::{Position, WHOLE_LOG},
};

/// The new position of each partition that `target` moves. It blocks.
pub(super) fn positions(
    Clients { group, metadata_client, .. }: &Clients,
    rules: &Rules,
    layout: &Layout,
    target: &ReplayTarget,
) -> Result<BTreeMap<Partition, Position>, Fault> {
    let mut all = BTreeMap::new();
    for (input, &count) in layout.partitions.iter().enumerate() {
        let (source, topic) = (Source::Input(input), group.topic(Source::Input(input)));
        let find = |offset| metadata_client.offsets(group.list((0..count).map(|index| ((source, index), offset))));
        let (starts, ends) = (find(Offset::Beginning)?, find(Offset::End)?);
        let wanted = match target {
            ReplayTarget::Earliest => starts.clone(),
            ReplayTarget::Latest => ends.clone(),
            ReplayTarget::Time(time) => {
                ends.clone().into_iter().chain(find(Offset::Offset(time.as_millisecond()))?).collect()
            }
            ReplayTarget::Offsets(offsets) => {
                let own = offsets.get(topic).into_iter().flatten();
                own.map(|(index, offset)| ((topic.to_owned(), *index), *offset)).collect()
            }
        };
        let committed = metadata_client.committed((0..count).map(|index| (topic, index)))?;
        let old = |partition| committed.get(partition).and_then(|(offset, text)| Position::of_commit(*offset, text));
        let oldest = committed.keys().filter_map(old).map(|it| it.among).min().unwrap_or(count);
        for (partition, offset) in &wanted {
            let (Some(start), Some(end)) = (starts.get(partition), ends.get(partition)) else { continue };
            let old = old(partition).unwrap_or_else(|| Position {
                among: count,
                // The first release committed no position, and marked no output.
                unchecked_end: if committed.contains_key(partition) { WHOLE_LOG } else { 0 },
                ..Position::default()
            });
            // State that is built again from less than everything has a gap, which is then reported.
            let is_from_zero = rules.is_keyed() && *target == ReplayTarget::Earliest;
            let position = Position {
                among: old.among,
                // A partition that was added to the topic comes after the older ones again.
                follows: rules.is_keyed() && (1..=partition.1).contains(&oldest),
                replayed: clock::now().max(old.replayed + 1),
                unchecked_end: old.unchecked_end,
                ..Position::at(if is_from_zero { 0 } else { *offset.max(start).min(end) })
            };
            all.insert((source, partition.1), position);
        }
    }
    Ok(all)
}
