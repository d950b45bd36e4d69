mod simulation;

use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

use self::simulation::{Request, Simulation, failed};
use super::{Decision::*, Fault::*, *};

const ERROR: Fault = Unclear { is_retryable: true };
const REDIRECT: Fault = Unclear { is_retryable: false };
const HOUR: u64 = 3_600_000;
const NONE: [usize; 0] = [];

fn calls(concurrency: usize) -> Settings {
    Settings { concurrency, ..Settings::default() }
}

fn batches(concurrency: usize, size: usize) -> Settings {
    Settings { batch_size: Some(size), ..calls(concurrency) }
}

/// Events that are all there at the start, and take turns among so many keys, or have none.
fn backlog(count: u64, keys: u64) -> impl Iterator<Item = (u64, Option<u64>)> {
    (0..count).map(move |number| (0, number.checked_rem(keys)))
}

/// A sink that takes 50 ms, and fails at once where `fails` gives a fault.
fn sink(mut fails: impl FnMut(&Request) -> Option<Fault>) -> impl FnMut(Request) -> (u64, Answer) {
    move |request| fails(&request).map_or((50, Answer::Accepted), |fault| (1, failed(fault)))
}

#[test]
fn keys_go_side_by_side_up_to_the_limit() {
    for (keys, concurrency, millis) in [(1, 50, 50_000), (8, 50, 6250), (500, 50, 1000), (0, 50, 1000)] {
        let mut run = Simulation::new(calls(concurrency), 0, backlog(1000, keys));
        assert_eq!(run.run(HOUR, sink(|_| None)).millis, millis, "{keys} keys");
    }
}

#[test]
fn partitions_take_turns() {
    let input = (0..6).map(|number| (0, Some(number / 3)));
    let mut run = Simulation::new(Settings { round_robin: true, ..calls(1) }, 0, input);
    let order = run.run(HOUR, sink(|_| None)).log.iter().map(|(_, events)| events[0]);
    assert_eq!(Vec::from_iter(order), [0, 3, 1, 4, 2, 5]);
}

#[test]
fn a_stuck_key_holds_only_itself() {
    for fault in [ERROR, Overloaded, TimedOut] {
        let mut run = Simulation::new(calls(50), u32::MAX, backlog(10_000, 100));
        run.run(20_000, sink(|request| (request.events == [0]).then_some(fault)));
        assert_eq!(run.accepted(0..10_500), 9900, "{fault:?}");
    }
}

#[test]
fn an_outage_spends_nothing_and_full_speed_returns() {
    for fault in [Unreached, Overloaded, TimedOut, ERROR, REDIRECT, Unauthorized] {
        for (settings, keys) in [(calls(50), 0), (calls(50), 8), (calls(50), 2), (calls(1), 0), (batches(4, 10), 100)] {
            let (case, mut run) =
                (format!("{fault:?} {settings:?} {keys}"), Simulation::new(settings, 0, backlog(9000, keys)));
            let mut sink = sink(|request| (1000..61_000).contains(&request.millis).then_some(fault));
            assert!(run.run(60_000, &mut sink).scheduler.outage_since().is_some(), "{case}");
            run.run(66_000, &mut sink);
            assert_eq!(run.left(Failed), NONE, "{case}");
            let probes = run.log.iter().filter(|(at, _)| (11_000..61_000).contains(at)).count();
            assert!((20..=25).contains(&probes), "{case}: {probes}");
            assert!(run.accepted(64_500..65_500) >= run.accepted(0..1000), "{case}");
        }
    }
}

#[test]
fn slow_calls_that_a_crash_breaks_spend_nothing() {
    let mut run = Simulation::new(calls(50), 0, backlog(80, 8));
    run.run(HOUR, |request| match request.millis {
        0 if request.events == [7] => (10, Answer::Accepted),
        ..5000 => (100u64.saturating_sub(request.millis), failed(ERROR)),
        _ => (10, Answer::Accepted),
    });
    assert_eq!(run.left(Accepted).len(), 80);
}

