//! Records in either mode of CloudEvents' binding, on their way to the function or to the dead letters.

use serde_json::json;

use super::{call, event, record, rules, run};
use crate::engine::machine::{CONTENT_TYPE, Headers, Incoming, Record, STRUCTURED};

const BINARY: [(&str, &[u8]); 4] =
    [("ce_specversion", b"1.0"), ("ce_id", b"1"), ("ce_source", b"/s"), ("ce_type", b"t")];

fn header<'a>(record: &'a Record, name: &str) -> Option<&'a [u8]> {
    let Headers::These(all) = &record.headers else { panic!("no dead letter") };
    let found = Vec::from_iter(all.iter().filter(|(it, _)| it == name));
    assert!(found.len() < 2, "{name} is repeated");
    found.first().map(|(_, value)| &**value)
}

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
            let (queue_id, bundle) = call(machine);
            assert_eq!((&bundle["x"][member], &bundle["x"]["datacontenttype"]), (&expected, &json!(content_type)));
            assert_eq!(queue_id.key.as_deref(), Some("Müller".as_bytes()));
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
