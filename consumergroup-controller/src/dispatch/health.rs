//! Whether a member is really in its group and in reach of its brokers.

use std::time::{Duration, Instant};

use kafka::rdkafka::error::RDKafkaErrorCode as Code;

use crate::api::State;

const PROBE_EVERY: Duration = Duration::from_secs(5);
const PROBE_AGAIN: Duration = Duration::from_secs(1);
/// A fetch that keeps failing reports again within this time.
const FAULT_LASTS: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Health {
    joined: bool,
    /// `None` before the first probe that counts.
    reach: Option<Result<(), String>>,
    probed: Option<Instant>,
    /// Something has gone wrong since the last probe that succeeded.
    in_doubt: bool,
    failed_probes: u32,
    fault: Option<Fault>,
}

/// The last error that no probe would show.
struct Fault {
    at: Instant,
    code: Code,
    cause: String,
}

impl Health {
    pub(super) fn set_joined(&mut self, joined: bool) {
        self.joined = joined;
        self.fault.take_if(|_| joined);
    }

    pub(super) fn on_record(&mut self) {
        self.fault.take_if(|fault| fault.code == Code::TopicAuthorizationFailed);
    }

    pub(super) fn on_error(&mut self, code: Code, text: String, now: Instant) {
        self.in_doubt = true;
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
            self.fault = Some(Fault { at: now, code, cause: format!("{text}{remedy}") });
        }
    }

    pub(super) fn is_probe_due(&self, now: Instant) -> bool {
        self.probed.is_none_or(|at| now >= at + if self.is_sure() { PROBE_EVERY } else { PROBE_AGAIN })
    }

    /// Whether the topics are known to be there.
    pub(super) fn is_sure(&self) -> bool {
        !self.in_doubt && self.reach == Some(Ok(()))
    }

    pub(super) fn on_probe(&mut self, result: Result<(), String>, now: Instant) {
        self.probed = Some(now);
        self.in_doubt = result.is_err();
        self.failed_probes = if result.is_ok() { 0 } else { self.failed_probes + 1 };
        // One failure may be a change of leader.
        if self.failed_probes != 1 || self.reach != Some(Ok(())) {
            self.reach = Some(result);
        }
    }

    pub(super) fn state(&self, now: Instant) -> State {
        // The client reports a refusal to join, or to read, only once.
        let lasts = |fault: &&Fault| {
            !self.joined || fault.code == Code::TopicAuthorizationFailed || now < fault.at + FAULT_LASTS
        };
        match (&self.reach, self.fault.as_ref().filter(lasts)) {
            (Some(Err(cause)), _) | (_, Some(Fault { cause, .. })) => State::Failing(cause.clone()),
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
        let (later, failing) = (now + FAULT_LASTS, |text: &str| State::Failing(text.into()));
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
