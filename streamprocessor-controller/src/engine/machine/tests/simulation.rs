//! Whatever the order of reads, answers, commits, crashes, rebalances, duplicates, batches and splits of the tasks, each
//! key gets the results of one plain loop, and each timer, timeout and expiry happens once.

use std::collections::{BTreeMap, HashMap, HashSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{event, id, layout, rules, scratch};
use crate::engine::{
    machine::{
        Batch, Call, Headers, Identity, Incoming, Layout, Machine, Migration, OnTimeout, Reason, Rules, Source, Task,
        config::{Blob, Key},
        format::{REPARTITION_OFFSETS_KEY, STATE_PREFIX, TIMER_PREFIX, WAITING_PREFIX},
        local_value,
    },
    store::Store,
};

const TASKS: Task = 3;
const KEYS: [&str; 5] = ["a", "b", "c", "d", "e"];
const EVENTS: usize = 40;
/// Only the last generation gets to the timeout of a join, and then to the end of state.
const JOIN_TIMEOUT: u64 = 1_000_000;
const STATE_TTL: u64 = 2 * JOIN_TIMEOUT;

type Partition = (Source, i32);
type Offsets = BTreeMap<Partition, usize>;

type Logged = (Key, Option<Blob>, Option<Identity>);

/// A model of what is committed in Kafka.
#[derive(Default)]
struct Kafka {
    logs: BTreeMap<Partition, Vec<Logged>>,
    offsets: Offsets,
    changelog: HashMap<(Task, Vec<u8>), Blob>,
    /// The ids of the outputs, by key.
    results: BTreeMap<String, Vec<String>>,
    /// What has no order among those: timers, timeouts and tombstones, each with its key.
    others: Vec<String>,
}

impl Kafka {
    fn restore(&self, task: Task, store: &mut Store) {
        for ((_, key), value) in self.changelog.iter().filter(|((of, _), _)| *of == task) {
            store.set(task, key, Some(&local_value(key, value, 0))).unwrap();
        }
    }

    fn stored(&self, prefix: &[u8]) -> usize {
        self.changelog.keys().filter(|(_, key)| key.starts_with(prefix)).count()
    }

    fn commit(&mut self, batch: Batch, offsets: &Offsets) {
        self.offsets.extend(offsets);
        for (key, value) in batch.changes {
            _ = match value {
                Some(value) => self.changelog.insert(key, value),
                None => self.changelog.remove(&key),
            };
        }
        for record in batch.records {
            match &*record.topic {
                "repartition" => {
                    let log = self.logs.entry((Source::Repartition, record.partition.unwrap())).or_default();
                    let identity = if let Headers::Identity(identity) = record.headers { Some(identity) } else { None };
                    log.push((record.key, record.value, identity));
                }
                "changelog" => {
                    self.changelog
                        .insert((record.partition.unwrap(), record.key.unwrap().to_vec()), record.value.unwrap());
                }
                topic => {
                    let key = String::from_utf8(record.key.unwrap().to_vec()).unwrap();
                    let event = record.value.map(|json| serde_json::from_slice(&json).unwrap());
                    match (topic, event.as_ref().map(id)) {
                        ("out", Some(id)) => self.results.entry(key).or_default().push(id.to_owned()),
                        ("other", Some(id)) => self.others.push(format!("{key} {id}")),
                        ("state", None) => self.others.push(format!("{key} expired")),
                        _ => assert_eq!(topic, "state"),
                    }
                }
            }
        }
    }
}

/// The function. A result's id is the state's, followed by those of the inputs, so it tells the key's whole history.
/// Each call sets a timer that soon fires, and one that the next call cancels.
fn function(rules: &Rules, bundle: &Value) -> Value {
    let inputs = Vec::from_iter(["x", "y", "z"].iter().filter_map(|name| bundle.get(name)).map(id));
    if let Some(timer) = bundle.get("@timer") {
        return json!({"other": event(&format!("timer {}", timer["timer"].as_str().unwrap()), "")});
    }
    if inputs.len() < rules.bindings.inputs.len() {
        return json!({"other": event(&format!("timeout {}", inputs.concat()), "")});
    }
    let (state, own) = (id(&bundle["state"]), inputs.concat());
    let result = event(&format!("{state}{own}"), "");
    let mut answer = json!({"out": result, "state": result});
    if rules.is_keyed() {
        answer["@timers"] = json!({own: "PT1S"});
    }
    if rules.bindings.state.is_some() {
        answer["@timers"][format!("after {state}")] = Value::Null;
        answer["@timers"][format!("after {}", id(&result))] = "P100D".into();
    }
    answer
}

struct Replica<'a, 's> {
    machine: Machine<'a, 's>,
    offsets: Offsets,
    calls: Vec<Call>,
    /// The batch that is being committed. Calls continue meanwhile.
    committing: Option<(Batch, Offsets)>,
}

impl Replica<'_, '_> {
    fn read(&mut self, kafka: &Kafka, partition: Partition, now: u64) -> bool {
        let offset = self.offsets.get_mut(&partition).unwrap();
        let Some((key, value, identity)) = kafka.logs[&partition].get(*offset) else { return false };
        let (key, value, identity) = (key.as_deref(), value.as_deref(), identity.map(Identity::encode));
        let headers = identity.iter().map(|it| (Identity::HEADER, &it[..])).collect();
        let record =
            Incoming { partition: partition.1, offset: *offset as i64, key, value, headers, ..Incoming::default() };
        let position = match partition.0 {
            Source::Input(input) if self.machine.offer(input, &record, now).unwrap() => None,
            Source::Input(_) => return false,
            Source::Repartition => self.machine.receive(&record, now).unwrap(),
        };
        *offset = position.map_or(*offset + 1, |position| position as usize);
        true
    }

    fn retry_deferred(&mut self, now: u64) {
        let moved = self.machine.retry_deferred(now).unwrap();
        self.offsets.extend(moved.into_iter().map(|(task, offset)| ((Source::Repartition, task), offset as usize)));
    }

    fn barrier(&mut self) -> (Batch, Offsets) {
        let mut offsets = self.offsets.clone();
        for ((_, task), offset) in offsets.range_mut((Source::Repartition, 0)..) {
            *offset = self.machine.forwarded_offset(*task).map_or(*offset, |oldest| oldest as usize);
        }
        (self.machine.barrier(0).unwrap(), offsets)
    }

    fn call(&mut self, now: u64) -> bool {
        let Some(call) = self.machine.next_call(now).unwrap() else { return false };
        self.calls.push(call);
        let keys = Vec::from_iter(self.machine.calls.running.values().flat_map(|it| &it.parts).map(|(id, _)| id));
        assert_eq!(HashSet::<_>::from_iter(&keys).len(), keys.len(), "two calls for one key");
        true
    }

    /// Answers a call, or a batch but for the calls that it `drops`.
    fn answer(&mut self, call: Call, now: u64, mut drops: impl FnMut() -> bool) {
        let (body, rules): (Value, _) = (serde_json::from_slice(&call.body).unwrap(), self.machine.rules);
        let mut answer = if call.is_batch { json!({}) } else { function(rules, &body) };
        for key in body.as_array().into_iter().flatten() {
            let mut state = key["state"]["state"].clone();
            for call in key["calls"].as_array().unwrap() {
                let mut bundle = call["bundle"].clone();
                bundle["state"] = state.clone();
                let result = function(rules, &bundle);
                state = rules.bindings.state.as_ref().and(result.get("state")).cloned().unwrap_or(state);
                if !drops() {
                    answer[id(call)] = result;
                }
            }
        }
        self.machine.finish(call.id, Ok(answer.to_string().as_bytes()), now).unwrap();
    }

    fn advance_commit(&mut self, kafka: &mut Kafka) {
        match self.committing.take() {
            Some((batch, offsets)) => kafka.commit(batch, &offsets),
            None => self.committing = Some(self.barrier()),
        }
    }

    fn step(&mut self, kafka: &mut Kafka, rng: &mut Rng, now: u64) {
        let ended = |calls: &mut Vec<Call>, rng: &mut Rng| Some(calls.swap_remove(rng.choice(0..calls.len())?));
        let cause = || Reason::Failed.because("500");
        match rng.u8(..18) {
            0..6 => _ = rng.choice(self.offsets.keys()).copied().map(|partition| self.read(kafka, partition, now)),
            6..8 => _ = self.call(now),
            8..11 => _ = ended(&mut self.calls, rng).map(|call| self.answer(call, now, || rng.u8(..8) == 0)),
            11 => match (ended(&mut self.calls, rng), rng.u8(..3)) {
                (Some(call), 0) => self.machine.retry(call.id, now).unwrap(),
                (Some(call), 1) => self.machine.fail(call.id, cause(), now).unwrap(),
                (Some(call), _) => self.machine.time_out(call.id, cause(), now).unwrap(),
                (None, _) => self.machine.set_batch_offer(rng.usize(1..8)),
            },
            12 | 13 => self.tick(now, rng.usize(1..4)),
            14 => self.retry_deferred(now),
            _ => self.advance_commit(kafka),
        }
    }

    fn tick(&mut self, now: u64, timers: usize) {
        self.machine.tick(now).unwrap();
        if self.machine.wants_watermark(now) {
            self.machine.advance_watermark(now);
            self.machine.tick(now).unwrap();
        }
        self.machine.run_timers(timers).unwrap();
    }

    /// Does all that can be done now, and tells whether that was anything.
    fn catch_up(&mut self, kafka: &mut Kafka, now: u64) -> bool {
        let mut busy = false;
        for partition in Vec::from_iter(self.offsets.keys().copied()) {
            while self.read(kafka, partition, now) {
                busy = true;
            }
        }
        self.tick(now, 1000);
        while self.call(now) {
            let call = self.calls.remove(0);
            self.answer(call, now, || false);
            busy = true;
        }
        busy |= self.machine.has_changes();
        let (batch, offsets) = self.barrier();
        kafka.commit(batch, &offsets);
        busy
    }
}

fn replica<'a, 's>(
    (rules, layout): (&'a Rules, &'a Layout),
    kafka: &Kafka,
    store: &'a mut Store<'s>,
    partitions: Vec<Partition>,
) -> Replica<'a, 's> {
    let tasks = Vec::from_iter(partitions.iter().filter(|it| it.0 == Source::Repartition).map(|it| it.1));
    tasks.iter().for_each(|task| kafka.restore(*task, store));
    let offsets = partitions.into_iter().map(|it| (it, kafka.offsets.get(&it).copied().unwrap_or_default())).collect();
    let mut machine = Machine::new(rules, layout, store, tasks, 0).unwrap();
    machine.set_batch_offer(5);
    Replica { machine, offsets, calls: Vec::new(), committing: None }
}

/// Shares the partitions among up to three new replicas, runs them, and lets them crash.
fn generation(rules: &Rules, layout: &Layout, kafka: &mut Kafka, rng: &mut Rng, is_last: bool) {
    let scratches = Vec::from_iter((0..rng.usize(1..=3)).map(|_| scratch()));
    let mut stores = Vec::from_iter(scratches.iter().map(Store::new));
    let mut owners = |count| Vec::from_iter((0..count).map(|_| rng.usize(..scratches.len())));
    let (of_tasks, of_others) = (owners(layout.tasks), owners(TASKS + 1));
    let owner = |(source, index): &Partition| match source {
        Source::Input(input) if !layout.aligned[*input] => of_others[*index as usize],
        _ => of_tasks[*index as usize],
    };
    let mut replicas = Vec::from_iter(stores.iter_mut().enumerate().map(|(index, store)| {
        replica((rules, layout), kafka, store, kafka.logs.keys().copied().filter(|it| owner(it) == index).collect())
    }));

    if !is_last {
        return (0..rng.u64(..300)).for_each(|step| replicas[rng.usize(..scratches.len())].step(kafka, rng, step * 50));
    }
    for now in [0, JOIN_TIMEOUT / 2, JOIN_TIMEOUT * 3 / 2, 2 * STATE_TTL] {
        while replicas.iter_mut().map(|replica| replica.catch_up(kafka, now)).filter(|busy| *busy).count() > 0 {}
    }
    let total = |of: fn(&Machine) -> u64| replicas.iter().map(|replica| of(&replica.machine)).sum::<u64>() as usize;
    assert_eq!(total(|it| it.load().events), kafka.stored(&WAITING_PREFIX));
    assert_eq!(total(|it| it.unfinished().unwrap().values().map(|it| it.waiting).sum()), kafka.stored(&WAITING_PREFIX));
    assert_eq!(total(|it| it.load().timers), kafka.stored(&TIMER_PREFIX));
    for Replica { machine, .. } in &replicas {
        assert_eq!((machine.backlog, machine.due, machine.stalled, machine.key_queues.len()), (0, 0, 0, 0));
        assert_eq!((machine.calls.bytes, machine.storage.unflushed_bytes), (0, 0));
        assert_eq!(machine.load().bytes == 0, machine.load().events == 0);
    }
}

/// Doubles the tasks, as the engine does. After a crash, it does again what it has done.
fn split(rules: &Rules, layout: &mut Layout, kafka: &mut Kafka, rng: &mut Rng) {
    let draining = Layout { drains_for: Some(2 * layout.tasks), ..layout.clone() };
    layout.tasks *= 2;
    layout.aligned.fill(false);
    for task in 0..draining.tasks {
        let drained = scratch();
        let mut store = Store::new(&drained);
        let mut replica = replica((rules, &draining), kafka, &mut store, vec![(Source::Repartition, task)]);
        while replica.catch_up(kafka, 0) {}
        for _ in 0..rng.u8(1..3) {
            let (restored, mut batch) = (scratch(), Batch::default());
            let mut store = Store::new(&restored);
            kafka.restore(task, &mut store);
            assert!(Migration::new(rules, layout, task, draining.tasks, false).step(&store, &mut batch).unwrap());
            kafka.commit(batch, &Offsets::new());
        }
    }
    kafka.logs.extend((draining.tasks..layout.tasks).map(|task| ((Source::Repartition, task), Vec::new())));
}

fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let inputs = Vec::from_iter(
        ["x", "y", "z"][..rng.usize(1..=3)].iter().map(|it| it.to_string() + ["", "::k"][rng.usize(..2)]),
    );
    let stateful = rng.bool();
    let mut rules = rules(&inputs.join(","), "out,other", if stateful { "state" } else { "" });
    let times_out = rng.bool();
    (rules.join_timeout, rules.on_timeout) = (times_out.then_some(JOIN_TIMEOUT), OnTimeout::Call);
    rules.state_ttl = stateful.then_some(STATE_TTL);
    rules.windows = inputs.iter().map(|_| (rng.u8(..4) > 0).then_some(1000)).collect();
    let mut layout = Layout { aligned: inputs.iter().map(|_| rng.bool()).collect(), ..layout(&rules, TASKS) };

    let mut kafka = Kafka::default();
    kafka.logs.extend((0..TASKS).map(|task| ((Source::Repartition, task), Vec::new())));
    let mut sent = BTreeMap::from(KEYS.map(|key| (key, vec![Vec::new(); inputs.len()])));
    let mut originals = Vec::new();
    for number in 0..EVENTS {
        let retried = rng.choice(&originals).copied().filter(|_| rng.u8(..3) == 0);
        let (original, input, key_index) =
            retried.unwrap_or((number, rng.usize(..inputs.len()), rng.usize(..KEYS.len())));
        originals.push((original, input, key_index));
        // Where duplicates count, each has a name of its own, as the name is also that of a timer.
        let (key, name) =
            (KEYS[key_index], format!("{},", if rules.windows[input].is_some() { original } else { number }));
        // A key stays in one partition of each input, as order across partitions is not defined.
        let partition = (key_index + input) as i32 % (TASKS + i32::from(!layout.aligned[input]));
        let record_key = if inputs[input].ends_with(":k") { &name } else { key };
        let mut event = event(&name, key);
        event["traceparent"] = number.into();
        let record = (Some(record_key.as_bytes().into()), Some(event.to_string().as_bytes().into()), None);
        kafka.logs.entry((Source::Input(input), partition)).or_default().push(record);
        if retried.is_none() || rules.windows[input].is_none() {
            sent.get_mut(key).unwrap()[input].push(name);
        }
    }
    for number in 0..5 {
        // The last has room for all, as inputs that are all at their limit may wait for ever.
        rules.max_waiting_bytes = if number < 4 && rng.bool() { rng.u64(1..1000) } else { 1 << 30 };
        generation(&rules, &layout, &mut kafka, &mut rng, number == 4);
        // Without an owner, a key's events stay in their task, and have no order with those in another.
        if number < 4 && layout.tasks < 4 * TASKS && rules.is_keyed() && rng.u8(..4) == 0 {
            split(&rules, &mut layout, &mut kafka, &mut rng);
        }
    }
    assert!(kafka.changelog.keys().all(|(_, key)| *key != REPARTITION_OFFSETS_KEY), "seed {seed}");

    let (mut unmatched, mut with_state, mut others) = (0, 0, Vec::new());
    for (key, queues) in sent {
        let (calls, mut state) = (queues.iter().map(Vec::len).min().unwrap(), String::new());
        let expected = Vec::from_iter((0..calls).map(|call| {
            state.truncate(if stateful { usize::MAX } else { 0 });
            state.extend(queues.iter().map(|queue| &*queue[call]));
            state.clone()
        }));
        assert_eq!(kafka.results.remove(key).unwrap_or_default(), expected, "seed {seed}, key {key}");
        let inputs = |call: usize| String::from_iter(queues.iter().filter_map(|queue| queue.get(call)).cloned());
        others.extend((0..calls).filter(|_| rules.is_keyed()).map(|call| format!("{key} timer {}", inputs(call))));
        let longest = queues.iter().map(Vec::len).max().unwrap();
        others.extend((calls..longest).filter(|_| times_out).map(|call| format!("{key} timeout {}", inputs(call))));
        others.extend((stateful && calls > 0).then(|| format!("{key} expired")));
        with_state += usize::from(stateful && calls > 0);
        unmatched += if times_out { 0 } else { queues.iter().map(|queue| queue.len() - calls).sum() };
    }
    others.sort();
    kafka.others.sort();
    assert_eq!(kafka.others, others, "seed {seed}");
    let stored = [&WAITING_PREFIX[..], &TIMER_PREFIX, &STATE_PREFIX].map(|prefix| kafka.stored(prefix));
    assert_eq!(stored, [unmatched, with_state, 0], "seed {seed}");
}

#[test]
fn every_result_is_committed_once_and_in_order() {
    (0..150).for_each(simulate);
}
