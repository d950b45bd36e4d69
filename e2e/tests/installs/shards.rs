//! Two releases of each chart, for different namespaces.

use e2e::{
    ApiRequest, Audit, Chart, Json, Namespace, Release,
    controllers::{self, CONSUMER_GROUP, CONTAINER_SOURCE, NATS_TRIGGER},
    json, metric,
};

use crate::{
    Fleet, Site, Tenant,
    permissions::may,
    tenant::{apply_workloads, kinds},
};

/// What a shard may ask for without a namespace. Discovery has no resource.
const CLUSTER_SCOPED: [&str; 4] = ["customresourcedefinitions", "", "nodes", "mutatingwebhookconfigurations"];

/// `first` serves `shop` alone. Returns the second shard, which serves `blog` and `spare`.
pub(crate) async fn two_shards_touch_only_their_own(site: &Site, first: &Fleet, shop: &Tenant) -> Fleet {
    let audit = shop.ns.cluster().audit();
    let unserved = site.namespace("unserved").await;
    apply_workloads(&unserved).await;
    let mut second = Fleet::default();
    for descriptor in controllers::ALL {
        // Each in a namespace of its own, except that two pools of dispatchers share one.
        let (namespace, values) = if descriptor.chart == CONSUMER_GROUP.chart {
            (first.get(descriptor).release.namespace().clone(), json!({"poolPrefix": "second"}))
        } else {
            (site.namespace(descriptor.chart).await, json!({}))
        };
        second.add(descriptor, &namespace, "b", values);
    }
    tokio::join!(site.namespace("blog"), site.namespace("spare"));
    second.upgrade(json!({"crds": {"install": false}, "namespaces": ["blog", "spare"]})).await;
    let blog = Tenant::start(site, "blog").await;
    shop.is_served_by(|_| true).await;

    for (tenant, pool) in [(shop, "kafka"), (&blog, "second")] {
        let consumer = tenant.ns.list("consumers", "").await.remove(0);
        assert_eq!(consumer["spec"]["podBind"]["podName"], format!("{pool}-source-dispatcher-0"));
    }
    webhooks_see_only_their_namespaces(first, &second, &blog.ns, &unserved).await;
    for kind in &kinds(|_| true) {
        let object = unserved.get(kind, "unserved").await;
        let unseen = object["status"] == json!({"observedGeneration": -1});
        assert!(unseen && object["metadata"]["finalizers"].is_null(), "{object}");
    }
    stays_within(&audit, first, &["shop"]);
    stays_within(&audit, &second, &["blog", "spare"]);
    others_are_closed_to(&second, shop).await;

    let third = Release::new(Chart::named(NATS_TRIGGER.chart), unserved, "c");
    let refusal = third.try_upgrade(json!({"crds": {"install": false}, "namespaces": ["blog"]})).await.unwrap_err();
    assert!(
        refusal.contains(&format!("weir:{}", NATS_TRIGGER.chart)) && refusal.contains(&second.get(&NATS_TRIGGER).name),
        "{refusal}"
    );
    second
}

fn stays_within(audit: &Audit, shard: &Fleet, served: &[&str]) {
    let requests = audit.requests();
    for member in &shard.0 {
        let (users, own) = (member.users(), member.release.namespace().name());
        let made: Vec<&ApiRequest> = requests.iter().filter(|request| users.contains(&request.user)).collect();
        for request in &made {
            let namespace = request.namespace.as_str();
            let knatives_lease = (namespace, &*request.resource) == ("knative-eventing", "leases");
            let clusters_uid = (namespace, &*request.resource) == ("kube-system", "namespaces");
            let is_open = (knatives_lease || clusters_uid) && !request.is_write();
            let allowed = served.contains(&namespace) || namespace == own || is_open;
            assert!(allowed || namespace.is_empty() && CLUSTER_SCOPED.contains(&&*request.resource), "{request:?}");
        }
        assert!(made.iter().any(|request| request.is_write() && request.namespace == served[0]), "{}", member.name);
    }
}

async fn others_are_closed_to(shard: &Fleet, shop: &Tenant) {
    for member in &shard.0 {
        for user in member.users() {
            for (verb, namespace) in [("get", "shop"), ("list", "shop"), ("list", ""), ("watch", "")] {
                assert!(!may(&shop.ns, &user, &format!("{verb} secrets"), namespace).await, "{user}");
            }
        }
        // RBAC allows some of these, for the sake of finalizers, and an admission policy refuses them.
        for kind in &member.descriptor.workload_kinds() {
            let user = &member.users()[0];
            let edit = ["annotate", kind, "shop", "a=b", "--as", user, "--dry-run=server"];
            let refusal = shop.ns.try_kubectl(&edit).await.unwrap_err();
            assert!(refusal.contains("forbidden"), "{refusal}");
        }
    }
}

async fn webhooks_see_only_their_namespaces(first: &Fleet, second: &Fleet, blog: &Namespace, unserved: &Namespace) {
    let reviews = async |shard: &Fleet| {
        let page = shard.get(&CONTAINER_SOURCE).release.pods().await[0].metrics().await;
        metric(&page, "weir_admission_requests_total", &[("path", "/sinkbindings")])
    };
    let job = |name: String| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "idle"}]});
        let metadata = json!({"name": name, "labels": {"bound": "true"}});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"suspend": true, "template": {"spec": pod}}})
    };
    // The API server takes a moment to follow a webhook configuration.
    let bound = async || {
        let stored = blog.try_apply_json(&job(format!("job-{}", fastrand::u32(..)))).await?;
        if stored["spec"].to_string().contains("K_SINK") { Ok(()) } else { Err("it is not bound".to_owned()) }
    };
    blog.eventually("a bound Job", bound).await;
    let seen = reviews(second).await;
    unserved.apply_json(&job("job".into())).await;
    assert_eq!((reviews(first).await, reviews(second).await), (None, seen));
    assert!(seen.is_some());
    let sink = unserved.get("containersource", "unserved").await["spec"]["sink"]["ref"].take();
    assert!(sink["namespace"].is_null() && sink["name"].text() == "beats", "a webhook has set defaults: {sink}");
}

pub(crate) async fn a_deleted_namespace_holds_up_nothing(site: &Site, shard: &Fleet) {
    let (blog, spare) = (site.namespace("blog").await, site.namespace("spare").await);
    // The worst order: the permissions go first, and the watches that were open under them end.
    blog.kubectl(&["delete", "rolebindings", "--all"]).await;
    shard
        .each(async |member| member.release.namespace().delete("pod", member.release.pods().await[0].name()).await)
        .await;
    blog.delete("namespace", "blog").await;
    Tenant::start(site, "spare").await;
    spare.wait_gone("namespace", "blog").await;
}
