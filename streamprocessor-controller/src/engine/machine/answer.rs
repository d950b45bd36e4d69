//! Reads a function's answer. It is checked as a whole before any of it takes effect.

use std::collections::BTreeMap;

use delivery::trace::TraceContext;
use jiff::Timestamp;
use serde_json::value::RawValue;

use super::{
    batch::Record,
    config::{Blob, Key, Layout, Millis, Rules, TargetTopic, excerpt},
    event::{self, Event},
    members::Members,
    poison::{Poison, Reason},
    timers, trace,
};
use crate::{engine::report::MAX_UNBOUND, wiring::Binding};

/// The member of an answer that sets timers.
const TIMERS: &str = "@timers";
const MAX_TIMER_NAME: usize = 255;
/// The most timers in one answer, which bounds what it adds to a transaction.
const MAX_TIMERS: usize = 1000;

#[derive(Clone, Copy)]
pub(super) enum When {
    After(Millis),
    At(Millis),
}

impl When {
    pub(super) fn time(self, now: Millis) -> Millis {
        match self {
            Self::After(delay) => now.saturating_add(delay),
            Self::At(time) => time,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        match text.parse::<Timestamp>() {
            Ok(time) => Some(Self::At(time.as_millisecond().max(0) as Millis)),
            Err(_) => Some(Self::After(delivery::parse_duration(text).ok()?.as_millis().try_into().ok()?)),
        }
    }
}

#[derive(Default)]
pub(super) struct Answer {
    /// The records for the outputs.
    pub(super) records: Vec<Record>,
    /// The key whose state changes, and its new state, if it has one.
    pub(super) state: Option<(Key, Option<Blob>)>,
    /// That state with the call's trace context, for the state's Stream. Later calls get it without, as a function
    /// that changes and returns it would keep the old trace going.
    pub(super) traced_state: Option<Blob>,
    /// The timers that it sets or cancels, by name.
    pub(super) timers: Vec<(String, Option<When>)>,
    /// How many members nothing is bound to, and the names of the first.
    pub(super) unbound: (u64, Vec<String>),
}

impl Answer {
    pub(super) fn read(
        body: &[u8],
        join_key: &Key,
        context: Option<&TraceContext>,
        rules: &Rules,
        layout: &Layout,
    ) -> Result<Self, Poison> {
        if body.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        let bundle = Members::parse(body).map_err(|it| Reason::BadAnswer.because(format!("the answer is {it}")))?;
        Self::of(&bundle, join_key, context, rules, layout)
    }

    pub(super) fn of(
        bundle: &Members,
        join_key: &Key,
        context: Option<&TraceContext>,
        rules: &Rules,
        layout: &Layout,
    ) -> Result<Self, Poison> {
        let (mut answer, bindings) = (Self::default(), &rules.bindings);
        // Reject a bare event: its attributes would look like unbound members, and it would be lost silently.
        if ["id", "source", "type"].iter().all(|name| bundle.get(name).is_some_and(event::is_string)) {
            return Err(Reason::BadAnswer.because("the answer is one event, not a bundle"));
        }
        // A function may well return the bundle that it got, with its results added.
        let known = || bindings.outputs.iter().chain(&bindings.state).chain(&bindings.inputs);
        let is_known =
            |name: &str| [TIMERS, timers::MEMBER].contains(&name) || known().any(|binding| binding.parameter() == name);
        for (name, _) in bundle.iter().filter(|(name, member)| !is_known(&name.0) && !event::is_null(member)) {
            answer.unbound.0 += 1;
            answer.unbound.1.extend((answer.unbound.1.len() < MAX_UNBOUND).then(|| excerpt(name.0.as_bytes())));
        }
        if let Some(timers) = bundle.get(TIMERS).filter(|member| !event::is_null(member)) {
            answer.timers =
                read_timers(timers, rules).map_err(|it| Reason::BadAnswer.because(format!("{TIMERS} {it}")))?;
        }

        for (binding, target) in bindings.outputs.iter().zip(&layout.outputs) {
            if let Some(member) = bundle.get(binding.parameter()).filter(|member| !event::is_null(member)) {
                let (event, key) = read_member(member, binding, target, join_key)?;
                let output = event::with_version(&event, member.get().as_bytes());
                let output = trace::added(output, context, |bytes| target.fits(&key, bytes));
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
                let state = event.as_state();
                check_size(binding, layout.internal(), &key, state.len())?;
                check_size(binding, target, &key, state.len())?;
                let fits = |bytes| target.fits(&key, bytes);
                answer.traced_state = context.map(|_| trace::added(state.clone(), context, fits));
                answer.state = Some((key, Some(state)));
            }
        }
        Ok(answer)
    }
}

/// The error reads on from the member's name, and quotes nothing of the answer.
fn read_timers(member: &RawValue, rules: &Rules) -> Result<Vec<(String, Option<When>)>, String> {
    let timers: BTreeMap<String, Option<String>> =
        serde_json::from_str(member.get()).map_err(|_| "must map each name to a duration, a time or null")?;
    if !rules.is_keyed() && !timers.is_empty() {
        return Err("needs a processor with a state or several inputs, where each key has one owner".into());
    }
    if timers.len() > MAX_TIMERS || !timers.keys().all(|name| (1..=MAX_TIMER_NAME).contains(&name.len())) {
        return Err(format!("takes up to {MAX_TIMERS} names of 1 to {MAX_TIMER_NAME} bytes"));
    }
    let expected = "takes durations such as PT20S, and times such as 2026-01-31T12:00:00Z";
    let read = |(name, when): (String, Option<String>)| {
        Ok((name, when.map(|when| When::parse(when.trim()).ok_or(expected)).transpose()?))
    };
    timers.into_iter().map(read).collect()
}

fn read_member<'a>(
    member: &'a RawValue,
    binding: &Binding,
    target: &TargetTopic,
    join_key: &Key,
) -> Result<(Event<'a>, Key), Poison> {
    let (json, name) = (member.get().as_bytes(), binding.parameter());
    let event = Event::parse(json).map_err(|it| Reason::BadAnswer.because(format!("the answer's {name:?} is {it}")))?;
    let key = event.key(binding, || join_key.clone());
    let key = key.map_err(|it| it.reason.because(format!("the answer's {name:?}: {}", it.detail)))?;
    check_size(binding, target, &key, json.len())?;
    Ok((event, key))
}

fn check_size(binding: &Binding, target: &TargetTopic, key: &Key, bytes: usize) -> Result<(), Poison> {
    let problem = || format!("the answer's {:?} is larger than topic {} takes", binding.parameter(), target.name);
    if target.fits(key, bytes) { Ok(()) } else { Err(Reason::TooLarge.because(problem())) }
}
