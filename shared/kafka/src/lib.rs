//! How Weir's processes connect to Kafka: the settings that users write, their Secrets, and the admin's limits.
//!
//! A [`Connector`] turns servers and an [`AuthSource`] into a [`Connection`], which configures `rdkafka` clients.
//! [`control`] has the calls that both controllers make themselves.

#![warn(missing_docs)]

mod admin_request;
mod auth;
mod bounded_drop;
mod connection;
mod connector;
mod context;
pub mod control;
pub mod damage;
mod group_offsets;
mod guard;
mod headers;
pub mod lag;
pub mod mark;
pub mod members;
mod msk;
mod net;
mod oauth;
pub mod replay;
mod servers;
pub mod streaming;
mod token_callback;
pub mod topic_admin;
mod topics;

pub use auth::{Auth, AuthSource, Mechanism};
pub use bounded_drop::BoundedDrop;
pub use connection::{AUTHORITY_DIR, Connection, LOGIN_DIR};
pub use connector::{BrokerFlags, Connector};
pub use context::{Context, OnDelivery, OnRebalance, TOPIC_IDS};
pub use guard::AnyClient;
pub use headers::headers;
pub use net::{Net, SecretKey};
pub use rdkafka;
pub use servers::parse_servers;
pub use topics::{MAX_TOPIC_NAME, TopicPattern, gap, is_topic_name};
