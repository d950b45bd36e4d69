//! The batched running total, with and without the removal of duplicates.

use serde_json::json;

use super::{
    KEYS, ROUND,
    flow::{Flow, Load, RUST, alternate, total_spec},
    site::{Site, engine_metric},
};
use crate::{
    Cluster,
    bench::{Args, Report, mib},
};

pub(in crate::bench) async fn run(cluster: &Cluster, report: &mut Report, args: &Args) {
    const OFF: &str = "Weir with deduplicate off";
    let (site, load) = (Site::new(cluster).await, Load { round: args.size(ROUND), keys: KEYS });
    let [on, mut off] = ["with", "without"].map(|name| total_spec(name, json!({"image": RUST})));
    off["input"][0]["deduplicate"] = "off".into();
    let mut flows = [Flow::engine(&site, "with", on, load).await, Flow::engine(&site, "without", off, load).await];
    alternate(&site, &mut flows).await;
    for (flow, remembers) in flows.iter_mut().zip([true, false]) {
        flow.verify(&site).await;
        assert_eq!(engine_metric(&flow.process, "weir_stream_remembered_events").await > 0.0, remembers);
    }
    let [with, without] = flows;
    report.figure("running total", with.rates.clone(), "events/s");
    report.beside("running total", OFF, without.rates.clone());
    report.figure("peak memory", mib(with.process.usage().peak_rss_bytes), "MiB");
    report.beside("peak memory", OFF, mib(without.process.usage().peak_rss_bytes));
    let shares = Vec::from_iter(with.times(&without).iter().map(|times| 100.0 * times));
    report.at_least("share of that rate", shares, "%", 80.0);
}
