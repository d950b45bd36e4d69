//! Services, DNS, and the ways to and from the API server.

use e2e::{ADMIN, Certificate, Json, Signal, json, manifest::secret};

use crate::{DISPLAY, heartbeat, namespace, script};

#[tokio::test]
async fn a_service_created_later_spreads_over_replicas_that_share_a_port() {
    let ns = namespace().await;
    ns.apply(&heartbeat("source", "http://display")).await;
    ns.pod("source").wait_log("beat 1 failed").await;

    ns.apply(DISPLAY).await;
    for pod in ns.pods_of("display").await {
        assert!(pod.wait_log("ce-type=dev.weir.heartbeat").await.contains("ce-source=/heartbeat/source"));
        assert!(ns.kubectl(&["logs", "--tail=1", pod.name()]).await.starts_with("ce-id="));
    }
    let pods = ns.list("pods", "app=display").await;
    assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);
}

#[tokio::test]
async fn a_frozen_pod_loses_readiness_and_its_service_refuses() {
    let ns = namespace().await;
    ns.apply(&DISPLAY.replace("replicas: 2", "replicas: 1")).await;
    let (pod, service) = (ns.pods_of("display").await.remove(0), ns.service_address("display", 80).await);
    assert_eq!(pod.get("web", "/healthz").await, "");
    let usage = pod.usage();
    assert!(usage.rss_bytes > 1 << 20 && usage.peak_rss_bytes >= usage.rss_bytes, "{usage:?}");
    let parts = [usage.anonymous_bytes, usage.proportional_bytes];
    assert!(parts.iter().all(|part| (1 << 16..2 * usage.rss_bytes).contains(part)), "{usage:?}");

    // Or the refusal could be that of a Service that has not started yet.
    ns.eventually("a first connection", || ns.cluster().connect(service)).await;
    pod.signal(Signal::STOP);
    ns.eventually("a refusal", async || ns.cluster().connect(service).await.err().ok_or("accepted")).await;
    pod.signal(Signal::CONT);
    ns.eventually("a connection", || ns.cluster().connect(service)).await;
}

#[tokio::test]
async fn a_pod_reaches_the_api_server_under_rbac_and_is_audited() {
    let ns = namespace().await;
    let audit = ns.cluster().audit();
    let tools = e2e::tools::KUBECTL.path("");
    let container = json!({"volumeMounts": [{"name": "tools", "mountPath": "/tools", "readOnly": true}]});
    let spec = json!({"volumes": [{"name": "tools", "hostPath": {"path": tools}}]});
    ns.apply_json(&script("client", "/tools/kubectl create configmap mine", container, spec)).await;
    ns.pod("client").wait_log("configmaps is forbidden").await;

    let user = ns.user("default");
    let summary = |user| Vec::from_iter(audit.writes_in(user, ns.name()).into_iter().map(|it| (it.resource, it.code)));
    assert_eq!(summary(&user), [("configmaps".into(), 403)]);
    assert_eq!(summary(ADMIN), [("pods".into(), 201)]);
}

#[tokio::test]
async fn a_headless_service_resolves_to_its_pods() {
    let ns = namespace().await;
    ns.apply(&DISPLAY.replace("  ports: [{port: 80", "  clusterIP: None\n  ports: [{port: 80")).await;
    ns.apply(&heartbeat("source", &format!("http://display.{}.svc:8080", ns.name()))).await;
    ns.pod("source").wait_log("beat 1 accepted").await;
}

/// NATS's monitoring port is the TLS server at hand. Its 404 shows that the call arrived and its certificate passed.
#[tokio::test]
async fn a_webhook_is_called_over_tls_through_its_service() {
    let ns = namespace().await;
    let tls = Certificate::new(&[&format!("hook.{}.svc", ns.name())]).unwrap();
    let config = "https_port: 8443, tls {cert_file: /tls/cert, key_file: /tls/key}";
    let data = json!({"cert": tls.cert, "key": tls.key, "conf": config});
    ns.apply_json(&secret("tls", data)).await;
    let ca = ns.apply_json(&secret("ca", json!({"ca": tls.ca}))).await;
    e2e::tools::NATS.fetch().unwrap();
    let (name, ca) = (ns.name(), ca["data"]["ca"].text());
    ns.apply(&format!(
        "
apiVersion: v1
kind: Pod
metadata: {{name: hook, labels: {{app: hook}}}}
spec:
  containers:
    - name: main
      image: nats:2
      args: [--config, /tls/conf]
      ports: [{{name: webhook, containerPort: 8443}}]
      volumeMounts: [{{name: tls, mountPath: /tls}}]
  volumes: [{{name: tls, secret: {{secretName: tls}}}}]
---
{{apiVersion: v1, kind: Service, metadata: {{name: hook}}, spec: {{selector: {{app: hook}}, ports: [{{port: 443, targetPort: webhook}}]}}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{name: {name}}}
webhooks:
  - name: hook.example.com
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: {{caBundle: {ca}, service: {{namespace: {name}, name: hook, path: /admit}}}}
    objectSelector: {{matchLabels: {{hooked: {name}}}}}
    rules: [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}}]
"
    ))
    .await;
    let hooked = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, labels: {{hooked: {name}}}}}}}");
    ns.eventually("the webhook's answer", async || match ns.try_apply(&hooked).await {
        Err(refusal) if refusal.contains("could not find the requested resource") => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
    ns.delete("validatingwebhookconfiguration", name).await;
}
