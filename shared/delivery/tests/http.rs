//! Delivery to real HTTP servers on the loopback interface.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::{
    collections::HashSet,
    convert::Infallible,
    net::{SocketAddr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use axum::{
    Router,
    body::Body,
    extract::ConnectInfo,
    response::{IntoResponse, Response},
};
use axum_server::tls_rustls::RustlsConfig;
use bytes::Bytes;
use delivery::{BackoffPolicy, Client, Endpoint, Message, Outcome, Policy, RetryingSender, Route};
use futures::{StreamExt, stream};
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Notify,
    time::timeout,
};

const TIMEOUT: Duration = Duration::from_secs(20);
const ACCEPTED: &str = "HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n";

#[derive(Clone)]
struct Call {
    peer: SocketAddr,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
    at: Instant,
}

struct Sink {
    url: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Sink {
    /// A server that gives its nth call, counted from 0, the answer `answer(n)`.
    fn new<R: IntoResponse>(answer: impl Fn(usize) -> R + Clone + Send + Sync + 'static) -> Self {
        Self::serve(None, answer)
    }

    fn serve<R: IntoResponse>(
        tls: Option<RustlsConfig>,
        answer: impl Fn(usize) -> R + Clone + Send + Sync + 'static,
    ) -> Self {
        let calls = Arc::new(Mutex::new(Vec::new()));
        let log = calls.clone();
        let handler = move |ConnectInfo(peer): ConnectInfo<SocketAddr>, uri: Uri, headers: HeaderMap, body: Bytes| {
            let mut log = log.lock();
            log.push(Call { peer, uri, headers, body, at: Instant::now() });
            std::future::ready(answer(log.len() - 1).into_response())
        };
        let app = Router::new().fallback(handler).into_make_service_with_connect_info::<SocketAddr>();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        match tls {
            Some(tls) => tokio::spawn(axum_server::from_tcp_rustls(listener, tls).unwrap().serve(app)),
            None => tokio::spawn(axum_server::from_tcp(listener).unwrap().serve(app)),
        };
        Self { url, calls }
    }

    fn answering(status: u16) -> Self {
        Self::new(move |_| StatusCode::from_u16(status).unwrap())
    }

    fn endpoint(&self) -> Endpoint {
        endpoint(&self.url)
    }

    fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }

    fn connections(&self) -> usize {
        self.calls().iter().map(|call| call.peer).collect::<HashSet<_>>().len()
    }
}

fn endpoint(url: &str) -> Endpoint {
    Client::default().endpoint(url, None).unwrap()
}

fn route(sink: Endpoint, retries: u32) -> Route {
    let policy = Policy {
        retries,
        backoff: BackoffPolicy::Linear,
        backoff_delay: Duration::from_millis(1),
        ..Policy::default()
    };
    Route { sink, dead_letter_sink: None, policy, response_limit: 0 }
}

fn event() -> Message {
    let mut message = Message::new("payload".into());
    message.set_attribute("id", "1");
    message
}

/// A raw listener, on which the test writes the responses itself.
async fn bare_sink() -> (tokio::net::TcpListener, Route) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let route = route(endpoint(&format!("http://{}", listener.local_addr().unwrap())), 0);
    (listener, route)
}

/// Accepts a connection, and answers as soon as it has the head of a request.
async fn answer_head(listener: &tokio::net::TcpListener, answer: &str) -> TcpStream {
    let (mut stream, _) = timeout(TIMEOUT, listener.accept()).await.unwrap().unwrap();
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    stream.write_all(answer.as_bytes()).await.unwrap();
    stream
}

/// The outcome, and how many retries it took.
async fn deliver(sender: &RetryingSender) -> (Outcome, u32) {
    let (message, retries) = (event(), AtomicU32::new(0));
    let delivery = sender.deliver(message, event, |_| _ = retries.fetch_add(1, Ordering::Relaxed));
    let outcome = timeout(TIMEOUT, delivery).await.unwrap();
    (outcome, retries.into_inner())
}

async fn delivered(sender: &RetryingSender) -> delivery::Response {
    match deliver(sender).await.0 {
        Outcome::Delivered(response) => response,
        Outcome::Failed { sink, .. } | Outcome::DeadLettered(sink) | Outcome::Interrupted(sink) => panic!("{sink}"),
    }
}

async fn failure(route: Route) -> (String, u32) {
    match deliver(&RetryingSender::new(route)).await {
        (Outcome::Failed { sink, .. }, retries) => (sink.to_string(), retries),
        _ => panic!("the delivery did not fail"),
    }
}

