//! StreamProcessors whose pods run.

use e2e::{Json, Kafka, Value, json, tools};

use crate::fixture::{Fixture, PROCESSOR, deployment_of, event, idle, object};

const KIND: &str = "StreamProcessor";
/// Fails for one event while `BROKEN` is set, and answers the others with a member that nothing is bound to.
const FAULTY_FUNCTION: &str = r#"
import http.server, os, signal, socketserver
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        fails = b"cursed" in self.rfile.read(int(self.headers["content-length"])) and os.environ["BROKEN"]
        self.send_response_only(500 if fails else 200)
        self.end_headers()
        self.wfile.write(b"division by zero" if fails else b'{"typo": {"id": "1", "source": "s", "type": "t"}}')
server = socketserver.ThreadingUnixStreamServer(os.environ["UNIX_DOMAIN_SOCKET"], Handler)
os.chmod(server.server_address, 0o666)
server.serve_forever()
"#;

#[tokio::test]
async fn events_flow_while_a_processor_is_scaled_and_made_again_and_its_deletion_stops_it_first() {
    let f = Fixture::shared().await;
    let (sales, state, failed, name) =
        (f.stream("in").await, f.stream("state").await, f.stream("failed").await, f.name("p"));
    f.ns.restrict_pods().await;
    let mut spec = json!({
        "input": [{"name": sales, "key": "customer"}],
        "state": {"name": state, "parameterName": "total"},
        "deadLetterStream": failed,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "container": {
            "image": "weir.invalid/example-total",
            "env": [{"name": "UNIX_DOMAIN_SOCKET", "value": "/tmp/mine"}],
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        },
    });
    tokio::join!(f.ready(KIND, &name, spec.clone()), f.ready("Inbound", "in", json!({"streamName": sales})));
    let sell =
        |amount: i64| f.send("in", event(&amount.to_string(), json!({"customer": "c", "data": {"amount": amount}})));
    sell(1).await;
    f.send("in", event("no-customer", json!({}))).await;
    assert_eq!(f.totals(&state, 1).await, [(1, 1)]);
    assert_eq!(f.records(&failed, 1).await[0].value["id"], "no-customer");

    f.ns.kubectl(&["scale", "sp", &name, "--replicas=2"]).await;
    let status = f.ns.wait_ready(PROCESSOR, &name).await["status"].take();
    assert_eq!((&status["replicas"], &status["readyReplicas"]), (&json!(2), &json!(2)));
    assert_eq!(f.ns.pods(status["selector"].text()).await.len(), 2);
    sell(10).await;
    assert_eq!(f.totals(&state, 2).await, [(1, 1), (11, 2)]);

    f.ns.remove(PROCESSOR, &name).await;
    f.ns.wait_gone("deployment", &deployment_of(&name)).await;
    sell(100).await;
    spec["deletionPolicy"] = json!("Delete");
    f.ready(KIND, &name, spec).await;
    assert_eq!(f.totals(&state, 3).await, [(1, 1), (11, 2), (111, 3)]);

    f.ns.remove(PROCESSOR, &name).await;
    assert!(f.ns.list("pods", "stream-processor").await.is_empty());
    f.wait_no_topic(&f.changelog_of(&name)).await;
}

