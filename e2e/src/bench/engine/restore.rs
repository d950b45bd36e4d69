//! How long a new engine takes to restore many keys.

use serde_json::json;

use super::{
    flow::{RUST, output, sale, total_spec},
    site::{Site, engine_metric, processed},
};
use crate::bench::{Report, mib, report::number};

const NAME: &str = "restored";

pub(super) async fn run(site: &Site, keys: usize, report: &mut Report) {
    site.add_stream(NAME).await;
    site.add_stream(&output(NAME)).await;
    site.stage(NAME, (0..keys).map(move |id| sale(id, keys))).await.commit().await;
    let spec = total_spec(NAME, json!({"image": RUST}));
    let engine = site.start_engine(NAME, spec.clone()).await;
    site.reach("keys with a state", keys, async || processed(&engine).await).await;
    site.stop_engine(NAME).await;

    let engine = site.start_engine(NAME, spec).await;
    let restores = async || engine_metric(&engine, "weir_stream_restore_duration_seconds_count").await as usize;
    site.reach("restore", 1, restores).await;
    let seconds = engine_metric(&engine, "weir_stream_restore_duration_seconds_sum").await;
    report.figure(&format!("restoring {} keys", number(keys as f64)), seconds, "s");
    report.figure("peak memory while restoring", mib(engine.usage().peak_rss_bytes), "MiB");
    assert!(engine_metric(&engine, "weir_stream_restored_records_total").await >= keys as f64);
    site.stop_engine(NAME).await;
}
