//! The StreamProcessor reconciler.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use shared::{
    Failure, Object, Pass, Process,
    api::conditions::{Condition, ConditionStatus, Status},
    backlog::Subject,
    cache::Store,
    reconcile::{Outcome, Reconciler},
};

use super::{EnginePods, MigrationNotes, Reports, Scaling, StateTokens, Workloads, migration, ready_streams, replay};
use crate::{
    api::{PROCESSOR, ProcessorSpec, ProcessorStatus, StreamStatus, annotations::Requests},
    broker::{CANNOT_CONNECT, Cleanup, Topics},
    engine::report::KEYS_FLOWING,
    resources::{
        names,
        processor::{self, ProcessorNames},
        topic,
    },
    settings::Settings,
    status::{self, AVAILABLE, CONFIGURATION_READY, Engines, STREAMS_READY, requests},
    wiring::dead_letter_topic,
};

/// The reason of an Event about a change.
pub(super) const RECONCILED: &str = "StreamProcessorReconciled";

pub(crate) struct ProcessorReconciler {
    pub(crate) process: Process,
    pub(crate) settings: Arc<Settings>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) streams: Store,
    pub(crate) processors: Store,
    pub(crate) engines: Workloads,
    pub(crate) pods: EnginePods,
    /// `None` in a preview, which connects to no pod.
    pub(crate) reports: Option<Arc<Reports>>,
    pub(crate) state_tokens: StateTokens,
    pub(crate) scaling: Scaling,
    pub(crate) migration_notes: MigrationNotes,
}

struct Streams {
    inputs: Vec<StreamStatus>,
    /// The topic of each Stream, by the Stream's name.
    topics: BTreeMap<String, String>,
    state_retained: Option<Condition>,
}

/// What a Deployment is built from, once the Streams and the internal topics are ready.
struct Prepared {
    inputs: Vec<StreamStatus>,
    names: ProcessorNames,
    changes: Vec<String>,
}

impl Reconciler for ProcessorReconciler {
    type Spec = ProcessorSpec;
    type Status = ProcessorStatus;

    const CONDITIONS: &'static [&'static str] = &[STREAMS_READY, CONFIGURATION_READY, AVAILABLE, KEYS_FLOWING];
    const FINALIZER: Option<&'static str> = Some("streamprocessors.streaming.knative.dev");

    fn needs_finalizer(&self, processor: &Object) -> bool {
        processor.parse::<ProcessorSpec>("spec").is_ok_and(|spec| spec.deletes_state())
    }

    async fn reconcile(
        &self,
        pass: &Pass,
        processor: &Arc<Object>,
        spec: ProcessorSpec,
    ) -> Result<Outcome<ProcessorStatus>, Failure> {
        self.scaling.backlogs.register(Subject::new(&PROCESSOR, &processor.key), (&self.processors, processor));
        let requests = Requests::of(processor);
        let logins = [spec.kafka_secret_name.as_deref().unwrap_or_default(), &self.settings.workload_secret];
        if let Err(invalid) = spec.validate().and_then(|()| spec.validate_isolation(&logins)) {
            self.engines.pause(pass, processor, requests.is_paused(), spec.replicas).await?;
            Box::pin(self.repair_topics(pass, processor)).await;
            return Err(invalid);
        }
        let previous = Status::<ProcessorStatus>::of(processor);
        let (mut fields, mut conditions) = (previous.fields.clone(), Vec::new());
        let is_migrating = fields.dead_letter_topic.is_none() && self.engines.cached(pass, processor).is_some();
        let notes = || migration::of_processor(&spec, &dead_letter_topic(&names::bare_group(processor)));
        self.migration_notes.note(pass, processor, is_migrating, notes);

        let prepared = self.prepare(pass, processor, &spec, &mut fields, &mut conditions).await;
        let replicas = if requests.is_paused() { 0 } else { spec.replicas.unwrap_or(1) };
        let pods = self.pods.of(pass, processor);
        let reports = self.reports.as_ref().map(|reports| reports.of(pass, &pods)).unwrap_or_default();
        let engines = Engines { reports, is_stopped: replicas == 0 };
        let inputs = prepared.as_ref().map(|prepared| &prepared.inputs[..]);
        let admission = self.admit_replay(pass, processor, &spec, &requests, inputs, &fields).await;
        let admission = replay::withdraw_if_refused(&engines, &mut fields).and(admission);
        let replayed = requests::replayed(admission, &engines, &mut fields);
        let redriven = requests::redriven(&requests.redrive, &engines, &previous, &mut fields);

        let mut wanted = None;
        if let Some(Prepared { names, .. }) = &prepared {
            conditions.extend(self.state_tokens.ensure(pass, processor, &spec, &engines, &mut fields).await);
            wanted =
                Some(processor::deployment(processor, &spec, names, replicas, fields.replay.as_ref(), &self.settings));
        } else {
            self.engines.pause(pass, processor, requests.is_paused(), spec.replicas).await?;
            if conditions.iter().all(|condition| condition.reason != CANNOT_CONNECT) {
                Box::pin(self.repair_topics(pass, processor)).await;
            }
        }
        let deployment = self.engines.run(pass, processor, wanted).await;
        let sent =
            self.pods.send(&pods, self.engines.cached(pass, processor).as_deref(), &requests, &fields.redrives).await;

        let was_available = previous.condition(AVAILABLE).filter(|_| previous.is_current(processor));
        let available = deployment.available.map(|it| engines.availability(it, was_available));
        let is_pending = available.as_ref().is_some_and(|it| it.status == ConditionStatus::Unknown);
        conditions.extend(available);
        conditions.extend(status::reported(engines.reports, &previous.conditions, Timestamp::now()));
        conditions
            .extend(self.topics.gaps(processor).into_iter().chain(requests::honoured(processor, &requests, sent)));
        for progress in [replayed, redriven].into_iter().flatten() {
            if let Some((reason, message)) = &progress.event {
                self.process.events().normal(&PROCESSOR, processor, reason, message);
            }
            conditions.push(progress.condition);
        }
        if requests.is_paused() {
            requests::show_pause(&mut conditions, Self::CONDITIONS);
        }
        fields.scale = deployment.scale;
        if let Some(Prepared { inputs, .. }) = &prepared {
            self.watch_backlog(pass, processor, &spec, inputs, &requests, &fields).await;
        }
        conditions
            .extend(Box::pin(self.autoscale(pass, processor, &spec, fields.partitions, &previous.conditions)).await);
        // Only status remembers these, so its write must not be deferred.
        let before = &previous.fields;
        let has_news = (&fields.replay, &fields.replays, &fields.redrives, &fields.topic_ids)
            != (&before.replay, &before.replays, &before.redrives, &before.topic_ids);
        let changes = prepared.into_iter().flat_map(|prepared| prepared.changes).chain(deployment.change);
        let outcome = Outcome::new(fields, conditions);
        Ok(Outcome { provisional: is_pending && !has_news, ..outcome.with_changes(RECONCILED, changes) })
    }

    async fn finalize(&self, pass: &Pass, processor: &Arc<Object>) -> Result<(), Failure> {
        // An engine that still ran would commit offsets again, and might have the broker make the topics anew.
        self.engines.stop(pass, processor).await?;
        // Without a recorded group it has never run, so it must not delete the state of an older processor of the same
        // name.
        let group = names::recorded_group(processor).unwrap_or_else(|| names::namespaced_group(processor));
        let topics = topic::internal_names(&group).into_iter().rev();
        let topics = topics.map(|name| (name.clone(), self.topic_claim(pass, processor, &group, &name))).collect();
        let cleanup = Cleanup { topics, group: Some(group) };
        self.topics.remove(pass, &PROCESSOR, processor, cleanup).await
    }
}

