//! A dispatcher against real HTTP servers on the loopback interface.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::{sync::Arc, time::Duration};

use axum::{Router, response::IntoResponse};
use bytes::Bytes;
use delivery::{
    Arrival, Client, Dispatcher, Event, Exit, GivenUp, Job, Message, OrderKey, Policy, Route, Settings,
    trace::TraceContext,
};
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{net::TcpListener, time::timeout};

const TIMEOUT: Duration = Duration::from_secs(20);
/// An event with this id is of CloudEvents 0.3, which a batch cannot hold.
const OLD: &str = "old";
/// The sink never answers a request with this id.
const HANGS: &str = "hangs";

struct Numbered {
    id: String,
    /// Why it was given up.
    cause: String,
}

impl Job for Numbered {
    type Context = ();
    type FollowUp = String;

    fn request(&self, (): &()) -> Message {
        self.event(&()).to_message()
    }

    fn event(&self, (): &()) -> Event {
        let mut event = Event::new("payload".into());
        let version = if self.id == OLD { "0.3" } else { "1.0" };
        for (name, value) in [("specversion", version), ("source", "s"), ("type", "t"), ("id", &self.id)] {
            event.set(name, value);
        }
        event
    }

    /// Only an id that is a `traceparent` has one.
    fn trace(&self) -> Option<TraceContext> {
        TraceContext::parse(&self.id, None)
    }

    fn on_given_up(&mut self, (): &(), why: GivenUp) -> BoxFuture<'static, String> {
        async move { why.failure.to_string() }.boxed()
    }

    fn settle(&mut self, (): &(), cause: String) -> Option<Duration> {
        self.cause = cause;
        None
    }
}

/// The ids of each request.
type Requests = Arc<Mutex<Vec<String>>>;

