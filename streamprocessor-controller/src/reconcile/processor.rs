//! The StreamProcessor reconciler.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use shared::{
    Failure, Object, Pass,
    api::conditions::{Condition, Status},
    cache::Store,
    reconcile::{Outcome, Reconciler},
};

use super::{MigrationNotes, Reports, Workloads, claims, migration, ready_streams};
use crate::{
    api::{PROCESSOR, ProcessorSpec, ProcessorStatus, StreamStatus},
    broker::{ClaimOrder, Cleanup, EnsuredTopic, RecordedTopic, TopicClaim, Topics},
    engine::report::KEYS_FLOWING,
    resources::{
        names,
        processor::{self, ProcessorNames},
        topic::{self, Count, Topic},
    },
    settings::Settings,
    status::{self, AVAILABLE, CONFIGURATION_READY, STREAMS_READY},
    wiring::dead_letter_topic,
};

pub(crate) struct ProcessorReconciler {
    pub(crate) settings: Arc<Settings>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) streams: Store,
    pub(crate) processors: Store,
    pub(crate) engines: Workloads,
    /// `None` in a preview, which connects to no pod.
    pub(crate) reports: Option<Arc<Reports>>,
    pub(crate) migration_notes: MigrationNotes,
}

struct Streams {
    inputs: Vec<StreamStatus>,
    /// The topic of each Stream, by the Stream's name.
    topics: BTreeMap<String, String>,
    state_retained: Option<Condition>,
}

struct InternalTopics {
    group: String,
    partitions: u16,
    /// Each topic, with its name.
    ensured: Vec<(String, EnsuredTopic)>,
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
        spec.validate()?;
        spec.validate_isolation(&[
            spec.kafka_secret_name.as_deref().unwrap_or_default(),
            &self.settings.workload_secret,
        ])?;
        let Status { conditions: previous, mut fields, .. } = Status::<ProcessorStatus>::of(processor);
        let is_migrating = fields.dead_letter_topic.is_none() && self.engines.cached(pass, processor).is_some();
        let notes = || migration::of_processor(&spec, &dead_letter_topic(&names::bare_group(processor)));
        self.migration_notes.note(pass, processor, is_migrating, notes);
        let streams = self.resolve(pass, processor, &spec);
        let mut conditions = vec![Condition::of(STREAMS_READY, &streams)];
        let mut changes = Vec::new();
        let mut wanted = None;
        if let Ok(streams) = streams {
            conditions.extend(streams.state_retained);
            match self.ensure_topics(pass, processor, &spec, &fields, &streams.inputs).await {
                Err(failure) => conditions.push(Condition::failed(CONFIGURATION_READY, &failure)),
                Ok(InternalTopics { group, partitions, ensured }) => {
                    let healths = || ensured.iter().map(|(name, ensured)| (name.as_str(), &ensured.found.health));
                    let available = healths().try_for_each(|(name, health)| health.available(name));
                    conditions.push(Condition::of(CONFIGURATION_READY, &available));
                    conditions.extend(status::replicated(healths()));
                    changes.extend(ensured.into_iter().filter_map(|(_, ensured)| ensured.change));
                    fields.partitions = Some(partitions);
                    let names = ProcessorNames { group, topics: streams.topics };
                    fields.dead_letter_topic = Some(processor::dead_letter_topic(&spec, &names));
                    wanted = Some(processor::deployment(processor, &spec, &names, &self.settings));
                    fields.consumer_group = Some(names.group);
                }
            }
        }
        let engines = self.engines.run(pass, processor, wanted).await;
        conditions.extend(engines.available);
        let report_state = self.reports.as_ref().map(|reports| reports.of(pass, processor)).unwrap_or_default();
        conditions.extend(status::reported(report_state, &previous, Timestamp::now()));
        conditions.extend(self.topics.gaps(processor).into_iter().chain(status::ignored_annotations(processor)));
        changes.extend(engines.change);
        let outcome = Outcome::new(ProcessorStatus { scale: engines.scale, ..fields }, conditions);
        Ok(Outcome { provisional: engines.is_pending, ..outcome.with_changes("StreamProcessorReconciled", changes) })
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

    /// The processor's consumer group. A new one includes the namespace. One that has run under its bare name keeps
    /// that, and so its state.
    async fn group(&self, pass: &Pass, processor: &Object) -> Result<String, Failure> {
        if let Some(group) = names::recorded_group(processor) {
            return Ok(group);
        }
        let (bare, namespaced) = (names::bare_group(processor), names::namespaced_group(processor));
        let running = self.engines.cached(pass, processor).and_then(|deployment| processor::group_of(&deployment));
        if running.as_ref() == Some(&namespaced) {
            return Ok(namespaced);
        }
        let mark = topic::mark(&PROCESSOR, processor);
        // Check the dead-letter topic too: it survives a restart without state, which keeps the offsets.
        let [changelog, _, dead_letters] = topic::internal_names(&bare);
        for name in [changelog, dead_letters] {
            let Some(found) = self.topics.lookup(pass, &name).await? else { continue };
            let claim = self.topic_claim(pass, processor, &bare, &name);
            match found.mark() {
                Some(found) => return Ok(if found == mark { bare } else { namespaced }),
                None if claim.may_adopt && claim.order == ClaimOrder::None => return Ok(bare),
                None => {}
            }
        }
        Ok(if running.as_ref() == Some(&bare) { bare } else { namespaced })
    }

    async fn ensure_topics(
        &self,
        pass: &Pass,
        processor: &Object,
        spec: &ProcessorSpec,
        previous: &ProcessorStatus,
        inputs: &[StreamStatus],
    ) -> Result<InternalTopics, Failure> {
        let group = self.group(pass, processor).await?;
        let ensure = async |topic: Topic, had: Option<u16>, holds_state: bool| {
            let recorded = had.map(|partitions| RecordedTopic { partitions, owned: true });
            let claim = TopicClaim {
                must_exist: holds_state && had.is_some(),
                recorded,
                ..self.topic_claim(pass, processor, &group, &topic.name)
            };
            let ensured = self.topics.ensure(pass, processor, &topic, &claim).await?;
            Ok::<_, Failure>((topic.name, ensured))
        };
        let had = previous.partitions;
        let [changelog, repartition, dead_letters] =
            topic::of_processor(processor, &group, had, inputs, &self.settings);
        let changelog = ensure(changelog, had, true).await?;
        let partitions = changelog.1.found.partitions;
        let repartition = ensure(Topic { partitions: Count::Exactly(partitions), ..repartition }, had, true).await?;
        let mut ensured = vec![changelog, repartition];
        if spec.dead_letter_stream.is_none() {
            let had = previous.dead_letter_topic.as_ref() == Some(&dead_letters.name);
            let had = had.then(|| dead_letters.partitions.value());
            ensured.push(ensure(dead_letters, had, false).await?);
        }
        Ok(InternalTopics { group, partitions, ensured })
    }

    fn topic_claim(&self, pass: &Pass, processor: &Object, group: &str, topic: &str) -> TopicClaim {
        TopicClaim {
            order: claims::claim_order(
                processor,
                &claims::competing_processors(pass, &self.processors, processor, group),
            ),
            may_adopt: self.settings.may_adopt(&processor.key.namespace, topic),
            ..TopicClaim::default()
        }
    }
}
