//! Reads ownership marks: the topic setting that identifies the Stream or StreamProcessor that owns a topic.

use std::collections::BTreeMap;

use kafka::{
    Connection, Context,
    control::{self, TIMEOUT},
    mark,
    rdkafka::{
        admin::{AdminClient, AdminOptions, OwnedResourceSpecifier, ResourceSpecifier},
        consumer::BaseConsumer,
    },
};

use super::task::Error;

/// The marks of those `topics` that have one. It blocks, and fails if Kafka does not describe a topic in
/// `must_describe`.
pub(super) fn read(
    connection: &Connection,
    topics: &[String],
    must_describe: &[String],
) -> Result<BTreeMap<String, String>, Error> {
    let admin = control::client::<AdminClient<Context>>(connection, &[]).map_err(Error::Other)?;
    let resources = Vec::from_iter(topics.iter().map(|topic| ResourceSpecifier::Topic(topic)));
    let describing = admin.describe_configs(&resources, &AdminOptions::new().request_timeout(Some(TIMEOUT)));
    let described = tokio::runtime::Handle::current().block_on(describing).map_err(|error| {
        // An admin client does not say why it got no answer.
        let asked = control::client::<BaseConsumer<Context>>(connection, &[])
            .and_then(|consumer| control::metadata(&consumer, &topics[0]));
        Error::Other(asked.err().unwrap_or_else(|| error.to_string()))
    })?;
    let mut settings = BTreeMap::new();
    for resource in described.into_iter().flatten().filter(|resource| !resource.entries.is_empty()) {
        if let OwnedResourceSpecifier::Topic(topic) = &resource.specifier {
            settings.insert(topic.clone(), resource.get(mark::SETTING).and_then(|entry| entry.value.clone()));
        }
    }
    // rdkafka gives a topic that is missing, and one that we may not describe, as one without settings.
    if let Some(topic) = must_describe.iter().find(|topic| !settings.contains_key(*topic)) {
        return Err(Error::Other(format!(
            "topic {topic} does not exist yet, or the login lacks DescribeConfigs on it"
        )));
    }
    Ok(settings.into_iter().filter_map(|(topic, value)| Some((topic, value.filter(|it| mark::is_mark(it))?))).collect())
}
