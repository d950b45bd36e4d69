//! What `render` and `plan` have to say about Kafka, which they never connect to.

use shared::{Key, Kind, Process, preview::Preview};

use crate::{
    api::{Group, Strings, UNDELIVERABLE},
    broker::{Request, Task},
};

/// Knative's ConfigMaps that nothing here reads, each with what takes its place.
const UNSERVED: [(&str, &str); 4] = [
    ("config-kafka-source-data-plane", CLIENT_SETTINGS),
    ("config-kafka-broker-data-plane", CLIENT_SETTINGS),
    ("config-kafka-channel-data-plane", CLIENT_SETTINGS),
    ("config-kafka-source-defaults", "use the annotations autoscaling.eventing.knative.dev/*"),
];
const CLIENT_SETTINGS: &str = "set what you changed there in the annotation weir.dev/client-properties";

pub(crate) async fn start(process: &Process, preview: &Preview) -> anyhow::Result<()> {
    preview.tolerate(&["AuthSecret"]);
    for (name, remedy) in UNSERVED {
        let Some(map) = process.cluster().get(&Kind::CONFIG_MAP, &Key::new(process.namespace(), name)).await? else {
            continue;
        };
        let settings = settings(&map.parse("data")?);
        if !settings.is_empty() {
            preview.note(&map, format!("these settings have no effect: {}; {remedy}", settings.join(", ")));
        }
    }
    Ok(())
}

/// The names of a ConfigMap's settings: its keys, and those in its files of consumer properties.
fn settings(data: &Strings) -> Vec<String> {
    let mut names = Vec::new();
    for (key, text) in data.iter().filter(|(key, _)| !key.starts_with('_')) {
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        match key.ends_with("consumer.properties") {
            true => names.extend(lines.filter_map(|line| Some(line.split_once('=')?.0.trim().to_owned()))),
            false => names.push(key.clone()),
        }
    }
    names
}

/// The note for a group whose records Knative would drop.
pub(crate) fn held(group: &Group<'_>) -> Option<String> {
    let subject = group.subject();
    let is_default =
        group.consumer().dead_letter_sink().is_none() && !group.object.annotations.contains_key(UNDELIVERABLE);
    is_default.then(|| {
        format!(
            "a record that the sink of {} {} does not accept holds its partition, where Knative drops it: to let it go, \
             set a dead-letter sink or the annotation {UNDELIVERABLE}=drop",
            subject.kind, subject.name
        )
    })
}

/// What `request` would change.
pub(crate) fn action(request: &Request) -> Option<String> {
    let id = &request.group_id;
    match &request.task {
        Task::SkipToEnd(topics) => {
            Some(format!("start Kafka group {id} at the end of {}, unless it has offsets there", topics.join(", ")))
        }
        Task::ResolveTarget(..) | Task::Save(_) | Task::Restore(_) | Task::ReadMarks { .. } => None,
        Task::PreserveOffsets { copy_to, .. } => {
            copy_to.as_ref().map(|other| format!("copy the offsets of Kafka group {id} to {other}"))
        }
        Task::Commit(_) => Some(format!("move the offsets of Kafka group {id} for a replay")),
        Task::DeleteGroup => Some(format!("delete Kafka group {id}, with its offsets")),
    }
}
