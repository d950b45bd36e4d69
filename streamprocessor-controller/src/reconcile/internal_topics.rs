//! The consumer group and the internal topics of a StreamProcessor, and the growth of its tasks.

use shared::{
    Failure, Object, Pass,
    api::conditions::{Condition, Status},
    reconcile::guard,
};

use super::{ProcessorReconciler, claims, processor::RECONCILED};
use crate::{
    api::{PROCESSOR, ProcessorSpec, ProcessorStatus, StreamStatus},
    broker::{ClaimOrder, EnsuredTopic, RecordedTopic, TopicClaim},
    resources::{
        is_of_format_1, names, processor,
        topic::{self, Count, Topic},
    },
    status::{self, CONFIGURATION_READY},
};

/// Internal topics that the engines can use.
pub(super) struct InternalTopics {
    pub(super) group: String,
    pub(super) conditions: Vec<Condition>,
    pub(super) changes: Vec<String>,
}

impl ProcessorReconciler {
    /// Ensures the topics, and records their partitions in `status`. Growth that is refused shows in the conditions and
    /// is no error, as the engines work on with the tasks that they have.
    pub(super) async fn ensure_topics(
        &self,
        pass: &Pass,
        processor: &Object,
        spec: &ProcessorSpec,
        inputs: &[StreamStatus],
        status: &mut ProcessorStatus,
    ) -> Result<InternalTopics, Failure> {
        let group = self.group(pass, processor).await?;
        let (mut changes, ids) = (Vec::new(), &mut status.topic_ids);
        let mut ensure = async |topic: &Topic, partitions: Count, had: Option<u16>, holds_state: bool| {
            let claim = TopicClaim {
                must_exist: holds_state && had.is_some(),
                recorded: had.map(|partitions| RecordedTopic {
                    id: ids.get(&topic.name).cloned(),
                    partitions,
                    owned: true,
                }),
                ..self.topic_claim(pass, processor, &group, &topic.name)
            };
            let topic = Topic { partitions, ..topic.clone() };
            let ensured = self.topics.ensure(pass, processor, &topic, &claim).await;
            let id = ensured
                .as_ref()
                .map_or_else(|_| self.topics.without_marker(processor, &topic)?.id, |it| it.found.id.clone());
            ids.extend(id.map(|id| (topic.name, id)));
            let EnsuredTopic { found, change } = ensured?;
            changes.extend(change);
            Ok::<_, Failure>(found)
        };
        let (had, widest) = (status.partitions, topic::most_partitions(inputs));
        let first = spec.tasks.or(widest).unwrap_or(self.settings.partitions);
        let count = had.map_or(Count::Initially(first), Count::MultipleOf);
        let [changelog, repartition, dead_letters] =
            topic::of_processor(processor, &group, count, inputs, &self.settings);

        // The changelog has the count and the repartition topic follows it, so any pass completes a growth that was
        // interrupted between the two, whatever status and the spec say by then.
        let mut leading = ensure(&changelog, count, had, true).await?;
        let mut following = ensure(&repartition, Count::Exactly(leading.partitions), had, true).await?;
        let mut growth = topic::tasks(leading.partitions, spec.tasks, status.input_partitions, widest);
        // An older engine would look for keys in the new tasks, which do not have their state yet.
        if growth.as_ref().is_ok_and(|tasks| *tasks != leading.partitions)
            && self.pods.of(pass, processor).iter().any(|pod| is_of_format_1(pod))
        {
            growth =
                Err(Failure::stalled("GrowthPending", "tasks are added once the pods of the earlier release are gone"));
        }
        if let Some(tasks) = growth.as_ref().ok().copied().filter(|tasks| *tasks != leading.partitions) {
            let has = Some(leading.partitions);
            guard::confirm(self.process.cluster(), &PROCESSOR, processor).await?;
            match ensure(&changelog, Count::Exactly(tasks), has, true).await {
                Ok(grown) => {
                    (leading, following) = (grown, ensure(&repartition, Count::Exactly(tasks), has, true).await?)
                }
                Err(failure) => growth = Err(failure),
            }
        }
        let tasks = leading.partitions;
        let mut found = vec![(&changelog.name, leading), (&repartition.name, following)];
        if spec.dead_letter_stream.is_none() {
            let had = status.dead_letter_topic.as_ref() == Some(&dead_letters.name);
            let count = dead_letters.partitions;
            found.push((&dead_letters.name, ensure(&dead_letters, count, had.then(|| count.value()), false).await?));
        }

        status.partitions = Some(tasks);
        // Until the tasks have followed an input, its growth must stay visible.
        if growth.is_ok() {
            status.input_partitions = widest;
        }
        let healths = || found.iter().map(|(name, topic)| (name.as_str(), &topic.health));
        let ready = healths().try_for_each(|(name, health)| health.available(name)).and(growth);
        let mut conditions = vec![Condition::of(CONFIGURATION_READY, &ready)];
        conditions.extend(status::replicated(healths()));
        Ok(InternalTopics { group, conditions, changes })
    }

    /// Keeps up the settings of the topics that the processor has, while [`Self::ensure_topics`] cannot. Without them
    /// Kafka's retention would erase its state and dead letters. It creates, adopts and grows none.
    pub(super) async fn repair_topics(&self, pass: &Pass, processor: &Object) {
        let Some(group) = names::recorded_group(processor) else { return };
        let dead_letters = Status::<ProcessorStatus>::of(processor).fields.dead_letter_topic;
        let mut topics = Vec::from(topic::of_processor(processor, &group, Count::Initially(1), &[], &self.settings));
        topics.pop_if(|it| Some(&it.name) != dead_letters.as_ref());
        let claimed = |topic: Topic| {
            let TopicClaim { order, owned_id, .. } = self.topic_claim(pass, processor, &group, &topic.name);
            (topic, TopicClaim { order, owned_id, must_exist: true, ..TopicClaim::default() })
        };
        for change in self.topics.repair(pass, processor, &Vec::from_iter(topics.into_iter().map(claimed))).await {
            self.process.events().normal(&PROCESSOR, processor, RECONCILED, &change);
        }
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

    pub(super) fn topic_claim(&self, pass: &Pass, processor: &Object, group: &str, topic: &str) -> TopicClaim {
        let ProcessorStatus { partitions, mut topic_ids, .. } = Status::of(processor).fields;
        let id = topic_ids.remove(topic);
        TopicClaim {
            recorded: partitions.map(|partitions| RecordedTopic { id: id.clone(), partitions, owned: true }),
            owned_id: id,
            order: claims::claim_order(
                processor,
                &claims::competing_processors(pass, &self.processors, processor, group),
            ),
            may_adopt: self.settings.may_adopt(&processor.key.namespace, topic),
            ..TopicClaim::default()
        }
    }
}
