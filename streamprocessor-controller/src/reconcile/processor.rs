//! One pass over a StreamProcessor.

use std::sync::Arc;

use shared::{
    Failure, Object, Pass,
    conditions::{Condition, Status},
    reconcile::{Outcome, Reconciler},
    watch::Mirror,
};

use super::{Workloads, change, claims, ready_streams};
use crate::{
    api::{PROCESSOR, ProcessorSpec, ProcessorStatus, StreamStatus},
    broker::{Remains, Standing, Topics},
    resources::{
        processor,
        topic::{self, Count},
    },
    settings::Settings,
    status::{self, AVAILABLE, CONFIGURATION_READY, STREAMS_READY},
};

pub(crate) struct ProcessorReconciler {
    pub(crate) settings: Arc<Settings>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) streams: Mirror,
    pub(crate) processors: Mirror,
    pub(crate) engines: Workloads,
}

struct Streams {
    inputs: Vec<StreamStatus>,
    state_retained: Option<Condition>,
}

struct InternalTopics {
    partitions: u16,
    changes: [Option<String>; 2],
}

impl Reconciler for ProcessorReconciler {
    type Spec = ProcessorSpec;
    type Status = ProcessorStatus;

    const CONDITIONS: &'static [&'static str] = &[STREAMS_READY, CONFIGURATION_READY, AVAILABLE];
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
        let mut partitions = Status::<ProcessorStatus>::of(processor).fields.partitions;
        let streams = self.resolve(pass, processor, &spec);
        let mut conditions = vec![Condition::of(STREAMS_READY, &streams)];
        let mut changes = Vec::new();
        let mut wanted = None;
        if let Ok(streams) = streams {
            let topics = self.keep_topics(pass, processor, partitions, &streams.inputs).await;
            conditions.push(Condition::of(CONFIGURATION_READY, &topics));
            conditions.extend(streams.state_retained);
            if let Ok(topics) = topics {
                partitions = Some(topics.partitions);
                changes.extend(topics.changes);
                wanted = Some(processor::deployment(processor, &spec, &self.settings));
            }
        }
        let engines = self.engines.run(pass, processor, wanted).await;
        conditions.extend(engines.available);
        Ok(Outcome {
            status: ProcessorStatus { partitions, scale: engines.scale },
            conditions,
            change: change("StreamProcessorReconciled", changes.into_iter().chain([engines.change])),
            provisional: engines.lags,
        })
    }

    async fn finalize(&self, pass: &Pass, processor: &Arc<Object>) -> Result<(), Failure> {
        // An engine that still ran would commit offsets again, and might have the broker make the topics anew.
        self.engines.stop(pass, processor).await?;
        let topics = topic::internal_names(processor).into_iter().rev();
        let topics = topics.map(|name| (name.clone(), self.standing(pass, processor, &name))).collect();
        let remains = Remains { topics, group: Some(processor::app_id(processor)) };
        self.topics.remove(pass, &PROCESSOR, processor, remains).await
    }
}

impl ProcessorReconciler {
    fn resolve(&self, pass: &Pass, processor: &Object, spec: &ProcessorSpec) -> Result<Streams, Failure> {
        let mut statuses = ready_streams(pass, &self.streams, processor, spec.streams())?;
        let state = spec.streams().zip(&statuses).find(|(name, _)| Some(*name) == spec.state_stream());
        // The Stream's own pass has to protect the state before an engine writes any.
        let retained = |(name, state): (&str, &StreamStatus)| {
            state.retains_state.map(|retains| status::state_retained(name, retains)).ok_or_else(Failure::pending)
        };
        let state_retained = state.map(retained).transpose()?;
        statuses.truncate(spec.inputs().count());
        Ok(Streams { inputs: statuses, state_retained })
    }

    async fn keep_topics(
        &self,
        pass: &Pass,
        processor: &Object,
        had: Option<u16>,
        inputs: &[StreamStatus],
    ) -> Result<InternalTopics, Failure> {
        let standing = |name| Standing { must_exist: had.is_some(), ..self.standing(pass, processor, name) };
        let [changelog, mut repartition] = topic::of_processor(processor, had, inputs, &self.settings);
        let first = self.topics.keep(pass, processor, &changelog, &standing(&changelog.name)).await?;
        repartition.partitions = Count::Exactly(first.found.partitions);
        let second = self.topics.keep(pass, processor, &repartition, &standing(&repartition.name)).await?;
        Ok(InternalTopics { partitions: first.found.partitions, changes: [first.change, second.change] })
    }

    fn standing(&self, pass: &Pass, processor: &Object, topic: &str) -> Standing {
        Standing {
            rivalry: claims::rivalry(processor, &claims::namesakes(pass, &self.processors, processor)),
            may_adopt: self.settings.may_adopt(&processor.key.namespace, topic),
            ..Standing::default()
        }
    }
}
