//! The generated commands, run by Pulsar's own instances against a real broker.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use e2e::{
    Certificate, Json, Namespace, Pulsar, Value, json,
    manifest::{config_map, secret},
    tools, workspace,
};
use tokio::sync::OnceCell;

use crate::fixture::*;

const STRINGS: &str = "java.lang.String";
const BASIC_AUTH: &str = "org.apache.pulsar.client.impl.auth.AuthenticationBasic";
const PASSWORD: &str = "it's a secret";

/// One broker for all, with `Connectors.java` in the ConfigMap `code`.
async fn pulsar() -> &'static Pulsar {
    static PULSAR: OnceCell<Pulsar> = OnceCell::const_new();
    PULSAR
        .get_or_init(async || {
            let ns = namespace().await;
            secure(&ns).await;
            let pulsar = Pulsar::start(&ns).await;
            let data = json!({"connectors.jar": BASE64_STANDARD.encode(connectors())});
            let code =
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "binaryData": data});
            pulsar.namespace().apply_json(&code).await;
            pulsar
        })
        .await
}

/// Adds TLS ports and the user `weir` to the broker that is about to start. Clients without credentials still get in.
async fn secure(ns: &Namespace) {
    let Certificate { ca, cert, key } = Certificate::new(&["pulsar-tls"]).unwrap();
    let settings = "
        brokerServicePortTls=6651
        webServicePortTls=8443
        tlsCertificateFilePath=/settings/cert
        tlsKeyFilePath=/settings/key
        authenticationEnabled=true
        authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderBasic
        basicAuthConf=file:///settings/users
        anonymousUserRole=anonymous
    ";
    let users = "weir:$apr1$weir$pkS4yOVYI4H2QHaF3kaBZ/";
    let data = json!({"secure.conf": settings, "users": users, "ca": ca, "cert": cert, "key": key});
    ns.apply_json(&secret("pulsar-settings", data)).await;
    ns.apply(
        "
        apiVersion: v1
        kind: Service
        metadata: {name: pulsar-tls}
        spec: {selector: {app: pulsar}, ports: [{name: pulsar, port: 6651}, {name: https, port: 8443}]}",
    )
    .await;
    let addresses =
        json!({"brokerServiceURL": "pulsar+ssl://pulsar-tls:6651", "webServiceURL": "https://pulsar-tls:8443"});
    ns.apply_json(&config_map("pulsar-tls", addresses)).await;
}

fn connectors() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let run = |program, arguments: &[&str]| {
        let status = Command::new(tools::JAVA.path(program)).args(arguments).current_dir(&folder).status().unwrap();
        assert!(status.success(), "{program}");
    };
    let (libraries, source) =
        (tools::PULSAR.prefix().join("lib/*"), workspace::path("e2e/tests/functionmesh/Connectors.java"));
    run(
        "javac",
        &["-proc:none", "-nowarn", "-d", "classes", "-cp", libraries.to_str().unwrap(), source.to_str().unwrap()],
    );
    run("jar", &["--create", "--file", "connectors.jar", "-C", "classes", "."]);
    std::fs::read(folder.path().join("connectors.jar")).unwrap()
}

fn real(edit: Value) -> Value {
    let spec = json!({"image": Pulsar::IMAGE, "pulsar": {"pulsarConfig": "pulsar"}, "resources": {"requests": {"memory": "512Mi"}}});
    merged(spec, edit)
}

fn example(class: &str, input: &str, output: &str) -> Value {
    real(json!({
        "className": format!("org.apache.pulsar.functions.api.examples.{class}"),
        "java": {"jar": "/pulsar/examples/api-examples.jar"},
        "input": {"topics": [input], "typeClassName": STRINGS},
        "output": {"topic": output, "typeClassName": STRINGS},
    }))
}

fn source(class: &str, output: &str) -> Value {
    real(json!({
        "className": format!("Connectors${class}"),
        "java": {"jar": "/code/connectors.jar"},
        "output": {"topic": output, "typeClassName": STRINGS},
        "volumeMounts": [{"name": "code", "mountPath": "/code"}],
        "pod": {"volumes": [{"name": "code", "configMap": {"name": "code"}}]},
    }))
}

async fn wait_subscribed(pulsar: &Pulsar, topic: &str, subscription: &str) {
    let consumer =
        async || pulsar.subscriptions(topic).await[subscription]["consumers"].items().first().cloned().ok_or("none");
    pulsar.namespace().eventually(&format!("a consumer of {topic}"), consumer).await;
}

