//! A cluster with KEDA, and the means to see what it does.

use std::{fs, path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use e2e::{Certificate, Cluster, Json, Kafka, Namespace, Value, json, manifest::secret};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::OnceCell;

const PATIENCE: Duration = Duration::from_secs(240);

/// KEDA's own manifests, but for its Deployments and its APIService.
const MANIFESTS: [&str; 7] = [
    "service_account/service_account.yaml",
    "rbac/role.yaml",
    "rbac/role_binding.yaml",
    "manager/service.yaml",
    "metrics-server/role.yaml",
    "metrics-server/role_binding.yaml",
    "metrics-server/service.yaml",
];

/// A new namespace in the shared cluster.
pub(crate) async fn namespace() -> Namespace {
    static KEDA: OnceCell<()> = OnceCell::const_new();
    let cluster = Cluster::shared().await;
    KEDA.get_or_init(|| install(&cluster)).await;
    cluster.namespace().await.within(PATIENCE)
}

pub(crate) async fn kafka(cluster: &Cluster) -> &'static Kafka {
    static KAFKA: OnceCell<Kafka> = OnceCell::const_new();
    KAFKA.get_or_init(async || Kafka::start(&cluster.namespace().await.within(PATIENCE)).await).await
}

async fn install(cluster: &Cluster) {
    let tree = std::env::var_os("KEDA").expect("set KEDA to its source tree, with bin/operator and bin/adapter");
    let tree: PathBuf = fs::canonicalize(tree).expect("KEDA names a folder");
    let ns = cluster.namespace_named("keda").await.within(PATIENCE);
    let crds = fs::read_dir(tree.join("config/crd/bases")).unwrap().map(|file| file.unwrap().path());
    for path in Vec::from_iter(crds.chain(MANIFESTS.map(|file| tree.join("config").join(file)))) {
        ns.apply(&fs::read_to_string(path).unwrap()).await;
    }
    let Certificate { ca, cert, key } =
        Certificate::new(&["keda-operator.keda.svc.cluster.local", "keda-metrics-apiserver.keda.svc"]).unwrap();
    ns.apply_json(&secret("certificates", json!({"ca.crt": ca, "tls.crt": cert, "tls.key": key}))).await;
    let adapter = "--secure-port=6443 --client-ca-file=/certs/ca.crt --tls-cert-file=/certs/tls.crt
                   --tls-private-key-file=/certs/tls.key --cert-dir=/certs";
    for (name, program, flags, port) in
        [("keda-operator", "operator", "--cert-dir=/certs", 9666), ("keda-metrics-apiserver", "adapter", adapter, 6443)]
    {
        let program = tree.join("bin").join(program);
        assert!(program.is_file(), "{} is not built", program.display());
        let container = json!({
            "name": "main",
            "image": "busybox",
            "command": ["/program"],
            "args": Vec::from_iter(flags.split_whitespace()),
            "env": [{"name": "POD_NAMESPACE", "value": "keda"}, {"name": "WATCH_NAMESPACE", "value": ""}],
            "readinessProbe": {"tcpSocket": {"port": port}},
            "volumeMounts": [{"name": "program", "mountPath": "/program"}, {"name": "certs", "mountPath": "/certs"}],
        });
        let volumes = json!([{"name": "program", "hostPath": {"path": program}}, {"name": "certs", "secret": {"secretName": "certificates"}}]);
        let spec = json!({"serviceAccountName": "keda-operator", "containers": [container], "volumes": volumes});
        let metadata = json!({"name": name, "labels": {"app": name}});
        ns.apply_json(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;
        ns.wait_ready("pod", name).await;
    }
    let api = ns.apply(&fs::read_to_string(tree.join("config/metrics-server/api_service.yaml")).unwrap()).await;
    ns.patch("apiservice", api.name(), json!({"spec": {"caBundle": BASE64_STANDARD.encode(ca)}})).await;
    ns.wait_for("apiservice", api.name(), |api| api.condition("Available")["status"] == "True").await;
}

/// Waits until the `spec.replicas` of an object `holds`.
pub(crate) async fn wait_replicas(ns: &Namespace, kind: &str, name: &str, holds: impl Fn(u64) -> bool) -> Value {
    ns.wait_for(kind, name, |object| object["spec"]["replicas"].as_u64().is_some_and(&holds)).await
}

/// Waits until KEDA has found `object` active for five more rounds of its autoscaler, and fails if that has ever added
/// a replica. KEDA itself starts the first.
pub(crate) async fn assert_one_replica(ns: &Namespace, object: &Value) {
    let (name, until) = (format!("so-{}", object.uid()), Timestamp::now() + SignedDuration::from_secs(25));
    ns.wait_for("scaledobject", &name, |scaled| last_active(scaled) > Some(until)).await;
    let hpa = ns.get("horizontalpodautoscaler", &format!("keda-hpa-{name}")).await;
    assert_eq!(hpa.condition("ScalingActive")["reason"], "ValidMetricFound");
    assert_eq!((&hpa["status"]["desiredReplicas"], &hpa["status"]["lastScaleTime"]), (&json!(1), &Value::Null));
}

/// When KEDA last found that the target of a ScaledObject needs a replica.
pub(crate) fn last_active(scaled_object: &Value) -> Option<Timestamp> {
    scaled_object["status"]["lastActiveTime"].text().parse().ok()
}
