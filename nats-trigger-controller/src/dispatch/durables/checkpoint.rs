//! A durable's checkpoint, and the detection of messages that the stream removed before they were read. No I/O.
//!
//! JetStream silently skips a removed message, so a gap is found by comparing two polls of the stream and the durable.
//! A durable that matches every subject makes one delivery per sequence, so each missing delivery is a loss. One with a
//! narrower filter skips sequences all the time, so only a backlog that shrinks without deliveries proves a loss.

use std::ops::Range;

use crate::dispatch::{
    delivery_log::DeliveryLog,
    info::{ConsumerInfo, Cursor, Retention, StreamInfo},
};

/// Sequences that left the stream unread.
#[derive(Debug, PartialEq)]
pub(super) struct Loss {
    pub range: Range<u64>,
    /// How many of them certainly were for this durable.
    pub certain: u64,
}

/// How far a durable had got at the last poll.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Checkpoint {
    /// Everything up to here is acked, does not match the filter, or has been reported as lost.
    pub done: Cursor,
    /// Like `done`, but including the messages in flight.
    pub read: Cursor,
    /// Whether a target has rejected messages after `done`.
    pub failing: bool,
    /// None if the checkpoint was loaded from status.
    pub snapshot: Option<Snapshot>,
    pub prior_deletes: PriorDeletes,
}

/// Sequences ahead of the durable that were already deleted, or filtered out, when the checkpoint was created.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct PriorDeletes {
    /// There are at most this many, and none after sequence `last`.
    count: u64,
    last: u64,
    /// They may have been removed while no leader was polling.
    suspect: bool,
}

impl PriorDeletes {
    fn of(consumer: &ConsumerInfo, stream: &StreamInfo, read: u64) -> Self {
        let count = stream.last.saturating_sub(read + consumer.backlog).max(stream.interior_deletes);
        Self { count, last: stream.last, suspect: false }
    }

    /// Uses them up to account for `absent` sequences after `read`. Returns how many they account for.
    fn take(&mut self, read: u64, absent: u64) -> u64 {
        let taken = absent.min(self.count).min(self.last.saturating_sub(read));
        self.count -= taken;
        taken
    }
}

/// The consumer's and the stream's counters at the last poll.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Snapshot {
    pub backlog: u64,
    pub in_flight: u64,
    /// The durable had no backlog, and an open pull request.
    waiting: bool,
    pub last: u64,
    interior_deletes: u64,
}

/// The results of one poll. The stream is read before and after the durable, because it may lose messages in between.
pub(super) struct Observation<'a> {
    pub before: &'a StreamInfo,
    pub consumer: &'a ConsumerInfo,
    pub after: &'a StreamInfo,
    /// The stream's last sequence a moment ago, which the consumer is sure to know of. It learns of a message slightly
    /// after the stream.
    pub settled_last: u64,
}

impl Observation<'_> {
    /// Whether the durable makes one delivery for each message.
    fn matches_all(&self) -> bool {
        let Self { consumer, after, .. } = self;
        after.is_covered_by(&consumer.filters()) && consumer.config["deliver_policy"] != "last_per_subject"
    }
}

impl Snapshot {
    fn of(consumer: &ConsumerInfo, stream: &StreamInfo) -> Self {
        let ConsumerInfo { backlog, in_flight, waiting_pulls, .. } = *consumer;
        Self {
            backlog,
            in_flight,
            waiting: backlog == 0 && waiting_pulls > 0,
            last: stream.last,
            interior_deletes: stream.interior_deletes,
        }
    }
}

impl Checkpoint {
    /// The first checkpoint of a durable. Messages that are already gone do not count as lost.
    pub(super) fn first(consumer: &ConsumerInfo, stream: &StreamInfo) -> Self {
        let at_least_first = |cursor: Cursor| Cursor { sequence: cursor.sequence.max(stream.first - 1), ..cursor };
        let read = at_least_first(consumer.delivered);
        let done = if consumer.in_flight == 0 { read } else { at_least_first(consumer.ack_floor) };
        let prior_deletes = PriorDeletes::of(consumer, stream, read.sequence);
        Self { done, read, failing: false, snapshot: Some(Snapshot::of(consumer, stream)), prior_deletes }
    }

