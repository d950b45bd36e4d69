//! Keeps this controller and a running Knative Eventing from serving the same objects.
//!
//! Knative cannot disable these two kinds, but each of their reconcilers runs only while it holds a Lease. So we either
//! hold those Leases ourselves, or write nothing while Knative does. All replicas use one holder identity and none
//! releases the Leases, so Knative resumes when they expire, not whenever one of our pods is replaced.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use shared::{ApiError, Cluster, Key, Kind, Process};
use tokio::time::Instant;

const RECONCILERS: [&str; 2] =
    ["controller.knative.dev.eventing.pkg.reconciler.containersource.reconciler", "eventing-webhook.sinkbindings"];
/// Always checked too: an admin who is unaware of a running Knative has not configured its namespace either.
const DEFAULT_NAMESPACE: &str = "knative-eventing";

const HOLDER: &str = "weir.dev/containersource-controller";
/// The holder identity for one lease duration after a takeover, during which Knative may not have noticed it.
const TAKEOVER_HOLDER: &str = "weir.dev/containersource-controller-arriving";

const DEFAULT_DURATION: Duration = Duration::from_secs(60);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// An upper bound on the clock skew within a cluster.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(300);
const READINESS: &str = "Knative Eventing still serves these kinds, or its Leases cannot be read: see the log";
const REMEDY: &str = "stop it, or set the chart's value knativeLeases.hold";

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct LeaseFlags {
    /// Take ContainerSource and SinkBinding over from a running Knative Eventing, by holding their Leases
    #[arg(long, env = "WEIR_HOLD_KNATIVE_LEASES")]
    hold_knative_leases: bool,
    /// The value of `buckets` in Knative's ConfigMap config-leader-election
    #[arg(long, env = "WEIR_KNATIVE_BUCKETS", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=10))]
    knative_buckets: u8,
}

/// Whether one Lease allows this controller to write.
#[derive(Clone, Debug, PartialEq)]
enum LeaseState {
    /// Knative does not use it.
    Unused,
    /// We hold it, and may write until this deadline.
    HeldUntil(Instant),
    /// We may not write, for this reason.
    Blocked(String),
}

struct Lease {
    key: Key,
    state: LeaseState,
    duration: Duration,
    /// The version last observed, and when it was first seen. Expiry and takeover are timed from then.
    observed: Option<(String, Instant)>,
}

/// Polls Knative's Leases, renews them if `hold` is set, and blocks writes while Knative may be active.
struct LeaseMonitor {
    process: Process,
    hold: bool,
    leases: Vec<Lease>,
    /// Why writes are blocked, as last logged.
    logged_cause: Option<String>,
}

/// Blocks writes until the Leases allow them, and keeps polling in the background.
pub(crate) async fn start(process: &Process, flags: LeaseFlags, namespace: &str) {
    let buckets = flags.knative_buckets;
    let mut leases = Vec::new();
    for namespace in BTreeSet::from([namespace, DEFAULT_NAMESPACE]) {
        for (reconciler, bucket) in RECONCILERS.iter().flat_map(|it| (0..buckets).map(move |bucket| (it, bucket))) {
            let key = Key::new(namespace, format!("{reconciler}.{bucket:02}-of-{buckets:02}"));
            let state = LeaseState::Blocked(format!("Lease {key} has not been read"));
            leases.push(Lease { key, state, duration: DEFAULT_DURATION, observed: None });
        }
    }
    if let Some(preview) = process.cluster().preview() {
        for Lease { key, .. } in leases.iter().filter(|_| !flags.hold_knative_leases) {
            if let Ok(Some(live)) = process.cluster().get(&Kind::LEASE, key).await
                && live.parse("spec").is_ok_and(|spec| is_held_by_knative(&spec))
            {
                preview.note(&live, format!("nothing is written while Knative Eventing holds it: {REMEDY}"));
            }
        }
        return;
    }
    process.set_ready(READINESS, false);
    let mut monitor =
        LeaseMonitor { process: process.clone(), hold: flags.hold_knative_leases, leases, logged_cause: None };
    let mut interval = monitor.poll().await;
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(interval).await;
            interval = monitor.poll().await;
        }
    });
}

impl LeaseMonitor {
    /// Refreshes the Leases and applies the result. Returns the delay until the next poll.
    async fn poll(&mut self) -> Duration {
        let cluster = self.process.cluster().unguarded();
        let mut interval = MAX_POLL_INTERVAL;
        for lease in &mut self.leases {
            match lease.refresh(&cluster, self.hold).await {
                Ok(state) => lease.state = state,
                Err(error) => {
                    if matches!(lease.state, LeaseState::Blocked(_)) && !error.is_conflict() {
                        lease.state = LeaseState::Blocked(format!("cannot use Lease {}: {error}", lease.key));
                    }
                    interval = RETRY_INTERVAL;
                }
            }
            interval = interval.min(lease.duration / 6).max(RETRY_INTERVAL);
        }
        self.limit_writes();
        interval
    }

