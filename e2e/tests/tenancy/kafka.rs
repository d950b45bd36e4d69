//! What a team cannot borrow from the Kafka controller and its dispatchers.

use e2e::{
    Cluster, Json, Kafka, Listener, Value, json,
    manifest::{config_map, object, secret},
    merged,
};

use crate::fixture::*;

const INTERNAL: &str = "internal.kafka.eventing.knative.dev/v1alpha1";
const MAY_NOT_READ: &str = "only a user who may read Secret login";

fn net() -> Value {
    let from = |key| json!({"secretKeyRef": {"name": "login", "key": key}});
    json!({"sasl": {"enable": true, "user": from("user"), "password": from("password")}})
}

fn dispatcher() -> String {
    format!("system:serviceaccount:{}:consumergroup-dispatcher", Cluster::SYSTEM_NAMESPACE)
}

#[tokio::test]
async fn a_secret_goes_only_where_one_who_may_read_it_sends_it() {
    let (release, kafka) = tokio::join!(release(KAFKA_CHART), broker());
    let team = Team::new(release.namespace().cluster()).await;
    let (ns, topic, server) = (&team.ns, team.ns.name(), kafka.server(Listener::Sasl));
    let sink = ns.sink("sink").await;
    kafka.create_topic(topic, 1).await;
    for name in ["login", "unrelated"] {
        ns.apply_json(&secret(name, json!({"user": "alice", "password": "alice-secret"}))).await;
    }
    let with_login = source("a", &server, topic, json!({"spec": {"net": net()}}));
    team.refused(&with_login, MAY_NOT_READ).await;
    for auth in [json!({"NetSpec": net()}), json!({"SecretSpec": {"ref": {"name": "login", "namespace": topic}}})] {
        let configs = json!({"Configs": {"group.id": "g", "bootstrap.servers": server}});
        let pod = json!({"podName": "p", "podNamespace": "n"});
        let spec = json!({"topics": [topic], "configs": configs, "subscriber": {"uri": sink.url()}, "auth": auth, "podBind": pod});
        team.refused(&object(INTERNAL, "ConsumerGroup", "g", json!({"template": {"spec": spec}})), MAY_NOT_READ).await;
        team.refused(&object(INTERNAL, "Consumer", "c", spec), MAY_NOT_READ).await;
    }

    // What the admin has made, the user can apply again and scale, but not point elsewhere.
    ns.apply_json(&with_login).await;
    ns.wait_ready(SOURCE, "a").await;
    team.apply(&merged(with_login.clone(), json!({"spec": {"consumers": 2}}))).await;
    let elsewhere =
        merged(with_login.clone(), json!({"spec": {"bootstrapServers": [kafka.server(Listener::SaslTls)]}}));
    team.refused(&elsewhere, MAY_NOT_READ).await;
    team.refused(&merged(with_login.clone(), json!({"spec": {"topics": ["other"]}})), MAY_NOT_READ).await;
    let writing = json!({"metadata": {"annotations": {"weir.dev/dead-letter-topic": "other"}}});
    team.refused(&merged(with_login, writing), MAY_NOT_READ).await;
    Kafka::produce(&kafka.client(&[]), topic, [(0, "1")]).await;
    sink.wait_count(1).await;

    let (user, named) = (dispatcher(), |name| format!("--field-selector=metadata.name={name}"));
    ns.kubectl(&["--as", &user, "get", "secrets", &named("login")]).await;
    refused(ns, &user, &["get", "secrets", &named("unrelated")], "forbidden").await;
    refused(ns, &user, &["get", "secrets"], "forbidden").await;
    refused(ns, &user, &["create", "token", "default"], "forbidden").await;
    let consumer = ns.list("consumers", "").await.remove(0);
    let held = json!({"metadata": {"annotations": {"weir.dev/undeliverable": "drop"}}});
    for change in [json!({"spec": {"subscriber": {"uri": "/x"}}}), held] {
        let part = json!({"apiVersion": INTERNAL, "kind": "Consumer", "metadata": {"name": consumer.name()}});
        let file = written(&merged(part, change));
        let apply = ["apply", "--server-side", "--force-conflicts", "--dry-run=server", "--filename"];
        refused(ns, &user, &[&apply[..], &[file.path().to_str().unwrap()]].concat(), "may change only its report")
            .await;
    }
    let controller = release.user().await;
    let role = ["create", "role", "weir-dispatcher-x", "--dry-run=server", "--verb=list,watch", "--resource=secrets"];
    refused(ns, &controller, &role, "only the right to read Secrets by name").await;
    let role = format!("weir-dispatcher-{}", consumer.uid());
    refused(
        ns,
        &controller,
        &["patch", "rolebinding", &role, "--dry-run=server", "--patch", r#"{"subjects":[{"kind":"User","name":"x"}]}"#],
        "only to the dispatchers",
    )
    .await;

    team.grant(
        "login",
        json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["login"], "verbs": ["get"]}),
    )
    .await;
    team.apply(&elsewhere).await;
    ns.remove(SOURCE, "a").await;
    refused(ns, &user, &["get", "secrets", &named("login")], "forbidden").await;
}

