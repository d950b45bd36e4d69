//! Rollouts, repairs and growth of a processor that keeps a running total.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use e2e::{Json, Pod, Value, json, tools};
use http::{Request, Response};
use kafka::streaming::{STATE_PATH, TOKEN_HEADER};

use crate::fixture::{Fixture, PROCESSOR, event, merged};

/// Adds up as `weir.invalid/example-total` does, but fails for the amount in `BROKEN`.
const FAULTY_TOTAL: &str = r#"
import http.server, json, os, signal, socketserver
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        bundle = json.loads(self.rfile.read(int(self.headers["content-length"])))
        sale, old = bundle["sale"], json.loads(bundle.get("total", {}).get("data", '{"sum": 0, "count": 0}'))
        total = {"sum": old["sum"] + sale["data"]["amount"], "count": old["count"] + 1}
        self.send_response_only(500 if str(sale["data"]["amount"]) == os.environ["BROKEN"] else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"total": {**sale, "data": json.dumps(total)}}).encode())
server = socketserver.ThreadingUnixStreamServer(os.environ["UNIX_DOMAIN_SOCKET"], Handler)
os.chmod(server.server_address, 0o666)
server.serve_forever()
"#;

/// An Inbound, a Stream of sales, and a processor with the total of each `subject`.
struct Shop {
    f: Fixture,
    sales: String,
    totals: String,
    name: String,
}

impl Shop {
    async fn open(change: Value) -> Self {
        let f = Fixture::shared().await;
        let (sales, totals, name) = (f.stream("in").await, f.stream("state").await, f.name("p"));
        let spec = json!({
            "input": [{"name": sales, "parameterName": "sale"}],
            "state": {"name": totals, "parameterName": "total"},
            "container": {"image": "weir.invalid/example-total"},
        });
        let inbound = json!({"streamName": sales, "key": "subject"});
        tokio::join!(f.ready("StreamProcessor", &name, merged(spec, change)), f.ready("Inbound", "in", inbound));
        Self { f, sales, totals, name }
    }

    async fn sell(&self, key: &str, amount: i64) {
        self.f.send("in", event(&format!("{key}-{amount}"), json!({"subject": key, "data": {"amount": amount}}))).await;
    }

    async fn edit(&self, spec: Value) {
        self.f.ns.patch(PROCESSOR, &self.name, json!({"spec": spec})).await;
    }

    async fn annotate(&self, annotations: Value) {
        self.f.ns.patch(PROCESSOR, &self.name, json!({"metadata": {"annotations": annotations}})).await;
    }

    async fn wait_reason(&self, condition: &str, reason: &str) -> String {
        let found = self.f.ns.wait_for(PROCESSOR, &self.name, |it| it.condition(condition)["reason"] == reason).await;
        found.condition(condition)["message"].text().to_owned()
    }

    async fn pods(&self) -> Vec<Pod> {
        self.f.ns.pods(&format!("stream-processor={}", self.name)).await
    }

    async fn secret(&self) -> Value {
        let name = self.f.ns.get(PROCESSOR, &self.name).await["status"]["stateSecret"].take();
        self.f.ns.wait_for("secret", name.text(), |_| true).await
    }

    /// Waits until an engine shows this sum and count for `key` to the holder of the token.
    async fn wait_total(&self, key: &str, sum: i64, count: i64) {
        let token = BASE64_STANDARD.decode(self.secret().await["data"]["token"].text()).unwrap();
        let expected = json!({"sum": sum, "count": count});
        let shown = async || {
            let mut answers = Vec::new();
            for pod in self.pods().await {
                let body = read_state(&pod, key, &token).await.map_or_else(|error| error, Response::into_body);
                let state: Value = body.parse().unwrap_or_default();
                if state["state"]["data"].text().parse::<Value>().is_ok_and(|total| total == expected) {
                    return Ok(());
                }
                answers.push(body);
            }
            Err(answers.join("; "))
        };
        self.f.ns.eventually(&format!("the total {expected} of {key}"), shown).await;
    }
}

async fn read_state(pod: &Pod, key: &str, token: &[u8]) -> Result<Response<String>, String> {
    let request = Request::get(format!("{STATE_PATH}?key={key}")).header(TOKEN_HEADER, token);
    pod.try_request("engine-metrics", request.body(Bytes::new()).unwrap()).await
}

#[tokio::test]
async fn a_mistyped_image_stops_nothing_and_a_good_one_takes_over() {
    let shop @ Shop { f, name, .. } = &Shop::open(json!({})).await;
    let old = shop.pods().await.remove(0);
    shop.sell("c", 1).await;
    shop.edit(json!({"container": {"image": "weir.invalid/example-totl"}})).await;
    f.ns.wait_not_ready(PROCESSOR, name, "ImagePullFailed", "the pods of the previous revision still run").await;
    shop.sell("c", 10).await;
    assert_eq!(f.totals(&shop.totals, 2).await, [(1, 1), (11, 2)]);

    shop.edit(json!({"container": {"image": "weir.invalid/example-total:0.1.0"}})).await;
    shop.sell("c", 100).await;
    f.ns.wait_ready(PROCESSOR, name).await;
    f.ns.wait_gone("pod", old.name()).await;
    shop.sell("c", 1000).await;
    assert_eq!(f.totals(&shop.totals, 4).await, [(1, 1), (11, 2), (111, 3), (1111, 4)]);
}

