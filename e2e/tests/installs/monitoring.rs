//! Dashboards, alert rules and `docs/metrics.md`, against what a real Prometheus scrapes.

use std::collections::{BTreeMap, BTreeSet};

use async_nats::jetstream::{self, stream};
use e2e::{
    Chart, Json, Reply, Value,
    controllers::{self, STREAM_PROCESSOR, resource},
    json, workspace,
};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{
    Fleet, Site, Tenant,
    prometheus::Prometheus,
    site::{Member, variables},
};

/// Labels that come from the scrape, or from a histogram.
const NOT_THE_METRICS_OWN: [&str; 6] = ["__name__", "job", "instance", "namespace", "pod", "le"];

pub(crate) async fn dashboards_alerts_and_the_manual_fit_the_real_metrics(site: &Site, fleet: &Fleet, shop: &Tenant) {
    let (ns, mut groups) = (site.namespace("monitoring").await, Vec::new());
    for member in &fleet.0 {
        let values = json!({"crds": {"install": false}, "prometheusRule": {"enabled": true}});
        let objects = Chart::named(member.descriptor.chart)
            .template(&member.name, member.release.namespace().name(), values)
            .await;
        groups.push(objects.iter().find(|it| it["kind"] == "PrometheusRule").unwrap()["spec"]["groups"][0].clone());
    }
    let prometheus = Prometheus::start(&ns, &groups).await;
    let refusing = shop.ns.sink("refusing").await;
    refusing.reply(Reply::status(400));
    let short = stream::Config { name: "short".into(), max_messages: 1, ..Default::default() };
    jetstream::new(shop.nats.clone()).create_stream(short).await.unwrap();
    // Some series exist only after a fault.
    let faulty = Vec::from_iter(controllers::ALL.iter().flat_map(|it| variables(shop.ns.name()).expand(it.faulty)));
    for object in &faulty {
        shop.ns.apply_json(object).await;
    }
    shop.post("refused", json!({"amount": "none"})).await;
    pod_monitors_fit_the_pods(shop).await;

    let all_fit = async || {
        shop.nats.publish("short", "".into()).await.unwrap();
        publish_malformed(site).await;
        shop.is_served_by(|_| true).await;
        for member in &fleet.0 {
            every_panel_shows_something(&prometheus, member).await?;
        }
        the_manual_lists_exactly_the_metrics(&prometheus).await?;
        the_alerts_read_real_series(&prometheus, fleet).await
    };
    ns.eventually("the metrics", all_fit).await;

    for object in &faulty {
        shop.ns.remove(&resource(object), object.name()).await;
    }
    ns.delete("pod", "prometheus").await;
}

/// No client library sends a header without a colon.
async fn publish_malformed(site: &Site) {
    let ns = site.namespace("nats-io").await;
    let mut raw = ns.cluster().connect(ns.service_address("nats", 4222).await).await.unwrap();
    let message = "CONNECT {\"headers\":true}\r\nHPUB faulty 15 15\r\nNATS/1.0\r\nx\r\n\r\n\r\nPING\r\n";
    raw.write_all(message.as_bytes()).await.unwrap();
    let mut lines = BufReader::new(raw).lines();
    while lines.next_line().await.unwrap().unwrap() != "PONG" {}
}

/// No Prometheus Operator runs here to read them.
async fn pod_monitors_fit_the_pods(shop: &Tenant) {
    let values = json!({"crds": {"install": false}, "serviceMonitor": {"enabled": true}});
    let mut monitors = Chart::named(STREAM_PROCESSOR.chart).template("x", "ns", values).await;
    monitors.retain(|object| object["kind"] == "PodMonitor");
    assert_eq!(monitors.len(), 2);
    for spec in monitors.iter().map(|monitor| &monitor["spec"]) {
        let pod = shop.ns.pods(spec["selector"]["matchExpressions"][0]["key"].text()).await.remove(0);
        assert!(pod.get(spec["podMetricsEndpoints"][0]["port"].text(), "/metrics").await.contains("weir_"));
    }
}

