//! Logging in to a sink.

use e2e::{Certificate, Reply, json, manifest::secret};

use crate::fixture::*;

#[tokio::test]
async fn a_login_is_for_the_sink_alone_and_rotates_without_loss() {
    let t = Fixture::new().await;
    let (sink, function) = (t.sink("sink").await, t.function("f").await);
    let host = format!("secure.{}.svc.cluster.local", t.name());
    let [server, old, new] = [&*host, "client", "client"].map(|name| Certificate::new(&[name]).unwrap());
    let _proxy = t.tls_proxy("secure", "sink", &server, &new.ca).await;
    sink.reply_with(|event| Reply::status(if event.header("authorization") == "Bearer new" { 200 } else { 401 }));
    let spec = json!({
        "functionSelector": {}, "sink": {"uri": format!("https://{host}")}, "sinkSecretRef": {"name": "login"},
        "concurrency": 4, "jetStream": {"stream": t.stream().await},
    });
    t.trigger("t", spec).await;
    t.wait_not_ready(TRIGGER, "t", "InvalidSinkSecret", "does not exist").await;
    t.store("t", 0..20).await;
    t.wait_all(&function, 0..20).await;

    let log_in = async |client: &Certificate, token: &str| {
        let data = json!({"ca.crt": server.ca, "tls.crt": client.cert, "tls.key": client.key, "token": token});
        t.apply_json(&secret("login", data)).await;
    };
    log_in(&old, "old").await;
    t.wait_until("refused handshakes", async || t.metric("t", "retries_total", &[]).await > 0).await;
    assert_eq!(sink.count(), 0);
    log_in(&new, "old").await;
    sink.wait_count(1).await;
    log_in(&new, "new").await;
    t.wait_metric("t", "messages_delivered_total", 40).await;
    let accepted = sink.received().into_iter().filter(|event| event.header("authorization") == "Bearer new");
    assert_eq!(sorted(accepted.map(|event| event.text().parse().unwrap()).collect()), Vec::from_iter(0..20));
    assert!(function.received().iter().all(|call| call.header("authorization").is_empty()));
}
