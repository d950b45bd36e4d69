//! The engine's flags, and the settings derived from them.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use kafka::{Connection, is_topic_name};
use xxhash_rust::xxh3::xxh3_64;

use super::machine::{OnTimeout, Rules};
use crate::wiring::{self, Bindings, Deduplicate, Deduplication, Replay, default, positive_duration, variable};

/// With the default concurrency, this makes 512 calls at most.
const HANGING_CALLS: usize = 448;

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
    /// What becomes of an event whose partners do not come in time
    #[arg(long, env = variable::ON_TIMEOUT, default_value = "DeadLetter")]
    on_timeout: OnTimeout,
    /// How long a state lasts after its last write, in ISO 8601 [default: for ever]
    #[arg(long, env = variable::STATE_TTL, value_parser = positive_duration)]
    state_ttl: Option<Duration>,
    /// The inputs whose every record is plain JSON, joined by commas
    #[arg(long, env = variable::JSON_INPUTS, value_delimiter = ',')]
    json_inputs: Vec<String>,
    /// The source of the events in which plain records are wrapped [default: /<APP_ID>]
    #[arg(long, env = variable::SOURCE)]
    source: Option<String>,
    /// Engines of different revisions, or with different inputs, never work together
    #[arg(long, env = variable::REVISION, default_value = "")]
    revision: String,
    /// An id, a space, and the point from which the inputs are read again, once for each id
    #[arg(long, env = variable::REPLAY, value_parser = Replay::parse)]
    replay: Option<Replay>,
    /// A JSON file that names calls to set aside, and a redrive
    #[arg(long, env = variable::COMMANDS_FILE)]
    commands_file: Option<PathBuf>,
    /// A file with the token that a reader of state must give. Without it, no state can be read
    #[arg(long, env = variable::TOKEN_FILE)]
    token_file: Option<PathBuf>,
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
    /// The most calls at a time [default: 64, beside calls that hang]
    #[arg(long, env = variable::CONCURRENCY, value_parser = clap::value_parser!(u16).range(1..=i64::from(wiring::MAX_CONCURRENCY)))]
    concurrency: Option<u16>,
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
    /// The `client.id` in the group, by which engines of one revision know each other.
    pub(super) client_id: String,
    pub(super) replay: Option<Replay>,
    pub(super) commands_file: Option<PathBuf>,
    pub(super) token_file: Option<PathBuf>,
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
        let mut named = flags.json_inputs.iter().filter(|stream| !stream.is_empty());
        ensure!(named.all(is_input), "{} names a Stream that is no input", variable::JSON_INPUTS);
        let json_inputs = bindings.inputs.iter().map(|input| flags.json_inputs.contains(&input.stream)).collect();
        ensure!(flags.state_ttl.is_none() || bindings.state.is_some(), "{} needs a state", variable::STATE_TTL);
        let replay = flags.replay.as_ref().map_or("", |replay| &replay.id);
        let revision = [&*flags.revision, &flags.inputs, &flags.state, replay].join("\n");
        let source = flags.source.unwrap_or_else(|| format!("/{}", flags.app_id));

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
            client_id: format!("weir-{:016x}", xxh3_64(revision.as_bytes())),
            replay: flags.replay,
            commands_file: flags.commands_file,
            token_file: flags.token_file,
            rules: Rules {
                bindings,
                join_timeout: flags.join_timeout.map(|timeout| timeout.as_millis() as u64),
                max_waiting_bytes: flags.max_waiting_bytes,
                on_timeout: flags.on_timeout,
                state_ttl: flags.state_ttl.map(|ttl| ttl.as_millis() as u64),
                json_inputs,
                source,
                concurrency: flags.concurrency.unwrap_or(default::CONCURRENCY).into(),
                // A limit that the user has set may protect what the function calls.
                hanging_calls: if flags.concurrency.is_some() { 0 } else { HANGING_CALLS },
                call_timeout: flags.call_timeout.as_millis() as u64,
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
