//! The kinds that own topics. The stream controller serves them, and the Kafka controller keeps tenants from their topics.

use serde::Deserialize;
use shared::{Kind, Object};

/// Their group and version.
pub const VERSION: &str = "streaming.knative.dev/v1alpha1";
/// Streams.
pub const STREAM: Kind = Kind::new(VERSION, "Stream", "streams");
/// StreamProcessors.
pub const PROCESSOR: Kind = Kind::new(VERSION, "StreamProcessor", "streamprocessors");
/// Starts the names of a processor's consumer group and of its internal topics.
pub const GROUP_PREFIX: &str = "stream-processor-";
/// Where an engine serves the state of the key in the parameter `key`.
pub const STATE_PATH: &str = "/state";
/// The header with the token for that. The API server's proxy would remove `authorization`.
pub const TOKEN_HEADER: &str = "weir-token";

/// The topic that `stream` has, if it has got one. In stored format 1, status has the partitions but not the topic.
pub fn recorded_topic(stream: &Object) -> Option<String> {
    #[derive(Deserialize)]
    struct Recorded {
        partitions: Option<u16>,
        topic: Option<String>,
    }
    let Recorded { partitions, topic } = stream.parse("status").ok()?;
    partitions.map(|_| topic.unwrap_or_else(|| stream.key.name.clone()))
}