#[tokio::test]
async fn bodies_arrive_byte_for_byte_with_their_length() {
    let sink = Sink::answering(200);
    let sender = RetryingSender::new(route(endpoint(&format!("{}/a/b?c=d#e", sink.url)), 0));
    for body in [Bytes::new(), (0..=255).collect(), vec![0xff; 1 << 20].into()] {
        let outcome = sender.deliver(Message::new(body.clone()), event, |_| ()).await;
        assert!(matches!(outcome, Outcome::Delivered(_)));
        let call = sink.calls().pop().unwrap();
        assert_eq!(call.uri, "/a/b?c=d");
        assert_eq!(call.headers["host"], sink.url.trim_start_matches("http://"));
        assert_eq!(call.headers["content-length"], body.len().to_string());
        assert!(call.body == body);
    }
}

#[tokio::test]
async fn the_status_decides_what_is_retried() {
    for (statuses, accepted, calls) in [
        (&[200, 201, 202, 204][..], true, 1),
        (&[400, 401, 403, 410, 413, 422], false, 1),
        (&[404, 408, 409, 429, 500, 502, 503, 599], false, 3),
    ] {
        for &status in statuses {
            let sink = Sink::answering(status);
            let (outcome, retries) = deliver(&RetryingSender::new(route(sink.endpoint(), 2))).await;
            assert_eq!(matches!(outcome, Outcome::Delivered(_)), accepted, "{status}");
            assert_eq!((sink.calls().len(), retries as usize), (calls, calls - 1), "{status}");
        }
    }
}

#[tokio::test]
async fn a_redirect_is_a_failure_and_is_not_followed() {
    let other = Sink::answering(200);
    let location = other.url.clone();
    let sink = Sink::new(move |_| (StatusCode::TEMPORARY_REDIRECT, [("location", location.clone())]));
    let (text, retries) = failure(route(sink.endpoint(), 2)).await;
    assert_eq!((text, retries), (format!("{}/ answered 307 Temporary Redirect", sink.url), 0));
    assert!(other.calls().is_empty());
}

#[tokio::test]
async fn a_refused_connection_is_retried_and_named_without_secrets() {
    // Bound, so that nobody else takes the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://user:secret@{}/?key=secret", socket.local_addr().unwrap());
    let (text, retries) = failure(route(endpoint(&url), 2)).await;
    assert_eq!(retries, 2);
    assert!(text.contains("refused") && !text.contains("secret"), "{text}");
}

