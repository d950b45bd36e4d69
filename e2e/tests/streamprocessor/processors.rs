//! A StreamProcessor, its Deployment and its internal topics.

use e2e::{Json, Value, json};

use crate::fixture::{Fixture, MARK, PROCESSOR, deployment_of, idle, object};

const KIND: &str = "StreamProcessor";

async fn pod_spec(f: &Fixture, processor: &str) -> Value {
    f.ns.get("deployment", &deployment_of(processor)).await["spec"]["template"]["spec"].take()
}

#[tokio::test]
async fn what_leaves_the_spec_leaves_the_deployment() {
    let f = Fixture::shared().await;
    let (input, other, name) = (f.stream("in").await, f.stream("other").await, f.name("p"));
    let container = json!({
        "args": ["a"],
        "resources": {"limits": {"cpu": 1, "memory": "0.5Gi"}},
        "readinessProbe": {"tcpSocket": {"port": 1}},
        "env": [{"name": "UNIX_DOMAIN_SOCKET", "value": "/mine"}],
        "volumeMounts": [{"name": "uds-data", "mountPath": "/mine"}, {"name": "own", "mountPath": "/own"}],
    });
    let full = json!({
        "output": [{"name": other, "key": "cart"}],
        "state": {"name": other, "parameterName": "total"},
        "timeout": "PT5M",
        "serviceAccountName": "mine",
        "kafkaSecretName": "login",
        "volumes": [{"name": "own", "emptyDir": {}}],
        "nodeSelector": {"zone": "a"},
        "engine": {"resources": {"limits": {"memory": "1Gi"}}},
        "container": container,
    });
    f.ready(KIND, &name, idle(&input, json!({}))).await;
    let bare = pod_spec(&f, &name).await;

    f.ready(KIND, &name, idle(&input, full)).await;
    let deployment = f.ns.get("deployment", &deployment_of(&name)).await;
    let (labels, template) = (json!({"stream-processor": name}), &deployment["spec"]["template"]);
    let found = [
        &deployment["metadata"]["labels"],
        &deployment["spec"]["selector"]["matchLabels"],
        &template["metadata"]["labels"],
    ];
    assert_eq!(found, [&labels; 3]);
    let [engine, function] = template["spec"]["containers"].items() else { panic!("{template}") };
    assert_eq!(engine["name"], "stream-processor");
    assert_eq!(engine["env"].named("OUTPUT_STREAMS")["value"], format!("{other}:{other}:cart"));
    assert_eq!(engine["env"].named("TIMEOUT")["value"], "PT5M");
    assert_eq!(engine["resources"], json!({"limits": {"memory": "1Gi"}}));
    assert_eq!(function["env"], json!([{"name": "UNIX_DOMAIN_SOCKET", "value": "/data/function"}]));
    assert_eq!(function["volumeMounts"][0], json!({"name": "uds-data", "mountPath": "/data"}));
    assert_eq!(template["spec"]["serviceAccountName"], "mine");
    assert_eq!(template["spec"]["volumes"].items().len(), 5);

    f.ready(KIND, &name, idle(&input, json!({}))).await;
    assert_eq!(pod_spec(&f, &name).await, bare);
}

#[tokio::test]
async fn what_the_api_server_refuses_is_named() {
    let f = Fixture::shared().await;
    let (input, name) = (f.stream("in").await, f.name("p"));
    f.apply(KIND, &name, idle(&input, json!({"container": {"comand": ["a"]}}))).await;
    f.ns.wait_not_ready(PROCESSOR, &name, "DeploymentFailed", "comand").await;
    assert!(f.ns.list("deployments", "").await.is_empty());
    for change in [
        json!({"input": []}),
        json!({"container": {"image": null}}),
        json!({"replicas": -1}),
        json!({"engine": {"pipeline": 8}}),
    ] {
        assert!(f.ns.try_apply_json(&object(KIND, &name, idle(&input, change))).await.unwrap_err().contains("spec."));
    }
}

#[tokio::test]
async fn names_that_kubernetes_would_refuse_are_derived() {
    let f = Fixture::shared().await;
    let (input, long) = (f.stream("in").await, format!("{:a<253}", f.name("")));
    for container in [Value::Null, json!("stream-processor")] {
        f.ready(KIND, &long, idle(&input, json!({"container": {"name": container}}))).await;
        let deployments = f.ns.list("deployments", "stream-processor").await;
        let [deployment] = &deployments[..] else { panic!("{deployments:?}") };
        assert_eq!(deployment["spec"]["template"]["spec"]["containers"][1]["name"], "function");
    }
}

