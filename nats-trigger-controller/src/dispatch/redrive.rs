//! Delivers a trigger's dead letters again, on the leader.
//!
//! A dead letter is deleted from its stream once it is finished. So the stream itself holds the progress, and what a
//! filter has left out remains for a later redrive.

use std::{collections::VecDeque, future::poll_fn, sync::Arc, task::Poll, time::Duration};

use delivery::Reservation;
use futures::future::BoxFuture;
use shared::Failure;
use tokio::time::sleep;

use super::{
    RedrivePlan, dead_letters,
    jetstream::{Api, StoredMessage},
    job::{JobResult, MessageJob, Origin},
    subscriber::or_pending,
    subscription::{Health, Signal, Subscription},
    target_queue::{self, TargetQueue},
};
use crate::api::RedriveStatus;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The most dead letters that are read and not finished.
const MAX_HELD: usize = 4096;
/// No call starts while this many wait to be deleted, as a crash would repeat them.
const MAX_UNDELETED: usize = 64;

/// How far a redrive has got on this replica.
#[derive(Clone)]
pub(crate) struct RedriveProgress {
    pub status: RedriveStatus,
    pub has_ended: bool,
    /// Why it does not go on.
    pub failure: Option<Failure>,
}

pub(super) async fn run(subscription: Subscription, plan: Arc<RedrivePlan>, subject: String, reservation: Reservation) {
    subscription.set_health(Health::Active);
    let mut worker = RedriveWorker {
        queues: TargetQueue::for_all(Origin::Redrive, &subscription.config, &subscription.stats),
        subscription,
        plan,
        subject,
        reservation,
        next: Some(1),
        held: 0,
        is_stopping: false,
        finished: VecDeque::new(),
        read: None,
        deletion: None,
    };
    loop {
        let leads = worker.subscription.lease.is_held();
        worker.start(leads);
        if worker.held == 0 && worker.finished.is_empty() {
            if worker.next.is_none() && !worker.is_stopping {
                worker.update(|progress| progress.has_ended = true);
                return worker.subscription.notify();
            }
            if worker.subscription.is_ending() {
                return;
            }
            // What was withdrawn is read again.
            if std::mem::take(&mut worker.is_stopping) {
                worker.next = Some(1);
                continue;
            }
        }
        let progress =
            poll_fn(|cx| if target_queue::poll_all(&mut worker.queues, cx) { Poll::Ready(()) } else { Poll::Pending });
        tokio::select! {
            () = progress => worker.finish_exits(),
            result = or_pending(worker.read.as_mut()) => worker.on_read(result),
            result = or_pending(worker.deletion.as_mut()) => worker.on_deletion(result),
            // Nothing announces that a lapsed Lease is renewed.
            () = or_pending((!leads).then(|| sleep(RETRY_DELAY))) => {}
            signal = worker.subscription.signal() => worker.on_signal(&signal),
        }
    }
}

struct RedriveWorker {
    subscription: Subscription,
    plan: Arc<RedrivePlan>,
    subject: String,
    reservation: Reservation,
    queues: Vec<TargetQueue>,
    /// The sequence to read from. None at the end.
    next: Option<u64>,
    /// How many jobs the queues have. A job's position is the sequence of its dead letter.
    held: usize,
    /// Whether the jobs have been withdrawn, and some may remain.
    is_stopping: bool,
    /// The dead letters to delete. They go in the order of their ends, so that a crash leaves each key's last ones.
    finished: VecDeque<(u64, JobResult)>,
    read: Option<BoxFuture<'static, Result<Option<StoredMessage>, Failure>>>,
    deletion: Option<BoxFuture<'static, Result<(), Failure>>>,
}

