//! What the controller and the engine agree on: variables, ports, paths, internal topics and bindings.

use std::{collections::HashSet, fmt, time::Duration};

use kafka::{MAX_TOPIC_NAME, is_topic_name};
use md5::{Digest, Md5};
use shared::Failure;

/// The engine's environment. The first seven are upstream's.
pub mod variable {
    pub const BROKERS: &str = "KAFKA_BROKERS";
    /// The consumer group.
    pub const APP_ID: &str = "APP_ID";
    pub const INPUTS: &str = "INPUT_STREAMS";
    pub const OUTPUTS: &str = "OUTPUT_STREAMS";
    pub const STATE: &str = "STATE_STREAM";
    /// ISO 8601. Without it, an event waits for its partners for ever.
    pub const JOIN_TIMEOUT: &str = "TIMEOUT";
    /// The path of the function's socket. The function reads this variable too.
    pub const SOCKET: &str = "UNIX_DOMAIN_SOCKET";
    /// Where the Secret with Kafka's credentials is mounted, if there is one.
    pub const SECRET_DIR: &str = "WEIR_KAFKA_SECRET_DIR";
    /// A topic. Without it, the engine takes [`super::dead_letter_topic`].
    pub const DEAD_LETTER_STREAM: &str = "WEIR_DEAD_LETTER_STREAM";
    pub const STORE_DIR: &str = "WEIR_STORE_DIR";
    /// A plain number of bytes, for each replica.
    pub const MAX_WAITING_BYTES: &str = "WEIR_MAX_WAITING_BYTES";
    /// From 1 to [`super::MAX_CONCURRENCY`].
    pub const CONCURRENCY: &str = "WEIR_CONCURRENCY";
    /// From 1, which is no pipelining, to [`super::MAX_CONCURRENCY`].
    pub const PIPELINE: &str = "WEIR_PIPELINE";
    /// ISO 8601, and at least a millisecond.
    pub const CALL_TIMEOUT: &str = "WEIR_CALL_TIMEOUT";
    /// At least 1. Without it, a call that fails is repeated for ever.
    pub const MAX_ATTEMPTS: &str = "WEIR_MAX_ATTEMPTS";
    /// The text of [`super::Deduplication`]. An input that it does not name has the default window.
    pub const DEDUPLICATE: &str = "WEIR_DEDUPLICATE";
    /// How many events a replica remembers to know their duplicates, from 1 to [`super::MAX_REMEMBERED_EVENTS`].
    pub const REMEMBERED_EVENTS: &str = "WEIR_REMEMBERED_EVENTS";
}

/// What the engine takes for a [`variable`] that is not set.
pub mod default {
    pub const SOCKET: &str = "/data/function";
    pub const STORE_DIR: &str = "/store";
    pub const MAX_WAITING_BYTES: u64 = 1 << 30;
    pub const CONCURRENCY: u16 = 64;
    pub const CALL_TIMEOUT: &str = "PT30S";
    pub const DEDUPLICATE: super::Deduplicate = super::Deduplicate::Within(super::Duration::from_hours(24));
    pub const REMEMBERED_EVENTS: u32 = 4_000_000;
}

pub const MAX_REMEMBERED_EVENTS: u32 = 100_000_000;
pub const MAX_CONCURRENCY: u16 = 1024;
/// The most inputs, and the most outputs.
pub const MAX_BINDINGS: usize = 64;
const MAX_WORD: usize = 253;

/// The engine's `/metrics`, `/healthz` and `/readyz`. The user's container may want the usual ports.
pub const ENGINE_PORT: u16 = 19090;
pub const ENGINE_METRICS_ADDR: &str = "0.0.0.0:19090";
/// Where that port serves the engine's [`crate::engine::report::Report`].
pub const REPORT_PATH: &str = "/report";