async fn sink<R: IntoResponse>(answer: impl Fn(&str) -> R + Clone + Send + Sync + 'static) -> (Arc<Route>, Requests) {
    let (requests, listener) = (Requests::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (route, log) = (route(&format!("http://{}", listener.local_addr().unwrap())), requests.clone());
    let handler = async move |headers: HeaderMap, body: Bytes| {
        let events = Event::all_from_http(&headers, &body, false).unwrap();
        assert!(events.iter().all(|event| event.data == "payload"));
        for event in &events {
            let expected = event.get("id").filter(|id| id.starts_with("00-"));
            let header = headers.get("traceparent").map(|value| value.to_str().unwrap());
            assert_eq!(header, expected.filter(|_| events.len() == 1));
            assert_eq!(event.get("traceparent"), expected.filter(|_| !headers.contains_key("ce-id")));
        }
        let ids = Vec::from_iter(events.iter().filter_map(|event| event.get("id"))).join(" ");
        log.lock().push(ids.clone());
        if ids == HANGS {
            std::future::pending::<()>().await;
        }
        answer(&ids).into_response()
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
    (route, requests)
}

fn route(url: &str) -> Arc<Route> {
    let sink = Client::default().endpoint(url, None).unwrap();
    Arc::new(Route { sink, dead_letter_sink: None, policy: Policy::default(), response_limit: 0 })
}

/// A dispatcher with events of one key.
fn dispatcher(route: Arc<Route>, batch_size: Option<usize>, ids: &str) -> Dispatcher<Numbered> {
    let mut dispatcher = Dispatcher::new((), route, Settings { concurrency: 4, batch_size, ..Settings::default() });
    for id in ids.split(' ') {
        let arrival = Arrival { key: Some(OrderKey(1)), ..Arrival::default() };
        dispatcher.push(arrival, Numbered { id: id.into(), cause: String::new() });
    }
    dispatcher
}

/// Runs until `done`, and returns the jobs that have left meanwhile.
async fn run(dispatcher: &mut Dispatcher<Numbered>, done: fn(&Dispatcher<Numbered>) -> bool) -> Vec<(Numbered, Exit)> {
    let mut exits = Vec::new();
    loop {
        while dispatcher.start() {}
        exits.extend(std::iter::from_fn(|| dispatcher.next_exit()));
        if done(dispatcher) {
            return exits;
        }
        timeout(TIMEOUT, dispatcher.progress()).await.unwrap();
    }
}

fn ids(exits: &[(Numbered, Exit)], exit: Exit) -> String {
    Vec::from_iter(exits.iter().filter(|(_, it)| *it == exit).map(|(job, _)| &*job.id)).join(" ")
}

/// The sink checks where each context is.
#[tokio::test]
async fn a_trace_context_travels_in_a_header_or_in_its_event_of_a_batch() {
    let [a, b] = ["a", "b"].map(|digit| format!("00-{}-{}-01", digit.repeat(32), digit.repeat(16)));
    let sent = format!("{a} none {b} {a}");
    for (batch_size, calls) in [(None, 4), (Some(3), 2)] {
        let (route, requests) = sink(|_| StatusCode::OK).await;
        let exits = run(&mut dispatcher(route, batch_size, &sent), Dispatcher::is_empty).await;
        assert_eq!((&ids(&exits, Exit::Accepted), requests.lock().len()), (&sent, calls));
    }
}

#[tokio::test]
async fn a_batch_is_halved_or_answered_in_part() {
    type Answer = fn(&str) -> (StatusCode, String);
    fn naming(ids: &str, item: serde_json::Value) -> (StatusCode, String) {
        (StatusCode::OK, json!({"batchItemFailures": Vec::from_iter(ids.contains('b').then_some(item))}).to_string())
    }
    let whole: Answer = |ids| (if ids.contains('b') { StatusCode::BAD_REQUEST } else { StatusCode::OK }, "".into());
    let named: Answer = |ids| naming(ids, json!({"itemIdentifier": "b"}));
    let blamed: Answer = |ids| naming(ids, json!({"itemIdentifier": "b", "status": 422}));
    let unknown: Answer = |ids| naming(ids, json!({"itemIdentifier": "z"}));
    for (answer, expected, cause) in [
        (whole, "a b c d, a b, a, b, c d", "answered 400"),
        (named, "a b c d, b, c d", "answered 500"),
        (blamed, "a b c d, c d", "answered 422"),
        (unknown, "a b c d, a b, a, b, c d", "names an id that is not in the batch"),
    ] {
        let (route, requests) = sink(answer).await;
        let exits = run(&mut dispatcher(route, Some(10), "a b c d"), Dispatcher::is_empty).await;
        assert_eq!(requests.lock().join(", "), expected);
        assert_eq!((&*ids(&exits, Exit::Accepted), &*ids(&exits, Exit::Settled)), ("a c d", "b"));
        assert!(exits[1].0.cause.contains(cause), "{}", exits[1].0.cause);
    }
}

#[tokio::test]
async fn an_event_that_no_batch_can_hold_goes_alone_in_its_turn() {
    let (route, requests) = sink(|_| ()).await;
    let exits = run(&mut dispatcher(route, Some(10), "a b old c"), Dispatcher::is_empty).await;
    assert_eq!((&*requests.lock().join(", "), &*ids(&exits, Exit::Accepted)), ("a b, old, c", "a b old c"));
}

#[tokio::test]
async fn an_outage_is_reported_and_ends_with_a_new_address() {
    let (broken, _) = sink(|_| StatusCode::SERVICE_UNAVAILABLE).await;
    let mut dispatcher = dispatcher(broken, None, "a b c");
    assert!(run(&mut dispatcher, |it| it.outage().is_some()).await.is_empty());
    assert!(dispatcher.outage().unwrap().to_string().contains("answered 503"));

    dispatcher.configure(sink(|_| ()).await.0, Settings::default());
    let exits = run(&mut dispatcher, Dispatcher::is_empty).await;
    assert_eq!((&*ids(&exits, Exit::Accepted), dispatcher.is_in_outage()), ("a b c", false));
}

#[tokio::test]
async fn a_call_that_hangs_is_set_aside_or_aborted() {
    let (route, _) = sink(|_| ()).await;
    let mut set_aside = dispatcher(route.clone(), None, "hangs b");
    assert!(set_aside.start());
    set_aside.set_aside(true, |job| job.id == HANGS);
    let exits = run(&mut set_aside, Dispatcher::is_empty).await;
    assert_eq!((&*ids(&exits, Exit::Settled), &*ids(&exits, Exit::Accepted)), (HANGS, "b"));

    let mut aborted = dispatcher(route, None, "hangs b");
    assert!(aborted.start());
    assert_eq!(aborted.withdraw(|_| true).len(), 1);
    aborted.abort(|_| true);
    assert_eq!(ids(&run(&mut aborted, Dispatcher::is_empty).await, Exit::Withdrawn), HANGS);
}
