//! Another system writes orders and payments as plain JSON, and timers find the order that is not paid.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::results;
use crate::{Json, Kafka, Namespace, manifest::object};

const TIME_TO_PAY: Duration = Duration::from_secs(10);
/// The last payment has overtaken its order.
const CHANGES: [(&str, &str); 5] =
    [("o1", "placed"), ("o2", "placed"), ("o1", "paid"), ("o3", "paid"), ("o3", "placed")];
const UNPAID: &str = "o2";

/// Returns the deadline for the payments.
pub(super) async fn send(namespace: &Namespace) -> Timestamp {
    let deadline = Timestamp::now() + TIME_TO_PAY;
    let lines = CHANGES.map(|(order, status)| match status {
        "placed" => json!({"order": order, "status": status, "payBy": deadline}).to_string(),
        _ => json!({"order": order, "status": status}).to_string(),
    });
    let arguments =
        format!("--bootstrap-server kafka.kafka.svc:9092 --topic order-changes <<END\n{}\nEND", lines.join("\n"));
    println!("\n$ kafka-console-producer {arguments}");
    let script = format!("java -cp '/opt/kafka/libs/*' org.apache.kafka.tools.ConsoleProducer {arguments}");
    let container = json!({"name": "main", "image": Kafka::IMAGE, "command": ["sh", "-ec", script]});
    let spec = json!({"containers": [container], "restartPolicy": "Never"});
    namespace.apply_json(&object("v1", "Pod", "shop", spec)).await;
    deadline
}

pub(super) async fn check(namespace: &Namespace, deadline: Timestamp) {
    for alerts in results(namespace, "unpaid-orders", |alerts| !alerts.is_empty()).await {
        assert_eq!(Vec::from_iter(alerts.iter().map(|alert| alert["order"].text())), [UNPAID], "the alerts are wrong");
    }
    assert!(Timestamp::now() >= deadline, "an alert has come before its time");
    println!("\nOnly the unpaid order has an alert.");
}
