//! TLS and SASL against the broker's listeners, and Secrets that change.

use e2e::{Listener, Value, json};

use crate::fixture::*;

fn spec(it: &Fixture, listener: Listener, net: Value) -> Value {
    json!({"spec": {"bootstrapServers": [it.kafka.server(listener)], "net": net, "initialOffset": "latest"}})
}

fn sasl(mechanism: &str, password: &str) -> Value {
    let [user, password, mechanism] = ["user", password, mechanism].map(|key| from_secret("auth", key));
    json!({"sasl": {"enable": true, "user": user, "password": password, "type": mechanism}})
}

fn tls(identifies: bool) -> Value {
    let [cert, key] = ["cert", "key"].map(|key| identifies.then(|| from_secret("auth", key)));
    json!({"tls": {"enable": true, "caCert": from_secret("auth", "ca"), "cert": cert, "key": key}})
}

async fn credentials(it: &Fixture, user: &str, password: &str, identity: usize) {
    let (cert, key) = it.kafka.client_identity(identity);
    assert!(key.contains("BEGIN RSA PRIVATE KEY"));
    let data = json!({
        "user": user, "password": password, "wrong": "hunter2", "ca": it.kafka.ca(), "cert": cert, "key": key,
        "plain": "PLAIN", "256": "SCRAM-SHA-256", "512": "SCRAM-SHA-512",
    });
    it.ns.apply_json(&secret("auth", data)).await;
}

#[tokio::test]
async fn each_way_of_connecting_works_and_a_wrong_one_says_why() {
    let it = Fixture::shared(1).await;
    let good = [
        ("tls", Listener::Tls, tls(false)),
        ("mutual", Listener::MutualTls, tls(true)),
        ("plain", Listener::Sasl, sasl("plain", "password")),
        ("scram-256", Listener::Sasl, sasl("256", "password")),
        ("scram-512", Listener::SaslTls, merged(sasl("512", "password"), tls(false))),
    ];
    for (name, listener, net) in &good {
        it.apply(name, spec(&it, *listener, net.clone())).await;
    }
    it.not_ready("tls", "AuthSecret", "Secret auth does not exist").await;
    credentials(&it, "alice", "alice-secret", 0).await;

    let one =
        json!({"protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512", "user": "bob", "password": "bob-secret"});
    it.ns.apply_json(&secret("one", merged(one, json!({"ca.crt": it.kafka.ca()})))).await;
    for (name, namespace) in [("own", it.ns.name()), ("foreign", "default")] {
        let auth = json!({"SecretSpec": {"ref": {"name": "one", "namespace": namespace}}});
        let change = json!({"spec": {"template": {"spec": {"auth": auth}}}});
        it.ns.apply_json(&group(name, &it.kafka.server(Listener::SaslTls), &it.topic, &it.sink.url(), change)).await;
    }
    it.apply("wrong", spec(&it, Listener::Sasl, sasl("512", "wrong"))).await;
    it.apply("untrusted", spec(&it, Listener::Tls, json!({"tls": {"enable": true}}))).await;

    for (name, ..) in &good {
        it.ns.wait_ready(SOURCE, name).await;
    }
    it.produce(0..1).await;
    let mut senders = Vec::from_iter(it.sink.wait_count(6).await.iter().map(|it| it.header("ce-source").to_owned()));
    senders.sort();
    senders.dedup();
    assert_eq!(senders.len(), 6);
    it.ns.wait_not_ready(GROUP, "foreign", "AuthSecret", "another namespace").await;
    assert!(!it.not_ready("wrong", "InitializeOffset", "SASL authentication error").await.contains("hunter2"));
    it.not_ready("untrusted", "InitializeOffset", "certificate verify failed").await;
}

#[tokio::test]
async fn secrets_rotate_under_load_with_no_loss_or_repeat() {
    let it = Fixture::shared(2).await;
    credentials(&it, "alice", "alice-secret", 0).await;
    it.ready("a", spec(&it, Listener::Sasl, sasl("256", "password"))).await;
    let (group, process, load) = (it.group_id("a"), it.dispatcher(0).pid(), it.load(0));
    let members = it.kafka.members(&group).await;
    credentials(&it, "bob", "bob-secret", 0).await;
    // The broker has the client log in again twice in this time.
    it.sink.wait_count(it.sink.count() + 800).await;
    assert_eq!(it.kafka.members(&group).await, members);

    it.ready("a", spec(&it, Listener::MutualTls, tls(true))).await;
    let members = it.kafka.members(&group).await;
    credentials(&it, "bob", "bob-secret", 1).await;
    let rejoined = async || it.kafka.members(&group).await.iter().any(|id| !members.contains(id));
    it.ns.wait_until("a client with the new certificate", rejoined).await;
    it.flowing().await;
    let end = load.stop().await;
    it.receive_exactly(0..end).await;

    // That the running client takes new passwords shows when one is wrong.
    it.ready("a", spec(&it, Listener::Sasl, sasl("256", "password"))).await;
    credentials(&it, "bob", "hunter2", 1).await;
    it.not_ready("a", "ConsumerBinding", "uthentication").await;
    credentials(&it, "alice", "alice-secret", 1).await;
    it.produce(end..end + 2).await;
    it.receive_exactly(end..end + 2).await;
    it.ns.wait_ready(SOURCE, "a").await;
    assert!(it.dispatcher(0).pid() == process && !it.dispatcher(0).logs().contains("hunter2"));
}

#[tokio::test]
async fn a_source_whose_secret_goes_first_still_hands_its_offsets_on() {
    let it = Fixture::shared(1).await;
    let source =
        |id: &str| merged(spec(&it, Listener::Sasl, sasl("plain", "password")), json!({"spec": {"consumerGroup": id}}));
    credentials(&it, "alice", "alice-secret", 0).await;
    it.ready("a", source("knative-kafka-source-0a1b2c3d-1111-2222-3333-555555555555")).await;
    it.produce(0..3).await;
    it.receive_exactly(0..3).await;
    it.ns.remove("secret", "auth").await;
    it.wait_saved("a").await;
    it.ns.remove(SOURCE, "a").await;

    it.produce(3..6).await;
    credentials(&it, "alice", "alice-secret", 0).await;
    it.apply("a", source("")).await;
    it.receive_exactly(3..6).await;
}
