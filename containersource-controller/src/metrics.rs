//! The controller's own metrics.

#![expect(clippy::expect_used, reason = "a fixed name, registered once")]

use std::sync::LazyLock;

use prometheus::{IntCounterVec, register_int_counter_vec};

pub(crate) static ADMISSIONS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("weir_admission_requests_total", "Admission requests answered.", &["path", "result"])
        .expect("a valid counter")
});
