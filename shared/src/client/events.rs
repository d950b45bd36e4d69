//! Kubernetes Events, published in the background so that a slow or failed one holds up nothing.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{Cluster, Key, Kind, Object, api::conditions::truncated, process::metrics, recent::Recent};

const EVENT: Kind = Kind::new("v1", "Event", "events");
/// The capacity of each queue: an Event for every object of a large cluster, as in a burst passes outrun the one
/// publisher. Only queued Events take memory.
const QUEUE_LENGTH: usize = 16_384;

/// The UIDs and reasons that have had a Warning in the last minute.
type Warned = Recent<(String, &'static str), 60>;

/// Publishes Events from any replica, leading or not.
#[derive(Clone)]
pub struct Events {
    normal: mpsc::Sender<Box<Event>>,
    /// Warnings have their own queue and go first, so that a burst of Normal Events neither delays nor displaces them.
    warnings: mpsc::Sender<Box<Event>>,
    warned: Arc<Mutex<Warned>>,
}

struct Event {
    kind: Kind,
    key: Key,
    uid: String,
    type_: &'static str,
    reason: &'static str,
    message: String,
    at: Timestamp,
}

/// The Events that wait to be published.
struct EventQueue {
    normal: mpsc::Receiver<Box<Event>>,
    warnings: mpsc::Receiver<Box<Event>>,
}

impl Events {
    /// Returns the handle and the task that publishes. Once `stop` is cancelled, the task ends when the queues are
    /// empty.
    pub(crate) fn new(
        cluster: Cluster,
        component: &'static str,
        instance: String,
        stop: CancellationToken,
    ) -> (Self, impl Future<Output = ()>) {
        for cause in ["queue_full", "request_failed"] {
            metrics::EVENTS_DROPPED.with_label_values(&[cause]).reset();
        }
        let (events, mut queue) = Self::with_queue();
        let publisher = async move {
            while let Some(event) = queue.next(&stop).await {
                event.publish(&cluster, component, &instance).await;
            }
        };
        (events, publisher)
    }

    fn with_queue() -> (Self, EventQueue) {
        let (normal, waiting_normal) = mpsc::channel(QUEUE_LENGTH);
        let (warnings, waiting_warnings) = mpsc::channel(QUEUE_LENGTH);
        (
            Self { normal, warnings, warned: Arc::default() },
            EventQueue { normal: waiting_normal, warnings: waiting_warnings },
        )
    }

    /// Publishes a Normal Event for a change that the controller made.
    pub fn normal(&self, kind: &Kind, object: &Object, reason: &'static str, message: &str) {
        Event::new(kind, object, "Normal", reason, message).enqueue(&self.normal);
    }

    /// Publishes a Warning, at most once a minute for each object and reason. Returns whether this one passed that
    /// limit.
    pub fn warning(&self, kind: &Kind, object: &Object, reason: &'static str, message: &str) -> bool {
        let (mut warned, key) = (self.warned.lock(), (object.uid.clone(), reason));
        let allowed = warned.get(&key).is_none();
        if allowed {
            warned.record(key, Instant::now());
            Event::new(kind, object, "Warning", reason, message).enqueue(&self.warnings);
        }
        allowed
    }
}

impl EventQueue {
    async fn next(&mut self, stop: &CancellationToken) -> Option<Box<Event>> {
        tokio::select! {
            biased;
            Some(event) = self.warnings.recv() => Some(event),
            Some(event) = self.normal.recv() => Some(event),
            () = stop.cancelled() => None,
        }
    }
}

impl Event {
    fn new(kind: &Kind, object: &Object, type_: &'static str, reason: &'static str, message: &str) -> Self {
        let (kind, key, uid) = (kind.clone(), object.key.clone(), object.uid.clone());
        Self { kind, key, uid, type_, reason, message: truncated(message), at: Timestamp::now() }
    }

    fn enqueue(self, queue: &mpsc::Sender<Box<Self>>) {
        if queue.try_send(Box::new(self)).is_err() {
            metrics::EVENTS_DROPPED.with_label_values(&["queue_full"]).inc();
        }
    }

    async fn publish(&self, cluster: &Cluster, component: &str, instance: &str) {
        let Key { namespace, name } = &self.key;
        let event = json!({
            "metadata": {"generateName": format!("{name:.200}-")},
            "involvedObject": {
                "apiVersion": self.kind.api_version, "kind": self.kind.name,
                "namespace": namespace, "name": name, "uid": self.uid,
            },
            "type": self.type_, "reason": self.reason, "message": self.message,
            "source": {"component": component}, "reportingComponent": component, "reportingInstance": instance,
            "count": 1, "firstTimestamp": Time(self.at), "lastTimestamp": Time(self.at),
        });
        if let Err(error) = cluster.create(&EVENT, namespace, &event).await {
            tracing::debug!(object = %self.key, code = error.code(), "cannot publish an Event");
            metrics::EVENTS_DROPPED.with_label_values(&["request_failed"]).inc();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_burst_is_kept_up_to_a_limit_and_a_warning_overtakes_it() {
        let (events, mut queue) = Events::with_queue();
        let object = serde_json::from_str(r#"{"metadata": {}}"#).unwrap();
        (0..QUEUE_LENGTH + 1).for_each(|_| events.normal(&Kind::POD, &object, "Created", ""));
        events.warning(&Kind::POD, &object, "Failed", "");

        let (stop, mut reasons) = (CancellationToken::new(), Vec::new());
        stop.cancel();
        while let Some(event) = queue.next(&stop).await {
            reasons.push(event.reason);
        }
        assert_eq!((reasons[0], reasons.len()), ("Failed", 1 + QUEUE_LENGTH));
    }

    #[tokio::test(start_paused = true)]
    async fn a_warning_repeats_once_a_minute() {
        let ((events, _queue), start) = (Events::with_queue(), Instant::now());
        for (second, uid, reason, expected) in [
            (0, "a", "X", true),
            (1, "a", "X", false),
            (1, "a", "Y", true),
            (1, "b", "X", true),
            (59, "a", "X", false),
            (62, "a", "X", true),
        ] {
            tokio::time::sleep_until(start + std::time::Duration::from_secs(second)).await;
            let object = serde_json::from_str(&json!({"metadata": {"uid": uid}}).to_string()).unwrap();
            assert_eq!(events.warning(&Kind::POD, &object, reason, ""), expected, "at {second}");
        }
    }
}
