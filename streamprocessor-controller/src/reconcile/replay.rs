//! Decides whether a replay may begin. The engines carry out whatever they are given, so this is the only check.

use delivery::{REPLAY_ID, REPLAY_TO};
use kafka::replay::ReplayTarget;
use shared::{
    Failure, Object, Pass,
    api::conditions::{NoFields, Status},
};

use super::ProcessorReconciler;
use crate::{
    api::{
        AcceptedReplay, ProcessorSpec, ProcessorStatus, StreamStatus,
        annotations::{REPLAY_STATE, ReplayRequest, Requests, invalid},
    },
    status::requests::{Admission, REPLAYED},
    wiring::Replay,
};

const REFUSED: &str = "ReplayRefused";

impl ProcessorReconciler {
    /// Judges the replay that the annotations ask for. `inputs` is `None` while the Deployment cannot be written.
    pub(super) async fn admit_replay(
        &self,
        pass: &Pass,
        processor: &Object,
        spec: &ProcessorSpec,
        requests: &Requests,
        inputs: Option<&[StreamStatus]>,
        status: &ProcessorStatus,
    ) -> Result<Admission, Failure> {
        let Some(ReplayRequest { replay, may_discard_state }) = requests.replay.as_ref().map_err(Failure::clone)?
        else {
            return Ok(Admission::NotAsked);
        };
        let asked = AcceptedReplay { id: replay.id.clone(), to: replay.to.to_string() };
        match status.replay.as_ref().filter(|accepted| accepted.id == asked.id) {
            Some(accepted) if *accepted == asked => return Ok(Admission::Accepted(asked)),
            Some(AcceptedReplay { id, to }) => {
                return Err(invalid(REPLAY_ID, &format!("{id} was used for the target {to}: choose a new id")));
            }
            None if status.replays.contains(&asked.id) => return Ok(Admission::DoneBefore(asked.id)),
            None => {}
        }
        let Some(inputs) = inputs else { return Ok(Admission::Waiting(asked.id, "its Streams and topics are ready")) };
        check_positions(&replay.to, inputs)?;
        if spec.is_stateful() && !may_discard_state {
            self.check_state_is_rebuilt(pass, processor, replay, inputs).await?;
        }
        // Retention goes on while nothing runs, so the check above would not hold until the replay begins.
        if requests.is_paused() || spec.replicas == Some(0) {
            return Ok(Admission::Waiting(asked.id, "the processor is resumed or scaled up"));
        }
        if let Some(preview) = self.process.cluster().preview() {
            let loss = if spec.is_stateful() { "discard the state, and " } else { "" };
            preview.would(processor, format!("{loss}read the inputs from {}", asked.to));
        }
        Ok(Admission::Accepted(asked))
    }

    /// A replay begins with empty state. Fails unless it then reads every event that the state was made from.
    async fn check_state_is_rebuilt(
        &self,
        pass: &Pass,
        processor: &Object,
        Replay { id, to }: &Replay,
        inputs: &[StreamStatus],
    ) -> Result<(), Failure> {
        let start =
            format!("request {id} would discard all state, timers and waiting events and not rebuild them, as ");
        let refuse = |cause: &str| {
            Err(Failure::stalled(REFUSED, format!("{start}{cause}. To accept that, annotate {REPLAY_STATE}=discard")))
        };
        if *to != ReplayTarget::Earliest {
            return refuse("its target is not earliest");
        }
        // A preview cannot ask Kafka, so it goes by the last answer.
        if self.process.cluster().preview().is_some()
            && let Some(shown) = Status::<NoFields>::of(processor).unmet(REPLAYED)
            && shown.message.strip_prefix(&start).is_some_and(|cause| cause.contains("topic "))
        {
            return Err(Failure::stalled(REFUSED, &shown.message));
        }
        for topic in inputs.iter().filter_map(|input| input.topic.as_ref()) {
            let found = self.topics.incompleteness(pass, topic).await;
            if let Some(cause) = found.map_err(|failure| failure.with_reason("ReplayFailed"))? {
                return refuse(&cause);
            }
        }
        Ok(())
    }
}

/// Fails if `target` has an offset for a partition that is not among the `inputs`.
fn check_positions(target: &ReplayTarget, inputs: &[StreamStatus]) -> Result<(), Failure> {
    let ReplayTarget::Offsets(offsets) = target else { return Ok(()) };
    for (topic, positions) in offsets {
        let Some(input) = inputs.iter().find(|input| input.topic.as_ref() == Some(topic)) else {
            let known = Vec::from_iter(inputs.iter().filter_map(|input| input.topic.as_deref())).join(", ");
            return Err(invalid(REPLAY_TO, &format!("{topic} is not among the topics of the inputs: {known}")));
        };
        let count = i32::from(input.partitions.unwrap_or_default());
        if let Some(partition) = positions.keys().find(|partition| **partition >= count) {
            return Err(invalid(REPLAY_TO, &format!("topic {topic} has no partition {partition}")));
        }
    }
    Ok(())
}
