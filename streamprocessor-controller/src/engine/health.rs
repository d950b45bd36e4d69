//! What keeps the engine from working, for `/readyz` and the log.

use shared::process::Program;

#[derive(Clone, Copy)]
pub(super) enum Part {
    Kafka,
    Function,
    /// Joining the group, or restoring.
    Tasks,
    Waiting,
}

const NAMES: [&str; 4] = ["kafka", "function", "tasks", "waiting"];

pub(super) struct Health {
    program: Program,
    causes: [Option<String>; NAMES.len()],
}

impl Health {
    pub(super) fn new(program: Program) -> Self {
        let mut health = Self { program, causes: Default::default() };
        health.set(Part::Tasks, Some("has not joined its consumer group yet".into()));
        health
    }

    pub(super) fn set(&mut self, part: Part, cause: Option<String>) {
        let (name, known) = (NAMES[part as usize], &mut self.causes[part as usize]);
        if *known == cause {
            return;
        }
        match (&cause, part) {
            (Some(cause), Part::Tasks) => tracing::info!("{cause}"),
            (Some(cause), _) => tracing::warn!("{cause}"),
            (None, _) => tracing::info!(part = name, "in order"),
        }
        self.program.set_trouble(name, cause.as_deref());
        *known = cause;
    }
}
