//! A group's backlog, from its offsets in Kafka and the tallies that its members commit with them.

use std::sync::Arc;

use kafka::{
    Connection,
    lag::{LagReaders, Partition},
};
use shared::{
    Failure, Key, Object,
    backlog::{Backlog, Backlogs, Part, Subject, Workers},
    cache::Store,
    children::owner,
};

use super::offsets::new_topics;
use crate::api::{
    GROUP, Group, GroupStatus, InitialOffset, Offsets, Report, SOURCE, SavedOffsets, State, Tally, stored,
};

pub(crate) struct GroupBacklogs {
    pub(crate) backlogs: Backlogs,
    pub(crate) groups: Store,
    pub(crate) readers: LagReaders,
}

/// A KafkaSource's group goes by the source's name, and any other by its own.
pub(crate) fn subject(group: &Object) -> Subject {
    match owner::controller(group).filter(|owner| owner::is_kind(owner, &SOURCE) && owner.uid == group.key.name) {
        Some(source) => Subject::new(&SOURCE, &Key::new(&group.key.namespace, &source.name)),
        None => Subject::new(&GROUP, &group.key),
    }
}

impl GroupBacklogs {
    pub(super) fn register(&self, group: &Object) {
        self.backlogs.register(subject(group), (&self.groups, group));
    }

    /// `has_request` says that a redrive is under way.
    pub(super) fn watch(
        &self,
        group: &Group<'_>,
        connection: &Result<Connection, Failure>,
        status: &GroupStatus,
        consumers: &[Arc<Object>],
        has_request: bool,
    ) {
        let mut states = consumers.iter().filter_map(|consumer| Some(Report::of(consumer)?.state));
        let workers = Workers {
            replicas: if consumers.is_empty() { 0 } else { status.placements.iter().map(|it| it.vreplicas).sum() },
            is_paused: group.options.paused,
            is_blocked: states.any(|state| matches!(state, State::SinkUnavailable(_) | State::InvalidSinkSecret(_))),
            has_request,
        };
        let (spec, readers, connection) = (group.consumer(), self.readers.clone(), connection.clone());
        let (id, mut topics) = (spec.configs.group_id().to_owned(), spec.topics.clone());
        topics.sort();
        topics.dedup();
        let saved = stored::<SavedOffsets>(&status.common.annotations, SavedOffsets::ANNOTATION);
        let saved = Arc::new(saved.filter(|saved| saved.group == id).unwrap_or_default().offsets);
        let from_end = match spec.initial_offset() {
            InitialOffset::Latest => new_topics(group, &status.common.annotations),
            InitialOffset::Earliest => Vec::new(),
        };
        self.backlogs.watch(subject(group.object), (&self.groups, group.object), workers, move |previous| {
            let (readers, connection, saved) = (readers.clone(), connection.clone(), saved.clone());
            let from_end = from_end.clone();
            let (group, count) =
                ((id.clone(), topics.clone()), move |it: &mut [Partition]| count(it, &saved, &from_end));
            async move { readers.measure(connection?, group, previous, count).await }
        });
    }
}

/// `saved` stands in for offsets that Kafka has expired. `from_end` are the topics whose ends the controller is about
/// to commit. Any other without an offset is read from its start, as is one that was created after the group.
fn count(partitions: &mut [Partition], saved: &Offsets, from_end: &[String]) -> Backlog {
    for topic in partitions.chunk_by_mut(|a, b| a.topic == b.topic) {
        for partition in topic.iter_mut() {
            partition.committed =
                partition.committed.or_else(|| saved.get(&partition.topic)?.get(&partition.id).copied());
        }
        if from_end.contains(&topic[0].topic) && topic.iter().all(|partition| partition.committed.is_none()) {
            topic.iter_mut().for_each(|partition| partition.committed = Some(partition.end));
        }
    }
    let mut backlog = Backlog::default();
    for partition in partitions {
        let tally = Tally::read(&partition.metadata);
        let tally = tally.filter(|tally| (partition.next()..=partition.end).contains(&tally.frontier));
        let Tally { frontier, unfinished, stuck } =
            tally.unwrap_or(Tally { frontier: partition.next(), ..Tally::default() });
        let events = unfinished.saturating_add(partition.end.abs_diff(frontier)).min(partition.lag());
        backlog.events = backlog.events.saturating_add(events);
        let finished = partition.end.saturating_sub_unsigned(events);
        backlog.parts.push(Part { finished, scalable: events.saturating_sub(stuck) });
    }
    Backlog { needs_replica: backlog.events > 0, ..backlog }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finished_records_beyond_the_offset_do_not_count() {
        let tally = |frontier| format!("weir:20,1,5{} id=a", Tally { frontier, unfinished: 7, stuck: 5 });
        for (case, committed, metadata, saved, starts_at_end, expected) in [
            ("in order", Some(20), String::new(), None, true, (80, 80)),
            ("a stuck key", Some(20), tally(90), None, true, (17, 12)),
            ("a tally from before a truncation", Some(20), tally(500), None, true, (80, 80)),
            ("expired", None, String::new(), Some(60), true, (40, 40)),
            ("new, or created after the group", None, String::new(), None, false, (90, 90)),
            ("new, from the end", None, String::new(), None, true, (0, 0)),
        ] {
            let saved = Offsets::from_iter(saved.map(|offset| ("t".to_owned(), [(0, offset)].into())));
            let partition = Partition { topic: "t".into(), id: 0, start: 10, end: 100, committed, metadata };
            let from_end = [if starts_at_end { "t" } else { "other" }.to_owned()];
            let backlog = count(&mut [partition], &saved, &from_end);
            assert_eq!((backlog.events, backlog.parts[0].scalable), expected, "{case}");
        }
    }
}
