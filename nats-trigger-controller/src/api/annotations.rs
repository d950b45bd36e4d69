//! The annotations that ask for a replay or a redrive, or set a message aside.
//!
//! A bad one is reported and stops no delivery, as a stopped trigger on core NATS misses messages.

use delivery::{
    REMEMBERED_IDS, REPLAY_ID, REPLAY_TO,
    dead_letter::{MAX_SKIPPED, REDRIVE_FILTER, REDRIVE_ID, REDRIVE_RATE, Redrive, SKIP},
};
use shared::{Failure, Object};

use super::{Source, Start, Trigger};

const MAX_ID_BYTES: usize = 63;

/// A request to read the stream again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Replay {
    pub id: String,
    pub from: Start,
}

/// The annotations under `weir.dev/` that have no effect.
pub(crate) fn unknown(object: &Object) -> impl Iterator<Item = String> {
    let known = [REPLAY_ID, REPLAY_TO, REDRIVE_ID, REDRIVE_FILTER, REDRIVE_RATE, SKIP];
    object.unknown_options(&known).into_iter().map(|name| format!("metadata.annotations[{name}]"))
}

pub(crate) fn replay(object: &Object, source: &Source) -> Result<Option<Replay>, Failure> {
    let Some(id) = get(object, REPLAY_ID) else { return Ok(None) };
    if id.len() > MAX_ID_BYTES || !id.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(invalid(REPLAY_ID, "must be up to 63 letters, digits and punctuation marks"));
    }
    if !matches!(source, Source::Stream(_)) {
        return Err(invalid(REPLAY_ID, "needs spec.jetStream, without a bound consumer"));
    }
    let from = match get(object, REPLAY_TO).unwrap_or_default() {
        "earliest" => Some(Start::All),
        "latest" => Some(Start::New),
        text => {
            text.parse().ok().filter(|number| *number > 0).map(Start::Sequence).or(text.parse().ok().map(Start::Time))
        }
    };
    let fault = "must be earliest, latest, a sequence of the stream, or a time such as 2026-01-31T12:00:00Z";
    Ok(Some(Replay { id: id.to_owned(), from: from.ok_or_else(|| invalid(REPLAY_TO, fault))? }))
}

pub(crate) fn redrive(object: &Object, trigger: &Trigger) -> Result<Option<Redrive>, Failure> {
    match Redrive::parse(|name| get(object, name)).map_err(|(name, fault)| invalid(name, &fault))? {
        Some(_) if trigger.options.dead_letter_subject.is_none() => {
            Err(invalid(REDRIVE_ID, "needs spec.deadLetterSubject"))
        }
        redrive => Ok(redrive),
    }
}

/// The stream sequences to set aside.
pub(crate) fn skipped(object: &Object, source: &Source) -> Result<Vec<u64>, Failure> {
    let Some(list) = get(object, SKIP) else { return Ok(Vec::new()) };
    if let Source::Subject { .. } = source {
        return Err(invalid(SKIP, "needs spec.jetStream"));
    }
    let sequences: Option<Vec<_>> =
        list.split(',').map(|it| it.trim().parse().ok().filter(|number| *number > 0)).collect();
    let sequences = sequences.filter(|sequences| sequences.len() <= MAX_SKIPPED);
    sequences.ok_or_else(|| invalid(SKIP, "must be up to 100 sequences of the stream, separated by commas"))
}

/// Adds the id of a finished replay or redrive to those in status.
pub(crate) fn remember(ids: &mut Vec<String>, id: &str) {
    ids.push(id.to_owned());
    ids.drain(..ids.len().saturating_sub(REMEMBERED_IDS));
}

fn get<'a>(object: &'a Object, name: &str) -> Option<&'a str> {
    object.annotations.get(name).map(|text| text.trim()).filter(|text| !text.is_empty())
}

fn invalid(name: &str, fault: &str) -> Failure {
    Failure::stalled("InvalidAnnotation", format!("the annotation {name}: {fault}"))
}
