//! Streams, StreamProcessors and Inbounds: stateful functions over Kafka topics, exactly once.

pub mod wiring;
