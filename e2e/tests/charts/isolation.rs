//! The values that confine a release: `namespaces` and `networkPolicy`.

use e2e::{Chart, Json, Value, json, workspace};

use crate::{of_kind, selects};

async fn render(chart: &str, mut values: Value) -> Vec<Value> {
    values["crds"] = json!({"install": false});
    Chart::named(chart).template("x", "ns", values).await
}

#[tokio::test]
async fn a_release_for_some_namespaces_gets_no_secrets_or_workloads_across_the_cluster() {
    for chart in workspace::charts() {
        let objects = render(&chart, json!({"namespaces": ["a", "1"]})).await;
        for binding in of_kind(&objects, "ClusterRoleBinding") {
            let role = of_kind(&objects, "ClusterRole").find(|role| role.name() == binding["roleRef"]["name"]).unwrap();
            for resource in role["rules"].items().iter().flat_map(|rule| rule["resources"].items()) {
                let closed =
                    "* secrets configmaps serviceaccounts serviceaccounts/token pods deployments statefulsets jobs";
                assert!(!closed.split(' ').any(|closed| resource == closed), "{}: {resource}", role.name());
            }
        }
        for namespace in ["a", "1"] {
            assert!(of_kind(&objects, "RoleBinding").any(|it| it.namespace() == namespace), "{chart}");
        }
        let refusal = Chart::named(&chart).try_template("x", "ns", json!({"namespaces": ["a,b"]})).await;
        assert!(refusal.unwrap_err().contains("namespaces"));
    }
}

#[tokio::test]
async fn the_older_values_for_one_namespace_do_not_mix_with_namespaces() {
    for (chart, value) in
        [("nats-trigger-controller", "watchNamespace"), ("functionmesh-controller", "watchedNamespace")]
    {
        let refusal = Chart::named(chart).try_template("x", "ns", json!({"namespaces": ["a"], value: "b"})).await;
        assert!(refusal.unwrap_err().contains(&format!("either namespaces or {value}")));
    }
}

#[tokio::test]
async fn network_policies_cover_every_pod_and_open_exactly_its_ports() {
    let peers = json!([{"podSelector": {"matchLabels": {"app": "prometheus"}}}]);
    let (brokers, api_server) = (json!({"ports": [{"port": 9092}]}), json!([{"ipBlock": {"cidr": "192.0.2.1/32"}}]));
    let strict = json!({"enabled": true, "metricsFrom": peers, "egress": [brokers], "apiServer": api_server});
    for chart in workspace::charts() {
        assert_eq!(of_kind(&render(&chart, json!({})).await, "NetworkPolicy").count(), 0);
        for policy in of_kind(&render(&chart, json!({"networkPolicy": {"enabled": true}})).await, "NetworkPolicy") {
            assert_eq!(policy["spec"]["policyTypes"], json!(["Ingress"]));
        }
        let objects = render(&chart, json!({"networkPolicy": strict})).await;
        for pod in objects.iter().map(|object| &object["spec"]["template"]).filter(|pod| pod.is_object()) {
            let mut policies = of_kind(&objects, "NetworkPolicy").map(|policy| &policy["spec"]);
            let policy = policies.find(|policy| selects(&policy["podSelector"]["matchLabels"], pod)).unwrap();
            let open = policy["ingress"].items().iter().map(|rule| &rule["ports"][0]["port"]);
            assert!(open.eq(pod["spec"]["containers"][0]["ports"].items().iter().map(|it| &it["containerPort"])));
            assert_eq!(policy["ingress"][0]["from"], peers);
            assert_eq!(policy["policyTypes"], json!(["Ingress", "Egress"]));
            assert_eq!(policy["egress"].items()[1..], [json!({"to": api_server}), brokers.clone()]);
        }
    }
}
