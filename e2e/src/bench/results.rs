//! The latest figures of every benchmark, in `target/bench`, so that benchmarks can be run one at a time.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use super::{BENCHMARKS, Report, chart, report::Figure};
use crate::workspace;

/// Replaces a benchmark's figures, and makes the tables and the chart of all anew.
pub(super) fn keep(name: &str, report: &Report) -> Result<()> {
    let file = |name: &str| folder().join(name).with_extension("json");
    fs::create_dir_all(folder())?;
    fs::write(file(name), serde_json::to_vec_pretty(report)?)?;
    let mut reports = Vec::new();
    for name in BENCHMARKS.iter().map(|it| it.name).filter(|name| file(name).exists()) {
        let report = serde_json::from_slice(&fs::read(file(name))?);
        reports.push((name, report.with_context(|| format!("cannot read {}", file(name).display()))?));
    }
    let tables = Vec::from_iter(reports.iter().map(|(name, report)| format!("## {name}\n\n{}", table(report))));
    fs::write(folder().join("figures.md"), tables.join("\n"))?;
    Ok(fs::write(folder().join("performance.svg"), chart::draw(&reports))?)
}

pub(super) fn folder() -> PathBuf {
    workspace::program("e2e").ancestors().nth(2).expect("a program is in its profile's folder").join("bench")
}

/// In Markdown, with a column for each peer and baseline.
fn table(report: &Report) -> String {
    let mut others = Vec::new();
    for (name, _) in report.figures.iter().flat_map(|figure| &figure.others) {
        if !others.contains(&name.as_str()) {
            others.push(name);
        }
    }
    let row = |Figure { name, unit, ours, others: theirs, target }: &Figure| {
        let cell =
            |other: &&str| theirs.iter().find(|it| it.0 == *other).map_or("|".into(), |it| format!("{} |", it.1));
        let cells: String = others.iter().map(|other| format!(" {}", cell(other))).collect();
        let name = if unit.is_empty() { name.clone() } else { format!("{name}, in {unit}") };
        let target = target.as_ref().map(|target| format!(" {target}")).unwrap_or_default();
        format!("| {} | {ours} |{cells}{target} |\n", name.trim())
    };
    let head: String = others.iter().map(|name| format!(" {name} |")).collect();
    let rows: String = report.figures.iter().map(row).collect();
    let notes: String = report.notes.iter().map(|note| format!("\n{note}\n")).collect();
    format!("| | Weir |{head} Target |\n|{}\n{rows}{notes}", "---|".repeat(others.len() + 3))
}

#[cfg(test)]
mod tests {
    use super::{Report, table};

    #[test]
    fn each_peer_has_a_column() {
        let mut report = Report::default();
        report.at_most("time", vec![1.0, 2.0, 3.0], "s", 1.0);
        report.figure("writes", 7.0, "");
        report.beside("time", "A", 4.0);
        report.beside("writes", "B", 9.0);
        report.beside("writes", "A", 8.0);
        report.note("C is left out.".into());
        let expected = "| | Weir | A | B | Target |\n|---|---|---|---|---|\n\
            | time, in s | 2 (1–3) | 4 | | at most 1: MISSED |\n| writes | 7 | 8 | 9 | |\n\nC is left out.\n";
        assert_eq!(table(&report), expected);
    }
}
