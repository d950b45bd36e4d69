//! Batches, and calls that hang.

use serde_json::{Map, Value, json};

use super::{answer, call, event, id, ids, offer, rules, run};
use crate::engine::machine::{Machine, Reason, Rules};

/// The ids of a request's calls, and those of their events.
fn calls_in(body: &Value) -> Vec<(&str, &str)> {
    let Some(keys) = body.as_array() else { return vec![("", id(&body["x"]))] };
    keys.iter().flat_map(|key| key["calls"].as_array().unwrap()).map(|it| (id(it), id(&it["bundle"]["x"]))).collect()
}

/// Echoes events until there is no call, and refuses each request that has the event `bad`. Returns their number.
fn serve(machine: &mut Machine) -> usize {
    let mut requests = 0;
    while let Some(request) = machine.next_call(0).unwrap() {
        let body = serde_json::from_slice(&request.body).unwrap();
        let calls = calls_in(&body);
        let answers = calls.iter().map(|(call, name)| ((*call).to_owned(), json!({"out": event(name, "")})));
        let mut answers = Map::from_iter(answers);
        match calls.iter().any(|(_, name)| *name == "bad") {
            true => machine.finish(request.id, Err(Reason::Rejected.because("400")), 0).unwrap(),
            false => answer(machine, request.id, answers.remove("").unwrap_or(answers.into())),
        }
        requests += 1;
    }
    requests
}

#[test]
fn one_bad_event_is_found_by_halving() {
    for keys in [1, 7, 200] {
        run(&rules("x", "out", ""), |machine| {
            machine.set_batch_offer(1000);
            let name = |n: usize| if n == 150 { "bad".to_owned() } else { format!("{n:03}") };
            (0..200).for_each(|n| _ = offer(machine, 0, &(n % keys).to_string(), &name(n), 0));
            let requests = serve(machine);
            let batch = machine.barrier(0).unwrap();
            let mut results = ids(&batch, "out");
            results.sort_by_key(|name| name.parse::<usize>().unwrap() % keys);
            let mut expected = Vec::from_iter((0..200).filter(|n| *n != 150));
            expected.sort_by_key(|n| n % keys);
            assert_eq!((results, ids(&batch, "dead")), (expected.into_iter().map(name).collect(), vec!["bad".into()]));
            assert!(requests < 40, "{requests} requests for {keys} keys");
        });
    }
}

#[test]
fn answers_count_only_under_the_ids_of_their_own_batch() {
    run(&rules("x", "out", ""), |machine| {
        machine.set_batch_offer(10);
        ["a", "b"].into_iter().for_each(|key| _ = offer(machine, 0, key, key, 0));
        let wrong = json!({"out": event("wrong", "")});
        let (call_id, body) = call(machine);
        let [(a, _), (b, _)] = calls_in(&body)[..] else { panic!("{body}") };
        answer(machine, call_id, json!({a: wrong, b: wrong, "99": wrong}));
        assert_eq!(serve(machine), 2);
        assert_eq!(ids(&machine.barrier(0).unwrap(), "out"), ["a", "b"]);
    });
}

#[test]
fn the_state_of_another_key_is_not_carried_along_a_batch() {
    run(&rules("x", "", "state::k"), |machine| {
        machine.set_batch_offer(10);
        ["1", "2"].into_iter().for_each(|name| _ = offer(machine, 0, "a", name, 0));
        let (call_id, body) = call(machine);
        let answers =
            calls_in(&body).into_iter().map(|(call, name)| (call.to_owned(), json!({"state": event(name, "b")})));
        answer(machine, call_id, Map::from_iter(answers).into());
        assert_eq!(call(machine).1, json!({"x": event("1", "a")}));
    });
}

#[test]
fn hanging_keys_leave_calls_for_the_others() {
    // Whether hanging calls count, and when the healthy key's call then starts.
    for (hanging_calls, expected) in [(20, 10_000), (0, 60_000)] {
        run(&Rules { hanging_calls, ..rules("x", "", "") }, |machine| {
            (0..8).for_each(|n| _ = offer(machine, 0, &n.to_string(), "hangs", 0));
            offer(machine, 0, "healthy", "first", 0);
            let (mut hanging, mut answered) = (Vec::new(), Vec::new());
            for now in (0..200).map(|second| second * 1000) {
                for (call_id, _) in hanging.extract_if(.., |(_, since)| now >= *since + 30_000) {
                    machine.time_out(call_id, Reason::Failed.because("no answer"), now).unwrap();
                }
                machine.tick(now).unwrap();
                if now == 150_000 {
                    offer(machine, 0, "healthy", "later", now);
                }
                while let Some(call) = machine.next_call(now).unwrap() {
                    if call.body.windows(5).any(|it| it == b"hangs") {
                        hanging.push((call.id, now));
                    } else {
                        machine.finish(call.id, Ok(b"{}"), now).unwrap();
                        answered.push(now);
                    }
                }
            }
            assert_eq!(answered, [expected, 150_000]);
        });
    }
}

#[test]
fn a_key_whose_state_another_has_set_meanwhile_is_called_again() {
    run(&rules("x", "", "state::k"), |machine| {
        machine.set_batch_offer(10);
        ["a", "b"].into_iter().for_each(|key| _ = offer(machine, 0, key, key, 0));
        let (call_id, body) = call(machine);
        let answers =
            calls_in(&body).into_iter().map(|(call, name)| (call.to_owned(), json!({"state": event(name, "b")})));
        answer(machine, call_id, Map::from_iter(answers).into());
        let bundle = call(machine).1;
        assert_eq!([id(&bundle["x"]), id(&bundle["state"])], ["b", "a"]);
    });
}
