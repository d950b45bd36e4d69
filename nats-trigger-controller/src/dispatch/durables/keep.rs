//! The durables that a trigger reads from: each exists, is as the spec says, and stands where it stopped.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use shared::{Failure, api::gap::Cause};
use tokio::time::sleep;

use super::{
    Steward, Tracker, edit, is_owned_by,
    mark::{Loss, Mark, Survey},
    merged, name,
    names::OWNER,
    release::{reclaimed_metadata, released_place},
    shared_name,
    tracker::Place,
};
use crate::{
    api::{DeletionPolicy, Durables, Start, subject},
    dispatch::{
        Ledger, TargetId,
        info::{ConsumerInfo, Retention, StreamInfo},
        jetstream::{UNAVAILABLE, nanos},
        progress::Progress,
    },
};

/// How long a stream's new leader gets to catch up before the stream counts as truncated.
const CATCH_UP_TIME: Duration = Duration::from_millis(500);
/// How long the consumer that stands in for a durable outlasts a leader that fails to delete it.
const STAND_IN_LIFETIME: Duration = Duration::from_secs(600);

/// What one pass over the durables works with.
struct Round<'a> {
    tracker: &'a mut Tracker,
    ledger: &'a Ledger,
    /// As it was before any durable was read.
    stream: Option<StreamInfo>,
    /// For [`Survey::known`].
    known: u64,
    /// The stream at a second look, once one was needed.
    second_look: Option<StreamInfo>,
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
            let known = round.tracker.places.entry(name.to_owned()).or_insert_with(|| place.clone()).clone();
            let is_new = |stream: &StreamInfo| {
                is_recreated(&known, stream) && place.mark.read.sequence < known.mark.read.sequence
            };
            let loss = match round.stream.clone() {
                Some(stream) if is_new(&stream) => Some((Cause::Recreated, left_unread(&known.mark, 0))),
                Some(stream) if known.timeline.is_truncated(&stream) => {
                    self.confirm_truncation(&mut round, &known).await?;
                    Some((Cause::Truncated, known.timeline.loss(&stream, known.mark.done.sequence)))
                }
                _ => None,
            };
            if loss.is_some() || known.topic != place.topic {
                round.tracker.places.insert(name.to_owned(), place);
            }
            if let Some((cause, loss)) = loss {
                round.tracker.record(&ledger.meters, cause, self.stream, loss);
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
        Ok(Round { tracker, ledger, stream, known: known.unwrap_or(0), second_look: None })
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
            self.retire_others(round.tracker, &names, round.stream.as_ref()).await;
        }
        let now = Timestamp::now();
        round.tracker.places.retain(|_, place| place.until.is_none_or(|until| until > now));
        let mut standing = Vec::new();
        for name in &names {
            match self.keep_one(&mut round, name, wanted, converged).await {
                Ok(live) => standing.extend(live.map(|live| (&**name, live))),
                Err(failure) => result = result.and(Err(failure)),
            }
        }
        if !names.is_empty() && names.iter().all(|name| round.tracker.places.contains_key(name)) {
            round.tracker.since = None;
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
            let start = match (wanted.start, round.tracker.since) {
                _ if round.is_queue() => Start::All,
                (Start::New, Some(since)) => Start::Time(since),
                (start, _) => start,
            };
            return self.make(round, name, wanted, start, None).await.map(|()| None);
        };
        place.until = None;
        if live.is_some() {
            self.confirm_truncation(round, &place).await?;
        }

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
                    let earlier = std::mem::replace(&mut place, self.place_of(&live, round.stream.as_ref()));
                    place.succeed(earlier);
                }
                round.tracker.places.insert(name.to_owned(), place);
                Some(live)
            }
            (live, start) => {
                let stand_in = if live.is_some() { self.make_way(round, name, wanted).await? } else { None };
                self.make(round, name, wanted, start.unwrap_or(Start::All), Some(place)).await?;
                if let Some(stand_in) = stand_in {
                    // It expires if this fails.
                    _ = self.delete(&stand_in).await;
                }
                None
            }
        };
        for (cause, loss) in losses {
            round.tracker.record(&round.ledger.meters, cause, self.stream, loss);
            round.tracker.must_save = true;
        }
        Ok(standing)
    }

    /// Fails if the stream seems truncated, but no longer does at a second look.
    ///
    /// Only a replicated stream can answer with figures that are behind. Any other could hide its truncation by then,
    /// with new messages.
    async fn confirm_truncation(&self, round: &mut Round<'_>, place: &Place) -> Result<(), Failure> {
        if !round.stream.as_ref().is_some_and(|stream| stream.is_replicated && place.timeline.is_truncated(stream)) {
            return Ok(());
        }
        if round.second_look.is_none() {
            sleep(CATCH_UP_TIME).await;
            round.second_look = self.stream_info().await?;
        }
        match &round.second_look {
            Some(stream) if place.timeline.is_truncated(stream) => Ok(()),
            _ => Err(Failure::retry(UNAVAILABLE, format!("stream {} is catching up", self.stream))),
        }
    }

    /// Deletes a durable that is to be made again. Returns the name of the consumer that stands in for it, which an
    /// interest stream needs to keep its messages meanwhile.
    async fn make_way(&self, round: &Round<'_>, name: &str, wanted: &Durables) -> Result<Option<String>, Failure> {
        let mut stand_in = None;
        if let Some(stream) = round.stream.as_ref().filter(|stream| stream.retention == Retention::Interest) {
            let name = stand_in.insert(format!("{name}_TMP"));
            let lifetime = nanos(STAND_IN_LIFETIME.min(stream.idle_limit.unwrap_or(STAND_IN_LIFETIME)));
            let config = json!({"durable_name": name, "ack_policy": "explicit", "inactive_threshold": lifetime});
            self.create(name, merged(&changeable(wanted, Some(stream)), &config)).await?;
        }
        self.delete(name).await.map(|()| stand_in)
    }

    async fn make(
        &self,
        round: &mut Round<'_>,
        name: &str,
        wanted: &Durables,
        from: Start,
        earlier: Option<Place>,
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
        let mut place = self.place_of(&live, stream);
        let skipped = match from {
            Start::New => stream.map_or(0, |stream| stream.last),
            Start::Sequence(sequence) => sequence as u64 - 1,
            Start::Time(_) if live.backlog == 0 => stream.map_or(0, |stream| stream.last),
            _ => 0,
        };
        place.skip_to(skipped, stream.unwrap_or(&StreamInfo::default()));
        earlier.into_iter().for_each(|earlier| place.succeed(earlier));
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
                (_, Some(after)) if place.timeline.is_truncated(after) => {
                    round.tracker.is_busy = true;
                    Vec::new()
                }
                (Some(before), Some(after)) if before.created == after.created => {
                    // A durable goes with its stream, so one that stands is in the same stream, whatever its date.
                    place.stream_created = Some(before.created.clone());
                    let survey = Survey { before, consumer, after, known: round.known };
                    let losses = place.mark.advance(&survey, &mut progress);
                    place.timeline.advance(after, place.mark.done.sequence, progress.times());
                    losses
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

    /// Where the durable must be made again, unless it can stay.
    fn restart(
        &self,
        name: &str,
        place: &mut Place,
        live: Option<&ConsumerInfo>,
        wanted: &Durables,
        losses: &mut Vec<(Cause, Loss)>,
    ) -> Option<Start> {
        // Without the stream's date, the position may be in an earlier stream. Only the start skips nothing.
        let Some(stream) = &self.stream else { return live.is_none().then_some(Start::All) };
        let progress = self.ledger.progress(&wanted.stream, name);
        let resume = |mark: &Mark, progress: &Progress, losses: &mut Vec<_>| {
            let (after, loss) = mark.resume(stream, &wanted.topic, progress);
            losses.extend(loss.map(|loss| (Cause::Deleted, loss)));
            Some(if self.is_queue() { Start::All } else { Start::after(after) })
        };
        let done = place.mark.done;
        if live.is_none() && is_recreated(place, stream) {
            losses.push((
                Cause::Recreated,
                left_unread(&place.mark, progress.lock().floor(done.deliveries).unwrap_or(0)),
            ));
            (place.former, place.timeline.done_time) = (Vec::new(), None);
            return resume(&Mark::default(), &Progress::default(), losses);
        }
        // A server that loses its disk makes the stream and its durables again, under their old dates. One that keeps
        // a durable keeps it at sequences that now mean other messages.
        if place.timeline.is_truncated(stream) {
            losses.push((Cause::Truncated, place.timeline.loss(stream, done.sequence)));
            place.former.clear();
            if self.is_queue() || is_recreated(place, stream) {
                place.timeline.done_time = None;
                return Some(Start::All);
            }
            let awaits_start = done.sequence > place.timeline.last && wanted.start == Start::after(done.sequence);
            return Some(if awaits_start { wanted.start } else { place.timeline.restart(stream, done.sequence) });
        }
        let is_outdated = live.is_none_or(|live| live.config["filter_subject"] != *wanted.topic);
        if self.is_queue() {
            // With another filter it would not go back for the messages that it has passed over.
            return is_outdated.then_some(Start::All);
        }
        if place.topic != wanted.topic {
            let (rewind, skipped) = edit::apply(place, live, &wanted.topic, stream);
            losses.extend(skipped.into_iter().map(|loss| (Cause::Skipped, loss)));
            if let Some(sequence) = rewind.filter(|_| is_outdated) {
                place.timeline.done_time = None;
                let mut mark = Mark::default();
                mark.skip_to(sequence);
                return resume(&mark, &Progress::default(), losses);
            }
        }
        if live.is_none() { resume(&place.mark, &progress.lock(), losses) } else { None }
    }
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
