//! How Weir's processes connect to Kafka: the settings that users write, their Secrets, and the admin's limits.
//!
//! A [`Connector`] turns servers and an [`AuthSource`] into a [`Connection`], which configures `rdkafka` clients.
//! [`control`] has the calls that both controllers make themselves.

#![warn(missing_docs)]

mod auth;
mod bounded_drop;
mod connection;
mod connector;
mod context;
pub mod control;
pub mod damage;
mod guard;
mod headers;
pub mod mark;
pub mod members;
mod msk;
mod net;
pub mod replay;
mod servers;
pub mod streaming;
mod topics;

pub use auth::{Auth, AuthSource, Mechanism, SecretKeys};
pub use bounded_drop::BoundedDrop;
pub use connection::Connection;
pub use connector::{BrokerFlags, Connector};
pub use context::{Context, OnDelivery, OnRebalance, TOPIC_IDS};
pub use guard::AnyClient;
pub use headers::headers;
pub use net::{Net, SecretKey};
pub use rdkafka;
pub use servers::parse_servers;
pub use topics::{MAX_TOPIC_NAME, TopicPattern, gap, is_topic_name};
