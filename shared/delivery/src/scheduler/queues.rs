//! A queue for each key, and the line of events that may be sent now.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    ops::{Index, IndexMut},
};

use slab::Slab;

use crate::OrderKey;

/// Names an event while it is queued. It is reused afterwards.
pub(crate) type EventId = usize;

/// What waits under one key, the event that is being tried included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyBacklog {
    pub events: usize,
    pub bytes: usize,
}

pub(super) struct Queues<E> {
    nodes: Slab<Node<E>>,
    keys: HashMap<OrderKey, KeyQueue>,
    /// The events that nothing holds back, by rank.
    ready: VecDeque<(u64, EventId)>,
    last_rank: u64,
}

struct Node<E> {
    key: Option<OrderKey>,
    bytes: usize,
    /// Its place in `ready`: the order of arrival, unless keys take turns.
    rank: u64,
    state: State,
    event: E,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Behind another event of its key.
    Blocked,
    Ready,
    /// Being sent, or waiting for its next attempt.
    Taken,
}

#[derive(Default)]
struct KeyQueue {
    events: VecDeque<EventId>,
    bytes: usize,
}

impl<E> Queues<E> {
    pub(super) fn new() -> Self {
        Self { nodes: Slab::new(), keys: HashMap::new(), ready: VecDeque::new(), last_rank: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn push(&mut self, key: Option<OrderKey>, bytes: usize, event: E) {
        self.last_rank += 1;
        let (id, mut state) = (self.nodes.vacant_key(), State::Ready);
        if let Some(key) = key {
            let queue = self.keys.entry(key).or_default();
            state = if queue.events.is_empty() { State::Ready } else { State::Blocked };
            queue.events.push_back(id);
            queue.bytes += bytes;
        }
        self.nodes.insert(Node { key, bytes, rank: self.last_rank, state, event });
        if state == State::Ready {
            self.ready.push_back((self.last_rank, id));
        }
    }

    pub(super) fn ready(&self) -> impl DoubleEndedIterator<Item = EventId> + ExactSizeIterator {
        self.ready.iter().map(|(_, id)| *id)
    }

    pub(super) fn is_ready(&self, id: EventId) -> bool {
        self.nodes[id].state == State::Ready
    }

    pub(super) fn key(&self, id: EventId) -> Option<OrderKey> {
        self.nodes[id].key
    }

    pub(super) fn bytes(&self, id: EventId) -> usize {
        self.nodes[id].bytes
    }

    /// The event at `position` in the queue of `key`.
    pub(super) fn nth(&self, key: Option<OrderKey>, position: usize) -> Option<EventId> {
        self.keys.get(&key?)?.events.get(position).copied()
    }

    pub(super) fn backlog(&self, key: OrderKey) -> KeyBacklog {
        let backlog = |queue: &KeyQueue| KeyBacklog { events: queue.events.len(), bytes: queue.bytes };
        self.keys.get(&key).map(backlog).unwrap_or_default()
    }

    pub(super) fn take(&mut self, id: EventId) {
        let node = &mut self.nodes[id];
        if std::mem::replace(&mut node.state, State::Taken) != State::Ready {
            return;
        }
        if self.ready.pop_front_if(|(_, first)| *first == id).is_none()
            && let Ok(position) = self.ready.binary_search(&(node.rank, id))
        {
            self.ready.remove(position);
        }
    }

    /// Returns a taken event to its place.
    pub(super) fn put_back(&mut self, id: EventId) {
        if self.nth(self.nodes[id].key, 0).is_some_and(|first| first != id) {
            self.nodes[id].state = State::Blocked;
        } else {
            self.make_ready(id);
        }
    }

    fn make_ready(&mut self, id: EventId) {
        let node = &mut self.nodes[id];
        node.state = State::Ready;
        self.ready.insert(self.ready.partition_point(|(rank, _)| *rank < node.rank), (node.rank, id));
    }

    /// Removes an event. Also returns the next of its key, if that is ready now: last in line with `round_robin`.
    pub(super) fn remove(&mut self, id: EventId, round_robin: bool) -> (E, Option<EventId>) {
        self.take(id);
        let Node { key, bytes, event, .. } = self.nodes.remove(id);
        let Some(Entry::Occupied(mut entry)) = key.map(|key| self.keys.entry(key)) else { return (event, None) };
        let queue = entry.get_mut();
        queue.bytes -= bytes;
        if queue.events.pop_back_if(|last| *last == id).is_none()
            && let Some(position) = queue.events.iter().position(|other| *other == id)
        {
            queue.events.remove(position);
        }
        let Some(&first) = queue.events.front() else {
            entry.remove();
            return (event, None);
        };
        if self.nodes[first].state != State::Blocked {
            return (event, None);
        }
        if round_robin {
            self.last_rank += 1;
            self.nodes[first].rank = self.last_rank;
        }
        self.make_ready(first);
        (event, Some(first))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (EventId, &E)> {
        self.nodes.iter().map(|(id, node)| (id, &node.event))
    }

    /// Frees the memory of a burst, if nothing is queued.
    pub(super) fn shrink(&mut self) {
        if self.nodes.is_empty() {
            *self = Self::new();
        }
    }
}

impl<E> Index<EventId> for Queues<E> {
    type Output = E;

    fn index(&self, id: EventId) -> &E {
        &self.nodes[id].event
    }
}

impl<E> IndexMut<EventId> for Queues<E> {
    fn index_mut(&mut self, id: EventId) -> &mut E {
        &mut self.nodes[id].event
    }
}
