//! Moves a group's offsets before its members may read: replays, and the initial offsets of each topic.
//!
//! Each step is recorded in status before the next begins, so a new leader neither repeats nor skips one.

use std::time::Duration;

use kafka::Connection;
use serde::{Deserialize, Serialize};
use serde_json::json;
use shared::{
    Failure, Pass,
    conditions::{Condition, Truth},
};

use crate::{
    api::{Group, InitialOffset, Replay, ReplayRecord, Strings, stored},
    broker::{Error, Jobs, Located, Request, Task},
    status::{CONSUMERS, REPLAYED, unknown},
};

const INITIALIZED: &str = "weir.dev/initialized";
const REMEMBERED_IDS: usize = 32;
const OTHER_MEMBERS: &str = "waiting for the Kafka group to be empty: stop any other client that uses its id";

#[derive(Default, Serialize, Deserialize)]
struct Initialized {
    group: String,
    topics: Vec<String>,
}

pub(super) struct Step<'a> {
    pub(super) jobs: &'a Jobs,
    pub(super) pass: &'a Pass,
    pub(super) group: &'a Group<'a>,
    pub(super) connection: &'a Result<Connection, Failure>,
    /// Whether the group has no Consumers.
    pub(super) drained: bool,
}

#[derive(Default)]
pub(super) struct Progress {
    /// What members may read. With none, there must be no members.
    pub(super) topics: Vec<String>,
    /// The `Consumers` condition, while a step is not finished.
    pub(super) waiting: Option<Condition>,
    pub(super) replayed: Option<Condition>,
    pub(super) change: Option<(&'static str, String)>,
}

impl Step<'_> {
    /// `records` are the annotations of the group's status.
    pub(super) fn run(&self, records: &mut Strings) -> Progress {
        let Some(request) = &self.group.options.replay else { return self.initialize(records) };
        let record = ReplayRecord::of(records);
        if record.has_done(&request.id) {
            let done = Condition::new(REPLAYED, Truth::True, "", &format!("request {} is done", request.id));
            return Progress { replayed: Some(done), ..self.initialize(records) };
        }
        let mut progress = Progress::default();
        let mut waiting = unknown(CONSUMERS, "Replaying", &format!("request {} is under way", request.id));
        match self.replay(request, record) {
            Some(Ok(record)) => {
                progress.change =
                    record.done.then(|| ("Replayed", format!("moved the offsets for request {}", record.id)));
                records.insert(ReplayRecord::ANNOTATION.to_owned(), json!(record).to_string());
                self.pass.again_in(Duration::ZERO);
            }
            Some(Err(Error::HasMembers)) => waiting.message = OTHER_MEMBERS.to_owned(),
            Some(Err(Error::Other(cause))) => waiting = self.failed("ReplayFailed", &cause),
            None => {}
        }
        progress.replayed = Some(Condition::new(REPLAYED, waiting.status, &waiting.reason, &waiting.message));
        Progress { waiting: Some(waiting), ..progress }
    }

    /// The record after the next step.
    fn replay(&self, request: &Replay, mut record: ReplayRecord) -> Option<Result<ReplayRecord, Error>> {
        if !self.drained {
            return None;
        }
        if record.id == request.id {
            return Some(self.poll(Task::Commit(record.to.clone()))?.map(|_| ReplayRecord { done: true, ..record }));
        }
        record.earlier_ids.extend(record.done.then_some(record.id));
        record.earlier_ids.drain(..record.earlier_ids.len().saturating_sub(REMEMBERED_IDS));
        Some(self.poll(Task::Locate(self.group.consumer().topics.clone(), request.to))?.map(|located| ReplayRecord {
            id: request.id.clone(),
            done: false,
            from: located.committed,
            to: located.found,
            earlier_ids: record.earlier_ids,
        }))
    }

    fn initialize(&self, records: &mut Strings) -> Progress {
        let spec = self.group.consumer();
        let group = spec.configs.group_id().to_owned();
        let before = stored::<Initialized>(records, INITIALIZED).filter(|it| it.group == group).unwrap_or_default();
        let (settled, new): (Vec<_>, Vec<_>) = spec.topics.iter().cloned().partition(|it| before.topics.contains(it));
        let result = if new.is_empty() || spec.initial_offset() == InitialOffset::Earliest {
            self.jobs.forget(&self.group.object.uid);
            Some(Ok(Located::default()))
        } else {
            self.poll(Task::SkipToEnd(new))
        };
        let pending = |message| Some(unknown(CONSUMERS, "InitializeOffset", message));
        let (topics, waiting) = match result {
            Some(Ok(_)) => {
                let record = Initialized { group, topics: spec.topics.clone() };
                records.insert(INITIALIZED.to_owned(), json!(record).to_string());
                (record.topics, None)
            }
            // Our own members step out for a moment, as Kafka takes no offsets from outside while they are in.
            Some(Err(Error::HasMembers)) => (Vec::new(), pending(OTHER_MEMBERS)),
            Some(Err(Error::Other(cause))) => (settled, Some(self.failed("InitializeOffset", &cause))),
            None => (settled, pending("committing the initial offsets")),
        };
        Progress { topics, waiting, ..Progress::default() }
    }

    fn poll(&self, task: Task) -> Option<Result<Located, Error>> {
        let connection = self.connection.as_ref().ok()?.clone();
        let request = Request { connection, group_id: self.group.consumer().configs.group_id().to_owned(), task };
        self.jobs.poll(self.pass, self.group.object, request)
    }

    /// Stalled, because the job has its own backoff.
    fn failed(&self, reason: &'static str, cause: &str) -> Condition {
        let message = format!("Kafka at {}: {cause}", self.group.servers.join(","));
        Condition::failed(CONSUMERS, &Failure::stalled(reason, message))
    }
}
