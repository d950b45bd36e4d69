//! What it costs a controller, ours or a peer, to bring many new objects to their state.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{CONCURRENCY, Report, mib};
use crate::{Chart, Cluster, Json, Namespace, Pod, Release, Usage, Workloads, metric};

/// A namespace in which nobody has written for so long has settled.
const QUIET: Duration = Duration::from_secs(4);
const LOG_LINES: usize = 30;
/// How long a controller is watched for writes, before its restart and after it.
const IDLE: Duration = Duration::from_secs(20);
/// Leaves room for many times the usual number of objects.
const DEADLINE: Duration = Duration::from_secs(1800);

/// Its processes count together.
pub(super) struct Controller {
    pub(super) pods: Vec<Pod>,
    /// Its names in the audit log.
    pub(super) users: Vec<String>,
}

pub(super) struct Cost {
    pub(super) seconds: f64,
    pub(super) cpu_seconds: f64,
    pub(super) idle_mib: f64,
    pub(super) peak_mib: f64,
    pub(super) writes: usize,
}

impl Controller {
    pub(super) async fn of(release: &Release) -> Self {
        Self { pods: release.pods().await, users: vec![release.user().await] }
    }

    /// `work` tells its time. The other figures also count what follows, until the namespace has settled.
    pub(super) async fn cost(&self, ns: &Namespace, work: impl Future<Output = Duration>) -> Cost {
        settle(ns).await;
        let (idle, audit) = (self.usage(), ns.cluster().audit());
        let mut unfinished = LastWords(&self.pods);
        let seconds = work.await.as_secs_f64();
        settle(ns).await;
        unfinished.0 = &[];
        let busy = self.usage();
        Cost {
            seconds,
            cpu_seconds: (busy.cpu - idle.cpu).as_secs_f64(),
            idle_mib: mib(idle.rss_bytes),
            peak_mib: mib(busy.peak_rss_bytes),
            writes: self.users.iter().map(|user| audit.writes_in(user, ns.name()).len()).sum(),
        }
    }

    fn usage(&self) -> Usage {
        let sum = |all: Usage, one: Usage| Usage {
            cpu: all.cpu + one.cpu,
            rss_bytes: all.rss_bytes + one.rss_bytes,
            peak_rss_bytes: all.peak_rss_bytes + one.peak_rss_bytes,
            anonymous_bytes: all.anonymous_bytes + one.anonymous_bytes,
            proportional_bytes: all.proportional_bytes + one.proportional_bytes,
        };
        self.pods.iter().map(Pod::usage).reduce(sum).expect("it has a pod")
    }
}

impl Cost {
    /// Reports a peer's time, CPU and memory beside ours.
    pub(super) fn report_as(&self, peer: &str, report: &mut Report) {
        report.beside("time", peer, self.seconds);
        report.beside("CPU", peer, self.cpu_seconds);
        report.beside("memory, idle", peer, self.idle_mib);
        report.beside("memory, peak", peer, self.peak_mib);
    }
}

/// A cluster of its own, for a peer or the plain client.
pub(super) async fn second_cluster() -> Cluster {
    Cluster::try_start(Workloads::SystemOnly).await.expect("a second cluster starts")
}

/// Installs a chart's CRDs, without its controller or webhook.
pub(super) async fn install_crds(ns: &Namespace, chart: &str) {
    let objects = Chart::named(chart).template(chart, ns.name(), json!({})).await;
    for crd in objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
        ns.apply_json(crd).await;
    }
}

pub(super) async fn create(ns: &Namespace, object: &Value) -> Value {
    ns.create_as("bench", object).await
}

pub(super) async fn set_status(ns: &Namespace, object: &Value, status: Value) {
    ns.patch_status(object["kind"].text(), object.name(), status).await;
}

/// Runs `make` for `count` objects of `kind`, by number, and measures until they have `converged`.
pub(super) async fn timed(
    ns: &Namespace,
    kind: &str,
    count: usize,
    make: impl AsyncFn(usize),
    converged: impl Future,
) -> Duration {
    // The first use of a kind looks up its URL, which must not count.
    ns.list(kind, "").await;
    let started = Instant::now();
    let made = stream::iter(0..count).for_each_concurrent(CONCURRENCY, |number| make(number));
    timeout(DEADLINE, async { tokio::join!(made, converged) }).await.expect("all objects converge");
    started.elapsed()
}

/// Counts the writes of a controller that idles, restarts and idles again. The new one must make so many `passes`.
pub(super) async fn needless_writes(release: &Release, passes: usize) -> usize {
    let (user, audit) = (release.user().await, release.namespace().cluster().audit());
    sleep(IDLE).await;
    release.restart().await;
    sleep(IDLE).await;
    let page = release.pods().await[0].metrics().await;
    assert!(metric(&page, "weir_reconciles_total", &[]) >= Some(passes as f64), "the new leader did not run");
    audit.writes(&user).iter().filter(|write| write.resource != "leases").count()
}

/// Shows the end of these pods' logs, for a run that is given up.
struct LastWords<'a>(&'a [Pod]);

impl Drop for LastWords<'_> {
    fn drop(&mut self) {
        for pod in self.0 {
            let logs = pod.logs();
            let lines = Vec::from_iter(logs.lines());
            eprintln!("--- pod {}\n{}", pod.name(), lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"));
        }
    }
}

async fn settle(ns: &Namespace) {
    let quiet = async || {
        let audit = ns.cluster().audit();
        sleep(QUIET).await;
        let write = audit.requests().into_iter().find(|request| request.is_write() && request.namespace == ns.name());
        write.map_or(Ok(()), |write| Err(format!("{write:?}")))
    };
    ns.eventually("the writes to end", quiet).await;
}
