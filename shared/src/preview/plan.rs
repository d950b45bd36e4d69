//! Prints how the preview's storage differs from the cluster.

use std::{io::Write, sync::Arc};

use serde_json::Value;

use super::{
    findings::{Finding, Preview},
    output::{self, Item, Severity, one_line, print_diagnostic},
    server::Server,
    storage::Stored,
};
use crate::children::{INTENT, diff};

const MAX_VALUE_CHARS: usize = 160;

#[derive(Default)]
struct Totals {
    created: usize,
    updated: usize,
    deleted: usize,
    restarted: usize,
    in_brokers: usize,
    /// Objects that are ready now, and would not be.
    broken: usize,
}

/// Prints the plan, and returns the exit code.
pub(super) fn print(server: &Server, settled: anyhow::Result<Arc<Preview>>) -> anyhow::Result<u8> {
    let read_errors = server.read_errors.lock().clone();
    read_errors.iter().for_each(|cause| print_diagnostic(Severity::Error, cause));
    let (preview, storage, mut totals) = (settled?, server.storage(), Totals::default());
    let (findings, mut out) = (preview.findings.lock(), std::io::stdout().lock());
    for tree in output::ownership_trees(&storage) {
        let mut lines = Vec::new();
        for item in &tree {
            totals.describe_write(item, &mut lines)?;
            if let Some(finding) = findings.get(&item.object.uid) {
                totals.describe_finding(item, finding, &mut lines);
            }
        }
        if let Some(root) = tree.first().filter(|_| !lines.is_empty()) {
            writeln!(out, "{}", root.title)?;
            lines.iter().try_for_each(|line| writeln!(out, "  {}", one_line(line)))?;
            writeln!(out)?;
        }
    }
    anyhow::ensure!(read_errors.is_empty(), "the plan is incomplete, because the cluster could not be read in full");
    let Totals { created, updated, deleted, restarted, in_brokers, broken } = totals;
    if created + updated + deleted + in_brokers + broken == 0 {
        writeln!(out, "No changes.")?;
        return Ok(0);
    }
    writeln!(out, "{created} to create, {updated} to update, {deleted} to delete, {in_brokers} in brokers.")?;
    writeln!(out, "Workloads whose pods restart: {restarted}. Objects that stop being ready: {broken}.")?;
    Ok(1)
}

impl Totals {
    fn describe_write(&mut self, item: &Item<'_>, lines: &mut Vec<String>) -> anyhow::Result<()> {
        let title = &item.title;
        let pods = |of: &Stored, pod_effect| of.value().map(|object| if has_pods(&object) { pod_effect } else { "" });
        match (&item.entry.original, &item.entry.current) {
            (None, Some(new)) if !new.object.deleting => {
                self.created += 1;
                lines.push(format!("+ create {title}{}", pods(new, ": pods start")?));
            }
            (None, _) => {}
            (Some(old), Some(new)) if Arc::ptr_eq(old, new) => {}
            (Some(old), Some(new)) if old.object.deleting == new.object.deleting => {
                let (before, after) = (old.object.to_value()?, new.object.to_value()?);
                let details = details(&before, &after, item.id.resource.is_secret());
                if details.is_empty() {
                    return Ok(());
                }
                let restarts = has_pods(&before) && !diff::changes(template(&before), template(&after)).is_empty();
                let pod_effect = match (has_pods(&before), restarts) {
                    (false, _) => "",
                    (true, true) => ": PODS RESTART",
                    (true, false) => ": no pod restarts",
                };
                self.updated += 1;
                self.restarted += usize::from(restarts);
                lines.push(format!("~ update {title}{pod_effect}"));
                lines.extend(details.iter().map(|detail| format!("    {detail}")));
            }
            (Some(old), _) => {
                self.deleted += 1;
                lines.push(format!("- delete {title}{}", pods(old, ": pods stop")?));
            }
        }
        Ok(())
    }

    fn describe_finding(&mut self, item: &Item<'_>, finding: &Finding, lines: &mut Vec<String>) {
        self.in_brokers += finding.actions.len();
        lines.extend(finding.actions.iter().map(|action| format!("> {action}")));
        let breaks = finding.was_ready == Some(true) && !item.object.deleting;
        self.broken += usize::from(breaks && finding.failures.iter().any(|(_, affects_ready)| *affects_ready));
        for (failure, affects_ready) in &finding.failures {
            let state = match (affects_ready, breaks) {
                (true, true) => " STOPS BEING READY",
                (true, false) => " is not ready",
                (false, _) => "",
            };
            lines.push(format!("! {}{state}: {failure}", item.title));
        }
        lines.extend(finding.notes.iter().map(|note| format!("# {}: {note}", item.title)));
    }
}

fn template(workload: &Value) -> &Value {
    &workload["spec"]["template"]
}

fn has_pods(object: &Value) -> bool {
    template(object)["spec"]["containers"].is_array()
}

fn details(before: &Value, after: &Value, is_secret: bool) -> Vec<String> {
    let mut details = Vec::new();
    diff::each_change(before, after, &mut |path, old, new| {
        let only_in = |sign: &str, these: &[Value], others: &[Value]| {
            Vec::from_iter(
                these.iter().filter(|it| !others.contains(it)).map(|it| format!("{path}: {sign} {}", shown(it))),
            )
        };
        match (old, new) {
            // The digest of a Secret would let its values be guessed.
            _ if is_secret || path.ends_with(INTENT) => details.push(path),
            (Value::Array(old), Value::Array(new)) => {
                let items = [only_in("-", old, new), only_in("+", new, old)].concat();
                details.extend(if items.is_empty() { vec![path] } else { items });
            }
            (Value::Null, new) => details.push(format!("{path}: + {}", shown(new))),
            (old, Value::Null) => details.push(format!("{path}: - {}", shown(old))),
            (old, new) => details.push(format!("{path}: {} -> {}", shown(old), shown(new))),
        }
    });
    details
}

fn shown(value: &Value) -> String {
    let text = value.to_string();
    text.char_indices().nth(MAX_VALUE_CHARS).map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}
