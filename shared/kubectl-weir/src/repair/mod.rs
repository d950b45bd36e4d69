//! `pause`, `resume`, `replay`, `skip` and `redrive`: each writes what a user could write, and follows the status.

mod progress;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use delivery::{
    PAUSED, REPLAY_ID, REPLAY_STATE, REPLAY_TO,
    dead_letter::{MAX_SKIPPED, REDRIVE_FILTER, REDRIVE_ID, REDRIVE_RATE, Redrive, SKIP},
};
use jiff::Timestamp;
use kafka::replay::ReplayTarget;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

pub(crate) use self::progress::stuck_position;
use self::progress::{Goal, Progress, REDRIVEN, REPLAYED, is_position};
use crate::{
    api::{Api, Error},
    cli::{Format, duration},
    json::Json,
    kinds::{Kind, Object},
    output,
};

const POLL: Duration = Duration::from_millis(500);
/// A failure that status showed before the request counts as the request's own if it stays so long.
const STALE_FOR: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub(crate) struct Common {
    /// A KafkaSource, ConsumerGroup, NATSTrigger or StreamProcessor, as KIND/NAME or NAME
    object: String,
    /// Follow the status until it is done
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set)]
    wait: bool,
    /// How long to wait; 0 for no limit
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    #[arg(short, long, default_value = "text")]
    output: Format,
}

