//! Validates the fields that say how messages are delivered, and fills in their defaults.

use delivery::{Filter, MAX_BATCH_SIZE, OrderBy, dead_letter::parse_rate};
use shared::Failure;

use super::{
    Spec,
    spec::{MAX_CONCURRENCY, OnOutage},
    subject,
    validation::require,
};

const DEFAULT_KEY_CONCURRENCY: i32 = 100;
const MIN_DEFAULT_ACK_PENDING: usize = 1000;
/// The default with key order, where it bounds the messages that can wait behind their keys. The server rewrites its
/// whole list of unacknowledged messages as that changes, so many more would slow it down.
const MAX_DEFAULT_ACK_PENDING: usize = 250_000;

/// How a trigger's messages are delivered to each of its targets.
pub(crate) struct Options {
    pub concurrency: usize,
    pub order: Order,
    /// For the sink alone.
    pub batch_size: Option<usize>,
    pub filter: Filter,
    pub max_rate: Option<f64>,
    pub waits_out_outages: bool,
    /// On core NATS, whether a message that provably was not processed is retried while the buffer has room.
    pub holds: bool,
    pub dead_letter_subject: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    None,
    /// One call at a time. On JetStream, later messages overtake one that nobody accepts.
    Sequential,
    Key(OrderBy),
}

impl Order {
    pub(crate) fn is_by_key(&self) -> bool {
        matches!(self, Self::Key(_))
    }
}

impl Options {
    pub(super) fn of(spec: &Spec) -> Result<Self, Failure> {
        let concurrency = spec.concurrency.unwrap_or(spec.ordering.map_or(1, |_| DEFAULT_KEY_CONCURRENCY));
        require((1..=MAX_CONCURRENCY).contains(&concurrency), "spec.concurrency", "must be from 1 to 1000")?;
        require(spec.order_by.is_none() || spec.ordering.is_some(), "spec.orderBy", "needs ordering: key")?;
        let order = match (spec.ordering, concurrency) {
            (Some(_), _) => {
                Order::Key(parse(spec.order_by.as_deref(), "spec.orderBy", OrderBy::parse)?.unwrap_or_default())
            }
            (None, 1) => Order::Sequential,
            (None, _) => Order::None,
        };

        let reply = spec.reply == Some(true);
        if let Some(size) = spec.batch_size {
            require((1..=MAX_BATCH_SIZE as i32).contains(&size), "spec.batchSize", "must be from 1 to 1000")?;
            require(spec.sink.is_some(), "spec.batchSize", "needs a sink: Functions take no batches")?;
            require(!reply, "spec.batchSize", "cannot be set with reply: a batch has one answer")?;
        }

        let holds = spec.delivery.as_ref().is_none_or(|delivery| delivery.retry != Some(0));
        let may_wait = spec.jet_stream.is_some() || (holds && !reply);
        let fault = "cannot be Wait on core NATS with reply or with delivery.retry: 0";
        require(may_wait || spec.on_outage != Some(OnOutage::Wait), "spec.onOutage", fault)?;
        Ok(Self {
            concurrency: concurrency as usize,
            order,
            batch_size: spec.batch_size.map(|size| size as usize),
            filter: parse(spec.filter.as_deref(), "spec.filter", Filter::cesql)?.unwrap_or_default(),
            max_rate: parse(spec.max_rate.map(|rate| rate.to_string()).as_deref(), "spec.maxRate", parse_rate)?,
            waits_out_outages: may_wait && spec.on_outage != Some(OnOutage::Fail),
            holds,
            dead_letter_subject: dead_letter_subject(spec)?,
        })
    }

    /// Leaves room for the calls, the prefetch, and the acks on their way.
    pub(super) fn default_max_ack_pending(&self) -> i32 {
        let wanted =
            if self.order.is_by_key() { usize::MAX } else { 4 * self.concurrency * self.batch_size.unwrap_or(1) };
        wanted.clamp(MIN_DEFAULT_ACK_PENDING, MAX_DEFAULT_ACK_PENDING) as i32
    }
}

fn parse<T>(text: Option<&str>, path: &str, read: fn(&str) -> Result<T, String>) -> Result<Option<T>, Failure> {
    text.map(read).transpose().map_err(|fault| Failure::invalid(path, fault))
}

fn dead_letter_subject(spec: &Spec) -> Result<Option<String>, Failure> {
    const PATH: &str = "spec.deadLetterSubject";
    let Some(name) = &spec.dead_letter_subject else { return Ok(None) };
    subject::validate(name).map_err(|fault| Failure::invalid(PATH, fault))?;
    require(!name.split('.').any(|token| matches!(token, "*" | ">")), PATH, "must have no wildcard")?;
    // The server would take a publisher's payload for a request, under our identity.
    require(!name.starts_with(['$', '_']), PATH, "must not start with $ or _, which NATS reserves")?;
    let is_read = spec.topic.as_ref().is_some_and(|topic| subject::overlaps(topic, name));
    require(!is_read, PATH, "matches spec.topic, so the trigger would read its own dead letters")?;
    let has_sink = spec.delivery.as_ref().is_some_and(|delivery| delivery.dead_letter_sink.is_some());
    require(!has_sink, PATH, "cannot be set with delivery.deadLetterSink")?;
    Ok(Some(name.clone()))
}
