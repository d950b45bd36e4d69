//! The controller's own metrics.

use std::sync::LazyLock;

use prometheus::IntCounter;
use shared::process::metrics::counter;

pub(crate) struct Cleanups {
    pub(crate) clean: IntCounter,
    pub(crate) gave_up: IntCounter,
}

pub(crate) static CLEANUPS: LazyLock<Cleanups> = LazyLock::new(|| {
    let all = counter("weir_functionmesh_cleanups_total", "Clean-ups of subscriptions that have ended.", &["result"]);
    Cleanups { clean: all.with_label_values(&["clean"]), gave_up: all.with_label_values(&["gave_up"]) }
});
