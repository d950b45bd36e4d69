//! Resolves a Consumer, its Secrets and its addresses into a [`Plan`]: the whole configuration of a member.

use std::{collections::HashSet, sync::Arc, time::Duration};

use delivery::{Endpoint, Route};
use http::HeaderValue;
use kafka::{BrokerFlags, Connection, Connector, TOPIC_IDS};
use serde_json::json;
use shared::{
    Failure, Key, Kind, Object, Pass, Process,
    api::{
        certificates,
        conditions::{ConditionStatus, Status},
        destination::Address,
        knative::TRUST_BUNDLE_LABEL,
    },
    cache::{Scope, Store},
    tenancy::{Network, Secrets},
};
use tokio::time::Instant;

use super::{
    backlog::Limits,
    tokens::{Account, Tokens},
};
use crate::{
    api::*,
    event::{Filter, Mapping},
    status::CONTRACT,
};

/// As Knative's `max.poll.records`.
const DEFAULT_IN_FLIGHT: u32 = 50;
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) enum Desired {
    Run(Arc<Plan>),
    Stop,
    /// The controller has not resolved the present spec yet.
    Unchanged,
}

pub(super) struct Plan {
    pub(super) generation: i64,
    /// When its first OIDC token expires. A sink answers an expired one with 401, which is not retried, so the member
    /// must stop before.
    pub(super) expires: Option<Instant>,
    pub(super) connection: Connection,
    pub(super) subscription: Subscription,
    pub(super) limits: Limits,
    pub(super) max_rate: Option<f64>,
    pub(super) hold: bool,
    pub(super) stalled_after: Duration,
    pub(super) mapping: Mapping,
    pub(super) filter: Filter,
    pub(super) route: Route,
    pub(super) replies: Replies,
    pub(super) namespace: HeaderValue,
    /// The object that Events and metrics name.
    pub(super) subject: (Kind, Object),
}

/// The settings that cannot change without a new client.
#[derive(PartialEq)]
pub(super) struct Subscription {
    pub(super) topics: Vec<String>,
    pub(super) properties: Strings,
    subject: Subject,
}

pub(super) enum Replies {
    Ignored,
    ToTopic,
    ToUrl(Box<Route>),
}

pub(super) struct Planner {
    process: Process,
    connector: Connector,
    trust_bundles: Store,
}

impl Planner {
    pub(super) async fn new(process: &Process, brokers: BrokerFlags, network: Network) -> Self {
        let cluster = process.cluster();
        let (label, value) = TRUST_BUNDLE_LABEL;
        let scope = Scope::default().in_namespace(process.namespace()).labelled(format!("{label}={value}"));
        let trust_bundles = Store::start(cluster, Kind::CONFIG_MAP, scope);
        trust_bundles.synced().await;
        let connector = Connector::new(Secrets::by_name(cluster), brokers, network);
        Self { process: process.clone(), connector, trust_bundles }
    }

    pub(super) async fn plan(
        &self,
        pass: &Pass,
        consumer: &Object,
        tokens: &Tokens,
        http: &delivery::Client,
    ) -> Result<Desired, Failure> {
        if consumer.deleting {
            return Ok(Desired::Stop);
        }
        // Addresses come from status alone, because there the admin's limits on sinks have been applied.
        let status = Status::<ConsumerStatus>::of(consumer);
        if !status.is_current(consumer)
            || status.condition(CONTRACT).is_none_or(|it| it.status == ConditionStatus::Unknown)
        {
            return Ok(Desired::Unchanged);
        }
        let spec: ConsumerSpec = consumer.parse("spec")?;
        let own_pod = Key::new(self.process.namespace(), self.process.pod_name());
        let Some(subscriber) = status.fields.subscriber().filter(|_| spec.pod() == Some(own_pod)) else {
            return Ok(Desired::Stop);
        };
        let Checked { servers, policy, filter } = spec.check("spec")?;
        let options = Options::parse(&consumer.annotations)?;
        let namespace = &consumer.key.namespace;
        let subject =
            stored(&consumer.annotations, Subject::ANNOTATION).unwrap_or_else(|| Subject::itself(&CONSUMER, consumer));
        let connection = self.connector.resolve_for(pass, namespace, servers, spec.auth(), &spec.topics).await?;

        let account = spec.oidc_service_account_name.as_ref().map(|name| {
            let unchecked = || Failure::stalled("ConsumerBinding", format!("ServiceAccount {name} is not checked yet"));
            let uid = status.fields.annotations.get(OIDC_ACCOUNT).ok_or_else(unchecked)?.clone();
            Ok(Account { key: Key::new(namespace, name), uid })
        });
        let mut endpoints = EndpointBuilder { planner: self, pass, account, tokens, http, expires: None };
        let dead_letter_sink = match status.fields.dead_letter_sink() {
            Some(address) => Some(endpoints.endpoint(address).await?),
            None => None,
        };
        let mut route =
            Route { sink: endpoints.endpoint(subscriber).await?, dead_letter_sink, policy, response_limit: 0 };
        let replies = match (spec.reply_to(), stored(&status.fields.annotations, REPLY_ADDRESS)) {
            (ReplyTo::Nowhere, _) => Replies::Ignored,
            (ReplyTo::Topic, _) => Replies::ToTopic,
            (ReplyTo::Url(_), Some(to)) => {
                Replies::ToUrl(Route { sink: endpoints.endpoint(to).await?, ..route.clone() }.into())
            }
            (ReplyTo::Url(_), None) => return Ok(Desired::Unchanged),
        };
        route.response_limit = if matches!(replies, Replies::Ignored) { 0 } else { MAX_REPLY_BYTES };

        let mapping = Mapping {
            source: format!("/apis/v1/namespaces/{namespace}/kafkasources/{}", subject.name),
            key_type: spec.configs.key_type.unwrap_or_default(),
            overrides: spec.ce_overrides.clone().unwrap_or_default().extensions,
        };
        let mut seen = HashSet::new();
        let topics = spec.topics.iter().filter(|topic| seen.insert(*topic)).cloned().collect();
        let properties = client_properties(&spec, self.process.pod_name(), options.properties);
        Ok(Desired::Run(Arc::new(Plan {
            generation: consumer.generation,
            expires: endpoints.expires,
            connection,
            limits: Limits {
                ordered: spec.is_ordered(),
                in_flight: options.max_in_flight.unwrap_or(DEFAULT_IN_FLIGHT) as usize,
            },
            max_rate: options.max_rate,
            hold: options.hold,
            stalled_after: options.stalled_after,
            mapping,
            filter,
            route,
            replies,
            namespace: HeaderValue::from_str(namespace)
                .map_err(|error| Failure::invalid("metadata.namespace", error))?,
            subject: as_object(&subject, namespace)?,
            subscription: Subscription { topics, properties, subject },
        })))
    }

