//! The Streams of a processor, as its function sees them.

use std::{collections::HashSet, fmt};

use delivery::OrderBy;
use kafka::{MAX_TOPIC_NAME, is_topic_name};
use shared::Failure;

use super::variable;

/// The most inputs, and the most outputs.
pub const MAX_BINDINGS: usize = 64;
const MAX_WORD: usize = 253;

/// A Stream as the function sees it. Its text form is `stream`, `stream:parameter` or `stream:parameter:key`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub stream: String,
    parameter: Option<String>,
    /// The attribute that holds an event's key, or a JSON pointer into its data.
    pub key: Option<String>,
    /// The key, if it is a JSON pointer.
    pub(crate) pointer: Option<OrderBy>,
}

impl Binding {
    /// A binding in which an empty `parameter` or `key` is unset.
    pub fn new(stream: &str, parameter: &str, key: &str) -> Self {
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let pointer = key.starts_with('/').then(|| OrderBy::parse(key).ok()).flatten();
        Self { stream: stream.to_owned(), parameter: given(parameter), key: given(key), pointer }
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
        if matches!(self.parameter(), "@timer" | "@timers") {
            return invalid("parameterName", "is the name of the engine's timers");
        }
        match self.key.as_deref() {
            Some("data" | "data_base64") => {
                invalid("key", "must name an attribute, or be a JSON pointer into the data such as /customer/id")
            }
            Some(key) if key.starts_with('/') => OrderBy::parse(key).map(drop).or_else(|it| invalid("key", &it)),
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
}
