//! Rate-limits repairs, so that we do not fight endlessly with another writer.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{Failure, Object};

const WINDOW: Duration = Duration::from_secs(60);
const MAX_IN_WINDOW: u32 = 10;

/// Counts the writes that put back what another writer changed. Each wakes that writer, so backoff never sets in.
#[derive(Clone, Default)]
pub struct Repairs(Arc<Mutex<Window>>);

#[derive(Default)]
struct Window {
    since: Option<Instant>,
    by_uid: HashMap<String, u32>,
}

impl Repairs {
    /// Fails, with the reason `Contested`, for the rest of a minute in which `object` had ten repairs.
    pub fn allow(&self, object: &Object) -> Result<(), Failure> {
        if *self.0.lock().count(&object.uid, Instant::now()) < MAX_IN_WINDOW {
            return Ok(());
        }
        let message =
            format!("another writer keeps undoing our changes to {}: its managedFields name it", object.key.name);
        Err(Failure::retry("Contested", message))
    }

    /// Counts a repair that was made.
    pub fn record(&self, object: &Object) {
        *self.0.lock().count(&object.uid, Instant::now()) += 1;
    }
}

impl Window {
    fn count(&mut self, uid: &str, now: Instant) -> &mut u32 {
        if self.since.is_none_or(|since| now.duration_since(since) >= WINDOW) {
            *self = Self { since: Some(now), by_uid: HashMap::new() };
        }
        self.by_uid.entry(uid.to_owned()).or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_kept_apart_and_end_with_their_window() {
        let (mut window, start) = (Window::default(), Instant::now());
        *window.count("a", start) += 10;
        assert_eq!(*window.count("b", start), 0);
        assert_eq!(*window.count("a", start + WINDOW / 2), 10);
        assert_eq!(*window.count("a", start + WINDOW), 0);
    }
}
