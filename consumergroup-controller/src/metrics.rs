//! The controller's own metrics. The dispatcher's are in `dispatch::metrics`.

#![expect(clippy::expect_used, reason = "fixed names, each registered once")]

use std::sync::LazyLock;

use prometheus::{IntGaugeVec, register_int_gauge_vec};

fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    register_int_gauge_vec!(name, help, labels).expect("a valid gauge")
}

pub(crate) static VREPLICAS: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("weir_scheduler_vreplicas", "Virtual replicas that groups want.", &["pool", "state"]));
pub(crate) static POLICY_ERRORS: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("weir_scheduler_policy_errors", "Errors in a policy's ConfigMap.", &["policy"]));
