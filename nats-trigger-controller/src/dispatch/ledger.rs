//! What has become of one trigger's messages: metrics, and failures gathered up for the next warning.

use std::{borrow::Cow, sync::Arc};

use http::HeaderValue;
use parking_lot::Mutex;
use shared::Failure;

use super::{
    TriggerId,
    meters::{DropReason, Meters},
};

pub(super) struct Ledger {
    pub id: TriggerId,
    pub meters: Arc<Meters>,
    /// The `source` of the events that we make.
    pub source: HeaderValue,
    /// One for each [`Trouble`].
    tallies: Mutex<[Tally; 3]>,
}

#[derive(Clone, Copy)]
enum Trouble {
    Failed,
    Dropped,
    Unanswered,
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
        Self { id, meters, source, tallies: Mutex::default() }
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
        let kinds = [("DeliveryFailed", "failed"), ("MessagesDropped", "dropped"), ("ReplyFailed", "not answered")];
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