impl ProcessorReconciler {
    /// Resolves the Streams and ensures the internal topics. What it finds goes into `fields` and `conditions`.
    async fn prepare(
        &self,
        pass: &Pass,
        processor: &Object,
        spec: &ProcessorSpec,
        fields: &mut ProcessorStatus,
        conditions: &mut Vec<Condition>,
    ) -> Option<Prepared> {
        let streams = self.resolve(pass, processor, spec);
        conditions.push(Condition::of(STREAMS_READY, &streams));
        let Streams { inputs, topics, state_retained } = streams.ok()?;
        conditions.extend(state_retained);
        let internal = self.ensure_topics(pass, processor, spec, &inputs, fields).await;
        let internal = internal.map_err(|it| conditions.push(Condition::failed(CONFIGURATION_READY, &it))).ok()?;
        conditions.extend(internal.conditions);
        let names = ProcessorNames { group: internal.group, topics };
        fields.dead_letter_topic = Some(processor::dead_letter_topic(spec, &names));
        fields.consumer_group = Some(names.group.clone());
        Some(Prepared { inputs, names, changes: internal.changes })
    }

    fn resolve(&self, pass: &Pass, processor: &Object, spec: &ProcessorSpec) -> Result<Streams, Failure> {
        let mut statuses = ready_streams(pass, &self.streams, processor, spec.streams())?;
        let state = spec.streams().zip(&statuses).find(|(name, _)| Some(*name) == spec.state_stream());
        // The Stream's own pass has to protect the state before an engine writes any.
        let retained = |(name, state): (&str, &StreamStatus)| {
            let waiting = || Failure::waiting(format!("Stream {name} to protect the state"));
            state.retains_state.map(|retains| status::state_retained(name, retains)).ok_or_else(waiting)
        };
        let state_retained = state.map(retained).transpose()?;
        let topics = spec.streams().zip(&statuses).filter_map(|(name, it)| Some((name.to_owned(), it.topic.clone()?)));
        let topics = topics.collect();
        statuses.truncate(spec.inputs().count());
        Ok(Streams { inputs: statuses, topics, state_retained })
    }
}
