//! Kubernetes Events, published in the background so that a slow or failed one holds up nothing.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{Cluster, Key, Kind, Object, conditions::capped, metrics};

const EVENT: Kind = Kind::new("v1", "Event", "events");
const QUEUE_LENGTH: usize = 2048;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Publishes Events from any replica, leading or not.
#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Box<Event>>,
    warnings: Arc<Mutex<RateLimit>>,
}

struct Event {
    kind: Kind,
    key: Key,
    uid: String,
    type_: &'static str,
    reason: &'static str,
    message: String,
}

impl Events {
    /// Also returns the task that publishes. Once `stop` is cancelled, it ends when the queue is empty.
    pub(crate) fn new(
        cluster: Cluster,
        component: &'static str,
        instance: String,
        stop: CancellationToken,
    ) -> (Self, impl Future<Output = ()>) {
        for cause in ["queue_full", "request_failed"] {
            metrics::EVENTS_DROPPED.with_label_values(&[cause]).reset();
        }
        let (queue, mut events) = mpsc::channel::<Box<Event>>(QUEUE_LENGTH);
        let publisher = async move {
            loop {
                tokio::select! {
                    biased;
                    Some(event) = events.recv() => event.publish(&cluster, component, &instance).await,
                    () = stop.cancelled() => return,
                }
            }
        };
        (Self { queue, warnings: Arc::default() }, publisher)
    }

    /// Marks a change that the controller made.
    pub fn normal(&self, kind: &Kind, object: &Object, reason: &'static str, message: &str) {
        self.enqueue(kind, object, "Normal", reason, message);
    }

    /// Reports a problem, at most once a minute for each object and reason. Tells whether it was that once.
    pub fn warning(&self, kind: &Kind, object: &Object, reason: &'static str, message: &str) -> bool {
        let allowed = self.warnings.lock().allow(&object.uid, reason, Instant::now());
        if allowed {
            self.enqueue(kind, object, "Warning", reason, message);
        }
        allowed
    }

    fn enqueue(&self, kind: &Kind, object: &Object, type_: &'static str, reason: &'static str, message: &str) {
        let (kind, key, uid) = (kind.clone(), object.key.clone(), object.uid.clone());
        if self.queue.try_send(Box::new(Event { kind, key, uid, type_, reason, message: capped(message) })).is_err() {
            metrics::EVENTS_DROPPED.with_label_values(&["queue_full"]).inc();
        }
    }
}

impl Event {
    async fn publish(&self, cluster: &Cluster, component: &str, instance: &str) {
        let (Key { namespace, name }, now) = (&self.key, Time(jiff::Timestamp::now()));
        let event = json!({
            "metadata": {"generateName": format!("{name:.200}-")},
            "involvedObject": {
                "apiVersion": self.kind.api_version, "kind": self.kind.name,
                "namespace": namespace, "name": name, "uid": self.uid,
            },
            "type": self.type_, "reason": self.reason, "message": self.message,
            "source": {"component": component}, "reportingComponent": component, "reportingInstance": instance,
            "count": 1, "firstTimestamp": now, "lastTimestamp": now,
        });
        if let Err(error) = cluster.create(&EVENT, namespace, &event).await {
            tracing::debug!(object = %self.key, code = error.code(), "cannot publish an Event");
            metrics::EVENTS_DROPPED.with_label_values(&["request_failed"]).inc();
        }
    }
}

#[derive(Default)]
struct RateLimit {
    last: HashMap<(String, &'static str), Instant>,
    swept: Option<Instant>,
}

impl RateLimit {
    fn allow(&mut self, uid: &str, reason: &'static str, now: Instant) -> bool {
        let recent = |at: &Instant| now.duration_since(*at) < WARNING_INTERVAL;
        if !self.swept.as_ref().is_some_and(recent) {
            self.last.retain(|_, at| recent(at));
            self.swept = Some(now);
        }
        let key = (uid.to_owned(), reason);
        let allowed = !self.last.get(&key).is_some_and(recent);
        if allowed {
            self.last.insert(key, now);
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_repeats_once_a_minute_and_old_ones_are_forgotten() {
        let (mut limit, start) = (RateLimit::default(), Instant::now());
        for (second, uid, reason, expected) in [
            (0, "a", "X", true),
            (1, "a", "X", false),
            (1, "a", "Y", true),
            (1, "b", "X", true),
            (59, "a", "X", false),
            (62, "a", "X", true),
        ] {
            assert_eq!(limit.allow(uid, reason, start + Duration::from_secs(second)), expected, "at {second}");
        }
        assert_eq!(limit.last.len(), 1);
    }
}
