//! A stream function that keeps a running total for each key, with no SDK.
//!
//! It adds the `amount` in the data of its one input to the state `total`, whose data has a `sum` and a `count`.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
};

/// The parameter name of the state, and of an optional output.
const TOTAL: &str = "total";

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    data: &'a RawValue,
}

#[derive(Deserialize)]
struct Sale {
    amount: i64,
}

#[derive(Default, Deserialize, Serialize)]
struct Total {
    sum: i64,
    count: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut terminated = signal(SignalKind::terminate())?;
    let socket = env::var_os("UNIX_DOMAIN_SOCKET").context("UNIX_DOMAIN_SOCKET is not set")?;
    // The volume outlives the container, so the previous socket may still exist.
    _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket)?;
    // The engine may run as another user, and only this pod sees the volume.
    fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
    let mut server = http1::Builder::new();
    // The answers to pipelined calls leave in one write.
    server.auto_date_header(false).pipeline_flush(true);
    let serve = async {
        loop {
            let stream = TokioIo::new(listener.accept().await?.0);
            tokio::spawn(server.serve_connection(stream, service_fn(answer)));
        }
    };
    tokio::select! {
        result = serve => result,
        _ = terminated.recv() => Ok(()),
    }
}

async fn answer(request: Request<Incoming>) -> http::Result<Response<Full<Bytes>>> {
    let bundle = request.into_body().collect().await.unwrap_or_default().to_bytes();
    match add(&bundle) {
        Ok(body) => Response::builder().header(CONTENT_TYPE, "application/cloudevents-bundle+json").body(body.into()),
        // After a 4xx the engine dead-letters the event. After a 5xx it would retry.
        Err(error) => Response::builder().status(StatusCode::BAD_REQUEST).body(error.to_string().into()),
    }
}

fn add(bundle: &[u8]) -> Result<String> {
    let mut bundle: BTreeMap<&str, Event> = serde_json::from_slice(bundle)?;
    let old: Total = bundle.remove(TOTAL).as_ref().map(data).transpose()?.unwrap_or_default();
    let input = bundle.values().next().context("there is no input")?;
    let sum = old.sum.checked_add(data::<Sale>(input)?.amount).context("the sum is too large")?;
    let total = serde_json::to_string(&Total { sum, count: old.count + 1 })?;
    // The input's id is the same for a call that is repeated.
    let (id, data) = (serde_json::to_string(&input.id)?, serde_json::to_string(&total)?);
    let context = r#""specversion":"1.0","source":"/examples/total","type":"dev.weir.example.total""#;
    Ok(format!(r#"{{"{TOTAL}":{{{context},"id":{id},"datacontenttype":"application/json","data":{data}}}}}"#))
}

/// Parses an event's data, which some senders wrap in a JSON string.
fn data<T: DeserializeOwned>(event: &Event) -> serde_json::Result<T> {
    match event.data.get() {
        quoted if quoted.starts_with('"') => serde_json::from_str(&serde_json::from_str::<String>(quoted)?),
        json => serde_json::from_str(json),
    }
}
