//! The durables that a trigger reads from: each exists, is as the spec says, and stands where it stopped.

use jiff::Timestamp;
use serde_json::{Value, json};
use shared::{Failure, gap::Cause};

use super::{
    Steward, Tracker, is_owned_by,
    mark::{Loss, Mark, Survey},
    merged, name,
    names::OWNER,
    release::{LIFETIME, reclaimed_metadata, released_place},
    shared_name,
    tracker::{Place, is_recent},
};
use crate::{
    api::{DeletionPolicy, Durables, FormerTopic, Start, subject},
    dispatch::{
        Ledger, TargetId,
        info::{ConsumerInfo, Retention, StreamInfo},
        jetstream::{UNAVAILABLE, nanos},
        progress::Progress,
    },
};

/// How many edits of the topic in a row can be undone.
const MAX_FORMER_TOPICS: usize = 4;

/// What one pass over the durables works with.
struct Round<'a> {
    tracker: &'a mut Tracker,
    ledger: &'a Ledger,
    /// As it was before any durable was read.
    stream: Option<StreamInfo>,
    /// For [`Survey::known`].
    known: u64,
}

impl Steward<'_> {
    /// Makes and updates the durables of `targets`, releases those of former targets, and notes positions and gaps.
    ///
    /// Once that has succeeded, and while the subscriptions are `healthy`, it only looks. An election in JetStream is
    /// then no failure.
    pub(crate) async fn keep(
        &self,
        tracker: &mut Tracker,
        ledger: &Ledger,
        wanted: &Durables,
        targets: &[TargetId],
        healthy: bool,
    ) -> Result<(), Failure> {
        let goal = Some((self.object.generation, targets.to_vec()));
        let converged = healthy && tracker.converged == goal;
        let result = self.keep_all(tracker, ledger, wanted, targets, converged).await;
        tracker.is_busy |= result.is_err();
        let result =
            result.or_else(|failure| if converged && failure.reason == UNAVAILABLE { Ok(()) } else { Err(failure) });
        tracker.converged = goal.filter(|_| result.is_ok());
        result
    }

    /// Notes the position and the gaps of somebody else's durable. Its subscription reports what is wrong with it.
    pub(crate) async fn follow(&self, tracker: &mut Tracker, ledger: &Ledger, name: &str) {
        tracker.shared = false;
        tracker.places.retain(|known, place| known == name && place.stream == self.stream);
        let looked = async {
            let mut round = self.begin(tracker, ledger).await?;
            let Some(live) = self.consumer(name, round.stream.as_ref()).await? else { return Ok(()) };
            let place = self.place_of(&live, round.stream.as_ref());
            let known = round.tracker.places.entry(name.to_owned()).or_insert_with(|| place.clone());
            let is_new = |stream: &StreamInfo| {
                is_recreated(known, stream) && place.mark.read.sequence < known.mark.read.sequence
            };
            if round.stream.as_ref().is_some_and(is_new) {
                let loss = left_unread(&std::mem::replace(known, place).mark, 0);
                round.tracker.record(&ledger.meters, Cause::Recreated, self.stream, loss);
            } else if known.topic != place.topic {
                *known = place;
            }
            self.survey(&mut round, vec![(name, live)]).await
        };
        let looked: Result<(), Failure> = looked.await;
        tracker.is_busy |= looked.is_err();
    }

    async fn begin<'a>(&self, tracker: &'a mut Tracker, ledger: &'a Ledger) -> Result<Round<'a>, Failure> {
        tracker.is_busy = false;
        let stream = self.stream_info().await.inspect_err(|failure| {
            if failure.reason != UNAVAILABLE {
                tracker.unwatch();
            }
        })?;
        tracker.is_unwatched = stream.is_none();
        let known = stream.as_ref().map(|stream| tracker.watch(self.connection, self.stream, stream));
        if known.is_none() {
            tracker.unwatch();
        }
        Ok(Round { tracker, ledger, stream, known: known.unwrap_or(0) })
    }

    async fn keep_all(
        &self,
        tracker: &mut Tracker,
        ledger: &Ledger,
        wanted: &Durables,
        targets: &[TargetId],
        mut converged: bool,
    ) -> Result<(), Failure> {
        let mut round = self.begin(tracker, ledger).await?;
        // The server accepts a filter that can never match.
        let is_stored = |stream: &StreamInfo| stream.subjects.iter().any(|it| subject::overlaps(it, &wanted.topic));
        if !round.stream.as_ref().is_none_or(is_stored) {
            let message = format!("stream {} stores no subject that spec.topic matches", wanted.stream);
            return Err(Failure::retry("TopicNotInStream", message));
        }
        let (trigger, shared) = (&self.object.key, round.is_queue() && targets.len() > 1);
        converged &= std::mem::replace(&mut round.tracker.shared, shared) == shared;
        let names = match shared {
            true => vec![shared_name(trigger)],
            false => targets.iter().map(|target| name(trigger, target)).collect(),
        };
        // One durable that the server refuses does not hold up the others.
        let mut result = Ok(());
        if !converged {
            // On a work queue, a former target's durable is in the way of the next.
            let retains = wanted.deletion_policy == DeletionPolicy::Retain && (names.is_empty() || !round.is_queue());
            let policy = if retains { DeletionPolicy::Retain } else { DeletionPolicy::Expire };
            result = self.release_others(&names, policy, round.stream.as_ref()).await;
            round.tracker.places.retain(|name, place| names.contains(name) && place.stream == self.stream);
        }
        let mut standing = Vec::new();
        for name in &names {
            match self.keep_one(&mut round, name, wanted, converged).await {
                Ok(live) => standing.extend(live.map(|live| (&**name, live))),
                Err(failure) => result = result.and(Err(failure)),
            }
        }
        result.and(self.survey(&mut round, standing).await)
    }

    /// Returns the durable if it still stands where the last look left it, or further on.
    async fn keep_one(
        &self,
        round: &mut Round<'_>,
        name: &str,
        wanted: &Durables,
        converged: bool,
    ) -> Result<Option<ConsumerInfo>, Failure> {
        let stream = round.stream.as_ref();
        let live = self.consumer(name, stream).await?;
        if live.as_ref().is_some_and(|live| !is_owned_by(&live.config, &self.object.key)) {
            let message = format!("consumer {name} exists, but this trigger did not make it; delete it or bind to it");
            return Err(Failure::retry("ConsumerConflict", message));
        }
        let found = |live| released_place(live).unwrap_or_else(|| self.place_of(live, stream));
        let place = round.tracker.places.get(name).cloned().or_else(|| live.as_ref().map(found));
        let Some(mut place) = place else {
            let start = if round.is_queue() { Start::All } else { wanted.start };
            return self.make(round, name, wanted, start, Vec::new()).await.map(|()| None);
        };

        let mut losses = Vec::new();
        let is_edited = place.topic != wanted.topic;
        let restart = round.restart(name, &mut place, live.as_ref(), wanted, &mut losses);
        let standing = match (live, restart) {
            (Some(live), None) => {
                let mut fields = changeable(wanted, round.stream.as_ref());
                fields["metadata"] = reclaimed_metadata(&live);
                let as_it_is = converged && live.config["filter_subject"] == *wanted.topic;
                let live = if as_it_is { live } else { self.update(name, live, &fields).await? };
                if is_edited {
                    place = Place { former: place.former, ..self.place_of(&live, round.stream.as_ref()) };
                }
                round.tracker.places.insert(name.to_owned(), place);
                Some(live)
            }
            (live, after) => {
                if live.is_some() {
                    self.delete(name).await?;
                }
                let start = match after {
                    Some(after @ 1..) => Start::Sequence(after as i64 + 1),
                    _ => Start::All,
                };
                self.make(round, name, wanted, start, place.former).await?;
                None
            }
        };
        for (cause, loss) in losses {
            round.tracker.record(&round.ledger.meters, cause, self.stream, loss);
            round.tracker.must_save = true;
        }
        Ok(standing)
    }

    async fn make(
        &self,
        round: &mut Round<'_>,
        name: &str,
        wanted: &Durables,
        from: Start,
        former: Vec<FormerTopic>,
    ) -> Result<(), Failure> {
        let stream = round.stream.as_ref();
        let owner = self.object.key.to_string();
        let fixed = json!({"durable_name": name, "ack_policy": "explicit", "metadata": {OWNER: owner}});
        // A sequence means another message in a stream that was made again since we looked.
        let is_same = async || {
            Ok::<_, Failure>(self.stream_info().await?.map(|it| it.created) == stream.map(|it| it.created.clone()))
        };
        if matches!(from, Start::Sequence(_)) && !is_same().await? {
            return Err(Failure::retry(UNAVAILABLE, format!("stream {} is being made again", self.stream)));
        }
        let live = self.create(name, merged(&merged(&fixed, &start(from)), &changeable(wanted, stream))).await?;
        *round.ledger.progress(self.stream, name).lock() = Progress::default();
        let mut place = Place { former, ..self.place_of(&live, stream) };
        let skipped = match from {
            Start::New => stream.map_or(0, |stream| stream.last),
            Start::Sequence(sequence) => sequence as u64 - 1,
            _ => 0,
        };
        place.mark.skip_to(skipped);
        round.tracker.places.insert(name.to_owned(), place);
        (round.tracker.must_save, round.tracker.is_busy) = (true, true);
        Ok(())
    }

    async fn survey(&self, round: &mut Round<'_>, standing: Vec<(&str, ConsumerInfo)>) -> Result<(), Failure> {
        let after = if round.stream.is_some() && !standing.is_empty() { self.stream_info().await? } else { None };
        for (name, consumer) in &standing {
            let Some(place) = round.tracker.places.get_mut(*name) else { continue };
            let progress = round.ledger.progress(self.stream, name);
            let mut progress = progress.lock();
            let losses = match (&round.stream, &after) {
                (Some(before), Some(after)) if before.created == after.created => {
                    // A durable goes with its stream, so one that stands is in the same stream, whatever its date.
                    place.stream_created = Some(before.created.clone());
                    place.mark.advance(&Survey { before, consumer, after, known: round.known }, &mut progress)
                }
                (None, _) => {
                    place.mark = Mark { look: None, ..self.place_of(consumer, None).mark };
                    Vec::new()
                }
                _ => Vec::new(),
            };
            round.tracker.is_busy |= consumer.backlog > 0 || consumer.in_flight > 0 || !progress.is_idle();
            for loss in losses {
                round.tracker.record(&round.ledger.meters, Cause::Deleted, self.stream, loss);
            }
        }
        Ok(())
    }
}