/// The settings of [`changelog_topic`]. An entry is an event with its key, so it may be larger than a Stream takes.
pub const CHANGELOG_SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.bytes", "67108864"), ("max.message.bytes", "16777216")];
/// The settings of [`repartition_topic`]. Nothing expires: the engine deletes what it has processed.
pub const REPARTITION_SETTINGS: [(&str, &str); 5] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("segment.bytes", "67108864"),
    ("max.message.bytes", "16777216"),
];
/// The settings of [`dead_letter_topic`]. A dead letter is the only copy that is sure to be left, so none expires.
pub const DEAD_LETTER_SETTINGS: [(&str, &str); 4] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("max.message.bytes", "16777216"),
];

/// The remedy for lost state. It takes all these steps because the controller does not recreate a lost internal topic
/// for an object that had it, and the engine refuses one internal topic without the other.
pub(crate) const START_OVER: &str =
    "To go on without state, delete the StreamProcessor and both internal topics, then apply it again";

/// Reads an ISO 8601 duration, in a spec or in a [`variable`]. Kafka and the engine count in milliseconds.
pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    match delivery::parse_duration(text.trim())? {
        short if short.as_millis() == 0 => Err("must be at least a millisecond".to_owned()),
        duration => Ok(duration),
    }
}

/// Holds state and waiting events. Every processor has one, and its number of partitions never changes. The engine
/// works best when the inputs have the same number.
pub fn changelog_topic(app_id: &str) -> String {
    internal_topic(app_id, "changelog")
}

/// Takes records to the owner of their key. It has as many partitions as the changelog.
pub fn repartition_topic(app_id: &str) -> String {
    internal_topic(app_id, "repartition")
}

/// Keeps what cannot be processed, unless the processor names a Stream for that. Any number of partitions will do.
pub fn dead_letter_topic(app_id: &str) -> String {
    internal_topic(app_id, "dead-letters")
}

/// An internal topic's name. No Stream can take it: a Stream's name has no underscore, and `spec.topic` is validated.
fn internal_topic(app_id: &str, role: &str) -> String {
    let name = format!("{app_id}__{role}");
    if name.len() <= MAX_TOPIC_NAME {
        return name;
    }
    format!("{}_{:x}__{role}", &app_id[..app_id.floor_char_boundary(200)], Md5::digest(app_id))
}

/// Whether an input's duplicates are removed. Its text form is `off`, or a duration in ISO 8601.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deduplicate {
    Off,
    /// Removes duplicates whose record timestamp is within this duration of the original's.
    Within(Duration),
}

impl Deduplicate {
    /// Parses the text form. A zero duration also means off, and needs no quotes in YAML.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self::Off);
        }
        let window = delivery::parse_duration(text.trim());
        Ok(match window.map_err(|_| "must be \"off\", or an ISO 8601 duration such as PT24H")? {
            short if short.as_millis() == 0 => Self::Off,
            window => Self::Within(window),
        })
    }
}

impl fmt::Display for Deduplicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::Within(window) if window.subsec_millis() == 0 => write!(f, "PT{}S", window.as_secs()),
            Self::Within(window) => write!(f, "PT{}.{:03}S", window.as_secs(), window.subsec_millis()),
        }
    }
}

/// The inputs that say how to [`Deduplicate`]. Its text form is `stream=setting`, joined by commas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deduplication(pub Vec<(String, Deduplicate)>);

impl Deduplication {
    pub fn parse(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| {
            let (stream, setting) = entry.split_once('=').ok_or("must have the form stream=setting")?;
            Ok((stream.trim().to_owned(), Deduplicate::parse(setting)?))
        };
        text.split(',').filter(|entry| !entry.trim().is_empty()).map(entry).collect::<Result<_, String>>().map(Self)
    }

    pub fn of(&self, stream: &str) -> Deduplicate {
        self.0.iter().find(|(name, _)| name == stream).map_or(default::DEDUPLICATE, |(_, setting)| *setting)
    }
}

impl fmt::Display for Deduplication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(stream, setting)| format!("{stream}={setting}"))).join(","))
    }
}

/// A Stream as the function sees it. Its text form is `stream`, `stream:parameter` or `stream:parameter:key`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub stream: String,
    parameter: Option<String>,
    /// The attribute that holds an event's key.
    pub key: Option<String>,
}

