//! The Stream reconciler.

use std::sync::Arc;

use kafka::is_topic_name;
use shared::{
    Failure, Object, Pass,
    api::conditions::{Condition, READY, Status},
    cache::Store,
    reconcile::{Outcome, Reconciler},
};

use super::{MigrationNotes, claims, migration};
use crate::{
    api::{STREAM, StreamSpec, StreamStatus},
    broker::{CANNOT_CONNECT, CLAIMED, Cleanup, EnsuredTopic, OTHER_TOPIC, RecordedTopic, TopicClaim, Topics},
    resources::{
        names,
        topic::{self, Topic},
    },
    settings::Settings,
    status::{self, CONFIGURATION_READY, TOPIC_READY},
};

pub(crate) struct StreamReconciler {
    pub(crate) settings: Arc<Settings>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) streams: Store,
    pub(crate) processors: Store,
    pub(crate) inbounds: Store,
    pub(crate) migration_notes: MigrationNotes,
}

impl Reconciler for StreamReconciler {
    type Spec = StreamSpec;
    type Status = StreamStatus;

    const CONDITIONS: &'static [&'static str] = &[CONFIGURATION_READY, TOPIC_READY];
    const FINALIZER: Option<&'static str> = Some("streams.streaming.knative.dev");

    fn needs_finalizer(&self, stream: &Object) -> bool {
        stream.parse::<StreamSpec>("spec").is_ok_and(|spec| spec.deletes_topic())
    }

    async fn reconcile(
        &self,
        pass: &Pass,
        stream: &Arc<Object>,
        spec: StreamSpec,
    ) -> Result<Outcome<StreamStatus>, Failure> {
        spec.validate()?;
        let previous = Status::<StreamStatus>::of(stream);
        let is_migrating = previous.met(READY).is_some() && previous.fields.max_message_bytes.is_none();
        self.migration_notes.note(pass, stream, is_migrating, || migration::of_stream(&spec));
        let mut outcome = self.ensure_topic(pass, stream, &spec, previous.fields).await?;
        outcome.conditions.extend(self.topics.gaps(stream).into_iter().chain(status::ignored_annotations(stream, &[])));
        Ok(outcome)
    }

    async fn finalize(&self, pass: &Pass, stream: &Arc<Object>) -> Result<(), Failure> {
        let name = names::topic(stream, &self.settings);
        if !is_topic_name(&name) || self.settings.check_topic(&stream.key.namespace, &name).is_err() {
            return Ok(());
        }
        let claim = self.topic_claim(pass, stream, &name);
        let cleanup = Cleanup { topics: vec![(name, claim)], group: None };
        self.topics.remove(pass, &STREAM, stream, cleanup).await
    }
}

impl StreamReconciler {
    async fn ensure_topic(
        &self,
        pass: &Pass,
        stream: &Object,
        spec: &StreamSpec,
        mut previous: StreamStatus,
    ) -> Result<Outcome<StreamStatus>, Failure> {
        let holds_state = claims::holds_state(pass, &self.processors, stream);
        let name = match self.topic_name(pass, stream, spec).await {
            Ok(name) => name,
            Err(failure) => return Ok(Outcome::new(previous, conditions_of(&failure))),
        };
        let topic = topic::of_stream(stream, name, spec, &previous, holds_state, &self.settings)?;
        if claims::has_foreign_users(pass, &self.streams, [&self.processors, &self.inbounds], stream, &topic.name) {
            let message = format!(
                "another Stream has had topic {}, and pods of another namespace still use it: {OTHER_TOPIC}",
                topic.name
            );
            return Ok(failed(&Failure::stalled(CLAIMED, message), &topic, previous));
        }
        let claim = TopicClaim {
            pinned_by: claims::pinned_by(pass, &self.processors, stream),
            ..self.topic_claim(pass, stream, &topic.name)
        };

        let EnsuredTopic { found, change: done } = match self.topics.ensure(pass, stream, &topic, &claim).await {
            Ok(ensured) => ensured,
            Err(failure) => {
                if let Some(RecordedTopic { id, partitions, owned }) = self.topics.without_marker(stream, &topic) {
                    (previous.topic, previous.topic_id) = (Some(topic.name.clone()), id);
                    (previous.partitions, previous.owned) = (Some(partitions), Some(owned));
                }
                return Ok(failed(&failure, &topic, previous));
            }
        };
        let owned = found.has_mark(&topic.mark);
        let mut conditions =
            vec![Condition::met(CONFIGURATION_READY), Condition::of(TOPIC_READY, &found.health.available(&topic.name))];
        conditions.extend(status::replicated([(topic.name.as_str(), &found.health)]));
        let status = StreamStatus {
            topic: Some(topic.name),
            topic_id: found.id.clone(),
            partitions: Some(found.partitions),
            replication_factor: Some(found.replication),
            max_message_bytes: found.max_message_bytes(),
            owned: Some(owned),
            managed_settings: topic.required.into_keys().filter(|_| owned).collect(),
            retains_state: holds_state.then(|| !found.expires()),
        };
        Ok(Outcome::new(status, conditions).with_changes("StreamReconciled", done))
    }

    async fn topic_name(&self, pass: &Pass, stream: &Object, spec: &StreamSpec) -> Result<String, Failure> {
        let (name, own_name) = (names::topic(stream, &self.settings), &stream.key.name);
        if spec.topic.as_ref().is_some_and(|wanted| *wanted != name) {
            let problem = format!("the Stream has topic {name}, which cannot change: use a new Stream");
            return Err(Failure::invalid("spec.topic", problem));
        }
        // A Stream that predates the admin's prefix gets its unprefixed topic back when it is deleted and applied
        // again.
        if spec.topic.is_none() && !names::has_topic(stream) && name != *own_name && is_topic_name(own_name) {
            let unprefixed = self.topics.lookup(pass, own_name).await?;
            let (mark, may_adopt) =
                (topic::mark(&STREAM, stream), self.settings.may_adopt(&stream.key.namespace, own_name));
            if unprefixed.is_some_and(|found| found.mark().map_or(may_adopt, |found| found == mark)) {
                return Ok(own_name.clone());
            }
        }
        Ok(name)
    }

    fn topic_claim(&self, pass: &Pass, stream: &Object, topic: &str) -> TopicClaim {
        let competitors = claims::competing_streams(pass, &self.streams, stream, topic, &self.settings);
        let StreamStatus { topic_id: id, partitions, owned, .. } = Status::of(stream).fields;
        TopicClaim {
            recorded: partitions.map(|partitions| RecordedTopic { id, partitions, owned: owned == Some(true) }),
            order: claims::claim_order(stream, &competitors),
            may_adopt: self.settings.may_adopt(&stream.key.namespace, topic),
            ..TopicClaim::default()
        }
    }
}

fn conditions_of(failure: &Failure) -> Vec<Condition> {
    match failure.reason {
        CANNOT_CONNECT => vec![Condition::failed(CONFIGURATION_READY, failure)],
        _ => vec![Condition::met(CONFIGURATION_READY), Condition::failed(TOPIC_READY, failure)],
    }
}

fn failed(failure: &Failure, topic: &Topic, mut previous: StreamStatus) -> Outcome<StreamStatus> {
    // The settings may have been written before a later step failed.
    if previous.owned == Some(true) {
        previous.managed_settings = topic.required.keys().chain(&topic.released).cloned().collect();
    }
    // A Stream that has lost the topic to another no longer counts as having it.
    let status = if failure.reason == CLAIMED { StreamStatus::default() } else { previous };
    Outcome::new(status, conditions_of(failure))
}
