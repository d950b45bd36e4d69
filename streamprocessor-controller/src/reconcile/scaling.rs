//! Has a processor's backlog measured, and KEDA scale the processor by it.

use jiff::Timestamp;
use kafka::lag::{LagReaders, Partition};
use shared::{
    Object, Pass,
    api::conditions::Condition,
    autoscaling::{AUTOSCALED, Autoscaler, Autoscaling},
    backlog::{Backlogs, Subject, Workers},
};

use super::{ProcessorReconciler, backlog};
use crate::{
    api::{PROCESSOR, ProcessorSpec, ProcessorStatus, StreamStatus, annotations::Requests},
    wiring::{Expiry, positive_duration, repartition_topic},
};

pub(crate) struct Scaling {
    pub(crate) backlogs: Backlogs,
    pub(crate) readers: LagReaders,
    pub(crate) autoscaler: Autoscaler,
}

impl ProcessorReconciler {
    /// `status` is the new one. Until the next call, these `inputs` are measured.
    pub(super) async fn watch_backlog(
        &self,
        pass: &Pass,
        processor: &Object,
        spec: &ProcessorSpec,
        inputs: &[StreamStatus],
        requests: &Requests,
        status: &ProcessorStatus,
    ) {
        let Some(group) = status.consumer_group.clone().filter(|_| self.scaling.backlogs.is_live()) else { return };
        let is_replaying = status.replay.as_ref().is_some_and(|replay| !status.replays.contains(&replay.id));
        let is_redriving = matches!(&requests.redrive, Ok(Some(redrive)) if !status.redrives.contains(&redrive.id));
        let workers = Workers {
            replicas: status.scale.ready_replicas.try_into().unwrap_or(0),
            is_paused: requests.is_paused(),
            is_blocked: false,
            has_request: is_replaying || is_redriving,
        };
        let mut topics = Vec::from_iter(inputs.iter().filter_map(|input| input.topic.clone()));
        topics.push(repartition_topic(&group));
        topics.sort();
        topics.dedup();
        let (readers, connection) = (self.scaling.readers.clone(), self.topics.connection(pass).await);
        let millis = |text: &Option<String>| Some(positive_duration(text.as_ref()?).ok()?.as_millis() as u64);
        let expiry = Expiry { timeout: millis(&spec.timeout), state_ttl: millis(&spec.state_ttl) };
        let subject = Subject::new(&PROCESSOR, &processor.key);
        self.scaling.backlogs.watch(subject, (&self.processors, processor), workers, move |previous| {
            let (readers, connection, own) = (readers.clone(), connection.clone(), repartition_topic(&group));
            let group = (group.clone(), topics.clone());
            let before = previous.clone();
            let count = move |it: &mut [Partition]| backlog::count(it, &own, expiry, before.as_ref(), Timestamp::now());
            async move { readers.measure(connection?, group, previous, count).await }
        });
    }

    /// The condition `Autoscaled`, if the processor asks for it. `previous` are the stored conditions.
    pub(super) async fn autoscale(
        &self,
        pass: &Pass,
        processor: &Object,
        spec: &ProcessorSpec,
        tasks: Option<u16>,
        previous: &[Condition],
    ) -> Option<Condition> {
        if spec.autoscaling.is_none() && !previous.iter().any(|condition| condition.type_ == AUTOSCALED) {
            return None;
        }
        // Replicas beyond the tasks would have no work.
        let most = tasks.map_or(u32::MAX, u32::from).max(1);
        let within_tasks = |it: &Autoscaling| Autoscaling {
            min: it.min.map(|min| min.min(most)),
            max: it.max.min(most),
            ..it.clone()
        };
        let wanted = spec.autoscaling.as_ref().map(within_tasks);
        self.scaling.autoscaler.reconcile(pass, (&PROCESSOR, processor), wanted.as_ref()).await
    }
}
