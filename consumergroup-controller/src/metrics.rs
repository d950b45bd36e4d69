//! The controller's own metrics. The dispatcher's are in `dispatch::metrics`.

use std::sync::LazyLock;

use prometheus::IntGaugeVec;
use shared::process::metrics::gauge;

pub(crate) static VREPLICAS: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("weir_scheduler_vreplicas", "Virtual replicas that groups want.", &["pool", "state"]));
pub(crate) static POLICY_ERRORS: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("weir_scheduler_policy_errors", "Errors in a policy's ConfigMap.", &["policy"]));
