//! Reads Prometheus's text format.

use std::collections::HashMap;

/// The namespace and the name of the object that a series is about. Both are empty in a workload's own pod.
pub(super) type Subject = (String, String);

/// The series of one pod.
#[derive(Default)]
pub(super) struct Page(HashMap<Subject, Vec<Series>>);

struct Series {
    metric: &'static str,
    kind: Option<String>,
    outcome: Option<String>,
    value: f64,
}

/// Which series to add up. One that lacks the label `kind` is of any kind.
#[derive(Clone, Copy)]
pub(super) struct Query<'a> {
    pub(super) subject: &'a Subject,
    pub(super) kind: &'a str,
    pub(super) metric: &'a str,
    /// If there are any, the label `outcome` must be one of these.
    pub(super) outcomes: &'a [&'a str],
}

impl Page {
    /// Keeps the series of these `metrics`. A pod that `is_shared` serves many objects, which its labels name.
    pub(super) fn parse(text: &str, metrics: &[&'static str], is_shared: bool) -> Self {
        let mut page = Self::default();
        for line in text.lines() {
            let (name, rest) = line.split_at(line.find(['{', ' ']).unwrap_or(line.len()));
            let Some(&metric) = metrics.iter().find(|metric| **metric == name) else { continue };
            let Some((labels, rest)) = labels(rest) else { continue };
            let value = rest.split_whitespace().next().and_then(|value| value.parse::<f64>().ok());
            let Some(value) = value.filter(|value| value.is_finite() && *value >= 0.0) else { continue };
            let label =
                |names: &[&str]| labels.iter().find(|(name, _)| names.contains(name)).map(|(_, it)| (*it).to_owned());
            let subject = [&["namespace"][..], &["name", "trigger"]].map(|names| label(names).filter(|_| is_shared));
            let series = Series { metric, kind: label(&["kind"]), outcome: label(&["outcome"]), value };
            page.0.entry(subject.map(Option::unwrap_or_default).into()).or_default().push(series);
        }
        page
    }

    /// Nothing if no series matches.
    pub(super) fn sum(&self, query: Query) -> Option<f64> {
        let matches = |series: &&Series| {
            series.metric == query.metric
                && series.kind.as_deref().is_none_or(|kind| kind == query.kind)
                && (query.outcomes.is_empty()
                    || series.outcome.as_deref().is_some_and(|it| query.outcomes.contains(&it)))
        };
        self.0.get(query.subject)?.iter().filter(matches).map(|series| series.value).reduce(|sum, value| sum + value)
    }
}

type Labels<'a> = Vec<(&'a str, &'a str)>;

/// The labels at the start of `text`, with their values still escaped, and what follows them.
fn labels(text: &str) -> Option<(Labels<'_>, &str)> {
    let mut labels = Vec::new();
    let Some(mut rest) = text.strip_prefix('{') else { return Some((labels, text)) };
    loop {
        rest = rest.trim_start_matches([',', ' ']);
        if let Some(rest) = rest.strip_prefix('}') {
            return Some((labels, rest));
        }
        let (name, quoted) = rest.split_once("=\"")?;
        let mut is_escaped = false;
        let end = quoted.find(|c| {
            let ends = c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            ends
        })?;
        labels.push((name, &quoted[..end]));
        rest = &quoted[end + 1..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_matching_series_are_added() {
        let text = r#"# HELP m text
m{kind="A",name="x",namespace="n",outcome="ok"} 1
m{other="\",name=\"y\\",name="x",namespace="n",outcome="bad",} 2.0 1700000000
m{kind="B",name="x",namespace="n"} 4
m_total{name="x",namespace="n"} 8
m{name="x",namespace="n"} NaN
m{name="x
m 16"#;
        let (subject, own) = (("n".into(), "x".into()), Subject::default());
        let query = Query { subject: &subject, kind: "A", metric: "m", outcomes: &[] };
        let page = Page::parse(text, &["m"], true);
        assert_eq!(page.sum(query), Some(3.0));
        assert_eq!(page.sum(Query { outcomes: &["ok"], ..query }), Some(1.0));
        assert_eq!(page.sum(Query { metric: "m_total", ..query }), None);
        assert_eq!(Page::parse(text, &["m"], false).sum(Query { subject: &own, ..query }), Some(19.0));
    }
}
