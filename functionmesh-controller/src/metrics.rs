//! The controller's own metrics.

#![expect(clippy::expect_used, reason = "a fixed name, registered once")]

use std::sync::LazyLock;

use prometheus::{IntCounter, register_int_counter_vec};

pub(crate) struct Cleanups {
    pub(crate) clean: IntCounter,
    pub(crate) gave_up: IntCounter,
}

pub(crate) static CLEANUPS: LazyLock<Cleanups> = LazyLock::new(|| {
    let (name, help) = ("weir_functionmesh_cleanups_total", "Clean-ups of subscriptions that have ended.");
    let all = register_int_counter_vec!(name, help, &["result"]).expect("a valid counter");
    Cleanups { clean: all.with_label_values(&["clean"]), gave_up: all.with_label_values(&["gave_up"]) }
});
