//! Consumer: one member of a Kafka group, on one dispatcher.

use delivery::{DeliverySpec, Policy};
use kafka::{AuthSource, Net};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared::{
    Failure, Key,
    crd::{any_object, any_objects},
    destination::{Address, Destination},
    knative::Overrides,
    names,
};

use super::Strings;
use crate::event::Filter;

/// The label by which a dispatcher finds its Consumers. Its value is the pod's name.
pub(crate) const DISPATCHER_LABEL: &str = "weir.dev/dispatcher";
/// The status annotation with the resolved address for replies.
pub(crate) const REPLY_ADDRESS: &str = "weir.dev/reply-address";
/// The status annotation with the UID of the ServiceAccount whose tokens the Consumer may send.
pub(crate) const OIDC_ACCOUNT: &str = "weir.dev/oidc-account";
pub(crate) const MAX_TOPICS: usize = 100;

// Knative writes null for what is unset, and its CRDs keep that, so every field that may be unset is an `Option`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ConsumerSpec {
    /// The topics to read.
    pub(crate) topics: Vec<String>,
    pub(crate) configs: Configs,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) auth: Option<Auth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) delivery: Option<Delivery>,
    /// What to do with an event in the subscriber's answer. By default it goes to the first topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reply: Option<Reply>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) filters: Option<Filters>,
    pub(crate) subscriber: Destination,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ce_overrides: Option<Overrides>,
    /// How much of its pod's capacity it takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) v_replicas: Option<u32>,
    /// The dispatcher that runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "is immutable"}]))]
    pub(crate) pod_bind: Option<PodBind>,
    /// The ServiceAccount whose OIDC tokens go to an address with an audience.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) oidc_service_account_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Configs {
    /// group.id and bootstrap.servers. Other keys have no effect.
    #[serde(rename = "Configs")]
    pub(crate) values: Strings,
    /// How a record's key becomes text.
    #[serde(rename = "keyType", skip_serializing_if = "Option::is_none")]
    pub(crate) key_type: Option<KeyType>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum KeyType {
    #[default]
    #[serde(alias = "")]
    String,
    Int,
    Float,
    ByteArray,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Auth {
    #[serde(rename = "NetSpec", skip_serializing_if = "Option::is_none")]
    pub(crate) net: Option<Net>,
    #[serde(rename = "SecretSpec", skip_serializing_if = "Option::is_none")]
    pub(crate) secret: Option<SecretSpec>,
    /// Has no effect, as in Knative.
    #[serde(rename = "AuthSpec", skip_serializing_if = "Option::is_none")]
    #[schemars(default, schema_with = "any_object")]
    pub(crate) unused: Option<Value>,
}

/// One Secret with all the credentials.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SecretSpec {
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    reference: Option<SecretReference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct SecretReference {
    name: String,
    namespace: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Delivery {
    #[serde(flatten)]
    pub(crate) failures: DeliverySpec,
    /// The default is unordered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ordering: Option<Ordering>,
    /// Where to begin in a topic for which the group has no offsets. The default is latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) initial_offset: Option<InitialOffset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ordering {
    Ordered,
    #[serde(alias = "")]
    Unordered,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum InitialOffset {
    Earliest,
    #[default]
    #[serde(alias = "")]
    Latest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reply {
    #[serde(skip_serializing_if = "Option::is_none")]
    no_reply: Option<Switch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic_reply: Option<Switch>,
    #[serde(rename = "URLReply", skip_serializing_if = "Option::is_none")]
    url_reply: Option<UrlReply>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Switch {
    enabled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct UrlReply {
    enabled: bool,
    #[serde(rename = "Destination", skip_serializing_if = "Option::is_none")]
    destination: Option<Destination>,
}

pub(crate) enum ReplyTo<'a> {
    Nowhere,
    Topic,
    Url(&'a Destination),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Filters {
    #[serde(skip_serializing_if = "Option::is_none")]
    filter: Option<AttributeFilter>,
    /// Each has one of exact, prefix, suffix, all, any, not and cesql. They replace filter.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(default, schema_with = "any_objects")]
    filters: Option<Vec<Value>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct AttributeFilter {
    /// Exact values. An empty one matches all.
    attributes: Strings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodBind {
    pub(crate) pod_name: String,
    pub(crate) pod_namespace: String,
}

/// What validation makes of a [`ConsumerSpec`].
pub(crate) struct Checked {
    pub(crate) servers: Vec<String>,
    pub(crate) policy: Policy,
    pub(crate) filter: Filter,
}

impl Reply {
    pub(crate) fn none() -> Self {
        Self { no_reply: Some(Switch { enabled: true }), ..Self::default() }
    }

    fn validate(&self, path: &str) -> Result<(), Failure> {
        let url = self.url_reply.as_ref().filter(|url| url.enabled);
        let switches = [&self.no_reply, &self.topic_reply].into_iter().flatten().filter(|switch| switch.enabled);
        if switches.count() + usize::from(url.is_some()) > 1 {
            return Err(Failure::invalid(path, "enable at most one of noReply, topicReply and URLReply"));
        }
        let path = format!("{path}.URLReply.Destination");
        url.map_or(Ok(()), |url| url.destination.clone().unwrap_or_default().validate(&path))
    }
}

impl Configs {
    pub(crate) fn new(group_id: &str, servers: &[String], key_type: Option<KeyType>) -> Self {
        let values = [("group.id", group_id.to_owned()), ("bootstrap.servers", servers.join(","))];
        Self { values: values.map(|(key, value)| (key.to_owned(), value)).into(), key_type }
    }

    pub(crate) fn group_id(&self) -> &str {
        self.values.get("group.id").map_or("", String::as_str)
    }

    pub(crate) fn servers(&self, path: &str) -> Result<Vec<String>, Failure> {
        let list = self.values.get("bootstrap.servers").map_or("", String::as_str);
        kafka::parse_servers(list, &format!("{path}.configs.Configs[bootstrap.servers]"))
    }

    /// The keys that have no effect.
    pub(crate) fn ignored(&self) -> Vec<&str> {
        self.values.keys().map(String::as_str).filter(|key| !matches!(*key, "group.id" | "bootstrap.servers")).collect()
    }
}

impl Auth {
    pub(crate) fn source(&self) -> AuthSource<'_> {
        match (&self.net, self.secret.as_ref().and_then(|secret| secret.reference.as_ref())) {
            (Some(net), _) => AuthSource::Net(net),
            (None, Some(secret)) if !secret.name.is_empty() => {
                AuthSource::Secret(Key::new(&secret.namespace, &secret.name))
            }
            _ => AuthSource::None,
        }
    }
}

impl ConsumerSpec {
    pub(crate) fn check(&self, path: &str) -> Result<Checked, Failure> {
        check_topics(&self.topics, &format!("{path}.topics"))?;
        check_group_id(self.configs.group_id(), &format!("{path}.configs.Configs[group.id]"))?;
        self.subscriber.validate(&format!("{path}.subscriber"))?;
        if let AuthSource::Net(net) = self.auth() {
            net.validate(&format!("{path}.auth.NetSpec"))?;
        }
        self.ce_overrides.as_ref().map_or(Ok(()), |overrides| overrides.validate(path))?;
        self.reply.as_ref().map_or(Ok(()), |reply| reply.validate(&format!("{path}.reply")))?;
        if self.oidc_service_account_name.as_ref().is_some_and(|name| !names::is_dns_subdomain(name)) {
            return Err(Failure::invalid(&format!("{path}.oidcServiceAccountName"), "is not a valid name"));
        }
        let filter = match &self.filters {
            Some(Filters { filters: Some(list), .. }) if !list.is_empty() => {
                Filter::all(list).map_err(|problem| Failure::invalid(&format!("{path}.filters.filters"), problem))?
            }
            Some(Filters { filter: Some(filter), .. }) => Filter::attributes(&filter.attributes),
            _ => Filter::default(),
        };
        let policy = self.delivery.clone().unwrap_or_default().failures.policy(&format!("{path}.delivery"))?;
        Ok(Checked { servers: self.configs.servers(path)?, policy, filter })
    }

    pub(crate) fn auth(&self) -> AuthSource<'_> {
        self.auth.as_ref().map_or(AuthSource::None, Auth::source)
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.delivery.as_ref().and_then(|delivery| delivery.ordering) == Some(Ordering::Ordered)
    }

    pub(crate) fn initial_offset(&self) -> InitialOffset {
        self.delivery.as_ref().and_then(|delivery| delivery.initial_offset).unwrap_or_default()
    }

    pub(crate) fn dead_letter_sink(&self) -> Option<&Destination> {
        self.delivery.as_ref()?.failures.dead_letter_sink.as_ref()
    }

    pub(crate) fn reply_to(&self) -> ReplyTo<'_> {
        match &self.reply {
            Some(Reply { no_reply: Some(Switch { enabled: true }), .. }) => ReplyTo::Nowhere,
            Some(Reply { url_reply: Some(UrlReply { enabled: true, destination: Some(to) }), .. }) => ReplyTo::Url(to),
            _ => ReplyTo::Topic,
        }
    }

    pub(crate) fn pod(&self) -> Option<Key> {
        self.pod_bind.as_ref().map(|bind| Key::new(&bind.pod_namespace, &bind.pod_name))
    }
}

pub(super) fn check_topics(topics: &[String], path: &str) -> Result<(), Failure> {
    if !(1..=MAX_TOPICS).contains(&topics.len()) {
        return Err(Failure::invalid(path, format!("needs 1 to {MAX_TOPICS} topics")));
    }
    match topics.iter().find(|topic| !kafka::is_topic_name(topic)) {
        Some(topic) => Err(Failure::invalid(path, format!("{topic:?} is not 1 to 249 letters, digits, . _ or -"))),
        None => Ok(()),
    }
}

pub(super) fn check_group_id(id: &str, path: &str) -> Result<(), Failure> {
    match (1..=1024).contains(&id.len()) && !id.contains(char::is_control) {
        true => Ok(()),
        false => Err(Failure::invalid(path, "must have 1 to 1024 bytes, and no control characters")),
    }
}

/// The status fields of a Consumer, which a ConsumerGroup has too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ConsumerStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    subscriber_uri: Option<String>,
    #[serde(rename = "subscriberCACerts", skip_serializing_if = "Option::is_none")]
    subscriber_ca_certs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subscriber_audience: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_letter_sink_uri: Option<String>,
    #[serde(rename = "deadLetterSinkCACerts", skip_serializing_if = "Option::is_none")]
    dead_letter_sink_ca_certs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_letter_sink_audience: Option<String>,
    /// What the controller has to remember.
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub(crate) annotations: Strings,
}

impl ConsumerStatus {
    pub(crate) fn subscriber(&self) -> Option<Address> {
        address(&self.subscriber_uri, &self.subscriber_ca_certs, &self.subscriber_audience)
    }

    pub(crate) fn dead_letter_sink(&self) -> Option<Address> {
        address(&self.dead_letter_sink_uri, &self.dead_letter_sink_ca_certs, &self.dead_letter_sink_audience)
    }

    pub(crate) fn set_subscriber(&mut self, address: Option<Address>) {
        (self.subscriber_uri, self.subscriber_ca_certs, self.subscriber_audience) = parts(address);
    }

    pub(crate) fn set_dead_letter_sink(&mut self, address: Option<Address>) {
        (self.dead_letter_sink_uri, self.dead_letter_sink_ca_certs, self.dead_letter_sink_audience) = parts(address);
    }
}

fn address(url: &Option<String>, ca_certs: &Option<String>, audience: &Option<String>) -> Option<Address> {
    Some(Address { url: url.clone()?, ca_certs: ca_certs.clone(), audience: audience.clone() })
}

fn parts(address: Option<Address>) -> (Option<String>, Option<String>, Option<String>) {
    address.map_or((None, None, None), |address| (Some(address.url), address.ca_certs, address.audience))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{consumer_spec, parse};

    #[test]
    fn a_refusal_names_the_field() {
        let on = json!({"enabled": true});
        for (change, field) in [
            (json!({"topics": []}), "s.topics"),
            (json!({"topics": ["^a.*"]}), "s.topics"),
            (json!({"configs": {"Configs": {"group.id": null}}}), "s.configs.Configs[group.id]"),
            (json!({"configs": {"Configs": {"bootstrap.servers": "a b"}}}), "s.configs.Configs[bootstrap.servers]"),
            (json!({"subscriber": {"uri": "a"}}), "s.subscriber.uri"),
            (json!({"delivery": {"timeout": "PT0S"}}), "s.delivery.timeout"),
            (json!({"reply": {"noReply": on, "topicReply": on}}), "s.reply"),
            (json!({"reply": {"URLReply": on}}), "s.reply.URLReply.Destination"),
            (json!({"filters": {"filters": [{"cesql": "a ="}]}}), "s.filters.filters"),
            (json!({"ceOverrides": {"extensions": {"a-b": ""}}}), "s.ceOverrides.extensions"),
        ] {
            let message = parse::<ConsumerSpec>(consumer_spec(change)).check("s").err().unwrap().message;
            assert!(message.starts_with(&format!("{field}: ")), "{message}");
        }
    }

    #[test]
    fn what_knative_writes_for_unset_fields_is_read() {
        let mut spec = consumer_spec(json!({"delivery": {"ordering": "", "initialOffset": ""}}));
        spec["auth"] = json!({"NetSpec": {"sasl": {"user": {}}, "tls": {}}, "AuthSpec": null, "SecretSpec": null});
        spec["reply"] = json!({"noReply": {"enabled": true}, "URLReply": null});
        (spec["podBind"], spec["vReplicas"]) = (Value::Null, Value::Null);
        let spec: ConsumerSpec = parse(spec);
        assert!(spec.check("s").is_ok() && !spec.is_ordered() && matches!(spec.reply_to(), ReplyTo::Nowhere));
        assert_eq!(spec.initial_offset(), InitialOffset::Latest);
    }
}
