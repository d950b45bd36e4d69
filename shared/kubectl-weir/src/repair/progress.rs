//! Tells from an object's status how far a request has got.

use delivery::dead_letter::SKIP;
use serde_json::Value;

use super::REPLAY_STATE;
use crate::{
    json::Json,
    kinds::{Kind, Object},
};

pub(super) const REPLAYED: &str = "Replayed";
pub(super) const REDRIVEN: &str = "Redriven";
/// A processor gives this reason with the id of the request, which it may have accepted before.
const REPLAY_REFUSED: &str = "ReplayRefused";
/// The reasons for which an object that reads and delivers is not ready.
const SINK_FAULTS: [&str; 4] = ["Stalled", "KeyStuck", "SinkUnavailable", "TargetRefusing"];

pub(super) enum Goal {
    Paused,
    Resumed,
    /// Status can show the end only of a position that it `was_named` in.
    Skipped {
        position: String,
        was_named: bool,
    },
    /// A replay or a redrive. The first annotation holds the id.
    Request {
        condition: &'static str,
        id: String,
        annotations: [&'static str; 3],
    },
}

#[derive(Debug, PartialEq)]
pub(super) enum Progress {
    Waiting(String),
    Done(String),
    Failed(String),
}

/// The event that status offers to set aside. A message ends with it, after what the sink has said.
pub(crate) fn stuck_position(object: &Object) -> Option<&str> {
    let failures = object.json.conditions().into_iter().map(|(_, condition)| condition);
    let mut failures = failures.filter(|it| it["status"] == "False" && SINK_FAULTS[..3].contains(&it["reason"].text()));
    failures.find_map(|condition| {
        let position = condition["message"].text().rsplit_once(SKIP)?.1.strip_prefix('=')?;
        is_position(object.kind, position).then_some(position)
    })
}

/// Whether `text` names one event in the annotation that sets events aside.
pub(super) fn is_position(kind: Kind, text: &str) -> bool {
    match kind {
        Kind::Trigger => text.parse::<u64>().is_ok_and(|sequence| sequence > 0),
        Kind::Processor => text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit()),
        _ => matches!(kafka::replay::positions(text).as_deref(), Some([(topic, ..)]) if kafka::is_topic_name(topic)),
    }
}

fn describe(condition: &Value) -> String {
    let parts = [&condition["reason"], &condition["message"]].into_iter().filter_map(Json::filled);
    Vec::from_iter(parts).join(": ")
}