impl Binding {
    /// A binding in which an empty `parameter` or `key` is unset.
    pub fn new(stream: &str, parameter: &str, key: &str) -> Self {
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Self { stream: stream.to_owned(), parameter: given(parameter), key: given(key) }
    }

    /// Points the binding at `topic`, and keeps the parameter name that the function sees.
    pub(crate) fn move_to(&mut self, topic: &str) {
        if topic != self.stream {
            self.parameter = Some(self.parameter().to_owned());
            self.stream = topic.to_owned();
        }
    }

    /// The name of its member in a bundle.
    pub fn parameter(&self) -> &str {
        self.parameter.as_deref().unwrap_or(&self.stream)
    }

    fn parse(text: &str) -> Self {
        let mut parts = text.splitn(3, ':').map(str::trim);
        let mut next = || parts.next().unwrap_or_default();
        Self::new(next(), next(), next())
    }

    fn validate(&self, path: &str) -> Result<(), Failure> {
        let invalid = |field, problem: &str| Err(Failure::invalid(&format!("{path}.{field}"), problem));
        if !is_topic_name(&self.stream) {
            return invalid("name", &format!("must be 1 to {MAX_TOPIC_NAME} letters, digits, '-', '.' or '_'"));
        }
        for (field, word) in [("parameterName", &self.parameter), ("key", &self.key)] {
            let word = word.as_deref().unwrap_or_default();
            // The kubelet would expand the last two in a variable's value.
            if let Some(mark) = [",", ":", "$(", "$$"].into_iter().find(|mark| word.contains(mark)) {
                return invalid(field, &format!("must not contain '{mark}'"));
            }
            if word.len() > MAX_WORD || word.trim() != word || word.contains(char::is_control) {
                return invalid(
                    field,
                    &format!("must be at most {MAX_WORD} printable bytes, with no space around them"),
                );
            }
        }
        match self.key.as_deref() {
            Some("data" | "data_base64") => invalid("key", "must name an attribute, which the data is not"),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.parameter, &self.key) {
            (None, None) => write!(f, "{}", self.stream),
            (Some(parameter), None) => write!(f, "{}:{parameter}", self.stream),
            (_, Some(key)) => write!(f, "{}:{}:{key}", self.stream, self.parameter()),
        }
    }
}

/// All the bindings of one processor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bindings {
    pub inputs: Vec<Binding>,
    pub outputs: Vec<Binding>,
    pub state: Option<Binding>,
}

impl Bindings {
    /// Reads the values of the three variables, and validates them. One that is absent is empty.
    pub fn parse(inputs: &str, outputs: &str, state: &str) -> Result<Self, Failure> {
        let given = |text: &&str| !text.trim().is_empty();
        let list = |text: &str| text.split(',').filter(given).map(Binding::parse).collect();
        let state = Some(state).filter(given).map(Binding::parse);
        let bindings = Self { inputs: list(inputs), outputs: list(outputs), state };
        bindings.validate().map(|()| bindings)
    }

    /// Refuses what the text form or a bundle cannot express, by its path in a StreamProcessor.
    pub fn validate(&self) -> Result<(), Failure> {
        for (list, bindings, least) in [("spec.input", &self.inputs, 1), ("spec.output", &self.outputs, 0)] {
            if !(least..=MAX_BINDINGS).contains(&bindings.len()) {
                return Err(Failure::invalid(list, format!("needs {least} to {MAX_BINDINGS} bindings")));
            }
            let (mut streams, mut parameters) = (HashSet::new(), HashSet::new());
            for (index, binding) in bindings.iter().enumerate() {
                let path = format!("{list}[{index}]");
                binding.validate(&path)?;
                // Two outputs may well go to one Stream.
                if !streams.insert(&binding.stream) && list == "spec.input" {
                    return Err(Failure::invalid(&path, format!("repeats the Stream {:?}", binding.stream)));
                }
                if !parameters.insert(binding.parameter()) {
                    return Err(Failure::invalid(&path, format!("repeats the parameter {:?}", binding.parameter())));
                }
            }
        }
        let Some(state) = &self.state else { return Ok(()) };
        state.validate("spec.state")?;
        match self.inputs.iter().any(|input| input.parameter() == state.parameter()) {
            true => {
                Err(Failure::invalid("spec.state", format!("repeats an input's parameter {:?}", state.parameter())))
            }
            false => Ok(()),
        }
    }

