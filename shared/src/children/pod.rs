//! The pods of children: tidying what users write for them, how many there are, and why they do not run.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::{Object, api::conditions::Condition};

/// How long a restarted container must run to count as recovered. Without a readiness probe, one that keeps crashing is
/// ready for a moment after each start.
const STABLE_AFTER: Duration = Duration::from_secs(30);

/// The pods that the spec of a Deployment or a StatefulSet wants, or that its status has.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    /// All of them. A spec has only this count.
    pub replicas: i32,
    /// Those that are ready.
    pub ready_replicas: i32,
    /// Those of the present template.
    pub updated_replicas: i32,
    /// Those that have been ready for `minReadySeconds`.
    pub available_replicas: i32,
}

/// Why a pod does not run, worded for a condition.
pub struct Trouble {
    /// `Unschedulable`, `ImagePullFailed`, `ContainerCannotStart` or `ContainerCrashing`.
    pub reason: &'static str,
    /// Names the pod, and the container.
    pub message: String,
    /// The time after which it no longer counts, if the container keeps running.
    pub passes_in: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Detail>,
    running: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    reason: String,
    message: String,
    exit_code: i32,
    started_at: Option<Timestamp>,
}

/// Removes null fields at every depth: `env:` with no value means the same as no `env`.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// What keeps `pod` from running, if its status tells.
///
/// A pod that has ended, as by an eviction, has none: it stays listed, but its successor is the one that must run.
pub fn trouble(pod: &Object, now: Timestamp) -> Option<Trouble> {
    let (name, status) = (&pod.key.name, pod.parse::<PodStatus>("status").ok()?);
    if matches!(status.phase.as_str(), "Failed" | "Succeeded") {
        return None;
    }
    if let Some(condition) = status.conditions.iter().find(|condition| condition.reason == "Unschedulable") {
        let message = format!("pod {name}: {}", condition.message);
        return Some(Trouble { reason: "Unschedulable", message, passes_in: None });
    }
    // Exit code 0 is a success only for an init container: the Java instance exits with 0 when its function fails.
    let is_done = |init: &&Container| init.state.terminated.as_ref().is_some_and(|exit| exit.exit_code == 0);
    let unfinished = status.init_container_statuses.iter().filter(|init| !is_done(init));
    unfinished.chain(&status.container_statuses).find_map(|container| container_trouble(name, container, now))
}

fn container_trouble(pod: &str, container: &Container, now: Timestamp) -> Option<Trouble> {
    let Container { name, state, last_state } = container;
    if let Some(waiting) = &state.waiting {
        let reason = match waiting.reason.as_str() {
            "" | "ContainerCreating" | "PodInitializing" | "CrashLoopBackOff" => None,
            image if image.contains("Image") => Some("ImagePullFailed"),
            _ => Some("ContainerCannotStart"),
        };
        if let Some(reason) = reason {
            let message = format!("pod {pod}, container {name}: {}: {}", waiting.reason, waiting.message);
            return Some(Trouble { reason, message, passes_in: None });
        }
    }
    let exit = state.terminated.as_ref().or(last_state.terminated.as_ref())?;
    let passes_in = match state.running.as_ref().and_then(|running| running.started_at) {
        Some(started) => Some(STABLE_AFTER.checked_sub(now.duration_since(started).try_into().unwrap_or_default())?),
        None => None,
    };
    let last_words = if exit.message.is_empty() { String::new() } else { format!(": {}", exit.message.trim()) };
    let message = format!(
        "pod {pod}, container {name} exited with code {} ({}){last_words}: see kubectl logs {pod} -c {name} --previous",
        exit.exit_code, exit.reason
    );
    Some(Trouble { reason: "ContainerCrashing", message, passes_in })
}
