//! A Pulsar function.

use e2e::{
    Json, Pulsar, Value,
    controllers::FUNCTION_MESH,
    json,
    manifest::{config_map, object},
};
use jiff::{SignedDuration, Timestamp};

use crate::fixture::*;

const SLOW: &str = "import time\ndef process(input):\n    time.sleep(0.2)\n    return input\n";
const PRODUCER: &str = "
import pulsar
client = pulsar.Client('pulsar://pulsar:6650')
producer = client.create_producer('in', batching_enabled=False)
for number in range(300):
    producer.send(str(number).encode())
client.close()
";

#[tokio::test]
async fn a_function_goes_from_zero_to_several_and_back_but_never_for_want_of_a_signal() {
    let ns = namespace().await;
    let release = ns.cluster().shared_release(FUNCTION_MESH.chart, json!({"rbac": {"keda": true}}));
    let (_, pulsar) = tokio::join!(release, Pulsar::start(&ns));
    ns.apply_json(&config_map("code", json!({"slow.py": SLOW}))).await;
    let spec = json!({
        "image": Pulsar::IMAGE,
        "className": "slow",
        "python": {"py": "/code/slow.py"},
        "subscriptionName": "slow",
        "input": {"sourceSpecs": {"persistent://public/default/in": {"receiverQueueSize": 2}}},
        "output": {"topic": "persistent://public/default/out"},
        "pulsar": {"pulsarConfig": "pulsar"},
        "resources": {"requests": {"memory": "256Mi"}},
        "volumeMounts": [{"name": "code", "mountPath": "/code"}],
        "pod": {"volumes": [{"name": "code", "configMap": {"name": "code"}}]},
        "autoscaling": {"max": 3, "targetSeconds": 5, "cooldownSeconds": 10},
    });
    let function = ns.apply_json(&object("compute.functionmesh.io/v1alpha1", "Function", "slow", spec)).await;
    // The first instance stays until it has made the subscription.
    wait_replicas(&ns, "function", "slow", |replicas| replicas == 0).await;
    assert!(pulsar.subscriptions("in").await["slow"].is_object());

    pulsar.run(&["python", "-c", PRODUCER], None).await;
    wait_replicas(&ns, "function", "slow", |replicas| replicas == 3).await;
    let address = |url: &str| json!({"data": {"webServiceURL": url}});
    ns.patch("configmap", "pulsar", address("http://pulsar:8081")).await;
    let is_unknown = |it: &Value| it["status"]["conditions"]["ScaledObject"]["reason"] == "BacklogUnknown";
    ns.wait_for("function", "slow", is_unknown).await;
    ns.wait_until("no backlog", async || pulsar.subscriptions("in").await["slow"]["msgBacklog"] == 0).await;
    let has_cooled_down = |scaled: &Value| {
        let active = last_active(scaled).unwrap();
        scaled.condition("Ready")["status"] == "False" && Timestamp::now() > active + SignedDuration::from_secs(20)
    };
    ns.wait_for("scaledobject", &format!("so-{}", function.uid()), has_cooled_down).await;
    assert_ne!(ns.get("function", "slow").await["spec"]["replicas"], 0);

    ns.patch("configmap", "pulsar", address("http://pulsar:8080")).await;
    let stopped = wait_replicas(&ns, "function", "slow", |replicas| replicas == 0).await;
    assert!(!is_unknown(&stopped));
    assert!(pulsar.admin("persistent/public/default/out/stats").await["msgInCounter"].as_u64() >= Some(300));
    ns.delete("deployment", "pulsar").await;
}