impl RedriveWorker {
    fn start(&mut self, leads: bool) {
        let request = || (self.subscription.config.connection.clone(), self.plan.clone());
        // The Lease is given back at shutdown before the last calls end. Their dead letters must still be deleted.
        if let (None, Some(&(sequence, _))) = (&self.deletion, self.finished.front())
            && (leads || self.is_stopping)
        {
            let (connection, plan) = request();
            let deletion = async move { Api::new(&connection, &plan.begun.stream)?.delete_message(sequence).await };
            self.deletion = Some(Box::pin(pausing_after_failure(deletion)));
        }
        if !leads || self.is_stopping {
            return;
        }
        if let (None, Some(next)) = (&self.read, self.next)
            && self.held < MAX_HELD
            && self.reservation.fits(1)
        {
            let ((connection, plan), subject) = (request(), self.subject.clone());
            let read = async move { Api::new(&connection, &plan.begun.stream)?.message(next, Some(&subject)).await };
            self.read = Some(Box::pin(pausing_after_failure(read)));
        }
        if self.finished.len() < MAX_UNDELETED {
            self.queues.iter_mut().filter(|queue| queue.has_address()).for_each(|queue| while queue.start() {});
        }
    }

    fn on_read(&mut self, result: Result<Option<StoredMessage>, Failure>) {
        self.read = None;
        let Some(stored) = self.report(result) else { return };
        let stored = stored.filter(|stored| stored.sequence <= self.plan.begun.end);
        self.next = stored.as_ref().map(|stored| stored.sequence + 1);
        let (Some(stored), Subscription { config, stats, .. }) = (stored, &self.subscription) else { return };
        let Some((received, target)) = dead_letters::original(&stored.message, &stats.id) else { return };
        let queue = self.queues.iter_mut().find(|queue| queue.target().id.token() == target);
        if let Some(queue) = queue.filter(|_| received.passes(&self.plan.request.filter, stats)) {
            let key = received.key(&config.options.order, stats);
            self.reservation.take(received.cost());
            self.held += 1;
            // It has failed before. Taken for an outage, the last bad ones would keep the redrive from ending.
            queue.push(MessageJob::new(Arc::new(received), key, stored.sequence), true);
        }
    }

    fn finish_exits(&mut self) {
        for index in 0..self.queues.len() {
            while let Some(job) = self.queues[index].next_exit() {
                self.finish(&job);
            }
        }
    }

    fn finish(&mut self, job: &MessageJob) {
        self.reservation.release(job.received.cost());
        self.held -= 1;
        if let JobResult::Delivered | JobResult::SetAside = job.result {
            self.finished.push_back((job.position, job.result));
        }
    }

    fn on_deletion(&mut self, result: Result<(), Failure>) {
        self.deletion = None;
        match self.report(result).and_then(|()| self.finished.pop_front()) {
            Some((_, JobResult::Delivered)) => self.update(|progress| progress.status.delivered += 1),
            Some(_) => self.update(|progress| progress.status.failed += 1),
            // The next redrive repeats them.
            None if self.subscription.is_ending() => self.finished.clear(),
            None => {}
        }
    }

    fn on_signal(&mut self, signal: &Signal) {
        match signal {
            Signal::Reconfigured => {
                let config = &self.subscription.config;
                self.plan = config.redrive.clone().unwrap_or_else(|| self.plan.clone());
                self.queues.iter_mut().for_each(|queue| queue.configure(config));
            }
            Signal::LeaseChanged => self.stop(),
            Signal::Removed | Signal::Shutdown => {
                self.subscription.stop_retries();
                self.stop();
            }
            Signal::ConnectionChanged | Signal::ServerError(_) | Signal::ServerErrorsLost => {}
        }
    }

    fn stop(&mut self) {
        (self.is_stopping, self.read) = (true, None);
        for index in 0..self.queues.len() {
            self.queues[index].withdraw(|_| true).iter().for_each(|job| self.finish(job));
        }
    }

    fn report<T>(&self, result: Result<T, Failure>) -> Option<T> {
        self.update(|progress| progress.failure = result.as_ref().err().cloned());
        result.ok()
    }

    /// Changes the progress, which goes on from that in status if that is further.
    fn update(&self, change: impl FnOnce(&mut RedriveProgress)) {
        let (mut progress, stored) = (self.subscription.stats.redrive.lock(), &self.plan.begun);
        progress.take_if(|it| it.status.id != stored.id || it.status.delivered < stored.delivered);
        change(progress.get_or_insert_with(|| {
            Box::new(RedriveProgress { status: stored.clone(), has_ended: false, failure: None })
        }));
    }
}

async fn pausing_after_failure<T>(request: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let result = request.await;
    if result.is_err() {
        sleep(RETRY_DELAY).await;
    }
    result
}
