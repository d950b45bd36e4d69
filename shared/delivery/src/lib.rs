//! HTTP delivery for the controllers that have a data path, with Knative's rules for retries and dead letters.
//!
//! A [`Client`] turns addresses into [`Endpoint`]s. A [`Route`] joins a sink, an optional dead-letter sink and a
//! [`Policy`]. A [`Dispatcher`] sends a broker's messages to the sink, as its scheduler allows: in key order, in
//! batches, within an adaptive limit, and through outages. A [`RetryingSender`] sends single [`Message`]s, such as dead
//! letters and replies. The caller keeps the offsets or acknowledgements, and its [`Reservation`] of a
//! [`MemoryBudget`] tells it how much it may hold.

mod batch;
mod budget;
mod call_spans;
pub mod dead_letter;
mod dispatcher;
mod dns;
mod endpoint;
mod event;
mod failure;
mod filter;
mod login;
mod message;
mod order;
mod policy;
mod pool;
mod replay;
mod response;
mod scheduler;
mod sender;
mod spec;
pub mod trace;
mod wrap;

pub use budget::{MemoryBudget, Reservation};
pub use dispatcher::{Dispatcher, Exit, GivenUp, Job, Queued};
pub use endpoint::{Client, Endpoint, InvalidEndpoint};
pub use event::{Event, InvalidEvent};
pub use failure::Failure;
pub use filter::Filter;
pub use login::SinkLogin;
pub use message::Message;
pub use order::{OrderBy, OrderKey, shown_key};
pub use policy::{BackoffPolicy, Policy, parse_duration};
pub use replay::{MAX_ID_BYTES, PAUSED, REMEMBERED_IDS, REPLAY_ID, REPLAY_STATE, REPLAY_TO, check_request_id};
pub use response::Response;
pub use scheduler::{Arrival, KeyBacklog, MAX_BATCH_SIZE, Settings};
pub use sender::{Outcome, RetryingSender, Route};
pub use spec::DeliverySpec;
pub use wrap::{Attributes, Envelope};
