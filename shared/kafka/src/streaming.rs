//! The kinds that own topics. The stream controller serves them, and the Kafka controller keeps tenants from their topics.

use shared::Kind;

/// Their group and version.
pub const VERSION: &str = "streaming.knative.dev/v1alpha1";
/// Streams.
pub const STREAM: Kind = Kind::new(VERSION, "Stream", "streams");
/// StreamProcessors.
pub const PROCESSOR: Kind = Kind::new(VERSION, "StreamProcessor", "streamprocessors");
/// Starts the names of a processor's consumer group and of its internal topics.
pub const GROUP_PREFIX: &str = "stream-processor-";
