//! Takes one topic, step by step, to its desired state.

use std::time::{Duration, Instant};

use shared::{Failure, Object, Pass};

use super::{
    CANNOT_CONNECT, CREATE_FAILED, EnsuredTopic, Topics, UPDATE_FAILED,
    admin::{Admin, Applied},
    concessions::size_limit,
    decision::{self, Step, TopicClaim, TopicDescription},
    refusal,
};
use crate::resources::topic::Topic;

/// How long a broker may take to learn of a change that the cluster's controller has accepted.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(10);
/// More than any topic needs, unless something else keeps changing it.
const MAX_STEPS: usize = 8;
/// For how long the brokers' refusal of a size limit is not put to the test again.
const CAP_LIFETIME: Duration = Duration::from_hours(1);

impl Topics {
    /// `topic`, with no greater size limit than the brokers have lately taken.
    pub(super) fn within_cap(&self, topic: &Topic) -> Topic {
        let cap = self.size_cap.lock().filter(|(at, _)| at.elapsed() < CAP_LIFETIME);
        let least_message_bytes = cap.map_or(topic.least_message_bytes, |(_, cap)| topic.least_message_bytes.min(cap));
        Topic { least_message_bytes, ..topic.clone() }
    }

    pub(super) async fn converge(
        &self,
        pass: &Pass,
        owner: &Object,
        topic: &Topic,
        claim: &TopicClaim,
    ) -> Result<EnsuredTopic, Failure> {
        let (name, mut claim) = (&topic.name, claim.clone());
        let mut found = self.call(pass, name, CREATE_FAILED, Admin::find).await?;
        let (pending, mark) = (&self.pending_markers, &topic.mark);
        claim.awaits_marker = found.as_ref().is_some_and(|found| pending.resume(name, mark, &owner.uid, found));
        let recorded = claim.recorded.clone();
        let replaced = |found: &Option<TopicDescription>| recorded.as_ref()?.sign_of_replacement(found.as_ref()?);
        let (mut sign, mut changes) = (replaced(&found).filter(|_| !claim.awaits_marker), Vec::new());
        let report_replaced = |sign| self.unreported_gaps.record(owner, &format!("topic {name} ({sign})"));
        let mut steps = 0..MAX_STEPS;
        while let Some(step) = decision::next_step(&self.within_cap(topic), found.as_ref(), &claim)? {
            let (reason, change) = match &step {
                Step::Create { .. } => (CREATE_FAILED, format!("created topic {name}")),
                Step::Configure(_) => (UPDATE_FAILED, format!("changed the settings of topic {name}")),
                Step::Grow(partitions) => (UPDATE_FAILED, format!("gave topic {name} {partitions} partitions")),
                Step::Marker(_) => (UPDATE_FAILED, format!("recorded the owner of topic {name} in a marker topic")),
            };
            let not_applied = not_applied(reason, name, &step, found.as_ref());
            steps.next().ok_or_else(|| not_applied.clone())?;
            if let Some(gone) = recorded.clone().filter(|it| it.owned && found.is_none()) {
                self.call(pass, name, reason, move |admin, name| admin.delete_marker(name, gone.id.as_deref())).await?;
            }
            let (asked, before) = (step.clone(), found.clone().unwrap_or_default());
            let restores = matches!(step, Step::Configure(_)) && claim.has_lost_mark(&before);
            claim.has_tried_restoring |= restores;
            let applied = self.call(pass, name, reason, move |admin, name| admin.apply(name, &asked, &before)).await;
            let applied = match applied {
                // A refused setting must not hold up the marker. It is asked for again after that.
                Err(failure) if restores && failure.reason == UPDATE_FAILED => continue,
                applied => applied?,
            };
            self.note_cap(&step, &applied);
            let made = matches!(applied, Applied::Created(_));
            if made {
                pending.accepted(name, mark, &owner.uid);
            }
            if made && recorded.is_some() {
                self.unreported_gaps.record(owner, &format!("topic {name}"));
            }
            // Only the topic shows whether the brokers keep a mark, and they may keep nothing of this step.
            let adopts = matches!(step, Step::Configure(_)) && found.as_ref().is_some_and(|it| it.mark().is_none());
            if !matches!((&applied, &found), (Applied::Configured(taken), Some(found)) if *taken == found.own) {
                match self.wait_for_change(pass, name, found.as_ref(), not_applied).await {
                    Ok(changed) => found = changed,
                    Err(failure) if adopts && failure.reason == UPDATE_FAILED => {}
                    Err(failure) => return Err(failure),
                }
                changes.push(change);
            }
            claim.awaits_marker |=
                (made || adopts) && found.as_ref().is_some_and(|it| pending.seen(name, mark, &owner.uid, it));
            // Status takes the new id even if the marker is refused, and a later pass would then see no sign.
            if let Some(sign) = sign.take_if(|_| claim.awaits_marker) {
                report_replaced(sign);
            }
            sign = sign.or_else(|| replaced(&found).filter(|_| matches!(applied, Applied::Preempted)));
        }
        pending.forget(name, mark);
        if let Some(sign) = sign {
            report_replaced(sign);
        }
        changes.dedup();
        Ok(EnsuredTopic { found: found.unwrap_or_default(), change: (!changes.is_empty()).then(|| changes.join(", ")) })
    }

    fn note_cap(&self, step: &Step, applied: &Applied) {
        if let (Step::Create { settings: asked, .. } | Step::Configure(asked), Some(taken)) = (step, applied.settings())
            && size_limit(taken) < size_limit(asked)
        {
            *self.size_cap.lock() = Some((Instant::now(), size_limit(taken)));
        }
    }

    /// Waits until the topic is no longer as it was `before`.
    async fn wait_for_change(
        &self,
        pass: &Pass,
        topic: &str,
        before: Option<&TopicDescription>,
        not_applied: Failure,
    ) -> Result<Option<TopicDescription>, Failure> {
        let started = Instant::now();
        loop {
            match self.call(pass, topic, not_applied.reason, Admin::find).await {
                Ok(found) if found.as_ref().map(TopicDescription::shape) != before.map(TopicDescription::shape) => {
                    return Ok(found);
                }
                Err(failure) if failure.reason == CANNOT_CONNECT => return Err(failure),
                late if started.elapsed() > PROPAGATION_TIMEOUT => return late.and(Err(not_applied)),
                _ => tokio::time::sleep(Duration::from_millis(20) + started.elapsed() / 4).await,
            }
        }
    }
}

fn not_applied(reason: &'static str, topic: &str, step: &Step, before: Option<&TopicDescription>) -> Failure {
    let message = match (step, before) {
        (Step::Configure(wanted), Some(before)) => {
            format!("topic {topic} does not keep {}", refusal::changed(wanted, &before.own))
        }
        _ => format!("topic {topic} does not show the change that Kafka accepted"),
    };
    Failure::retry(reason, message)
}
