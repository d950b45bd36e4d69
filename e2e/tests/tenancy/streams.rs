//! Two teams with Streams and processors of the same names.

use bytes::Bytes;
use e2e::{Json, Listener, Value, json, manifest::object};
use http::Request;

use crate::fixture::*;

fn streaming(kind: &str, name: &str, spec: Value) -> Value {
    object("streaming.knative.dev/v1alpha1", kind, name, spec)
}

async fn ready_stream(team: &Team, name: &str, spec: Value) -> String {
    team.apply(&streaming("Stream", name, spec)).await;
    team.ns.wait_ready("stream", name).await["status"]["topic"].text().to_owned()
}

/// Sends one sale through the team's Stream `orders` to its processor `total`. Returns the processor's group.
async fn sell(team: &Team, amount: i64) -> String {
    let state = json!({"name": "totals", "parameterName": "total"});
    let container = json!({"image": "weir.invalid/example-total"});
    let spec = json!({"input": [{"name": "orders"}], "state": state, "container": container});
    team.apply(&streaming("StreamProcessor", "total", spec)).await;
    team.apply(&streaming("Inbound", "orders", json!({"streamName": "orders", "key": "type"}))).await;
    team.ns.wait_ready("inbound", "orders").await;
    let sale = json!({"specversion": "1.0", "id": "1", "source": "/test", "type": "sale", "data": {"amount": amount}});
    let request = Request::post("/").header("content-type", "application/cloudevents+json");
    let server = team.ns.pods("streaming-inbound=orders").await.remove(0);
    let answer = server.try_request("http", request.body(Bytes::from(sale.to_string())).unwrap()).await.unwrap();
    assert_eq!(answer.status(), 202);
    team.ns.wait_ready("streamprocessor", "total").await["status"]["consumerGroup"].text().to_owned()
}

#[tokio::test]
async fn teams_share_names_but_no_events_unless_the_owner_says_so() {
    let (streams, _, kafka) = tokio::join!(release("streamprocessor-controller"), release(KAFKA_CHART), broker());
    let (cluster, server) = (streams.namespace().cluster(), kafka.server(Listener::Plain));
    let (shop, blog) = tokio::join!(Team::new(cluster), Team::new(cluster));
    let (shops, blogs) = tokio::join!(shop.ns.sink("sink"), blog.ns.sink("sink"));
    for name in ["orders", "totals"] {
        assert_eq!(ready_stream(&shop, name, json!({"partitions": 1})).await, name);
        blog.apply(&streaming("Stream", name, json!({"partitions": 1}))).await;
        let claimed = blog.ns.wait_not_ready("stream", name, "TopicClaimed", "spec.topic").await;
        assert!(claimed.condition("Ready")["message"].text().contains("topics.prefixByNamespace"));
    }
    assert_eq!(ready_stream(&blog, "orders", json!({"partitions": 1, "topic": "Blog_Orders"})).await, "Blog_Orders");
    streams.upgrade(json!({"topics": {"prefixByNamespace": true}})).await;
    let blogs_totals = ready_stream(&blog, "totals", json!({"partitions": 1})).await;
    assert_eq!(blogs_totals, format!("{}.totals", blog.ns.name()));
    shop.ns.remove("stream", "totals").await;
    assert_eq!(ready_stream(&shop, "totals", json!({})).await, "totals");

    let (shops_group, _) = tokio::join!(sell(&shop, 5), sell(&blog, 70));
    let has_sum =
        |sum: i64| move |event: &e2e::Received| event.text().replace('\\', "").contains(&format!("\"sum\":{sum}"));
    for (team, topic, sink, sum) in [(&shop, "totals", &shops, 5), (&blog, &blogs_totals, &blogs, 70)] {
        team.apply(&source("own", &server, topic, json!({}))).await;
        sink.wait_for(has_sum(sum)).await;
    }

    let is_refused = |it: &Value| it.condition("Ready")["message"].text().contains("of another namespace");
    for (name, topic) in [("changelog", &*format!("{shops_group}__changelog")), ("foreign", "totals")] {
        blog.apply(&source(name, &server, topic, json!({}))).await;
        blog.ns.wait_for(SOURCE, name, is_refused).await;
    }
    assert_eq!((shops.count(), blogs.count()), (1, 1));
    ready_stream(&shop, "totals", json!({"readers": [blog.ns.name()]})).await;
    blogs.wait_for(has_sum(5)).await;
    // A reader may not write.
    let writing = json!({"metadata": {"annotations": {"weir.dev/dead-letter-topic": "totals"}}});
    blog.apply(&source("own", &server, &blogs_totals, writing)).await;
    blog.ns.wait_for(SOURCE, "own", is_refused).await;
    ready_stream(&shop, "totals", json!({})).await;
    blog.ns.wait_for(SOURCE, "foreign", is_refused).await;

    blog.apply(&streaming("Stream", "orders", json!({"topic": "orders"}))).await;
    blog.ns.wait_not_ready("stream", "orders", "InvalidSpec", "Blog_Orders, which cannot change").await;
    let mount = json!({"image": "idle", "volumeMounts": [{"name": "weir-kafka", "mountPath": "/login"}]});
    blog.apply(&streaming("StreamProcessor", "nosy", json!({"input": [{"name": "totals"}], "container": mount}))).await;
    blog.ns.wait_not_ready("streamprocessor", "nosy", "InvalidSpec", "Kafka login").await;
}