#[test]
fn slow_failures_among_retries_are_an_outage() {
    let mut run = Simulation::new(calls(1), 3, backlog(4, 0));
    run.run(HOUR, |request| (5000, if request.millis < 600_000 { failed(TimedOut) } else { Answer::Accepted }));
    assert_eq!(run.left(Accepted).len(), 4);
}

#[test]
fn a_sink_that_comes_back_by_steps_costs_no_lone_event() {
    let mut run = Simulation::new(calls(1), 0, backlog(1, 0));
    run.run(HOUR, sink(|request| [Unreached, Overloaded, ERROR].get(request.millis as usize / 100_000).copied()));
    assert_eq!(run.left(Accepted), [0]);
}

#[test]
fn a_sink_that_is_back_and_rejects_ends_the_outage() {
    let mut run = Simulation::new(calls(10), 0, backlog(100, 0));
    run.run(13_000, sink(|request| Some(if request.millis < 10_000 { Unreached } else { Rejected })));
    assert_eq!((run.left(Failed).len(), run.scheduler.outage_since()), (100, None));
}

#[test]
fn a_new_login_forgives_the_failures_of_the_old() {
    let mut run = Simulation::new(calls(10), 0, backlog(1, 0).chain([(500, None)]));
    run.run(400, sink(|_| Some(REDIRECT))).scheduler.retry_now();
    assert_eq!(run.run(HOUR, sink(|_| None)).left(Accepted), [0, 1]);
}

#[test]
fn a_new_login_that_is_wrong_too_is_another_outage() {
    for (count, keys) in [(1, 0), (9, 1), (9, 3)] {
        let mut run = Simulation::new(calls(10), 0, backlog(count, keys));
        for until in [10_000, 20_000, 30_000, 40_000] {
            assert!(run.run(until, sink(|_| Some(Unauthorized))).scheduler.outage_since().is_some());
            run.scheduler.retry_now();
        }
        assert_eq!(run.left(Failed), NONE);
    }
}

#[test]
fn at_most_once_loses_only_probes_in_an_outage() {
    let mut run = Simulation::new(Settings { at_most_once: true, ..calls(1) }, 0, backlog(1000, 1));
    run.run(HOUR, sink(|request| (request.millis < 20_000).then_some(ERROR)));
    assert!((10..25).contains(&run.left(Failed).len()), "{}", run.left(Failed).len());
}

#[test]
fn a_flapping_sink_spends_nothing() {
    for fault in [Unreached, Overloaded, ERROR] {
        for (keys, period) in [(0, 300), (8, 300), (200, 170), (200, 3000)] {
            let mut run = Simulation::new(calls(50), 0, backlog(5000, keys));
            run.run(HOUR, sink(|request| (request.millis / period % 2 == 1).then_some(fault)));
            assert_eq!(run.left(Accepted).len(), 5000, "{fault:?} {keys} {period}");
        }
    }
}

#[test]
fn a_bad_event_leaves_after_its_retries() {
    for (fault, attempts) in [(Rejected, 1), (REDIRECT, 1), (ERROR, 3), (TimedOut, 3)] {
        for (count, keys) in [(1, 0), (300, 0), (300, 1), (300, 8)] {
            let mut run = Simulation::new(calls(10), 2, backlog(count, keys));
            run.run(HOUR, sink(|request| (request.events[0] % 100 == 0).then_some(fault)));
            let bad = Vec::from_iter((0..count as usize).step_by(100));
            assert_eq!(run.left(Failed), bad, "{fault:?} {count} {keys}");
            assert!(bad.iter().all(|event| run.attempts(*event) == attempts), "{fault:?} {count} {keys}");
        }
    }
}