#[tokio::test]
async fn messages_go_from_a_source_through_java_and_python_to_a_sink() {
    let pulsar = pulsar().await;
    let (ns, package) = (pulsar.namespace(), "sink://public/default/log@v1");
    let upload = ["packages", "upload", package, "--path", "/files/connectors.jar", "--description", "test"];
    pulsar.run(&[&["pulsar-admin", "--admin-url", "http://pulsar:8080"], &upload[..]].concat(), Some("code")).await;
    let credentials = json!({"userId": "weir", "password": PASSWORD}).to_string();
    // The broker sends clients on to its pod's address, which the certificate cannot name.
    let tls = json!({"tlsTrustCertsFilePath": "/trusted/ca", "tlsHostnameVerificationEnable": "false"});
    for (name, data) in [
        ("token", json!({"value": "s3'cret"})),
        ("auth", json!({"clientAuthenticationPlugin": BASIC_AUTH, "clientAuthenticationParameters": credentials})),
        ("tls", tls),
    ] {
        ns.apply_json(&secret(name, data)).await;
    }
    let inline = |parameters: String| {
        json!({
            "pulsarConfig": "pulsar-tls",
            "tlsConfig": {"enabled": true, "certSecretName": "pulsar-settings", "certSecretKey": "ca"},
            "authConfig": {"genericAuth": {"clientAuthenticationPlugin": BASIC_AUTH, "clientAuthenticationParameters": parameters}},
        })
    };

    let suffix = r#" it's "$HOME" `id` $(id -u) \ é"#;
    let words = json!({"name": "words", "sourceConfig": {"words": ["one", "two", "three"]}});
    let java = json!({
        "name": "java", "pulsar": inline(credentials), "funcConfig": {"config-key": suffix}, "retainOrdering": true,
        "java": {"log": {"rotatePolicy": "TimedPolicyWithDaily"}},
    });
    let python = real(json!({
        "name": "python", "className": "exclamation_function.ExclamationFunction", "retainOrdering": true,
        "python": {"py": "/pulsar/examples/python-examples/exclamation_function.py", "log": {"rotatePolicy": "SizedPolicyWith10MB"}},
        "pulsar": inline(json!({"username": "weir", "password": PASSWORD}).to_string()),
        "input": {"topics": ["appended"]}, "output": {"topic": "exclaimed"},
    }));
    let log = json!({"format": "json", "javaLog4JConfigFileType": "yaml", "rotatePolicy": "SizedPolicyWith10MB"});
    let sink = real(json!({
        "name": "log", "className": "Connectors$Log", "retainOrdering": true,
        "java": {"jar": "downloaded code.jar", "jarLocation": package, "log": log},
        "input": {"topics": ["exclaimed"]},
        "pulsar": {"pulsarConfig": "pulsar-tls", "authSecret": "auth", "tlsSecret": "tls"},
        "volumeMounts": [{"name": "trusted", "mountPath": "/trusted"}],
        "pod": {"volumes": [{"name": "trusted", "secret": {"secretName": "pulsar-settings"}}]},
        "secretsMap": {"token": {"path": "token", "key": "value"}},
    }));
    let spec = json!({
        "sources": [merged(source("Words", "words"), words)],
        "functions": [merged(example("ConfigBasedAppendFunction", "words", "appended"), java), python],
        "sinks": [sink],
    });
    ns.apply_json(&object("FunctionMesh", "m", spec)).await;

    let sink = ns.pod("m-log-sink-0");
    sink.wait_log("sunk three").await;
    let lines: Vec<Value> =
        sink.logs().lines().filter(|line| line.contains("sunk ")).map(|line| line.parse().unwrap()).collect();
    let messages: Vec<_> = lines.iter().map(|line| line["message"].text()).collect();
    assert_eq!(messages, ["one", "two", "three"].map(|word| format!("sunk {word}{suffix}! with s3'cret")));
    ns.wait_ready(MESH, "m").await;
    for (topic, name) in [("words", "java"), ("appended", "python"), ("exclaimed", "log")] {
        let subscription = pulsar.subscriptions(topic).await[format!("public/default/{name}")].take();
        assert_eq!([&subscription["type"], &subscription["consumers"][0]["appId"]], ["Failover", "weir"], "{name}");
    }
    for pod in ["m-java-function-0", "m-log-sink-0"].map(|name| ns.pod(name)) {
        assert!(pod.get("http-metrics", "/").await.contains("received_total"));
        assert!(!pod.logs().contains("main ERROR"), "Log4j refused its configuration: {}", pod.logs());
    }
    ns.remove(MESH, "m").await;
}

