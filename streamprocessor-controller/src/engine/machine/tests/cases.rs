//! Expiry, limits, stalled keys, answers, and state under another key.

use serde_json::{Value, json};

use super::{answer, call, event, id, ids, layout, offer, record, rules, run, scratch};
use crate::engine::{
    machine::{Layout, Machine, Poison, Reason, Rules, format::Forwarded},
    store::Store,
};

#[test]
fn keys_belong_to_the_partition_that_java_picks() {
    let layout = layout(&rules("x", "", ""), i32::MAX);
    for (key, hash) in [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)] {
        assert_eq!(layout.owner(&Some(key.as_bytes().into())), hash & i32::MAX);
    }
}

#[test]
fn only_events_without_a_partner_expire() {
    run(&Rules { join_timeout: Some(1000), ..rules("x::k,y", "", "") }, |machine| {
        for (input, key, name, now) in [(0, "a", "old", 0), (0, "a", "young", 500), (0, "b", "x", 0), (1, "b", "y", 0)]
        {
            offer(machine, input, key, name, now);
        }
        machine.barrier(0).unwrap();
        machine.tick(1000).unwrap();
        assert_eq!(ids(&machine.barrier(0).unwrap(), "dead"), ["old"]);
        machine.postpone_expiry(1000);
        machine.tick(1999).unwrap();
        offer(machine, 1, "a", "late", 1999);
        assert_eq!([call(machine), call(machine)].map(|(_, bundle)| id(&bundle["x"]).to_owned()), ["x", "young"]);
    });
}

#[test]
fn an_input_at_its_limit_holds_up_neither_the_other_nor_a_partner() {
    run(&Rules { max_waiting_bytes: 1000, ..rules("x,y", "", "") }, |machine| {
        let taken = (0..100).take_while(|n| offer(machine, 0, &n.to_string(), "x", 0)).count();
        assert_eq!(taken, 5);
        assert_eq!(machine.limit_reached().unwrap(), "waiting events of x are at their limit of 500 bytes");
        assert!(offer(machine, 1, "awaited", "y", 0) && offer(machine, 0, "awaited", "x", 0));
        assert!(offer(machine, 1, "0", "y", 0));
        for (call_id, _) in [call(machine), call(machine)] {
            answer(machine, call_id, json!({}));
        }
        assert_eq!(machine.limit_reached(), None);
    });
}

#[test]
fn every_input_at_its_limit_is_named() {
    run(&Rules { max_waiting_bytes: 2, ..rules("x,y", "", "") }, |machine| {
        assert!(offer(machine, 0, "one", "x", 0) && offer(machine, 1, "other", "y", 0));
        assert_eq!(machine.limit_reached().unwrap(), "waiting events of x and y are at their limit of 1 bytes");
    });
}

#[test]
fn forwarded_events_at_the_limit_are_left_for_later_and_their_partners_are_read() {
    let forwarded = |stream: &str, n: usize| {
        let event = event(&format!("{stream}{n}"), "").to_string();
        (n.to_string(), Forwarded::Event { stream: stream.as_bytes(), event: event.as_bytes() }.encode())
    };
    let log = Vec::from_iter(["x", "y"].iter().flat_map(|stream| (0..100).map(|n| forwarded(stream, n))));
    run(&Rules { max_waiting_bytes: 1000, ..rules("x,y", "", "") }, |machine| {
        let (mut position, mut reads, mut pairs) = (0, 0, Vec::new());
        for now in (0..100).map(|second| second * 1000) {
            while let Some((key, value)) = log.get(position as usize) {
                position = machine
                    .receive(&record(position, Some(key.as_bytes()), value), now)
                    .unwrap()
                    .unwrap_or(position + 1);
                reads += 1;
                assert!(machine.load().bytes < 2500);
            }
            while let Some(call) = machine.next_call(0).unwrap() {
                let bundle: Value = serde_json::from_slice(&call.body).unwrap();
                pairs.push(["x", "y"].map(|name| id(&bundle[name]).to_owned()));
                answer(machine, call.id, json!({}));
            }
            position = machine.retry_deferred(now + 999).unwrap().pop().map_or(position, |(_, offset)| offset);
        }
        assert_eq!(pairs, Vec::from_iter((0..100).map(|n| [format!("x{n}"), format!("y{n}")])));
        assert!(reads <= 3 * log.len(), "more than once, and once for each input: {reads}");
        assert_eq!(machine.forwarded_offset(0), Some(200));
    });
}

