//! A broker that grants each program what the docs list, and nothing else.

use std::time::Duration;

use e2e::{Cluster, Json, Kafka, Listener, Value, json, manifest::secret, merged, workspace};
use kafka::rdkafka::consumer::{BaseConsumer, Consumer};

use crate::pipeline::{Pipeline, event, kind, wait_false};

const PATIENCE: Duration = Duration::from_secs(120);
const USERS: [&str; 4] = ["controller", "inbound", "engine", "source"];
const GROUP: &str = "readers";
const TABLE: &str = "| Who | Resource | Name | Operations |";

struct Grant {
    user: &'static str,
    operation: String,
    resource: String,
    name: String,
}

/// The grants in the tables of the docs, for the objects of `pipeline`.
fn documented(Pipeline { input, totals, .. }: &Pipeline, namespace: &str) -> Vec<Grant> {
    let pages = ["docs/streamprocessor.md", "docs/consumergroup.md"].map(workspace::read);
    let rows = pages.iter().flat_map(|page| {
        page.lines().skip_while(|line| *line != TABLE).skip(2).take_while(|line| line.starts_with('|'))
    });
    let mut grants = Vec::new();
    for row in rows {
        let cells = Vec::from_iter(row.trim_matches('|').split('|').map(|cell| cell.trim_matches([' ', '`'])));
        let [who, resource, name, operations] = cells[..] else { panic!("{row} has not four cells") };
        let user = USERS.into_iter().find(|user| who.to_lowercase().contains(user)).expect("the row is for a user");
        let names = match (user, name) {
            ("controller", "<stream>") => vec![input.clone(), totals.clone()],
            (_, "<stream>" | "<input>") => vec![input.clone()],
            (_, "<output>" | "<topic>") => vec![totals.clone()],
            (_, "<consumerGroup>") => vec![GROUP.into()],
            _ => vec![name.replace("<group>", &format!("stream-processor-{namespace}_{totals}"))],
        };
        for operation in operations.split(", ") {
            let grant = |name| Grant { user, operation: operation.into(), resource: resource.into(), name };
            grants.extend(names.iter().cloned().map(grant));
        }
    }
    grants
}

fn login(user: &str) -> Value {
    let password = format!("{user}-secret");
    secret(user, json!({"protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "user": user, "password": password}))
}

/// Each logs in as its own user, and takes what it has in Kafka with it when it goes.
fn objects(pipeline: &Pipeline, server: &str) -> [Value; 5] {
    let [input, totals, inbound, processor, source] = pipeline.objects(server);
    let deleted = |object| merged(object, json!({"spec": {"deletionPolicy": "Delete"}}));
    // A key of its own sends each event through the repartition topic.
    let engine = json!({"kafkaSecretName": "engine", "input": [{"name": pipeline.input, "key": "subject"}]});
    let from_secret = |key| json!({"secretKeyRef": {"name": "source", "key": key}});
    let sasl = json!({"enable": true, "user": from_secret("user"), "password": from_secret("password")});
    let reader = json!({
        "metadata": {"annotations": {"weir.dev/deletion-policy": "delete"}},
        "spec": {"consumerGroup": GROUP, "net": {"sasl": sasl}},
    });
    [
        deleted(input),
        deleted(totals),
        merged(inbound, json!({"spec": {"kafkaSecretName": "inbound"}})),
        merged(deleted(processor), json!({"spec": engine})),
        merged(source, reader),
    ]
}

#[tokio::test]
async fn the_documented_grants_are_enough() {
    let cluster = Cluster::start().await;
    let ns = cluster.namespace().await.within(PATIENCE);
    let kafka = Kafka::start_with_acls(&ns, &USERS).await;
    let server = kafka.server(Listener::Sasl);
    let pipeline = Pipeline::new(&ns).await;
    let grant = async |it: &Grant| kafka.grant(it.user, &it.operation, &it.resource, &it.name).await;
    let mut grants = documented(&pipeline, ns.name());
    let mut withhold = |user, operation, name: &str| {
        let is_it = |it: &Grant| it.user == user && it.operation == operation && it.name == name;
        grants.remove(grants.iter().position(is_it).expect("the docs list it"))
    };
    let (read_input, delete_group) = (withhold("engine", "Read", &pipeline.input), withhold("source", "Delete", GROUP));
    for other in &grants {
        grant(other).await;
    }
    // Read implies it, so in the end it adds nothing.
    kafka.grant("engine", "Describe", "Topic", &pipeline.input).await;

    cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await.apply_json(&login("controller")).await;
    let values =
        json!({"kafka": {"brokers": [server], "secretName": "controller"}, "topics": {"allowed": {"*": ["*"]}}});
    cluster.shared_release("streamprocessor-controller", values).await;
    cluster.shared_release("consumergroup-controller", json!({})).await;
    let objects = objects(&pipeline, &server);
    pipeline.apply(&["inbound", "engine", "source"].map(login)).await;
    pipeline.apply(&objects).await;

    let [.., processor, _] = &objects;
    wait_false(&ns, processor, "Ready", &["does not let the engine read", &pipeline.input]).await;
    grant(&read_input).await;
    pipeline.wait_ready(&objects).await;
    // The function refuses this one, so it becomes a dead letter.
    pipeline.post(&[event("bad", "0", json!({"amount": "none"}))]).await;
    pipeline.round().await;

    // The controller changes a topic and adds tasks, and a new engine restores.
    ns.patch("streamprocessor", &pipeline.totals, json!({"spec": {"tasks": 20}})).await;
    ns.wait_for("streamprocessor", &pipeline.totals, |it| it["status"]["partitions"] == 20).await;
    let change = json!({"spec": {"retention": "P30D"}});
    ns.patch("stream", &pipeline.input, change).await;
    ns.remove("pod", ns.pods("stream-processor").await[0].name()).await;
    pipeline.round().await;
    pipeline.wait_ready(&objects).await;

    grant(&delete_group).await;
    for object in objects.iter().rev() {
        ns.remove(&kind(object), object.name()).await;
    }
    let admin: BaseConsumer = kafka.client(&[]);
    let nothing_left = async || {
        let (topics, groups) = (admin.fetch_metadata(None, PATIENCE)?, admin.fetch_group_list(None, PATIENCE)?);
        let names = topics.topics().iter().map(|it| it.name()).chain(groups.groups().iter().map(|it| it.name()));
        let left = Vec::from_iter(names.filter(|name| !name.starts_with("__")));
        anyhow::ensure!(left.is_empty(), "{left:?}");
        Ok(())
    };
    ns.eventually("the end of every topic and group", nothing_left).await;
}
