//! The engine's readiness, for `/readyz` and the log, and its report for the controller.

use std::path::PathBuf;

use jiff::Timestamp;
use shared::process::Program;

use super::{reporter::Reporter, state_api};

#[derive(Clone, Copy)]
pub(super) enum Component {
    Kafka,
    Function,
    /// Joining the group, or restoring.
    Tasks,
    Waiting,
    Rights,
}

const NAMES: [&str; 5] = ["kafka", "function", "tasks", "waiting", "rights"];

pub(super) struct Health {
    program: Program,
    token_file: Option<PathBuf>,
    pub(super) reporter: Reporter,
}

impl Health {
    pub(super) fn new(program: Program, token_file: Option<PathBuf>) -> Self {
        let mut health = Self { program, token_file, reporter: Reporter::default() };
        health.publish();
        health.set(Component::Tasks, Some("has not joined its consumer group yet".into()));
        health
    }

    /// Updates the report that `/report` serves.
    pub(super) fn publish(&mut self) {
        self.reporter.report.lacks_token = self.token_file.as_ref().is_some_and(|it| state_api::token(it).is_none());
        if let Some(Ok(json)) = self.reporter.changed_report(Timestamp::now()).map(serde_json::to_string) {
            self.program.set_report(json);
        }
    }

    pub(super) fn set(&self, part: Component, cause: Option<String>) {
        let name = NAMES[part as usize];
        if !self.program.set_unready(name, cause.as_deref()) {
            return;
        }
        match (&cause, part) {
            (Some(cause), Component::Tasks) => tracing::info!("{cause}"),
            (Some(cause), _) => tracing::warn!("{cause}"),
            (None, _) => tracing::info!(part = name, "in order"),
        }
    }
}
