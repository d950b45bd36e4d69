//! A replica's background jobs: it checks that its partitions have leaders, measures its lag, and purges committed
//! records from the repartition topic.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use kafka::rdkafka::Offset;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::Instant,
};

use super::{
    context::Clients,
    fault::Fault,
    group::Partition,
    machine::{Layout, Source, Task},
    metrics,
    position::Position,
    topics,
};

const CHECK_INTERVAL: Duration = Duration::from_secs(3);
const PURGE_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Maintenance<'a> {
    clients: &'a Clients,
    /// The topics that the replica uses, each with the partitions that it uses, or `None` for all.
    used: Arc<BTreeMap<String, Option<BTreeSet<i32>>>>,
    running: Option<JoinHandle<Result<(), Fault>>>,
    next_check: Instant,
    next_purge: Instant,
    /// Each task's committed offset in the repartition topic.
    committed: BTreeMap<Task, i64>,
}

impl<'a> Maintenance<'a> {
    /// Starts from the `restored` positions, as the previous owner may not have purged up to them.
    pub(super) fn new(
        clients: &'a Clients,
        assigned: &[Partition],
        layout: &Layout,
        restored: &BTreeMap<Partition, Position>,
    ) -> Self {
        let mut used = BTreeMap::from_iter(layout.targets().map(|target| (target.name.to_string(), None)));
        for (source, index) in assigned {
            let own = used.entry(clients.group.topic(*source).to_owned()).or_insert(Some(BTreeSet::new()));
            own.iter_mut().for_each(|own| _ = own.insert(*index));
        }
        let forwarded = restored.iter().filter(|((source, _), it)| *source == Source::Repartition && it.offset > 0);
        let (now, committed) = (Instant::now(), forwarded.map(|((_, task), it)| (*task, it.offset)).collect());
        Self { clients, used: Arc::new(used), running: None, next_check: now, next_purge: now, committed }
    }

    pub(super) fn on_commit(&mut self, offsets: BTreeMap<Task, i64>) {
        self.committed = offsets;
        self.committed.retain(|_, offset| *offset > 0);
    }

    /// Starts a check if one is due, and never blocks. Once a check has ended, returns `Some` with the Kafka problem
    /// that it found, if any. `deferred_from` gives a task's first deferred offset, as deferred events count as lag.
    pub(super) async fn tick(
        &mut self,
        offsets: &BTreeMap<Partition, Position>,
        deferred_from: impl Fn(Task) -> Option<i64>,
    ) -> Option<Option<String>> {
        if let Some(ended) = self.running.take_if(|running| running.is_finished()) {
            self.next_check = Instant::now() + CHECK_INTERVAL;
            return Some(match ended.await {
                Ok(Ok(())) => None,
                Ok(Err(Fault::Transient(cause) | Fault::Denied(cause))) => Some(cause),
                Ok(Err(Fault::Fatal(error))) => Some(format!("{error:#}")),
                Err(_) => Some("the check of Kafka hit a bug: see the log".to_owned()),
            });
        }
        if self.running.is_none() && Instant::now() >= self.next_check {
            self.running = Some(self.start(offsets, deferred_from));
        }
        None
    }

    fn start(
        &mut self,
        offsets: &BTreeMap<Partition, Position>,
        deferred_from: impl Fn(Task) -> Option<i64>,
    ) -> JoinHandle<Result<(), Fault>> {
        let (group, metadata_client) = (&self.clients.group, Arc::clone(&self.clients.metadata_client));
        let repartition = group.topic(Source::Repartition).to_owned();
        let held = offsets.iter().filter(|(_, it)| it.held.is_some()).map(|(partition, it)| (*partition, it.offset));
        let positions =
            BTreeMap::from_iter(group.positions().into_iter().chain(held).map(|(partition @ (source, index), at)| {
                let read = at.max(offsets.get(&partition).map_or(0, |it| it.offset));
                let left = deferred_from(index).filter(|_| source == Source::Repartition);
                ((group.topic(source).to_owned(), index), left.unwrap_or(read))
            }));
        // Purge even if nothing has moved, which makes up for a purge that failed.
        let purge = (!self.committed.is_empty() && Instant::now() >= self.next_purge).then(|| {
            self.next_purge = Instant::now() + PURGE_INTERVAL;
            topics::list(self.committed.iter().map(|(task, offset)| (&*repartition, *task, Offset::Offset(*offset))))
        });
        let used = Arc::clone(&self.used);
        spawn_blocking(move || {
            for (topic, own) in &*used {
                metadata_client.check_leaders(topic, |index| own.as_ref().is_none_or(|own| own.contains(&index)))?;
            }
            let ends = metadata_client.high_watermarks(positions.keys().map(|(topic, index)| (&**topic, *index)))?;
            metrics::LAG.set(ends.iter().filter_map(|(it, end)| Some((end - positions.get(it)?).max(0))).sum());
            if let Some(Err(Fault::Transient(cause))) = purge.map(|offsets| metadata_client.purge(&offsets)) {
                tracing::warn!("{cause}");
            }
            Ok(())
        })
    }
}
