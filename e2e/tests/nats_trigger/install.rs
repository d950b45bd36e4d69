//! The admin's settings. Each needs another release, so they share a cluster of their own and run one after another.

use async_nats::ConnectOptions;
use e2e::{
    Chart, Cluster, Json, Nats, Release, Value, json,
    manifest::{config_map, object, open_crd, secret},
    tools, workspace,
};

use crate::fixture::*;

#[tokio::test]
async fn the_admins_settings_take_effect() {
    let cluster = Cluster::start().await;
    let users = "authorization { users: [{user: weir, password: p}, {user: tenant, password: p}] }";
    let nats = cluster.namespace_named("nats").await.nats("nats", &format!("{JETSTREAM}\n{users}")).await;
    let release = Release::new(Chart::named(CHART), cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await, "x");
    let fixture = async |name| {
        let client = nats.client_with(ConnectOptions::with_user_and_password("weir".into(), "p".into())).await;
        Fixture::on(cluster.namespace_named(name).await, release.clone(), client)
    };
    let (shop, blog) = (fixture("shop").await, fixture("blog").await);
    let mut values = json!({
        "nats": {
            "url": nats.url(),
            "existingSecret": "login",
            "allowedSubjects": {"*": ["{namespace}.>"], "blog": ["shop.public"]},
            "allowedHosts": ["*.nats.svc.cluster.local"],
        },
        "sinks": {"denyCrossNamespace": true, "allowedHosts": ["*.svc.cluster.local"]},
        "subscriptionsPerNamespace": 4,
    });

    it_takes_over_upstreams_crd_and_whatever_that_let_in(&shop, &values).await;
    it_starts_without_kubeless_and_follows_its_own_secret(&shop).await;
    tenants_stay_apart(&shop, &blog, &nats).await;
    credentials_lift_no_limit_unless_the_controller_has_some(&blog, &nats).await;
    a_function_crd_may_come_later(&shop, &mut values).await;
    a_function_is_judged_by_its_external_name(&blog).await;
    a_namespace_has_only_so_many_subscriptions(&fixture("crowded").await).await;
    upstreams_namespace_setting_and_the_cluster_domain_apply(&shop, &blog, &mut values).await;
}

async fn it_takes_over_upstreams_crd_and_whatever_that_let_in(t: &Fixture, values: &Value) {
    t.apply_json(&open_crd("kubeless.io/v1beta1", "NATSTrigger", "natstriggers")).await;
    for (name, topic) in [("old", json!("shop.a")), ("mistyped", json!(5))] {
        let mut old = trigger(name, json!({"topic": topic, "functionSelector": {}}));
        old["metadata"]["finalizers"] = json!(["kubeless.io/natstrigger"]);
        t.apply_json(&old).await;
    }

    let mut helm = tokio::process::Command::new(tools::HELM.path("helm"));
    helm.args(["install", "x", "--namespace", Cluster::SYSTEM_NAMESPACE, "--take-ownership", "--force-conflicts"]);
    helm.arg(workspace::path("charts").join(CHART)).env("KUBECONFIG", t.cluster().kubeconfig());
    for (name, value) in values.as_object().unwrap() {
        helm.args(["--set-json", &format!("{name}={value}")]);
    }
    let cache = tempfile::tempdir().unwrap();
    let output = helm.env("KUBECACHEDIR", cache.path()).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    t.wait_reason("old", "SecretNotFound").await;
    assert!(t.wait_reason("mistyped", "InvalidSpec").await.starts_with("spec.topic: "));
    t.remove("old").await;
    t.remove("mistyped").await;
}

async fn it_starts_without_kubeless_and_follows_its_own_secret(t: &Fixture) {
    assert!(t.try_get("customresourcedefinition", "functions.kubeless.io").await.is_none());
    let sink = t.sink("sink").await;
    t.trigger("t", json!({"sink": to(&sink)})).await;
    t.wait_reason("t", "SecretNotFound").await;
    for (password, state) in [("wrong", "False"), ("p", "True")] {
        t.release.namespace().apply_json(&secret("login", json!({"username": "weir", "password": password}))).await;
        t.wait_condition(TRIGGER, "t", "Connected", state).await;
    }
    t.wait_ready(TRIGGER, "t").await;
    t.publish("t", "hello").await;
    sink.wait_count(1).await;
    t.remove("t").await;
}

