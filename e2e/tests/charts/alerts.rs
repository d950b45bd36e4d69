//! The alert rules under promtool. The suite `installs` checks them against real metrics.

use std::{collections::BTreeSet, fs, process::Command};

use e2e::{Chart, Json, Value, json, tools::PROMTOOL, workspace};

use crate::of_kind;

/// The content of a Prometheus rule file.
async fn rule_file(chart: &str, without: &[&str]) -> Result<Value, String> {
    let values = json!({"crds": {"install": false}, "prometheusRule": {"enabled": true, "without": without}, "namespaces": ["ns"]});
    let objects = Chart::named(chart).try_template("x", "ns", values).await?;
    Ok(of_kind(&objects, "PrometheusRule").next().unwrap()["spec"].clone())
}

fn rules(file: &Value) -> &[Value] {
    file["groups"][0]["rules"].items()
}

/// The series of a case, as a scrape of `job` in `namespace` would label them.
fn scraped(series: &Value, namespace: &str, job: &str) -> Vec<Value> {
    let scrape = |(series, values): (&str, &str)| {
        let (metric, labels) = series.split_once('{').unwrap_or((series, "}"));
        let pod = if labels.contains("pod=") { "" } else { r#"pod="p", "# };
        json!({"series": format!(r#"{metric}{{namespace="{namespace}", job="{job}", {pod}{labels}"#), "values": values})
    };
    assert!(series.as_object().unwrap().values().all(Value::is_string), "YAML has read a number in {series}");
    series.strings().map(scrape).collect()
}

fn promtool_tests(chart: &str, rule: &Value, case: &Value) -> [Value; 2] {
    let job = case["job"].as_str().map_or_else(|| format!("x-{chart}-metrics"), String::from);
    // Each run has the opposite going on in other releases, which must make no difference.
    let test = |own: &str, others: &str, alerts: Value| {
        let targets = [(own, "ns", job.as_str()), (others, "other", &job), (others, "ns", "other")];
        json!({
            "name": format!("{} {own}", rule["alert"].text()),
            "input_series": targets.map(|(which, namespace, job)| scraped(&case[which], namespace, job)).concat(),
            "alert_rule_test": [{"eval_time": "30m", "alertname": rule["alert"], "exp_alerts": alerts}],
        })
    };
    let (mut labels, mut annotations) = (rule["labels"].clone(), rule["annotations"].clone());
    case["labels"].strings().for_each(|(name, value)| labels[name] = value.into());
    annotations["summary"] = case["summary"].clone();
    let alert = json!({"exp_labels": labels, "exp_annotations": annotations});
    [test("fires", "quiet", json!([alert])), test("quiet", "fires", json!([]))]
}

#[tokio::test]
async fn each_alert_fires_for_its_fault_alone_and_has_advice() {
    PROMTOOL.fetch().unwrap();
    let cases: Value = serde_saphyr::from_str(&workspace::read("e2e/tests/charts/alerts.yaml")).unwrap();
    let mut alerts = BTreeSet::new();
    for chart in workspace::charts() {
        let (file, folder) = (rule_file(&chart, &[]).await.unwrap(), tempfile::tempdir().unwrap());
        let tests = rules(&file).iter().flat_map(|rule| promtool_tests(&chart, rule, &cases[rule["alert"].text()]));
        let tests = json!({"rule_files": ["rules.json"], "tests": Value::from_iter(tests)});
        fs::write(folder.path().join("rules.json"), file.to_string()).unwrap();
        fs::write(folder.path().join("tests.json"), tests.to_string()).unwrap();
        for command in ["check rules --lint-fatal rules.json", "test rules tests.json"] {
            let mut promtool = Command::new(PROMTOOL.path("promtool"));
            let output = promtool.args(command.split(' ')).current_dir(&folder).output().unwrap();
            let said = [output.stdout, output.stderr].concat();
            assert!(output.status.success(), "{chart}: {}", String::from_utf8_lossy(&said));
        }
        alerts.extend(rules(&file).iter().map(|rule| rule["alert"].text().to_owned()));
    }
    assert_eq!(alerts, cases.as_object().unwrap().keys().cloned().collect());
    let page = workspace::read("docs/alerts.md");
    assert_eq!(alerts, page.lines().filter_map(|line| Some(line.strip_prefix("### ")?.to_owned())).collect());
}

#[tokio::test]
async fn an_alert_can_be_left_out_by_its_exact_name() {
    let chart = "functionmesh-controller";
    let (all, fewer) = (rule_file(chart, &[]).await.unwrap(), rule_file(chart, &["WeirDown"]).await.unwrap());
    let missing = rules(&all).iter().filter(|rule| !rules(&fewer).contains(rule));
    assert_eq!(Vec::from_iter(missing.map(|rule| rule["alert"].text())), ["WeirDown"]);
    assert!(rule_file(chart, &["WeirDwon"]).await.unwrap_err().contains("has no alert WeirDwon"));
}
