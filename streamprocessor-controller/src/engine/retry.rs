//! Tries again the batches that hold their partitions, without disturbing the work on the others.

use std::{sync::Arc, time::Duration};

use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::Instant,
};

use super::{
    probe::{Found, Probe},
    report::UnreadableBatch,
    topics::Inspector,
};

const INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct BatchRetry {
    batches: Arc<[UnreadableBatch]>,
    running: Option<JoinHandle<bool>>,
    next: Instant,
}

impl BatchRetry {
    /// There is none without a batch.
    pub(super) fn new(batches: Vec<UnreadableBatch>) -> Option<Self> {
        (!batches.is_empty()).then(|| Self { batches: batches.into(), running: None, next: Instant::now() + INTERVAL })
    }

    /// Never waits. It tells whether one of the batches has turned out to be readable, or gone.
    pub(super) async fn tick(&mut self, inspector: &Arc<Inspector>) -> bool {
        if let Some(ended) = self.running.take_if(|running| running.is_finished()) {
            self.next = Instant::now() + INTERVAL;
            return ended.await.unwrap_or_default();
        }
        if self.running.is_none() && Instant::now() >= self.next {
            let (inspector, batches) = (inspector.clone(), self.batches.clone());
            self.running = Some(spawn_blocking(move || {
                batches.iter().any(|it| {
                    let found =
                        Probe::new(&inspector.connection, &it.group).read(&it.topic, it.partition, it.offsets.start);
                    found.is_ok_and(|found| !matches!(found, Found::Unreadable(_)))
                })
            }));
        }
        false
    }
}
