//! The annotations that pause and repair a StreamProcessor. A bad one is reported, and stops nothing.

use std::collections::BTreeSet;

use delivery::{
    MAX_ID_BYTES, REPLAY_ID, REPLAY_TO, check_request_id,
    dead_letter::{MAX_SKIPPED, REDRIVE_FILTER, REDRIVE_ID, REDRIVE_RATE, Redrive, SKIP},
};
pub(crate) use delivery::{PAUSED, REPLAY_STATE};
use kafka::replay::ReplayTarget;
use md5::{Digest, Md5};
use shared::{Failure, Object};

use crate::wiring::{RedriveCommand, Replay};

pub(crate) const OF_PROCESSOR: [&str; 8] =
    [PAUSED, SKIP, REDRIVE_ID, REDRIVE_FILTER, REDRIVE_RATE, REPLAY_TO, REPLAY_ID, REPLAY_STATE];

const CALL_DIGITS: usize = 16;

/// What a processor's annotations ask for. Each request is valid or not by itself.
pub(crate) struct Requests {
    pub(crate) paused: Result<bool, Failure>,
    pub(crate) skip: Result<BTreeSet<String>, Failure>,
    pub(crate) redrive: Result<Option<RedriveCommand>, Failure>,
    pub(crate) replay: Result<Option<ReplayRequest>, Failure>,
}

pub(crate) struct ReplayRequest {
    pub(crate) replay: Replay,
    /// Whether the user has given its id.
    pub(crate) has_id: bool,
    pub(crate) may_discard_state: bool,
}

impl Requests {
    pub(crate) fn of(processor: &Object) -> Self {
        Self {
            paused: paused(processor),
            skip: skip(processor),
            redrive: redrive(processor),
            replay: replay(processor),
        }
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused == Ok(true)
    }
}

fn paused(processor: &Object) -> Result<bool, Failure> {
    let text = get(processor, PAUSED).unwrap_or("false").to_ascii_lowercase();
    text.parse().map_err(|_| invalid(PAUSED, "must be \"true\" or \"false\""))
}

fn skip(processor: &Object) -> Result<BTreeSet<String>, Failure> {
    let calls = get(processor, SKIP).unwrap_or_default().split(',').map(str::trim).filter(|call| !call.is_empty());
    let calls = BTreeSet::from_iter(calls.map(str::to_ascii_lowercase));
    let is_call = |call: &String| call.len() == CALL_DIGITS && call.bytes().all(|byte| byte.is_ascii_hexdigit());
    if calls.len() > MAX_SKIPPED || !calls.iter().all(is_call) {
        let form = format!("the {CALL_DIGITS} hexadecimal digits that the condition KeysFlowing gives");
        return Err(invalid(SKIP, &format!("must be up to {MAX_SKIPPED} calls, separated by commas, each as {form}")));
    }
    Ok(calls)
}

fn redrive(processor: &Object) -> Result<Option<RedriveCommand>, Failure> {
    let redrive = Redrive::parse(|name| get(processor, name)).map_err(|(name, fault)| invalid(name, &fault))?;
    let filter = get(processor, REDRIVE_FILTER).map(str::to_owned);
    Ok(redrive.map(|Redrive { id, rate, .. }| RedriveCommand { id, filter, rate }))
}

fn replay(processor: &Object) -> Result<Option<ReplayRequest>, Failure> {
    let id = get(processor, REPLAY_ID);
    let Some(to) = get(processor, REPLAY_TO) else {
        return id.map_or(Ok(None), |_| Err(invalid(REPLAY_ID, &format!("needs {REPLAY_TO}"))));
    };
    let to = ReplayTarget::parse(to).map_err(|fault| invalid(REPLAY_TO, &fault))?;
    let has_id = id.is_some();
    let id = match (id, to.to_string()) {
        (Some(id), _) => check_request_id(id).map(|()| id.to_owned()).map_err(|fault| invalid(REPLAY_ID, &fault))?,
        // Without an id, each target runs once.
        (None, target) if target.len() <= MAX_ID_BYTES => target,
        (None, target) => format!("{:x}", Md5::digest(target)),
    };
    let may_discard_state = match get(processor, REPLAY_STATE) {
        None => false,
        Some("discard") => true,
        Some(_) => return Err(invalid(REPLAY_STATE, "must be discard, or be left out")),
    };
    Ok(Some(ReplayRequest { replay: Replay { id, to }, has_id, may_discard_state }))
}

fn get<'a>(object: &'a Object, name: &str) -> Option<&'a str> {
    object.annotations.get(name).map(|text| text.trim()).filter(|text| !text.is_empty())
}

pub(crate) fn invalid(name: &str, fault: &str) -> Failure {
    Failure::stalled("InvalidAnnotation", format!("the annotation {name}: {fault}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::object;

    fn requests(annotations: Value) -> Requests {
        Requests::of(&object("p", json!({"metadata": {"annotations": annotations}})))
    }

    #[test]
    fn a_bad_annotation_is_named_and_spoils_no_other() {
        let many = Vec::from_iter((0..=MAX_SKIPPED).map(|call| format!("{call:016x}"))).join(",");
        for (name, value) in [
            (PAUSED, "yes"),
            (SKIP, "orders:0=17"),
            (SKIP, "0123456789abcde"),
            (SKIP, &many),
            (REDRIVE_ID, "two words"),
            (REDRIVE_FILTER, "type ="),
            (REDRIVE_RATE, "0"),
            (REPLAY_TO, "yesterday"),
            (REPLAY_ID, "$(HOME)"),
            (REPLAY_STATE, "keep"),
        ] {
            let mut all = json!({PAUSED: "True", SKIP: "0123456789ABCDEF,", REDRIVE_ID: "1", REPLAY_TO: "latest"});
            all[name] = json!(value);
            let Requests { paused, skip, redrive, replay } = requests(all);
            let faults = Vec::from_iter([paused.err(), skip.err(), redrive.err(), replay.err()].into_iter().flatten());
            assert!(matches!(&faults[..], [only] if only.message.contains(&format!("{name}: "))), "{faults:?}");
        }
    }

    #[test]
    fn a_replay_without_an_id_is_named_by_its_target() {
        let id = |annotations| requests(annotations).replay.unwrap().unwrap().replay.id;
        assert_eq!(id(json!({REPLAY_TO: "2026-01-31T13:00:00+01:00"})), "2026-01-31T12:00:00Z");
        assert_eq!(id(json!({REPLAY_TO: "earliest", REPLAY_ID: "again"})), "again");
        let [one, other] = [1, 2].map(|offset| id(json!({REPLAY_TO: format!("{}:0={offset}", "a".repeat(99))})));
        assert!(one != other && one.len() <= MAX_ID_BYTES);
    }
}
