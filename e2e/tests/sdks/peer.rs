//! The programs of `e2e/sdks` as pods, each of them a sender and a sink.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use e2e::{Json, Namespace, Value, json, manifest::object, merged, tools, workspace};
use http::Request;

/// With `UNIX_DOMAIN_SOCKET` it is a stream function that answers with what it gets, unless that has the type
/// `test.refused` or mentions `test.traced`.
pub(crate) const GO_IMAGE: &str = "weir.invalid/sdk-go";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sdk {
    Go,
    Python,
}

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub(crate) attributes: BTreeMap<&'static str, String>,
    pub(crate) data: &'static [u8],
}

pub(crate) struct Peer {
    pub(crate) sdk: Sdk,
    /// Of the pod and its Service.
    pub(crate) name: &'static str,
    ns: Namespace,
}

/// Runs a pod that listens on port 8080, behind a Service on port 80.
pub(crate) async fn serve(ns: &Namespace, name: &str, container: Value, volumes: Value) {
    let container = merged(container, json!({"name": "main", "readinessProbe": {"tcpSocket": {"port": 8080}}}));
    let pod = object("v1", "Pod", name, json!({"containers": [container], "volumes": volumes}));
    ns.apply_json(&merged(pod, json!({"metadata": {"labels": {"sdk": name}}}))).await;
    let service = json!({"selector": {"sdk": name}, "ports": [{"port": 80, "targetPort": 8080}]});
    ns.apply_json(&object("v1", "Service", name, service)).await;
    ns.wait_ready("pod", name).await;
}

impl Peer {
    pub(crate) async fn go(ns: &Namespace) -> Self {
        let mut build = tools::go_with_sdk().unwrap();
        build.args(["build", "-o"]).arg(workspace::program("sdk-go"));
        let built = tokio::process::Command::from(build).output().await.unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        Self { sdk: Sdk::Go, name: "go", ns: ns.clone() }.start(json!({"image": GO_IMAGE}), json!([])).await
    }

    pub(crate) async fn python(ns: &Namespace) -> Self {
        tools::CLOUDEVENTS_PYTHON.fetch().unwrap();
        let container = json!({
            "image": "python",
            "command": ["python", "-c", workspace::read("e2e/sdks/peer.py")],
            "env": [{"name": "PYTHONPATH", "value": "/sdk"}],
            "volumeMounts": [{"name": "sdk", "mountPath": "/sdk", "readOnly": true}],
        });
        let volumes = json!([{"name": "sdk", "hostPath": {"path": tools::CLOUDEVENTS_PYTHON.prefix()}}]);
        Self { sdk: Sdk::Python, name: "python", ns: ns.clone() }.start(container, volumes).await
    }

    async fn start(self, container: Value, volumes: Value) -> Self {
        serve(&self.ns, self.name, container, volumes).await;
        self
    }

    /// A `sink` that leads to this peer, at `path`.
    pub(crate) fn sink(&self, path: &str) -> Value {
        json!({"ref": {"apiVersion": "v1", "kind": "Service", "name": self.name}, "uri": path})
    }

    /// Has the SDK post an event. Returns the status that it got, or why it sent nothing.
    pub(crate) async fn send(&self, url: &str, event: &Event, structured: bool) -> String {
        let data = BASE64_STANDARD.encode(event.data);
        let order = json!({"target": url, "structured": structured, "attributes": event.attributes, "data": data});
        let request = Request::post("/send").body(order.to_string().into()).unwrap();
        self.ns.pod(self.name).try_request("8080", request).await.unwrap().into_body()
    }

    /// Waits for the event that came to `path` and has the same attribute `identity` as `sent`. Returns how the SDK's
    /// reading of it differs from `sent`.
    pub(crate) async fn differences(&self, path: &str, identity: &str, sent: &Event) -> Vec<String> {
        let arrived = async || {
            let log = self.ns.pod(self.name).logs();
            let mut events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            events
                .find(|it| it["target"] == path && it["attributes"][identity] == sent.attributes[identity])
                .ok_or("none")
        };
        let what = format!("{} at {}{path}", sent.attributes[identity], self.name);
        let read = self.ns.eventually(&what, arrived).await;
        let data = BASE64_STANDARD.decode(read["data"].text()).unwrap();
        let attributes = sent
            .attributes
            .iter()
            .map(|(name, value)| (*name, read["attributes"][name].text().into(), self.reading(value)));
        let data = ("data", data.escape_ascii().to_string(), sent.data.escape_ascii().to_string());
        let different = attributes.chain([data]).filter(|(_, read, sent): &(_, String, _)| read != sent);
        different.map(|(name, read, sent)| format!("{what}: {name} is {read:?}, not {sent:?}")).collect()
    }

    /// A header's value travels as UTF-8, and Python's HTTP server takes each byte for a character of Latin-1.
    fn reading(&self, value: &str) -> String {
        match self.sdk {
            Sdk::Go => value.into(),
            Sdk::Python => value.bytes().map(char::from).collect(),
        }
    }
}
