//! The machine against a model of Kafka: seeded runs with crashes and rebalances, and single cases.

mod batches;
mod cases;
mod dead_letters;
mod duplicates;
mod repair;
mod simulation;
mod timers;
mod traces;

use redb::backends::InMemoryBackend;
use serde_json::{Value, json};

use super::{Batch, CallId, Headers, Incoming, Layout, Machine, OnTimeout, Record, Rules, TargetTopic};
use crate::{
    engine::store::{ScratchDb, Store},
    wiring::Bindings,
};

pub(crate) fn rules(inputs: &str, outputs: &str, state: &str) -> Rules {
    let bindings = Bindings::parse(inputs, outputs, state).unwrap();
    let (windows, remembered_events) = (vec![None; bindings.inputs.len()], 1000);
    let max_waiting_bytes = 1 << 30;
    Rules {
        json_inputs: vec![false; bindings.inputs.len()],
        bindings,
        join_timeout: None,
        on_timeout: OnTimeout::DeadLetter,
        state_ttl: None,
        source: "/app".into(),
        max_waiting_bytes,
        concurrency: 4,
        hanging_calls: 0,
        call_timeout: 30_000,
        max_attempts: None,
        windows,
        remembered_events,
    }
}

fn layout(rules: &Rules, tasks: i32) -> Layout {
    let target = |name: &str| TargetTopic { name: name.into(), max_bytes: 10_000, compacted: false };
    Layout {
        app_id: "app".into(),
        tasks,
        replayed: String::new(),
        drains_for: None,
        epoch: String::new(),
        partitions: vec![tasks; rules.bindings.inputs.len()],
        aligned: vec![true; rules.bindings.inputs.len()],
        outputs: rules.bindings.outputs.iter().map(|it| target(&it.stream)).collect(),
        state: rules.bindings.state.as_ref().map(|it| target(&it.stream)),
        dead_letters: target("dead"),
        changelog: target("changelog"),
        repartition: target("repartition"),
    }
}

pub(super) fn scratch() -> ScratchDb {
    ScratchDb::on(InMemoryBackend::new()).unwrap()
}

/// Runs `case` on the only task of a processor.
fn run(rules: &Rules, case: impl FnOnce(&mut Machine)) {
    let (scratch, layout) = (scratch(), layout(rules, 1));
    case(&mut Machine::new(rules, &layout, &mut Store::new(&scratch), vec![0], 0).unwrap());
}

fn record<'a>(offset: i64, key: Option<&'a [u8]>, value: &'a [u8]) -> Incoming<'a> {
    Incoming { offset, key, value: Some(value), ..Incoming::default() }
}

/// Offers an event in a record whose timestamp is `now`.
fn offer(machine: &mut Machine, input: usize, key: &str, name: &str, now: u64) -> bool {
    let value = event(name, key).to_string();
    machine.offer(input, &Incoming { time: now, ..record(0, Some(key.as_bytes()), value.as_bytes()) }, now).unwrap()
}

fn call(machine: &mut Machine) -> (CallId, Value) {
    let call = machine.next_call(0).unwrap().expect("a call");
    (call.id, serde_json::from_slice(&call.body).unwrap())
}

fn answer(machine: &mut Machine, call_id: CallId, body: Value) {
    machine.finish(call_id, Ok(body.to_string().as_bytes()), 0).unwrap();
}

/// The value of a dead letter's header.
fn header<'a>(record: &'a Record, name: &str) -> Option<&'a [u8]> {
    let Headers::These(all) = &record.headers else { panic!("no dead letter") };
    let found = Vec::from_iter(all.iter().filter(|(it, _)| it == name));
    assert!(found.len() < 2, "{name} is repeated");
    found.first().map(|(_, value)| &**value)
}

fn ids(batch: &Batch, topic: &str) -> Vec<String> {
    let values = batch.records.iter().filter(|it| &*it.topic == topic).filter_map(|it| it.value.as_ref());
    values.map(|value| id(&serde_json::from_slice(value).unwrap()).to_owned()).collect()
}

/// An event with the attribute `k`, for bindings that have a key.
fn event(id: &str, k: &str) -> Value {
    json!({"id": id, "source": "/s", "type": "t", "k": k})
}

fn id(event: &Value) -> &str {
    event["id"].as_str().unwrap_or_default()
}
