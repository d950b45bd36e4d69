//! What a team cannot borrow from the ContainerSource controller.

use e2e::{
    Cluster, Json, Value, json,
    manifest::{config_map, object, secret},
    merged,
};

use crate::fixture::*;

const CHART: &str = e2e::controllers::CONTAINER_SOURCE.chart;

/// Posts a review to each path, and prints each answer's status and patch.
const ASK: &str = r#"
import base64, json, ssl, sys, urllib.error, urllib.request
for url in sys.argv[2:]:
    request = urllib.request.Request(url, sys.argv[1].encode(), {"content-type": "application/json"})
    try:
        answer = json.load(urllib.request.urlopen(request, context=ssl._create_unverified_context()))["response"]
        print(answer["allowed"], base64.b64decode(answer.get("patch", "")), answer.get("status"))
    except urllib.error.HTTPError as error:
        print(error.code)
"#;

fn binding(sink: &str) -> Value {
    let subject = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "w"});
    object("sources.knative.dev/v1", "SinkBinding", "b", json!({"sink": {"uri": sink}, "subject": subject}))
}

#[tokio::test]
async fn the_webhook_tells_a_sink_only_to_the_api_server() {
    let release = release(CHART).await;
    let (system, cluster) = (release.namespace(), release.namespace().cluster());
    let (shop, blog) = tokio::join!(Team::new(cluster), Team::new(cluster));
    shop.apply(&binding("http://user:password@sink.invalid")).await;
    shop.ns.wait_not_ready("sinkbinding", "b", "SubjectMissing", "").await;
    let configuration = system.get("mutatingwebhookconfiguration", &format!("{CHART}.{}", system.name())).await;
    let lenient = configuration["webhooks"].named("lenient.sinkbindings.webhook.sources.knative.dev");
    assert_eq!(lenient["failurePolicy"], "Ignore");

    let template = json!({"spec": {"containers": [{"name": "main", "image": "idle"}]}});
    let review = json!({"request": {
        "uid": "1", "kind": {"group": "apps", "version": "v1", "kind": "Deployment"}, "namespace": shop.ns.name(),
        "userInfo": {}, "object": object("apps/v1", "Deployment", "w", json!({"template": template})),
    }});
    let paths = ["/sinkbindings", "/sinkbindings/guess", lenient["clientConfig"]["service"]["path"].text()];
    let urls = paths.map(|path| format!("https://{CHART}-webhook.{}.svc{path}", system.name()));
    let command = json!(["python", "-c", ASK, review.to_string(), urls[0], urls[1], urls[2]]);
    let pod = json!({"containers": [{"name": "main", "image": "python", "command": command}]});
    let answers = blog.ns.try_run_pod(pod).await.unwrap();
    let [public, guessed, secret] = Vec::from_iter(answers.lines())[..] else { panic!("{answers}") };
    assert!(public.starts_with("False") && !public.contains("sink.invalid"), "{public}");
    assert_eq!(guessed, "404");
    assert!(secret.contains("password@sink.invalid"), "{secret}");
}

#[tokio::test]
async fn optional_rights_are_asked_for_by_name_and_reach_only_what_the_controller_made() {
    let cluster = Cluster::start().await;
    let (release, team) = tokio::join!(cluster.shared_release(CHART, json!({})), Team::new(&cluster));
    let (ns, account) = (&team.ns, release.user().await);
    let label = json!({"metadata": {"labels": {"networking.knative.dev/trust-bundle": "true"}}});
    release.namespace().apply_json(&merged(config_map("ca", json!({"a": "b"})), label)).await;
    team.apply(&binding("http://sink.invalid")).await;
    ns.wait_not_ready("sinkbinding", "b", "FailedTrustBundlePropagation", "rbac.trustBundles").await;
    release.upgrade(json!({"rbac": {"oidc": true, "trustBundles": true}})).await;
    ns.wait_condition("sinkbinding", "b", "TrustBundlePropagated", "True").await;

    ns.apply_json(&secret("theirs", json!({"a": "b"}))).await;
    ns.apply_json(&config_map("theirs", json!({"a": "b"}))).await;
    for (request, refusal) in [
        ("create token default", "made for a sender"),
        ("delete secret theirs --dry-run=server", "made for OIDC tokens"),
        ("delete configmap theirs --dry-run=server", "only copies of trust bundles"),
        ("create configmap other --dry-run=server", "only copies of trust bundles"),
    ] {
        refused(ns, &account, &Vec::from_iter(request.split(' ')), refusal).await;
    }
    let uid = ns.get("sinkbinding", "b").await["metadata"]["uid"].take();
    let owner = json!([{"apiVersion": "sources.knative.dev/v1", "kind": "SinkBinding", "name": "b", "uid": uid}]);
    let metadata = json!({"annotations": {"kubernetes.io/service-account.name": "default"}, "ownerReferences": owner});
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": metadata});
    let file = written(&merged(secret("b-oidc-token", json!({})), token));
    refused(ns, &account, &["create", "--dry-run=server", "--filename", file.path().to_str().unwrap()], "opaque").await;
}