#[tokio::test]
async fn internal_topics_are_kept_for_their_processor_alone_until_it_asks_for_their_deletion() {
    let f = Fixture::shared().await;
    let (input, name, other) = (f.name("in"), f.name("p"), f.neighbour().await);
    let (changelog, repartition, group) =
        (f.changelog_of(&name), format!("{}__repartition", f.group_of(&name)), f.group_of(&name));
    f.ready("Stream", &input, json!({"partitions": 3})).await;
    assert_eq!(f.ready(KIND, &name, idle(&input, json!({}))).await["status"]["partitions"], 3);
    let first = f.wait_topic(&changelog, |topic| topic.partitions == 3).await;
    assert_eq!(first.setting("cleanup.policy"), "compact");
    assert_eq!(f.wait_topic(&repartition, |topic| topic.partitions == 3).await.setting("retention.ms"), "-1");
    let dead_letters = f.wait_topic(&f.dead_letters_of(&name), |_| true).await;
    assert_eq!((dead_letters.setting(MARK), dead_letters.setting("retention.ms")), (first.setting(MARK), "-1"));
    f.kafka.commit(&group, &input, 0, 7).await;

    f.configure(&changelog, &[(MARK, first.setting(MARK)), ("cleanup.policy", "delete"), ("segment.ms", "600000")])
        .await;
    f.wait_topic(&changelog, |it| (it.setting("cleanup.policy"), it.setting("segment.ms")) == ("compact", "600000"))
        .await;

    let namesake = idle(&other.stream("in").await, json!({"deletionPolicy": "Delete"}));
    assert_eq!(other.ready(KIND, &name, namesake).await["status"]["consumerGroup"], other.group_of(&name));
    f.ns.remove(PROCESSOR, &name).await;
    other.ns.remove(PROCESSOR, &name).await;
    assert_eq!(f.kafka.committed(&group, &input, 3).await, [(0, 7)].into());
    f.wait_topic(&f.dead_letters_of(&name), |_| true).await;

    f.ready("Stream", &input, json!({"partitions": 4})).await;
    f.ns.wait_gone("deployment", &deployment_of(&name)).await;
    let again = f.ready(KIND, &name, idle(&input, json!({"deletionPolicy": "Delete"}))).await;
    assert_eq!(again["status"]["partitions"], 3);
    f.ns.remove(PROCESSOR, &name).await;
    f.wait_no_topic(&changelog).await;
    f.wait_no_topic(&repartition).await;
    f.wait_no_topic(&f.dead_letters_of(&name)).await;
    assert_eq!(f.kafka.committed(&group, &input, 3).await, [].into());
}

#[tokio::test]
async fn the_dead_letter_topic_fits_the_inputs_and_its_loss_stops_nothing() {
    let f = Fixture::shared().await;
    f.kafka.create_topic_with(&f.name("in"), 1, &[("max.message.bytes", "20971520")]).await;
    let (input, failed, name) = (f.stream("in").await, f.stream("failed").await, f.name("p"));
    let own = f.dead_letters_of(&name);
    let ready = f.ready(KIND, &name, idle(&input, json!({"deadLetterStream": failed}))).await;
    assert_eq!(ready["status"]["deadLetterTopic"], failed);
    f.wait_no_topic(&own).await;

    let ready = f.ready(KIND, &name, idle(&input, json!({}))).await;
    assert!(ready["status"]["deadLetterTopic"] == own && ready.condition("NoGaps").is_null(), "{ready}");
    f.kafka.delete_topic(&own).await;
    f.ns.wait_event("EventsLost", &format!("topic {own} was made again")).await;
    assert_eq!(f.wait_topic(&own, |_| true).await.setting("max.message.bytes"), "22020096");
    f.ns.wait_ready(PROCESSOR, &name).await;
}

#[tokio::test]
async fn a_changelog_that_is_lost_or_is_a_strangers_is_reported() {
    let f = Fixture::shared().await;
    let (input, lost, taken) = (f.stream("in").await, f.name("lost"), f.name("taken"));
    f.ready(KIND, &lost, idle(&input, json!({}))).await;
    f.kafka.delete_topic(&f.changelog_of(&lost)).await;
    f.ns.wait_not_ready(PROCESSOR, &lost, "StateLost", &f.changelog_of(&lost)).await;
    f.wait_no_topic(&f.changelog_of(&lost)).await;

    f.kafka.create_topic(&f.changelog_of(&taken), 1).await;
    f.apply(KIND, &taken, idle(&input, json!({"deletionPolicy": "Delete"}))).await;
    f.ns.wait_not_ready(PROCESSOR, &taken, "TopicNotOwned", "topics.adopted").await;
    f.ns.remove(PROCESSOR, &taken).await;
    assert!(f.wait_topic(&f.changelog_of(&taken), |_| true).await.settings.is_empty());
}

#[tokio::test]
async fn a_growth_that_stopped_between_the_two_topics_is_completed() {
    let f = Fixture::shared().await;
    let (input, name) = (f.stream("in").await, f.name("p"));
    f.ready(KIND, &name, idle(&input, json!({}))).await;
    f.add_partitions(&f.changelog_of(&name), 6).await;
    f.wait_topic(&format!("{}__repartition", f.group_of(&name)), |topic| topic.partitions == 6).await;
    let grown = f.ns.wait_for(PROCESSOR, &name, |it| it["status"]["partitions"] == 6).await;
    assert!(grown.condition("Ready")["status"] == "True" && grown.condition("NoGaps").is_null(), "{grown}");
}