#[tokio::test]
async fn state_is_shown_only_for_the_token_which_is_replaced_when_its_secret_is_deleted() {
    let shop @ Shop { f, name, .. } = &Shop::open(json!({})).await;
    shop.sell("c", 1).await;
    shop.wait_total("c", 1, 1).await;
    let (pod, secret) = (shop.pods().await.remove(0), shop.secret().await);
    assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], f.ns.get(PROCESSOR, name).await.uid());

    f.ns.delete("secret", secret.name()).await;
    f.ns.wait_replaced("secret", &secret).await;
    shop.wait_total("c", 1, 1).await;
    for token in [Vec::new(), BASE64_STANDARD.decode(secret["data"]["token"].text()).unwrap()] {
        assert_eq!(read_state(&pod, "c", &token).await.unwrap().status(), 401);
    }
}

#[tokio::test]
async fn annotations_skip_redrive_pause_and_replay_with_exact_totals() {
    tools::PYTHON.fetch().unwrap();
    let broken = |amount: &str| json!({"container": {"env": [{"name": "BROKEN", "value": amount}]}});
    let python = json!({"container": {"image": "python:3.12-slim", "command": ["python", "-c", FAULTY_TOTAL]}});
    let shop @ Shop { f, name, .. } = &Shop::open(merged(python, broken("10"))).await;
    let first = shop.pods().await.remove(0);
    for amount in [1, 10, 100] {
        shop.sell("c", amount).await;
    }
    let stuck = shop.wait_reason("Ready", "KeyStuck").await;
    shop.annotate(json!({"weir.dev/skip": stuck.rsplit_once("weir.dev/skip=").unwrap().1})).await;
    shop.wait_total("c", 101, 2).await;
    assert_eq!(Vec::from_iter(shop.pods().await.iter().map(Pod::name)), [first.name()]);

    shop.edit(broken("none")).await;
    f.ns.wait_ready(PROCESSOR, name).await;
    shop.annotate(json!({"weir.dev/skip": null, "weir.dev/redrive-id": "1"})).await;
    f.ns.wait_event("Redriven", "request 1 is done: 1 redriven").await;
    shop.wait_total("c", 111, 3).await;

    shop.annotate(json!({"weir.dev/paused": "true"})).await;
    shop.wait_reason("Ready", "Paused").await;
    f.ns.wait_until("the end of the pods", async || f.ns.list("pods", "stream-processor").await.is_empty()).await;
    shop.sell("c", 1000).await;
    shop.annotate(json!({"weir.dev/paused": null, "weir.dev/replay-to": "earliest"})).await;
    f.ns.wait_condition(PROCESSOR, name, "Replayed", "True").await;
    shop.wait_total("c", 1111, 4).await;

    // Once the input has lost a record, a replay would give a wrong total.
    let partition = f.records(&shop.sales, 1).await[0].partition;
    f.kafka.delete_records(&shop.sales, partition, 1).await;
    shop.annotate(json!({"weir.dev/replay-id": "2"})).await;
    assert!(shop.wait_reason("Replayed", "ReplayRefused").await.contains("no longer has its first records"));
    shop.sell("c", 10_000).await;
    shop.wait_total("c", 11_111, 5).await;
    shop.annotate(json!({"weir.dev/replay-state": "discard"})).await;
    f.ns.wait_event("Replayed", "request 2").await;
    shop.wait_total("c", 11_110, 4).await;
}

#[tokio::test]
async fn a_stream_and_its_processor_grow_with_exact_totals() {
    let shop @ Shop { f, name, .. } = &Shop::open(json!({})).await;
    let keys = Vec::from_iter((0..12).map(|key| format!("k{key}")));
    let round = async |amount| {
        for key in &keys {
            shop.sell(key, amount).await;
        }
    };
    round(1).await;
    f.ns.patch("stream", &shop.sales, json!({"spec": {"partitions": 4}})).await;
    round(10).await;
    f.ns.wait_for(PROCESSOR, name, |it| it["status"]["partitions"] == 4).await;
    round(100).await;
    shop.edit(json!({"tasks": 8, "replicas": 2})).await;
    assert_eq!(f.ns.wait_ready(PROCESSOR, name).await["status"]["partitions"], 8);
    round(1000).await;
    let mut totals = f.totals(&shop.totals, 4 * keys.len()).await;
    totals.sort_unstable();
    assert_eq!(totals, [(1, 1), (11, 2), (111, 3), (1111, 4)].map(|total| vec![total; keys.len()]).concat());
}
