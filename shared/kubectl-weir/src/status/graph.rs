//! Joins objects into pipelines: each is a hop, and an edge goes where its events go.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;
use serde_json::Value;

use super::figures::Figures;
use crate::{
    json::Json,
    kinds::{Kind, Object},
};

const DEAD_LETTERS: Option<&str> = Some("dead letters");

#[derive(Default, Serialize)]
pub(super) struct Graph {
    pub(super) hops: Vec<Hop>,
    /// What could not be read, and why.
    pub(super) notes: BTreeSet<String>,
    #[serde(skip)]
    by_id: HashMap<String, usize>,
}

/// An object of ours, or something that one names: a sink, a topic or a subject.
#[derive(Default, Serialize)]
pub(super) struct Hop {
    pub(super) id: String,
    pub(super) kind: String,
    pub(super) namespace: String,
    pub(super) name: String,
    /// Absent for what is not ours to judge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ready: Option<bool>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) state: String,
    #[serde(flatten)]
    pub(super) figures: Figures,
    pub(super) problems: Vec<Problem>,
    pub(super) to: Vec<Edge>,
    #[serde(skip)]
    pub(super) object: Option<Object>,
}

#[derive(Serialize)]
pub(super) struct Edge {
    id: String,
    /// What goes there, unless it is the ordinary output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) role: Option<&'static str>,
    #[serde(skip)]
    pub(super) hop: usize,
}

#[derive(Serialize)]
pub(super) struct Problem {
    condition: String,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Graph {
    /// `unseen` are the kinds that the user may not list.
    pub(super) fn new(mut objects: Vec<Object>, unseen: &[Kind]) -> Self {
        // A mesh's components are hops of their own, so it has something to add only if it fails.
        let is_sound_mesh = |it: &Object| it.kind == Kind::Mesh && it.json.condition("Ready")["status"] == "True";
        objects.retain(|it| !it.kind.is_child(&it.json) && !is_sound_mesh(it));
        let mut graph = Self::default();
        let places =
            Vec::from_iter(objects.iter().map(|it| graph.hop(it.kind.name(), it.json.namespace(), it.json.name())));
        let mut addresses = Addresses::default();
        for (&place, object) in places.iter().zip(&objects) {
            match (object.kind, object.status()["topic"].filled(), object.status()["address"]["url"].filled()) {
                (Kind::Stream, Some(topic), _) => _ = addresses.topics.insert(topic, place),
                (Kind::Inbound, _, Some(url)) => addresses.inbounds.extend(service(url, "").map(|it| (it, place))),
                _ => {}
            }
        }
        for (&place, object) in places.iter().zip(&objects) {
            graph.link(place, object, &addresses);
        }
        let namespaces = BTreeSet::from_iter(objects.iter().map(|it| it.json.namespace().to_owned()));
        for (place, object) in places.into_iter().zip(objects) {
            graph.hops[place].judge(object);
        }
        for hop in graph.hops.iter_mut().filter(|hop| hop.object.is_none() && namespaces.contains(&hop.namespace)) {
            if Kind::ALL.iter().any(|kind| kind.name() == hop.kind && !unseen.contains(kind)) {
                (hop.ready, hop.state) = (Some(false), "NotFound".into());
            }
        }
        graph
    }

    /// Finds or adds a hop.
    fn hop(&mut self, kind: &str, namespace: &str, name: &str) -> usize {
        let id = format!("{namespace}/{kind}/{name}");
        *self.by_id.entry(id.clone()).or_insert_with(|| {
            self.hops.push(Hop {
                id,
                kind: kind.into(),
                namespace: namespace.into(),
                name: name.into(),
                ..Hop::default()
            });
            self.hops.len() - 1
        })
    }

    fn edge(&mut self, from: usize, to: usize, role: Option<&'static str>) {
        let id = self.hops[to].id.clone();
        if !self.hops[from].to.iter().any(|edge| (edge.hop, edge.role) == (to, role)) {
            self.hops[from].to.push(Edge { id, role, hop: to });
        }
    }

    /// Adds the edges into and out of `object`, which is the hop `at`.
    fn link(&mut self, at: usize, object: &Object, addresses: &Addresses) {
        let (spec, namespace) = (object.spec(), object.json.namespace());
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        let mut hop = |kind: &str, name: &str| self.hop(kind, namespace, name);
        let stream = Kind::Stream.name();
        match object.kind {
            Kind::Trigger => {
                let subject = spec["topic"].filled().or(spec["jetStream"]["consumer"].filled()).unwrap_or_default();
                inputs.push(match spec["jetStream"]["stream"].filled() {
                    Some(stream) => hop("JetStream", &format!("{stream}/{subject}")),
                    None => hop("Subject", subject),
                });
                let functions = object.status()["functions"].items().iter();
                outputs.extend(functions.map(|name| (hop("Function.kubeless.io", name.text()), None)));
            }
            Kind::Inbound => outputs.push((hop(stream, spec["streamName"].text()), None)),
            Kind::Processor => {
                inputs.extend(spec["input"].items().iter().map(|input| hop(stream, input["name"].text())));
                outputs.extend(spec["output"].items().iter().map(|output| (hop(stream, output["name"].text()), None)));
                outputs.extend(spec["state"]["name"].filled().map(|name| (hop(stream, name), Some("state"))));
                outputs.extend(spec["deadLetterStream"].filled().map(|name| (hop(stream, name), DEAD_LETTERS)));
            }
            Kind::KafkaSource | Kind::ConsumerGroup => {
                let stream_of = |topic: &str| addresses.topics.get(topic).copied();
                let topics = spec["topics"].items().iter().map(Json::text);
                inputs.extend(topics.map(|topic| stream_of(topic).unwrap_or_else(|| hop("Topic", topic))));
                outputs.extend(object.dead_letter_topic().and_then(stream_of).map(|it| (it, DEAD_LETTERS)));
            }
            Kind::Source | Kind::Function | Kind::Sink => {
                let input = &spec["input"];
                let maps = ["customSerdeSources", "customSchemaSources", "sourceSpecs"].map(|it| input[it].as_object());
                let topics = input["topics"].items().iter().map(Json::text).chain(input["topicPattern"].filled());
                let topics = topics.chain(maps.into_iter().flatten().flat_map(|map| map.keys().map(String::as_str)));
                let mut topic = |name: &str| hop("PulsarTopic", short_pulsar_name(name));
                inputs.extend(topics.map(&mut topic));
                outputs.extend(spec["output"]["topic"].filled().map(|name| (topic(name), None)));
                outputs.extend(spec["deadLetterTopic"].filled().map(|name| (topic(name), DEAD_LETTERS)));
            }
            Kind::ContainerSource | Kind::SinkBinding | Kind::Stream | Kind::Mesh => {}
        }
        let sinks =
            [(&spec["sink"], None), (&spec["subscriber"], None), (&spec["delivery"]["deadLetterSink"], DEAD_LETTERS)];
        for (sink, role) in sinks {
            outputs.extend(self.sink(sink, namespace, addresses).map(|hop| (hop, role)));
        }
        inputs.into_iter().for_each(|from| self.edge(from, at, None));
        outputs.into_iter().for_each(|(to, role)| self.edge(at, to, role));
    }

    fn sink(&mut self, sink: &Value, namespace: &str, addresses: &Addresses) -> Option<usize> {
        let reference = &sink["ref"];
        if let Some(name) = reference["name"].filled() {
            let group = reference["apiVersion"].text().split_once('/').map(|(group, _)| group);
            let (kind, group) = (reference["kind"].text(), group.or(reference["group"].filled()).unwrap_or_default());
            let is_ours = Kind::ALL.iter().any(|it| (it.name(), it.group()) == (kind, group));
            let kind = if is_ours || group.is_empty() { kind.to_owned() } else { format!("{kind}.{group}") };
            return Some(self.hop(&kind, reference["namespace"].filled().unwrap_or(namespace), name));
        }
        let uri = sink["uri"].filled()?;
        let inbound = service(uri, namespace).and_then(|service| addresses.inbounds.get(&service).copied());
        // The rest of an address may hold a password or a token.
        let host = url::Url::parse(uri).ok().and_then(|url| {
            Some(url[url::Position::BeforeHost..url::Position::AfterPort].to_owned()).filter(|it| !it.is_empty())
        });
        Some(inbound.unwrap_or_else(|| self.hop("Host", namespace, host.as_deref().unwrap_or("?"))))
    }
}

/// The hops that others name by something else than their name.
#[derive(Default)]
struct Addresses<'a> {
    /// Streams, by topic.
    topics: HashMap<&'a str, usize>,
    /// Inbounds, by their Service's name and namespace.
    inbounds: HashMap<(String, String), usize>,
}