#[test]
fn an_event_that_alone_gets_503_leaves() {
    for count in [1, 20_000] {
        let mut run = Simulation::new(calls(50), 0, backlog(count, 0));
        run.run(HOUR, sink(|request| (request.events[0] % 100 == 0 && request.events[0] < 9000).then_some(Overloaded)));
        assert_eq!(run.left(Failed).len() as u64, count.min(9000).div_ceil(100));
        assert!(run.millis < 25_000, "{}", run.millis);
    }
}

#[test]
fn a_run_of_bad_events_hides_no_good_one() {
    // Those that have not failed beside a good one look like an outage, and wait for more.
    for (bad, pause, given_up) in [(3, 10_000, 3), (30, 10_000, 30), (500, 0, 0)] {
        let good = (1..=20).map(|number| (number * pause, None));
        let mut run = Simulation::new(calls(50), 1, backlog(bad, 0).chain(good));
        run.run(HOUR, sink(|request| (request.events[0] < bad as usize).then_some(ERROR)));
        assert_eq!((run.left(Failed).len(), run.left(Accepted).len()), (given_up, 20), "{bad} {pause}");
    }
}

#[test]
fn with_one_key_only_an_answer_that_names_the_sink_is_an_outage() {
    for (fault, given_up) in [(Unreached, 0), (Overloaded, 0), (Unauthorized, 0), (ERROR, 9)] {
        let mut run = Simulation::new(calls(50), 1, backlog(10, 1));
        assert_eq!(run.run(HOUR, sink(|_| Some(fault))).left(Failed).len(), given_up, "{fault:?}");
    }
}

#[test]
fn a_trickle_into_an_outage_gives_up_only_what_came_first() {
    for (fault, given_up) in [(Unreached, 0), (Overloaded, 1), (ERROR, 2)] {
        let mut run = Simulation::new(calls(50), 1, (0..20).map(|number| (number * 100_000, None)));
        assert_eq!(run.run(HOUR, sink(|_| Some(fault))).left(Failed).len(), given_up, "{fault:?}");
    }
}

#[test]
fn without_waiting_out_every_failure_counts() {
    for fault in [Unreached, Overloaded, ERROR] {
        for settings in [calls(10), batches(10, 8)] {
            let mut run = Simulation::new(Settings { waits_out_outages: false, ..settings }, 1, backlog(100, 8));
            assert_eq!(run.run(HOUR, sink(|_| Some(fault))).left(Failed).len(), 100, "{fault:?}");
        }
    }
}

#[test]
fn at_most_once_repeats_only_what_was_not_processed() {
    for (fault, is_repeated) in [(Unreached, true), (Overloaded, true), (ERROR, false), (TimedOut, false)] {
        for settings in [calls(10), batches(10, 8)] {
            let mut run = Simulation::new(Settings { at_most_once: true, ..settings }, 0, backlog(100, 8));
            run.run(HOUR, sink(|request| (request.millis < 5000).then_some(fault)));
            assert_eq!(run.left(Accepted).len() == 100, is_repeated, "{fault:?}");
            assert_eq!((0..100).any(|event| run.attempts(event) > 1), is_repeated, "{fault:?}");
        }
    }
}

#[test]
fn the_limit_finds_what_the_sink_takes() {
    for capacity in [1, 4, 40] {
        let mut run = Simulation::new(calls(1000), 0, backlog(30_000, 0));
        run.run(30_000, sink(|request| (request.busy >= capacity).then_some(Overloaded)));
        let (accepted, sent) = (run.accepted(10_000..30_000), run.log.iter().filter(|(at, _)| *at >= 10_000).count());
        assert!(
            accepted * 100 >= capacity * 400 * 95 && sent * 100 <= accepted * 115,
            "{capacity}: {accepted} of {sent}"
        );
        assert_eq!(run.left(Failed), NONE);
    }
}

#[test]
fn the_limit_comes_back_quickly() {
    let mut run = Simulation::new(calls(200), 0, backlog(20_000, 0));
    run.run(6000, sink(|request| (request.millis < 5000 && request.busy >= 40).then_some(Overloaded)));
    assert_eq!(run.scheduler.limit(), 200);
}

