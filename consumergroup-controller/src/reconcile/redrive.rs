//! Runs a group's redrives, and reports on its dead-letter topic. One of its Consumers does the work.
//!
//! A redrive's end is in status before a Consumer hears of it, so no restart moves it.

use std::{sync::Arc, time::Duration};

use kafka::Connection;
use serde_json::json;
use shared::{
    Failure, Object, Pass,
    api::conditions::{Condition, ConditionStatus},
};

use crate::{
    api::*,
    broker::{Error, Jobs, Request, Task},
    status::{DEAD_LETTER_TOPIC_READY, REDRIVEN},
};

const UNUSABLE: &str = "DeadLetterTopicUnusable";

pub(super) struct RedriveReconciler<'a> {
    /// Not those of the group's offsets, as an object has one job at a time in each.
    pub(super) jobs: &'a Jobs,
    pub(super) pass: &'a Pass,
    pub(super) group: &'a Group<'a>,
    pub(super) connection: Option<&'a Connection>,
    pub(super) consumers: &'a [Arc<Object>],
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) task: Option<DeadLetterTask>,
    pub(super) conditions: Vec<Condition>,
    pub(super) change: Option<(&'static str, String)>,
}

impl RedriveReconciler<'_> {
    /// Takes the next step, and records it in `annotations`, which are those of the group's status.
    pub(super) fn run(&self, annotations: &mut Strings) -> Progress {
        let options = &self.group.options.delivery;
        let Some(topic) = &options.dead_letter_topic else { return Progress::default() };
        let workers = self.consumers.iter().filter(|it| it.annotations.contains_key(DeadLetterTask::ANNOTATION));
        let reports = Vec::from_iter(workers.filter_map(|consumer| Report::of(consumer)));
        let counted = reports.iter().filter_map(|it| it.dead_letters.as_ref()).find(|it| it.topic == *topic);
        let mut progress = Progress { conditions: Vec::from_iter(counted.map(count)), ..Progress::default() };
        let mut record: ReplayRecord = stored(annotations, REDRIVE_RECORD).unwrap_or_default();
        let in_topic = |offsets: &Offsets| offsets.get(topic).cloned().unwrap_or_default();
        let mut until = None;

        if let Some(id) = &options.redrive_id {
            let report = reports.iter().filter_map(|it| it.redrive.as_ref()).find(|it| it.id == *id);
            if record.id == *id && !record.done && report.is_some_and(|report| report.done) {
                record.done = true;
                progress.change = Some(("Redriven", format!("delivered the dead letters of request {id} again")));
                annotations.insert(REDRIVE_RECORD.to_owned(), json!(record).to_string());
            }
            progress.conditions.push(if record.has_done(id) {
                Condition::new(REDRIVEN, ConditionStatus::True, "", &format!("request {id} is done"))
            } else if record.id == *id {
                until = Some(in_topic(&record.to));
                self.under_way(id, report)
            } else {
                match self.find_ends(topic, counted) {
                    Some(Ok(ends)) => {
                        let from = if record.done { record.to.clone() } else { record.from.clone() };
                        annotations.insert(REDRIVE_RECORD.to_owned(), json!(record.next(id, from, ends)).to_string());
                        self.pass.requeue_after(Duration::ZERO);
                        self.under_way(id, None)
                    }
                    Some(Err(cause)) => Condition::failed(REDRIVEN, &Failure::stalled("RedriveFailed", cause)),
                    None => self.under_way(id, None),
                }
            });
        }
        let redriven = in_topic(if record.done { &record.to } else { &record.from });
        Progress { task: Some(DeadLetterTask { redriven, until }), ..progress }
    }

    /// The ends of `topic`. They are asked for only once a Consumer has counted it, and so is allowed to use it.
    fn find_ends(&self, topic: &str, counted: Option<&DeadLetterReport>) -> Option<Result<Offsets, String>> {
        if let Some(problem) = &counted?.problem {
            return Some(Err(problem.clone()));
        }
        let request = Request {
            connection: self.connection?.clone(),
            group_id: redrive_group(self.group.consumer().configs.group_id()),
            task: Task::ResolveTarget(vec![topic.to_owned()], ReplayTarget::Latest),
        };
        let group_id = request.group_id.clone();
        match self.jobs.poll(self.pass, self.group.object, request)? {
            Ok(output) => {
                self.jobs.forget(&self.group.object.uid);
                Some(Ok(output.target))
            }
            Err(Error::Other(cause)) => Some(Err(format!("cannot read topic {topic} as group {group_id}: {cause}"))),
            Err(Error::HasMembers) => None,
        }
    }

    fn under_way(&self, id: &str, report: Option<&RedriveReport>) -> Condition {
        let message = match report {
            Some(RedriveReport { problem: Some(problem), .. }) => {
                return Condition::unmet(REDRIVEN, "RedriveFailed", &format!("request {id} waits: {problem}"));
            }
            Some(RedriveReport { remaining: Some(remaining), .. }) => format!("has {remaining} records left to read"),
            _ if self.group.wanted() == 0 => "waits until the group is resumed or scaled up".to_owned(),
            _ => "is starting".to_owned(),
        };
        Condition::unknown(REDRIVEN, "Redriving", &format!("request {id} {message}"))
    }
}

fn count(DeadLetterReport { topic, records, problem }: &DeadLetterReport) -> Condition {
    match problem {
        Some(problem) => Condition::unmet(DEAD_LETTER_TOPIC_READY, UNUSABLE, problem),
        None => {
            let message = format!("dead letters in topic {topic}: {records}");
            Condition::new(DEAD_LETTER_TOPIC_READY, ConditionStatus::True, "", &message)
        }
    }
}
