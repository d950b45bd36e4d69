//! What has become of one trigger's messages: metrics, failures gathered up for the next warning, and what the
//! leader needs for status.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use http::HeaderValue;
use parking_lot::Mutex;
use shared::Failure;
use tokio::time::Instant;

use super::{
    TargetId, TriggerId,
    durables::Tracker,
    meters::{DropReason, Meters},
    progress::Progress,
    refusals::{Cause, Refusals},
    stored::Stored,
};
use crate::client::Message;

/// The names of a stream and of one of its consumers.
type DurableId = (String, String);

pub(crate) struct Ledger {
    pub(super) id: TriggerId,
    pub(super) meters: Arc<Meters>,
    /// The `source` of the events that we make.
    pub(super) source: HeaderValue,
    /// Only on the leader, and only for JetStream.
    pub tracker: tokio::sync::Mutex<Option<Box<Tracker>>>,
    /// It outlasts a subscription, such as over a pause.
    progress: Mutex<HashMap<DurableId, Arc<Mutex<Progress>>>>,
    targets: Mutex<Targets>,
    /// One for each [`Trouble`].
    tallies: Mutex<[Tally; 4]>,
}

#[derive(Default)]
struct Targets {
    /// Only those that have ever failed.
    refusals: HashMap<TargetId, Refusals>,
    /// One has accepted a message, or has been found refusing.
    tried: bool,
    /// Status has yet to hear of a change.
    changed: bool,
}

#[derive(Clone, Copy)]
enum Trouble {
    Failed,
    Dropped,
    Unanswered,
    Malformed,
}

#[derive(Default)]
struct Tally {
    count: u64,
    last_cause: Cow<'static, str>,
}

impl Ledger {
    pub(super) fn new(id: TriggerId, meters: Arc<Meters>) -> Self {
        let source = format!("/apis/kubeless.io/v1beta1/namespaces/{}/natstriggers/{}", id.namespace, id.name);
        // Kubernetes names are ASCII.
        let source = HeaderValue::try_from(source).unwrap_or(HeaderValue::from_static("/"));
        let (tracker, progress, targets, tallies) = Default::default();
        Self { id, meters, source, tracker, progress, targets, tallies }
    }

    pub(super) fn progress(&self, stream: &str, durable: &str) -> Arc<Mutex<Progress>> {
        self.progress.lock().entry((stream.to_owned(), durable.to_owned())).or_default().clone()
    }

    /// Forgets the durables that no subscription holds.
    pub(super) fn forget_unread(&self) {
        self.progress.lock().retain(|_, progress| Arc::strong_count(progress) > 1);
    }

    /// Counts a message for `targets` targets, and notes what is wrong with it.
    pub(super) fn received(&self, message: &Message, targets: usize) {
        self.meters.received.add(targets as u64);
        let Some(flaw) = message.flaw else { return };
        self.meters.malformed.add(targets as u64);
        let place = Stored::of(message).map(|it| format!(" (sequence {} of stream {})", it.sequence, it.stream));
        self.note(Trouble::Malformed, 1, format!("{}{}", flaw.describe(), place.unwrap_or_default()).into());
    }

    pub(super) fn accepted(&self, target: &TargetId) {
        let targets = &mut *self.targets.lock();
        targets.changed |= targets.refusals.get_mut(target).is_some_and(Refusals::clear);
        targets.changed |= !std::mem::replace(&mut targets.tried, true);
    }

    /// An attempt has failed. `again` says that the message has failed before.
    pub(super) fn refused(&self, target: &TargetId, failure: &delivery::Failure, began: Instant, again: bool) {
        let cause = Cause { summary: failure.to_string(), with_answer: failure.with_answer() };
        let begins_streak = !again || self.meters.delivered.get() == 0;
        self.targets.lock().refusals.entry(target.clone()).or_default().failed(cause, began, begins_streak);
    }

