//! A scheduler against a simulated sink, in simulated time. Every run checks the order of each key and the limits.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::{Duration, Instant},
};

use crate::{
    OrderKey, Policy,
    scheduler::{Answer, Arrival, Attempt, Call, Decision, Fault, Scheduler, Settings},
};

/// A request as the sink sees it.
pub(super) struct Request<'a> {
    pub(super) millis: u64,
    /// The numbers of its events.
    pub(super) events: &'a [usize],
    /// How many others the sink is working on.
    pub(super) busy: usize,
}

pub(super) fn failed(fault: Fault) -> Answer {
    Answer::Failed(Attempt { fault, retry_after: None })
}

pub(super) struct Simulation {
    pub(super) scheduler: Scheduler<usize>,
    start: Instant,
    pub(super) millis: u64,
    /// The time and key of each event, by its number.
    input: Vec<(u64, Option<u64>)>,
    pushed: usize,
    /// The most events in the scheduler.
    pub(super) buffer: usize,
    /// The unfinished events of each key.
    unfinished: HashMap<u64, VecDeque<usize>>,
    calls: BTreeMap<(u64, usize), (Call, Answer)>,
    /// The time and outcome of each event that has left.
    pub(super) exits: BTreeMap<usize, (u64, Decision)>,
    /// The time and events of each call.
    pub(super) log: Vec<(u64, Vec<usize>)>,
}

impl Simulation {
    pub(super) fn new(settings: Settings, retries: u32, input: impl IntoIterator<Item = (u64, Option<u64>)>) -> Self {
        Self {
            scheduler: Scheduler::new(settings, Policy { retries, ..Policy::default() }, fastrand::Rng::with_seed(1)),
            start: Instant::now(),
            millis: 0,
            input: Vec::from_iter(input),
            pushed: 0,
            buffer: 4000,
            unfinished: HashMap::new(),
            calls: BTreeMap::new(),
            exits: BTreeMap::new(),
            log: Vec::new(),
        }
    }

    /// Runs until all events have left, or `until`. `sink` gives each request's answer, and the time that it takes.
    pub(super) fn run(&mut self, until: u64, mut sink: impl FnMut(Request) -> (u64, Answer)) -> &mut Self {
        loop {
            while self.step(&mut sink) {}
            let wake = self.scheduler.wake_at().map(|at| (at - self.start).as_nanos().div_ceil(1_000_000) as u64);
            let arrival = self.input.get(self.pushed).map(|(at, _)| *at).filter(|at| *at > self.millis);
            let next = [self.calls.keys().next().map(|(at, _)| *at), wake, arrival].into_iter().flatten().min();
            match next {
                _ if self.exits.len() == self.input.len() => return self,
                Some(next) if next <= until => self.millis = next,
                Some(_) => return self,
                None => panic!("{} events are left, and nothing is due", self.scheduler.len()),
            }
        }
    }

    /// Does one thing that is due, and tells whether there was one.
    fn step(&mut self, sink: &mut impl FnMut(Request) -> (u64, Answer)) -> bool {
        let now = self.start + Duration::from_millis(self.millis);
        if self.take_decision() {
            return true;
        }
        if let Some(&(_, key)) = self.input.get(self.pushed).filter(|(at, _)| *at <= self.millis)
            && self.scheduler.len() < self.buffer
        {
            self.scheduler.push(Arrival { key: key.map(OrderKey), bytes: 1024, has_failed: false }, self.pushed);
            key.into_iter().for_each(|key| self.unfinished.entry(key).or_default().push_back(self.pushed));
            self.pushed += 1;
        } else if let Some(call) = self.scheduler.start(now) {
            let events = Vec::from_iter(call.events.iter().map(|id| *self.scheduler.get(*id)));
            self.check_start(&events);
            let busy = self.calls.values().filter(|(_, answer)| matches!(answer, Answer::Accepted)).take(100).count();
            let (takes, answer) = sink(Request { millis: self.millis, events: &events, busy });
            self.calls.insert((self.millis + takes, self.log.len()), (call, answer));
            self.log.push((self.millis, events));
        } else if let Some(due) = self.calls.first_entry().filter(|entry| entry.key().0 <= self.millis) {
            let (call, answer) = due.remove();
            self.scheduler.complete(&call, answer, now);
        } else {
            return self.take_decision();
        }
        true
    }

    fn take_decision(&mut self) -> bool {
        let Some((id, decision)) = self.scheduler.next_decision() else { return false };
        let event = self.scheduler.remove(id);
        assert_eq!(self.exits.insert(event, (self.millis, decision)), None);
        if let Some(queue) = self.input[event].1.and_then(|key| self.unfinished.get_mut(&key)) {
            let is_in_order = queue.front() == Some(&event);
            assert!(is_in_order || self.scheduler.settings().at_most_once, "{event} leaves before {queue:?}");
            queue.retain(|other| *other != event);
        }
        true
    }

    /// A call has the first unfinished events of each of its keys, in their order, and no other call has that key.
    fn check_start(&self, events: &[usize]) {
        let settings = self.scheduler.settings();
        assert!(self.calls.len() < settings.concurrency && events.len() <= settings.batch_size.unwrap_or(1));
        let mut positions = HashMap::new();
        for (event, key) in events.iter().filter_map(|event| Some((event, self.input[*event].1?))) {
            let position = positions.entry(key).and_modify(|position| *position += 1).or_insert(0);
            assert_eq!(self.unfinished[&key].get(*position), Some(event), "{events:?}");
        }
        if self.calls.len() < 20 {
            let in_flight = self.calls.values().flat_map(|(call, _)| &call.events);
            assert!(in_flight.into_iter().all(|id| !events.contains(self.scheduler.get(*id))));
        }
    }

    /// The events that have left with `decision`.
    pub(super) fn left(&self, decision: Decision) -> Vec<usize> {
        self.exits.iter().filter(|(_, (_, it))| *it == decision).map(|(event, _)| *event).collect()
    }

    /// How many were accepted within the times.
    pub(super) fn accepted(&self, millis: std::ops::Range<u64>) -> usize {
        self.exits.values().filter(|(at, it)| *it == Decision::Accepted && millis.contains(at)).count()
    }

    pub(super) fn attempts(&self, event: usize) -> usize {
        self.log.iter().filter(|(_, events)| events.contains(&event)).count()
    }
}
