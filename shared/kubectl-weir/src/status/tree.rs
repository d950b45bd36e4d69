//! The pipelines as a table whose first column is a tree.

use super::graph::Graph;
use crate::{output::escape, repair::stuck_position};

const HEADINGS: [&str; 5] = ["NAME", "STATE", "RATE", "BACKLOG", "DEAD LETTERS"];

/// Hops outside the namespace `home` show their own.
pub(super) fn lines(graph: &Graph, home: Option<&str>) -> Vec<String> {
    let hops = &graph.hops;
    let mut has_input = vec![false; hops.len()];
    hops.iter().flat_map(|hop| &hop.to).for_each(|edge| has_input[edge.hop] = true);
    // Those with an input come last, and only start a tree if they are in a cycle.
    let mut roots = Vec::from_iter(0..hops.len());
    roots.sort_by_key(|&hop| (has_input[hop], &hops[hop].namespace));

    let (mut rows, mut order, mut is_shown) = (vec![HEADINGS.map(String::from)], Vec::new(), vec![false; hops.len()]);
    for root in roots {
        let mut pending = Vec::from_iter((!is_shown[root]).then(|| (root, None, String::new(), String::new())));
        while let Some((place, role, branch, indent)) = pending.pop() {
            let hop = &hops[place];
            let role: String = role.map(|role: &str| format!(" [{role}]")).unwrap_or_default();
            let name = format!("{branch}{}{role}", hop.title(home));
            if std::mem::replace(&mut is_shown[place], true) {
                rows.push([name + " (see above)", String::new(), String::new(), String::new(), String::new()]);
                continue;
            }
            let [rate, backlog, dead_letters] = hop.figures.columns();
            rows.push([name, hop.state.clone(), rate, backlog, dead_letters]);
            order.push(hop);
            for (from_end, edge) in hop.to.iter().rev().enumerate() {
                let (branch, below) = if from_end == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                pending.push((edge.hop, edge.role, format!("{indent}{branch}"), format!("{indent}{below}")));
            }
        }
    }

    let mut lines = table(rows);
    for hop in order.into_iter().filter(|hop| !hop.problems.is_empty()) {
        lines.extend([String::new(), hop.title(home)]);
        lines.extend(hop.problems.iter().map(|problem| format!("  {}: {}", problem.reason, problem.message)));
        if let Some(object) = hop.object.as_ref().filter(|object| stuck_position(object).is_some()) {
            lines.push(format!("  To set that event aside: kubectl weir skip {object} -n {}", hop.namespace));
        }
    }
    lines
}

fn table(rows: Vec<[String; 5]>) -> Vec<String> {
    let rows = Vec::from_iter(rows.into_iter().map(|row| row.map(escape)));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let widths: [usize; 5] = std::array::from_fn(width);
    let line = |row: &[String; 5]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        String::from_iter(cells).trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::graph::testing::object, *};
    use crate::kinds::Kind::*;

    fn shown(graph: &Graph) -> String {
        String::from_iter(lines(graph, Some("ns")).into_iter().map(|line| line + "\n"))
    }

    #[test]
    fn all_five_controllers_meet_in_one_tree() {
        let inbound = json!({"ref": {"apiVersion": "streaming.knative.dev/v1alpha1", "kind": "Inbound", "name": "in"}});
        let message = "stuck at offset 7; annotate with weir.dev/skip=ns.out:0=7";
        let stuck = ["ConsumerGroup", "Ready"]
            .map(|it| json!({"type": it, "status": "False", "reason": "Stalled", "message": message}));
        let sinks = json!({
            "topics": ["ns.out"],
            "sink": {"ref": {"apiVersion": "v1", "kind": "Service", "name": "s", "namespace": "other"}},
            "delivery": {"deadLetterSink": {"uri": "https://user:secret@example.com/secret?secret"}},
        });
        let processor = json!({"input": [{"name": "a"}], "output": [{"name": "gone"}], "state": {"name": "out"}});
        let function = json!({"input": {"topics": ["words"]}, "output": {"topic": "persistent://public/default/loud"}});
        let objects = vec![
            object(ContainerSource, "till", json!({"sink": inbound}), json!({})),
            object(Trigger, "web", json!({"topic": "a.*", "sink": {"uri": "http://inbound-svc-in"}}), json!({})),
            object(
                Inbound,
                "in",
                json!({"streamName": "a"}),
                json!({"address": {"url": "http://inbound-svc-in.ns.svc.x"}}),
            ),
            object(Stream, "a", json!({}), json!({})),
            object(Stream, "out", json!({}), json!({"topic": "ns.out"})),
            object(Processor, "p", processor, json!({})),
            object(KafkaSource, "k", sinks, json!({"conditions": stuck})),
            object(Function, "f", function, json!({"conditions": {"Ready": {"status": "True"}}})),
            object(Sink, "g", json!({"input": {"sourceSpecs": {"loud": {}}}}), json!({"conditions": null})),
            object(Mesh, "m", json!({}), json!({})),
        ];
        let expected = "\
NAME                                               STATE     RATE  BACKLOG  DEAD LETTERS
ContainerSource/till                               Ready
└─ Inbound/in                                      Ready
   └─ Stream/a                                     Ready
      └─ StreamProcessor/p                         Ready
         ├─ Stream/gone                            NotFound
         └─ Stream/out [state]                     Ready
            └─ KafkaSource/k                       Stalled
               ├─ Service/s (other)
               └─ Host/example.com [dead letters]
Subject/a.*
└─ NATSTrigger/web                                 Ready
   └─ Inbound/in (see above)
PulsarTopic/words
└─ Function/f                                      Ready
   └─ PulsarTopic/loud
      └─ Sink/g                                    NoStatus

KafkaSource/k
  Stalled: stuck at offset 7; annotate with weir.dev/skip=ns.out:0=7
  To set that event aside: kubectl weir skip kafkasource/k -n ns
";
        assert_eq!(shown(&Graph::new(objects, &[])), expected);
    }

    #[test]
    fn a_cycle_ends_and_an_unseen_kind_is_not_missing() {
        let spec = json!({"input": [{"name": "a"}], "output": [{"name": "a"}]});
        let text = shown(&Graph::new(vec![object(Processor, "p", spec, json!({}))], &[Stream]));
        let rows = Vec::from_iter(text.lines().skip(2));
        assert_eq!(rows, ["└─ Stream/a", "   └─ StreamProcessor/p (see above)"]);
    }
}