    /// The variables that [`Self::parse`] reads, in upstream's order and without those that are unused.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let all = [
            (variable::INPUTS, &*self.inputs),
            (variable::OUTPUTS, &self.outputs),
            (variable::STATE, self.state.as_slice()),
        ];
        let text = |list: &[Binding]| Vec::from_iter(list.iter().map(Binding::to_string)).join(",");
        all.into_iter().filter(|(_, list)| !list.is_empty()).map(|(name, list)| (name, text(list))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bindings_keep_their_meaning_as_text() {
        for ((stream, parameter, key), text) in
            [(("a", "", ""), "a"), (("a", "p", ""), "a:p"), (("a", "p", "k"), "a:p:k"), (("a", "", "k"), "a:a:k")]
        {
            let bindings =
                Bindings { inputs: vec![Binding::new(stream, parameter, key)], outputs: vec![], state: None };
            assert_eq!(bindings.variables(), [(variable::INPUTS, text.to_owned())]);
            assert_eq!(Bindings::parse(text, "", "").unwrap().variables(), bindings.variables());
        }
        let parsed = Bindings::parse("a::k, b,", "c:x,c:y", "d:x").unwrap();
        assert_eq!(Vec::from_iter(parsed.variables().into_iter().map(|it| it.1)), ["a:a:k,b", "c:x,c:y", "d:x"]);
    }

    #[test]
    fn a_bad_binding_is_named() {
        for (inputs, outputs, state, message) in [
            ("", "", "", "spec.input: needs 1"),
            ("a b", "", "", "spec.input[0].name"),
            (&"a".repeat(250), "", "", "spec.input[0].name"),
            ("a:p:k:l", "", "", "spec.input[0].key: must not contain ':'"),
            ("a:$(HOME)", "", "", "spec.input[0].parameterName: must not contain '$('"),
            ("a::data", "", "", "spec.input[0].key: must name an attribute"),
            ("a:p,a:q", "", "", "spec.input[1]: repeats the Stream"),
            ("a,b:a", "", "", "spec.input[1]: repeats the parameter"),
            ("a", "b:p,c:p", "", "spec.output[1]: repeats the parameter"),
            ("a", "", "b:a", "spec.state: repeats an input's parameter"),
            ("a", "", "b:p,q", "spec.state.parameterName: must not contain ','"),
        ] {
            let refusal = Bindings::parse(inputs, outputs, state).unwrap_err().message;
            assert!(refusal.starts_with(message), "{refusal}");
        }
    }

    #[test]
    fn windows_keep_their_meaning_as_text() {
        let parsed = Deduplication::parse("a=Off, b=PT0S,c=PT1H,d=PT1.5S,").unwrap();
        assert_eq!(parsed.to_string(), "a=off,b=off,c=PT3600S,d=PT1.500S");
        assert_eq!(Deduplication::parse(&parsed.to_string()).as_ref(), Ok(&parsed));
        assert_eq!((parsed.of("a"), parsed.of("other")), (Deduplicate::Off, default::DEDUPLICATE));
        assert!(["a", "a=", "a=1h", "a=on"].iter().all(|text| Deduplication::parse(text).is_err()));
    }

    #[test]
    fn internal_topics_have_valid_names_of_their_own() {
        assert_eq!(changelog_topic("stream-processor-a"), "stream-processor-a__changelog");
        let [one, other] = ["1", "2"].map(|end| repartition_topic(&("a".repeat(269) + end)));
        assert!(is_topic_name(&one) && one != other);
        assert!(ENGINE_METRICS_ADDR.ends_with(&format!(":{ENGINE_PORT}")));
    }
}