    pub(super) fn saved(done: Cursor, failing: bool) -> Self {
        Self { done, read: done, failing, ..Self::default() }
    }

    /// Moves past `sequence`, for a durable that was configured to start after it.
    pub(super) fn skip_to(&mut self, sequence: u64) {
        for cursor in [&mut self.done, &mut self.read] {
            cursor.sequence = cursor.sequence.max(sequence.min(1 << 62));
        }
    }

    /// Advances to the observed position, and returns the losses since the last poll.
    pub(super) fn advance(&mut self, observation: &Observation, delivery_log: &mut DeliveryLog) -> Vec<Loss> {
        let Observation { before, consumer, after, settled_last } = *observation;
        if consumer.delivered.deliveries < self.read.deliveries {
            // The durable was recreated, or a new JetStream leader has rolled some deliveries back.
            *self = Self::first(consumer, before);
            return Vec::new();
        }
        let mut read = self.read.sequence.max(consumer.delivered.sequence).max(before.first - 1);
        let is_idle = consumer.in_flight == 0;
        if is_idle && consumer.backlog == 0 && after.first <= before.first.max(read + 1) {
            read = read.max(settled_last.min(before.last));
        }
        // Redeliveries to other replicas count as first ones, which can only make a loss smaller.
        let repeated = delivery_log.take_redeliveries(self.read.deliveries, consumer.delivered.deliveries);
        let new = (consumer.delivered.deliveries - self.read.deliveries).saturating_sub(repeated);
        let unread = if after.retention == Retention::Limits && observation.matches_all() {
            self.counted_loss(observation, read, new)
        } else {
            // Kept current in case the stream's subjects change so that the filter matches them all.
            self.prior_deletes = PriorDeletes::of(consumer, before, read);
            self.inferred_loss(observation, new, delivery_log)
        };
        let losses = self.refused_loss(observation, delivery_log).into_iter().chain(unread).collect();

        self.read = Cursor { sequence: read, ..consumer.delivered };
        self.done = if is_idle {
            self.read
        } else {
            Cursor {
                sequence: self.done.sequence.max(consumer.ack_floor.sequence).max(before.first - 1),
                deliveries: self.done.deliveries.max(consumer.ack_floor.deliveries),
            }
        };
        // Another replica has delivered and acked these.
        if after.retention == Retention::Limits || delivery_log.ack_floor(self.done.deliveries).is_none() {
            delivery_log.take_nacked(self.done.sequence + 1);
        }
        delivery_log.peak_backlog = 0;
        self.failing = !is_idle && (self.failing || delivery_log.has_nacked());
        self.snapshot = Some(Snapshot::of(consumer, before));
        losses
    }

    /// The loss of a durable that matches every subject: the sequences up to `read` that are not among the `new`
    /// deliveries, wherever in the stream they were removed.
    fn counted_loss(&mut self, observation: &Observation, read: u64, new: u64) -> Option<Loss> {
        let Observation { before, after, .. } = *observation;
        if self.snapshot.is_none() {
            self.prior_deletes = PriorDeletes { count: before.interior_deletes, last: before.last, suspect: true };
        }
        let from = self.read.sequence;
        let front = from + 1..after.first.min(read + 1);
        let at_front = front.end.saturating_sub(front.start);
        let absent = (read - from).saturating_sub(new).min(at_front + after.interior_deletes);
        let certain = absent - self.prior_deletes.take(from, absent);
        let is_contiguous =
            after.interior_deletes == 0 && self.snapshot.is_none_or(|snapshot| snapshot.interior_deletes == 0);
        let range = if is_contiguous { front.end - absent..front.end } else { from + 1..read + 1 };
        (certain > 0 || (absent > 0 && self.prior_deletes.suspect)).then_some(Loss { range, certain })
    }

