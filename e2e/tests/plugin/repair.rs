//! `pause`, `resume`, `replay`, `skip`, `dead-letters` and `redrive`.

use e2e::{Json, Reply};

use crate::fixture::{EDITOR, has_sum, header, pipeline};

#[tokio::test]
async fn a_stuck_record_is_found_set_aside_and_redriven() {
    let pipeline = pipeline().await;
    let ns = &pipeline.ns;
    pipeline.refused(&["skip", "ledger"], "names no stuck event").await;
    pipeline.ledger.reply_with(|total| if has_sum(3001)(total) { Reply::hang() } else { Reply::status(202) });
    pipeline.order("stuck", 3001).await;
    ns.wait_not_ready("kafkasource", "ledger", "Stalled", "weir.dev/skip").await;
    let status = ns.weir(&["status", "--interval=0"]).await;
    assert!(
        status.contains("is stuck at offset") && status.contains("kubectl weir skip kafkasource/ledger"),
        "{status}"
    );

    assert!(ns.weir(&["skip", "ledger", EDITOR]).await.contains("no longer stuck at totals:0="));
    pipeline.refused(&["skip", "ledger", "wrong:0=17"], "does not read wrong").await;
    assert!(ns.get("kafkasource", "ledger").await["metadata"]["annotations"]["weir.dev/skip"].is_null());
    let letters = pipeline.json(&["dead-letters", "ledger", EDITOR]).await;
    let [letter] = &letters[..] else { panic!("{letters:?}") };
    assert_eq!((letter["key"].text(), header(letter, "weir-dead-letter-topic")), ("orders.stuck", "totals"));

    pipeline.ledger.reply(Reply::status(202));
    pipeline.ledger.take();
    pipeline.refused(&["redrive", "ledger", "--filter=type ="], "--filter: ").await;
    ns.weir(&["redrive", "ledger", EDITOR]).await;
    assert!(pipeline.ledger.received().iter().any(has_sum(3001)));
    assert_eq!(ns.weir(&["dead-letters", "ledger"]).await, "");
    assert!(ns.get("kafkasource", "ledger").await["metadata"]["annotations"]["weir.dev/redrive-id"].is_null());
}

#[tokio::test]
async fn a_source_is_paused_and_replayed() {
    let pipeline = pipeline().await;
    let ns = &pipeline.ns;
    pipeline.order("replayed", 4001).await;
    ns.weir(&["pause", "kafkasource/ledger"]).await;
    assert!(ns.list("consumers", "").await.is_empty());
    pipeline.ledger.take();
    pipeline.refused(&["replay", "ledger", "--to=yesterday"], "--to must be").await;
    pipeline.refused(&["replay", "ledger", "--to=wrong:0=1"], "does not read wrong").await;
    ns.weir(&["skip", "ledger", "totals:0=1000000"]).await;
    ns.weir(&["replay", "ledger", "--to=earliest"]).await;
    assert!(ns.get("kafkasource", "ledger").await["metadata"]["annotations"]["weir.dev/skip"].is_null());
    assert_eq!(ns.weir(&["resume", "ledger"]).await, "kafkasource/ledger: resumed\n");
    pipeline.ledger.wait_for(has_sum(4001)).await;
}

#[tokio::test]
async fn a_triggers_dead_letters_are_listed_and_redriven() {
    let pipeline = pipeline().await;
    let ns = &pipeline.ns;
    pipeline.worker.reply(Reply::status(422).body("no such job"));
    pipeline.publish("jobs.bad", "refused").await;
    let mut letters = pipeline.start_command(&["dead-letters", "jobs", "--follow", "--limit=1", EDITOR]);
    letters.line("no such job").await;
    letters.line("  refused").await;
    assert!(letters.child.wait().await.unwrap().success());
    pipeline.worker.reply(Reply::status(202));
    pipeline.worker.take();
    ns.weir(&["redrive", "jobs", EDITOR]).await;
    assert_eq!(pipeline.worker.count(), 1);
    assert_eq!(ns.weir(&["dead-letters", "jobs"]).await, "");

    ns.weir(&["replay", "orders", "--to=0s"]).await;
    pipeline.refused(&["replay", "jobs", "--to=earliest"], "to withdraw it: kubectl annotate").await;
    ns.kubectl(&["annotate", "natstrigger/jobs", "weir.dev/replay-id-", "weir.dev/replay-to-"]).await;
    pipeline.refused(&["pause", "pings"], "add --force").await;
    pipeline.refused(&["skip", "orders", "1"], "would be lost").await;
}

#[tokio::test]
async fn a_processor_is_redriven_paused_and_replayed() {
    let pipeline = pipeline().await;
    let ns = &pipeline.ns;
    pipeline.publish("orders.bad", r#"{"price": 5001}"#).await;
    ns.wait_condition("streamprocessor", "totals", "NoDeadLetters", "False").await;
    let letters = pipeline.json(&["dead-letters", "totals", EDITOR]).await;
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| header(letter, "weir-reason"))), ["rejected"]);
    ns.weir(&["redrive", "totals", EDITOR]).await;

    // The refused request stays on the object until the last replay replaces it.
    pipeline.refused(&["replay", "totals", "--to=latest"], "or replay with --discard-state").await;
    ns.weir(&["pause", "totals", EDITOR]).await;
    assert!(ns.pods("stream-processor=totals").await.is_empty());
    pipeline.refused(&["state", "get", "totals", "ann"], "has no running engine").await;
    ns.weir(&["resume", "totals", EDITOR]).await;
    ns.weir(&["replay", "totals", "--to=latest", "--discard-state", EDITOR]).await;
    pipeline.order("afterwards", 5002).await;
}

#[tokio::test]
async fn a_bare_name_is_not_written_while_a_kind_cannot_be_read() {
    let pipeline = pipeline().await;
    let ns = &pipeline.ns;
    ns.kubectl(&["create", "role", "processors", "--verb=get,patch", "--resource=streamprocessors"]).await;
    ns.kubectl(&["create", "rolebinding", "processors", "--role=processors", "--user=narrow"]).await;
    let resume = ["resume", "streamprocessor/totals", "--as=narrow", "--wait=false"];
    ns.eventually("the role", async || ns.try_weir(&resume).await).await;
    pipeline.refused(&["resume", "totals", "--as=narrow"], "write it as KIND/NAME").await;
}
