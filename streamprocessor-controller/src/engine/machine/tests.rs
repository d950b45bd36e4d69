//! The machine against a model of Kafka: seeded runs with crashes and rebalances, and single cases.

mod cases;
mod simulation;

use redb::backends::InMemoryBackend;
use serde_json::{Value, json};

use super::{Layout, Rules, Target};
use crate::{engine::store::Scratch, wiring::Bindings};

fn rules(inputs: &str, outputs: &str, state: &str) -> Rules {
    let bindings = Bindings::parse(inputs, outputs, state).unwrap();
    Rules { bindings, join_timeout: None, max_waiting_bytes: 1 << 30, concurrency: 4, max_attempts: None }
}

fn layout(rules: &Rules, tasks: i32) -> Layout {
    let target = |name: &str| Target { name: name.into(), max_bytes: 10_000, compacted: false };
    Layout {
        tasks,
        aligned: vec![true; rules.bindings.inputs.len()],
        outputs: rules.bindings.outputs.iter().map(|it| target(&it.stream)).collect(),
        state: rules.bindings.state.as_ref().map(|it| target(&it.stream)),
        dead_letters: Some(target("dead")),
        changelog: target("changelog"),
        repartition: target("repartition"),
    }
}

fn scratch() -> Scratch {
    Scratch::on(InMemoryBackend::new()).unwrap()
}

/// With the attribute `k`, for bindings that have a key.
fn event(id: &str, k: &str) -> Value {
    json!({"id": id, "source": "/s", "type": "t", "k": k})
}

fn id(event: &Value) -> &str {
    event["id"].as_str().unwrap_or_default()
}
