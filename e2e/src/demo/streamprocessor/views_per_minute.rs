//! A backlog of page views is counted by the minute in which each happened.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{post, results};
use crate::{Json, Namespace};

/// The page, the minute and the second. The last view is late.
const VIEWS: [(&str, &str, &str); 6] = [
    ("/home", "12:00", "05"),
    ("/cart", "12:00", "30"),
    ("/home", "12:00", "59"),
    ("/home", "12:01", "00"),
    ("/home", "12:01", "10"),
    ("/home", "12:00", "58"),
];
const COUNTS: [(&str, &str, u64); 3] = [("/cart", "12:00", 1), ("/home", "12:00", 3), ("/home", "12:01", 2)];

pub(super) async fn show(namespace: &Namespace) {
    let time = |minute, second| format!("2025-01-01T{minute}:{second}Z");
    let views = VIEWS.into_iter().enumerate().map(|(id, (page, minute, second))| {
        json!({
            "specversion": "1.0", "id": id.to_string(), "source": "/site", "type": "view",
            "time": time(minute, second), "data": {"page": page},
        })
    });
    println!();
    post(namespace, "views", &Value::from_iter(views)).await;

    let expected = BTreeMap::from(COUNTS.map(|(page, minute, views)| ((page.to_owned(), time(minute, "00")), views)));
    let has_all = |counts: &[Value]| sums(counts).values().sum::<u64>() >= VIEWS.len() as u64;
    for counts in results(namespace, "view-counts", has_all).await {
        assert_eq!(sums(&counts), expected, "the counts are wrong");
    }
    println!("\nThe counts are right.");
}

/// The views of each page and minute.
fn sums(counts: &[Value]) -> BTreeMap<(String, String), u64> {
    let mut sums = BTreeMap::new();
    for count in counts {
        let key = (count["page"].text().to_owned(), count["minute"].text().to_owned());
        *sums.entry(key).or_default() += count["views"].as_u64().unwrap_or_default();
    }
    sums
}
