//! Reads a function's answer. It is checked as a whole before any of it takes effect.

use serde_json::value::RawValue;

use super::{
    batch::Record,
    config::{Blob, Key, Layout, Rules, TargetTopic, excerpt},
    event::{self, Event},
    poison::{Poison, Reason},
};
use crate::{engine::report::MAX_UNBOUND, wiring::Binding};

#[derive(Default)]
pub(super) struct Answer {
    /// The records for the outputs.
    pub(super) records: Vec<Record>,
    /// The key whose state changes, and its new state, if it has one.
    pub(super) state: Option<(Key, Option<Blob>)>,
    /// How many members nothing is bound to, and the names of the first.
    pub(super) unbound: (u64, Vec<String>),
}

impl Answer {
    pub(super) fn read(body: &[u8], join_key: &Key, rules: &Rules, layout: &Layout) -> Result<Self, Poison> {
        let (mut answer, bindings) = (Self::default(), &rules.bindings);
        if body.trim_ascii().is_empty() {
            return Ok(answer);
        }
        let bundle = event::members(body).map_err(|it| Reason::BadAnswer.because(format!("the answer is {it}")))?;
        // Reject a bare event: its attributes would look like unbound members, and it would be lost silently.
        if ["id", "source", "type"].iter().all(|name| bundle.get(*name).is_some_and(|value| event::is_string(value))) {
            return Err(Reason::BadAnswer.because("the answer is one event, not a bundle"));
        }
        // A function may well return the bundle that it got, with its results added.
        let known = || bindings.outputs.iter().chain(&bindings.state).chain(&bindings.inputs);
        let is_known = |name: &str| known().any(|binding| binding.parameter() == name);
        for (name, _) in bundle.iter().filter(|(name, member)| !is_known(&name.0) && !event::is_null(member)) {
            answer.unbound.0 += 1;
            answer.unbound.1.extend((answer.unbound.1.len() < MAX_UNBOUND).then(|| excerpt(name.0.as_bytes())));
        }

        for (binding, target) in bindings.outputs.iter().zip(&layout.outputs) {
            if let Some(member) = bundle.get(binding.parameter()).filter(|member| !event::is_null(member)) {
                let (event, key) = read_member(member, binding, target, join_key)?;
                let output = event::with_version(&event, member.get().as_bytes());
                answer.records.push(Record::new(target, key, Some(output)));
            }
        }
        let Some((binding, target)) = bindings.state.as_ref().zip(layout.state.as_ref()) else { return Ok(answer) };
        match bundle.get(binding.parameter()) {
            None => {}
            Some(member) if event::is_null(member) => {
                check_size(binding, target, join_key, 0)?;
                answer.state = Some((join_key.clone(), None));
            }
            Some(member) => {
                let (event, key) = read_member(member, binding, target, join_key)?;
                let state = event::with_version(&event, &event.for_function());
                check_size(binding, layout.internal(), &key, state.len())?;
                check_size(binding, target, &key, state.len())?;
                answer.state = Some((key, Some(state)));
            }
        }
        Ok(answer)
    }
}

fn read_member<'a>(
    member: &'a RawValue,
    binding: &Binding,
    target: &TargetTopic,
    join_key: &Key,
) -> Result<(Event<'a>, Key), Poison> {
    let (json, name) = (member.get().as_bytes(), binding.parameter());
    let event = Event::parse(json).map_err(|it| Reason::BadAnswer.because(format!("the answer's {name:?} is {it}")))?;
    let key = event.key(binding.key.as_deref(), || join_key.clone());
    let key = key.map_err(|it| it.reason.because(format!("the answer's {name:?}: {}", it.detail)))?;
    check_size(binding, target, &key, json.len())?;
    Ok((event, key))
}

fn check_size(binding: &Binding, target: &TargetTopic, key: &Key, bytes: usize) -> Result<(), Poison> {
    let problem = || format!("the answer's {:?} is larger than topic {} takes", binding.parameter(), target.name);
    if target.fits(key, bytes) { Ok(()) } else { Err(Reason::TooLarge.because(problem())) }
}
