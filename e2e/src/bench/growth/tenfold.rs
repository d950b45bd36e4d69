//! The usual number of objects and ten times as many, each at once on a new cluster, with edits amid the backlog.
//!
//! The controller manager is stopped, because its ReplicaSets, Pods and endpoints would cost more than all the rest.

use std::time::{Duration, Instant};

use futures::future::join_all;
use kube::api::GroupVersionKind;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{create, create_all};
use crate::{
    Cluster, Json, Namespace, Pod, Signal, Usage, Workloads,
    bench::{Args, Report, containersource::namespace_with_sink, mib, watch::all_hold},
    controllers::{Broker, Descriptor, Growth, Kind, Variables},
    merged, metric,
};

/// Ten times the cost, and a fifth for noise.
const MOST_GROWTH: f64 = 12.0;
const EDIT_MILLISECONDS: f64 = 3000.0;
const DEADLINE: Duration = Duration::from_secs(900);
const HELD_BACK: Duration = Duration::from_secs(11);
/// Converges before the burst, so that what is loaded on first use counts as idle.
const FIRST: &str = "first";

struct Site {
    subject: Growth,
    count: usize,
    system: Namespace,
    ns: Namespace,
    controller: Pod,
}

/// What a burst of creations took.
struct Burst {
    /// Seconds, seconds of the controller's CPU, and its peak MiB above idle.
    costs: [f64; 3],
    peak_rss_bytes: u64,
    edits: Vec<Duration>,
    /// From the edits until all objects had converged.
    backlog: Duration,
    /// The controller's metrics at the end.
    page: String,
}

pub(in crate::bench) async fn run(descriptor: &Descriptor, cluster: &Cluster, report: &mut Report, args: &Args) {
    let (usual, plural) = (args.size(descriptor.growth().usual), descriptor.growth().plural);
    let site = Site::start(descriptor, cluster, 10 * usual).await;
    let small = {
        let cluster = Cluster::try_start(Workloads::SystemOnly).await.expect("a second cluster starts");
        Site::start(descriptor, &cluster, usual).await.burst(&[]).await
    };
    let large = site.burst(&[FIRST, &name(site.count - 1)]).await;

    let sizes = [(usual, &small), (site.count, &large)];
    for (at, (cost, unit)) in [("time", "s"), ("CPU", "s"), ("memory above idle", "MiB")].into_iter().enumerate() {
        for (count, burst) in sizes {
            report.figure(&format!("{cost}, {count} {plural}"), burst.costs[at], unit);
        }
        report.at_most(&format!("{cost}, growth"), large.costs[at] / small.costs[at], "times", MOST_GROWTH);
    }
    for (work, counter) in [("passes", "weir_reconciles_total"), ("API requests", "weir_api_requests_total")] {
        for (count, burst) in sizes {
            let each = metric(&burst.page, counter, &[]).unwrap_or_default() / count as f64;
            report.figure(&format!("{work} for each of {count} {plural}"), each, "");
        }
    }
    report.figure("memory, peak", mib(large.peak_rss_bytes), "MiB");
    report.figure("memory, peak with a scrape", mib(site.controller.usage().peak_rss_bytes), "MiB");
    for (state, edit) in ["converged", "queued"].into_iter().zip(large.edits.iter().copied()) {
        report.at_most(&format!("edit of a {state} object in the burst"), millis(edit), "ms", EDIT_MILLISECONDS);
    }
    report.figure("backlog at those edits", large.backlog.as_secs_f64(), "s");

    let (edit, waiting) = site.edit_after_restart().await;
    report.at_most("edit after a restart", millis(edit), "ms", EDIT_MILLISECONDS);
    report.figure("objects still queued when it was served", waiting, "");
}

impl Site {
    async fn start(descriptor: &Descriptor, cluster: &Cluster, count: usize) -> Self {
        let ns = namespace_with_sink(cluster).await;
        let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await.within(DEADLINE / 3);
        let (subject, controller) = (descriptor.growth(), install(descriptor, &system, count + 1).await);
        cluster.stop_controller_manager().await;
        create(&ns, &(subject.object)(FIRST)).await;
        ns.wait_for(&subject.resource(), FIRST, subject.converged).await;
        Self { subject, count, system, ns, controller }
    }

