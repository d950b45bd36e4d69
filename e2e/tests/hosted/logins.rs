//! OAUTHBEARER with client credentials, and the Secrets that Strimzi makes.

use e2e::{
    Json, Kafka, Listener, Namespace, Sink, Value, json,
    manifest::{object, secret},
    merged,
};
use http::Request;

use crate::fixture::*;

const SALES: &str = "refused-sales";
const TOTALS: &str = "capped-totals";
const TOTAL: &str = "refused-total";
const CLUSTER_CA: &str = "my-cluster-cluster-ca-cert";

pub(crate) struct Shop {
    ns: Namespace,
    sink: Sink,
}

impl Shop {
    async fn post(&self, number: i64) {
        let sale = json!({"specversion": "1.0", "id": number.to_string(), "source": "/test", "type": "sale", "subject": "k", "data": {"amount": 1}});
        let accepted = async || {
            let request = Request::post("/").header("content-type", "application/cloudevents+json");
            let server = self.ns.pods("streaming-inbound=in").await.pop().ok_or("no pod")?;
            let answer = server.try_request("http", request.body(sale.to_string().into()).unwrap()).await?;
            if answer.status() == 202 { Ok(()) } else { Err(answer.into_body()) }
        };
        self.ns.eventually("the Inbound to accept", accepted).await;
        self.wait_total(number).await;
    }

