//! Setting a call aside, redriving dead letters, and emptying a task for a replay.

use delivery::Filter;
use serde_json::json;

use super::{answer, call, event, header, id, ids, layout, offer, rules, run};
use crate::engine::machine::{
    Batch, Headers, Identity, Incoming, Letter, Machine, Migration, OwnedRecord, Reason, Record, Redriven, Rules,
};

fn checked(inputs: &str, state: &str) -> Rules {
    let rules = rules(inputs, "", state);
    Rules { windows: vec![Some(3_600_000); rules.windows.len()], ..rules }
}

fn refuse(machine: &mut Machine) -> Vec<OwnedRecord> {
    let call_id = call(machine).0;
    machine.finish(call_id, Err(Reason::Rejected.because("400")), 0).unwrap();
    read(machine.barrier(0).unwrap().records, "dead")
}

fn read(records: Vec<Record>, topic: &str) -> Vec<OwnedRecord> {
    let read = |(offset, Record { key, value, headers, .. }): (i64, Record)| {
        let headers = match headers {
            Headers::These(all) => all,
            Headers::Identity(identity) => vec![(Identity::HEADER.into(), identity.encode().into())],
            _ => Vec::new(),
        };
        let headers = headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        OwnedRecord::new(Incoming {
            offset,
            key: key.as_deref(),
            value: value.as_deref(),
            headers,
            ..Incoming::default()
        })
    };
    (0..).zip(records.into_iter().filter(|it| &*it.topic == topic)).map(read).collect()
}

/// Redrives `letters`, and takes them from the repartition topic.
fn redrive(machine: &mut Machine, letters: &[OwnedRecord]) {
    assert_eq!(machine.redrive(letters, &Filter::default(), 1).unwrap(), Redriven::Yes);
    for record in read(machine.barrier(0).unwrap().records, "repartition") {
        machine.receive(&record.record(), 1).unwrap();
    }
    machine.advance_watermark(100);
    machine.run_timers(10).unwrap();
}

