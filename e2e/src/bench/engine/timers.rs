//! Many timers that fall due together, and what is left for the inputs meanwhile.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep_until;

use super::site::{Site, Staged, engine_metric, processed};
use crate::{
    Pod,
    bench::{Report, Spread, mib, report::number},
};

const ORDERS: &str = "orders";
const ALERTS: &str = "alerts";
/// Rounds while the timers wait, and as many after they have fired.
const QUIET_ROUNDS: usize = 2;
const BUSY_ROUNDS: usize = 3;
/// The deadline of the orders that are only input.
const LATER: Duration = Duration::from_secs(24 * 3600);

/// The example that alerts on unpaid orders. Each order leaves a state and a timer.
struct Orders<'a> {
    site: &'a Site,
    engine: Pod,
    sent: usize,
}

pub(super) async fn run(site: &Site, timers: usize, report: &mut Report) {
    let (mut orders, round) = (Orders::start(site).await, timers.div_ceil(10));
    // The deadline is part of the orders, so it is chosen before they are read, with room for a slower engine.
    orders.round(round).await;
    let before = (timers + QUIET_ROUNDS * round) as f64 / orders.round(round).await;
    let wait = Duration::from_secs_f64(3.0 * before + 15.0);
    let due = Instant::now() + wait;
    orders.stage(timers, wait).await.time(&orders).await;
    let waiting_memory = mib(orders.engine.usage().rss_bytes);

    let mut quiet = Vec::new();
    for _ in 0..QUIET_ROUNDS {
        quiet.push(orders.round(round).await);
    }
    assert!(Instant::now() < due, "the timers fell due before all were set");
    sleep_until(due.into()).await;
    let alerts = async || site.written(ALERTS).await;
    site.reach("alert", 1, alerts).await;
    // The engine reads what came before a timer first, so these are sent only once timers fire.
    let rounds = async {
        let mut rates = Vec::new();
        for _ in 0..BUSY_ROUNDS {
            let rate = orders.round(round).await;
            rates.extend((rates.is_empty() || alerts().await < timers).then_some(rate));
        }
        rates
    };
    let (busy, (_, fired)) = tokio::join!(rounds, site.reach("alerts", timers, alerts));
    for _ in 0..QUIET_ROUNDS {
        quiet.push(orders.round(round).await);
    }
    assert_eq!(engine_metric(&orders.engine, "weir_stream_discarded_total").await, 0.0, "there are dead letters");

    let (name, quiet) = (format!("{} timers", number(timers as f64)), Spread::from(quiet));
    let shares = Vec::from_iter(busy.iter().map(|rate| 100.0 * rate / quiet.median));
    report.figure(&format!("{name}: inputs before and after"), quiet, "events/s");
    report.figure(&format!("{name}: inputs while they fire"), busy, "events/s");
    report.at_least(&format!("{name}: share that inputs keep"), shares, "%", 50.0);
    report.figure(&format!("{name}: time to fire all"), (fired - due).as_secs_f64(), "s");
    report.figure(&format!("{name}: memory while they wait"), waiting_memory, "MiB");
    report.figure(&format!("{name}: peak memory"), mib(orders.engine.usage().peak_rss_bytes), "MiB");
    site.stop_engine(ORDERS).await;
}

impl<'a> Orders<'a> {
    async fn start(site: &'a Site) -> Self {
        for stream in [ORDERS, ALERTS, "open-orders"] {
            site.add_stream(stream).await;
        }
        let spec = json!({
            "container": {"image": "weir.invalid/example-timers", "args": ["unpaid-orders"]},
            "input": [{"name": ORDERS, "parameterName": "change"}],
            "state": {"name": "open-orders", "parameterName": "open"},
            "output": [{"name": ALERTS, "parameterName": "alert"}],
        });
        Self { site, engine: site.start_engine(ORDERS, spec).await, sent: 0 }
    }

    /// New orders, all to be paid `within` this time from now.
    async fn stage(&mut self, count: usize, within: Duration) -> Round {
        let (ids, deadline) = (self.sent..self.sent + count, (Timestamp::now() + within).to_string());
        self.sent += count;
        let order = move |id| {
            let data = format!(r#"{{"order":"order-{id}","status":"placed","payBy":"{deadline}"}}"#);
            let event =
                format!(r#"{{"specversion":"1.0","source":"/bench","type":"order","id":"{id}","data":{data}}}"#);
            (format!("order-{id}"), event)
        };
        Round { staged: self.site.stage(ORDERS, ids.clone().map(order)).await, ids }
    }

    async fn round(&mut self, count: usize) -> f64 {
        self.stage(count, LATER).await.time(self).await
    }
}

struct Round {
    staged: Staged,
    ids: Range<usize>,
}

impl Round {
    /// Commits the orders, and returns how many the engine has processed in a second.
    async fn time(self, orders: &Orders<'_>) -> f64 {
        let start = self.staged.commit().await;
        let (_, end) = orders.site.reach("orders", self.ids.end, async || processed(&orders.engine).await).await;
        self.ids.len() as f64 / (end - start).as_secs_f64()
    }
}
