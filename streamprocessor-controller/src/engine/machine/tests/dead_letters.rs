//! Records in either mode of CloudEvents' binding, on their way to the function or to the dead letters.

use serde_json::json;

use super::{call, event, header, record, rules, run};
use crate::engine::machine::{CONTENT_TYPE, Incoming, Rules, STRUCTURED};

const BINARY: [(&str, &[u8]); 4] =
    [("ce_specversion", b"1.0"), ("ce_id", b"1"), ("ce_source", b"/s"), ("ce_type", b"t")];

#[test]
fn a_record_in_binary_mode_reaches_the_function_as_json() {
    for (content_type, value, member, expected) in [
        ("application/json", Some(&br#"{"a":1}"#[..]), "data", json!({"a": 1})),
        ("text/plain", Some(b"Jane%20Roe"), "data", json!("Jane%20Roe")),
        ("image/png", Some(b"\xff"), "data_base64", json!("/w==")),
        ("text/plain", None, "data", json!(null)),
    ] {
        run(&rules("x::subject", "", ""), |machine| {
            let own = [("ce_subject", "Müller".as_bytes()), (CONTENT_TYPE, content_type.as_bytes())];
            let record = Incoming { value, headers: [&BINARY[..], &own].concat(), ..Incoming::default() };
            machine.offer(0, &record, 0).unwrap();
            let (call_id, bundle) = call(machine);
            assert_eq!((&bundle["x"][member], &bundle["x"]["datacontenttype"]), (&expected, &json!(content_type)));
            assert_eq!(machine.calls.running[&call_id].parts[0].0.key.as_deref(), Some("Müller".as_bytes()));
        });
    }
}

#[test]
fn a_dead_letter_is_still_the_event_that_it_was() {
    let json = event("1", "k").to_string();
    let latin = [&BINARY[..], &[("ce_subject", b"M\xfcller")]].concat();
    let old = vec![("weir-reason", &b"old"[..]), (CONTENT_TYPE, b"application/json")];
    // The record, then the reason and the content type of its dead letter.
    for (headers, value, reason, content_type) in [
        (old, Some(json.as_bytes()), "missing_key", Some(STRUCTURED)),
        (BINARY.to_vec(), Some(b"data"), "missing_key", None),
        (BINARY[..3].to_vec(), Some(b"data"), "not_an_event", None),
        (latin, Some(b"data"), "not_an_event", None),
        (vec![(CONTENT_TYPE, b"text/plain")], Some(b"text"), "not_an_event", Some("text/plain")),
        (vec![], None, "tombstone", None),
    ] {
        run(&rules("x::subject", "", ""), |machine| {
            let record = Incoming { offset: 7, key: Some(b"k"), value, headers, ..Incoming::default() };
            machine.offer(0, &record, 0).unwrap();
            let batch = machine.barrier(0).unwrap();
            let [letter] = &batch.records[..] else { panic!("not one record") };
            assert_eq!((letter.key.as_deref(), letter.value.as_deref()), (record.key, value));
            let expected = [Some(reason), content_type, Some("7")].map(|it| it.map(str::as_bytes));
            assert_eq!(["weir-reason", CONTENT_TYPE, "weir-offset"].map(|name| header(letter, name)), expected);
            assert_eq!(header(letter, "ce_id"), record.header("ce_id"));
            assert_eq!(batch.stats.dead_letter.unwrap().origin, "partition 0, offset 7");
        });
    }
}

#[test]
fn what_the_topic_does_not_take_whole_is_kept_in_parts() {
    let (large, small) = ("x".repeat(25_000), "y");
    for [key, extra, value] in [[&*large, small, small], [small, &large, small], [small, small, &large]] {
        run(&rules("x", "", ""), |machine| {
            let headers = vec![("extra", extra.as_bytes())];
            machine.offer(0, &Incoming { headers, ..record(0, Some(key.as_bytes()), value.as_bytes()) }, 0).unwrap();
            let parts = machine.barrier(0).unwrap().records;
            let numbers = Vec::from_iter(parts.iter().map(|part| header(part, "weir-part").unwrap()));
            assert_eq!(numbers, [b"1/3", b"2/3", b"3/3"]);
            let values = Vec::from_iter(parts.iter().map(|part| part.value.as_deref().unwrap()));
            assert!(values.iter().all(|value| value.len() < 9300));
            assert!(values.concat() == format!("weir-key: {key}\nextra: {extra}\n\n{value}").as_bytes());
        });
    }
}

#[test]
fn plain_json_is_wrapped_and_a_broken_event_is_not() {
    let order = r#"{"id":"7","source":"web","type":"order","customer":{"id":5}}"#;
    let structured = vec![(CONTENT_TYPE, STRUCTURED.as_bytes())];
    // The record, whether the input is JSON, and the reason if it becomes a dead letter.
    for (value, headers, is_json, reason) in [
        (r#"{"customer":{"id":5}}"#, vec![], false, None),
        ("\u{feff}{\"customer\":{\"id\":\"5\"}}\r\n", vec![(CONTENT_TYPE, &b"text/plain"[..])], false, None),
        (order, vec![], true, None),
        (order, vec![], false, Some("missing_key")),
        (r#"{"specversion":"1.0","customer":{"id":5}}"#, vec![], false, Some("not_an_event")),
        (r#"{"customer":{"id":5}}"#, structured, false, Some("not_an_event")),
        ("text", vec![], true, Some("not_an_event")),
    ] {
        run(&Rules { json_inputs: vec![is_json], ..rules("x::/customer/id", "", "") }, |machine| {
            machine.offer(0, &Incoming { headers, ..record(3, None, value.as_bytes()) }, 0).unwrap();
            let letters = machine.barrier(0).unwrap().records;
            assert_eq!(letters.first().and_then(|it| header(it, "weir-reason")), reason.map(str::as_bytes), "{value}");
            if reason.is_none() {
                assert_eq!(
                    machine.key_state(Some("5")).unwrap().map(|it| json!(it)["waiting"]["x"].take()),
                    Some(json!(1))
                );
                let event = call(machine).1["x"].take();
                let expected = ["partition:0/offset:3", "/app#x", "dev.knative.kafka.event"];
                assert_eq!([&event["id"], &event["source"], &event["type"]], expected);
                assert!(event["data"]["customer"].is_object(), "{event}");
            }
        });
    }
}
