//! The charts as other tools build them: without symbolic links, as sub-charts, and with images by digest.

use std::{collections::BTreeSet, fs, process::Command};

use e2e::{Chart, Json, Umbrella, Value, json, merged, tools::HELM, workspace};

use crate::{of_kind, selects};

/// Leaves out the CRDs, which are slow to render, and turns on what reads the library chart's files.
fn values() -> Value {
    let on = json!({"enabled": true});
    json!({"crds": {"install": false}, "dashboard": on, "prometheusRule": on, "networkPolicy": on, "serviceMonitor": on})
}

/// Flux, like `helm dependency build`, takes a missing dependency from its `file://` address.
#[tokio::test]
async fn a_checkout_without_links_builds_the_same_charts() {
    let checkout = tempfile::tempdir().unwrap();
    assert!(
        Command::new("cp").arg("-RP").arg(workspace::path("charts")).arg(checkout.path()).status().unwrap().success()
    );
    for name in workspace::charts() {
        let expected = Chart::named(&name).template("x", "ns", values()).await;
        let folder = checkout.path().join("charts").join(&name);
        fs::remove_file(folder.join("charts/common")).unwrap();
        let built =
            Command::new(HELM.path("helm")).args(["dependency", "build", "--skip-refresh"]).arg(&folder).output();
        assert!(built.as_ref().unwrap().status.success(), "{built:?}");
        assert_eq!(Chart::named(folder.to_str().unwrap()).template("x", "ns", values()).await, expected);
    }
}

#[tokio::test]
async fn a_sub_chart_renders_as_it_does_alone_unless_its_condition_is_false() {
    let charts = workspace::charts();
    let umbrella = Umbrella::of(&Vec::from_iter(charts.iter().map(|chart| (&**chart, &**chart))));
    let (mut all, mut expected) = (json!({"global": {"region": "north"}}), BTreeSet::new());
    for chart in &charts {
        all[chart] = merged(values(), json!({"enabled": true}));
        expected.extend(Chart::named(chart).template("x", "ns", values()).await.iter().map(Value::to_string));
    }
    let rendered = umbrella.chart().template("x", "ns", all.clone()).await;
    assert_eq!(BTreeSet::from_iter(rendered.iter().map(Value::to_string)), expected);

    all[&charts[0]]["enabled"] = json!(false);
    let rest = umbrella.chart().template("x", "ns", all).await;
    let names = BTreeSet::from_iter(of_kind(&rest, "Deployment").map(|it| it.name().to_owned()));
    assert_eq!(names, BTreeSet::from_iter(charts[1..].iter().map(|chart| format!("x-{chart}"))));
    let refusal = Chart::named(&charts[0]).try_template("x", "ns", json!({"enabled": false})).await;
    assert!(refusal.unwrap_err().contains("condition"));
}

#[tokio::test]
async fn two_aliases_of_each_chart_share_no_name_and_no_pod() {
    let (mut aliases, mut all) = (Vec::new(), json!({}));
    for (index, chart) in workspace::charts().into_iter().enumerate() {
        for (shard, alias) in [("east", format!("east{index}")), ("west", format!("the_West{index}"))] {
            all[&alias] = merged(values(), json!({"namespaces": [shard]}));
            if shard == "west" && chart == e2e::controllers::CONSUMER_GROUP.chart {
                all[&alias]["poolPrefix"] = json!(shard);
            }
            aliases.push((chart.clone(), alias));
        }
    }
    let umbrella = Umbrella::of(&Vec::from_iter(aliases.iter().map(|(chart, alias)| (&**chart, &**alias))));
    let objects = umbrella.chart().template("east0-east1", "ns", all).await;

    let mut seen = BTreeSet::new();
    for object in &objects {
        let identity = (object["kind"].text(), object.namespace(), object.name());
        assert!(seen.insert(identity), "{identity:?} comes twice");
        assert!(!object.name().contains(|c: char| c.is_uppercase() || c == '_'), "{identity:?}");
    }
    let pods = Vec::from_iter(objects.iter().map(|it| &it["spec"]["template"]).filter(|pod| pod.is_object()));
    for service in of_kind(&objects, "Service") {
        let selected = pods.iter().filter(|pod| selects(&service["spec"]["selector"], pod));
        assert_eq!(selected.count(), 1, "{}", service.name());
    }
    // The plugin and the guard against two shards for one namespace go by the chart's own name.
    for (chart, alias) in &aliases {
        let labels = json!({"app.kubernetes.io/name": alias, "weir.dev/program": chart});
        assert!(pods.iter().any(|pod| selects(&labels, pod)), "{labels}");
        assert!(seen.contains(&("RoleBinding", "west", &format!("weir:{chart}"))), "{chart}");
    }
}

#[tokio::test]
async fn a_digest_in_the_tag_reaches_only_the_controllers_image() {
    let digest = format!("@sha256:{}", "5".repeat(64));
    for name in workspace::charts() {
        let render = async |tag: &str| {
            json!(Chart::named(&name).template("x", "ns", merged(values(), json!({"image": {"tag": tag}}))).await)
                .to_string()
        };
        let image = format!(r#""image":"weir.invalid/{name}:0.2.0"#);
        let (plain, pinned) = (render("0.2.0").await, render(&format!("0.2.0{digest}")).await);
        assert!(plain.contains(&image) && pinned == plain.replace(&image, &format!("{image}{digest}")), "{name}");
    }
}

#[tokio::test]
async fn an_empty_tag_of_a_further_image_is_the_default() {
    let empty = json!({"image": {"tag": ""}});
    for (name, own) in [
        (e2e::controllers::CONSUMER_GROUP.chart, json!({"dispatcher": empty})),
        (e2e::controllers::STREAM_PROCESSOR.chart, json!({"engine": empty, "inbound": empty})),
    ] {
        let chart = Chart::named(name);
        assert_eq!(chart.template("x", "ns", merged(values(), own)).await, chart.template("x", "ns", values()).await);
    }
}