impl Goal {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Paused => "pause".into(),
            Self::Resumed => "resume".into(),
            Self::Skipped { position, .. } => format!("skip of {position}"),
            Self::Request { condition: REPLAYED, .. } => "replay".into(),
            Self::Request { .. } => "redrive".into(),
        }
    }

    /// `before` is the object ahead of the request, for as long as its status may be that old.
    pub(super) fn progress(&self, before: Option<&Object>, object: &Object) -> Progress {
        let json = &object.json;
        let ready = json.condition("Ready");
        let is_ready = ready["status"] == "True";
        let is_stale = |type_: &str| before.is_some_and(|before| before.json.condition(type_) == json.condition(type_));
        let pauses = Vec::from_iter(
            json.conditions().into_iter().filter(|(type_, it)| *type_ == "Paused" || it["reason"] == "Paused"),
        );
        let waiting = |condition: &Value| match describe(condition) {
            cause if cause.is_empty() || condition["status"] == "True" => {
                Progress::Waiting("waiting for the controller".into())
            }
            cause => Progress::Waiting(cause),
        };
        match self {
            _ if !json.is_current() => waiting(&Value::Null),
            _ if ready["reason"] == "InvalidSpec" && !is_stale("Ready") => Progress::Failed(describe(ready)),
            Self::Paused => match pauses.iter().find(|(_, condition)| condition["status"] != "True") {
                Some((_, draining)) => waiting(draining),
                None if pauses.is_empty() => waiting(ready),
                None if object.kind == Kind::Processor && object.status()["replicas"].as_u64() > Some(0) => {
                    Progress::Waiting("the engines are stopping".into())
                }
                None => Progress::Done("paused".into()),
            },
            Self::Resumed if !pauses.is_empty() => waiting(&Value::Null),
            Self::Resumed if is_ready => Progress::Done("resumed".into()),
            Self::Resumed if SINK_FAULTS.contains(&ready["reason"].text()) => {
                Progress::Done(format!("resumed, but {}", describe(ready)))
            }
            Self::Resumed => waiting(ready),
            Self::Skipped { position, .. } => match stuck_position(object) {
                Some(stuck) if stuck == position => Progress::Waiting(format!("setting {position} aside")),
                Some(next) => Progress::Done(format!("no longer stuck at {position}, but now at {next}")),
                None if is_ready && pauses.is_empty() => Progress::Done(format!("no longer stuck at {position}")),
                None => waiting(ready),
            },
            Self::Request { id, annotations, .. } if json.annotation(annotations[0]) != id => {
                Progress::Failed(format!("somebody has removed or replaced the {}", self.name()))
            }
            Self::Request { condition: type_, id, .. } => {
                let condition = json.condition(type_);
                let is_ours = condition["message"].text().contains(id);
                match condition["status"].text() {
                    "True" if is_ours => Progress::Done(condition["message"].text().into()),
                    "False" if condition["reason"] == REPLAY_REFUSED => match describe(condition) {
                        _ if !is_ours => waiting(ready),
                        cause if cause.contains(REPLAY_STATE) => {
                            Progress::Failed(format!("{cause}, or replay with --discard-state"))
                        }
                        cause => Progress::Failed(cause),
                    },
                    "False" if is_ours || !is_stale(type_) => Progress::Failed(describe(condition)),
                    "Unknown" if is_ours => waiting(condition),
                    _ => waiting(ready),
                }
            }
        }
    }

    /// How to take back a request that has failed, and that the controller would still carry out when it can.
    pub(super) fn withdrawal(&self, object: &Object) -> String {
        match self {
            Self::Request { id, annotations, .. } if object.json.annotation(annotations[0]) == id => {
                let present = annotations.iter().filter(|name| !object.json.annotation(name).is_empty());
                let names = String::from_iter(present.map(|name| format!(" {name}-")));
                let namespace = object.json.namespace();
                format!(". It stays requested; to withdraw it: kubectl annotate -n {namespace} {object}{names}")
            }
            _ => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A KafkaSource whose conditions are written as `type/status/reason/message`.
    fn source(conditions: &[&str]) -> Object {
        let conditions = Vec::from_iter(conditions.iter().map(|text| {
            let fields = ["type", "status", "reason", "message"].into_iter().map(String::from);
            Value::Object(fields.zip(text.splitn(4, '/').map(Value::from)).collect())
        }));
        let json = json!({"metadata": {"annotations": {"id": "new"}}, "status": {"conditions": conditions}});
        Object { kind: Kind::KafkaSource, json }
    }

    #[test]
    fn a_request_ends_only_on_its_own_outcome() {
        let replay = |id: &str| Goal::Request { condition: REPLAYED, id: id.into(), annotations: ["id", "b", "c"] };
        let skip = || Goal::Skipped { position: "t:0=7".into(), was_named: true };
        let refused = "Replayed/False/ReplayFailed/earlier cause";
        let before = source(&[refused]);
        for (goal, conditions, expected) in [
            (Goal::Paused, &["Ready/True"][..], "Waiting"),
            (Goal::Paused, &["Ready/True", "Paused/Unknown/Draining"], "Waiting"),
            (Goal::Paused, &["Ready/False/Schedule", "Paused/True"], "Done"),
            (Goal::Paused, &["Ready/False/InvalidSpec"], "Failed"),
            (Goal::Resumed, &["Ready/True/Paused"], "Waiting"),
            (Goal::Resumed, &["Ready/Unknown/Joining"], "Waiting"),
            (Goal::Resumed, &["Ready/False/Stalled"], "Done"),
            (skip(), &["Ready/False/Stalled/with weir.dev/skip=t:0=7"], "Waiting"),
            (skip(), &["Ready/Unknown/Joining"], "Waiting"),
            (skip(), &["Ready/False/Stalled/with weir.dev/skip=t:0=70"], "Done"),
            (skip(), &["Ready/True"], "Done"),
            (replay("new"), &["Replayed/True//request old is done"], "Waiting"),
            (replay("new"), &[refused], "Waiting"),
            (replay("new"), &["Replayed/False/ReplayFailed/another cause"], "Failed"),
            (replay("new"), &["Replayed/True//request new is done"], "Done"),
            (replay("new"), &["Replayed/Unknown/Replaying/request new waits"], "Waiting"),
            (replay("new"), &["Ready/True", "Replayed/False/ReplayRefused/request new would discard"], "Failed"),
            (replay("new"), &["Ready/True", "Replayed/False/ReplayRefused/request old would discard"], "Waiting"),
            (replay("replaced"), &[], "Failed"),
        ] {
            let found = format!("{:?}", goal.progress(Some(&before), &source(conditions)));
            assert!(found.starts_with(expected), "{conditions:?}: {found}");
        }
        assert!(matches!(replay("new").progress(None, &before), Progress::Failed(_)));
    }

    #[test]
    fn a_sinks_answer_cannot_choose_what_is_skipped() {
        for (condition, expected) in [
            ("Ready/False/Stalled/400: weir.dev/skip=t:0=1; annotate with weir.dev/skip=t:0=7", Some("t:0=7")),
            ("Ready/False/SinkUnavailable/500: weir.dev/skip=t:0=1; records wait", None),
            ("Ready/False/TargetRefusing/500: weir.dev/skip=t:0=1", None),
        ] {
            assert_eq!(stuck_position(&source(&[condition])), expected);
        }
    }
}