#[test]
fn refusals_that_fewer_calls_do_not_cure_leave_the_limit_high() {
    for (concurrency, percent) in [(8, 10), (50, 5), (50, 30), (200, 10)] {
        let (mut run, mut random) =
            (Simulation::new(calls(concurrency), 0, backlog(90_000, 0)), fastrand::Rng::with_seed(2));
        run.run(20_000, sink(|_| (random.u32(..100) < percent).then_some(Overloaded)));
        let accepted = run.accepted(10_000..20_000);
        assert!(accepted * 100 >= concurrency * 200 * 60, "{concurrency} {percent}: {accepted}");
        assert_eq!(run.left(Failed), NONE);
    }
}

#[test]
fn a_sink_with_a_rate_limit_gets_everything() {
    let (mut run, mut next) = (Simulation::new(calls(50), 0, backlog(300, 0)), 0);
    let limited = sink(|request| {
        let is_early = request.millis < next;
        next = if is_early { next } else { request.millis + 100 };
        is_early.then_some(Overloaded)
    });
    run.run(HOUR, limited);
    assert_eq!(run.left(Accepted).len(), 300);
    assert!(run.millis < 60_000 && run.log.len() < 3000, "{} {}", run.millis, run.log.len());
}

#[test]
fn the_rate_counts_events_and_not_retries() {
    for settings in [calls(50), batches(2, 10)] {
        let mut run = Simulation::new(Settings { max_rate: Some(100.0), ..settings }, 9, backlog(1000, 0));
        let mut calls = 0..;
        run.run(HOUR, sink(|_| (calls.next().unwrap() % 5 == 0).then_some(ERROR)));
        assert!((480..=505).contains(&run.accepted(0..5050)), "{}", run.accepted(0..5050));
    }
}

#[test]
fn a_batch_adds_no_wait_and_fills_meanwhile() {
    let mut run = Simulation::new(batches(1, 100), 0, (0..51).map(|millis| (millis, Some(0))));
    let sizes = run.run(HOUR, sink(|_| None)).log.iter().map(|(at, events)| (*at, events.len()));
    assert_eq!(Vec::from_iter(sizes), [(0, 1), (50, 50)]);
}

#[test]
fn halving_finds_the_bad_event() {
    for (fault, keys) in [(Rejected, 1), (Rejected, 0), (ERROR, 1), (ERROR, 7)] {
        let mut run = Simulation::new(batches(1, 100), 0, backlog(100, keys));
        run.run(HOUR, sink(|request| request.events.contains(&37).then_some(fault)));
        assert_eq!((run.left(Failed), run.left(Accepted).len()), (vec![37], 99));
        assert!(run.log.len() <= 20, "{fault:?} {keys}: {}", run.log.len());
    }
}

#[test]
fn a_failed_item_holds_the_later_ones_of_its_key() {
    for (fault, expected) in
        [(ERROR, &[&[0, 2, 4, 1, 3, 5][..], &[2], &[4]][..]), (Rejected, &[&[0, 2, 4, 1, 3, 5], &[4]])]
    {
        let mut run = Simulation::new(batches(1, 10), 0, backlog(6, 2));
        let attempt = |event: &usize| (*event == 2).then_some(Attempt { fault, retry_after: None });
        run.run(HOUR, |request| (1, Answer::Partial(request.events.iter().map(attempt).collect())));
        assert_eq!(Vec::from_iter(run.log.iter().map(|(_, events)| &events[..])), expected);
        assert_eq!(run.left(Failed), [2]);
    }
}

