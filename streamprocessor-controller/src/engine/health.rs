//! The engine's readiness, for `/readyz` and the log, and its report for the controller.

use jiff::Timestamp;
use shared::process::Program;

use super::reporter::Reporter;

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
    pub(super) reporter: Reporter,
}

impl Health {
    pub(super) fn new(program: Program) -> Self {
        let mut health = Self { program, reporter: Reporter::default() };
        health.publish();
        health.set(Component::Tasks, Some("has not joined its consumer group yet".into()));
        health
    }

    /// Updates the report that `/report` serves.
    pub(super) fn publish(&mut self) {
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