async fn every_panel_shows_something(prometheus: &Prometheus, member: &Member) -> Result<(), String> {
    let stored = member.release.namespace().get("configmap", &format!("{}-dashboard", member.name)).await;
    assert_eq!(stored["metadata"]["labels"]["grafana_dashboard"], "1");
    let dashboard: Value = serde_json::from_str(stored["data"].strings().next().unwrap().1).unwrap();
    let targets: Vec<_> = dashboard["panels"].items().iter().flat_map(|panel| panel["targets"].items()).collect();
    assert!(targets.len() > 10);
    for target in targets {
        let query = target["expr"].text().replace("$__rate_interval", "5m");
        if needs_pulsar(&query) {
            continue;
        }
        let series = prometheus.series(&query).await.pop().ok_or(format!("no data for {query}"))?;
        for label in target["legendFormat"].text().split("{{").filter_map(|rest| Some(rest.split_once("}}")?.0)) {
            assert!(series[label].is_string(), "the legend's {label} is not in {series}, from {query}");
        }
    }
    Ok(())
}

/// This cluster has no Pulsar. The suite `functionmesh` reads that controller's backlog.
fn needs_pulsar(query: &str) -> bool {
    query.contains("weir_backlog_") && query.contains("functionmesh")
}

/// By name, the type and the labels.
type Metrics = BTreeMap<String, (String, BTreeSet<String>)>;

async fn the_manual_lists_exactly_the_metrics(prometheus: &Prometheus) -> Result<(), String> {
    let page = workspace::read("docs/metrics.md");
    let row = |line: &str| {
        let cells: Vec<_> = line.strip_prefix("| `")?.split(" |").collect();
        let labels = cells[2].split('`').skip(1).step_by(2).map(String::from).collect();
        Some((cells[0].trim_end_matches('`').to_owned(), (cells[1].trim().to_owned(), labels)))
    };
    let documented: Metrics = page.lines().filter_map(row).collect();

    let mut real = Metrics::new();
    for (name, metadata) in prometheus.get("metadata").await.as_object().unwrap() {
        let series = prometheus.series(&format!(r#"{{__name__=~"{name}(_count)?"}}"#)).await;
        let labels = series.iter().flat_map(|series| {
            let is_workload = series["job"].text().starts_with("weir-");
            let labels = series.strings().map(|(label, _)| label);
            labels.filter(move |label| !(is_workload && ["name", "exported_namespace"].contains(label)))
        });
        let own = labels.filter(|label| !NOT_THE_METRICS_OWN.contains(label)).map(|it| it.replace("exported_", ""));
        real.insert(name.clone(), (metadata[0]["type"].text().to_owned(), own.collect()));
    }
    let differing = real.keys().chain(documented.keys()).find(|name| real.get(*name) != documented.get(*name));
    differing
        .map_or(Ok(()), |name| Err(format!("{name} is {:?}, documented as {:?}", real.get(name), documented.get(name))))
}

/// promtool tests the rules with series that we made up. These are the real ones.
async fn the_alerts_read_real_series(prometheus: &Prometheus, fleet: &Fleet) -> Result<(), String> {
    let groups = prometheus.get("rules").await;
    for rule in groups["groups"].items().iter().flat_map(|group| group["rules"].items()) {
        if rule["health"] != "ok" {
            return Err(rule.to_string());
        }
        for (metric, matchers) in selectors(rule["query"].text()).filter(|_| !needs_pulsar(rule["query"].text())) {
            // Most values that an alert waits for are not there, so only their labels are asked for.
            let loosened = matchers.split(',').map(|matcher| match matcher.split(['=', '!']).next().unwrap() {
                "job" | "namespace" => matcher.to_owned(),
                label => format!(r#"{label}!="""#),
            });
            let query = format!("{metric}{{{}}}", Vec::from_iter(loosened).join(","));
            prometheus.series(&query).await.pop().ok_or(format!("no data for {query}"))?;
        }
    }
    let not_ready = fleet.0.iter().map(|it| format!(r#"alertname="WeirObjectsNotReady", release="{}""#, it.name));
    let dropped = r#"alertname="WeirNatsMessagesDropped", alertstate="firing", exported_namespace="shop""#;
    for alert in not_ready.chain([dropped.to_owned()]) {
        prometheus.series(&format!("ALERTS{{{alert}}}")).await.pop().ok_or(format!("no {alert}"))?;
    }
    Ok(())
}

/// Each `metric{matchers}` of a query.
fn selectors(query: &str) -> impl Iterator<Item = (&str, &str)> {
    let with_matchers = query.split('}').filter_map(|part| part.split_once('{'));
    with_matchers.map(|(before, matchers)| (before.rsplit([' ', '(']).next().unwrap(), matchers))
}
