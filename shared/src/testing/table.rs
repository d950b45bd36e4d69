//! Runs the rows of a table against a controller's real `start`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures::future::LocalBoxFuture;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    actions::Manifests,
    builders::flags,
    expectation::{differences, is_match, summary},
    recorder::{Recorder, title},
    rows::{File, Line, Row},
    status_rules::violations,
};
use crate::{
    Cluster, Process,
    process::{self, Controller},
};

/// The namespace that the controller is installed in.
const SYSTEM_NAMESPACE: &str = "system";
/// How long without a change counts as settled, on a clock that jumps ahead whenever no task has work. It is longer
/// than the longest backoff.
const QUIET_PERIOD: Duration = Duration::from_secs(65);

type Start = Box<dyn Fn(Process, &[&str]) -> LocalBoxFuture<'static, anyhow::Result<()>>>;

/// A table test of a controller's reconcilers, which needs no cluster.
///
/// The controller runs as it does for `plan`, so it reaches no broker and no pod.
pub struct Table {
    controller: &'static Controller,
    start: Start,
    placeholders: BTreeMap<&'static str, String>,
}

impl Table {
    /// Takes what the controller's `main` passes to [`process::main`].
    pub fn new<Flags: clap::Args, Started: Future<Output = anyhow::Result<()>> + 'static>(
        controller: &'static Controller,
        start: impl Fn(Process, Flags) -> Started + 'static,
    ) -> Self {
        let start: Start = Box::new(move |process, arguments| Box::pin(start(process, flags(arguments))));
        Self { controller, start, placeholders: BTreeMap::new() }
    }

    /// Replaces `placeholder` in the file's text, for a value that is too long to write out.
    pub fn replacing(mut self, placeholder: &'static str, text: String) -> Self {
        self.placeholders.insert(placeholder, text);
        self
    }

    /// Runs every row of the YAML file at `path`, from the crate's root, and panics with all that differs.
    #[track_caller]
    pub fn run(&self, path: &str) {
        let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}"));
        let text = self.placeholders.iter().fold(text, |text, (from, to)| text.replace(from, to));
        let File { flags, advisory, templates, rows } =
            serde_saphyr::from_str(&text).unwrap_or_else(|error| panic!("{path}: {error}"));
        let manifests = Manifests { crds: (self.controller.crds)(), templates };
        let mut report = String::new();
        for row in &rows {
            let mut run = RowRun {
                table: self,
                manifests: &manifests,
                advisory: &advisory,
                flags: flags.iter().chain(&row.flags).map(String::as_str).collect(),
                recorder: Recorder::new(&manifests.crds, manifests.kinds()),
                problems: Vec::new(),
            };
            let error = run.run(row).err().map(|error| format!("{error:#}"));
            let problems = Vec::from_iter(run.problems.into_iter().chain(error));
            if !problems.is_empty() {
                report += &format!("\nrow: {}\n  {}\n", row.name, problems.join("\n  "));
            }
        }
        assert!(report.is_empty(), "{path} (- expected only, + written only, ~ differs)\n{report}");
    }
}

/// One row, while it runs.
struct RowRun<'a> {
    table: &'a Table,
    manifests: &'a Manifests,
    advisory: &'a [String],
    flags: Vec<&'a str>,
    recorder: Arc<Recorder>,
    problems: Vec<String>,
}

impl RowRun<'_> {
    /// Each stage has a new controller, whose start is the second pass over what the stage before has left.
    fn run(&mut self, row: &Row) -> anyhow::Result<()> {
        let mut stage = "given".to_owned();
        self.with_controller("start", async |run| {
            for action in &row.given {
                run.perform(std::slice::from_ref(action)).await?;
            }
            Ok(())
        })?;
        self.recorder.take_writes();
        self.check_statuses(&stage, &[]);
        for (number, step) in (1..).zip(&row.steps) {
            self.with_controller(&stage, async |run| {
                run.recorder.faults.lock().clone_from(&step.refuse);
                run.perform(&step.actions).await
            })?;
            stage = format!("step {number}");
            let found = differences(&step.writes, self.recorder.take_writes());
            self.problems.extend(found.iter().map(|difference| format!("{stage}: {difference}")));
            self.check_statuses(&stage, &step.unobserved);
        }
        self.with_controller(&stage, async |_| Ok(()))
    }

    /// Starts a controller, checks that it writes nothing, does `work`, and ends the controller.
    fn with_controller(
        &mut self,
        last_stage: &str,
        work: impl AsyncFnOnce(&Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // Without an I/O driver, no asynchronous client can open a connection.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        runtime.block_on(async {
            let (name, cluster) =
                (self.table.controller.name, Cluster::for_preview(self.recorder.client(), Arc::default()));
            let (process, publisher) = process::preview::process(cluster, name, SYSTEM_NAMESPACE.into(), "test".into());
            tokio::spawn(publisher);
            timeout(QUIET_PERIOD, (self.table.start)(process, &self.flags)).await.context("it does not start")??;
            self.perform(&[]).await?;
            let writes = self.recorder.take_writes();
            self.problems.extend(writes.iter().map(|it| format!("restart after {last_stage}: + {}", summary(it))));
            work(self).await
        })
    }

    /// Carries out `actions`, and waits until the controller has settled.
    async fn perform(&self, actions: &[Line]) -> anyhow::Result<()> {
        let server = &self.recorder.server;
        actions.iter().try_for_each(|action| self.manifests.perform(&mut server.storage(), action))?;
        let mut changes = server.storage().subscribe();
        while timeout(QUIET_PERIOD, changes.changed()).await.is_ok() {}
        ensure!(server.storage().is_settled(), "the controller writes without end");
        Ok(())
    }

    fn check_statuses(&mut self, stage: &str, unobserved: &[String]) {
        let storage = self.recorder.server.storage();
        for (id, entry) in storage.entries.iter().filter(|(id, _)| self.manifests.crd(&id.resource).is_some()) {
            let Some(stored) = entry.current.as_ref().filter(|stored| !stored.object.deleting) else { continue };
            let (title, object): (_, Value) = (title(&storage, id), stored.value().unwrap());
            if !unobserved.iter().any(|pattern| is_match(pattern, &title)) {
                let found = violations(&object, self.advisory);
                self.problems.extend(found.iter().map(|violation| format!("{stage}: {title}: {violation}")));
            }
        }
    }
}