async fn credentials_lift_no_limit_unless_the_controller_has_some(t: &Fixture, nats: &Nats) {
    let (system, sink) = (t.release.namespace(), t.sink("exempt").await);
    let connection = json!({"url": nats.url().replace("://", "://tenant:p@")});
    t.apply_json(&trigger("exempt", json!({"topic": "other.a", "sink": to(&sink), "connection": connection}))).await;
    t.wait_ready(TRIGGER, "exempt").await;
    system.patch("secret", "login", json!({"stringData": {"username": "", "password": ""}})).await;
    t.wait_reason("exempt", "SubjectNotAllowed").await;
    system.apply_json(&secret("login", json!({"username": "weir", "password": "p"}))).await;
    t.wait_ready(TRIGGER, "exempt").await;
    t.remove("exempt").await;
}

async fn tenants_stay_apart(shop: &Fixture, blog: &Fixture, nats: &Nats) {
    let (shops, blogs) = (shop.sink("shops").await, blog.sink("blogs").await);
    let stream = shop.stream().await;
    shop.apply_json(&secret("private", json!({"username": "tenant", "password": "p"}))).await;
    shop.ready_trigger("own", json!({"topic": "public", "sink": to(&shops), "jetStream": {"stream": stream}})).await;
    let unfiltered = json!({"stream_name": stream, "config": {"durable_name": "all", "ack_policy": "explicit"}});
    shop.api("CONSUMER.CREATE.shop.all", unfiltered).await;

    let bound = |consumer| json!({"topic": "", "jetStream": {"stream": stream, "consumer": consumer}});
    let in_shop = json!({"apiVersion": "v1", "kind": "Service", "namespace": "shop", "name": "shops"});
    let spec = |more: &Value| {
        let mut spec = json!({"topic": "blog.a", "sink": to(&blogs)});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        trigger("t", spec)
    };
    blog.apply_json(&spec(&json!({"connection": {"secretRef": {"name": "private"}}}))).await;
    assert!(blog.wait_reason("t", "SecretUnreadable").await.contains("rbac.secrets"));
    let names = ["--resource-name=private", "--resource-name=login"];
    blog.kubectl(&["create", "role", "secrets", "--verb=list,watch", "--resource=secrets", names[0], names[1]]).await;
    blog.kubectl(&["create", "rolebinding", "secrets", "--role=secrets", "--user", &blog.release.user().await]).await;
    blog.wait_reason("t", "SecretNotFound").await;
    for (more, reason) in [
        (json!({"topic": "shop.orders"}), "SubjectNotAllowed"),
        (json!({"topic": "*.public"}), "SubjectNotAllowed"),
        (json!({"topic": "shop.>", "jetStream": {"stream": stream}}), "SubjectNotAllowed"),
        (bound("all"), "SubjectNotAllowed"),
        (bound("weir_shop_own_SINK"), "ConsumerUnsuitable"),
        (json!({"connection": {"secretRef": {"name": "private"}}}), "SecretNotFound"),
        (json!({"connection": {"secretRef": {"name": "login"}}}), "SecretNotFound"),
        // The controller's password is not sent to a server that a trigger names, even to the same one.
        (json!({"connection": {"url": nats.url()}}), "AuthenticationFailed"),
        (json!({"connection": {"url": "blogs.blog.svc.cluster.local"}}), "ServerNotAllowed"),
        (json!({"sink": {"ref": in_shop}}), "SinkNotAllowed"),
        (json!({"sink": to(&shops)}), "SinkNotAllowed"),
        (json!({"sink": {"uri": "http://blogs.blog"}}), "SinkNotAllowed"),
        (json!({"delivery": {"deadLetterSink": to(&shops)}}), "SinkNotAllowed"),
    ] {
        blog.apply_json(&spec(&more)).await;
        blog.wait_reason("t", reason).await;
        shop.publish_numbers("orders", 0..1).await;
    }

    blog.apply_json(&secret("private", json!({"username": "tenant", "password": "p"}))).await;
    let own_identity = json!({"topic": "shop.other", "connection": {"secretRef": {"name": "private"}}});
    for (more, subject) in [(json!({"topic": "shop.public"}), "public"), (own_identity, "other")] {
        blog.apply_json(&spec(&more)).await;
        blog.wait_ready(TRIGGER, "t").await;
        shop.publish(subject, subject).await;
        blogs.wait_for(|event| event.text() == subject).await;
    }
    shops.wait_count(1).await;
    assert_eq!((texts(&blogs), shops.count()), (vec!["public".to_owned(), "other".to_owned()], 1));
    blog.remove("t").await;
}

