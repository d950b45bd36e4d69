//! How trace contexts travel when no spans are exported.

use serde_json::{Value, json};

use super::{answer, call, event, id, offer, record, rules, run};
use crate::engine::machine::{Batch, Incoming, Machine};

fn parent(digit: &str, flags: &str) -> String {
    format!("00-{}-{}-{flags}", digit.repeat(32), digit.repeat(16))
}

fn offer_with_header(machine: &mut Machine, input: usize, event: &Value, parent: &str) {
    let (value, headers) = (event.to_string(), vec![("traceparent", parent.as_bytes()), ("tracestate", &b"a=1"[..])]);
    assert!(machine.offer(input, &Incoming { headers, ..record(0, Some(b"k"), value.as_bytes()) }, 0).unwrap());
}

fn with_own(mut event: Value, parent: &str) -> Value {
    event["traceparent"] = parent.into();
    event
}

/// The `traceparent` of each event that was written to `topic`.
fn parents(batch: &Batch, topic: &str) -> Value {
    let values = batch.records.iter().filter(|it| &*it.topic == topic).filter_map(|it| it.value.as_ref());
    values.map(|value| serde_json::from_slice::<Value>(value).unwrap()["traceparent"].take()).collect()
}

#[test]
fn a_context_reaches_the_function_and_what_it_returns_without_one() {
    let (a, b) = (parent("a", "01"), parent("b", "01"));
    for (own, header, expected) in
        [(None, &*a, Some(&*a)), (Some(&*b), &*a, Some(&*b)), (None, "x", None), (Some("x"), "", None)]
    {
        run(&rules("x", "out,own,full", "state"), |machine| {
            offer_with_header(machine, 0, &own.into_iter().fold(event("1", "k"), with_own), header);
            let request = machine.next_call(0).unwrap().unwrap();
            let bundle: Value = serde_json::from_slice(&request.body).unwrap();
            assert_eq!(request.trace.map(|context| context.traceparent()).as_deref(), expected);
            assert_eq!(bundle["x"]["traceparent"].as_str(), own.or(expected));

            let (new, full) = (event("2", "k"), event("2", &"k".repeat(9400)));
            let own = with_own(new.clone(), "mine");
            answer(machine, request.id, json!({"out": new, "own": own, "full": full, "state": new}));
            let batch = machine.barrier(0).unwrap();
            let written = ["out", "own", "full", "state"].map(|topic| parents(&batch, topic));
            assert_eq!(json!(written), json!([[expected], ["mine"], [null], [expected]]));

            // A function that returns its state with a change must not keep an old trace going.
            offer(machine, 0, "k", "3", 0);
            let (_, bundle) = call(machine);
            assert_eq!((id(&bundle["state"]), bundle["state"].get("traceparent")), ("2", None));
        });
    }
}

#[test]
fn a_join_continues_a_sampled_trace() {
    run(&rules("x,y,z", "out", ""), |machine| {
        let sent = [String::new(), parent("a", "00"), parent("b", "01")];
        sent.iter().enumerate().for_each(|(input, parent)| offer_with_header(machine, input, &event("1", "k"), parent));
        let (call_id, _) = call(machine);
        answer(machine, call_id, json!({"out": event("2", "k")}));
        assert_eq!(parents(&machine.barrier(0).unwrap(), "out"), json!([sent[2]]));
    });
}

#[test]
fn each_call_of_a_batch_keeps_its_own_trace() {
    run(&rules("x", "out", ""), |machine| {
        machine.set_batch_offer(10);
        let sent = [Some(parent("a", "01")), None, Some(parent("b", "00"))];
        offer(machine, 0, "other", "0", 0);
        for (index, parent) in sent.iter().enumerate() {
            offer_with_header(machine, 0, &event("1", "k"), parent.as_deref().unwrap_or_default());
            // The first is then read from the store.
            if index == 0 {
                machine.barrier(0).unwrap();
            }
        }
        let request = machine.next_call(0).unwrap().unwrap();
        assert!(request.is_batch && request.trace.is_none());
        let answers = (request.id..).take(4).map(|id| (id.to_string(), json!({"out": event("2", "k")})));
        answer(machine, request.id, answers.collect());
        assert_eq!(parents(&machine.barrier(0).unwrap(), "out"), json!([null, sent[0], null, sent[2]]));
    });
}