#[tokio::test]
async fn a_sinks_login_goes_only_where_one_who_may_read_it_sends_it() {
    let (release, kafka) = tokio::join!(release(KAFKA_CHART), broker());
    let (team, server) = (Team::new(release.namespace().cluster()).await, kafka.server(Listener::Plain));
    let sink = team.ns.sink("sink").await;
    let login = json!({"metadata": {"annotations": {"weir.dev/sink-secret": "login"}}});
    let configs = json!({"Configs": {"group.id": "g", "bootstrap.servers": server}});
    let spec = json!({"topics": ["t"], "configs": configs, "subscriber": {"uri": sink.url()}});
    let spec = merged(spec, json!({"podBind": {"podName": "p", "podNamespace": "n"}}));
    let group = object(INTERNAL, "ConsumerGroup", "g", json!({"template": {"spec": spec}}));
    let idle = source("a", &server, "t", merged(login.clone(), json!({"spec": {"consumers": 0}})));
    for named in [
        idle.clone(),
        merged(group.clone(), login.clone()),
        merged(group, json!({"spec": {"template": login}})),
        merged(object(INTERNAL, "Consumer", "c", spec), login.clone()),
    ] {
        team.refused(&named, MAY_NOT_READ).await;
    }
    team.ns.apply_json(&idle).await;
    team.apply(&merged(idle.clone(), json!({"spec": {"ordering": "unordered"}}))).await;
    team.refused(&merged(idle, json!({"spec": {"sink": {"ref": {"name": "other"}}}})), MAY_NOT_READ).await;
}

#[tokio::test]
async fn a_dispatcher_calls_nothing_on_its_own_loopback_interface() {
    let (release, kafka) = tokio::join!(release(KAFKA_CHART), broker());
    let team = Team::new(release.namespace().cluster()).await;
    let (topic, server) = (team.ns.name(), kafka.server(Listener::Plain));
    team.ns.sink("sink").await;
    kafka.create_topic(topic, 1).await;
    Kafka::produce(&kafka.client(&[]), topic, [(0, "1")]).await;
    // The dispatcher's own metrics are there.
    let to = |host: &str| json!({"spec": {"sink": {"ref": null, "uri": format!("http://{host}:9090/metrics")}, "delivery": {}}});
    for (name, server, change, reason) in [
        ("address", server.as_str(), to("127.0.0.1"), "ConsumerBinding"),
        ("name", &server, to("localhost"), "SinkUnavailable"),
        ("broker", "localhost:9090", json!({}), "ConsumerBinding"),
        ("controller", "localhost:9090", json!({"spec": {"initialOffset": "latest"}}), "InitializeOffset"),
    ] {
        team.apply(&source(name, server, topic, change)).await;
        team.ns
            .wait_for(SOURCE, name, |it| {
                let ready = it.condition("Ready");
                // Where there are Streams, the controller asks the broker before the dispatcher does.
                [reason, "ReconcileContract"].contains(&ready["reason"].text())
                    && ready["message"].text().contains("allowLocalDestinations")
            })
            .await;
    }
}

