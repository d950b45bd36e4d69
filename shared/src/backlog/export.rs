//! Serves the backlogs: as gauges, and as JSON for KEDA's `metrics-api` scaler. Only the leader has either.

use axum::{
    Json, Router,
    extract::Path,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{StatusCode, header::CONNECTION};
use prometheus::{
    GaugeVec, Opts,
    core::{Collector, Desc},
    proto::MetricFamily,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Backlogs, Entry, SERVED, Subject, age};
use crate::autoscaling::DEFAULT_TARGET_SECONDS;

pub(super) const SIGNAL_PATH: &str = "/scale";

/// In the order of [`values`].
const GAUGES: [(&str, &str); 7] = [
    ("weir_backlog_known", "1, or 0 while the broker cannot be asked."),
    ("weir_backlog_events", "Unfinished events."),
    ("weir_backlog_seconds", "The age of the oldest unfinished event."),
    ("weir_backlog_delay_seconds", "That age without events that wait for a partner, and 0 during a pause."),
    ("weir_backlog_scalable_events", "Unfinished events that more replicas can help with."),
    ("weir_backlog_scalable_seconds", "How long those take at the present rate."),
    ("weir_backlog_retention_ratio", "The share of the broker's retention that the oldest has used."),
];

/// Makes the series when they are scraped, so that they take no memory in between and end with the Lease.
struct Gauges {
    backlogs: Backlogs,
    descriptions: Vec<Desc>,
}

fn new_gauges() -> Vec<GaugeVec> {
    GAUGES
        .iter()
        .flat_map(|(name, help)| GaugeVec::new(Opts::new(*name, *help), &["namespace", "kind", "name"]))
        .collect()
}

pub(super) fn register(backlogs: &Backlogs) {
    let descriptions = new_gauges().iter().flat_map(Collector::desc).cloned().collect();
    if let Err(error) = prometheus::register(Box::new(Gauges { backlogs: backlogs.clone(), descriptions })) {
        tracing::error!(%error, "cannot register the backlog's metrics");
    }
}

impl Collector for Gauges {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (gauges, now) = (new_gauges(), Instant::now());
        for (subject, entry) in self.backlogs.0.entries.lock().iter().filter(|_| self.backlogs.leads()) {
            for (gauge, value) in gauges.iter().zip(values(entry, now)) {
                if let Some(value) = value {
                    gauge.with_label_values(&[&subject.namespace, &subject.kind, &subject.name]).set(value);
                }
            }
        }
        gauges.into_iter().flat_map(|gauge| gauge.collect()).collect()
    }
}

fn values(entry: &Entry, now: Instant) -> [Option<f64>; GAUGES.len()] {
    let Some(backlog) = entry.known(now) else { return [Some(0.0), None, None, None, None, None, None] };
    let (estimate, zero) = (entry.estimator.estimate(backlog, entry.workers), (backlog.events == 0).then_some(0.0));
    let seconds = |time| age(time).as_secs() as f64;
    [
        Some(1.0),
        Some(backlog.events as f64),
        zero.or(backlog.oldest.into_iter().chain(backlog.oldest_unmatched).min().map(seconds)),
        zero.or(entry.workers.is_paused.then_some(0.0))
            .or(backlog.oldest.map(seconds))
            .or(backlog.oldest_unmatched.map(|_| 0.0)),
        Some(estimate.scalable as f64),
        estimate.scalable_seconds().map(f64::round),
        zero.or(backlog.retention_ratio.map(|ratio| ratio.clamp(0.0, 1.0))),
    ]
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let object = format!("{SIGNAL_PATH}/{{namespace}}/{{kind}}/{{name}}");
    let by_default = async |Path((namespace, kind, name))| {
        respond(signal(&Subject { namespace, kind, name }, DEFAULT_TARGET_SECONDS))
    };
    // It is in the path, as KEDA drops a query when it asks each endpoint of a Service.
    let with_target =
        async |Path((namespace, kind, name, seconds))| respond(signal(&Subject { namespace, kind, name }, seconds));
    Router::new()
        .route(SIGNAL_PATH, get(async || respond(total())))
        .route(&object, get(by_default))
        .route(&format!("{object}/{{seconds}}"), get(with_target))
}

/// KEDA leaves the replicas as they are on an error, so what is unknown is never served as zero.
fn respond(signal: Result<Value, &'static str>) -> Response {
    match signal {
        Ok(signal) => Json(signal).into_response(),
        // A client that asks through the Service then reaches another replica next, and stays with the leader.
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, [(CONNECTION, "close")], format!("{cause}\n")).into_response(),
    }
}

fn on_leader() -> Result<&'static Backlogs, &'static str> {
    SERVED.get().filter(|backlogs| backlogs.leads()).ok_or("NotLeader")
}

fn signal(subject: &Subject, target_seconds: u32) -> Result<Value, &'static str> {
    let (mut entries, now) = (on_leader()?.0.entries.lock(), Instant::now());
    let entry = entries.get_mut(subject).ok_or("NoSuchBacklog")?;
    entry.signal_read = Some(now);
    let backlog = entry.known(now).ok_or(entry.problem.as_ref().map_or("NotMeasured", |problem| problem.reason))?;
    let estimate = entry.estimator.estimate(backlog, entry.workers);
    Ok(json!({
        "events": backlog.events,
        "scalableEvents": estimate.signal_events(),
        "replicas": estimate.signal_replicas(target_seconds),
    }))
}

/// The signal for a controller that does the work itself: the sum over the objects that several replicas can share.
fn total() -> Result<Value, &'static str> {
    let (entries, now) = (on_leader()?.0.entries.lock(), Instant::now());
    let known = Vec::from_iter(entries.values().filter_map(|entry| Some((entry, entry.known(now)?))));
    if known.is_empty() && !entries.is_empty() {
        return Err("NotMeasured");
    }
    let shared = known.iter().filter(|(_, backlog)| backlog.max_replicas != Some(1));
    let scalable = shared.map(|(entry, backlog)| entry.estimator.estimate(backlog, entry.workers).scalable);
    Ok(json!({"scalableEvents": scalable.fold(0, u64::saturating_add)}))
}
