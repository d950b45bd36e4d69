//! The keys that wait, in the order of their arrival and in that of the edits that they serve.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use tokio::time::Instant;

use super::Lane;
use crate::Key;

/// How long the passes of a key count as serving an edit. It takes several, and may span a change of leader.
const PRECEDENCE: Duration = Duration::from_secs(60);

/// More keys than this are a backlog: some rounds of all slots.
const BACKLOG: usize = 64;

/// A place in the line. Lower ones came earlier.
pub(super) type Ticket = u64;

#[derive(Default)]
pub(super) struct Line {
    waiting: BTreeMap<Ticket, (Key, Option<Instant>)>,
    /// Those of `waiting` that serve an edit.
    by_edit: BTreeSet<(Instant, Ticket)>,
    /// The latest edit that each key serves, also while it does not wait or has no object yet.
    edits: HashMap<Key, Instant>,
    swept: Option<Instant>,
    issued: Ticket,
}

impl Line {
    pub(super) fn join(&mut self, key: &Key) -> Ticket {
        let edited = self.edits.get(key).copied().filter(is_recent);
        self.issued += 1;
        self.waiting.insert(self.issued, (key.clone(), edited));
        self.by_edit.extend(edited.map(|edited| (edited, self.issued)));
        self.issued
    }

    /// Has `key`, which holds `ticket` if it waits, serve an edit of this time.
    pub(super) fn favour(&mut self, key: &Key, ticket: Option<Ticket>, edited: Instant) {
        if !self.swept.as_ref().is_some_and(is_recent) {
            self.edits.retain(|_, edited| is_recent(edited));
            self.edits.shrink_to_fit();
            self.swept = Some(Instant::now());
        }
        let latest = self.edits.entry(key.clone()).or_insert(edited);
        *latest = edited.max(*latest);
        if let Some(ticket) = ticket
            && let Some((_, served)) = self.waiting.get_mut(&ticket)
        {
            if let Some(earlier) = served.replace(*latest) {
                self.by_edit.remove(&(earlier, ticket));
            }
            self.by_edit.insert((*latest, ticket));
        }
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.waiting.len() > BACKLOG
    }

    /// The key whose turn it is, and the time of the edit that it serves.
    pub(super) fn leave(&mut self, lane: Lane) -> Option<(Key, Option<Instant>)> {
        let ticket = match lane {
            Lane::Edits => self.by_edit.last()?.1,
            Lane::Common | Lane::Single => *self.waiting.first_key_value()?.0,
        };
        let (key, edited) = self.waiting.remove(&ticket)?;
        if let Some(edited) = edited {
            self.by_edit.remove(&(edited, ticket));
        }
        Some((key, edited))
    }
}

fn is_recent(at: &Instant) -> bool {
    at.elapsed() < PRECEDENCE
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u64) -> Key {
        Key::new("", number.to_string())
    }

    fn turns(line: &mut Line, lane: Lane, count: usize) -> Vec<u64> {
        std::iter::from_fn(|| line.leave(lane)).take(count).map(|(key, _)| key.name.parse().unwrap()).collect()
    }

    #[test]
    fn one_lane_takes_the_latest_edit_and_the_other_the_longest_wait() {
        let (mut line, start) = (Line::default(), Instant::now());
        let tickets = Vec::from_iter((0..5000).map(|number| line.join(&key(number))));
        for (order, number) in (1000..4000).chain([2000]).enumerate() {
            line.favour(&key(number), Some(tickets[number as usize]), start + Duration::from_micros(order as u64));
        }
        assert_eq!(turns(&mut line, Lane::Edits, 3), [2000, 3999, 3998]);
        assert_eq!(
            turns(&mut line, Lane::Common, usize::MAX),
            Vec::from_iter((0..2000).chain(2001..3998).chain(4000..5000))
        );
        assert!(line.by_edit.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn precedence_lasts_for_several_passes_and_is_then_forgotten() {
        let mut line = Line::default();
        line.favour(&key(9), None, Instant::now());
        for (after, expected) in [(PRECEDENCE / 4, &[9][..]), (PRECEDENCE / 4, &[9]), (PRECEDENCE, &[])] {
            tokio::time::advance(after).await;
            line.join(&key(1));
            line.join(&key(9));
            assert_eq!(turns(&mut line, Lane::Edits, 2), expected);
        }
        line.favour(&key(1), None, Instant::now());
        assert_eq!(Vec::from_iter(line.edits.keys()), [&key(1)]);
    }
}
