//! Sets a group's offsets before its members may read: restores expired ones, runs replays, and commits the initial
//! offsets of each topic.
//!
//! Each step is recorded in status before the next begins, so a new leader neither repeats nor skips one.

use std::time::Duration;

use kafka::Connection;
use serde::{Deserialize, Serialize};
use serde_json::json;
use shared::{
    Failure, Pass,
    api::{
        conditions::{Condition, ConditionStatus},
        gap::Gap,
    },
};

use crate::{
    api::{Group, InitialOffset, Replay, ReplayRecord, SavedOffsets, Strings, stored},
    broker::{Error, Jobs, Request, Task, TaskOutput},
    status::{CONSUMERS, REPLAYED},
};

const INITIALIZED: &str = "weir.dev/initialized";
const OTHER_MEMBERS: &str = "waiting for the Kafka group to be empty: stop any other client that uses its id";

#[derive(Default, Serialize, Deserialize)]
struct Initialized {
    group: String,
    topics: Vec<String>,
}

pub(super) struct OffsetReconciler<'a> {
    pub(super) jobs: &'a Jobs,
    pub(super) pass: &'a Pass,
    pub(super) group: &'a Group<'a>,
    pub(super) connection: &'a Result<Connection, Failure>,
    /// `connection`, or the cached one if its Secret is gone. It is only used to read offsets.
    pub(super) last_connection: Option<Connection>,
    pub(super) may_replay: Result<(), Failure>,
    /// Whether the group wants no members, or cannot have any. Kafka would let its offsets expire.
    pub(super) is_idle: bool,
    /// Whether the group has no Consumers.
    pub(super) drained: bool,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The topics that members may read. If it is empty, the group must have no Consumers.
    pub(super) topics: Vec<String>,
    /// The `Consumers` condition, while a step is not finished.
    pub(super) waiting: Option<Condition>,
    pub(super) replayed: Option<Condition>,
    pub(super) change: Option<(&'static str, String)>,
    pub(super) gaps: Vec<Gap>,
}

/// The topics whose initial offsets are not set yet. `annotations` are those of the group's status.
pub(super) fn new_topics(group: &Group<'_>, annotations: &Strings) -> Vec<String> {
    let spec = group.consumer();
    let before = stored::<Initialized>(annotations, INITIALIZED).filter(|it| it.group == spec.configs.group_id());
    let initialized = before.unwrap_or_default().topics;
    spec.topics.iter().filter(|topic| !initialized.contains(topic)).cloned().collect()
}

