//! Two Inbounds feed a join in Python, whose results feed a running total in Rust.

use serde_json::{Value, json};

use super::post;
use crate::{Namespace, orders::Total};

/// The Inbound, the customer and the amount.
const EVENTS: [(&str, &str, i64); 6] = [
    ("orders", "ann", 30),
    ("orders", "bob", 20),
    ("orders", "ann", 5),
    ("payments", "bob", 20),
    ("payments", "ann", 25),
    ("payments", "ann", 12),
];
/// A customer's balance after each of their payments.
const BALANCES: [(&str, i64); 3] = [("ann", -5), ("ann", 2), ("bob", 0)];

pub(super) async fn show(namespace: &Namespace) {
    println!();
    for (id, (inbound, customer, amount)) in EVENTS.into_iter().enumerate() {
        let event = json!({
            "specversion": "1.0", "id": id.to_string(), "source": "/shop", "type": inbound,
            "customer": customer, "data": {"amount": amount},
        });
        post(namespace, inbound, &event).await;
    }

    println!("\n$ kubectl logs balances");
    let arrived = async || {
        let log = namespace.pod("balances").logs();
        let lines = Vec::from_iter(log.lines().filter_map(|line| Some((line.to_owned(), balance(line)?))));
        if lines.len() >= BALANCES.len() { Ok(lines) } else { Err(log) }
    };
    let (lines, mut balances): (Vec<_>, Vec<_>) =
        namespace.eventually("the balances", arrived).await.into_iter().unzip();
    println!("{}", lines.join("\n"));
    balances.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(balances, BALANCES.map(|(customer, sum)| (customer.to_owned(), sum)), "the balances are wrong");
    println!("\nThe balances are right.");
}

/// The key and the sum in a line of the console consumer.
fn balance(line: &str) -> Option<(String, i64)> {
    let (key, event) = line.split_once('\t')?;
    Some((key.to_owned(), Total::from_data(&serde_json::from_str::<Value>(event).ok()?["data"])?.sum))
}