#[derive(clap::Args)]
pub(crate) struct PauseArgs {
    #[command(flatten)]
    common: Common,
    /// Pause a trigger on core NATS, which misses what is published meanwhile
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub(crate) struct ReplayArgs {
    #[command(flatten)]
    common: Common,
    /// earliest, latest, a time, a duration ago such as 2h, Kafka's TOPIC:PARTITION=OFFSET,… or JetStream's sequence
    #[arg(long, value_name = "POSITION")]
    to: String,
    /// Let a StreamProcessor lose state that the replay does not build again
    #[arg(long)]
    discard_state: bool,
}

#[derive(clap::Args)]
pub(crate) struct SkipArgs {
    #[command(flatten)]
    common: Common,
    /// The event, as status names it [default: the one that the object is stuck at]
    position: Option<String>,
    /// Drop the event if the object has no place for dead letters
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub(crate) struct RedriveArgs {
    #[command(flatten)]
    common: Common,
    /// Only the dead letters that pass this CloudEvents SQL
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// Dead letters in a second [default: 100]
    #[arg(long)]
    rate: Option<String>,
    /// Replace a redrive that is under way
    #[arg(long)]
    force: bool,
}

pub(crate) async fn pause(api: &Api, PauseArgs { common, force }: PauseArgs) -> Result<()> {
    let object = common.find(api).await?;
    ensure!(
        force || !object.is_core_nats(),
        "{object} reads core NATS, and would miss what is published during the pause: add --force to accept that"
    );
    common.request(api, &object, &paused(&object, true), &Goal::Paused).await
}

pub(crate) async fn resume(api: &Api, common: Common) -> Result<()> {
    let object = common.find(api).await?;
    common.request(api, &object, &paused(&object, false), &Goal::Resumed).await
}

pub(crate) async fn replay(api: &Api, ReplayArgs { common, to, discard_state }: ReplayArgs) -> Result<()> {
    let object = common.find(api).await?;
    ensure!(!object.is_core_nats(), "{object} reads core NATS, which keeps nothing to replay");
    ensure!(!discard_state || object.kind == Kind::Processor, "only a StreamProcessor has state to discard");
    let (id, to) = (new_id(), replay_target(object.kind, &to, Timestamp::now())?);
    check_topics(&object, &to, None)?;
    // An earlier skip would set its event aside again.
    let state = discard_state.then_some("discard");
    let patch = annotations(json!({REPLAY_ID: id, REPLAY_TO: to, REPLAY_STATE: state, SKIP: null}));
    let goal = Goal::Request { condition: REPLAYED, id, annotations: [REPLAY_ID, REPLAY_TO, REPLAY_STATE] };
    common.request(api, &object, &patch, &goal).await
}

pub(crate) async fn redrive(api: &Api, RedriveArgs { common, filter, rate, force }: RedriveArgs) -> Result<()> {
    let object = common.find(api).await?;
    ensure!(object.dead_letter_topic().is_some(), "{object} keeps no dead letters in its broker");
    ensure!(
        force || object.json.condition(REDRIVEN)["status"] != "Unknown",
        "a redrive of {object} is under way: add --force to replace it"
    );
    let id = new_id();
    let values = json!({REDRIVE_ID: id, REDRIVE_FILTER: filter, REDRIVE_RATE: rate});
    Redrive::parse(|name| values[name].as_str())
        .map_err(|(name, fault)| anyhow!("--{}: {fault}", name.rsplit('-').next().unwrap_or(name)))?;
    let goal = Goal::Request { condition: REDRIVEN, id, annotations: [REDRIVE_ID, REDRIVE_FILTER, REDRIVE_RATE] };
    common.request(api, &object, &annotations(values), &goal).await
}

pub(crate) async fn skip(api: &Api, SkipArgs { common, position, force }: SkipArgs) -> Result<()> {
    let object = common.find(api).await?;
    ensure!(!object.is_core_nats(), "{object} reads core NATS, whose messages have no position");
    let stuck = stuck_position(&object);
    let position = position.as_deref().or(stuck);
    let position = position.with_context(|| format!("the status of {object} names no stuck event"))?;
    ensure!(is_position(object.kind, position), "{position} is no position of a {}", object.kind.name());
    check_topics(&object, position, object.dead_letter_topic())?;
    let is_kept = object.kind == Kind::Processor
        || object.dead_letter_topic().is_some()
        || !object.spec()["delivery"]["deadLetterSink"].is_null();
    ensure!(
        force || is_kept,
        "{object} has no place for dead letters, so {position} would be lost: add one, or --force"
    );
    let patch = annotations(json!({SKIP: with_position(object.json.annotation(SKIP), position)}));
    let goal = Goal::Skipped { position: position.to_owned(), was_named: stuck == Some(position) };
    common.request(api, &object, &patch, &goal).await
}

fn annotations(values: Value) -> Value {
    json!({"metadata": {"annotations": values}})
}

fn paused(object: &Object, is_paused: bool) -> Value {
    match object.kind {
        Kind::Trigger => json!({"spec": {"paused": is_paused.then_some(true)}}),
        _ => annotations(json!({PAUSED: is_paused.then_some("true")})),
    }
}

fn new_id() -> String {
    format!("{}-{:04x}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"), fastrand::u16(..))
}

/// Checks a target here, because a KafkaSource with a bad one would stop being ready.
fn replay_target(kind: Kind, text: &str, now: Timestamp) -> Result<String> {
    let is_number = text.parse::<u64>().is_ok();
    let ago = duration(text).ok().filter(|_| !is_number).and_then(|ago| now.checked_sub(ago).ok());
    let text = ago.map_or_else(|| text.to_owned(), |time| time.to_string());
    match (kind, ReplayTarget::parse(&text)) {
        (Kind::Trigger, _) if is_position(kind, &text) => Ok(text),
        (Kind::Trigger, Err(_) | Ok(ReplayTarget::Offsets(_))) => {
            bail!("--to must be earliest, latest, a time such as 2026-01-31T12:00:00Z, or a sequence of the stream")
        }
        (_, Err(fault)) => bail!("--to {fault}"),
        (_, Ok(_)) => Ok(text),
    }
}

/// Fails if `positions` name a topic that a KafkaSource or a ConsumerGroup does not read, and that is not `also`. The
/// controller would refuse the whole object.
fn check_topics(object: &Object, positions: &str, also: Option<&str>) -> Result<()> {
    if matches!(object.kind, Kind::KafkaSource | Kind::ConsumerGroup) {
        let topics = Vec::from_iter(object.topics());
        for (topic, ..) in kafka::replay::positions(positions).unwrap_or_default() {
            let is_read = topics.contains(&topic.as_str()) || also == Some(topic.as_str());
            ensure!(is_read, "{object} does not read {topic}, only these: {}", topics.join(", "));
        }
    }
    Ok(())
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty())
}

/// Adds `position` to a list, whose oldest entries make room.
fn with_position(list: &str, position: &str) -> String {
    let mut all = Vec::from_iter(entries(list).filter(|it| *it != position));
    all.push(position);
    all[all.len().saturating_sub(MAX_SKIPPED)..].join(",")
}

impl Common {
    async fn find(&self, api: &Api) -> Result<Object> {
        Object::find_to_write(api, Kind::CONSUMERS, &self.object).await
    }

    /// Writes `patch`, and follows the object to `goal`.
    async fn request(&self, api: &Api, object: &Object, patch: &Value, goal: &Goal) -> Result<()> {
        let written = api.patch(object.kind.resource(), object.json.name(), patch).await?;
        let is_followed = self.wait && !matches!(goal, Goal::Skipped { was_named: false, .. });
        let message = match is_followed {
            true => self.follow(api, object, goal).await?,
            false => format!("{} requested", goal.name()),
        };
        match self.output {
            Format::Text => output::lines([format!("{object}: {message}")]),
            Format::Json => output::json(&json!({
                "kind": object.kind.name(), "namespace": written.namespace(), "name": written.name(),
                "patch": patch, "done": is_followed, "message": message,
            })),
        }
    }

