//! Runs a controller's sub-commands.

use std::{path::Path, process::Stdio, time::Duration};

pub(crate) use e2e::merged;
use e2e::{Audit, Cluster, Json, Namespace, Value, json, manifest::object, workspace};
use tempfile::NamedTempFile;
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

pub(crate) const SOURCES: &str = e2e::controllers::CONTAINER_SOURCE.chart;
pub(crate) const TRIGGERS: &str = e2e::controllers::NATS_TRIGGER.chart;
pub(crate) const GROUPS: &str = e2e::controllers::CONSUMER_GROUP.chart;
pub(crate) const STREAMS: &str = e2e::controllers::STREAM_PROCESSOR.chart;
pub(crate) const MESHES: &str = e2e::controllers::FUNCTION_MESH.chart;

#[derive(Debug, PartialEq)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    /// Asserts the exit code, and that the output or the error output has each of `texts`.
    #[track_caller]
    pub(crate) fn expect(&self, code: i32, texts: &[&str]) -> &Self {
        let missing = texts.iter().find(|text| !self.out.contains(*text) && !self.err.contains(*text));
        assert_eq!((self.code, missing), (code, None), "\n{}\n{}", self.out, self.err);
        self
    }

    pub(crate) fn objects(&self) -> Vec<Value> {
        serde_saphyr::from_multiple(&self.expect(0, &[]).out).unwrap()
    }

    /// The kind and name of each rendered object.
    pub(crate) fn titles(&self) -> Vec<String> {
        self.objects().iter().map(|object| format!("{} {}", object["kind"].text(), object.name())).collect()
    }
}

pub(crate) async fn run(controller: &str, arguments: &[&str], kubeconfig: &Path, input: &[u8]) -> Ran {
    let mut command = Command::new(workspace::program(controller));
    command.args(arguments).current_dir(workspace::path("")).env_clear();
    command.env("KUBECONFIG", kubeconfig).env("CLUSTER_DOMAIN", "cluster.local").kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // Input past the limit is not read.
    _ = child.stdin.take().unwrap().write_all(input).await;
    let output = timeout(Duration::from_secs(60), child.wait_with_output()).await.expect("it ends").unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

pub(crate) async fn render(controller: &str, input: &str) -> Ran {
    render_with(controller, &["-f", "-"], input).await
}

pub(crate) async fn render_with(controller: &str, flags: &[&str], input: &str) -> Ran {
    run(controller, &[&["render"], flags].concat(), Path::new("/nonexistent"), input.as_bytes()).await
}

/// The local cluster has no such image, so its pods cost nothing.
pub(crate) fn source(name: &str, container: &Value) -> Value {
    let container = merged(json!({"name": "main", "image": "idle:1"}), container.clone());
    let spec = json!({"sink": {"uri": "http://sink.example"}, "template": {"spec": {"containers": [container]}}});
    object("sources.knative.dev/v1", "ContainerSource", name, spec)
}

/// A StreamProcessor that reads the Stream `in`, and that Stream.
pub(crate) fn pipeline() -> [Value; 2] {
    let object = |kind, name, spec| object("streaming.knative.dev/v1alpha1", kind, name, spec);
    let processor = json!({"input": [{"name": "in"}], "container": {"image": "idle"}});
    [object("StreamProcessor", "p", processor), object("Stream", "in", json!({"partitions": 3}))]
}

/// An account that may only get and list.
pub(crate) struct Reader {
    kubeconfig: NamedTempFile,
    user: String,
    audit: Audit,
}

impl Reader {
    pub(crate) async fn of(ns: &Namespace, name: &str, groups: &[&str]) -> Self {
        let (role, rbac) = (format!("{}-{name}", ns.name()), "rbac.authorization.k8s.io");
        ns.apply(&format!(
            "
            {{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {name}}}}}\n---
            apiVersion: {rbac}/v1
            kind: ClusterRole
            metadata: {{name: {role}}}
            rules: [{{apiGroups: {groups:?}, resources: ['*'], verbs: [get, list]}}]\n---
            apiVersion: {rbac}/v1
            kind: ClusterRoleBinding
            metadata: {{name: {role}}}
            roleRef: {{apiGroup: {rbac}, kind: ClusterRole, name: {role}}}
            subjects: [{{kind: ServiceAccount, name: {name}, namespace: {}}}]",
            ns.name()
        ))
        .await;
        let user = ns.user(name);
        let probe = ["auth", "can-i", "list", "deployments", "--as", &user];
        ns.eventually("the role", async || ns.try_kubectl(&probe).await).await;
        let mut config: Value = std::fs::read_to_string(ns.cluster().kubeconfig()).unwrap().parse().unwrap();
        config["users"][0]["user"]["token"] = json!(ns.kubectl(&["create", "token", name]).await.trim());
        let kubeconfig = NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { kubeconfig, user, audit: ns.cluster().audit() }
    }

    pub(crate) async fn plan(&self, controller: &str) -> Ran {
        self.plan_with(controller, &[]).await
    }

    pub(crate) async fn plan_with(&self, controller: &str, flags: &[&str]) -> Ran {
        let flags = [&["plan", "--system-namespace", Cluster::SYSTEM_NAMESPACE], flags].concat();
        run(controller, &flags, self.kubeconfig.path(), b"").await
    }

    pub(crate) async fn wait_no_change(&self, ns: &Namespace, controller: &str) -> Ran {
        let unchanged = async || {
            let plan = self.plan(controller).await;
            if plan.code == 0 { Ok(plan) } else { Err(plan.out + &plan.err) }
        };
        ns.eventually("an empty plan", unchanged).await
    }

    /// The log has refused writes too, so this shows that none was even tried.
    pub(crate) fn assert_only_read(&self) {
        assert_eq!(self.audit.writes(&self.user), []);
        assert_ne!(self.audit.reads(&self.user), []);
    }
}