    /// Sets the write deadline from the Leases' states, and logs why writes are blocked.
    fn limit_writes(&mut self) {
        let now = Instant::now();
        self.process.limit_writes(self.leases.iter().filter_map(|lease| lease.write_deadline(now)).min());
        let cause = self.leases.iter().find_map(|lease| lease.blocked_reason(now));
        match &cause {
            Some(_) if cause == self.logged_cause => {}
            Some(cause) => tracing::warn!("writing nothing: {cause}"),
            None => {
                // The process stays ready from now on, because its webhook is needed whichever controller writes.
                self.process.set_ready(READINESS, true);
                if self.logged_cause.is_some() {
                    tracing::info!("Knative Eventing no longer serves these kinds");
                }
            }
        }
        self.logged_cause = cause;
    }
}

impl Lease {
    /// When this Lease stops allowing writes, if ever.
    fn write_deadline(&self, now: Instant) -> Option<Instant> {
        match self.state {
            LeaseState::Unused => None,
            LeaseState::HeldUntil(until) => Some(until),
            LeaseState::Blocked(_) => Some(now),
        }
    }

    /// Why this Lease blocks writes, if it does.
    fn blocked_reason(&self, now: Instant) -> Option<String> {
        match &self.state {
            LeaseState::Unused => None,
            LeaseState::HeldUntil(until) => {
                (*until <= now).then(|| format!("Lease {} was not renewed in time", self.key))
            }
            LeaseState::Blocked(why) => Some(why.clone()),
        }
    }

    async fn refresh(&mut self, cluster: &Cluster, hold: bool) -> Result<LeaseState, ApiError> {
        let started = Instant::now();
        let Some(live) = cluster.get(&Kind::LEASE, &self.key).await? else { return Ok(LeaseState::Unused) };
        let mut spec: LeaseSpec = live.parse("spec").unwrap_or_default();
        let holder = spec.holder_identity.clone().unwrap_or_default();
        self.duration = duration(&spec);
        // During a takeover, our own renewals do not restart the timer. Otherwise any renewal restarts the wait for
        // expiry.
        let version = if holder == TAKEOVER_HOLDER {
            json!(spec.acquire_time).to_string()
        } else {
            live.resource_version.clone()
        };
        self.observed.take_if(|(observed, _)| *observed != version);
        let has_elapsed = self.observed.get_or_insert_with(|| (version, Instant::now())).1.elapsed() >= self.duration;
        let knative_may_write = (holder == TAKEOVER_HOLDER || is_held_by_knative(&spec)) && !has_elapsed;
        if !hold {
            let held = format!("Knative Eventing holds Lease {}: {REMEDY}", self.key);
            return Ok(if knative_may_write { LeaseState::Blocked(held) } else { LeaseState::Unused });
        }

        let now = Some(MicroTime(Timestamp::now()));
        if holder != HOLDER && holder != TAKEOVER_HOLDER {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add(1));
        }
        spec.holder_identity = Some(if knative_may_write { TAKEOVER_HOLDER } else { HOLDER }.to_owned());
        spec.renew_time = now;
        spec.lease_duration_seconds = self.duration.as_secs().try_into().ok();
        cluster.set(&Kind::LEASE, &live, &[("/spec", json!(spec))]).await?;
        if !knative_may_write {
            return Ok(LeaseState::HeldUntil(started + self.duration * 2 / 3));
        }
        if holder != TAKEOVER_HOLDER {
            self.observed = Some((json!(spec.acquire_time).to_string(), Instant::now()));
        }
        Ok(LeaseState::Blocked(format!(
            "Knative Eventing needs {:?} to notice that we hold Lease {}",
            self.duration, self.key
        )))
    }
}

fn duration(spec: &LeaseSpec) -> Duration {
    // A holder that releases a Lease sets its duration to one second.
    let seconds = spec.lease_duration_seconds.filter(|seconds| *seconds > 1);
    seconds.map_or(DEFAULT_DURATION, |seconds| Duration::from_secs(seconds.unsigned_abs().into()))
}

/// Whether the Lease has a holder other than us. The wall clock is used only to ignore a Lease that a killed Knative
/// left long ago, so that each start need not wait for it to expire.
fn is_held_by_knative(spec: &LeaseSpec) -> bool {
    let age = spec.renew_time.as_ref().and_then(|at| Duration::try_from(Timestamp::now().duration_since(at.0)).ok());
    spec.holder_identity.as_deref().is_some_and(|holder| !["", HOLDER, TAKEOVER_HOLDER].contains(&holder))
        && age.is_none_or(|age| age < duration(spec) + MAX_CLOCK_SKEW)
}
