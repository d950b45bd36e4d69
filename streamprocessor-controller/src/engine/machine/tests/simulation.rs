//! Whatever the order of reads, answers, commits, crashes, rebalances and duplicates, each key gets the results of one
//! plain loop.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{event, id, layout, rules, scratch};
use crate::engine::{
    machine::{
        Batch, Call, Headers, Identity, Incoming, Layout, Machine, Rules, Source, Task,
        config::{Blob, Key},
        format::{REPARTITION_OFFSETS_KEY, WAITING_PREFIX},
    },
    store::Store,
};

const TASKS: Task = 3;
const KEYS: [&str; 5] = ["a", "b", "c", "d", "e"];
const EVENTS: usize = 40;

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
}

impl Kafka {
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
                "out" => {
                    let key = String::from_utf8(record.key.unwrap().to_vec()).unwrap();
                    let event = serde_json::from_slice(&record.value.unwrap()).unwrap();
                    self.results.entry(key).or_default().push(id(&event).to_owned());
                }
                other => assert_eq!(other, "state"),
            }
        }
    }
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
        assert!(self.calls.iter().all(|other| other.queue_id != call.queue_id), "two calls for one key");
        self.calls.push(call);
        true
    }

    /// The result's id is the state's, followed by those of the inputs, so it tells the key's whole history.
    fn answer(&mut self, Call { queue_id, bundle, .. }: Call) {
        let bundle: Value = serde_json::from_slice(&bundle).unwrap();
        let result = event(&["state", "x", "y", "z"].map(|name| id(&bundle[name])).concat(), "");
        self.machine.finish(queue_id, Ok(json!({"out": result, "state": result}).to_string().as_bytes())).unwrap();
    }

    fn advance_commit(&mut self, kafka: &mut Kafka) {
        match self.committing.take() {
            Some((batch, offsets)) => kafka.commit(batch, &offsets),
            None => self.committing = Some(self.barrier()),
        }
    }

    fn step(&mut self, kafka: &mut Kafka, rng: &mut Rng, now: u64) {
        let ended = |calls: &mut Vec<Call>, rng: &mut Rng| Some(calls.swap_remove(rng.choice(0..calls.len())?));
        match rng.u8(..13) {
            0..4 => _ = rng.choice(self.offsets.keys()).copied().map(|partition| self.read(kafka, partition, now)),
            4..6 => _ = self.call(now),
            6..8 => _ = ended(&mut self.calls, rng).map(|call| self.answer(call)),
            8 => _ = ended(&mut self.calls, rng).map(|call| self.machine.retry(call.queue_id, now).unwrap()),
            9 => self.machine.tick(now).unwrap(),
            10 => self.retry_deferred(now),
            _ => self.advance_commit(kafka),
        }
    }

    /// Does all that can be done now, and tells whether that was anything.
    fn catch_up(&mut self, kafka: &mut Kafka) -> bool {
        let mut busy = self.machine.has_changes();
        for partition in Vec::from_iter(self.offsets.keys().copied()) {
            while self.read(kafka, partition, 0) {
                busy = true;
            }
        }
        while self.call(0) {
            let call = self.calls.remove(0);
            self.answer(call);
            busy = true;
        }
        let (batch, offsets) = self.barrier();
        kafka.commit(batch, &offsets);
        busy
    }
}

