//! The options for how records reach the sink: order, batches, filter, login, outages and dead letters.

use delivery::{
    Filter, MAX_BATCH_SIZE, OrderBy,
    dead_letter::{MAX_SKIPPED, REDRIVE_ID, Redrive, SKIP},
};
use shared::{Failure, api::names};

use super::{ConsumerSpec, ReplyTo, Strings, either, invalid, number, positions, read};

pub(crate) const ORDERING: &str = "weir.dev/ordering";
pub(crate) const ORDER_BY: &str = "weir.dev/order-by";
pub(crate) const BATCH_SIZE: &str = "weir.dev/batch-size";
pub(crate) const FILTER: &str = "weir.dev/filter";
pub(crate) const ON_OUTAGE: &str = "weir.dev/on-outage";
pub(crate) const SINK_SECRET: &str = "weir.dev/sink-secret";
pub(crate) const DEAD_LETTER_TOPIC: &str = "weir.dev/dead-letter-topic";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeliveryOptions {
    /// Set in key order, which replaces the spec's `ordering`.
    pub(crate) order_by: Option<OrderBy>,
    pub(crate) batch_size: Option<usize>,
    pub(crate) waits_out_outages: bool,
    pub(crate) sink_secret: Option<String>,
    pub(crate) dead_letter_topic: Option<String>,
    pub(crate) redrive_id: Option<String>,
    /// The topic, partition and offset of each record to set aside.
    pub(crate) skip: Vec<(String, i32, i64)>,
}

impl DeliveryOptions {
    pub(super) fn parse(annotations: &Strings) -> Result<Self, Failure> {
        let by_key = read(annotations, ORDERING, |text| match text {
            "key" => Ok(OrderBy::Broker),
            _ => Err("must be key, in lower case; the field ordering has the other modes".to_owned()),
        })?;
        let order_by = read(annotations, ORDER_BY, |text| match OrderBy::parse(text)? {
            _ if by_key.is_none() => Err(format!("needs {ORDERING}: key")),
            OrderBy::Tokens(_) => Err("tokens: is for NATS subjects; name an attribute or a JSON pointer".to_owned()),
            order_by => Ok(order_by),
        })?;
        let name = |key, is_valid: fn(&str) -> bool, what: &str| {
            read(annotations, key, |text| is_valid(text).then(|| text.to_owned()).ok_or(format!("must be {what}")))
        };
        let dead_letter_topic = name(DEAD_LETTER_TOPIC, kafka::is_topic_name, "1 to 249 letters, digits, . _ or -")?;
        let redrive_id = Self::redrive(annotations)?.map(|redrive| redrive.id);
        if redrive_id.is_some() && dead_letter_topic.is_none() {
            return Err(invalid(REDRIVE_ID, format!("needs {DEAD_LETTER_TOPIC}")));
        }
        let skip = read(annotations, SKIP, |text| {
            let skip = positions(text).filter(|skip| skip.len() <= MAX_SKIPPED);
            skip.ok_or(format!("must be up to {MAX_SKIPPED} positions such as orders:0=17,orders:3=5"))
        })?;
        Self::filter(annotations)?;
        Ok(Self {
            order_by: order_by.or(by_key),
            batch_size: read(annotations, BATCH_SIZE, |text| number(text, &(1..=MAX_BATCH_SIZE)))?,
            waits_out_outages: read(annotations, ON_OUTAGE, |text| either(text, "wait", "fail"))?.unwrap_or(true),
            sink_secret: name(SINK_SECRET, names::is_dns_subdomain, "the name of a Secret in this namespace")?,
            dead_letter_topic,
            redrive_id,
            skip: skip.unwrap_or_default(),
        })
    }

    pub(crate) fn filter(annotations: &Strings) -> Result<Filter, Failure> {
        Ok(read(annotations, FILTER, Filter::cesql)?.unwrap_or_default())
    }

    pub(crate) fn redrive(annotations: &Strings) -> Result<Option<Redrive>, Failure> {
        Redrive::parse(|key| annotations.get(key).map(String::as_str)).map_err(|(key, problem)| invalid(key, problem))
    }

    pub(crate) fn check_spec(&self, spec: &ConsumerSpec) -> Result<(), Failure> {
        if self.batch_size.is_some() && !matches!(spec.reply_to(), ReplyTo::Nowhere) {
            return Err(invalid(BATCH_SIZE, "a batch has no replies: enable reply.noReply".to_owned()));
        }
        self.check_dead_letters(&spec.topics, spec.dead_letter_sink().is_some())
    }

    pub(crate) fn check_dead_letters(&self, topics: &[String], has_sink: bool) -> Result<(), Failure> {
        let problem = match &self.dead_letter_topic {
            Some(topic) if topics.contains(topic) => "is among the topics that are read: name another",
            Some(_) if has_sink => "cannot stand beside delivery.deadLetterSink: remove one",
            _ => return Ok(()),
        };
        Err(invalid(DEAD_LETTER_TOPIC, problem.to_owned()))
    }

    /// The topics that a Consumer with `spec` reads or writes.
    pub(crate) fn used_topics(&self, spec: &ConsumerSpec) -> Vec<String> {
        spec.topics.iter().chain(&self.dead_letter_topic).cloned().collect()
    }

    /// The options that need the controller's permission. It repeats them in a Consumer's status once they have it.
    pub(crate) fn permits(&self) -> [(&'static str, Option<&String>); 2] {
        [(DEAD_LETTER_TOPIC, self.dead_letter_topic.as_ref()), (SINK_SECRET, self.sink_secret.as_ref())]
    }

    pub(crate) fn is_permitted(&self, status_annotations: &Strings) -> bool {
        self.permits().into_iter().all(|(key, value)| status_annotations.get(key) == value)
    }
}