#[tokio::test]
async fn a_call_that_hangs_times_out_and_its_connection_is_closed() {
    let (listener, mut route) = bare_sink().await;
    route.policy = Policy { retries: 1, timeout: Duration::from_millis(200), ..route.policy };
    let (text, retries) = failure(route).await;
    assert!(text.ends_with("did not answer within 200ms") && retries == 1, "{text}");
    let (mut connection, _) = listener.accept().await.unwrap();
    timeout(TIMEOUT, connection.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_request_that_times_out_unread_is_not_written_later() {
    const LENGTH: usize = 64 << 20;
    let (listener, mut route) = bare_sink().await;
    route.policy.timeout = Duration::from_millis(300);
    let outcome = RetryingSender::new(route).deliver(Message::new(vec![0; LENGTH].into()), event, |_| {}).await;
    assert!(matches!(outcome, Outcome::Failed { .. }));
    let mut read = Vec::new();
    _ = timeout(TIMEOUT, listener.accept().await.unwrap().0.read_to_end(&mut read)).await.unwrap();
    assert!(read.len() < LENGTH);
}

#[tokio::test]
async fn retry_after_is_honoured_up_to_its_limit() {
    let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
    for (status, header, limit, least) in
        [(429, "1", 60_000, 1000), (503, &*tomorrow, 300, 300), (503, "3600", 0, 0), (500, "3600", 60_000, 0)]
    {
        let (status, header) = (StatusCode::from_u16(status).unwrap(), header.to_owned());
        let sink =
            Sink::new(move |n| (if n == 0 { status } else { StatusCode::OK }, [("retry-after", header.clone())]));
        let mut route = route(sink.endpoint(), 1);
        route.policy.retry_after_max = Duration::from_millis(limit);
        delivered(&RetryingSender::new(route)).await;
        let calls = sink.calls();
        assert!(calls[1].at - calls[0].at >= Duration::from_millis(least));
    }
}

#[tokio::test]
async fn a_dead_letter_says_what_went_wrong_and_carries_no_token() {
    let headers = [("kne-Reason", "out of stock"), ("kne-id", "forged")];
    let sink = Sink::new(move |_| (StatusCode::BAD_REQUEST, headers, "abc".repeat(1000)));
    let dead = Sink::new(|n| if n == 0 { StatusCode::BAD_GATEWAY } else { StatusCode::ACCEPTED });
    let route = Route { dead_letter_sink: Some(dead.endpoint()), ..route(sink.endpoint().with_bearer_token("t"), 1) };
    assert!(matches!(deliver(&RetryingSender::new(route)).await, (Outcome::DeadLettered(_), 1)));

    assert_eq!(sink.calls()[0].headers["authorization"], "Bearer t");
    let letter = dead.calls().pop().unwrap();
    assert_eq!(letter.body, "payload");
    assert_eq!(letter.headers["ce-id"], "1");
    assert_eq!(letter.headers["ce-knativeerrordest"], format!("{}/", sink.url));
    assert_eq!(letter.headers["ce-knativeerrorcode"], "400");
    assert_eq!(letter.headers["ce-knativeerrordata"], "YWJj".repeat(341) + "YQ==");
    assert_eq!(letter.headers["ce-reason"], "out of stock");
    assert!(!letter.headers.contains_key("authorization"));
}

#[tokio::test]
async fn a_message_that_both_sinks_refuse_has_failed() {
    let (sink, dead) = (Sink::answering(500), Sink::answering(503));
    let route = Route { dead_letter_sink: Some(dead.endpoint()), ..route(sink.endpoint(), 1) };
    let (Outcome::Failed { sink, dead_letter_sink: Some(dead) }, 2) = deliver(&RetryingSender::new(route)).await else {
        panic!("both should have been tried twice");
    };
    assert_eq!([sink, dead].map(|failure| failure.response().unwrap().status.as_u16()), [500, 503]);
}

#[tokio::test]
async fn an_endless_response_is_cut_off() {
    fn endless(chunk: &'static [u8], pause: Duration) -> Response {
        let chunks = stream::repeat(chunk).then(move |chunk| async move {
            tokio::time::sleep(pause).await;
            Ok::<_, Infallible>(chunk)
        });
        Body::from_stream(chunks).into_response()
    }
    let flood = Sink::new(|_| endless(&[7; 32_768], Duration::ZERO));
    let trickle = Sink::new(|_| endless(&[7], Duration::from_millis(20)));
    for (sink, limit) in [(&flood, 0), (&flood, 100_000), (&trickle, 0)] {
        let response =
            delivered(&RetryingSender::new(Route { response_limit: limit, ..route(sink.endpoint(), 0) })).await;
        assert_eq!((response.body.len(), response.complete), (limit, false));
    }
}

#[tokio::test]
async fn a_response_is_kept_up_to_the_limit() {
    let sink = Sink::new(|_| "12345");
    for (limit, body, complete) in [(5, "12345", true), (4, "1234", false)] {
        let response =
            delivered(&RetryingSender::new(Route { response_limit: limit, ..route(sink.endpoint(), 0) })).await;
        assert_eq!((response.body, response.complete), (body.into(), complete));
    }
}

#[tokio::test]
async fn connections_are_shared_and_renewed() {
    let sink = Sink::new(|_| "an answer that nobody wants");
    let client = Client::default();
    let endpoints = ["a", "b"].map(|path| client.endpoint(&format!("{}/{path}", sink.url), None).unwrap());
    for sender in endpoints.map(|endpoint| RetryingSender::new(route(endpoint, 0))).iter().cycle().take(10) {
        delivered(sender).await;
    }
    assert_eq!(sink.connections(), 1);

    let sink = Sink::answering(200);
    let sender =
        RetryingSender::new(route(Client::new(Duration::from_millis(50)).endpoint(&sink.url, None).unwrap(), 0));
    let start = Instant::now();
    while sink.connections() < 3 {
        assert!(start.elapsed() < TIMEOUT, "a busy connection was never renewed");
        delivered(&sender).await;
    }
}

#[tokio::test]
async fn a_server_that_closes_each_connection_costs_no_message() {
    let sink = Sink::new(|_| [("connection", "close")]);
    let sender = RetryingSender::new(route(sink.endpoint(), 0));
    for _ in 0..50 {
        delivered(&sender).await;
    }
    assert_eq!(sink.calls().len(), 50);
}

#[tokio::test]
async fn a_server_that_closes_an_idle_connection_costs_no_message() {
    let (listener, route) = bare_sink().await;
    let sender = RetryingSender::new(route);
    for last_response in ["", "HTTP/1.1 408 Request Timeout\r\n\r\n", ""] {
        let (_, mut stream) = tokio::join!(delivered(&sender), answer_head(&listener, ACCEPTED));
        stream.read_exact(&mut vec![0; event().body.len()]).await.unwrap();
        stream.write_all(last_response.as_bytes()).await.unwrap();
        drop(stream);
        // Once the runtime has seen a later connection close, it has seen this close too.
        let (later, accepted) = tokio::join!(TcpStream::connect(listener.local_addr().unwrap()), listener.accept());
        drop(accepted.unwrap());
        later.unwrap().read_to_end(&mut Vec::new()).await.unwrap();
    }
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let (listener, route) = bare_sink().await;
    let sender = RetryingSender::new(route);
    for _ in 0..2 {
        let (_, mut stream) = tokio::join!(delivered(&sender), answer_head(&listener, ACCEPTED));
        timeout(TIMEOUT, stream.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_server_that_answers_before_it_reads_gets_the_whole_body() {
    // More than the kernel buffers.
    let body = Bytes::from(vec![7; 16 << 20]);
    for answer in [
        ACCEPTED,
        "HTTP/1.1 202 Accepted\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n",
    ] {
        let (listener, route) = bare_sink().await;
        let sender = RetryingSender::new(route);
        let delivery = sender.deliver(Message::new(body.clone()), event, |_| ());
        let (outcome, mut stream) = tokio::join!(delivery, answer_head(&listener, answer));
        assert!(matches!(outcome, Outcome::Delivered(_)));
        let mut received = vec![0; body.len()];
        timeout(TIMEOUT, stream.read_exact(&mut received)).await.unwrap().expect(answer);
        assert!(received == body);
    }
}

#[tokio::test]
async fn a_waiting_retry_follows_a_new_route_or_a_stop() {
    let sink = Sink::answering(200);
    let mut nowhere = route(Endpoint::unavailable("no such Service"), 1);
    nowhere.policy.backoff_delay = Duration::from_secs(3600);
    for stop in [false, true] {
        let (sender, waiting, message) = (RetryingSender::new(nowhere.clone()), Notify::new(), event());
        let delivery = timeout(TIMEOUT, sender.deliver(message, event, |_| waiting.notify_one()));
        let (outcome, ()) = tokio::join!(delivery, async {
            waiting.notified().await;
            if stop { sender.stop() } else { sender.set_route(route(sink.endpoint(), 1)) }
        });
        match outcome.unwrap() {
            Outcome::Delivered(_) => assert!(!stop),
            Outcome::Interrupted(failure) => assert!(stop && failure.to_string() == "no such Service"),
            _ => panic!("the message was given up"),
        }
    }
}

#[tokio::test]
async fn https_needs_a_trusted_certificate() {
    let key = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let tls = RustlsConfig::from_pem(key.cert.pem().into(), key.signing_key.serialize_pem().into()).await.unwrap();
    let sink = Sink::serve(Some(tls), |_| ());

    let (text, _) = failure(route(sink.endpoint(), 0)).await;
    assert!(text.contains("certificate"), "{text}");
    let url = sink.url.replace("://", "://us%40er:pw@");
    delivered(&RetryingSender::new(route(Client::default().endpoint(&url, Some(&key.cert.pem())).unwrap(), 0))).await;
    assert_eq!(sink.calls()[0].headers["authorization"], "Basic dXNAZXI6cHc=");
}

#[test]
fn a_bad_address_is_refused_with_its_cause() {
    for (url, ca_certs, cause) in [
        ("/relative", None, "not a valid URL"),
        ("http://", None, "not a valid URL"),
        ("ftp://sink.invalid", None, "http:// or https://"),
        ("https://sink.invalid", Some("junk"), "no PEM certificate"),
    ] {
        let error = Client::default().endpoint(url, ca_certs).err().unwrap().to_string();
        assert!(error.contains(cause), "{url}: {error}");
    }
}

#[tokio::test]
async fn a_tenants_sink_on_the_loopback_interface_is_refused_by_its_resolved_address() {
    let (sink, client) = (Sink::answering(200), Client::within(shared::tenancy::Network::NOT_LOCAL));
    for host in ["127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let refusal = client.endpoint(&sink.url.replace("127.0.0.1", host), None).err().unwrap();
        assert!(refusal.to_string().contains("allowLocalDestinations"), "{host}");
    }
    let named = client.endpoint(&sink.url.replace("127.0.0.1", "localhost"), None).unwrap();
    let Outcome::Failed { sink: failure, .. } =
        RetryingSender::new(route(named, 0)).deliver(event(), event, |_| {}).await
    else {
        panic!("it was delivered")
    };
    assert!(failure.is_unprocessed() && failure.to_string().contains("allowLocalDestinations"), "{failure}");
    assert!(sink.calls().is_empty());
}

#[tokio::test]
async fn a_connection_that_is_not_made_in_time_has_sent_nothing() {
    // Nobody answers the TLS handshake.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut route = route(endpoint(&format!("https://{}", listener.local_addr().unwrap())), 0);
    route.policy.timeout = Duration::from_millis(200);
    let Outcome::Failed { sink, .. } = deliver(&RetryingSender::new(route)).await.0 else {
        panic!("it has not failed")
    };
    assert!(sink.is_unprocessed(), "{sink}");
}
