//! The time, in Unix milliseconds.

use std::time::{Instant, SystemTime};

use super::machine::Millis;

pub(super) fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis
}

/// The wall-clock time, advanced monotonically so that it never jumps within one loop.
pub(super) struct Clock(Millis, Instant);

impl Clock {
    pub(super) fn new() -> Self {
        Self(now(), Instant::now())
    }

    pub(super) fn now(&self) -> Millis {
        self.0 + self.1.elapsed().as_millis() as Millis
    }
}