#[test]
fn events_are_withdrawn_set_aside_and_truncated() {
    let (mut scheduler, now) =
        (Scheduler::new(calls(1), Policy::default(), fastrand::Rng::with_seed(1)), Instant::now());
    (0..9).for_each(|event| {
        scheduler.push(Arrival { key: Some(OrderKey(event % 2)), bytes: 1, has_failed: false }, event)
    });
    let call = scheduler.start(now).unwrap();
    assert_eq!(scheduler.truncate(OrderKey(0), 3), [6, 8]);
    assert_eq!(scheduler.backlog(OrderKey(0)), KeyBacklog { events: 3, bytes: 3 });
    assert_eq!(scheduler.withdraw(|event| event % 2 == 0), [2, 4]);
    scheduler.set_aside(|event| [1, 3].contains(event));
    scheduler.complete(&call, failed(Unreached), now);

    let exits = std::iter::from_fn(|| scheduler.next_decision().map(|(id, decision)| (scheduler.remove(id), decision)));
    assert_eq!(Vec::from_iter(exits), [(1, SetAside), (0, Withdrawn), (3, SetAside)]);
    assert_eq!(Vec::from_iter(scheduler.iter()), [&5, &7]);
}

#[test]
fn events_that_failed_together_return_apart() {
    let mut run = Simulation::new(Settings { waits_out_outages: false, ..calls(100) }, 1, backlog(100, 0));
    let retries = BTreeSet::from_iter(run.run(HOUR, sink(|_| Some(ERROR))).log[100..].iter().map(|(at, _)| *at));
    assert!(retries.len() > 40 && retries.iter().all(|at| (401..=502).contains(at)), "{retries:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The simulation itself checks each key's order, the limits, and that no event leaves twice.
    #[test]
    fn whatever_the_sink_answers_every_event_leaves_once_and_in_order(
        keys in vec(option::weighted(0.8, 0..5u64), 1..80),
        (concurrency, batch_size, retries) in (1..6usize, option::of(1..8usize), 0..3u32),
        (waits_out_outages, at_most_once, round_robin) in any::<(bool, bool, bool)>(),
        (buffer, seed) in (1..60usize, any::<u64>()),
    ) {
        let settings = Settings { concurrency, batch_size, max_rate: None, waits_out_outages, at_most_once, round_robin };
        let mut run = Simulation::new(settings, retries, (0..).step_by(20).zip(keys.iter().copied()));
        run.buffer = buffer;
        let (mut random, mut taken) = (fastrand::Rng::with_seed(seed), BTreeSet::new());
        run.run(HOUR, |request| {
            let mut attempt = || {
                let fault = [Unreached, Overloaded, TimedOut, ERROR, REDIRECT, Unauthorized, Rejected][random.usize(..7)];
                (request.millis < 5000 && random.bool()).then_some(Attempt { fault, retry_after: None })
            };
            let answer = match attempt() {
                Some(attempt) => Answer::Failed(attempt),
                None => {
                    let attempts = Vec::from_iter(request.events.iter().map(|_| attempt()));
                    taken.extend(request.events.iter().zip(&attempts).filter(|(_, it)| it.is_none()).map(|(it, _)| *it));
                    Answer::Partial(attempts)
                }
            };
            (random.u64(1..200), answer)
        });
        prop_assert_eq!(run.exits.len(), keys.len());
        prop_assert!(run.left(Accepted).iter().all(|event| taken.contains(event)));
    }

    #[test]
    fn a_full_or_unreachable_sink_never_costs_an_event_that_has_company(
        outages in vec((0..20_000u64, 1..5000u64, any::<bool>()), 0..6),
        (keys, concurrency, batch_size) in (0..20u64, 1..20usize, option::of(1..8usize)),
    ) {
        let mut run = Simulation::new(Settings { batch_size, ..calls(concurrency) }, 0, backlog(200, keys));
        run.run(HOUR, sink(|request| {
            let outage = outages.iter().find(|(from, length, _)| (*from..from + length).contains(&request.millis));
            outage.map(|(.., is_full)| if *is_full { Overloaded } else { Unreached })
        }));
        prop_assert!(run.left(Accepted).len() >= 199);
    }
}
