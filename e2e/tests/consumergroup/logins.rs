//! Logging in to a sink with a Secret.

use e2e::{Certificate, Reply, json};

use crate::fixture::*;

#[tokio::test]
async fn a_login_goes_to_the_sink_alone_and_rotates_without_a_loss() {
    let it = Fixture::shared(1).await;
    let dead = it.ns.sink("dead").await;
    let login = annotations(json!({"weir.dev/sink-secret": "login"}));
    it.produce(0..2).await;
    it.apply("a", merged(login.clone(), json!({"spec": {"delivery": {"deadLetterSink": {"uri": dead.url()}}}}))).await;
    it.not_ready("a", "InvalidSinkSecret", "does not exist").await;
    it.ns.apply_json(&secret("login", json!({"header.Host": "x"}))).await;
    it.not_ready("a", "InvalidSinkSecret", "header.Host").await;
    assert_eq!(it.sink.count(), 0);

    it.ns.remove("secret", "login").await;
    it.sink.reply_with(|request| Reply::status(if number(request) == 1 { 400 } else { 202 }));
    it.ns.apply_json(&secret("login", json!({"token": "old"}))).await;
    assert_eq!(dead.wait_count(1).await[0].header("authorization"), "");
    assert!(it.sink.take().iter().all(|request| request.header("authorization") == "Bearer old"));
    let load = it.load(2);
    it.flowing().await;
    it.ns.apply_json(&secret("login", json!({"token": "new"}))).await;
    it.sink.wait_for(|request| request.header("authorization") == "Bearer new").await;
    let end = load.stop().await;
    it.receive_exactly(2..end).await;

    let host = format!("secure.{}.svc.cluster.local", it.ns.name());
    let [server, trusted, other] = [&*host, "client", "client"].map(|name| Certificate::new(&[name]).unwrap());
    let _proxy = it.ns.tls_proxy("secure", "sink", &server, &trusted.ca).await;
    let identity =
        |of: &Certificate| secret("login", json!({"tls.crt": of.cert, "tls.key": of.key, "ca.crt": server.ca}));
    it.ns.apply_json(&identity(&other)).await;
    it.not_ready("a", "InvalidSinkSecret", "https://").await;
    let sink = json!({"ref": null, "uri": format!("https://{host}")});
    it.apply("a", merged(json!({"spec": {"sink": sink, "delivery": {"retry": 0}}}), login)).await;
    it.produce(end..end + 2).await;
    it.ns.wait_for(SOURCE, "a", |source| source.to_string().contains("could not be reached")).await;
    assert_eq!(it.sink.count(), 0);
    it.ns.apply_json(&identity(&trusted)).await;
    it.receive_exactly(end..end + 2).await;
}