impl Round<'_> {
    fn is_queue(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.retention == Retention::WorkQueue)
    }

    /// The sequence after which the durable must be made again, unless it can stay. Zero is the start of the stream.
    fn restart(
        &self,
        name: &str,
        place: &mut Place,
        live: Option<&ConsumerInfo>,
        wanted: &Durables,
        losses: &mut Vec<(Cause, Loss)>,
    ) -> Option<u64> {
        // Without the stream's date, the position may be in an earlier stream. Only the start skips nothing.
        let Some(stream) = &self.stream else { return live.is_none().then_some(0) };
        let progress = self.ledger.progress(&wanted.stream, name);
        let resume = |mark: &Mark, progress: &Progress, losses: &mut Vec<_>| {
            let (after, loss) = mark.resume(stream, &wanted.topic, progress);
            losses.extend(loss.map(|loss| (Cause::Deleted, loss)));
            Some(if self.is_queue() { 0 } else { after })
        };
        let done = place.mark.done;
        let awaits_start = done.deliveries == 0 && wanted.start == Start::Sequence(done.sequence as i64 + 1);
        if live.is_none() && is_recreated(place, stream) {
            losses.push((
                Cause::Recreated,
                left_unread(&place.mark, progress.lock().floor(done.deliveries).unwrap_or(0)),
            ));
            place.former.clear();
            return resume(&Mark::default(), &Progress::default(), losses);
        }
        // A server that loses its disk makes the stream again under its old date.
        if stream.last < done.sequence && !awaits_start && place.mark.look.is_none_or(|look| stream.last < look.last) {
            let end = place.mark.look.map_or(0, |look| look.last).max(done.sequence) + 1;
            losses.push((Cause::Truncated, Loss { range: stream.last + 1..end, certain: 0 }));
            place.former.clear();
            return Some(0);
        }
        let is_outdated = live.is_none_or(|live| live.config["filter_subject"] != *wanted.topic);
        if self.is_queue() {
            // With another filter it would not go back for the messages that it has passed over.
            return is_outdated.then_some(0);
        }
        if place.topic != wanted.topic {
            let undone = edit(place, live, &wanted.topic, stream, losses);
            if let Some(sequence) = undone.filter(|_| is_outdated) {
                let mut mark = Mark::default();
                mark.skip_to(sequence);
                return resume(&mark, &Progress::default(), losses);
            }
        }
        if live.is_none() { resume(&place.mark, &progress.lock(), losses) } else { None }
    }
}

