//! `status`, and completions.

use e2e::{Json, Value, json};

use crate::fixture::{EDITOR, VIEWER, pipeline};

fn hop<'a>(status: &'a Value, kind: &str, name: &str) -> &'a Value {
    let found = status["hops"].items().iter().find(|hop| hop["kind"] == kind && hop["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} {name} in {status:#}"))
}

#[tokio::test]
async fn status_follows_events_through_every_hop() {
    let pipeline = pipeline().await;
    let tree = pipeline.ns.weir(&["status", "--interval=0"]).await;
    let expected = [
        "JetStream/ORDERS/orders.*",
        "NATSTrigger/orders",
        "Inbound/sales",
        "Stream/sales",
        "StreamProcessor/totals",
        "Stream/totals [state]",
        "KafkaSource/ledger",
        "Service/ledger",
    ];
    let mut lines = tree.lines().skip_while(|line| *line != expected[0]).skip(1);
    for (depth, name) in expected[1..].iter().enumerate() {
        let start = format!("{}└─ {name}", "   ".repeat(depth));
        assert!(lines.next().is_some_and(|line| line.starts_with(&start)), "{name} is misplaced in\n{tree}");
    }
    assert_eq!(pipeline.ns.weir(&["status", "-o", "dot", "--interval=0"]).await.matches(" -> ").count(), 11);

    let mut watch = pipeline.start_command(&["status", "--watch", "-o", "json", "--interval=1s"]);
    let mut idle =
        vec![("NATSTrigger", "orders"), ("Inbound", "sales"), ("StreamProcessor", "totals"), ("KafkaSource", "ledger")];
    for _ in 0..60 {
        let status: Value = serde_json::from_str(&watch.line("hops").await).unwrap();
        assert_eq!(status["notes"], json!([]));
        idle.retain(|(kind, name)| hop(&status, kind, name)["rate"].as_f64().unwrap() == 0.0);
        if idle.is_empty() {
            break;
        }
        pipeline.publish("orders.steady", r#"{"amount": 0}"#).await;
    }
    assert_eq!(idle, [], "these show no rate");
}

#[tokio::test]
async fn a_paused_trigger_shows_its_backlog() {
    let pipeline = pipeline().await;
    assert_eq!(pipeline.ns.weir(&["pause", "jobs", EDITOR]).await, "natstrigger/jobs: paused\n");
    for _ in 0..3 {
        pipeline.publish("jobs.later", "later").await;
    }
    let shown = async || {
        let status = pipeline.json(&["status", "--interval=0"]).await.remove(0);
        let jobs = hop(&status, "NATSTrigger", "jobs");
        (jobs["state"] == "Paused" && jobs["backlogEvents"] == 3).then_some(()).ok_or(jobs.to_string())
    };
    pipeline.ns.eventually("the backlog", shown).await;
    assert_eq!(pipeline.worker.count(), 0);
    pipeline.ns.weir(&["resume", "jobs", EDITOR]).await;
    pipeline.worker.wait_count(3).await;
}

#[tokio::test]
async fn a_tenant_gets_the_tree_and_is_told_which_right_is_missing() {
    let pipeline = pipeline().await;
    let lacks = |right: &str| format!("figures are missing: you lack the right to {right}");
    let system = lacks("list pods in namespace weir-system");
    let status = pipeline.json(&["status", "--interval=0", EDITOR]).await.remove(0);
    assert_eq!(status["notes"], json!([system]));
    let (processor, source) = (hop(&status, "StreamProcessor", "totals"), hop(&status, "KafkaSource", "ledger"));
    assert!(processor["rate"].is_number() && processor["backlogEvents"].is_number(), "{processor}");
    assert_eq!((source.get("rate"), &source["state"]), (Some(&Value::Null), &json!("Ready")));

    let status = pipeline.json(&["status", VIEWER]).await.remove(0);
    let forwarding = lacks(&format!("get pods/portforward in namespace {}", pipeline.ns.name()));
    assert_eq!(status["notes"], json!([forwarding, system]));
    pipeline.refused(&["status", "--as=stranger"], "you lack the right to list streams in namespace").await;
    pipeline.refused(&["pause", "ledger", VIEWER], "you lack the right to patch kafkasources").await;
}

#[tokio::test]
async fn kubectl_completes_the_plugins_objects() {
    let pipeline = pipeline().await;
    let mut kubectl = pipeline.ns.cluster().kubectl_with_plugin();
    let output = kubectl.args(["__complete", "weir", "pause", "-n", pipeline.ns.name(), "k"]).output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "kafkasource/ledger\n:4\n");
    assert!(pipeline.ns.weir(&["completion", "bash"]).await.contains("dead-letters"));
}

#[tokio::test]
async fn a_missing_file_in_kubeconfig_is_passed_over() {
    let pipeline = pipeline().await;
    let mut command = pipeline.ns.weir_command(&["status", "--interval=0"]);
    let own = command.as_std().get_envs().find(|(name, _)| *name == "KUBECONFIG").and_then(|(_, path)| path).unwrap();
    let list = format!("{0}.absent:{0}", own.display());
    let output = command.env("KUBECONFIG", list).output().await.unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("KafkaSource/ledger"), "{output:?}");
}
