//! The ways in which Kafka loses or spoils what it has stored.

use std::{fs, os::unix::fs::FileExt, path::PathBuf};

use kafka::rdkafka::{
    Offset, TopicPartitionList, admin::AdminClient, client::DefaultClientContext, types::RDKafkaErrorCode,
};

use super::Kafka;

/// A record batch starts with its first offset in 8 bytes, and the length of the rest in 4.
const BATCH_PREFIX: usize = 12;

impl Kafka {
    pub async fn delete_topic(&self, name: &str) {
        let admin: AdminClient<DefaultClientContext> = self.client(&[]);
        admin.delete_topics(&[name], &Self::patiently()).await.unwrap().remove(0).unwrap();
    }

    /// Deletes the records below the offset `before`, as retention would.
    pub async fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        let (admin, mut list) = (self.client::<AdminClient<DefaultClientContext>>(&[]), TopicPartitionList::new());
        list.add_partition_offset(topic, partition, Offset::Offset(before)).unwrap();
        let answer = admin.delete_records(&list, &Self::patiently()).await.unwrap();
        answer.elements()[0].error().expect("the broker deletes the records");
    }

    /// Waits until a group has no members, and deletes it with its offsets, as their expiry would.
    pub async fn delete_group(&self, group: &str) {
        let admin: AdminClient<DefaultClientContext> = self.client(&[]);
        let delete = async || match admin.delete_groups(&[group], &Self::patiently()).await.unwrap().remove(0) {
            Ok(_) | Err((_, RDKafkaErrorCode::GroupIdNotFound)) => Ok(()),
            Err((_, code)) => Err(code),
        };
        self.namespace.eventually("the deletion of the group", delete).await;
    }

    /// Drops the last record batch off a partition's log, as a power cut would. Call it between [`Self::kill`] and
    /// [`Self::resume`]. A transaction's marker is a batch of its own.
    pub fn cut_log(&self, topic: &str, partition: i32) {
        let segment = self.segments(topic, partition).pop().expect("a log has a segment");
        let mut log = fs::read(&segment).unwrap();
        let next = |start: &usize| {
            let length = u32::from_be_bytes(*log[..start + BATCH_PREFIX].last_chunk().unwrap());
            Some(start + BATCH_PREFIX + length as usize).filter(|next| *next < log.len())
        };
        assert!(!log.is_empty(), "the last segment of {topic}-{partition} has no batch");
        let last = std::iter::successors(Some(0), next).last().unwrap();
        log.truncate(last);
        fs::write(segment, log).unwrap();
    }

    /// Spoils a record under a running broker: flips bit 3 of the first of `bytes`, which turns `100` into `900`. They
    /// must occur once in the partition, uncompressed. Returns the changed bytes; a call with those is the repair.
    pub fn flip_bit(&self, topic: &str, partition: i32, bytes: impl AsRef<[u8]>) -> Vec<u8> {
        let mut bytes = bytes.as_ref().to_vec();
        let mut places = Vec::new();
        for segment in self.segments(topic, partition) {
            let log = fs::read(&segment).unwrap();
            let matches = log.windows(bytes.len()).enumerate().filter(|(_, window)| *window == bytes);
            places.extend(matches.map(|(position, _)| (segment.clone(), position as u64)));
        }
        let [(segment, position)] = &places[..] else {
            panic!("{topic}-{partition} has {} {} times", bytes.escape_ascii(), places.len())
        };
        bytes[0] ^= 1 << 3;
        fs::File::options().write(true).open(segment).unwrap().write_all_at(&bytes, *position).unwrap();
        bytes
    }

    /// The files of a partition's log, oldest first.
    fn segments(&self, topic: &str, partition: i32) -> Vec<PathBuf> {
        let files = fs::read_dir(self.data.join(format!("log/{topic}-{partition}"))).expect("the partition exists");
        let mut segments = Vec::from_iter(files.map(|file| file.unwrap().path()));
        segments.retain(|path| path.extension() == Some("log".as_ref()));
        segments.sort();
        segments
    }
}
