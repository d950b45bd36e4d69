//! Tells when a client holds too many topics that nobody asks about any more.
//!
//! librdkafka never frees a topic that it has looked up, even a deleted one, and goes on asking the brokers about it.

use std::collections::HashMap;

/// How many unused topics make a new client worth its connections.
const MAX_UNUSED: usize = 16;

/// Each topic that a client has looked up, and whether it has done so since the last [`Self::has_too_many_unused`].
#[derive(Default)]
pub(super) struct KnownTopics(HashMap<String, bool>);

impl KnownTopics {
    pub(super) fn note(&mut self, topic: &str) {
        self.0.insert(topic.to_owned(), true);
    }

    /// Judges the time since the last call.
    pub(super) fn has_too_many_unused(&mut self) -> bool {
        self.0.values_mut().map(std::mem::take).filter(|is_used| !is_used).count() > MAX_UNUSED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_topics_that_have_fallen_out_of_use_count() {
        let mut known = KnownTopics::default();
        for (used, expected) in [(0..1000, false), (0..1000, false), (16..2000, false), (17..2000, true)] {
            used.clone().for_each(|number| known.note(&number.to_string()));
            assert_eq!(known.has_too_many_unused(), expected, "{used:?}");
        }
    }
}