/// Notes where the old topic stood, and names its backlog. Returns where `topic` stood, if this edit undoes another.
fn edit(
    place: &mut Place,
    live: Option<&ConsumerInfo>,
    topic: &str,
    stream: &StreamInfo,
    losses: &mut Vec<(Cause, Loss)>,
) -> Option<u64> {
    let undone = place.former.iter().find(|former| former.topic == topic && is_recent(former)).map(|it| it.sequence);
    place.former.retain(|former| former.topic != topic && is_recent(former));
    if !subject::covers(topic, &place.topic) {
        let live = live.filter(|live| live.config["filter_subject"] == *place.topic);
        let mark = live.map_or_else(|| place.mark.clone(), |live| Mark::first(live, stream));
        // A durable that stays goes on delivering what is in flight.
        let stays = undone.is_none() && live.is_some();
        let unread = mark.look.map_or(0, |look| look.backlog + if stays { 0 } else { look.in_flight });
        if unread > 0 {
            let from = if stays { mark.read } else { mark.done }.sequence;
            let certain = if subject::overlaps(topic, &place.topic) { 0 } else { unread };
            losses.push((Cause::Skipped, Loss { range: from + 1..stream.last.max(from + unread) + 1, certain }));
        }
        let until = Timestamp::now().checked_add(LIFETIME).unwrap_or(Timestamp::MAX);
        let sequence = mark.done.sequence.max(place.mark.done.sequence);
        place.former.insert(0, FormerTopic { topic: place.topic.clone(), sequence, until });
        place.former.truncate(MAX_FORMER_TOPICS);
    }
    undone.map(|sequence| sequence.min(stream.last))
}

