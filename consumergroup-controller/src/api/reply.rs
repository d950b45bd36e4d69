//! What a Consumer does with an event in its subscriber's answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shared::{Failure, api::destination::Destination};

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

impl Reply {
    pub(crate) fn none() -> Self {
        Self { no_reply: Some(Switch { enabled: true }), ..Self::default() }
    }

    pub(super) fn to(&self) -> ReplyTo<'_> {
        match self {
            Self { no_reply: Some(Switch { enabled: true }), .. } => ReplyTo::Nowhere,
            Self { url_reply: Some(UrlReply { enabled: true, destination: Some(to) }), .. } => ReplyTo::Url(to),
            _ => ReplyTo::Topic,
        }
    }

    pub(super) fn validate(&self, path: &str) -> Result<(), Failure> {
        let url = self.url_reply.as_ref().filter(|url| url.enabled);
        let switches = [&self.no_reply, &self.topic_reply].into_iter().flatten().filter(|switch| switch.enabled);
        if switches.count() + usize::from(url.is_some()) > 1 {
            return Err(Failure::invalid(path, "enable at most one of noReply, topicReply and URLReply"));
        }
        let path = format!("{path}.URLReply.Destination");
        url.map_or(Ok(()), |url| url.destination.clone().unwrap_or_default().validate(&path))
    }
}
