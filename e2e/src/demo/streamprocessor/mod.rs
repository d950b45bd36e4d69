//! The example stream functions, with a check of what each has written.

mod balances;
mod unpaid_orders;
mod views_per_minute;

use serde_json::Value;

use super::{PATIENCE, apply, kubectl};
use crate::{Json, Namespace, tools};

/// Each example with timers runs in both.
const LANGUAGES: [&str; 2] = ["python", "rust"];

pub(crate) async fn show(namespace: &Namespace) {
    tools::EXAMPLE_PYTHON.fetch().unwrap_or_else(|error| panic!("{error:#}"));
    let namespace = &namespace.within(PATIENCE);
    kubectl(namespace, &["create", "configmap", "join", "--from-file", "examples/functions/join.py"]).await;
    // All at once, so that their pods start together.
    for example in ["streamprocessor", "unpaid-orders", "views-per-minute"] {
        apply(namespace, &format!("examples/{example}.yaml")).await;
    }
    for kind in ["inbound", "streamprocessor"] {
        for object in namespace.list(kind, "").await {
            namespace.wait_ready(kind, object.name()).await;
        }
    }
    kubectl(namespace, &["get", "streams,inbounds,streamprocessors"]).await;

    // The orders' deadline passes during the other examples.
    let deadline = unpaid_orders::send(namespace).await;
    balances::show(namespace).await;
    views_per_minute::show(namespace).await;
    unpaid_orders::check(namespace, deadline).await;
}

/// Posts an event, or an array of them.
async fn post(namespace: &Namespace, inbound: &str, body: &Value) {
    let format = if body.is_array() { "application/cloudevents-batch+json" } else { "application/cloudevents+json" };
    println!("$ curl inbound-svc-{inbound} -H 'content-type: {format}' -d '{body}'");
    let request = http::Request::post("/").header("content-type", format).body(body.to_string().into()).unwrap();
    let server = namespace.pods_of(&format!("inbound-deployment-{inbound}")).await.remove(0);
    let answer = server.try_request("http", request).await.unwrap();
    assert_eq!(answer.status(), 202, "{}", answer.body());
}

/// Waits until the data that the pod `reader` shows `is_complete` for each language, and returns it.
async fn results(namespace: &Namespace, reader: &str, is_complete: impl Fn(&[Value]) -> bool) -> [Vec<Value>; 2] {
    println!("\n$ kubectl logs {reader}");
    let arrived = async || {
        let log = namespace.pod(reader).logs();
        let events = Vec::from_iter(log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()));
        let data = LANGUAGES.map(|language| {
            let own = events.iter().filter(|event| event["source"].text().contains(language));
            Vec::from_iter(own.map(|event| event["data"].clone()))
        });
        if data.iter().all(|data| is_complete(data)) { Ok((events, data)) } else { Err(log) }
    };
    let (events, data) = namespace.eventually(&format!("the results in {reader}"), arrived).await;
    events.iter().for_each(|event| println!("{event}"));
    data
}
