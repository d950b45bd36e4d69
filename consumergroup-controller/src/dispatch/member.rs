//! The thread behind one Consumer. It runs one session after another, for as long as there is a plan.
//!
//! Each member has its own thread and connections, so no record crosses cores, and a busy or blocked member delays no
//! other.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use delivery::{MemoryBudget, Reservation};
use shared::{Pass, Process, api::gap::Gap, tenancy::Network};
use tokio::{
    runtime::{self, Runtime},
    sync::{oneshot, watch},
};
use tracing::Instrument;

use super::{metrics::Metrics, plan::Plan, plan_watch::PlanWatch, session, status::MemberStatus, tokens::Tokens};
use crate::api::State;

const RETRY_DELAY: Duration = Duration::from_secs(5);

/// The handle of a member's thread. Dropping it makes the thread drain and end.
pub(super) struct Member {
    plans: watch::Sender<Option<Arc<Plan>>>,
    status: Arc<MemberStatus>,
    pub(super) tokens: Tokens,
    pub(super) http: delivery::Client,
}

impl Member {
    pub(super) fn start(process: &Process, budget: Arc<MemoryBudget>, network: Network) -> io::Result<Self> {
        let (plans, receiver) = watch::channel(None);
        let status = Arc::new(MemberStatus::new());
        let plan_watch = PlanWatch::new(receiver, |plan: &Plan| plan.expires, process.shutdown());
        spawn_on_thread(process, supervise(process.clone(), budget, plan_watch, status.clone()).in_current_span())?;
        Ok(Self { plans, status, tokens: Tokens::default(), http: delivery::Client::within(network) })
    }

    pub(super) fn set_plan(&self, plan: Option<Arc<Plan>>) {
        self.plans.send_replace(plan);
    }

    /// The generation of the running plan, and the member's state. `pass` reruns when they change.
    pub(super) fn state(&self, pass: &Pass) -> (i64, State) {
        let state = self.status.get(pass);
        match &*self.plans.borrow() {
            Some(plan) if state.1 == State::Stopped => (plan.generation, State::Joining),
            _ => state,
        }
    }

    pub(super) fn gaps(&self) -> Vec<Gap> {
        self.status.gaps()
    }
}

/// Runs `work` on a new thread, which shutdown waits for.
fn spawn_on_thread(process: &Process, work: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
    // The thread is spawned first: if that failed, an existing runtime would be dropped inside a task, which is not
    // allowed.
    let (send_runtime, receive_runtime) = mpsc::channel::<Runtime>();
    let (running, ended) = oneshot::channel::<()>();
    thread::Builder::new().name("member".into()).spawn(move || {
        let Ok(runtime) = receive_runtime.recv() else { return };
        // Spawned as a task, so that it is scheduled fairly with the tasks of its connections.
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
    // Keeps the metrics registered between sessions: a gap ends its session, and must still be scraped.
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
