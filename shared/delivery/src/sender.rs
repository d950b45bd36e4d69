//! Sends a reply or a dead letter, with retries. The sink itself is called by the dispatcher.

use std::sync::{Arc, LazyLock};

use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{Endpoint, Event, Failure, Message, Policy, Response, call_spans, policy::jittered};

/// Where a message goes, and under which rules.
#[derive(Clone, PartialEq)]
pub struct Route {
    pub sink: Endpoint,
    /// Receives the messages that the sink did not accept, under the same policy.
    pub dead_letter_sink: Option<Endpoint>,
    pub policy: Policy,
    /// How many bytes of the sink's response body to keep. With zero, the body is not awaited.
    pub response_limit: usize,
}

/// What became of a message.
pub enum Outcome {
    /// The sink accepted it.
    Delivered(Response),
    /// The sink failed, and the dead-letter sink accepted it.
    DeadLettered(Failure),
    /// Nobody accepted it.
    Failed { sink: Failure, dead_letter_sink: Option<Failure> },
    /// The sender was stopped while a retry was due, after this failure. Nobody has accepted the message.
    Interrupted(Failure),
}

/// Delivers messages along a route that may change meanwhile.
///
/// Each attempt takes the route as it is then, so a corrected address or a new token also helps the messages that
/// are being retried.
pub struct RetryingSender {
    route: watch::Sender<Arc<Route>>,
    stopped: CancellationToken,
}

enum SendError {
    Final(Failure),
    Stopped(Failure),
}

impl RetryingSender {
    pub fn new(route: Route) -> Self {
        Self { route: watch::Sender::new(Arc::new(route)), stopped: CancellationToken::new() }
    }

    pub fn route(&self) -> Arc<Route> {
        self.route.borrow().clone()
    }

    /// Changes the route. A message that waits for a retry is retried at once if its endpoint has changed.
    pub fn set_route(&self, route: Route) {
        if *self.route() != route {
            self.route.send_replace(Arc::new(route));
        }
    }

    /// Ends all waiting for retries, now and later. Requests that are under way run to their end.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    /// Posts `message` to the sink, and after a final failure `as_event()` to the dead-letter sink, with the
    /// `knativeerror*` extensions added. `on_retry` hears of each failure that another attempt will follow.
    ///
    /// Dropping the future closes its connection; the sink may or may not have the message.
    pub async fn deliver(
        &self,
        message: Message,
        as_event: impl FnOnce() -> Message,
        on_retry: impl Fn(&Failure),
    ) -> Outcome {
        let sink = match self.send(message, |route| (&route.sink, route.response_limit), &on_retry).await {
            Ok(response) => return Outcome::Delivered(response),
            Err(SendError::Stopped(failure)) => return Outcome::Interrupted(failure),
            Err(SendError::Final(failure)) => failure,
        };
        self.dead_letter(sink, as_event, &on_retry).await
    }

    /// The second half of [`Self::deliver`], for a message that the sink has failed with `sink`.
    pub async fn dead_letter(
        &self,
        sink: Failure,
        as_event: impl FnOnce() -> Message,
        on_retry: &impl Fn(&Failure),
    ) -> Outcome {
        if self.route().dead_letter_sink.is_none() {
            return Outcome::Failed { sink, dead_letter_sink: None };
        }
        let letter = sink.annotate(as_event());
        let send = |letter| self.send(letter, |route| (route.dead_letter_endpoint(), 0), on_retry);
        let mut sent = send(letter.clone()).await;
        // Headers that were too large for the sink may be so here too. Structured mode moves them all into the body.
        if matches!(&sent, Err(SendError::Final(failure)) if failure.may_refuse_size_of(&letter))
            && let Some(structured) = Event::to_structured(&letter)
        {
            sent = send(structured).await;
        }
        match sent {
            Ok(_) => Outcome::DeadLettered(sink),
            Err(SendError::Stopped(failure)) => Outcome::Interrupted(failure),
            Err(SendError::Final(failure)) => Outcome::Failed { sink, dead_letter_sink: Some(failure) },
        }
    }

    /// Posts to one endpoint, with retries.
    async fn send(
        &self,
        message: Message,
        target: fn(&Route) -> (&Endpoint, usize),
        on_retry: &impl Fn(&Failure),
    ) -> Result<Response, SendError> {
        let mut retries = 0;
        loop {
            let route = self.route();
            let (endpoint, keep) = target(&route);
            let mut request = message.clone();
            let span = call_spans::start_follow_up(&mut request, endpoint, retries);
            let result = endpoint.post(request, route.policy.timeout, keep).await;
            span.into_iter().for_each(|span| span.end_attempt(result.as_ref().map(|response| response.status)));
            let failure = match result {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            if retries >= route.policy.retries || !failure.is_retryable() {
                return Err(SendError::Final(failure));
            }
            if self.stopped.is_cancelled() {
                return Err(SendError::Stopped(failure));
            }
            retries += 1;
            on_retry(&failure);
            let mut routes = self.route.subscribe();
            let rerouted = async { routes.wait_for(|new| target(new).0 != endpoint).await.is_ok() };
            tokio::select! {
                () = sleep(jittered(route.policy.wait(retries, failure.retry_after()), &mut fastrand::Rng::new())) => {}
                _ = rerouted => {}
                () = self.stopped.cancelled() => return Err(SendError::Stopped(failure)),
            }
        }
    }
}

impl Route {
    fn dead_letter_endpoint(&self) -> &Endpoint {
        static REMOVED: LazyLock<Endpoint> =
            LazyLock::new(|| Endpoint::unavailable("the dead-letter sink was removed"));
        self.dead_letter_sink.as_ref().unwrap_or(&REMOVED)
    }
}
