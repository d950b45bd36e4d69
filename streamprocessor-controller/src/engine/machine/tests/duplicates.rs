//! What counts as a duplicate, for how long, and within which bounds.

use serde_json::json;

use super::{answer, call, event, layout, offer, record, rules, run, scratch};
use crate::engine::{
    machine::{Incoming, Machine, OUTPUT, Reason, Rules},
    store::Store,
};

const HOUR: u64 = 3_600_000;

fn within_an_hour(inputs: &str) -> Rules {
    let rules = rules(inputs, "", "");
    Rules { windows: vec![Some(HOUR); rules.windows.len()], ..rules }
}

/// Whether an event with a record of `time` is taken on.
fn counts(machine: &mut Machine, input: usize, name: &str, time: u64, now: u64) -> bool {
    let (before, value) = (machine.load().events, event(name, "a").to_string());
    assert!(machine.offer(input, &Incoming { time, ..record(0, Some(b"a"), value.as_bytes()) }, now).unwrap());
    machine.load().events > before
}

#[test]
fn a_short_window_is_in_record_time_and_for_each_input() {
    run(&within_an_hour("x,y"), |machine| {
        for (input, time, now, expected) in [
            (0, 5 * HOUR, 5 * HOUR, true),
            (1, 5 * HOUR, 5 * HOUR, true),
            (0, 6 * HOUR, 900 * HOUR, false),
            (0, 4 * HOUR, 900 * HOUR, false),
            (0, 6 * HOUR + 1, 900 * HOUR, true),
            (0, 7 * HOUR, 900 * HOUR, false),
        ] {
            assert_eq!(counts(machine, input, "e", time, now), expected, "input {input} at {time}");
            machine.barrier(now).unwrap();
        }
    });
}

#[test]
fn a_retry_after_an_outage_of_more_than_a_day_counts_once() {
    run(&Rules { windows: vec![Some(24 * HOUR)], ..rules("x", "", "") }, |machine| {
        // The sender is back after 25 hours, and sends a new event before its retries.
        for (name, time, expected) in [
            ("e", HOUR, true),
            ("e", 26 * HOUR, false),
            ("new", 26 * HOUR, true),
            ("e", 26 * HOUR + 60_000, false),
            ("later", 27 * HOUR, true),
            ("e", 27 * HOUR, true),
        ] {
            assert_eq!(counts(machine, 0, name, time, time), expected, "{name} at {time}");
            machine.barrier(time).unwrap();
        }
    });
}

#[test]
fn neither_a_backlog_nor_a_wrong_clock_ends_a_window() {
    run(&within_an_hour("x"), |machine| {
        let now = 100 * HOUR;
        for (name, time) in [("old", HOUR), ("days ahead", 99 * HOUR), ("future", 9999 * HOUR)] {
            assert!(counts(machine, 0, name, time, now));
            machine.barrier(now).unwrap();
        }
        assert!(!counts(machine, 0, "old", HOUR + 1, now));

        // After two hours of downtime, it takes ten minutes more.
        machine.postpone_expiry(now + 2 * HOUR);
        assert!(counts(machine, 0, "new", now + 2 * HOUR, now + 2 * HOUR));
        machine.barrier(now + 2 * HOUR).unwrap();
        assert_eq!(machine.load().remembered, 4);
        let batch = machine.barrier(now + 3 * HOUR).unwrap();
        assert_eq!((machine.load().remembered, Vec::from_iter(batch.changes.into_values())), (1, vec![None; 3]));
        assert_eq!(batch.stats.shortened, None);
    });
}

#[test]
fn the_bound_shortens_the_busiest_window_and_says_so() {
    let (rules, scratch) = (Rules { remembered_events: 100, ..within_an_hour("x,y") }, scratch());
    let (layout, mut store) = (layout(&rules, 1), Store::new(&scratch));
    let mut machine = Machine::new(&rules, &layout, &mut store, vec![0], 0).unwrap();
    assert!(counts(&mut machine, 1, "quiet", 1000, HOUR));
    (1..=200).for_each(|n| assert!(counts(&mut machine, 0, &n.to_string(), n * 1000, HOUR)));
    assert_eq!(machine.barrier(HOUR).unwrap().stats.shortened, Some((99_000, 0)));

    let mut successor = Machine::new(&rules, &layout, &mut store, vec![0], HOUR).unwrap();
    assert_eq!(successor.load().remembered, 100);
    for (input, name, expected) in [(1, "quiet", false), (0, "102", false), (0, "101", true)] {
        assert_eq!(counts(&mut successor, input, name, 300_000, HOUR), expected, "{name}");
    }
}

#[test]
fn a_dead_letter_counts_when_it_is_sent_again() {
    run(&Rules { join_timeout: Some(10), ..within_an_hour("x,y") }, |machine| {
        let both = |machine: &mut Machine| [0, 1].map(|input| counts(machine, input, "e", 1, 1));
        assert_eq!(both(machine), [true; 2]);
        let call_id = call(machine).0;
        machine.finish(call_id, Err(Reason::Rejected.because("400")), 0).unwrap();
        assert_eq!(both(machine), [true; 2]);
        let call_id = call(machine).0;
        answer(machine, call_id, json!({}));
        assert_eq!(both(machine), [false; 2]);

        offer(machine, 0, "a", "alone", 1);
        machine.barrier(1).unwrap();
        machine.tick(100).unwrap();
        assert!(counts(machine, 0, "alone", 1, 100));
    });
}

#[test]
fn outputs_of_an_engine_and_replays_are_not_checked() {
    let value = event("e", "a").to_string();
    for (topic, is_unchecked, expected) in [("x", false, 2), ("copied from elsewhere", false, 1), ("", true, 2)] {
        run(&within_an_hour("x"), |machine| {
            let headers = vec![(OUTPUT, topic.as_bytes())];
            let record = Incoming { headers, is_unchecked, ..record(0, None, value.as_bytes()) };
            (0..2).for_each(|_| assert!(machine.offer(0, &record, 0).unwrap()));
            assert_eq!(machine.load().events, expected, "{topic}");
        });
    }
}
