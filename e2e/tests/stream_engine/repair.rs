//! Setting a call aside, redrives, replays, and reading a key's state.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use axum::response::IntoResponse;
use e2e::{Value, json};
use http::StatusCode;
use streamprocessor_controller::wiring::variable;

use crate::{
    fixture::{Fixture, data, event, header, ids, sale, value},
    processes::{self, Engine, Function},
    protocol::concatenate,
};

/// Waits for the redrive `id` to end, and returns how many letters it took back and how many it had to leave.
async fn redrive(it: &Fixture, engine: &Engine, id: &str, filter: Option<&str>) -> (u64, u64) {
    fs::write(it.path("commands"), json!({"redrive": {"id": id, "filter": filter, "rate": 100}}).to_string()).unwrap();
    let report = engine.report(|report| report.redrive.as_ref().is_some_and(|it| it.id == id && it.is_done)).await;
    report.redrive.map(|it| (it.redriven, it.left)).unwrap()
}

#[tokio::test]
async fn a_joins_dead_letters_are_redriven_as_pairs_and_once() {
    let it = Fixture::new(&["a", "b", "out"]).await;
    let broken = Arc::new(AtomicBool::new(true));
    let is_broken = broken.clone();
    Function::start(&it.path("app"), move |bundle| {
        let broken = is_broken.load(SeqCst);
        async move {
            match bundle["a"]["id"].as_str() {
                Some("a1") if broken => StatusCode::BAD_REQUEST.into_response(),
                Some("a2") if broken => StatusCode::BAD_GATEWAY.into_response(),
                _ => concatenate(bundle).await.into_response(),
            }
        }
    });
    let commands = it.path("commands").display().to_string();
    let settings = [(variable::COMMANDS_FILE, &*commands), (variable::DEDUPLICATE, &format!("{}=off", it.name("a")))];
    let mut engine = it.engine(["a,b", "out", ""], &settings);
    it.send("a", ["a1", "a2", "a3", "a4"].map(|id| ("k", event(id)))).await;
    it.send("b", ["b1", "b2", "b3"].map(|id| ("k", event(id))).into_iter().chain([("k", json!("no event"))])).await;

    let stuck = engine.report(|report| report.stuck.is_some()).await.stuck.unwrap();
    fs::write(&commands, json!({"skip": [stuck.call]}).to_string()).unwrap();
    assert_eq!(ids(&it.read("out", 1).await), ["a3+b3"]);
    let letters = it.read("app__dead-letters", 5).await;
    assert_eq!(letters.iter().filter(|letter| header(letter, "weir-reason") == Some("skipped")).count(), 2);

    broken.store(false, SeqCst);
    assert_eq!(redrive(&it, &engine, "some", Some("id = 'b2'")).await, (2, 1));
    engine.crash_and_restart().await;
    assert_eq!(redrive(&it, &engine, "all", None).await, (2, 1));
    assert_eq!(redrive(&it, &engine, "again", None).await, (0, 1));
    assert_eq!(ids(&it.read("out", 3).await), ["a3+b3", "a2+b2", "a1+b1"]);
    engine.metric("waiting_events", &[], |events| events == 1.0).await;
}

#[tokio::test]
async fn a_replay_starts_from_empty_state_once_for_each_id() {
    let it = Fixture::new(&["in", "total"]).await;
    let _function = processes::total(&it.path("app"));
    let start = |replay: &[(&str, &str)]| it.engine(["in", "", "total"], replay);
    let (old, sums) = (start(&[]), async |count| {
        let sum = |state: Value| state.as_object().map(|_| data(&state)["sum"].as_i64().unwrap());
        Vec::from_iter(it.read("total", count).await.iter().map(value).map(sum))
    });
    it.send("in", [("k", sale(1, 1)), ("k", sale(2, 10))]).await;
    assert_eq!(sums(2).await, [Some(1), Some(11)]);

    // As in a rollout: the new replicas are ready, and take no part until the old one has gone.
    let new = [(); 2].map(|()| start(&[(variable::REPLAY, "fix earliest")]));
    for engine in &new {
        engine.report(|report| report.is_standing_by).await;
        engine.ready().await;
    }
    it.send("in", [("k", sale(3, 100))]).await;
    assert_eq!(sums(3).await[2], Some(111));
    old.stop().await;
    assert_eq!(sums(7).await[3..], [None, Some(1), Some(11), Some(111)]);
    for engine in new {
        engine.report(|report| report.replayed.as_deref() == Some("fix")).await;
        engine.stop().await;
    }

    let engine = start(&[(variable::REPLAY, &format!("later {}:2=2", it.name("in")))]);
    assert_eq!(sums(9).await[7..], [None, Some(100)]);
    engine.stop().await;
    let _engine = start(&[(variable::REPLAY, "fix earliest")]);
    it.send("in", [("k", sale(4, 1000))]).await;
    assert_eq!(sums(10).await[9..], [Some(1100)]);
}

#[tokio::test]
async fn state_is_shown_only_for_the_token() {
    let it = Fixture::new(&["in", "state"]).await;
    Function::batched(&it.path("app"), |bundle| {
        Some(json!({"state": bundle["in"], "@timers": {"t": "2100-01-01T00:00:00Z"}}))
    });
    let file = it.path("token").display().to_string();
    let engine = it.engine(["in", "", "state"], &[(variable::TOKEN_FILE, &file)]);
    it.send("in", [("Jane Roe/é", event("e"))]).await;
    it.read("state", 1).await;
    let read = async |token| engine.get_as("/state?key=Jane%20Roe%2F%C3%A9", token).await.unwrap();
    engine.report(|report| report.lacks_token).await;
    assert!(read("").await.contains("must have the token"));
    fs::write(&file, "secret\n").unwrap();
    assert!(read("other").await.contains("must have the token"));
    let found: Value = serde_json::from_str(&read("secret").await).unwrap();
    assert_eq!([&found["state"], &found["timers"]], [&event("e"), &json!({"t": "2100-01-01T00:00:00Z"})]);
}