async fn a_function_crd_may_come_later(t: &Fixture, values: &mut Value) {
    t.trigger("functions", json!({})).await;
    t.wait_reason("functions", "NoTargets").await;
    let pod = t.controller().await;
    values["functionCrd"] = json!({"install": true});
    t.release.upgrade(values.clone()).await;
    t.wait_condition("customresourcedefinition", "functions.kubeless.io", "Established", "True").await;
    let _function = t.function("f").await;
    t.wait_functions("functions", &["f"]).await;
    assert_eq!(t.controller().await.name(), pod.name());
}

async fn a_function_is_judged_by_its_external_name(t: &Fixture) {
    let _sink = t.sink("real").await;
    let alias = |target: &str| {
        object(
            "v1",
            "Service",
            "alias",
            json!({"type": "ExternalName", "externalName": target, "ports": [{"port": 80}]}),
        )
    };
    t.apply_json(&alias("elsewhere.invalid")).await;
    t.apply_json(&function("alias")).await;
    t.trigger("alias", json!({})).await;
    t.wait_not_ready(TRIGGER, "alias", "SinkNotAllowed", "elsewhere.invalid").await;
    t.apply_json(&alias(&format!("real.{}.svc.cluster.local", t.name()))).await;
    t.wait_ready(TRIGGER, "alias").await;
    t.remove("alias").await;
}

async fn a_namespace_has_only_so_many_subscriptions(t: &Fixture) {
    let (f, _g) = (t.function("f").await, t.function("g").await);
    t.ready_trigger("older", json!({})).await;
    t.ready_trigger("t", json!({"jetStream": {"stream": t.stream().await}})).await;
    let _h = t.function("h").await;
    t.wait_not_ready(TRIGGER, "t", "NamespaceTooLarge", "subscriptionsPerNamespace").await;
    t.store("t", 0..5).await;

    let (audit, user) = (t.cluster().audit(), t.release.user().await);
    t.release.restart().await;
    t.ready_trigger("youngest", json!({"functionSelector": selecting("g")})).await;
    assert!(audit.writes_in(&user, t.name()).iter().all(|write| write.name != "t"));
    t.wait_functions("older", &["f", "g", "h"]).await;
    let durables = t.consumers().await;
    assert!(durables.len() >= 2 && durables.iter().all(|it| it["config"]["inactive_threshold"].is_null()));
    assert_eq!(f.count(), 0);
    t.remove("older").await;
    t.wait_all(&f, 0..5).await;
}

async fn upstreams_namespace_setting_and_the_cluster_domain_apply(shop: &Fixture, blog: &Fixture, values: &mut Value) {
    let config = config_map("kubeless-config", json!({"functions-namespace": "shop"}));
    shop.cluster().namespace_named("kubeless").await.apply_json(&config).await;
    let old = shop.controller().await;
    values["sinks"]["clusterDomain"] = "cluster.invalid".into();
    values["sinks"]["allowedHosts"] = json!(["*.svc.cluster.invalid"]);
    shop.release.upgrade(values.clone()).await;
    shop.release.namespace().wait_gone("pod", old.name()).await;

    blog.trigger("unserved", json!({})).await;
    shop.ready_trigger("domain", json!({"delivery": {"retry": 0}})).await;
    assert!(blog.get(TRIGGER, "unserved").await["metadata"]["finalizers"].is_null());
    shop.publish("domain", "").await;
    let event = shop.wait_event("DeliveryFailed", "").await;
    assert!(event["message"].text().contains("http://f.shop.svc.cluster.invalid/"), "{event}");
}
