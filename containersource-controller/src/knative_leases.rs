//! Keeps this controller and a running Knative Eventing from serving the same objects.
//!
//! Knative has no switch for these two kinds, but each of their reconcilers works only while it holds a Lease. So we
//! either hold those Leases in its place, or write nothing while it does. Every replica does this, under one name, and
//! none hands them back: Knative resumes when they run out, not when a pod of ours is replaced.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use shared::{ApiError, Cluster, Key, Kind, Process};
use tokio::time::Instant;

const RECONCILERS: [&str; 2] =
    ["controller.knative.dev.eventing.pkg.reconciler.containersource.reconciler", "eventing-webhook.sinkbindings"];
/// Looked in as well, because whoever overlooks Knative has not told us its namespace either.
const USUAL_NAMESPACE: &str = "knative-eventing";

const HOLDER: &str = "weir.dev/containersource-controller";
/// The holder for one Lease's duration after we take it, in which Knative has yet to notice.
const ARRIVING: &str = "weir.dev/containersource-controller-arriving";

const USUAL_DURATION: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
/// More than any two clocks of a cluster differ by.
const SKEW: Duration = Duration::from_secs(300);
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

/// What one Lease allows.
#[derive(Clone, Debug, PartialEq)]
enum Verdict {
    /// Knative does not use it.
    Free,
    /// It is ours for so long.
    Ours(Instant),
    Wait(String),
}

struct Lease {
    key: Key,
    verdict: Verdict,
    duration: Duration,
    /// What was last seen of it that a wait counts from, and since when.
    seen: Option<(String, Instant)>,
}

struct Keeper {
    process: Process,
    hold: bool,
    leases: Vec<Lease>,
    /// What the log last said that we wait for.
    said: Option<String>,
}

/// Forbids writes until the Leases allow them, and keeps looking.
pub(crate) async fn start(process: &Process, flags: LeaseFlags, namespace: &str) {
    let buckets = flags.knative_buckets;
    let mut leases = Vec::new();
    for namespace in BTreeSet::from([namespace, USUAL_NAMESPACE]) {
        for (reconciler, bucket) in RECONCILERS.iter().flat_map(|it| (0..buckets).map(move |bucket| (it, bucket))) {
            let key = Key::new(namespace, format!("{reconciler}.{bucket:02}-of-{buckets:02}"));
            let verdict = Verdict::Wait(format!("Lease {key} has not been read"));
            leases.push(Lease { key, verdict, duration: USUAL_DURATION, seen: None });
        }
    }
    if let Some(preview) = process.cluster().preview() {
        for Lease { key, .. } in leases.iter().filter(|_| !flags.hold_knative_leases) {
            if let Ok(Some(live)) = process.cluster().get(&Kind::LEASE, key).await
                && live.parse("spec").is_ok_and(|spec| is_knatives(&spec))
            {
                preview.note(&live, format!("nothing is written while Knative Eventing holds it: {REMEDY}"));
            }
        }
        return;
    }
    process.set_ready(READINESS, false);
    let mut keeper = Keeper { process: process.clone(), hold: flags.hold_knative_leases, leases, said: None };
    let mut pause = keeper.round().await;
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(pause).await;
            pause = keeper.round().await;
        }
    });
}

impl Keeper {
    /// Returns the time until the next.
    async fn round(&mut self) -> Duration {
        let pause = self.look().await;
        self.enforce();
        pause
    }

    /// Renews each verdict, and tells how soon to do so again.
    async fn look(&mut self) -> Duration {
        let cluster = self.process.cluster().unguarded();
        let mut pause = LONGEST_PAUSE;
        for lease in &mut self.leases {
            match lease.look(&cluster, self.hold).await {
                Ok(verdict) => lease.verdict = verdict,
                // The account of an earlier chart may not read them.
                Err(error) if error.is_forbidden() && !self.hold => lease.verdict = Verdict::Free,
                Err(error) => {
                    if matches!(lease.verdict, Verdict::Wait(_)) && !error.is_conflict() {
                        lease.verdict = Verdict::Wait(format!("cannot use Lease {}: {error}", lease.key));
                    }
                    pause = RETRY;
                }
            }
            pause = pause.min(lease.duration / 6).max(RETRY);
        }
        pause
    }