#[tokio::test]
async fn a_whole_flow_that_is_deleted_and_applied_at_once_goes_on_with_its_dead_letters() {
    let f = Fixture::shared().await;
    let [sales, state, name] = ["in", "state", "p"].map(|name| f.name(name));
    let spec = json!({
        "input": [{"name": sales, "deduplicate": "PT1H"}],
        "state": {"name": state, "parameterName": "total"},
        "container": {"image": "weir.invalid/example-total"},
    });
    let objects = [
        object("Stream", &sales, Value::Null),
        object("Stream", &state, Value::Null),
        object("Inbound", "in", json!({"streamName": sales, "key": "source"})),
        object(KIND, &name, spec),
    ];
    let apply_all = async || {
        for object in &objects {
            f.ns.apply_json(object).await;
        }
        f.ns.wait_ready(PROCESSOR, &name).await;
        f.ns.wait_ready("inbound", "in").await;
    };
    let sell = |id: &str, amount: Value| f.send("in", event(id, json!({"data": {"amount": amount}})));
    apply_all().await;
    sell("a", json!(1)).await;
    sell("refused", json!("much")).await;
    let shown = f.ns.wait_condition(PROCESSOR, &name, "NoDeadLetters", "False").await;
    assert_eq!(shown.condition("Ready")["status"], "True");

    let old_server = f.ns.pods("streaming-inbound=in").await.remove(0);
    f.ns.kubectl(&["delete", "streams,inbounds,streamprocessors", "--all", "--wait=false"]).await;
    apply_all().await;
    f.ns.wait_gone("pod", old_server.name()).await;
    sell("a", json!(1)).await;
    sell("b", json!(10)).await;
    assert_eq!(f.totals(&state, 2).await, [(1, 1), (11, 2)]);
    assert_eq!(f.records(&f.dead_letters_of(&name), 1).await[0].value["id"], "refused");
}

#[tokio::test]
async fn a_gap_an_unbound_member_and_a_stuck_key_show_on_the_processor() {
    tools::PYTHON.fetch().unwrap();
    let f = Fixture::shared().await;
    let (input, name) = (f.stream("in").await, f.name("p"));
    let spec = |broken: &str| {
        let env = json!([{"name": "BROKEN", "value": broken}]);
        let container = json!({"image": "python:3.12-slim", "command": ["python", "-c", FAULTY_FUNCTION], "env": env});
        json!({"input": [{"name": input}], "container": container})
    };
    let records = ["read", "lost", "lost", "fine", "cursed"].map(|id| (0, event(id, json!({})).to_string()));
    Kafka::produce(&f.kafka.client(&[]), &input, records).await;
    f.kafka.commit(&f.group_of(&name), &input, 0, 1).await;
    f.kafka.delete_records(&input, 0, 3).await;

    f.apply(KIND, &name, spec("yes")).await;
    let stuck = f.ns.wait_not_ready(PROCESSOR, &name, "KeyStuck", "division by zero").await;
    assert!(stuck.condition("AnswersBound")["message"].text().contains("typo"), "{stuck}");
    f.ns.wait_event("EventsLost", "1 to 2 (up to 2 events)").await;

    let mended = f.ready(KIND, &name, spec("")).await;
    assert_eq!(mended.condition("NoGaps"), stuck.condition("NoGaps"));
}

#[tokio::test]
async fn a_processor_that_does_not_run_says_why() {
    let f = Fixture::shared().await;
    let (input, name) = (f.stream("in").await, f.name("p"));
    let running = |container: Value| idle(&input, json!({"replicas": 1, "container": container}));
    f.apply(KIND, &name, running(json!({"image": "nowhere"}))).await;
    f.ns.wait_not_ready(PROCESSOR, &name, "ImagePullFailed", "container f").await;

    // It serves HTTP, but not on the socket.
    f.apply(KIND, &name, running(json!({"image": "weir.invalid/event-display"}))).await;
    f.ns.wait_not_ready(PROCESSOR, &name, "ContainerNotReady", "/data/function").await;

    // The engine refuses a changelog that forgets deletions this soon.
    let changelog = f.wait_topic(&f.changelog_of(&name), |_| true).await.settings;
    let own = changelog.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    f.configure(&f.changelog_of(&name), &Vec::from_iter(own.chain([("delete.retention.ms", "1")]))).await;
    f.wait_topic(&f.changelog_of(&name), |topic| topic.setting("delete.retention.ms") == "1").await;
    f.apply(KIND, &name, running(json!({"image": "weir.invalid/example-total"}))).await;
    f.ns.wait_not_ready(PROCESSOR, &name, "ContainerCrashing", "set its delete.retention.ms").await;

    f.apply(KIND, &name, idle(&input, json!({"replicas": 1, "serviceAccountName": "missing"}))).await;
    f.ns.wait_not_ready(PROCESSOR, &name, "DeploymentFailed", "serviceaccount \"missing\" not found").await;
}