    /// Estimates the messages removed before their first delivery, where an undelivered sequence is not always a loss.
    fn inferred_loss(&self, observation: &Observation, new: u64, delivery_log: &DeliveryLog) -> Option<Loss> {
        let Observation { before, consumer, after, .. } = *observation;
        let (from, delivered) = (self.read, consumer.delivered);
        let reached = delivered.sequence.max(from.sequence);
        let removed = from.sequence + 1..after.first.min(reached + 1).max(before.first);
        let size = removed.end.saturating_sub(removed.start);
        let missing = (reached.max(before.first - 1) - from.sequence).saturating_sub(new).min(size);

        let has_limits = after.retention == Retention::Limits;
        let no_deletes = match self.snapshot {
            Some(snapshot) => snapshot.interior_deletes == 0,
            // An earlier consumer may have left interior deletes, until this one has read past them.
            None => from.deliveries > 0,
        };
        if observation.matches_all() && no_deletes && missing > 0 {
            return Some(Loss { range: removed.end - missing..removed.end, certain: missing });
        }
        let Some(snapshot) = self.snapshot else {
            return (has_limits && missing > 0).then_some(Loss { range: removed, certain: 0 });
        };

        // In a cluster, a message leaves the backlog a moment before it counts as delivered.
        let uncounted = match (after.is_replicated, new) {
            (false, _) => 0,
            (true, 0) => consumer.in_flight.saturating_sub(snapshot.in_flight),
            (true, _) => consumer.in_flight,
        };
        let vanished = snapshot.backlog.saturating_sub(new + consumer.backlog + uncounted);
        if vanished > 0 && (missing > 0 || (new == 0 && after.interior_deletes > snapshot.interior_deletes)) {
            let range = if missing >= vanished { removed } else { removed.start..snapshot.last.max(after.last) + 1 };
            let certain = vanished.min(range.end.saturating_sub(range.start));
            return (certain > 0).then_some(Loss { range, certain });
        }
        // New messages can mask a loss in the backlog's length. A loss is likely if the durable has fallen behind.
        let overtaken = reached < after.first && !(snapshot.waiting && Snapshot::of(consumer, after).waiting);
        let lagging = consumer.backlog > 0 && reached < after.first.midpoint(after.last);
        let flooded = delivery_log.peak_backlog > 1
            && (1..=delivery_log.peak_backlog.saturating_mul(2)).contains(&after.messages);
        let likely = has_limits && missing > 0 && after.last != snapshot.last && (overtaken || lagging || flooded);
        likely.then_some(Loss { range: removed, certain: 0 })
    }

    /// Messages that were removed while they waited to be delivered again.
    fn refused_loss(&self, observation: &Observation, delivery_log: &mut DeliveryLog) -> Option<Loss> {
        let Observation { consumer, after, .. } = *observation;
        let has_limits = after.retention == Retention::Limits;
        if self.snapshot.is_none() {
            let range = self.done.sequence + 1..after.first.min(consumer.delivered.sequence + 1);
            return (self.failing && has_limits && !range.is_empty()).then_some(Loss { range, certain: 0 });
        }
        // Another replica may have acked them, and interest and work-queue streams remove acked messages.
        let is_sole_reader = delivery_log.has_seen(self.done.deliveries, consumer.delivered.deliveries);
        // If the server no longer awaits an ack that no other replica can have sent, the message was removed.
        let settled = if consumer.in_flight == 0 { consumer.delivered } else { consumer.ack_floor }.sequence;
        let end = if is_sole_reader && has_limits { after.first.max(settled + 1) } else { after.first };
        let lost = if is_sole_reader || has_limits { delivery_log.take_nacked(end) } else { Vec::new() };
        Some(Loss {
            range: *lost.first()?..lost.last()?.saturating_add(1),
            certain: if is_sole_reader { lost.len() as u64 } else { 0 },
        })
    }