/// The name and namespace of the Service that a URL in `namespace` may lead to.
fn service(url: &str, namespace: &str) -> Option<(String, String)> {
    let url = url::Url::parse(url).ok()?;
    let mut labels = url.host_str()?.split('.');
    let found = (labels.next()?.to_owned(), labels.next().unwrap_or(namespace).to_owned());
    labels.next().is_none_or(|label| label == "svc").then_some(found)
}

fn short_pulsar_name(topic: &str) -> &str {
    let topic = topic.strip_prefix("persistent://").unwrap_or(topic);
    topic.strip_prefix("public/default/").unwrap_or(topic)
}

impl Hop {
    /// Takes the state and the problems from the object's conditions.
    fn judge(&mut self, object: Object) {
        let json = &object.json;
        let ready = json.condition("Ready");
        let (is_ready, reason) = (ready["status"] == "True" && json.is_current(), ready["reason"].filled());
        let state = match reason {
            _ if json["metadata"]["deletionTimestamp"].is_string() => "Deleting",
            _ if ready.is_null() => "NoStatus",
            _ if !json.is_current() => "Reconciling",
            Some(reason) => reason,
            None if is_ready => "Ready",
            None => "NotReady",
        };
        (self.ready, self.state) = (Some(is_ready), state.to_owned());
        let mut conditions = json.conditions();
        conditions.sort_by_key(|(type_, _)| *type_ != "Ready");
        for (type_, condition) in conditions {
            let is_shown = condition["status"] == "False"
                || (condition["status"] == "Unknown" && ["Ready", "Replayed", "Redriven"].contains(&type_));
            let message = condition["message"].text();
            if is_shown && !message.is_empty() && self.problems.iter().all(|known| known.message != message) {
                let reason = condition["reason"].text().to_owned();
                self.problems.push(Problem { condition: type_.to_owned(), reason, message: message.to_owned() });
            }
        }
        self.object = Some(object);
    }

    /// `Kind/name`, with the namespace unless that is `home`.
    pub(super) fn title(&self, home: Option<&str>) -> String {
        let Self { kind, namespace, name, .. } = self;
        if home == Some(namespace) { format!("{kind}/{name}") } else { format!("{kind}/{name} ({namespace})") }
    }
}

#[cfg(test)]
pub(super) mod testing {
    use serde_json::json;

    use super::*;

    /// A ready object in the namespace `ns`. `status` is merged over its status.
    pub(in crate::status) fn object(kind: Kind, name: &str, spec: Value, status: Value) -> Object {
        let mut json = json!({
            "metadata": {"name": name, "namespace": "ns"},
            "spec": spec,
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        for (field, value) in status.as_object().into_iter().flatten() {
            json["status"][field] = value.clone();
        }
        Object { kind, json }
    }
}
