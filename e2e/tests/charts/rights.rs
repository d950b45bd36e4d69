//! With default values, each account has the rights that `docs/security.md` gives a reason for, and no others.

use std::collections::BTreeSet;

use e2e::{Chart, Json, Value, json, workspace};

use crate::of_kind;

const TABLE: &str = "| Account | Where | Resources | Verbs | Why |";

/// A right as one line: the account, where it holds, the resource and the verb.
type Rights = BTreeSet<String>;

fn granted(objects: &[Value]) -> Rights {
    let mut rights = Rights::new();
    for binding in of_kind(objects, "ClusterRoleBinding").chain(of_kind(objects, "RoleBinding")) {
        let reference = &binding["roleRef"];
        let role = of_kind(objects, reference["kind"].text()).find(|role| role.name() == reference["name"].text());
        let role = role.expect("the chart binds only its own roles");
        let place = if binding["kind"] == "RoleBinding" { "Own namespace" } else { "Cluster" };
        for account in binding["subjects"].items().iter().map(|subject| subject["name"].text().trim_start_matches("x-"))
        {
            for selector in role["aggregationRule"]["clusterRoleSelectors"].items() {
                let labels = selector["matchLabels"].as_object().unwrap().keys();
                rights.extend(labels.map(|label| format!("{account} {place} {label} aggregated")));
            }
            for rule in role["rules"].items() {
                let by_name = if rule["resourceNames"].items().is_empty() { "" } else { ", by name" };
                for verb in rule["verbs"].items().iter().map(Json::text) {
                    let verb = if ["get", "list", "watch"].contains(&verb) { "read" } else { verb };
                    let resources = rule["resources"].items().iter().map(Json::text);
                    rights.extend(resources.map(|resource| format!("{account} {place}{by_name} {resource} {verb}")));
                }
            }
        }
    }
    rights
}

fn documented(accounts: &BTreeSet<&str>) -> Rights {
    let page = workspace::read("docs/security.md");
    let mut rights = Rights::new();
    for row in page.lines().skip_while(|line| *line != TABLE).skip(2).take_while(|line| line.starts_with('|')) {
        let row = row.replace('`', "");
        let cells = Vec::from_iter(row.trim_matches('|').split('|').map(str::trim));
        let [who, place, resources, verbs, why] = cells[..] else { panic!("{row} has not five cells") };
        assert!(!why.is_empty(), "{row} gives no reason");
        let is_meant = |account: &&&str| match who {
            "Each" => true,
            "Each controller" => account.ends_with("-controller"),
            _ => who.split(", ").any(|named| named == **account),
        };
        for account in accounts.iter().filter(is_meant) {
            for resource in resources.split(", ") {
                rights.extend(verbs.split(", ").map(|verb| format!("{account} {place} {resource} {verb}")));
            }
        }
    }
    rights
}

#[tokio::test]
async fn each_default_right_has_a_reason() {
    let mut rights = Rights::new();
    for chart in workspace::charts() {
        rights.extend(granted(&Chart::named(&chart).template("x", "ns", json!({})).await));
    }
    let listed = documented(&rights.iter().filter_map(|right| right.split(' ').next()).collect());
    assert_eq!(Vec::from_iter(rights.difference(&listed)), [""; 0], "granted without a reason");
    assert_eq!(Vec::from_iter(listed.difference(&rights)), [""; 0], "listed but not granted");
}

#[tokio::test]
async fn no_chart_takes_a_login_before_the_admin_says_whom_it_serves() {
    for (chart, login, value, all) in [
        ("consumergroup", json!({"kafka": {"sharedSecretNamespaces": ["logins"]}}), ["kafka", "allowedTopics"], "*"),
        ("streamprocessor", json!({"kafka": {"secretName": "login"}}), ["topics", "allowed"], "*"),
        ("nats-trigger", json!({"nats": {"existingSecret": "login"}}), ["nats", "allowedSubjects"], ">"),
        ("nats-trigger", json!({"nats": {"url": "nats://u:p@nats"}}), ["nats", "allowedSubjects"], ">"),
    ] {
        let (chart, rules) = (Chart::named(&format!("{chart}-controller")), json!({"*": [all]}));
        let refusal = chart.try_template("x", "ns", login.clone()).await.unwrap_err();
        assert!(refusal.contains(&format!("--set-json '{}={rules}'", value.join("."))), "{refusal}");

        let objects = chart.template("x", "ns", e2e::merged(login, json!({value[0]: {value[1]: rules}}))).await;
        let reads_all =
            |right: &&String| right.ends_with("Own namespace secrets read") && !right.contains("dispatcher");
        assert_eq!(granted(&objects).iter().find(reads_all), None);
    }
}

#[tokio::test]
async fn no_public_registry_can_answer_for_a_default_image() {
    for chart in workspace::charts() {
        let text = json!(Chart::named(&chart).template("x", "ns", json!({})).await).to_string().replace('\\', "");
        let images = Vec::from_iter(text.split(r#""image":""#).skip(1).filter_map(|rest| rest.split('"').next()));
        let is_ours = |image: &&str| image.starts_with("weir.invalid/") && image.contains(':');
        assert!(!images.is_empty() && images.iter().all(is_ours), "{images:?}");
    }
}

#[tokio::test]
async fn knatives_source_observer_gathers_a_role_for_each_kind_of_source() {
    let is_labelled = |object: &&Value| object["metadata"]["labels"]["duck.knative.dev/source"] == "true";
    let mut observed = BTreeSet::new();
    for chart in workspace::charts() {
        let objects = Chart::named(&chart).template("x", "ns", json!({})).await;
        let sources = of_kind(&objects, "CustomResourceDefinition").filter(is_labelled).map(|it| it.name().to_owned());
        let mut readable = BTreeSet::new();
        for rule in of_kind(&objects, "ClusterRole").filter(is_labelled).flat_map(|role| role["rules"].items()) {
            assert_eq!(rule["verbs"], json!(["get", "list", "watch"]));
            let group = rule["apiGroups"][0].text();
            readable.extend(rule["resources"].items().iter().map(|plural| format!("{}.{group}", plural.text())));
        }
        assert_eq!(readable, BTreeSet::from_iter(sources), "{chart}");
        observed.extend(readable);
    }
    assert_eq!(observed.len(), 3, "{observed:?}");
}
