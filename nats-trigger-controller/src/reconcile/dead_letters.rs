//! The leader's part in dead letters: it checks their stream, counts them, and begins and ends a redrive.

use std::time::Duration;

use shared::{
    Failure, Pass,
    api::conditions::{Condition, ConditionStatus},
};

use crate::{
    api::{RedriveStatus, Status, annotations},
    dispatch::{DeadLetterStream, DeadLetterSubject, RedriveProgress, Report},
    status::REDRIVEN,
};

const REDRIVE_FAILED: &str = "RedriveFailed";
/// How often the stream is looked at. That also bounds the writes of the counts.
const POLL_PERIOD: Duration = Duration::from_secs(10);
const RECHECK: Duration = Duration::from_secs(3);

/// The stream of the dead-letter subject, or why dead letters are not stored.
pub(super) async fn check(pass: &Pass, subject: &DeadLetterSubject) -> Result<DeadLetterStream, Failure> {
    let stream = subject.stream().await.and_then(|stream| subject.refusal().map_or(Ok(stream), Err));
    pass.requeue_after(if stream.is_ok() { POLL_PERIOD } else { RECHECK });
    stream
}

/// Records in `status` that the redrive with this id has begun, how far it is, or that it has ended.
pub(super) async fn redrive(
    id: &Result<Option<String>, Failure>,
    report: &Report,
    status: &mut Status,
) -> Option<Condition> {
    let unmet = |reason, message: &str| Some(Condition::unmet(REDRIVEN, reason, message));
    let id = match id {
        Ok(id) => id.as_ref()?,
        Err(failure) => return unmet(failure.reason, &failure.message),
    };
    let mut failure = None;
    if !status.redrives.contains(id) {
        if status.redrive.as_ref().is_none_or(|begun| begun.id != *id) {
            match begin(id, report.dead_letters.as_deref()?).await {
                Ok(begun) => status.redrive = Some(begun),
                Err(cause) => return unmet(REDRIVE_FAILED, &cause),
            }
        } else if let Some(progress) = report.stats.redrive.lock().as_deref().filter(|it| it.status.id == *id) {
            let RedriveProgress { status: now, has_ended, .. } = progress;
            failure = progress.failure.clone();
            status.redrive = Some(now.clone());
            if *has_ended {
                annotations::remember(&mut status.redrives, id);
            }
        }
    }
    let counts = status.redrive.as_ref().filter(|it| it.id == *id);
    let counts =
        counts.map(|it| format!(": {} delivered, {} failed again", it.delivered, it.failed)).unwrap_or_default();
    match failure {
        Some(failure) => unmet(REDRIVE_FAILED, &format!("redrive {id} waits: {}", failure.message)),
        None if status.redrives.contains(id) => {
            Some(Condition::new(REDRIVEN, ConditionStatus::True, "", &format!("redrive {id} has ended{counts}")))
        }
        None => Some(Condition::unknown(REDRIVEN, "Redriving", &format!("redrive {id} is under way{counts}"))),
    }
}

async fn begin(id: &str, subject: &DeadLetterSubject) -> Result<RedriveStatus, String> {
    let stream = subject.read_stream().await.map_err(|failure| failure.message)?;
    if stream.denies_delete {
        return Err(format!("stream {} has deny_delete, and a redrive deletes what it has delivered", stream.name));
    }
    Ok(RedriveStatus { id: id.to_owned(), stream: stream.name, end: stream.last_sequence, ..RedriveStatus::default() })
}
