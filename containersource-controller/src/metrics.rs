//! The controller's own metrics.

use std::sync::LazyLock;

use prometheus::IntCounterVec;
use shared::process::metrics::counter;

pub(crate) static ADMISSIONS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("weir_admission_requests_total", "Admission requests answered.", &["path", "result"]));