    /// With a key, the plugin writes to Kafka itself.
    async fn send(&self) {
        self.ns.weir(&["send", &format!("stream/{SALES}"), "--key=k", "-d", r#"{"amount": 1}"#]).await;
    }

    async fn wait_total(&self, sum: i64) {
        self.sink.wait_for(|event| event.text().replace('\\', "").contains(&format!("\"sum\":{sum}"))).await;
    }
}

fn at(name: &str, key: &str) -> Value {
    json!({"secretKeyRef": {"name": name, "key": key}})
}

fn by_token(secret: &str) -> Value {
    json!({"sasl": {"enable": true, "type": at(secret, "sasl.mechanism")}})
}

fn trusting() -> Value {
    json!({"tls": {"enable": true, "caCert": at(CLUSTER_CA, "ca.crt")}})
}

/// With the keys that Strimzi gives them. The cluster is replacing its authority, and its broker still has the old one.
async fn apply_strimzi_secrets(ns: &Namespace, kafka: &Kafka) {
    let ((cert, key), (next_authority, _)) = (kafka.client_identity(0), kafka.client_identity(1));
    let jaas =
        r#"org.apache.kafka.common.security.scram.ScramLoginModule required username="alice" password="alice-secret";"#;
    for (name, data) in [
        ("scram-user", json!({"password": "alice-secret", "sasl.jaas.config": jaas})),
        (
            "tls-user",
            json!({"ca.crt": cert, "user.crt": cert, "user.key": key, "user.p12": "\0", "user.password": "p"}),
        ),
        (
            CLUSTER_CA,
            json!({"ca.crt": next_authority, "ca-2026-01-31T12-00-00Z.crt": kafka.ca(), "ca.p12": "\0", "ca.password": "p"}),
        ),
    ] {
        ns.apply_json(&secret(name, data)).await;
    }
}

pub(crate) async fn a_pipeline_logs_in_with_tokens(site: &Site) -> Shop {
    let (ns, issuer) = (site.namespace("shop").await, &site.hosted.issuer);
    let shop = Shop { sink: ns.sink("sink").await, ns: ns.clone() };
    for client in ["login", "rotating"] {
        ns.apply_json(&secret(client, issuer.register(client, "hunter2"))).await;
    }
    let processor = json!({
        "input": [{"name": SALES}],
        "state": {"name": TOTALS, "parameterName": "total"},
        "container": {"image": "weir.invalid/example-total"},
    });
    let objects = [
        streaming("Stream", SALES, json!({})),
        streaming("Stream", TOTALS, json!({})),
        streaming("Inbound", "in", json!({"streamName": SALES, "key": "subject", "kafkaSecretName": "rotating"})),
        streaming("StreamProcessor", TOTAL, processor),
        site.source("out", TOTALS, Listener::SaslTls, merged(by_token("rotating"), trusting())),
    ];
    apply_strimzi_secrets(&ns, &site.hosted.kafka).await;
    for object in &objects {
        ns.apply_json(object).await;
    }
    shop.post(1).await;
    let group = ns.wait_ready(PROCESSOR, TOTAL).await["status"]["consumerGroup"].take();
    for role in ["changelog", "repartition", "dead-letters"] {
        let settings = site.settings(&format!("{}__{role}", group.text())).await.unwrap();
        assert_eq!(settings["max.message.bytes"], "8388608");
    }
    shop.send().await;

    // The broker ends a session when its token expires.
    let rotated = issuer.register("rotating", "rotated");
    for (kind, name) in [("inbound", "in"), (SOURCE, "out")] {
        says(&ns, kind, name, "answered 401 Unauthorized: invalid_client").await;
    }
    ns.apply_json(&secret("rotating", rotated)).await;
    shop.post(3).await;
    assert!(issuer.issued("controller") > 1 && issuer.issued("login") > 2, "each has outlasted its first token");
    shop
}

pub(crate) async fn sources_take_the_secrets_of_strimzi_and_name_what_is_wrong(site: &Site) {
    let (ns, kafka, issuer) = (site.namespace("readers").await, &site.hosted.kafka, &site.hosted.issuer);
    let sink = ns.sink("sink").await;
    kafka.create_topic("news", 1).await;
    Kafka::produce(&kafka.client(&[]), "news", [(0, "1")]).await;
    apply_strimzi_secrets(&ns, kafka).await;
    let client = issuer.register("reader-form", "a+b c");
    for (name, data) in [
        ("token", client.clone()),
        ("scope", merged(client.clone(), json!({"sasl.oauthbearer.scope": "all"}))),
        ("audience", merged(client.clone(), json!({"sasl.oauthbearer.audience": "other"}))),
        ("extensions", merged(client.clone(), json!({"sasl.oauthbearer.extensions": null}))),
        ("untrusted", merged(client, json!({"https.ca.pem": null}))),
        ("unknown", json!({"api-key": "k", "api-secret": "hunter2"})),
    ] {
        ns.apply_json(&secret(name, data)).await;
    }
    let scram = json!({"sasl": {"enable": true, "password": at("scram-user", "password")}});
    let mutual = json!({"tls": {"cert": at("tls-user", "user.crt"), "key": at("tls-user", "user.key")}});
    ns.apply_json(&site.source("scram", "news", Listener::SaslTls, merged(scram, trusting()))).await;
    ns.apply_json(&site.source("mutual", "news", Listener::MutualTls, merged(mutual, trusting()))).await;
    let groups = [
        ("token", Listener::Sasl, None),
        ("scram-user", Listener::Sasl, None),
        ("tls-user", Listener::MutualTls, Some("name the Secret <cluster>-cluster-ca-cert too")),
        ("unknown", Listener::Plain, Some("It has the keys api-key, api-secret")),
        ("scope", Listener::Sasl, Some("answered 400 Bad Request: invalid_scope")),
        ("audience", Listener::Sasl, Some("invalid_token")),
        ("extensions", Listener::Sasl, Some("extensions are invalid")),
        ("untrusted", Listener::Sasl, Some("invalid peer certificate")),
    ];
    for (name, listener, _) in groups {
        let consumer = json!({
            "topics": ["news"],
            "configs": {"Configs": {"group.id": name, "bootstrap.servers": kafka.server(listener)}},
            "delivery": {"initialOffset": "earliest"},
            "subscriber": {"uri": sink.url()},
            "auth": {"SecretSpec": {"ref": {"name": name}}},
        });
        let spec = json!({"template": {"spec": consumer}});
        ns.apply_json(&object("internal.kafka.eventing.knative.dev/v1alpha1", "ConsumerGroup", name, spec)).await;
    }
    for (name, refusal) in groups.iter().filter_map(|(name, _, refusal)| Some((name, (*refusal)?))) {
        says(&ns, "consumergroup", name, refusal).await;
        ns.delete("consumergroup", name).await;
    }
    assert_eq!(sink.wait_count(4).await.len(), 4);
}

/// Only the controller knows which hosts a namespace may call, so it must see a changed Secret first.
pub(crate) async fn a_dispatcher_leaves_a_new_token_endpoint_to_the_controller(site: &Site) {
    let (ns, issuer) = (site.namespace("moved").await, &site.hosted.issuer);
    let (_sink, endpoint) = tokio::join!(ns.sink("sink"), ns.sink("endpoint"));
    let login = issuer.register("moving", "hunter2");
    ns.apply_json(&secret("login", login.clone())).await;
    ns.apply_json(&site.source("moved", "news", Listener::Sasl, by_token("login"))).await;
    ns.wait_ready(SOURCE, "moved").await;

    site.sources.stop().await;
    let moved = json!({"sasl.oauthbearer.token.endpoint.url": endpoint.url()});
    ns.apply_json(&secret("login", merged(login, moved))).await;
    let before = issuer.issued("moving");
    ns.wait_until("two more tokens from the old endpoint", async || issuer.issued("moving") >= before + 2).await;
    assert_eq!(endpoint.count(), 0);
    site.sources.upgrade(json!({"replicas": 1})).await;
    endpoint.wait_count(1).await;
}

pub(crate) async fn the_pipeline_moves_to_the_secrets_of_strimzi(site: &Site, shop: &Shop) {
    let kafka = &site.hosted.kafka;
    apply_strimzi_secrets(site.streams.namespace(), kafka).await;
    // A new processor must find its topics by their markers.
    let processor = shop.ns.get(PROCESSOR, TOTAL).await["spec"].take();
    tokio::join!(shop.ns.remove(PROCESSOR, TOTAL), shop.ns.remove("inbound", "in"));
    let login = json!({
        "brokers": [kafka.server(Listener::MutualTls)],
        "secretName": "tls-user",
        "workloadSecretName": "tls-user",
        "caSecretName": CLUSTER_CA,
    });
    site.streams.upgrade(json!({"kafka": login, "topics": {"allowed": ["*=*"]}})).await;
    shop.ns.apply_json(&streaming("Inbound", "in", json!({"streamName": SALES, "key": "subject"}))).await;
    let processor = ready(&shop.ns, "StreamProcessor", TOTAL, processor).await;
    assert!(processor.condition("NoGaps").is_null(), "{processor}");
    shop.send().await;
    shop.post(5).await;
}
