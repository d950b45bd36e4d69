//! The limits at which Kafka deletes a topic's records.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, ResourceSpecifier};

use super::{TIMEOUT, cache::Cache};
use crate::{Connection, Context, control};

/// How long the broker's answer is cached, and how long the lack of one.
const LIFETIME: Duration = Duration::from_secs(300);
const FAILURE_LIFETIME: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Default)]
pub(super) struct Retention {
    pub(super) time: Option<Duration>,
    pub(super) limits_size: bool,
}

#[derive(Default)]
pub(super) struct Retentions(Cache<(String, Connection), Retention>);

impl Retentions {
    /// No limit, if the topic's settings cannot be read. It blocks.
    pub(super) fn get(&self, connection: &Connection, topic: &str) -> Retention {
        let key = (topic.to_owned(), connection.clone());
        if let Some(retention) = self.0.get(&key) {
            return retention;
        }
        let settings = describe(connection, topic);
        // rdkafka drops the error of a resource, and returns no entries.
        if settings.as_ref().is_some_and(|settings| settings.entries.is_empty()) {
            tracing::warn!(topic, "cannot warn of a backlog near retention: the login needs DescribeConfigs");
        }
        let retention = settings.as_ref().map(Retention::of).unwrap_or_default();
        self.0.insert(key, retention, if settings.is_some() { LIFETIME } else { FAILURE_LIFETIME });
        retention
    }
}

fn describe(connection: &Connection, topic: &str) -> Option<ConfigResource> {
    let admin = control::client::<AdminClient<Context>>(connection, &[]).ok()?;
    let (resources, options) = ([ResourceSpecifier::Topic(topic)], AdminOptions::new().request_timeout(Some(TIMEOUT)));
    let describing = admin.describe_configs(&resources, &options);
    tokio::runtime::Handle::current().block_on(describing).ok()?.pop()?.ok()
}

impl Retention {
    fn of(settings: &ConfigResource) -> Self {
        let text = |name| settings.get(name)?.value.as_deref();
        let deletes = text("cleanup.policy").is_some_and(|policy| policy.contains("delete"));
        let limit = |name| text(name)?.parse::<u64>().ok().filter(|_| deletes);
        let time = limit("retention.ms").map(|millis| Duration::from_millis(millis.max(1)));
        Self { time, limits_size: limit("retention.bytes").is_some() }
    }
}
