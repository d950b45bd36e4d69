//! The delivery of one message to one function or sink.

use std::{sync::Arc, time::Instant};

use async_nats::Message;
use delivery::{Courier, Outcome, Route};

use super::{TargetId, ledger::Ledger, mapping};

pub(super) struct Target {
    pub id: TargetId,
    pub courier: Courier,
    ledger: Arc<Ledger>,
}

impl Target {
    pub(super) fn new(id: TargetId, route: Route, ledger: Arc<Ledger>) -> Self {
        Self { id, courier: Courier::new(route), ledger }
    }

    pub(super) async fn deliver(&self, message: &Message) -> Outcome {
        let Ledger { meters, source, .. } = &*self.ledger;
        let as_event = || mapping::cloud_event(message, source);
        let request = match self.id {
            TargetId::Function(_) => mapping::function_call(message),
            TargetId::Sink => as_event(),
        };
        let start = Instant::now();
        meters.in_flight.add(1);
        let outcome = self.courier.deliver(request, as_event, |_| meters.retried.add(1)).await;
        meters.in_flight.sub(1);
        meters.took(start.elapsed());
        match &outcome {
            Outcome::Delivered(_) => meters.delivered.add(1),
            Outcome::DeadLettered(failure) => {
                meters.dead_lettered.add(1);
                self.ledger.failed(format!("{failure}, and the dead-letter sink took the message"));
            }
            Outcome::Failed { sink, dead_letter_sink: None } => self.ledger.failed(sink.to_string()),
            Outcome::Failed { sink, dead_letter_sink: Some(dead) } => self.ledger.failed(format!("{sink}, and {dead}")),
            Outcome::Interrupted(_) => {}
        }
        outcome
    }
}
