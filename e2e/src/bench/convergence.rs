//! What it costs a controller, ours or a peer, to bring many new objects to their state.

use std::time::Duration;

use super::{Report, mib};
use crate::{Namespace, Pod, Release, Usage};

/// A namespace in which nobody has written for so long has settled.
const QUIET: Duration = Duration::from_secs(4);
const LOG_LINES: usize = 30;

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
        tokio::time::sleep(QUIET).await;
        let write = audit.requests().into_iter().find(|request| request.is_write() && request.namespace == ns.name());
        write.map_or(Ok(()), |write| Err(format!("{write:?}")))
    };
    ns.eventually("the writes to end", quiet).await;
}
