//! The pipelines in Graphviz's language.

use super::graph::Graph;
use crate::output::escape;

pub(super) fn lines(graph: &Graph) -> Vec<String> {
    let start = [
        "digraph weir {",
        r#"  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11, color="gray40"];"#,
        r#"  edge [fontname=Helvetica, fontsize=9, color="gray40"];"#,
    ];
    let mut lines = Vec::from(start.map(String::from));
    let home = graph.hops.first().map(|hop| &*hop.namespace);
    let home = home.filter(|home| graph.hops.iter().all(|hop| hop.namespace == *home));
    for (place, hop) in graph.hops.iter().enumerate() {
        let mut label = vec![hop.title(home)];
        label.extend((!["", "Ready"].contains(&&*hop.state)).then(|| hop.state.clone()));
        let figures = ["", "backlog ", "dead letters "].into_iter().zip(hop.figures.columns());
        let figures = figures.filter(|(_, figure)| !["", "?"].contains(&&**figure));
        let figures = Vec::from_iter(figures.map(|(name, figure)| format!("{name}{figure}"))).join(", ");
        label.extend((!figures.is_empty()).then_some(figures));
        let colour = match hop.ready {
            None => "white",
            Some(false) => "mistyrose",
            Some(true) if hop.state == "Ready" && hop.problems.is_empty() => "honeydew",
            Some(true) => "lightyellow",
        };
        let label = Vec::from_iter(label.iter().map(|line| quoted(line))).join(r"\n");
        lines.push(format!(r#"  n{place} [label="{label}", fillcolor={colour}];"#));
    }
    for (place, hop) in graph.hops.iter().enumerate() {
        for edge in &hop.to {
            let role = edge.role.map(|role| format!(r#" [label=" {role}"]"#)).unwrap_or_default();
            lines.push(format!("  n{place} -> n{}{role};", edge.hop));
        }
    }
    lines.push("}".into());
    lines
}

/// In a label, a backslash starts an escape and an ampersand an entity.
fn quoted(text: &str) -> String {
    escape(text).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::graph::testing::object, *};
    use crate::kinds::Kind;

    #[test]
    fn a_name_stays_inside_its_label() {
        let trigger = object(Kind::Trigger, "t", json!({"topic": "\\\", URL=\"&#27;\n"}), json!({}));
        let expected = [
            r#"  n0 [label="NATSTrigger/t", fillcolor=honeydew];"#,
            r#"  n1 [label="Subject/\\\", URL=\"&amp;#27;\\n", fillcolor=white];"#,
            "  n1 -> n0;",
            "}",
        ];
        assert_eq!(lines(&Graph::new(vec![trigger], &[]))[3..], expected);
    }
}