    /// The certificates of the admin's trust bundles. One that is malformed must not spoil the rest.
    fn trusted(&self, pass: &Pass) -> String {
        let bundles = self.trust_bundles.list(pass, self.process.namespace());
        let texts = bundles.iter().flat_map(|bundle| bundle.parse::<Strings>("data").unwrap_or_default().into_values());
        texts.map(|text| String::from_iter(certificates::valid_pem(&text))).collect()
    }
}

struct EndpointBuilder<'a> {
    planner: &'a Planner,
    pass: &'a Pass,
    /// The OIDC account. It is an error if the controller has not authorized it.
    account: Option<Result<Account, Failure>>,
    tokens: &'a Tokens,
    http: &'a delivery::Client,
    expires: Option<Instant>,
}

impl EndpointBuilder<'_> {
    async fn endpoint(&mut self, address: Address) -> Result<Endpoint, Failure> {
        let is_tls = address.url.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"));
        let trusted =
            is_tls.then(|| format!("{}\n{}", address.ca_certs.unwrap_or_default(), self.planner.trusted(self.pass)));
        let endpoint = self.http.endpoint(&address.url, trusted.as_deref());
        let endpoint = endpoint.map_err(|error| Failure::stalled("ConsumerBinding", error.to_string()))?;
        let (Some(audience), Some(account)) = (address.audience, &self.account) else {
            return Ok(endpoint);
        };
        let account = account.as_ref().map_err(Failure::clone)?;
        let (token, expires) = self.tokens.get(self.pass, self.planner.process.cluster(), account, &audience).await?;
        self.expires = Some(self.expires.map_or(expires, |other| other.min(expires)));
        Ok(endpoint.with_bearer_token(&token))
    }
}

/// The librdkafka properties of a member: our defaults, then the user's `overrides`.
fn client_properties(spec: &ConsumerSpec, pod: &str, overrides: Strings) -> Strings {
    let defaults = [
        ("group.id", spec.configs.group_id()),
        ("client.id", pod),
        ("partition.assignment.strategy", "cooperative-sticky"),
        ("session.timeout.ms", "10000"),
        // Members learn of a rebalance from a heartbeat.
        ("heartbeat.interval.ms", "1000"),
        // The client commits what we store, and we store only what is finished.
        ("enable.auto.offset.store", "false"),
        ("auto.commit.interval.ms", "5000"),
        // A reset would hide a gap. `continuity` decides where to go on.
        ("auto.offset.reset", "error"),
        TOPIC_IDS,
        ("isolation.level", "read_committed"),
        ("topic.metadata.refresh.interval.ms", "30000"),
        // Small fetches bound memory, but each costs the broker about a millisecond. A larger batch still comes whole.
        // Ordered delivery needs many partitions at hand.
        ("max.partition.fetch.bytes", if spec.is_ordered() { "65536" } else { "524288" }),
        ("fetch.max.bytes", if spec.is_ordered() { "524288" } else { "1048576" }),
        ("message.max.bytes", "65536"),
        ("queued.max.messages.kbytes", "256"),
        ("queued.min.messages", "1000"),
        ("fetch.queue.backoff.ms", "2"),
        // A partition that resumes waits for the fetch that is under way.
        ("fetch.wait.max.ms", "250"),
        // Also the most that a zstd batch may expand to.
        ("receive.message.max.bytes", "536870912"),
    ];
    defaults.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).chain(overrides).collect()
}

fn as_object(subject: &Subject, namespace: &str) -> Result<(Kind, Object), Failure> {
    let kind =
        Kind { api_version: subject.api_version.clone().into(), name: subject.kind.clone().into(), plural: "".into() };
    let object = json!({"metadata": {"namespace": namespace, "name": subject.name, "uid": subject.uid}});
    Ok((kind, serde_json::from_str(&object.to_string()).map_err(|error| Failure::invalid("metadata", error))?))
}