fn is_recreated(place: &Place, stream: &StreamInfo) -> bool {
    place.stream_created.as_ref().is_some_and(|created| *created != stream.created)
}

/// What a deleted stream was last seen to hold beyond the mark and `floor`. It may have stored more after that.
fn left_unread(mark: &Mark, floor: u64) -> Loss {
    let start = mark.done.sequence.max(floor).saturating_add(1);
    let look = mark.look.filter(|look| look.backlog + look.in_flight > 0 && look.last >= start);
    let range = start..look.map_or(start, |look| look.last + 1);
    let accepted_since = start - 1 - mark.done.sequence;
    let unread = look.map_or(0, |look| (look.backlog + look.in_flight).saturating_sub(accepted_since));
    Loss { certain: unread.min(range.end - range.start), range }
}

/// The part of a durable's config that can be updated.
fn changeable(wanted: &Durables, stream: Option<&StreamInfo>) -> Value {
    json!({
        "filter_subject": wanted.topic,
        "ack_wait": nanos(wanted.ack_wait),
        "max_ack_pending": wanted.max_ack_pending,
        "max_deliver": -1,
        // The server would put the stream's limit in place of a zero, which would then never match.
        "inactive_threshold": nanos(stream.and_then(|stream| stream.idle_limit).unwrap_or_default()),
        // As many as the stream has, also when that changes.
        "num_replicas": 0,
    })
}

fn start(start: Start) -> Value {
    match start {
        Start::New => json!({"deliver_policy": "new"}),
        Start::All => json!({"deliver_policy": "all"}),
        Start::Last => json!({"deliver_policy": "last"}),
        Start::LastPerSubject => json!({"deliver_policy": "last_per_subject"}),
        Start::Sequence(sequence) => json!({"deliver_policy": "by_start_sequence", "opt_start_seq": sequence}),
        Start::Time(time) => json!({"deliver_policy": "by_start_time", "opt_start_time": time}),
    }
}