impl OffsetReconciler<'_> {
    /// Takes the next step, and records it in `annotations`, which are those of the group's status.
    pub(super) fn run(&self, annotations: &mut Strings) -> Progress {
        let record = ReplayRecord::of(annotations);
        let request = self.group.options.replay.as_ref();
        let pending = request.filter(|request| !record.has_done(&request.id));
        let done = request.filter(|_| pending.is_none()).map(|request| format!("request {} is done", request.id));
        let replayed = done.map(|done| Condition::new(REPLAYED, ConditionStatus::True, "", &done));
        // A refused replay leaves the members running.
        let (pending, replayed) = match &self.may_replay {
            Err(refusal) if pending.is_some() => (None, Some(Condition::failed(REPLAYED, refusal))),
            _ => (pending, replayed),
        };
        let is_needed = |saved: &SavedOffsets| {
            pending.is_some()
                || !self.is_idle
                || saved.group != self.group.consumer().configs.group_id()
                || !new_topics(self.group, annotations).is_empty()
        };
        if let Some(saved) = stored(annotations, SavedOffsets::ANNOTATION).filter(is_needed) {
            return Progress { replayed, ..self.restore(saved, annotations) };
        }
        let Some(request) = pending else { return Progress { replayed, ..self.initialize(annotations) } };
        let mut progress = Progress::default();
        let mut waiting = Condition::unknown(CONSUMERS, "Replaying", &format!("request {} is under way", request.id));
        match self.replay(request, record) {
            Some(Ok(record)) => {
                progress.change =
                    record.done.then(|| ("Replayed", format!("moved the offsets for request {}", record.id)));
                annotations.insert(ReplayRecord::ANNOTATION.to_owned(), json!(record).to_string());
                self.pass.requeue_after(Duration::ZERO);
            }
            Some(Err(Error::HasMembers)) => waiting.message = OTHER_MEMBERS.to_owned(),
            Some(Err(Error::Other(cause))) => waiting = self.failed("ReplayFailed", &cause),
            None => {}
        }
        progress.replayed = Some(Condition::new(REPLAYED, waiting.status, &waiting.reason, &waiting.message));
        Progress { waiting: Some(waiting), ..progress }
    }

    /// Advances a replay by one step, and returns the updated record. `None` while it waits.
    fn replay(&self, request: &Replay, record: ReplayRecord) -> Option<Result<ReplayRecord, Error>> {
        if !self.drained {
            return None;
        }
        if record.id == request.id {
            return Some(self.poll(Task::Commit(record.to.clone()))?.map(|_| ReplayRecord { done: true, ..record }));
        }
        let target = self.poll(Task::ResolveTarget(self.group.consumer().topics.clone(), request.to.clone()))?;
        Some(target.map(|output| record.next(&request.id, output.committed, output.target)))
    }

    /// Commits again what Kafka has dropped while the group had no members.
    fn restore(&self, saved: SavedOffsets, annotations: &mut Strings) -> Progress {
        let is_ours = saved.group == self.group.consumer().configs.group_id();
        let mut progress = Progress::default();
        let mut waiting =
            Condition::unknown(CONSUMERS, "InitializeOffset", "checking that the group's offsets have not expired");
        match if is_ours { self.poll(Task::Restore(saved)) } else { Some(Ok(TaskOutput::default())) } {
            Some(Ok(output)) => {
                progress.gaps = output.gaps;
                annotations.remove(SavedOffsets::ANNOTATION);
                self.pass.requeue_after(Duration::ZERO);
            }
            Some(Err(Error::HasMembers)) => waiting.message = OTHER_MEMBERS.to_owned(),
            Some(Err(Error::Other(cause))) => waiting = self.failed("InitializeOffset", &cause),
            None => {}
        }
        Progress { waiting: Some(waiting), ..progress }
    }

    /// Saves the offsets of an idle, drained group in its status. Kafka keeps them for days yet, so a failure is only
    /// retried.
    fn save(&self, annotations: &mut Strings) {
        let spec = self.group.consumer();
        if !self.is_idle || !self.drained || annotations.contains_key(SavedOffsets::ANNOTATION) {
            self.jobs.forget(&self.group.object.uid);
        } else if let Some(Ok(TaskOutput { committed, topic_ids, .. })) =
            self.poll_with(self.last_connection.as_ref(), Task::Save(spec.topics.clone()))
        {
            let saved = SavedOffsets { group: spec.configs.group_id().to_owned(), offsets: committed, topic_ids };
            annotations.insert(SavedOffsets::ANNOTATION.to_owned(), json!(saved).to_string());
        }
    }

    fn initialize(&self, annotations: &mut Strings) -> Progress {
        let spec = self.group.consumer();
        let (group, new) = (spec.configs.group_id().to_owned(), new_topics(self.group, annotations));
        let initialized = Vec::from_iter(spec.topics.iter().filter(|topic| !new.contains(topic)).cloned());
        let result = if new.is_empty() || spec.initial_offset() == InitialOffset::Earliest {
            Some(Ok(TaskOutput::default()))
        } else {
            self.poll(Task::SkipToEnd(new))
        };
        let pending = |message| Some(Condition::unknown(CONSUMERS, "InitializeOffset", message));
        let (topics, waiting) = match result {
            Some(Ok(_)) => {
                let record = Initialized { group, topics: spec.topics.clone() };
                annotations.insert(INITIALIZED.to_owned(), json!(record).to_string());
                self.save(annotations);
                // An idle group gets no Consumers: one would start as soon as it could, before the offsets are
                // restored.
                (if self.is_idle { Vec::new() } else { record.topics }, None)
            }
            // Stop our own members briefly, because Kafka accepts no outside commit while the group has members.
            Some(Err(Error::HasMembers)) => (Vec::new(), pending(OTHER_MEMBERS)),
            Some(Err(Error::Other(cause))) => (initialized, Some(self.failed("InitializeOffset", &cause))),
            None => (initialized, pending("committing the initial offsets")),
        };
        Progress { topics, waiting, ..Progress::default() }
    }

    fn poll(&self, task: Task) -> Option<Result<TaskOutput, Error>> {
        self.poll_with(self.connection.as_ref().ok(), task)
    }

    fn poll_with(&self, connection: Option<&Connection>, task: Task) -> Option<Result<TaskOutput, Error>> {
        let connection = connection?.clone();
        let request = Request { connection, group_id: self.group.consumer().configs.group_id().to_owned(), task };
        self.jobs.poll(self.pass, self.group.object, request)
    }

    /// The condition for a failed job. It is stalled, not retried, because the job has its own backoff.
    fn failed(&self, reason: &'static str, cause: &str) -> Condition {
        let message = format!("Kafka at {}: {cause}", self.group.servers.join(","));
        Condition::failed(CONSUMERS, &Failure::stalled(reason, message))
    }
}
