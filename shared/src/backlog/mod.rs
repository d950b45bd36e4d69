//! Each object's unfinished events, as metrics and as the signal for autoscaling. `docs/autoscaling.md` is the manual.
//!
//! A reconciler tells [`Backlogs`] how to ask the broker about an object. The leader then asks periodically, outside
//! any pass, so a backlog that changes causes no reconcile and no write.

mod estimate;
mod export;
mod poller;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

pub(crate) use self::export::routes;
use self::{estimate::Estimator, export::SIGNAL_PATH};
use crate::{Failure, Key, Kind, Object, Pass, Process, cache::Store, client::LeaseWatch, queue::Notifier};

/// How many of a namespace's objects are measured at a time. So one tenant's dead broker delays no other tenant.
const PROBES_PER_NAMESPACE: usize = 2;

/// The backlogs of this process, for its HTTP server.
static SERVED: OnceLock<Backlogs> = OnceLock::new();

/// What a broker says of one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backlog {
    /// The unfinished events.
    pub events: u64,
    /// The time of the oldest, if there is one and the broker tells it. It leaves out `oldest_unmatched`.
    pub oldest: Option<Timestamp>,
    /// The time of the oldest that may only wait for its partner in a join.
    pub oldest_unmatched: Option<Timestamp>,
    /// The share of the broker's retention that the oldest has used, if there is a limit.
    pub retention_ratio: Option<f64>,
    /// The partitions, durables or topics, always in the same order.
    pub parts: Vec<Part>,
    /// Whether there is work for a replica, now or soon. It may be none of the events, such as a timer.
    pub needs_replica: bool,
    /// How many replicas can work at once, if that is limited.
    pub max_replicas: Option<u32>,
    /// What only the probe reads, to compare its next measurement with this one.
    pub counters: Vec<u64>,
}

/// A part of a [`Backlog`] that can be stuck while the others flow.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Part {
    /// A counter that rises by one for each finished event. It may start anywhere.
    pub finished: i64,
    /// The unfinished events, without those that are known to be stuck.
    pub scalable: u64,
}

impl Backlog {
    /// Whether the oldest event is still that of `previous`, so that its time need not be looked up again.
    pub fn has_oldest_of(&self, previous: &Self) -> bool {
        let same = |(now, before): (&Part, &Part)| now.finished == before.finished;
        previous.events > 0
            && self.parts.len() == previous.parts.len()
            && self.parts.iter().zip(&previous.parts).all(same)
    }
}

/// What a reconciler knows of the replicas that work on an object's backlog.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Workers {
    /// The replicas that run.
    pub replicas: u32,
    /// Whether the user has paused the object.
    pub is_paused: bool,
    /// Whether the sink fails for everything.
    pub is_blocked: bool,
    /// Whether a request waits for a replica, such as a redrive.
    pub has_request: bool,
}

/// The name of an object in metrics and in the signal's address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject {
    namespace: String,
    kind: String,
    name: String,
}

impl Subject {
    /// The subject for the object `key` of `kind`.
    pub fn new(kind: &Kind, key: &Key) -> Self {
        Self { namespace: key.namespace.clone(), kind: kind.name.to_string(), name: key.name.clone() }
    }

    /// Where its signal is, below the controller's address.
    pub(crate) fn path(&self) -> String {
        format!("{SIGNAL_PATH}/{}/{}/{}", self.namespace, self.kind, self.name)
    }
}

/// Asks a broker. It gets its own last result, if that was a success.
type Probe = Arc<dyn Fn(Option<Backlog>) -> BoxFuture<'static, Result<Backlog, Failure>> + Send + Sync>;

/// The backlogs of a controller's objects.
#[derive(Clone)]
pub struct Backlogs(Arc<Inner>);

struct Inner {
    /// `None` in a preview, which asks no broker.
    lease: Option<LeaseWatch>,
    entries: Mutex<BTreeMap<Subject, Entry>>,
    problems: Notifier<Subject>,
}

