//! The durable consumers that a trigger owns, one for each target. Only the leader changes them.

use std::time::Duration;

use md5::{Digest, Md5};
use serde_json::{Value, json};
use shared::Failure;

use super::{
    Connection, TargetId, TriggerId,
    jetstream::{Api, CONSUMER_NOT_FOUND, STREAM_NOT_FOUND, nanos},
};
use crate::api::{DeletionPolicy, Durables, Start, subject};

const OWNER: &str = "weir.dev/trigger";
/// How long the durable of a target that has left keeps its place. A Function is often deleted only to be made again.
const ORPHAN_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Free of the UID, so that a trigger which is made again finds the durables that it retained.
pub(super) fn name(trigger: &TriggerId, target: &TargetId) -> String {
    prefix(trigger) + &part(target.token())
}

pub(crate) fn prefix(trigger: &TriggerId) -> String {
    format!("weir_{}_{}_", trigger.namespace, part(&trigger.name))
}

/// A consumer's name has no dots and at most 255 bytes. A Kubernetes name has neither `_` nor `~`.
fn part(name: &str) -> String {
    let plain = name.replace('.', "~");
    match plain.get(..56).filter(|_| plain.len() > 90) {
        Some(head) => format!("{head}~~{:x}", Md5::digest(name)),
        None => plain,
    }
}

/// The namespace of the trigger that made this consumer, if one did.
pub(super) fn owning_namespace(config: &Value) -> Option<&str> {
    Some(config["metadata"][OWNER].as_str()?.split_once('/')?.0)
}

pub(super) fn is_owned_by(config: &Value, trigger: &TriggerId) -> bool {
    config["metadata"][OWNER] == trigger.to_string()
}

/// Whether a subscription fails only for want of what [`ensure`] provides.
pub(crate) fn is_absence(failure: &Failure) -> bool {
    [STREAM_NOT_FOUND, CONSUMER_NOT_FOUND].contains(&failure.reason)
}

/// Creates and updates the durables of `targets`, and lets those of former targets expire.
///
/// One durable that the server refuses does not hold up the others.
pub(crate) async fn ensure(
    connection: &Connection,
    trigger: &TriggerId,
    wanted: &Durables,
    targets: &[TargetId],
) -> Result<(), Failure> {
    let api = Api::new(connection, &wanted.stream)?;
    // The server accepts a filter that can never match. The check is a courtesy, for which no permission is needed.
    if let Ok(subjects) = api.subjects().await
        && !subjects.iter().any(|stored| subject::overlaps(stored, &wanted.topic))
    {
        let message = format!("stream {} stores no subject that spec.topic matches", wanted.stream);
        return Err(Failure::retry("TopicNotInStream", message));
    }
    let existing = owned_names(&api, trigger).await?;
    let names: Vec<_> = targets.iter().map(|target| name(trigger, target)).collect();
    let mut result = Ok(());
    for name in &names {
        result = result.and(ensure_one(&api, trigger, name, wanted).await);
    }
    let lifetime = if wanted.deletion_policy == DeletionPolicy::Retain { Duration::ZERO } else { ORPHAN_LIFETIME };
    for name in existing.iter().filter(|name| !names.contains(name)) {
        if let Some(live) = api.consumer(name).await?.filter(|live| is_owned_by(live, trigger)) {
            update(&api, name, &live, &json!({"inactive_threshold": nanos(lifetime)})).await?;
        }
    }
    result
}

async fn ensure_one(api: &Api<'_>, trigger: &TriggerId, name: &str, wanted: &Durables) -> Result<(), Failure> {
    let changeable = json!({
        "filter_subject": wanted.topic,
        "ack_wait": nanos(wanted.ack_wait),
        "max_ack_pending": wanted.max_ack_pending,
        "max_deliver": -1,
        "inactive_threshold": 0,
    });
    match api.consumer(name).await? {
        Some(live) if is_owned_by(&live, trigger) => update(api, name, &live, &changeable).await,
        Some(_) => {
            let message = format!("consumer {name} exists, but this trigger did not make it; delete it or bind to it");
            Err(Failure::retry("ConsumerConflict", message))
        }
        None => {
            let fixed =
                json!({"durable_name": name, "ack_policy": "explicit", "metadata": {OWNER: trigger.to_string()}});
            api.put_consumer("create", name, merged(&merged(&fixed, &start(wanted.start)), &changeable)).await
        }
    }
}

async fn update(api: &Api<'_>, name: &str, live: &Value, fields: &Value) -> Result<(), Failure> {
    // The server leaves zeros out.
    let holds = |(key, value): (&String, &Value)| live[key] == *value || (live[key].is_null() && *value == 0);
    if fields.as_object().into_iter().flatten().all(holds) {
        return Ok(());
    }
    api.put_consumer("update", name, merged(live, fields)).await
}

/// Deletes the trigger's durables on a stream, except one that it now binds to.
pub(crate) async fn delete(
    connection: &Connection,
    trigger: &TriggerId,
    stream: &str,
    except: Option<&str>,
) -> Result<(), Failure> {
    let api = Api::new(connection, stream)?;
    let names = match owned_names(&api, trigger).await {
        Err(failure) if failure.reason == STREAM_NOT_FOUND => return Ok(()),
        names => names?,
    };
    for name in names.iter().filter(|name| Some(name.as_str()) != except) {
        if api.consumer(name).await?.is_some_and(|live| is_owned_by(&live, trigger)) {
            api.delete_consumer(name).await?;
        }
    }
    Ok(())
}

async fn owned_names(api: &Api<'_>, trigger: &TriggerId) -> Result<Vec<String>, Failure> {
    let prefix = prefix(trigger);
    Ok(api.consumer_names().await?.into_iter().filter(|name| name.starts_with(&prefix)).collect())
}

fn start(start: Start) -> Value {
    match start {
        Start::New => json!({"deliver_policy": "new"}),
        Start::All => json!({"deliver_policy": "all"}),
        Start::Last => json!({"deliver_policy": "last"}),
        Start::LastPerSubject => json!({"deliver_policy": "last_per_subject"}),
        Start::Sequence(sequence) => json!({"deliver_policy": "by_start_sequence", "opt_start_seq": sequence}),
        Start::Time(time) => json!({"deliver_policy": "by_start_time", "opt_start_time": time}),
    }
}

fn merged(base: &Value, fields: &Value) -> Value {
    let entries = [base, fields].into_iter().filter_map(Value::as_object).flatten();
    entries.map(|(key, value)| (key.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(namespace: &str, trigger: &str, function: &str) -> String {
        name(&TriggerId { namespace: namespace.into(), name: trigger.into() }, &TargetId::Function(function.into()))
    }

    #[test]
    fn names_are_legal_and_distinct() {
        assert_eq!(named("shop", "new.orders", "bill"), "weir_shop_new~orders_bill");
        let shortened = format!("weir_n_t_{}~~789851dfa4c03563e9cef5f7bc050a7e", "a".repeat(56));
        assert_eq!(named("n", "t", &"a".repeat(91)), shortened);
        let [namespace, exact, long] = [63, 90, 252].map(|length| "a".repeat(length));
        assert!(named(&namespace, &exact, &exact).len() <= 255);
        assert!(named(&namespace, &long, &long).len() <= 255);
        assert_ne!(named("a", &format!("{long}x"), "f"), named("a", &format!("{long}y"), "f"));
    }
}