    /// Edits the `edited` objects when the last is created.
    async fn burst(&self, edited: &[&str]) -> Burst {
        let Self { subject, count, ns, .. } = self;
        let idle = self.usage_at_rest().await;
        // The first object shows in the watch too, when it is edited.
        let shown = count + usize::from(edited.contains(&FIRST));
        let converged = all_hold(ns, kind(subject.kind), shown, subject.converged).await;
        let started = Instant::now();
        let load = async {
            create_all(ns, (0..*count).map(|number| (subject.object)(&name(number)))).await;
            let edits = join_all(edited.iter().map(|name| self.prepare_edit(name))).await;
            (Instant::now(), join_all(edits).await)
        };
        let converged = async {
            converged.await;
            Instant::now()
        };
        let both = timeout(DEADLINE, async { tokio::join!(load, converged) }).await;
        let ((created, edits), ended) = both.expect("all objects converge, and the edits are served");

        // What follows the measured moment counts too, such as Events, and the statuses that were held back.
        sleep(HELD_BACK).await;
        let busy = self.usage_at_rest().await;
        let memory = mib(busy.peak_rss_bytes - idle.rss_bytes);
        Burst {
            costs: [(ended - started).as_secs_f64(), (busy.cpu - idle.cpu).as_secs_f64(), memory],
            peak_rss_bytes: busy.peak_rss_bytes,
            edits,
            backlog: ended.saturating_duration_since(created),
            page: self.controller.get("metrics", "/metrics").await,
        }
    }

    /// Edits an object near the end of the queue as soon as the new process is ready. Also tells the queues' depth.
    async fn edit_after_restart(&self) -> (Duration, f64) {
        let (name, controller) = (name(self.count - 2), &self.controller);
        let edit = self.prepare_edit(&name).await;
        controller.signal(Signal::TERM);
        let restarted = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(0);
        self.system.wait_for("pod", controller.name(), restarted).await;
        let ready = async {
            // `eventually` slows down, and the queue would be half served by the time that it noticed.
            while !controller.try_get("metrics", "/readyz").await.is_ok_and(|it| it.status().is_success()) {
                sleep(Duration::from_millis(10)).await;
            }
            edit.await
        };
        let time = timeout(DEADLINE, ready).await.expect("the controller comes back, and serves the edit");
        (time, metric(&controller.get("metrics", "/metrics").await, "weir_queue_depth", &[]).unwrap_or_default())
    }

    /// Opens a watch, and returns the edit, which gives the time from its being stored to its being served.
    async fn prepare_edit(&self, name: &str) -> impl Future<Output = Duration> {
        let (Self { subject, ns, .. }, word) = (self, format!("edited-{name}"));
        let (patch, (shown_by, is_served)) = ((subject.edit)(&word), subject.served);
        let shows = move |object: &Value| is_served(object) && mentions(&object["spec"], &word);
        let served = all_hold(ns, kind(shown_by), 1, shows).await;
        async move {
            ns.patch(&subject.resource(), name, patch).await;
            let stored = Instant::now();
            served.await;
            stored.elapsed()
        }
    }

    async fn usage_at_rest(&self) -> Usage {
        let at_rest = async || {
            let before = self.controller.usage();
            sleep(Duration::from_secs(2)).await;
            let after = self.controller.usage();
            if after.cpu - before.cpu <= Duration::from_millis(20) { Ok(after) } else { Err("it is busy") }
        };
        self.system.eventually("the controller to come to rest", at_rest).await
    }
}

/// Installs the controller for `count` objects, and returns its pod. No dispatcher runs, so none needs Kafka.
async fn install(descriptor: &Descriptor, system: &Namespace, count: usize) -> Pod {
    let mut variables = Variables::default();
    if descriptor.brokers.contains(&Broker::Nats) {
        variables.nats = system.nats("nats", "").await.url();
    }
    let mut values = merged(descriptor.values(&variables), (descriptor.growth().values)(count));
    // All the objects are in one namespace.
    values["namespaceCacheMiB"] = json!(256);
    let dispatchers = values["scheduler"]["minDispatchers"].as_u64().unwrap_or_default() as usize;
    let release = system.cluster().shared_release(descriptor.chart, values).await;
    let placed = async || {
        let pool = system.list("pods", "weir.dev/pool").await;
        pool.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count() == dispatchers
    };
    system.wait_until("the dispatchers' nodes", placed).await;
    release.pods().await.remove(0)
}

/// Padded, so that a list has the objects in the order of their creation.
fn name(number: usize) -> String {
    format!("object-{number:06}")
}

fn kind([group, version, kind]: Kind) -> GroupVersionKind {
    GroupVersionKind::gvk(group, version, kind)
}

fn mentions(value: &Value, word: &str) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(|field| mentions(field, word)),
        Value::Array(items) => items.iter().any(|item| mentions(item, word)),
        text => text.text().contains(word),
    }
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
