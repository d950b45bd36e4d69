//! Decides whether a replay may begin. The engines check again only that retention has not gone on meanwhile.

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
    status::{
        Engines,
        requests::{Admission, REPLAYED},
    },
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
        let Some(ReplayRequest { replay, has_id, may_discard_state }) =
            requests.replay.as_ref().map_err(Failure::clone)?
        else {
            return Ok(Admission::NotAsked);
        };
        let asked =
            AcceptedReplay { id: replay.id.clone(), to: replay.to.to_string(), may_discard_state: *may_discard_state };
        // Removing only the id must not ask for the same replay again.
        match status.replay.as_ref().filter(|accepted| accepted.id == asked.id || (!has_id && accepted.to == asked.to))
        {
            Some(accepted) if accepted.to == asked.to => return Ok(Admission::Accepted(accepted.clone())),
            Some(AcceptedReplay { id, to, .. }) => {
                return Err(invalid(REPLAY_ID, &format!("{id} was used for the target {to}: choose a new id")));
            }
            None if status.replays.contains(&asked.id) => return Ok(Admission::DoneBefore(asked.id)),
            None => {}
        }
        // A refusal stands, or the replay would run unasked when an input's topic is lost and made again.
        if let Some(shown) = Status::<NoFields>::of(processor).unmet(REPLAYED).filter(|_| !may_discard_state)
            && shown.message.strip_prefix(&refusal_start(&asked.id)).is_some_and(|cause| cause.contains("topic "))
        {
            return Err(Failure::stalled(REFUSED, &shown.message));
        }
        let is_written = |input: &&str| spec.streams().skip(spec.inputs().count()).any(|stream| stream == *input);
        if let Some(stream) =
            spec.inputs().find(is_written).filter(|_| spec.is_stateful() && replay.to != ReplayTarget::Latest)
        {
            let problem = format!("the processor writes to its own input {stream}, so those events would count twice");
            return Err(Failure::stalled(REFUSED, format!("request {} is refused: {problem}", asked.id)));
        }
        let Some(inputs) = inputs else { return Ok(Admission::Waiting(asked.id, "its Streams and topics are ready")) };
        check_positions(&replay.to, inputs)?;
        if spec.is_stateful() && !may_discard_state {
            self.check_state_is_rebuilt(pass, replay, inputs).await?;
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
        Replay { id, to }: &Replay,
        inputs: &[StreamStatus],
    ) -> Result<(), Failure> {
        let refuse = |cause: &str| Err(refusal(id, cause));
        if *to != ReplayTarget::Earliest {
            return refuse("its target is not earliest");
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

fn refusal_start(id: &str) -> String {
    format!("request {id} would discard all state, timers and waiting events and not rebuild them, as ")
}

fn refusal(id: &str, cause: &str) -> Failure {
    Failure::stalled(REFUSED, format!("{}{cause}. To accept that, annotate {REPLAY_STATE}=discard", refusal_start(id)))
}

/// Takes the accepted replay back, and fails, if an engine has refused it.
pub(super) fn withdraw_if_refused(engines: &Engines, status: &mut ProcessorStatus) -> Result<(), Failure> {
    let is_refused = |it: &mut AcceptedReplay| {
        !it.may_discard_state && engines.reported().any(|report| report.refused_replay.as_ref() == Some(&it.id))
    };
    let cause = "an input's topic no longer had every record when the engines were to begin";
    status.replay.take_if(is_refused).map_or(Ok(()), |refused| Err(refusal(&refused.id, cause)))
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