#[tokio::test]
async fn a_team_cannot_move_or_delete_the_offsets_of_another() {
    let (release, kafka) = tokio::join!(release(KAFKA_CHART), broker());
    let cluster = release.namespace().cluster();
    let (shop, blog) = tokio::join!(Team::new(cluster), Team::new(cluster));
    let (topic, server) = (shop.ns.name(), kafka.server(Listener::Plain));
    kafka.create_topic(topic, 1).await;
    Kafka::produce(&kafka.client(&[]), topic, [(0, "1"), (0, "2")]).await;
    tokio::join!(shop.ns.sink("sink"), blog.ns.sink("sink"));
    for (name, group) in [("named", json!(topic)), ("generated", Value::Null)] {
        let idle = |group: &Value| json!({"spec": {"consumers": 0, "initialOffset": "latest", "consumerGroup": group}});
        shop.apply(&source(name, &server, topic, idle(&group))).await;
        let group = shop.ns.wait_ready(SOURCE, name).await["spec"]["consumerGroup"].take();
        if name == "generated" {
            // Its offsets wait for its return.
            shop.ns.remove(SOURCE, name).await;
        }
        let asks =
            json!({"weir.dev/replay-id": "1", "weir.dev/replay-to": "earliest", "weir.dev/deletion-policy": "delete"});
        blog.apply(&source(name, &server, topic, merged(idle(&group), json!({"metadata": {"annotations": asks}}))))
            .await;
        let refused =
            blog.ns.wait_for(SOURCE, name, |it| it.condition("Replayed")["reason"] == "GroupNotAllowed").await;
        blog.ns.remove(SOURCE, name).await;
        blog.ns.wait_gone("consumergroup", refused.uid()).await;
        assert_eq!(kafka.committed(group.text(), topic, 1).await[&0], 2, "{name}");
    }
}

#[tokio::test]
async fn a_team_that_wants_the_whole_pool_makes_room_for_another() {
    let cluster = Cluster::start().await;
    let values = json!({"scheduler": {"maxDispatchers": 1, "podCapacity": 10}});
    let release = cluster.shared_release(KAFKA_CHART, values).await;
    let (shop, blog) = tokio::join!(Team::new(&cluster), Team::new(&cluster));
    let placed = async |team: &Team, count: u32| {
        team.ns.wait_for(SOURCE, "a", |it| it["status"]["placements"][0]["vreplicas"] == count).await
    };
    let wanting = |count: u32| source("a", "kafka.invalid:9092", "t", json!({"spec": {"consumers": count}}));
    shop.apply(&wanting(10_000)).await;
    placed(&shop, 10).await;
    blog.apply(&wanting(3)).await;
    tokio::join!(placed(&blog, 3), placed(&shop, 7));

    // A feature that the chart has not granted says which value it needs.
    release.namespace().apply_json(&config_map("config-features", json!({"authentication-oidc": "enabled"}))).await;
    blog.ns
        .wait_for(SOURCE, "a", |it| it.condition("OIDCIdentityCreated")["message"].text().contains("rbac.oidc"))
        .await;
    release.upgrade(json!({"rbac": {"oidc": true}})).await;
    let source = blog.ns.wait_condition(SOURCE, "a", "OIDCIdentityCreated", "True").await;
    refused(&blog.ns, &dispatcher(), &["create", "token", "default"], "made for a sender").await;
    let controller = release.user().await;
    refused(&blog.ns, &controller, &["create", "serviceaccount", "other", "--dry-run=server"], "made for a sender")
        .await;
    blog.ns
        .kubectl(&["--as", &dispatcher(), "create", "token", source["status"]["auth"]["serviceAccountName"].text()])
        .await;
}
