//! What batches gain where a call costs most: for one hot key, and for a function in Python.

use serde_json::{Value, json};

use super::{
    KEYS,
    flow::{Flow, Load, RUST, alternate, total_spec, unbatched},
    site::Site,
};
use crate::{bench::Report, tools};

pub(super) async fn hot_key(site: &Site, round: usize, report: &mut Report) {
    let load = Load { round: round / 2, keys: 1 };
    compare(site, "one hot key", json!({"image": RUST}), load, 10.0, report).await;
}

pub(super) async fn python(site: &Site, round: usize, report: &mut Report) {
    tools::EXAMPLE_PYTHON.fetch().unwrap_or_else(|error| panic!("{error:#}"));
    let function = json!({"image": "weir.invalid/example-python", "command": ["python", "total.py"]});
    compare(site, "Python", function, Load { round: round / 5, keys: KEYS }, 5.0, report).await;
}

/// `target` is how many times faster batches must be. Rounds without them are shorter by as much.
async fn compare(site: &Site, label: &str, function: Value, load: Load, target: f64, report: &mut Report) {
    let [batched, plain] =
        ["batched", "plain"].map(|mode| format!("{}-{mode}", label.to_lowercase().replace(' ', "-")));
    let shorter = Load { round: load.round / target as usize, ..load };
    let mut flows = [
        Flow::engine(site, &batched, total_spec(&batched, function.clone()), load).await,
        Flow::engine(site, &plain, total_spec(&plain, unbatched(function)), shorter).await,
    ];
    alternate(site, &mut flows).await;
    for flow in &mut flows {
        flow.verify(site).await;
        site.stop_engine(&flow.name).await;
    }
    let [batched, plain] = flows;
    report.figure(label, batched.rates.clone(), "events/s");
    report.beside(label, "Weir without batches", plain.rates.clone());
    report.at_least(&format!("{label}: gain from batches"), batched.times(&plain), "times", target);
}
