//! `state get`: asks a processor's engines for one key, with the token that only readers of a Secret have.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::{Request, StatusCode};
use kafka::streaming::{STATE_PATH, TOKEN_HEADER};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    api::{Api, encode},
    cli::Format,
    forward,
    json::Json,
    kinds::{Kind, Object},
    output,
};

const ENGINE_PORT: u16 = 19090;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a key may be on its way to another engine.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The StreamProcessor
    object: String,
    /// The key [default: the state of the records without one]
    key: Option<String>,
    #[arg(short, long, default_value = "text")]
    output: Format,
}

pub(crate) async fn get(api: &Api, args: Args) -> Result<()> {
    let processor = Object::find(api, &[Kind::Processor], &args.object).await?;
    let name = processor.status()["stateSecret"].filled();
    let name =
        name.with_context(|| format!("{processor} has no status.stateSecret: it keeps no state, or has not started"))?;
    let token = api.secret(name).await?.remove("token").with_context(|| format!("Secret {name} has no token"))?;
    let query = args.key.as_deref().map(|key| format!("?key={}", encode(key))).unwrap_or_default();
    let request = Request::get(format!("{STATE_PATH}{query}")).header(TOKEN_HEADER, token.trim_ascii());
    let request = request.body(Bytes::new())?;

    let deadline = Instant::now() + HANDOVER_TIMEOUT;
    let found = loop {
        match ask(api, &processor, &request).await? {
            Ok(found) => break found,
            Err(cause) if Instant::now() >= deadline => return Err(cause),
            Err(_) => sleep(Duration::from_millis(500)).await,
        }
    };
    match args.output {
        Format::Json => output::json(&found),
        Format::Text => output::lines(text(&found)),
    }
}

/// Asks each engine in turn. The inner error may pass.
async fn ask(api: &Api, processor: &Object, request: &Request<Bytes>) -> Result<Result<Value>> {
    let pods = forward::pods_of(api, processor).await?;
    if pods.is_empty() {
        bail!("{processor} has no running engine, and only an engine can read its state: resume it, or scale it up");
    }
    let mut cause = anyhow!("no engine has this key just now");
    for pod in &pods {
        let answer = match forward::request(api, pod, ENGINE_PORT, request.clone(), ANSWER_TIMEOUT).await {
            Ok(answer) => answer,
            Err(error) if matches!(error.downcast_ref(), Some(crate::api::Error::Forbidden(_))) => return Err(error),
            Err(error) => {
                cause = error;
                continue;
            }
        };
        let pod = pod.name();
        match answer.status() {
            StatusCode::OK => return Ok(Ok(serde_json::from_slice(answer.body()).context("the answer is no JSON")?)),
            StatusCode::MISDIRECTED_REQUEST => {}
            StatusCode::SERVICE_UNAVAILABLE => cause = anyhow!("pod {pod} is restoring its state"),
            StatusCode::UNAUTHORIZED => {
                cause = anyhow!("pod {pod} refuses the token; a new one takes a minute to reach it")
            }
            status => bail!("pod {pod} answers {status}: {}", output::escape(answer.body())),
        }
    }
    Ok(Err(cause))
}

fn text(found: &Value) -> Vec<String> {
    let mut lines = vec![match &found["state"] {
        Value::Null => "State:    none".to_owned(),
        state => format!("State:    {state}"),
    }];
    lines.extend(found["written"].filled().map(|time| format!("Written:  {time}")));
    let entries = |field: &str| found[field].as_object().into_iter().flatten();
    lines.extend(entries("timers").map(|(name, time)| format!("Timer:    {name} at {}", time.text())));
    let waiting = entries("waiting").filter(|(_, events)| **events != 0);
    lines.extend(waiting.map(|(input, events)| format!("Waiting:  {events} in {input}")));
    lines
}