    /// The sequence after which to recreate a deleted durable, and the unread messages that the stream has since
    /// removed.
    pub(super) fn resume(&self, stream: &StreamInfo, topic: &str, delivery_log: &DeliveryLog) -> (u64, Option<Loss>) {
        let ack_floor = delivery_log.ack_floor(self.done.deliveries);
        let done = ack_floor.unwrap_or(0).max(self.done.sequence).min(1 << 62);
        let matches_all = stream.is_covered_by(&[topic.to_owned()]);
        let (possible, certain) = match stream.retention {
            Retention::Limits => (true, matches_all && self.snapshot.is_some()),
            Retention::Interest => (
                matches_all || self.snapshot.is_some_and(|snapshot| snapshot.backlog > 0),
                matches_all && ack_floor.is_some(),
            ),
            Retention::WorkQueue => (false, false),
        };
        let size = (stream.first - 1).saturating_sub(done);
        let loss = Loss { range: done + 1..stream.first, certain: if certain { size } else { 0 } };
        (done, (possible && size > 0).then_some(loss))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;
    use crate::dispatch::metadata::MessageMetadata;

    /// A stream and a durable on subject `a`, as a server keeps them, and what was really lost.
    #[derive(Default)]
    struct Model {
        retention: Retention,
        /// Whether the stream also has subject `b`.
        mixed: bool,
        ours: BTreeSet<u64>,
        theirs: BTreeSet<u64>,
        last: u64,
        delivered: Cursor,
        refused: BTreeSet<u64>,
        lost: u64,
        delivery_log: DeliveryLog,
        checkpoint: Option<Checkpoint>,
        losses: Vec<Loss>,
    }

    impl Model {
        /// `a` and `b` publish, `+` and `-` accept and refuse a delivery, `r` retries one, `x` expires the oldest
        /// message, `m` removes the newest, `p` purges, `?` polls, and `!` restarts the controller.
        fn run(retention: Retention, mixed: bool, steps: &str) -> Self {
            let mut model = Self { retention, mixed, ..Self::default() };
            format!("?{steps}?").chars().for_each(|step| model.step(step));
            model
        }

        fn first(&self) -> u64 {
            self.ours.first().into_iter().chain(self.theirs.first()).min().map_or(self.last + 1, |first| *first)
        }

        fn step(&mut self, step: char) {
            match step {
                'a' | 'b' => {
                    self.last += 1;
                    if step == 'b' && self.mixed { &mut self.theirs } else { &mut self.ours }.insert(self.last);
                }
                '+' | '-' => {
                    let Some(&next) = self.ours.range(self.delivered.sequence + 1..).next() else { return };
                    self.delivered.sequence = next;
                    self.deliver(next, 1, step == '+');
                }
                'r' => self.refused.first().copied().into_iter().for_each(|next| self.deliver(next, 2, false)),
                'x' => {
                    let first = self.first();
                    self.theirs.remove(&first);
                    let was_ours = self.ours.remove(&first);
                    self.lost +=
                        u64::from(self.refused.remove(&first) || (was_ours && first > self.delivered.sequence));
                }
                'm' => {
                    let Some(newest) = self.ours.pop_last() else { return };
                    self.lost += u64::from(self.refused.remove(&newest) || newest > self.delivered.sequence);
                }
                'p' => {
                    (0..self.last).for_each(|_| self.step('x'));
                    self.delivered.sequence = self.last;
                }
                '!' => {
                    self.checkpoint =
                        self.checkpoint.take().map(|checkpoint| Checkpoint::saved(checkpoint.done, checkpoint.failing));
                    self.delivery_log = DeliveryLog::default();
                }
                _ => self.poll(),
            }
        }

        fn deliver(&mut self, sequence: u64, deliveries: u32, accepted: bool) {
            self.delivered.deliveries += 1;
            let message = MessageMetadata::sample(self.delivered.deliveries, sequence, deliveries);
            self.delivery_log.arrived(&message);
            self.delivery_log.finished(&message, accepted);
            if !accepted {
                self.refused.insert(sequence);
            } else if self.retention != Retention::Limits {
                self.ours.remove(&sequence);
            }
        }

        fn poll(&mut self) {
            let (first, last, messages) = (self.first(), self.last, (self.ours.len() + self.theirs.len()) as u64);
            let subjects = vec![if self.mixed { "*" } else { "a" }.into()];
            let (retention, interior_deletes) = (self.retention, last + 1 - first - messages);
            let stream =
                StreamInfo { subjects, retention, first, last, messages, interior_deletes, ..StreamInfo::default() };
            let backlog = self.ours.range(self.delivered.sequence + 1..).count() as u64;
            let consumer = ConsumerInfo {
                config: json!({"filter_subject": "a"}),
                delivered: self.delivered,
                ack_floor: Cursor { sequence: self.refused.first().map_or(0, |first| first - 1), deliveries: 0 },
                in_flight: self.refused.len() as u64,
                redelivered: 0,
                backlog,
                waiting_pulls: u64::from(backlog == 0),
                has_leader: true,
                created: None,
            };
            let observation = Observation { before: &stream, consumer: &consumer, after: &stream, settled_last: last };
            let checkpoint = self.checkpoint.get_or_insert_with(|| Checkpoint::first(&consumer, &stream));
            self.losses.extend(checkpoint.advance(&observation, &mut self.delivery_log));
        }
    }

    #[test]
    fn a_loss_is_named_and_is_certain_only_if_it_was_ours() {
        use Retention::*;
        for (retention, mixed, steps, expected) in [
            (Limits, false, "aaaaa++p", &[(3..6, 3)][..]),
            (Limits, false, "aaaaa++xxxxa+", &[(3..5, 2)]),
            (Limits, false, "aaa+++p", &[]),
            (Limits, false, "aaa+-+?rr?xxx", &[(2..3, 1)]),
            (Limits, false, "aaaa-rrrp", &[(1..2, 1), (2..5, 3)]),
            (Limits, false, "a+?!aaapa+", &[(2..5, 3)]),
            (Limits, false, "aa--?!p", &[(1..3, 0)]),
            (Limits, false, "aaama+++", &[(1..5, 1)]),
            (Limits, false, "aaama?+?++", &[(2..5, 1)]),
            (Limits, false, "aa+?m", &[(2..3, 1)]),
            (Limits, false, "aa++m", &[]),
            (Limits, false, "aa+-?m", &[(2..3, 1)]),
            (Limits, false, "a+?!amaa++", &[(2..5, 0)]),
            (Limits, true, "abab?p", &[(1..5, 2)]),
            (Limits, true, "bbb?xxbbxxx?ab+p", &[]),
            (Limits, true, "bbba?xx", &[]),
            (Limits, true, "abababababxxxx+", &[(1..5, 0)]),
            (Limits, true, "b?!abxx", &[(2..3, 0)]),
            (WorkQueue, false, "aaa?+++", &[]),
            (WorkQueue, false, "aaa?+xx", &[(2..4, 2)]),
            (Interest, true, "abab?++xx?!bbxx", &[]),
            (Interest, true, "abab?p", &[(1..5, 2)]),
        ] {
            let found = Model::run(retention, mixed, steps).losses;
            assert_eq!(Vec::from_iter(found.into_iter().map(|loss| (loss.range, loss.certain))), expected, "{steps}");
        }
    }

    #[test]
    fn interior_deletes_from_before_the_durable_are_no_loss() {
        for (steps, lost) in [("aama?++?", 0), ("aama?ama+++?", 1)] {
            let mut model = Model::default();
            steps.chars().for_each(|step| model.step(step));
            assert_eq!(model.losses.iter().map(|loss| loss.certain).sum::<u64>(), lost, "{steps}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn without_a_filter_the_count_is_exact(steps in "([a+x?]|a|-|r|a\\+|p){0,60}") {
            let model = Model::run(Retention::Limits, false, &steps);
            prop_assert_eq!(model.losses.iter().map(|loss| loss.certain).sum::<u64>(), model.lost);
        }

        #[test]
        fn removals_from_the_middle_are_counted_once_they_are_passed(steps in "([a+xm?]|a|p){0,60}") {
            let model = Model::run(Retention::Limits, false, &(steps + &"+".repeat(60)));
            prop_assert_eq!(model.losses.iter().map(|loss| loss.certain).sum::<u64>(), model.lost);
        }

        #[test]
        fn no_more_is_certain_than_was_lost_and_the_checkpoint_passes_nothing_unread(
            retention in prop::sample::select(&[Retention::Limits, Retention::Interest, Retention::WorkQueue][..]),
            mixed: bool,
            steps in "([ab+x?]|a|-|r|a\\+|p|\\?!){0,60}",
        ) {
            let model = Model::run(retention, mixed, &steps);
            prop_assert!(model.losses.iter().map(|loss| loss.certain).sum::<u64>() <= model.lost);
            prop_assert!(retention == Retention::Limits || model.lost > 0 || model.losses.is_empty());
            let unread = model.refused.first().or(model.ours.range(model.delivered.sequence + 1..).next());
            prop_assert!(unread.is_none_or(|unread| model.checkpoint.as_ref().unwrap().done.sequence < *unread));
        }
    }
}
