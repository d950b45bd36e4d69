//! Timers, timeouts and expiring state.

use serde_json::{Value, json};

use super::{answer, call, event, header, id, ids, offer, rules, run};
use crate::engine::machine::{Machine, OnTimeout, Rules};

/// Has an event of `key` set `timers`, at the time 0.
fn set(machine: &mut Machine, key: &str, timers: Value) {
    offer(machine, 0, key, "e", 0);
    let call_id = call(machine).0;
    answer(machine, call_id, json!({"@timers": timers, "state": event("s", key)}));
}

fn run_to(machine: &mut Machine, time: u64) {
    machine.advance_watermark(time);
    while machine.run_timers(10).unwrap() {}
}

#[test]
fn timers_fire_in_order_once_the_inputs_are_read_up_to_them() {
    run(&rules("x", "", "state"), |machine| {
        set(machine, "a", json!({"late": "PT3S", "early": "1970-01-01T01:00:01+01:00", "moved": "PT1S"}));
        set(machine, "b", json!({"middle": "PT2S"}));
        set(machine, "a", json!({"moved": "PT9S"}));
        assert!(!machine.wants_watermark(999) && machine.wants_watermark(1000) && !machine.run_timers(9).unwrap());
        run_to(machine, 3000);
        for (key, name, second) in [("a", "early", 1), ("b", "middle", 2), ("a", "late", 3)] {
            let (call_id, bundle) = call(machine);
            let (timer, time) = (&bundle["@timer"], format!("1970-01-01T00:00:0{second}Z"));
            assert_eq!(
                [&timer["subject"], &timer["timer"], &timer["time"], &bundle["state"]["k"]],
                [key, name, &time, key]
            );
            answer(machine, call_id, json!({}));
        }
        assert!(machine.next_call(0).unwrap().is_none());
        assert_eq!((machine.load().timers, machine.unfinished().unwrap()[&0].due), (1, Some(9000)));
    });
}

#[test]
fn an_event_that_was_read_before_still_cancels_a_due_timer() {
    run(&rules("x", "", "state"), |machine| {
        set(machine, "a", json!({"unpaid": "PT1S", "other": "PT2S"}));
        offer(machine, 0, "a", "payment", 0);
        run_to(machine, 5000);
        offer(machine, 0, "a", "later", 0);
        let order = [(); 3].map(|()| {
            let (call_id, bundle) = call(machine);
            answer(machine, call_id, json!({"@timers": {"unpaid": null}}));
            bundle["@timer"]["timer"].as_str().unwrap_or(id(&bundle["x"])).to_owned()
        });
        assert_eq!(order, ["payment", "other", "later"]);
    });
}

#[test]
fn due_timers_stay_on_disk_also_those_of_a_stuck_key() {
    run(&rules("x", "", "state"), |machine| {
        set(machine, "stuck", Value::from_iter((0..500).map(|n| (format!("{n:03}"), "PT1S"))));
        set(machine, "healthy", json!({"last": "PT2S"}));
        offer(machine, 0, "stuck", "fails", 0);
        let call_id = call(machine).0;
        machine.retry(call_id, 0).unwrap();
        run_to(machine, 5000);
        let mut fired = Vec::new();
        while let Some(call) = machine.next_call(0).unwrap() {
            assert!(machine.key_queues.values().all(|it| it.timers.len() < 100));
            let bundle: Value = serde_json::from_slice(&call.body).unwrap();
            fired.extend(bundle["@timer"]["timer"].as_str().map(str::to_owned));
            answer(machine, call.id, json!({}));
            machine.tick(5000).unwrap();
            run_to(machine, 5000);
        }
        assert_eq!(fired, Vec::from_iter(["last".into()].into_iter().chain((0..500).map(|n| format!("{n:03}")))));
    });
}

#[test]
fn timers_that_cannot_be_used_are_named() {
    for (state, timers, expected) in [
        ("state", json!({"a": "20s"}), "takes durations such as PT20S"),
        ("state", json!({"a": 20}), "must map each name"),
        ("state", json!({"": "PT1S"}), "names of 1 to 255 bytes"),
        ("", json!({"a": "PT1S"}), "needs a processor with a state"),
    ] {
        run(&rules("x", "", state), |machine| {
            set(machine, "a", timers);
            let letter = machine.barrier(0).unwrap().records.remove(0);
            assert!(str::from_utf8(header(&letter, "weir-detail").unwrap()).unwrap().contains(expected), "{expected}");
        });
    }
}

#[test]
fn state_goes_when_it_has_not_been_written_for_its_time() {
    run(&Rules { state_ttl: Some(1000), ..rules("x", "", "state") }, |machine| {
        ["idle", "written", "busy"].into_iter().for_each(|key| set(machine, key, json!({})));
        set(machine, "timed", json!({"t": "PT0.5S"}));
        machine.barrier(0).unwrap();
        offer(machine, 0, "written", "e", 600);
        let call_id = call(machine).0;
        machine.finish(call_id, Ok(json!({"state": event("s", "")}).to_string().as_bytes()), 600).unwrap();
        machine.barrier(600).unwrap();
        offer(machine, 0, "busy", "e", 900);
        for (time, expected) in [(999, vec![]), (1599, vec!["idle"]), (1600, vec!["written"])] {
            run_to(machine, time);
            let tombstones = machine.barrier(0).unwrap().records.into_iter().filter(|it| it.value.is_none());
            assert_eq!(
                Vec::from_iter(tombstones.map(|it| String::from_utf8(it.key.unwrap().to_vec()).unwrap())),
                expected
            );
        }
        assert_eq!([call(machine), call(machine)].map(|(_, bundle)| bundle["state"]["k"].clone()), ["busy", "timed"]);
    });
}

#[test]
fn a_partner_that_comes_during_a_timeouts_call_is_not_lost() {
    run(&Rules { join_timeout: Some(10), on_timeout: OnTimeout::Call, ..rules("x,y", "", "") }, |machine| {
        offer(machine, 0, "a", "alone", 0);
        offer(machine, 0, "a", "young", 95);
        machine.barrier(0).unwrap();
        machine.tick(100).unwrap();
        assert!(machine.next_call(0).unwrap().is_none() && machine.wants_watermark(100));
        machine.advance_watermark(100);
        machine.tick(100).unwrap();
        let (call_id, bundle) = call(machine);
        assert_eq!(bundle, json!({"x": event("alone", "a")}));
        offer(machine, 1, "a", "late", 100);
        answer(machine, call_id, json!({}));
        assert_eq!(call(machine).1, json!({"x": event("young", "a"), "y": event("late", "a")}));
        assert!(ids(&machine.barrier(0).unwrap(), "dead").is_empty());
    });
}