#[test]
fn only_the_call_that_is_named_is_set_aside() {
    run(&rules("x", "", ""), |machine| {
        [("a", "bad"), ("a", "next"), ("b", "bad")]
            .into_iter()
            .for_each(|(key, name)| _ = offer(machine, 0, key, name, 0));
        for (call_id, _) in [call(machine), call(machine)] {
            machine.fail(call_id, Reason::Failed.because("500"), 0).unwrap();
        }
        machine.set_skipped([machine.stuck(10_000).unwrap().call].into());
        machine.tick(1).unwrap();
        let letters = machine.barrier(0).unwrap().records;
        assert_eq!(Vec::from_iter(letters.iter().map(|it| header(it, "weir-reason").unwrap())), [b"skipped"]);
        assert_eq!((id(&call(machine).1["x"]), &*machine.stuck(10_000).unwrap().key), ("next", r#"key "b""#));
    });
}

#[test]
fn partners_are_redriven_together_and_once() {
    run(&checked("x,y", ""), |machine| {
        [(0, "x1"), (1, "y1"), (0, "x2")].into_iter().for_each(|(input, name)| _ = offer(machine, input, "a", name, 0));
        let letters = refuse(machine);
        assert!(letters.iter().all(|it| matches!(machine.letter(&it.record()).unwrap(), Letter::InGroup(_, 2))));
        assert_eq!(machine.redrive(&letters, &Filter::cesql("id = 'x2'").unwrap(), 0).unwrap(), Redriven::Filtered);
        redrive(machine, &letters);
        assert!(letters.iter().all(|it| machine.letter(&it.record()).unwrap() == Letter::Ignored));
        let (call_id, bundle) = call(machine);
        assert_eq!(bundle, json!({"x": event("x1", "a"), "y": event("y1", "a")}));
        answer(machine, call_id, json!({}));
        offer(machine, 1, "a", "y1", 0);
        assert_eq!((machine.barrier(0).unwrap().stats.processed, machine.load().events), (2, 1));
    });
}

#[test]
fn what_its_sender_has_sent_again_counts_once() {
    for inputs in ["x", "x,y"] {
        run(&checked(inputs, "state"), |machine| {
            (0..machine.rules.windows.len()).for_each(|input| _ = offer(machine, input, "a", "e", 0));
            let letters = refuse(machine);
            offer(machine, 0, "a", "e", 0);
            redrive(machine, &letters);
            let (call_id, bundle) = call(machine);
            answer(machine, call_id, json!({}));
            assert_eq!((bundle.as_object().unwrap().len(), machine.load().events), (letters.len(), 0));
            assert!(machine.next_call(0).unwrap().is_none());
        });
    }
}

#[test]
fn a_timer_that_was_refused_is_redriven_as_it_was() {
    run(&rules("x", "", "state"), |machine| {
        offer(machine, 0, "a", "e", 0);
        let call_id = call(machine).0;
        answer(machine, call_id, json!({"@timers": {"t": "PT0S"}}));
        machine.advance_watermark(1);
        machine.run_timers(10).unwrap();
        let letters = refuse(machine);
        redrive(machine, &letters);
        assert_eq!(call(machine).1["@timer"]["timer"], "t");
    });
}

#[test]
fn letters_of_another_processor_or_of_emptied_state_are_left() {
    run(&rules("x", "", "state"), |machine| {
        for (headers, expected) in [
            (vec![("weir-processor", &b"app"[..])], Letter::Single),
            (vec![("weir-processor", b"other")], Letter::Ignored),
            (vec![("weir-processor", b"app"), ("weir-replay", b"earlier")], Letter::Unusable),
            (vec![("weir-processor", b"app"), ("weir-part", b"1/2")], Letter::Unusable),
            (vec![], Letter::Unusable),
        ] {
            assert_eq!(machine.letter(&Incoming { headers, ..Incoming::default() }).unwrap(), expected);
        }
    });
}

#[test]
fn a_replay_leaves_nothing_of_a_key() {
    let rules = checked("x", "state");
    run(&rules, |machine| {
        ["done", "waits"].into_iter().for_each(|name| _ = offer(machine, 0, "a", name, 0));
        let call_id = call(machine).0;
        answer(machine, call_id, json!({"state": event("s", "a"), "@timers": {"t": "PT1S"}}));
        let (written, mut batch) = (machine.barrier(0).unwrap().changes, Batch::default());
        assert!(Migration::new(&rules, &layout(&rules, 1), 0, 1, true).step(machine.store(), &mut batch).unwrap());
        assert_eq!((written.len(), batch.records.len(), ids(&batch, "state").len()), (4, 1, 0));
        assert_eq!(batch.changes, written.into_keys().map(|key| (key, None)).collect());
    });
}

#[test]
fn an_event_that_was_sent_again_stays_a_duplicate_when_the_window_has_forgotten_it() {
    run(&Rules { remembered_events: 2, ..checked("x", "state") }, |machine| {
        offer(machine, 0, "a", "e", 0);
        let letters = refuse(machine);
        for name in ["e", "1", "2", "3"] {
            offer(machine, 0, "a", name, 0);
            let call_id = call(machine).0;
            answer(machine, call_id, json!({}));
        }
        redrive(machine, &letters);
        assert_eq!(machine.load().events, 0);
    });
}

#[test]
fn equal_events_that_both_count_are_both_redriven() {
    run(&checked("x", ""), |machine| {
        let letters = [1, 2].map(|hours| {
            offer(machine, 0, "a", "e", 2 * hours * 3_600_000);
            refuse(machine)
        });
        let forwarded = letters.map(|it| machine.redrive(&it, &Filter::default(), 1).unwrap());
        assert_eq!(forwarded, [Redriven::Yes, Redriven::Yes]);
        for record in read(machine.barrier(0).unwrap().records, "repartition") {
            machine.receive(&record.record(), 1).unwrap();
        }
        assert_eq!(machine.load().events, 2);
    });
}
