//! HTTP delivery for the controllers that have a data path, with Knative's rules for retries and dead letters.
//!
//! A [`Client`] turns addresses into [`Endpoint`]s. A [`Route`] joins a sink, an optional dead-letter sink and a
//! [`Policy`]. A [`Courier`] takes [`Message`]s along the current route and says what became of each. Nothing here
//! queues: how many messages are under way, and what a failure means for the broker, is the caller's business.
//! Its [`Share`] of a [`Buffer`] tells it how much it may hold.

mod buffer;
mod connection;
mod courier;
mod dns;
mod endpoint;
mod event;
mod failure;
mod message;
mod policy;
mod pool;
mod socket;
mod spec;

pub use buffer::{Buffer, Share};
pub use courier::{Courier, Outcome, Route};
pub use endpoint::{Client, Endpoint, InvalidEndpoint, Response};
pub use event::{Event, InvalidEvent};
pub use failure::Failure;
pub use message::Message;
pub use policy::{BackoffPolicy, Policy, parse_duration};
pub use spec::DeliverySpec;
