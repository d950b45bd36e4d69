//! The thread behind one Consumer. It runs one session after another, for as long as there is a plan.
//!
//! With a thread and connections of its own, no record crosses from one core to another, and a member that computes
//! or blocks delays no other.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use delivery::{MemoryBudget, Reservation};
use parking_lot::Mutex;
use shared::{Pass, Process, api::gap::Gap, queue::Notifier, tenancy::Network};
use tokio::{
    runtime::{self, Runtime},
    sync::{oneshot, watch},
};
use tracing::Instrument;

use super::{metrics::Metrics, plan::Plan, plan_watch::PlanWatch, session, tokens::Tokens};
use crate::api::State;

const RETRY_DELAY: Duration = Duration::from_secs(5);
/// About as many as a condition has room for.
const REPORTED_GAPS: usize = 8;

/// Dropping it makes the thread drain and end.
pub(super) struct Member {
    plans: watch::Sender<Option<Arc<Plan>>>,
    status: Arc<MemberStatus>,
    pub(super) tokens: Tokens,
    pub(super) http: delivery::Client,
}

/// A member's state, with the generation of the plan that it follows.
pub(super) struct MemberStatus {
    state: Mutex<(i64, State)>,
    gaps: Mutex<Vec<Gap>>,
    changed: Notifier<()>,
}

impl Member {
    pub(super) fn start(process: &Process, budget: Arc<MemoryBudget>, network: Network) -> io::Result<Self> {
        let (plans, receiver) = watch::channel(None);
        let (gaps, changed) = Default::default();
        let status = Arc::new(MemberStatus { state: Mutex::new((0, State::Stopped)), gaps, changed });
        let plan_watch = PlanWatch::new(receiver, |plan: &Plan| plan.expires, process.shutdown());
        spawn_on_thread(process, supervise(process.clone(), budget, plan_watch, status.clone()).in_current_span())?;
        Ok(Self { plans, status, tokens: Tokens::default(), http: delivery::Client::within(network) })
    }

    pub(super) fn set_plan(&self, plan: Option<Arc<Plan>>) {
        self.plans.send_replace(plan);
    }

    /// `pass` reruns when it changes.
    pub(super) fn state(&self, pass: &Pass) -> (i64, State) {
        self.status.changed.subscribe(pass, ());
        let state = self.status.state.lock().clone();
        match &*self.plans.borrow() {
            Some(plan) if state.1 == State::Stopped => (plan.generation, State::Joining),
            _ => state,
        }
    }

    pub(super) fn gaps(&self) -> Vec<Gap> {
        self.status.gaps.lock().clone()
    }
}

impl MemberStatus {
    /// Tells whether the state is news.
    pub(super) fn set(&self, generation: i64, state: &State) -> bool {
        let before = std::mem::replace(&mut *self.state.lock(), (generation, state.clone()));
        if before.0 != generation || before.1 != *state {
            self.changed.notify(&());
        }
        before.1 != *state
    }

    pub(super) fn add_gaps(&self, found: &[Gap]) {
        let mut gaps = self.gaps.lock();
        gaps.extend_from_slice(found);
        let old = gaps.len().saturating_sub(REPORTED_GAPS);
        gaps.drain(..old);
        drop(gaps);
        self.changed.notify(&());
    }
}

/// Runs `work` on a new thread, which shutdown waits for.
fn spawn_on_thread(process: &Process, work: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
    // The thread comes first, because a runtime that it could not take must not be dropped in a task.
    let (send_runtime, receive_runtime) = mpsc::channel::<Runtime>();
    let (running, ended) = oneshot::channel::<()>();
    thread::Builder::new().name("member".into()).spawn(move || {
        let Ok(runtime) = receive_runtime.recv() else { return };
        // As a task, which takes turns with those of its connections.
        _ = runtime.block_on(runtime.spawn(work));
        // A client whose brokers are away takes long to close.
        runtime.shutdown_background();
        drop(running);
    })?;
    _ = send_runtime.send(runtime::Builder::new_current_thread().enable_all().build()?);
    process.spawn(async { _ = ended.await });
    Ok(())
}

async fn supervise(
    process: Process,
    budget: Arc<MemoryBudget>,
    mut plan_watch: PlanWatch<Plan>,
    status: Arc<MemberStatus>,
) {
    // A gap ends its session, whose series must outlast it to be scraped.
    let mut metrics = None;
    while !plan_watch.is_closed() {
        let Some(plan) = plan_watch.current() else {
            metrics.take();
            status.set(0, &State::Stopped);
            plan_watch.next().await;
            continue;
        };
        metrics.replace(Metrics::new(&plan.subject));
        let reservation = Reservation::new(budget.clone());
        if let Err(cause) = session::run(&process, plan.clone(), reservation, &mut plan_watch, &status).await {
            status.set(plan.generation, &State::Failing(cause));
            let is_same = |next: Arc<Plan>| next.connection == plan.connection && next.generation == plan.generation;
            let changed = async { while plan_watch.next().await.is_some_and(is_same) {} };
            _ = tokio::time::timeout(RETRY_DELAY, changed).await;
        }
    }
}
