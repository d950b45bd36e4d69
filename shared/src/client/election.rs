//! Leader election on a Lease.
//!
//! Every write to the Lease carries the version that was read, and every deadline runs on this process's
//! monotonic clock, so neither a late candidate nor a wrong wall clock can make two leaders.

use std::time::Duration;

use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::leader::Leadership;
use crate::{ApiError, Cluster, Key, Kind, Object, process::metrics};

/// How often a candidate reads the Lease, and so the longest that a released one stays free.
const RETRY_PERIOD: Duration = Duration::from_millis(500);
/// The timeout for releasing the Lease. It fits in the grace period that the charts leave a pod after its drain.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Election {
    cluster: Cluster,
    key: Key,
    identity: String,
    duration: Duration,
    leadership: Leadership,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(Object, Instant)>,
}

impl Election {
    pub(crate) fn new(
        cluster: &Cluster,
        key: Key,
        identity: String,
        duration: Duration,
        leadership: Leadership,
    ) -> Self {
        Self { cluster: cluster.unguarded(), key, identity, duration, leadership, seen: None }
    }

    /// Campaigns and renews until `shutdown`, and hands the Lease back once the leader's own work has ended, or at the
    /// latest once the process has `drained`. A data path may take much longer, and needs no Lease.
    pub(crate) async fn run(mut self, shutdown: CancellationToken, drained: CancellationToken) {
        let guards = self.leadership.term.clone();
        let work_ended = async {
            shutdown.cancelled().await;
            guards.closed().await;
        };
        tokio::select! {
            () = self.campaign() => {}
            _ = drained.run_until_cancelled(work_ended) => {}
        }
        self.leadership.term.send_replace(None);
        metrics::LEADER.set(0);
        match tokio::time::timeout(RELEASE_TIMEOUT, self.release()).await {
            Ok(Ok(())) => {}
            _ => tracing::warn!("cannot release the Lease: the next leader waits for it to expire"),
        }
    }

    async fn campaign(&mut self) {
        let (mut leading, mut failing) = (false, false);
        loop {
            // A third of the Lease, so that one lost request leaves time for another.
            let attempt = tokio::time::timeout(self.duration / 3, self.attempt()).await;
            let error = attempt.unwrap_or_else(|elapsed| Err(ApiError::no_response(elapsed))).err();
            let error = error.filter(|error| !error.is_conflict());
            if let (Some(error), false) = (&error, failing) {
                tracing::warn!(lease = %self.key, %error, "cannot reach the Lease; retrying");
            }
            failing = error.is_some();
            if leading != self.leadership.is_held() {
                leading = !leading;
                tracing::info!(lease = %self.key, "{}", if leading { "leading" } else { "no longer leading" });
            }
            metrics::LEADER.set(leading.into());
            let renews = self.leadership.has_lease() && !failing;
            tokio::time::sleep(if renews { self.duration / 5 } else { RETRY_PERIOD }).await;
        }
    }

    async fn attempt(&mut self) -> Result<(), ApiError> {
        let started = Instant::now();
        let live = self.cluster.get(&Kind::LEASE, &self.key).await?;
        if let Some(live) = &live
            && self.seen.as_ref().is_none_or(|(seen, _)| seen.resource_version != live.resource_version)
        {
            self.seen = Some((live.clone(), Instant::now()));
        }
        // A Lease that was deleted still counts as last seen: its holder may not have noticed yet.
        let (current, unchanged_for) = match &self.seen {
            Some((seen, since)) => (seen.parse("spec").unwrap_or_default(), since.elapsed()),
            None => (LeaseSpec::default(), Duration::ZERO),
        };
        let Some(spec) = claim(current, unchanged_for, &self.identity, self.duration) else {
            self.leadership.term.send_replace(None);
            self.leadership.is_last_holder.send_if_modified(|is_holder| std::mem::replace(is_holder, false));
            return Ok(());
        };
        let written = match &live {
            Some(live) => self.cluster.set(&Kind::LEASE, live, &[("/spec", json!(spec))]).await?,
            None => {
                let lease = json!({"metadata": {"name": self.key.name}, "spec": spec});
                self.cluster.create(&Kind::LEASE, &self.key.namespace, &lease).await?
            }
        };
        self.seen = Some((written, Instant::now()));
        // The last third is left for writes that are under way to land before anyone else may lead.
        self.leadership.term.send_replace(Some(started + self.duration * 2 / 3));
        self.leadership.is_last_holder.send_if_modified(|is_holder| !std::mem::replace(is_holder, true));
        Ok(())
    }

    async fn release(&self) -> Result<(), ApiError> {
        while let Some(live) = self.cluster.get(&Kind::LEASE, &self.key).await?
            && live.parse::<LeaseSpec>("spec").is_ok_and(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
        {
            match self.cluster.set(&Kind::LEASE, &live, &[("/spec/holderIdentity", json!(""))]).await {
                // A renewal was still under way.
                Err(error) if error.is_conflict() => {}
                released => return released.map(drop),
            }
        }
        Ok(())
    }
}

/// The Lease to write, unless somebody else holds it.
fn claim(current: LeaseSpec, unchanged_for: Duration, identity: &str, duration: Duration) -> Option<LeaseSpec> {
    let now = Some(MicroTime(jiff::Timestamp::now()));
    let holder = current.holder_identity.as_deref().unwrap_or_default();
    let ours = holder == identity;
    let lease_duration = Duration::from_secs(current.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
    // The last renewal is seen up to one poll late, and so is the expiry. The holder stops writing well before either.
    let expired = unchanged_for >= lease_duration - (2 * RETRY_PERIOD).min(lease_duration / 6);
    (ours || holder.is_empty() || expired).then(|| LeaseSpec {
        holder_identity: Some(identity.to_owned()),
        lease_duration_seconds: duration.as_secs().try_into().ok(),
        acquire_time: if ours { current.acquire_time.clone() } else { now.clone() },
        renew_time: now,
        lease_transitions: Some(current.lease_transitions.map_or(0, |count| count.saturating_add((!ours).into()))),
        ..LeaseSpec::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_claimed_only_when_free_ours_or_about_to_expire() {
        for (holder, unchanged_for, transitions) in
            [("", 0, Some(4)), ("me", 0, Some(3)), ("other", 58, None), ("other", 59, Some(4))]
        {
            let current = LeaseSpec {
                holder_identity: Some(holder.to_owned()),
                lease_duration_seconds: Some(60),
                lease_transitions: Some(3),
                // Long expired by the wall clock, which must not matter.
                renew_time: Some(MicroTime(jiff::Timestamp::UNIX_EPOCH)),
                ..LeaseSpec::default()
            };
            let claimed = claim(current, Duration::from_secs(unchanged_for), "me", Duration::from_secs(15));
            assert_eq!(claimed.and_then(|spec| spec.lease_transitions), transitions, "{holder:?} {unchanged_for}");
        }
    }
}
