//! HTTP delivery for the controllers that have a data path, with Knative's rules for retries and dead letters.
//!
//! A [`Client`] turns addresses into [`Endpoint`]s. A [`Route`] joins a sink, an optional dead-letter sink and a
//! [`Policy`]. A [`RetryingSender`] sends [`Message`]s along the current route and returns an [`Outcome`] for each.
//! Nothing here queues: the caller decides how many messages are in flight, and what a failure means for the broker.
//! Its [`Reservation`] of a [`MemoryBudget`] tells it how much it may hold.

mod budget;
mod dns;
mod endpoint;
mod event;
mod failure;
mod message;
mod policy;
mod pool;
mod response;
mod sender;
mod spec;

pub use budget::{MemoryBudget, Reservation};
pub use endpoint::{Client, Endpoint, InvalidEndpoint};
pub use event::{Event, InvalidEvent};
pub use failure::Failure;
pub use message::Message;
pub use policy::{BackoffPolicy, Policy, parse_duration};
pub use response::Response;
pub use sender::{Outcome, RetryingSender, Route};
pub use spec::DeliverySpec;