#[test]
fn a_full_input_still_forwards_and_what_was_left_outlasts_offsets_set_by_hand() {
    let (rules, scratch) = (Rules { max_waiting_bytes: 2, ..rules("x,y", "", "") }, scratch());
    let (layout, mut store) = (Layout { aligned: vec![false; 2], ..layout(&rules, 1) }, Store::new(&scratch));
    let event = Forwarded::Event { stream: b"x", event: b"{}" }.encode();
    let mut machine = Machine::new(&rules, &layout, &mut store, vec![0], 0).unwrap();
    (0..3).for_each(|offset| assert_eq!(machine.receive(&record(offset, None, &event), 0).unwrap(), None));
    assert!(machine.limit_reached().is_some() && offer(&mut machine, 0, "a", "x", 0));
    assert_eq!((machine.barrier(0).unwrap().stats.forwarded, machine.deferred_from(0)), (1, Some(1)));

    let mut successor = Machine::new(&rules, &layout, &mut store, vec![0], 0).unwrap();
    assert_eq!(successor.receive(&record(3, None, &event), 0).unwrap(), Some(1));
}

#[test]
fn a_busy_key_stops_the_reading_and_a_stalled_one_does_not() {
    run(&rules("x", "", ""), |machine| {
        while machine.wants_input() {
            offer(machine, 0, "a", "x", 0);
        }
        assert_eq!(machine.load().events, 256);
        let (mut call_id, mut now) = (call(machine).0, 5000);
        machine.tick(now).unwrap();
        assert!(machine.wants_input());
        for backoff in [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000] {
            machine.retry(call_id, now).unwrap();
            now += backoff;
            machine.tick(now - 1).unwrap();
            assert!(machine.next_call(now).unwrap().is_none() && machine.wants_input());
            machine.tick(now).unwrap();
            call_id = call(machine).0;
        }
        answer(machine, call_id, json!({}));
        assert!(offer(machine, 0, "a", "x", 0) && !machine.wants_input());
    });
}

#[test]
fn events_are_given_up_after_the_last_attempt_that_reached_the_function() {
    run(&Rules { max_attempts: Some(2), ..rules("x", "", "") }, |machine| {
        ["bad", "next"].into_iter().for_each(|name| _ = offer(machine, 0, "a", name, 0));
        for (expected, reached) in [("bad", true), ("bad", false), ("bad", true), ("next", true), ("next", false)] {
            let (call_id, bundle) = call(machine);
            assert_eq!(id(&bundle["x"]), expected);
            if reached { machine.fail(call_id, Reason::Failed.because("500"), 0) } else { machine.retry(call_id, 0) }
                .unwrap();
            machine.tick(60_000).unwrap();
        }
        let batch = machine.barrier(0).unwrap();
        assert_eq!(ids(&batch, "dead"), ["bad"]);
        assert_eq!(Vec::from_iter(batch.stats.discarded.into_keys()), [Reason::Failed]);
    });
}

