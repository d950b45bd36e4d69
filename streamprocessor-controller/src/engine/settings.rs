//! The engine's flags, and the settings derived from them.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use kafka::{Connection, is_topic_name};

use super::machine::Rules;
use crate::wiring::{self, Bindings, Deduplicate, Deduplication, default, positive_duration, variable};

/// The flags of the engine, beside those that all programs have.
#[derive(clap::Args)]
pub struct Flags {
    /// Kafka's bootstrap servers, joined by commas
    #[arg(long, env = variable::BROKERS)]
    brokers: String,
    /// Where a Secret with Kafka's credentials is mounted
    #[arg(long, env = variable::SECRET_DIR)]
    kafka_secret_dir: Option<PathBuf>,
    /// The consumer group, which also names the internal topics
    #[arg(long, env = variable::APP_ID)]
    app_id: String,
    /// Bindings of the form stream[:parameter[:key]], joined by commas
    #[arg(long, env = variable::INPUTS)]
    inputs: String,
    /// As --inputs
    #[arg(long, env = variable::OUTPUTS, default_value = "")]
    outputs: String,
    /// One binding
    #[arg(long, env = variable::STATE, default_value = "")]
    state: String,
    /// How long an event waits for its partners, in ISO 8601 [default: for ever]
    #[arg(long, env = variable::JOIN_TIMEOUT, value_parser = positive_duration)]
    join_timeout: Option<Duration>,
    /// The topic for events that cannot be processed [default: <APP_ID>__dead-letters]
    #[arg(long, env = variable::DEAD_LETTER_STREAM)]
    dead_letter_stream: Option<String>,
    /// Where the function listens
    #[arg(long, env = variable::SOCKET, default_value = default::SOCKET)]
    socket: PathBuf,
    /// A directory for the local copy of state and waiting events
    #[arg(long, env = variable::STORE_DIR, default_value = default::STORE_DIR)]
    store_dir: PathBuf,
    /// The most that waiting events may take up
    #[arg(long, env = variable::MAX_WAITING_BYTES, default_value_t = default::MAX_WAITING_BYTES, value_parser = clap::value_parser!(u64).range(1..))]
    max_waiting_bytes: u64,
    /// The most calls at a time
    #[arg(long, env = variable::CONCURRENCY, default_value_t = default::CONCURRENCY, value_parser = clap::value_parser!(u16).range(1..=i64::from(wiring::MAX_CONCURRENCY)))]
    concurrency: u16,
    /// The most calls that are written to one connection before their answers are read
    #[arg(long, env = variable::PIPELINE, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=i64::from(wiring::MAX_CONCURRENCY)))]
    pipeline: u16,
    /// How long one call may take, in ISO 8601
    #[arg(long, env = variable::CALL_TIMEOUT, default_value = default::CALL_TIMEOUT, value_parser = positive_duration)]
    call_timeout: Duration,
    /// How often a call may fail before its events are given up [default: for ever]
    #[arg(long, env = variable::MAX_ATTEMPTS, value_parser = clap::value_parser!(u16).range(1..))]
    max_attempts: Option<u16>,
    /// Entries of the form stream=window or stream=off, joined by commas. Other inputs have a window of a day
    #[arg(long, env = variable::DEDUPLICATE, default_value = "", value_parser = Deduplication::parse)]
    deduplicate: Deduplication,
    /// The most events that are remembered to know their duplicates
    #[arg(long, env = variable::REMEMBERED_EVENTS, default_value_t = default::REMEMBERED_EVENTS, value_parser = clap::value_parser!(u32).range(1..=i64::from(wiring::MAX_REMEMBERED_EVENTS)))]
    remembered_events: u32,
}

pub(super) struct Settings {
    brokers: String,
    secret_dir: Option<PathBuf>,
    pub(super) app_id: String,
    pub(super) transactional_id: String,
    pub(super) dead_letter_stream: String,
    pub(super) socket: PathBuf,
    pub(super) store_dir: PathBuf,
    pub(super) call_timeout: Duration,
    pub(super) pipeline: usize,
    pub(super) rules: Rules,
}

impl Settings {
    pub(super) fn new(flags: Flags) -> anyhow::Result<Self> {
        let bindings =
            Bindings::parse(&flags.inputs, &flags.outputs, &flags.state).map_err(|it| anyhow!(it.message))?;
        let is_name = !flags.app_id.is_empty() && is_topic_name(&wiring::changelog_topic(&flags.app_id));
        ensure!(is_name, "{} must be letters, digits, '-', '.' or '_'", variable::APP_ID);
        let dead_letter_stream = flags.dead_letter_stream.filter(|name| !name.is_empty());
        let dead_letter_stream = dead_letter_stream.unwrap_or_else(|| wiring::dead_letter_topic(&flags.app_id));
        ensure!(is_topic_name(&dead_letter_stream), "{} is not a topic's name", variable::DEAD_LETTER_STREAM);
        let is_input = |name: &String| bindings.inputs.iter().any(|input| input.stream == *name);
        let circle = "is an input, so a poison event would go round for ever";
        ensure!(!is_input(&dead_letter_stream), "{} {circle}", variable::DEAD_LETTER_STREAM);
        let mut named = flags.deduplicate.0.iter().map(|(stream, _)| stream);
        ensure!(named.all(is_input), "{} names a Stream that is no input", variable::DEDUPLICATE);
        let windows = bindings.inputs.iter().map(|input| match flags.deduplicate.of(&input.stream) {
            Deduplicate::Within(window) => Some(window.as_millis() as u64),
            Deduplicate::Off => None,
        });
        let windows = windows.collect();

        // The replica id outlives the container, so that its successor can at once abort a transaction left open.
        let file = flags.store_dir.join("replica");
        let replica = fs::read_to_string(&file).ok().filter(|id| !id.is_empty());
        let replica = replica.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
        fs::write(&file, &replica).with_context(|| format!("cannot write to {}", flags.store_dir.display()))?;

        let settings = Self {
            brokers: flags.brokers,
            secret_dir: flags.kafka_secret_dir,
            transactional_id: format!("{}-{replica}", flags.app_id),
            app_id: flags.app_id,
            dead_letter_stream,
            socket: flags.socket,
            store_dir: flags.store_dir,
            call_timeout: flags.call_timeout,
            pipeline: flags.pipeline.into(),
            rules: Rules {
                bindings,
                join_timeout: flags.join_timeout.map(|timeout| timeout.as_millis() as u64),
                max_waiting_bytes: flags.max_waiting_bytes,
                concurrency: flags.concurrency.into(),
                max_attempts: flags.max_attempts,
                windows,
                remembered_events: flags.remembered_events,
            },
        };
        settings.connection().map_err(|problem| anyhow!(problem))?;
        Ok(settings)
    }

    /// Reads the Secret anew, as the kubelet keeps it up to date.
    pub(super) fn connection(&self) -> Result<Connection, String> {
        Connection::mounted(&self.brokers, self.secret_dir.as_deref())
    }
}
