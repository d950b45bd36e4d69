//! The memory of streamprocessor-controller itself, with its Kafka client connected.

use serde_json::{Value, json};

use super::{Report, mib, streaming};
use crate::{Cluster, Kafka, Listener, metric};

/// Each is an Inbound, a stateful StreamProcessor and their two Streams. None runs a pod.
const FLOWS: usize = 10;

pub(super) async fn run(cluster: &Cluster, report: &mut Report) {
    let ns = cluster.namespace().await;
    let kafka = Kafka::start(&ns).await;
    let values =
        json!({"kafka": {"brokers": [kafka.server(Listener::Plain)]}, "topics": {"partitions": 1, "checkSeconds": 5}});
    let controller = cluster.shared_release("streamprocessor-controller", values).await.pods().await.remove(0);
    report.figure("controller's memory, no objects", mib(controller.usage().rss_bytes), "MiB");

    let apply = async |kind: &str, name: &str, spec: Value| {
        ns.apply_json(&streaming(kind, name, spec)).await;
        ns.wait_ready(&kind.to_lowercase(), name).await;
    };
    for flow in 0..FLOWS {
        let (name, state) = (format!("flow-{flow}"), format!("state-{flow}"));
        apply("Stream", &name, json!({})).await;
        apply("Stream", &state, json!({})).await;
        apply("Inbound", &name, json!({"streamName": name, "replicas": 0})).await;
        let spec =
            json!({"input": [{"name": name}], "state": {"name": state}, "container": {"image": "none"}, "replicas": 0});
        apply("StreamProcessor", &name, spec).await;
    }
    let passes = async || {
        let page = controller.metrics().await;
        metric(&page, "weir_reconciles_total", &[("queue", "Stream")]).unwrap_or_default()
    };
    let enough = passes().await + (3 * 2 * FLOWS) as f64;
    ns.wait_until("three checks of each topic", async || passes().await >= enough).await;
    report.figure(&format!("controller's memory, idle with {FLOWS} flows"), mib(controller.usage().rss_bytes), "MiB");
}
