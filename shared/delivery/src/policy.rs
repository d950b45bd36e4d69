//! How long to wait, and how often to try again.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The cap on backoff. Knative's default for a KafkaSource peaks at half of it.
const MAX_BACKOFF: Duration = Duration::from_secs(600);
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// Before retry k, counted from 1, wait the delay times k (linear) or times 2^k (exponential).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BackoffPolicy {
    Linear,
    #[default]
    Exponential,
}

/// The rules for one message and one endpoint. The default is Knative's: one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Attempts after the first.
    pub retries: u32,
    pub backoff: BackoffPolicy,
    pub backoff_delay: Duration,
    /// For each attempt, connecting included.
    pub timeout: Duration,
    /// The longest `Retry-After` that is honoured. Zero ignores the header.
    pub retry_after_max: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            retries: 0,
            backoff: BackoffPolicy::default(),
            backoff_delay: Duration::from_millis(200),
            timeout: Duration::from_secs(600),
            retry_after_max: Duration::ZERO,
        }
    }
}

impl Policy {
    /// The wait before retry number `retry`, counted from 1.
    pub fn wait(&self, retry: u32, retry_after: Option<Duration>) -> Duration {
        let factor = match self.backoff {
            BackoffPolicy::Linear => retry,
            BackoffPolicy::Exponential => 2u32.saturating_pow(retry),
        };
        let backoff = self.backoff_delay.saturating_mul(factor).min(MAX_BACKOFF.max(self.backoff_delay));
        backoff.max(retry_after.unwrap_or_default().min(self.retry_after_max))
    }
}

/// Lengthens a wait by up to a quarter, so that events that failed together do not return together.
pub(crate) fn jittered(wait: Duration, random: &mut fastrand::Rng) -> Duration {
    wait.mul_f64(1.0 + random.f64() / 4.0)
}

/// Reads an ISO 8601 duration of at most a year. Months and years have no fixed length, and are refused.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let span: Option<Span> = jiff::fmt::temporal::SpanParser::new().parse_span(text).ok();
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or_else(|| format!("{text:?} is not an ISO 8601 duration from PT0S to P365D, such as PT0.5S or PT2M"))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{BackoffPolicy::*, *};

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn waits_follow_knative() {
        for (backoff, delay, retry, retry_after, retry_after_max, expected) in [
            (Exponential, 300, 1, None, 0, 600),
            (Exponential, 300, 10, None, 0, 307_200),
            (Exponential, 300, u32::MAX, None, 0, 600_000),
            (Exponential, 900_000, 3, None, 0, 900_000),
            (Linear, 200, 1, None, 0, 200),
            (Linear, 200, 3, None, 0, 600),
            (Linear, 200, 1, Some(5_000), 0, 200),
            (Linear, 200, 1, Some(5_000), 9_000, 5_000),
            (Linear, 200, 1, Some(5_000), 2_000, 2_000),
            (Linear, 200, 9, Some(1_000), 2_000, 1_800),
        ] {
            let policy =
                Policy { backoff, backoff_delay: ms(delay), retry_after_max: ms(retry_after_max), ..Policy::default() };
            assert_eq!(policy.wait(retry, retry_after.map(ms)), ms(expected), "{policy:?}, retry {retry}");
        }
    }

    #[test]
    fn durations_are_iso_8601() {
        for (text, millis) in [("PT0S", 0), ("PT0.3S", 300), ("PT1M30S", 90_000), ("P1D", 86_400_000)] {
            assert_eq!(parse_duration(text), Ok(ms(millis)));
        }
        for text in ["", "5s", "P", "-PT1S", "P1M", "P366D", "PT99999999999999999999S"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn backoff_never_shrinks_and_is_bounded(linear: bool, delay in 0..1_000_000u64, retry in 1..100u32) {
            let backoff = if linear { Linear } else { Exponential };
            let policy = Policy { backoff, backoff_delay: ms(delay), ..Policy::default() };
            prop_assert!(policy.wait(retry, None) <= policy.wait(retry + 1, None));
            prop_assert!(policy.wait(retry, Some(Duration::MAX)) <= MAX_BACKOFF.max(ms(delay)));
        }
    }
}
