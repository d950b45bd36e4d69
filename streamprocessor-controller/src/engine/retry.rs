//! Retries the unreadable batches that block partitions, without disturbing the other partitions.

use std::{sync::Arc, time::Duration};

use kafka::damage::Probe;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::Instant,
};

use super::{report::UnreadableBatch, topics::MetadataClient};

const INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct BatchRetry {
    batches: Arc<[UnreadableBatch]>,
    running: Option<JoinHandle<bool>>,
    next: Instant,
}

impl BatchRetry {
    /// Returns `None` if there is no batch to retry.
    pub(super) fn new(batches: Vec<UnreadableBatch>) -> Option<Self> {
        (!batches.is_empty()).then(|| Self { batches: batches.into(), running: None, next: Instant::now() + INTERVAL })
    }

    /// Returns whether one of the batches has become readable or is gone. It never blocks.
    pub(super) async fn tick(&mut self, metadata_client: &Arc<MetadataClient>) -> bool {
        if let Some(ended) = self.running.take_if(|running| running.is_finished()) {
            self.next = Instant::now() + INTERVAL;
            return ended.await.unwrap_or_default();
        }
        if self.running.is_none() && Instant::now() >= self.next {
            let (metadata_client, batches) = (metadata_client.clone(), self.batches.clone());
            self.running = Some(spawn_blocking(move || {
                batches.iter().any(|it| {
                    let mut probe = Probe::new(&metadata_client.connection, &it.group);
                    matches!(probe.defect_at(&it.topic, it.partition, it.offsets.start), Ok(None))
                })
            }));
        }
        false
    }
}
