//! A durable's position as a timestamp, for recovering from a truncated stream. No I/O.
//!
//! A truncated stream reuses the lost sequences for new messages. Only timestamps distinguish those from the old ones.

use jiff::{SignedDuration, Timestamp};

use super::checkpoint::Loss;
use crate::{api::Start, dispatch::info::StreamInfo};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Timeline {
    /// The stream's last sequence at the last poll, and the latest timestamp of its messages.
    pub last: u64,
    pub last_time: Option<Timestamp>,
    /// Nothing that was stored up to this time remains to be delivered.
    pub done_time: Option<Timestamp>,
    /// A sequence and its time, which becomes `done_time` when the durable gets there.
    pub next: Option<(u64, Timestamp)>,
}

impl Timeline {
    /// Records a poll of a stream that is not truncated. `known` are sequences with their timestamps.
    pub(super) fn advance(&mut self, stream: &StreamInfo, done: u64, known: impl Iterator<Item = (u64, Timestamp)>) {
        self.last = stream.last;
        self.last_time = self.last_time.max(stream.first_time).max(stream.last_time);
        let end = stream.last_time.map(|time| (stream.last, time));
        // A message stored after the poll may be from after a truncation.
        let known = known.filter(|(_, time)| Some(*time) <= self.last_time);
        for (sequence, time) in self.next.take().into_iter().chain(end).chain(known) {
            if sequence <= done {
                self.done_time = self.done_time.max(Some(time));
            } else if self.next.is_none_or(|(next, _)| sequence < next) {
                self.next = Some((sequence, time));
            }
        }
    }

    /// Whether the stream has lost its newest messages since the last poll.
    pub(super) fn is_truncated(&self, stream: &StreamInfo) -> bool {
        stream.last < self.last || self.is_wiped(stream)
    }

    /// Whether all messages were replaced: the first has a sequence that was seen before, but a newer timestamp.
    fn is_wiped(&self, stream: &StreamInfo) -> bool {
        stream.first <= self.last && self.last_time.is_some() && stream.first_time > self.last_time
    }

    /// The sequences that a truncated stream has lost.
    pub(super) fn loss(&self, stream: &StreamInfo, done: u64) -> Loss {
        let kept = if self.is_wiped(stream) { done.min(self.last).min(stream.last) } else { stream.last };
        Loss { range: kept + 1..self.last + 1, certain: 0 }
    }

    /// Where a durable resumes in a truncated stream.
    pub(super) fn restart(&self, stream: &StreamInfo, done: u64) -> Start {
        match self.done_time.and_then(|time| time.checked_add(SignedDuration::from_nanos(1)).ok()) {
            Some(time) => Start::Time(time),
            None if self.is_wiped(stream) => Start::All,
            None => Start::after(done.min(stream.last)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Its first and last message, each as a sequence and a time.
    fn stream((first, from): (u64, i64), (last, to): (u64, i64)) -> StreamInfo {
        let time = |second| (first <= last).then(|| at(second));
        StreamInfo { first, last, first_time: time(from), last_time: time(to), ..StreamInfo::default() }
    }

    #[test]
    fn a_truncated_stream_is_named_and_read_from_the_time_of_the_position() {
        let after = |second| Start::Time(at(second) + SignedDuration::from_nanos(1));
        for (done, delivered, now, expected) in [
            (1000, None, stream((1, 1), (1200, 1200)), None),
            (10, None, stream((1000, 1000), (1200, 1200)), None),
            (10, None, stream((1001, 2000), (1200, 2200)), None),
            (1000, None, stream((1, 1), (990, 990)), Some((991..1001, after(1000)))),
            (10, Some(10), stream((1, 1), (500, 500)), Some((501..1001, after(10)))),
            (10, None, stream((1, 1), (500, 500)), Some((501..1001, Start::Sequence(11)))),
            (10, None, stream((1, 0), (0, 0)), Some((1..1001, Start::All))),
            (10, Some(10), stream((1, 2000), (1500, 2100)), Some((11..1001, after(10)))),
            (10, None, stream((1, 2000), (1500, 2100)), Some((11..1001, Start::All))),
        ] {
            let mut timeline = Timeline::default();
            let known = delivered.map(|sequence: u64| (sequence, at(sequence as i64)));
            timeline.advance(&stream((1, 1), (1000, 1000)), done, known.into_iter());
            let found = timeline.is_truncated(&now).then(|| (timeline.loss(&now, done), timeline.restart(&now, done)));
            assert_eq!(found.map(|(loss, start)| (loss.range, start)), expected, "{done} {now:?}");
        }
    }

    #[test]
    fn the_time_follows_a_durable_that_is_always_behind() {
        let mut timeline = Timeline::default();
        for (last, done, expected) in [(10, 5, None), (20, 8, None), (30, 15, Some(10)), (40, 35, Some(30))] {
            timeline.advance(&stream((1, 1), (last, last as i64)), done, [(1, at(99))].into_iter());
            assert_eq!(timeline.done_time, expected.map(at));
        }
    }
}