    async fn follow(&self, api: &Api, before: &Object, goal: &Goal) -> Result<String> {
        let (started, mut shown) = (Instant::now(), String::new());
        loop {
            let message = match Object::get(api, before.kind, before.json.name()).await {
                Ok(object) => match goal.progress((started.elapsed() < STALE_FOR).then_some(before), &object) {
                    Progress::Waiting(message) => message,
                    Progress::Failed(message) => bail!("{before}: {message}{}", goal.withdrawal(&object)),
                    Progress::Done(message) => {
                        clear(api, object, goal).await;
                        return Ok(message);
                    }
                },
                Err(Error::Other(passing)) => passing,
                Err(error) => return Err(error.into()),
            };
            if !self.timeout.is_zero() && started.elapsed() >= self.timeout {
                bail!(
                    "{before}: the {} is not done after {:?}, and stays requested: {message}",
                    goal.name(),
                    self.timeout
                );
            }
            if message != shown {
                output::note(&format!("{before}: {message}"));
                shown = message;
            }
            sleep(POLL).await;
        }
    }
}

/// The annotations' new values that take a finished request off `object`, if it is still there.
fn removal(object: &Object, goal: &Goal) -> Option<Value> {
    match goal {
        Goal::Paused | Goal::Resumed => None,
        Goal::Skipped { position, .. } => {
            let (own, others): (Vec<_>, Vec<_>) =
                entries(object.json.annotation(SKIP)).partition(|it| *it == position.as_str());
            (!own.is_empty()).then(|| json!({SKIP: (!others.is_empty()).then(|| others.join(","))}))
        }
        Goal::Request { id, annotations: names, .. } => (object.json.annotation(names[0]) == id)
            .then(|| Value::Object(names.iter().map(|name| ((*name).to_owned(), Value::Null)).collect())),
    }
}

/// Removes a finished request, or a copy of the object would run it again, and a replay would repeat a skip.
async fn clear(api: &Api, mut object: Object, goal: &Goal) {
    for _ in 0..5 {
        let Some(mut patch) = removal(&object, goal).map(annotations) else { return };
        // The version keeps a request that somebody has made since.
        patch["metadata"]["resourceVersion"] = object.json["metadata"]["resourceVersion"].clone();
        if api.patch(object.kind.resource(), object.json.name(), &patch).await.is_ok() {
            return;
        }
        object = Object::get(api, object.kind, object.json.name()).await.unwrap_or(object);
    }
    output::note(&format!("note: could not remove the {} from the annotations of {object}", goal.name()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_target_fits_the_broker() {
        let now = "2026-01-31T12:00:00Z".parse().unwrap();
        for (kind, text, expected) in [
            (Kind::KafkaSource, "earliest", Some("earliest")),
            (Kind::KafkaSource, "t:0=17", Some("t:0=17")),
            (Kind::KafkaSource, "17", None),
            (Kind::Processor, "90m", Some("2026-01-31T10:30:00Z")),
            (Kind::Trigger, "17", Some("17")),
            (Kind::Trigger, "0", None),
            (Kind::Trigger, "t:0=17", None),
            (Kind::Trigger, "2026-01-01T00:00:00Z", Some("2026-01-01T00:00:00Z")),
        ] {
            assert_eq!(replay_target(kind, text, now).ok().as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn a_position_names_a_topic_that_is_read() {
        let source = Object { kind: Kind::KafkaSource, json: json!({"spec": {"topics": ["a, b", "c"]}}) };
        for (positions, also, is_valid) in [
            ("b:0=1,c:1=2", None, true),
            ("a:0=1,wrong:0=1", None, false),
            ("dead:0=1", Some("dead"), true),
            ("wrong:0=1", Some("dead"), false),
            ("earliest", None, true),
            ("2026-01-31T12:00:00Z", None, true),
        ] {
            assert_eq!(check_topics(&source, positions, also).is_ok(), is_valid, "{positions}");
        }
    }

    #[test]
    fn a_finished_skip_removes_only_its_position() {
        let goal = Goal::Skipped { position: "7".into(), was_named: true };
        for (list, expected) in
            [("7", Some(json!({SKIP: null}))), ("6, 7,70", Some(json!({SKIP: "6,70"}))), ("70", None), ("", None)]
        {
            let trigger = Object { kind: Kind::Trigger, json: annotations(json!({SKIP: list})) };
            assert_eq!(removal(&trigger, &goal), expected, "{list}");
        }
    }

    #[test]
    fn a_skip_keeps_the_earlier_ones_that_fit() {
        assert_eq!(with_position("", "7"), "7");
        assert_eq!(with_position("7, 8", "7"), "8,7");
        let list = |from: usize, to: usize| Vec::from_iter((from..=to).map(|it| it.to_string())).join(",");
        assert_eq!(with_position(&list(1, 100), "101"), list(2, 101));
    }
}