#[tokio::test]
async fn a_window_counts_and_its_subscriptions_go_with_it() {
    let pulsar = pulsar().await;
    let (ns, subscription) = (pulsar.namespace(), "public/default/window");
    let edit =
        json!({"windowConfig": {"windowLengthCount": 2}, "processingGuarantee": "manual", "cleanupSubscription": true});
    ns.apply_json(&object("Function", "window", merged(example("CommaWindowFunction", "letters", "pairs"), edit)))
        .await;
    pulsar.produce("letters", &["a", "b", "c", "d"]).await;
    assert_eq!(pulsar.consume("pairs", 2).await, ["a,b", "c,d"]);

    // The clean-up is of the inputs as they are at the end. One of them has no subscription by then.
    let inputs = json!({"topics": ["letters", "late"], "topicPattern": "persistent://public/default/matched.*"});
    pulsar.produce("matched-1", &["e"]).await;
    ns.patch("function", "window", json!({"spec": {"input": inputs}})).await;
    for topic in ["late", "matched-1"] {
        wait_subscribed(pulsar, topic, subscription).await;
    }
    ns.patch("function", "window", json!({"spec": {"replicas": 0, "input": {"topics": ["letters", "late", "never"]}}}))
        .await;
    ns.remove("function", "window").await;
    for topic in ["letters", "late", "matched-1"] {
        assert_eq!(pulsar.subscriptions(topic).await[subscription], Value::Null, "{topic}");
    }
    // Only a Job that failed is left.
    ns.wait_gone("job", "window-function-cleanup").await;
}

#[tokio::test]
async fn a_batch_source_runs_and_its_topic_goes_with_it_only_if_asked() {
    let pulsar = pulsar().await;
    let batch = json!({"batchSourceConfig": {"discoveryTriggererClassName": "Connectors$Once"}});
    let batch = object("Source", "batch", merged(source("Batch", "batches"), batch));
    pulsar.namespace().apply_json(&batch).await;
    assert_eq!(pulsar.consume("batches", 1).await, ["batch"]);
    wait_subscribed(pulsar, "batch-intermediate", "BatchSourceExecutor-public/default/batch").await;
    pulsar.namespace().remove("source", "batch").await;
    pulsar.namespace().wait_gone("pod", "batch-source-0").await;
    let kept = pulsar.subscriptions("batch-intermediate").await;
    assert!(kept["BatchSourceExecutor-public/default/batch"].is_object(), "{kept}");

    let cleaned_up = merged(batch, json!({"spec": {"replicas": 0, "cleanupSubscription": true}}));
    pulsar.namespace().apply_json(&cleaned_up).await;
    wait_reason(pulsar.namespace(), "source", "batch", "ScaledToZero").await;
    pulsar.namespace().remove("source", "batch").await;
    assert_eq!(pulsar.subscriptions("batch-intermediate").await, Value::Null);
}

#[tokio::test]
async fn a_function_without_replicas_has_a_backlog() {
    let pulsar = pulsar().await;
    let ns = pulsar.namespace();
    let script = "
import pulsar, urllib.request as web
json = {'content-type': 'application/json'}
web.urlopen(web.Request('http://pulsar:8080/admin/v2/persistent/public/default/waiting/partitions', b'2', json, method='PUT'))
client = pulsar.Client('pulsar://pulsar:6650')
client.subscribe('waiting', 'public/default/stopped').close()
producer = client.create_producer('waiting', batching_enabled=False)
[producer.send(b'x') for _ in range(7)]
client.close()
";
    pulsar.run(&["python", "-c", script], None).await;
    let login = |password| json!({"clientAuthenticationPlugin": BASIC_AUTH, "clientAuthenticationParameters": json!({"userId": "weir", "password": password}).to_string()});
    ns.apply_json(&secret("stopped", login("wrong"))).await;
    let tls = json!({"enabled": true, "certSecretName": "pulsar-settings", "certSecretKey": "ca"});
    let change =
        json!({"replicas": 0, "pulsar": {"pulsarConfig": "pulsar-tls", "authSecret": "stopped", "tlsConfig": tls}});
    ns.apply_json(&object("Function", "stopped", merged(example("ExclamationFunction", "waiting", "unused"), change)))
        .await;

    let system = ns.cluster().namespace_named(e2e::Cluster::SYSTEM_NAMESPACE).await;
    let (controller, labels) = (&system.pods_of(CHART).await[0], [("kind", "Function"), ("name", "stopped")]);
    ns.wait_metric(controller, "weir_backlog_known", &labels, |known| known == 0.0).await;
    ns.apply_json(&secret("stopped", login(PASSWORD))).await;
    ns.wait_metric(controller, "weir_backlog_events", &labels, |events| events == 7.0).await;
    ns.wait_metric(controller, "weir_backlog_scalable_events", &labels, |events| events == 7.0).await;
    ns.wait_metric(controller, "weir_backlog_seconds", &labels, |seconds| (1.0..600.0).contains(&seconds)).await;
}