/// Shares the partitions among up to three new replicas, runs them, and lets them crash.
fn generation(rules: &Rules, layout: &Layout, kafka: &mut Kafka, rng: &mut Rng, is_last: bool) {
    let scratches = Vec::from_iter((0..rng.usize(1..=3)).map(|_| scratch()));
    let mut stores = Vec::from_iter(scratches.iter().map(Store::new));
    let mut owners = |count| Vec::from_iter((0..count).map(|_| rng.usize(..scratches.len())));
    let (of_tasks, of_others) = (owners(TASKS), owners(TASKS + 1));
    let owner = |(source, index): &Partition| match source {
        Source::Input(input) if !layout.aligned[*input] => of_others[*index as usize],
        _ => of_tasks[*index as usize],
    };
    for ((task, key), value) in &kafka.changelog {
        stores[of_tasks[*task as usize]].set(*task, key, Some(value)).unwrap();
    }
    let mut replicas = Vec::from_iter(stores.iter_mut().enumerate().map(|(replica, store)| {
        let tasks = (0..TASKS).filter(|task| of_tasks[*task as usize] == replica).collect();
        let own = kafka.logs.keys().filter(|partition| owner(partition) == replica);
        let offsets = own.map(|it| (*it, kafka.offsets.get(it).copied().unwrap_or_default())).collect();
        let machine = Machine::new(rules, layout, store, tasks, 0).unwrap();
        Replica { machine, offsets, calls: Vec::new(), committing: None }
    }));

    if !is_last {
        return (0..rng.u64(..300)).for_each(|step| replicas[rng.usize(..scratches.len())].step(kafka, rng, step * 50));
    }
    while replicas.iter_mut().map(|replica| replica.catch_up(kafka)).filter(|busy| *busy).count() > 0 {}
    let stored = kafka.changelog.keys().filter(|(_, key)| key.starts_with(&WAITING_PREFIX)).count() as u64;
    assert_eq!(replicas.iter().map(|replica| replica.machine.load().events).sum::<u64>(), stored);
    for Replica { machine, .. } in &replicas {
        assert_eq!(
            (machine.backlog, machine.stalled, machine.storage.unflushed_bytes, machine.key_queues.len()),
            (0, 0, 0, 0)
        );
        assert_eq!(machine.calling_bytes, 0);
        assert_eq!(machine.load().bytes == 0, machine.load().events == 0);
    }
}

fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let inputs = Vec::from_iter(
        ["x", "y", "z"][..rng.usize(1..=3)].iter().map(|it| it.to_string() + ["", "::k"][rng.usize(..2)]),
    );
    let stateful = rng.bool();
    let mut rules = rules(&inputs.join(","), "out", if stateful { "state" } else { "" });
    rules.windows = inputs.iter().map(|_| (rng.u8(..4) > 0).then_some(1000)).collect();
    let layout = Layout { aligned: inputs.iter().map(|_| rng.bool()).collect(), ..layout(&rules, TASKS) };

    let mut kafka = Kafka::default();
    kafka.logs.extend((0..TASKS).map(|task| ((Source::Repartition, task), Vec::new())));
    let mut sent = BTreeMap::from(KEYS.map(|key| (key, vec![Vec::new(); inputs.len()])));
    let mut originals = Vec::new();
    for number in 0..EVENTS {
        let retried = rng.choice(&originals).copied().filter(|_| rng.u8(..3) == 0);
        let (original, input, key_index) =
            retried.unwrap_or((number, rng.usize(..inputs.len()), rng.usize(..KEYS.len())));
        originals.push((original, input, key_index));
        let (key, name) = (KEYS[key_index], format!("{original},"));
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
    }
    assert!(kafka.changelog.keys().all(|(_, key)| *key != REPARTITION_OFFSETS_KEY), "seed {seed}");

    let mut unmatched = 0;
    for (key, queues) in sent {
        let (calls, mut state) = (queues.iter().map(Vec::len).min().unwrap(), String::new());
        let expected = Vec::from_iter((0..calls).map(|call| {
            state.truncate(if stateful { usize::MAX } else { 0 });
            state.extend(queues.iter().map(|queue| &*queue[call]));
            state.clone()
        }));
        assert_eq!(kafka.results.remove(key).unwrap_or_default(), expected, "seed {seed}, key {key}");
        unmatched += queues.iter().map(|queue| queue.len() - calls).sum::<usize>();
    }
    assert_eq!(kafka.changelog.keys().filter(|(_, key)| key.starts_with(&WAITING_PREFIX)).count(), unmatched, "{seed}");
}

#[test]
fn every_result_is_committed_once_and_in_order() {
    (0..150).for_each(simulate);
}
