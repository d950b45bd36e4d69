//! A Prometheus server that finds its targets as `docs/metrics.md` says.

use e2e::{Json, Namespace, Pod, Value, json, manifest::config_map, tools, workspace};
use url::form_urlencoded::byte_serialize;

const SERVER: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: default, namespace: monitoring}]
---
apiVersion: v1
kind: Pod
metadata: {name: prometheus}
spec:
  containers:
    - name: main
      image: prom/prometheus
      args: [--config.file=/config/prometheus.json, --storage.tsdb.path=/data]
      readinessProbe: {httpGet: {path: /-/ready, port: 9090}}
      volumeMounts: [{name: config, mountPath: /config}, {name: data, mountPath: /data}]
  volumes: [{name: config, configMap: {name: prometheus}}, {name: data, emptyDir: {}}]
";

pub(crate) struct Prometheus(Pod);

impl Prometheus {
    /// `ns` must be `monitoring`.
    pub(crate) async fn start(ns: &Namespace, rule_groups: &[Value]) -> Self {
        tools::PROMETHEUS.fetch().unwrap();
        let page = workspace::read("docs/metrics.md");
        let documented = page.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
        let mut config: Value = serde_saphyr::from_str(documented).unwrap();
        config["global"] = json!({"scrape_interval": "2s", "evaluation_interval": "2s"});
        config["rule_files"] = json!(["rules.json"]);
        let data =
            json!({"prometheus.json": config.to_string(), "rules.json": json!({"groups": rule_groups}).to_string()});
        ns.apply_json(&config_map("prometheus", data)).await;
        ns.apply(SERVER).await;
        ns.wait_ready("pod", "prometheus").await;
        Self(ns.pod("prometheus"))
    }

    /// The `data` of an answer of the HTTP API.
    pub(crate) async fn get(&self, path: &str) -> Value {
        serde_json::from_str::<Value>(&self.0.get("9090", &format!("/api/v1/{path}")).await).unwrap()["data"].take()
    }

    /// The labels of the series that `query` gives now, unless their value is not a number.
    pub(crate) async fn series(&self, query: &str) -> Vec<Value> {
        let answer = self.get(&format!("query?query={}", String::from_iter(byte_serialize(query.as_bytes())))).await;
        answer["result"].items().iter().filter(|it| it["value"][1] != "NaN").map(|it| it["metric"].clone()).collect()
    }
}