#[test]
fn a_key_that_keeps_failing_is_named_with_its_first_answer() {
    run(&rules("x", "", ""), |machine| {
        offer(machine, 0, "a", "x", 0);
        for (now, is_stuck) in [(1000, false), (10_999, false), (30_000, true)] {
            let (call_id, cause) =
                (call(machine).0, Poison { answer: now.to_string(), ..Reason::Failed.because("500") });
            machine.fail(call_id, cause, now).unwrap();
            let named = machine.stuck(now).map(|it| (it.key, it.answer));
            assert_eq!(named, is_stuck.then(|| (r#"key "a""#.into(), "1000".into())));
            machine.tick(now + 10_000).unwrap();
        }
        let call_id = call(machine).0;
        answer(machine, call_id, json!({}));
        assert_eq!(machine.stuck(60_000), None);
    });
}

#[test]
fn members_that_go_nowhere_are_counted_and_named() {
    run(&rules("x", "out", "state"), |machine| {
        offer(machine, 0, "a", "x", 0);
        let (call_id, it) = (call(machine).0, event("e", "a"));
        answer(machine, call_id, json!({"x": it, "out": it, "state": it, "uot": it, "none": null}));
        let batch = machine.barrier(0).unwrap();
        assert_eq!(batch.stats.unbound, (1, ["uot".to_owned()].into()));
        let mut written = batch.records.iter().map(|it| serde_json::from_slice::<Value>(it.value.as_ref().unwrap()));
        assert!(written.len() == 2 && written.all(|event| event.unwrap()["specversion"] == "1.0"));
    });
}

#[test]
fn repartition_offsets_follow_a_partition_that_has_lost_records() {
    let (rules, scratch) = (Rules { max_waiting_bytes: 2, ..rules("x,y", "", "") }, scratch());
    let (layout, mut store) = (layout(&rules, 1), Store::new(&scratch));
    let event = Forwarded::Event { stream: b"x", event: b"{}" }.encode();
    let mut machine = Machine::new(&rules, &layout, &mut store, vec![0], 0).unwrap();
    (0..9).for_each(|offset| _ = machine.receive(&record(offset, None, &event), 0).unwrap());
    machine.barrier(0).unwrap();
    for (log, expected) in [(0..9, 1), (4..9, 4), (0..0, 0)] {
        let mut successor = Machine::new(&rules, &layout, &mut store, vec![0], 0).unwrap();
        successor.clamp_offsets(0, &log);
        assert_eq!(successor.forwarded_offset(0), Some(expected));
    }
}

#[test]
fn a_bad_answer_has_no_effect_but_a_dead_letter() {
    let (good, huge) = (event("good", "a"), event(&"x".repeat(10_000), "a"));
    for (body, expected) in [
        (json!([]), Reason::BadAnswer),
        (good.clone(), Reason::BadAnswer),
        (json!({"out": good, "state": {"id": "1"}}), Reason::BadAnswer),
        (json!({"out": {"id": "1", "source": "s", "type": "t"}, "state": good}), Reason::MissingKey),
        (json!({"out": good, "state": huge}), Reason::TooLarge),
    ] {
        run(&rules("x", "out::k", "state"), |machine| {
            offer(machine, 0, "a", "input", 0);
            let call_id = call(machine).0;
            answer(machine, call_id, body);
            let batch = machine.barrier(0).unwrap();
            assert_eq!((ids(&batch, "dead"), batch.records.len(), batch.changes.len()), (vec!["input".into()], 1, 0));
            assert_eq!(Vec::from_iter(batch.stats.discarded.into_keys()), [expected]);
        });
    }
}

#[test]
fn state_from_another_key_outlasts_a_call_that_did_not_see_it() {
    run(&rules("x", "", "state::k"), |machine| {
        ["a", "b", "b"].into_iter().for_each(|key| _ = offer(machine, 0, key, "x", 0));
        let [(a, _), (b, _)] = [call(machine), call(machine)];
        answer(machine, a, json!({"state": event("from a", "b")}));
        answer(machine, b, json!({"state": event("from b", "b")}));
        assert_eq!(id(&call(machine).1["state"]), "from a");
        assert_eq!(ids(&machine.barrier(0).unwrap(), "state"), ["from a"]);
    });
}

#[test]
fn waiting_events_survive_a_change_of_bindings() {
    let scratch = scratch();
    let mut store = Store::new(&scratch);
    let mut restart = |rules: Rules, tasks, case: &dyn Fn(&mut Machine)| {
        let layout: Layout = layout(&rules, tasks);
        case(&mut Machine::new(&rules, &layout, &mut store, vec![0], 0).unwrap());
    };
    restart(rules("x,y", "", ""), 1, &|machine| {
        offer(machine, 0, "abc", "x", 0);
        machine.barrier(0).unwrap();
    });
    restart(rules("y", "", ""), 1, &|machine| assert_eq!(machine.load().events, 0));
    restart(rules("y,x:renamed", "", ""), 1, &|machine| {
        offer(machine, 0, "abc", "y", 0);
        assert_eq!(id(&call(machine).1["renamed"]), "x");
    });
    // As if a stateless processor had read it in a partition that is not its key's.
    restart(rules("x", "", "state"), 2, &|machine| {
        let batch = machine.barrier(0).unwrap();
        assert_eq!((batch.records[0].partition, Vec::from_iter(batch.changes.into_values())), (Some(1), vec![None]));
    });
}
