//! What a team cannot borrow from the NATS controller.

use e2e::{Value, json, manifest::object, merged};

use crate::fixture::*;

#[tokio::test]
async fn a_secret_goes_only_where_one_who_may_read_it_sends_it() {
    let team = Team::new(release("nats-trigger-controller").await.namespace().cluster()).await;
    let trigger = |change: Value| {
        let connection = json!({"url": "nats://a.invalid", "secretRef": {"name": "login"}});
        object(
            "kubeless.io/v1beta1",
            "NATSTrigger",
            "t",
            merged(json!({"topic": "a", "connection": connection}), change),
        )
    };
    let refusal = "only a user who may read Secret login";
    team.refused(&trigger(json!({})), refusal).await;
    team.ns.apply_json(&trigger(json!({}))).await;
    team.ns.wait_not_ready("natstrigger", "t", "SecretUnreadable", "rbac.secrets").await;

    team.apply(&trigger(json!({"concurrency": 2}))).await;
    for change in
        [json!({"connection": {"url": "nats://b.invalid"}}), json!({"topic": ">"}), json!({"deadLetterSubject": "b"})]
    {
        team.refused(&trigger(change), refusal).await;
    }
    team.apply(&trigger(json!({"connection": null}))).await;

    let login = json!({"sink": {"uri": "http://a.invalid"}, "sinkSecretRef": {"name": "login"}});
    let logging_in = |change: Value| trigger(merged(login.clone(), change));
    team.refused(&logging_in(json!({"connection": null})), refusal).await;
    team.ns.apply_json(&logging_in(json!({"connection": null}))).await;
    team.apply(&logging_in(json!({"connection": null, "concurrency": 2}))).await;
    for change in [
        json!({"connection": null, "sink": {"uri": "http://b.invalid"}}),
        json!({"connection": null, "topic": "b"}),
        json!({"connection": null, "jetStream": {"stream": "B"}}),
        json!({"connection": null, "deadLetterSubject": "b"}),
        json!({"connection": {"url": "nats://b.invalid", "secretRef": null}}),
    ] {
        team.refused(&logging_in(change), refusal).await;
    }
}