    /// Limits our writes to what the verdicts allow, and says why there are none.
    fn enforce(&mut self) {
        let now = Instant::now();
        self.process.limit_writes(self.leases.iter().filter_map(|lease| lease.limit(now)).min());
        let cause = self.leases.iter().find_map(|lease| lease.objection(now));
        match &cause {
            Some(_) if cause == self.said => {}
            Some(cause) => tracing::warn!("writing nothing: {cause}"),
            None => {
                // It stays ready from here on, because its webhook is needed whoever writes.
                self.process.set_ready(READINESS, true);
                if self.said.is_some() {
                    tracing::info!("Knative Eventing no longer serves these kinds");
                }
            }
        }
        self.said = cause;
    }
}

impl Lease {
    /// When it stops allowing writes, if ever.
    fn limit(&self, now: Instant) -> Option<Instant> {
        match self.verdict {
            Verdict::Free => None,
            Verdict::Ours(until) => Some(until),
            Verdict::Wait(_) => Some(now),
        }
    }

    /// Why it allows no writes, if it does not.
    fn objection(&self, now: Instant) -> Option<String> {
        match &self.verdict {
            Verdict::Free => None,
            Verdict::Ours(until) => (*until <= now).then(|| format!("Lease {} was not renewed in time", self.key)),
            Verdict::Wait(why) => Some(why.clone()),
        }
    }

    async fn look(&mut self, cluster: &Cluster, hold: bool) -> Result<Verdict, ApiError> {
        let started = Instant::now();
        let Some(live) = cluster.get(&Kind::LEASE, &self.key).await? else { return Ok(Verdict::Free) };
        let mut spec: LeaseSpec = live.parse("spec").unwrap_or_default();
        let holder = spec.holder_identity.clone().unwrap_or_default();
        self.duration = duration(&spec);
        // Our renewals do not restart the wait for Knative to notice. Anyone else's restart the wait for an expiry.
        let mark =
            if holder == ARRIVING { json!(spec.acquire_time).to_string() } else { live.resource_version.clone() };
        self.seen.take_if(|(seen, _)| *seen != mark);
        let is_over = self.seen.get_or_insert_with(|| (mark, Instant::now())).1.elapsed() >= self.duration;
        let knative_may_write = (holder == ARRIVING || is_knatives(&spec)) && !is_over;
        if !hold {
            let held = format!("Knative Eventing holds Lease {}: {REMEDY}", self.key);
            return Ok(if knative_may_write { Verdict::Wait(held) } else { Verdict::Free });
        }

        let now = Some(MicroTime(Timestamp::now()));
        if holder != HOLDER && holder != ARRIVING {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add(1));
        }
        spec.holder_identity = Some(if knative_may_write { ARRIVING } else { HOLDER }.to_owned());
        spec.renew_time = now;
        spec.lease_duration_seconds = self.duration.as_secs().try_into().ok();
        cluster.set(&Kind::LEASE, &live, &[("/spec", json!(spec))]).await?;
        if !knative_may_write {
            return Ok(Verdict::Ours(started + self.duration * 2 / 3));
        }
        if holder != ARRIVING {
            self.seen = Some((json!(spec.acquire_time).to_string(), Instant::now()));
        }
        Ok(Verdict::Wait(format!(
            "Knative Eventing needs {:?} to notice that we hold Lease {}",
            self.duration, self.key
        )))
    }
}

fn duration(spec: &LeaseSpec) -> Duration {
    // A holder that hands a Lease back sets it to one second.
    let seconds = spec.lease_duration_seconds.filter(|seconds| *seconds > 1);
    seconds.map_or(USUAL_DURATION, |seconds| Duration::from_secs(seconds.unsigned_abs().into()))
}

/// The wall clock only spares each start the wait for a Lease that a killed Knative left long ago.
fn is_knatives(spec: &LeaseSpec) -> bool {
    let age = spec.renew_time.as_ref().and_then(|at| Duration::try_from(Timestamp::now().duration_since(at.0)).ok());
    spec.holder_identity.as_deref().is_some_and(|holder| !["", HOLDER, ARRIVING].contains(&holder))
        && age.is_none_or(|age| age < duration(spec) + SKEW)
}
