//! A member's health: whether it has joined its group and can reach its brokers.

use std::time::{Duration, Instant};

use kafka::rdkafka::error::RDKafkaErrorCode as Code;

use crate::api::State;

const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long an error counts. A fetch that keeps failing reports again within this time.
const ERROR_TTL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Health {
    joined: bool,
    /// The result of probing the brokers. `None` before the first probe that counts.
    reachability: Option<Result<(), String>>,
    probed: Option<Instant>,
    /// Something has gone wrong since the last probe that succeeded.
    has_new_error: bool,
    failed_probes: u32,
    last_error: Option<ClientError>,
}

/// The last error that no probe would show.
struct ClientError {
    at: Instant,
    code: Code,
    cause: String,
}

impl Health {
    pub(super) fn set_joined(&mut self, joined: bool) {
        self.joined = joined;
        self.last_error.take_if(|_| joined);
    }

    pub(super) fn on_record(&mut self) {
        self.last_error.take_if(|last_error| last_error.code == Code::TopicAuthorizationFailed);
    }

    pub(super) fn on_error(&mut self, code: Code, text: String, now: Instant) {
        self.has_new_error = true;
        // One broker of many may be away, so a probe decides what these mean.
        let probe_decides = matches!(
            code,
            Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::Authentication
                | Code::SSL
                | Code::UnknownTopicOrPartition
                | Code::UnknownPartition
                | Code::UnknownTopic
        );
        let remedy = match code {
            Code::InconsistentGroupProtocol => "; the group has members of another kind, such as Knative's: stop them",
            _ => "",
        };
        if !probe_decides {
            self.last_error = Some(ClientError { at: now, code, cause: format!("{text}{remedy}") });
        }
    }

    pub(super) fn is_probe_due(&self, now: Instant) -> bool {
        self.probed.is_none_or(|at| now >= at + if self.is_confirmed() { PROBE_INTERVAL } else { PROBE_RETRY_INTERVAL })
    }

    /// Whether a probe has found the topics, and nothing has failed since.
    pub(super) fn is_confirmed(&self) -> bool {
        !self.has_new_error && self.reachability == Some(Ok(()))
    }

    pub(super) fn on_probe(&mut self, result: Result<(), String>, now: Instant) {
        self.probed = Some(now);
        self.has_new_error = result.is_err();
        self.failed_probes = if result.is_ok() { 0 } else { self.failed_probes + 1 };
        // One failure may be a change of leader.
        if self.failed_probes != 1 || self.reachability != Some(Ok(())) {
            self.reachability = Some(result);
        }
    }

    pub(super) fn state(&self, now: Instant) -> State {
        // The client reports a refusal to join, or to read, only once.
        let lasts = |last_error: &&ClientError| {
            !self.joined || last_error.code == Code::TopicAuthorizationFailed || now < last_error.at + ERROR_TTL
        };
        match (&self.reachability, self.last_error.as_ref().filter(lasts)) {
            (Some(Err(cause)), _) | (_, Some(ClientError { cause, .. })) => State::Failing(cause.clone()),
            (Some(Ok(())), None) if self.joined => State::Member,
            _ => State::Joining,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_in_the_group_and_in_reach() {
        let (mut health, now) = (Health::default(), Instant::now());
        let (later, failing) = (now + ERROR_TTL, |text: &str| State::Failing(text.into()));
        health.on_probe(Ok(()), now);
        assert_eq!(health.state(now), State::Joining);
        health.on_error(Code::GroupAuthorizationFailed, "denied".into(), now);
        assert_eq!(health.state(later), failing("denied"));
        health.set_joined(true);
        health.on_error(Code::BrokerTransportFailure, "one broker".into(), now);
        health.on_probe(Err("away".into()), now);
        assert_eq!(health.state(now), State::Member);
        health.on_probe(Err("away".into()), now);
        assert_eq!(health.state(now), failing("away"));
        health.on_probe(Ok(()), now);
        health.on_error(Code::BadCompression, "batch".into(), now);
        assert_eq!((health.state(now), health.state(later)), (failing("batch"), State::Member));
    }
}