    /// The target has gone, or has another address.
    pub(super) fn forget_refusals(&self, target: &TargetId) {
        let targets = &mut *self.targets.lock();
        targets.changed |= targets.refusals.remove(target).is_some_and(|mut refusals| refusals.clear());
    }

    /// Whether [`Self::refusal`] or [`Self::has_tried`] may have changed since the last call.
    pub(super) fn has_news(&self) -> bool {
        let targets = &mut *self.targets.lock();
        let found = targets.refusals.values_mut().fold(false, |found, refusals| refusals.review() | found);
        targets.tried |= found;
        std::mem::take(&mut targets.changed) || found
    }

    /// Why a target accepts nothing, if one does not.
    pub(crate) fn refusal(&self) -> Option<String> {
        let targets = self.targets.lock();
        let causes = targets.refusals.iter().filter_map(|(target, refusals)| Some((target, refusals.cause()?)));
        Some(match causes.min_by_key(|(target, _)| target.token())? {
            (TargetId::Function(name), cause) => format!("Function {name} accepts no message: {cause}"),
            (TargetId::Sink, cause) => format!("the sink accepts no message: {cause}"),
        })
    }

    /// Whether this process knows better than a stored status how the targets fare.
    pub(crate) fn has_tried(&self) -> bool {
        self.targets.lock().tried
    }

    pub(super) fn failed(&self, cause: String) {
        self.meters.failed.add(1);
        self.note(Trouble::Failed, 1, cause.into());
    }

    pub(super) fn dropped(&self, reason: DropReason, count: u64) {
        self.meters.dropped[reason as usize].add(count);
        let cause = match reason {
            DropReason::BufferFull => "the buffer is full; raise spec.concurrency, or use JetStream",
            DropReason::Unsubscribed => "the subscription ended before its turn came",
            // Its failure is warned of already.
            DropReason::Undeliverable => return,
        };
        self.note(Trouble::Dropped, count, cause.into());
    }

    pub(super) fn unanswered(&self, cause: &'static str) {
        self.note(Trouble::Unanswered, 1, cause.into());
    }

    fn note(&self, trouble: Trouble, count: u64, cause: Cow<'static, str>) {
        if count > 0 {
            let tally = &mut self.tallies.lock()[trouble as usize];
            tally.count += count;
            tally.last_cause = cause;
        }
    }

    /// Offers a warning for each kind of trouble, which covers everything since the last that was taken.
    pub(super) fn offer_warnings(&self, mut take: impl FnMut(&Failure) -> bool) {
        let kinds = [
            ("DeliveryFailed", "failed"),
            ("MessagesDropped", "dropped"),
            ("ReplyFailed", "not answered"),
            ("MessagesMalformed", "malformed"),
        ];
        for (tally, (reason, what)) in self.tallies.lock().iter_mut().zip(kinds) {
            let Tally { count, last_cause } = &*tally;
            let warning =
                || Failure::stalled(reason, format!("{count} message(s) {what}; the last because {last_cause}"));
            if *count > 0 && take(&warning()) {
                *tally = Tally::default();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dispatch::metrics::Metrics;

    #[test]
    fn warnings_count_every_failure_once() {
        let id = TriggerId { namespace: "shop".into(), name: "orders".into() };
        let registry = prometheus::Registry::new();
        let ledger = Ledger::new(id.clone(), Metrics::register(&registry).unwrap().meters(&id));
        let mut offered = Vec::new();
        for (failures, taken) in [(1, true), (200, false), (300, true), (0, true)] {
            (0..failures).for_each(|_| ledger.failed("a".into()));
            ledger.offer_warnings(|warning| {
                offered.push(warning.message.clone());
                taken
            });
        }
        assert_eq!(offered, [1, 200, 500].map(|count| format!("{count} message(s) failed; the last because a")));

        drop(ledger);
        assert!(registry.gather().iter().all(|family| !family.name().contains("messages")), "series were left");
    }
}
