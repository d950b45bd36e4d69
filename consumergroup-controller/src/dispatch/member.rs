//! The task behind one Consumer. It runs one session after another, for as long as there is a plan.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use shared::{Pass, Process, work::Notifier};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{plan::Plan, session, tokens::Tokens};
use crate::api::State;

const AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Dropping it makes the task drain and end.
pub(super) struct Member {
    plans: watch::Sender<Option<Arc<Plan>>>,
    observed: Arc<Observed>,
    pub(super) tokens: Tokens,
}

/// A member's state, with the generation of the plan that it follows.
pub(super) struct Observed {
    state: Mutex<(i64, State)>,
    changed: Notifier<()>,
}

/// What a session is to do.
pub(super) struct Orders {
    plans: watch::Receiver<Option<Arc<Plan>>>,
    shutdown: CancellationToken,
}

impl Member {
    pub(super) fn start(process: &Process) -> Self {
        let (plans, receiver) = watch::channel(None);
        let observed = Arc::new(Observed { state: Mutex::new((0, State::Stopped)), changed: Notifier::default() });
        let orders = Orders { plans: receiver, shutdown: process.shutdown() };
        process.spawn(supervise(process.clone(), orders, observed.clone()).in_current_span());
        Self { plans, observed, tokens: Tokens::default() }
    }

    pub(super) fn want(&self, plan: Option<Arc<Plan>>) {
        self.plans.send_replace(plan);
    }

    /// `pass` reruns when it changes.
    pub(super) fn state(&self, pass: &Pass) -> (i64, State) {
        self.observed.changed.subscribe(pass, ());
        let state = self.observed.state.lock().clone();
        match &*self.plans.borrow() {
            Some(plan) if state.1 == State::Stopped => (plan.generation, State::Joining),
            _ => state,
        }
    }
}

impl Observed {
    /// Tells whether the state is news.
    pub(super) fn set(&self, generation: i64, state: &State) -> bool {
        let before = std::mem::replace(&mut *self.state.lock(), (generation, state.clone()));
        if before.0 != generation || before.1 != *state {
            self.changed.notify(&());
        }
        before.1 != *state
    }
}

impl Orders {
    fn is_over(&self) -> bool {
        self.shutdown.is_cancelled() || self.plans.has_changed().is_err()
    }

    fn current(&mut self) -> Option<Arc<Plan>> {
        let plan = self.plans.borrow_and_update().clone();
        plan.filter(|_| !self.is_over())
    }

    /// Waits for the next plan, which may be the same again. `None` means stop.
    pub(super) async fn next(&mut self) -> Option<Arc<Plan>> {
        self.shutdown.run_until_cancelled(self.plans.changed()).await;
        self.current()
    }

    pub(super) fn is_shutdown(&self) -> bool {
        self.shutdown.is_cancelled()
    }
}

async fn supervise(process: Process, mut orders: Orders, observed: Arc<Observed>) {
    while !orders.is_over() {
        let Some(plan) = orders.current() else {
            observed.set(0, &State::Stopped);
            orders.next().await;
            continue;
        };
        if let Err(cause) = session::run(&process, plan.clone(), &mut orders, &observed).await {
            observed.set(plan.generation, &State::Failing(cause));
            let changed = async {
                while orders
                    .next()
                    .await
                    .is_some_and(|next| next.connection == plan.connection && next.generation == plan.generation)
                {
                }
            };
            _ = tokio::time::timeout(AFTER_FAILURE, changed).await;
        }
    }
}
