//! The second consumer of a member in key order, which reads the records that were passed over. It joins no group.

use std::{future::pending, thread};

use kafka::{
    Context,
    rdkafka::{
        Offset, TopicPartitionList,
        consumer::{Consumer, StreamConsumer},
        error::KafkaResult,
    },
};

use super::{client::copy_record, plan::Plan};
use crate::event::Record;

/// The member's properties that also apply here.
const INHERITED: [&str; 5] = ["group.id", "client.id", "client.rack", "isolation.level", "check.crcs"];
/// Fetches are small, because what is prefetched is wasted when the scan moves to another key.
const PROPERTIES: [(&str, &str); 10] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("max.partition.fetch.bytes", "262144"),
    ("fetch.max.bytes", "262144"),
    ("message.max.bytes", "65536"),
    ("queued.max.messages.kbytes", "128"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "20"),
    ("receive.message.max.bytes", "536870912"),
];

/// Dropping it does not block.
pub(super) struct Reader(Option<StreamConsumer<Context>>);

impl Reader {
    pub(super) fn new(plan: &Plan) -> Result<Self, String> {
        let inherited = INHERITED.iter().filter_map(|name| Some((*name, &**plan.subscription.properties.get(*name)?)));
        Ok(Self(Some(plan.connection.client(inherited.chain(PROPERTIES), plan.connection.context())?)))
    }

    /// Reads only this partition from now on. The client discards what it had prefetched.
    pub(super) fn start_at(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        self.0.as_ref().map_or(Ok(()), |consumer| consumer.assign(&list))
    }

    /// The next record. It is safe to cancel.
    pub(super) async fn receive(&self) -> KafkaResult<Record> {
        let Some(consumer) = &self.0 else { return pending().await };
        consumer.recv().await.map(|message| copy_record(&message))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let consumer = self.0.take();
        _ = thread::Builder::new().name("closing".into()).spawn(move || drop(consumer));
    }
}