struct Entry {
    /// The reconciled object. The entry ends with it.
    owner: (Store, Key, String),
    /// `None` until a pass has found out how to ask the broker.
    probe: Option<Probe>,
    workers: Workers,
    /// Shared by the entries of a namespace.
    slots: Arc<Semaphore>,
    is_measuring: bool,
    /// When the last measurement ended, or else when the entry was made.
    polled: Instant,
    /// Whether to measure without waiting for the period.
    is_urgent: bool,
    /// When an autoscaler last read the signal.
    signal_read: Option<Instant>,
    /// The last measurement, if it succeeded, and until when it counts.
    latest: Option<(Backlog, Instant)>,
    estimator: Estimator,
    failures: u32,
    /// The first cause, once measuring has failed several times in a row.
    problem: Option<Failure>,
}

impl Backlogs {
    /// Starts to measure and to serve. Call it once in a process.
    pub fn start(process: &Process) -> Self {
        let lease = process.cluster().preview().is_none().then(|| process.lease());
        let backlogs = Self(Arc::new(Inner { lease, entries: Mutex::default(), problems: Notifier::default() }));
        if backlogs.is_live() && SERVED.set(backlogs.clone()).is_ok() {
            export::register(&backlogs);
            process.spawn_until_shutdown(poller::run(backlogs.clone()));
        }
        backlogs
    }

    /// Whether brokers are asked, which they are not in a preview.
    pub fn is_live(&self) -> bool {
        self.0.lease.is_some()
    }

    /// Measures `subject` with `probe` from now on, for as long as `owner` is in `store`.
    ///
    /// A failure's reason is logged and served. Its message goes only to [`Self::problem`].
    pub fn watch<F: Future<Output = Result<Backlog, Failure>> + Send + 'static>(
        &self,
        subject: Subject,
        (store, owner): (&Store, &Object),
        workers: Workers,
        probe: impl Fn(Option<Backlog>) -> F + Send + Sync + 'static,
    ) {
        self.set(subject, (store, owner), workers, Some(Arc::new(move |previous| probe(previous).boxed())));
    }

    /// Reports the backlog of `subject` as unknown, unless it is watched. So an object whose passes end before
    /// [`Self::watch`] has a series.
    pub fn register(&self, subject: Subject, owner: (&Store, &Object)) {
        self.set(subject, owner, Workers::default(), None);
    }

    fn set(&self, subject: Subject, (store, owner): (&Store, &Object), workers: Workers, probe: Option<Probe>) {
        if !self.is_live() {
            return;
        }
        let mut entries = self.0.entries.lock();
        if let Some(entry) = entries.get_mut(&subject).filter(|entry| entry.owner.2 == owner.uid) {
            if probe.is_some() {
                entry.is_urgent |= entry.workers != workers || entry.probe.is_none();
                (entry.probe, entry.workers) = (probe, workers);
            }
            return;
        }
        let neighbours = [entries.range(..&subject).next_back(), entries.range(&subject..).next()];
        let slots = neighbours.into_iter().flatten().find(|(other, _)| other.namespace == subject.namespace);
        let slots = slots.map_or_else(|| Arc::new(Semaphore::new(PROBES_PER_NAMESPACE)), |(_, it)| it.slots.clone());
        let entry = Entry {
            owner: (store.clone(), owner.key.clone(), owner.uid.clone()),
            probe,
            workers,
            slots,
            is_measuring: false,
            polled: Instant::now(),
            is_urgent: true,
            signal_read: None,
            latest: None,
            estimator: Estimator::default(),
            failures: 0,
            problem: None,
        };
        entries.insert(subject, entry);
    }

    /// Stops measuring an object that no longer has a backlog.
    pub fn forget(&self, subject: &Subject) {
        self.0.entries.lock().remove(subject);
    }

    /// Why `subject` cannot be measured, if that has lasted. `pass` reruns when this changes.
    pub fn problem(&self, pass: &Pass, subject: &Subject) -> Option<Failure> {
        self.0.problems.subscribe(pass, subject.clone());
        self.0.entries.lock().get(subject)?.problem.clone()
    }

    fn leads(&self) -> bool {
        self.0.lease.as_ref().is_some_and(LeaseWatch::is_held)
    }
}

impl Entry {
    /// The last measurement, unless it failed or is too old.
    fn known(&self, now: Instant) -> Option<&Backlog> {
        self.latest.as_ref().filter(|(_, until)| now < *until).map(|(backlog, _)| backlog)
    }
}

/// The time since `time`, or zero if a clock is ahead.
pub fn age(time: Timestamp) -> Duration {
    Timestamp::now().duration_since(time).try_into().unwrap_or_default()
}
