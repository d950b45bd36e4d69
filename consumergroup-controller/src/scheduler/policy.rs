//! The scheduling policy, and how it is read from the two ConfigMaps.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

const MAX_WEIGHT: u64 = 10;

/// What a group can be spread over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Pod,
    Node,
    Zone,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Weights {
    pub(super) spread: BTreeMap<Level, u32>,
    pub(super) ordinal: u32,
}

/// Predicates and priorities. The default has none, and fills the pods one after the other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub(super) max_pods: Option<u32>,
    pub(super) max_skew: Option<u32>,
    pub(super) grow: Weights,
    pub(super) shrink: Weights,
}

/// Each priority's name, and what it spreads over. One without a level goes by ordinal.
type Priorities = [(&'static str, Option<Level>); 4];

const GROW: Priorities = [
    ("EvenPodSpread", Some(Level::Pod)),
    ("AvailabilityNodePriority", Some(Level::Node)),
    ("AvailabilityZonePriority", Some(Level::Zone)),
    ("LowestOrdinalPriority", None),
];
const SHRINK: Priorities = [
    ("RemoveWithEvenPodSpreadPriority", Some(Level::Pod)),
    ("RemoveWithAvailabilityNodePriority", Some(Level::Node)),
    ("RemoveWithAvailabilityZonePriority", Some(Level::Zone)),
    ("RemoveWithHighestOrdinalPriority", None),
];

type Data = BTreeMap<String, String>;

impl Policy {
    /// Takes the rules for growing from the data of the scheduler's ConfigMap, or lists everything wrong with it.
    pub fn read_scheduler(&mut self, data: &Data) -> Result<(), Vec<String>> {
        let (mut read, mut errors) = (Self { shrink: self.shrink.clone(), ..Self::default() }, Vec::new());
        each_rule(data, "predicates", &mut errors, |rule| read.add_predicate(rule).err().into_iter().collect());
        each_rule(data, "priorities", &mut errors, |rule| read.grow.add(&GROW, rule));
        self.replace(read, errors)
    }

    /// The same for shrinking, from the descheduler's ConfigMap.
    pub fn read_descheduler(&mut self, data: &Data) -> Result<(), Vec<String>> {
        let (mut read, mut errors) = (Self { shrink: Weights::default(), ..self.clone() }, Vec::new());
        each_rule(data, "predicates", &mut errors, |_| vec!["no predicate applies to removal".to_owned()]);
        each_rule(data, "priorities", &mut errors, |rule| read.shrink.add(&SHRINK, rule));
        self.replace(read, errors)
    }

    fn replace(&mut self, read: Self, errors: Vec<String>) -> Result<(), Vec<String>> {
        if !errors.is_empty() {
            return Err(errors);
        }
        *self = read;
        Ok(())
    }

    pub(super) fn fills_up(&self) -> bool {
        self.max_pods.is_none() && self.max_skew.is_none() && self.grow == Weights::default()
    }

    fn add_predicate(&mut self, rule: &Rule) -> Result<(), String> {
        match rule.name() {
            // No policy may overfill a pod, so this one always holds.
            "PodFitsResources" => {}
            "NoMaxResourceCount" => self.max_pods = Some(rule.required("NumPartitions")?),
            "EvenPodSpread" => self.max_skew = Some(rule.required("MaxSkew")?),
            other => return Err(format!("{other:?} is no known predicate")),
        }
        Ok(())
    }
}

impl Weights {
    fn add(&mut self, known: &Priorities, rule: &Rule) -> Vec<String> {
        let level = known.iter().find(|(name, _)| *name == rule.name()).map(|(_, level)| *level);
        let level = level.ok_or_else(|| format!("{:?} is no known priority", rule.name()));
        let weight = field(&rule.0, "Weight").map_or(Some(0), Value::as_u64).filter(|weight| *weight <= MAX_WEIGHT);
        let weight = weight.map(|weight| weight as u32).ok_or_else(|| format!("Weight must be 0 to {MAX_WEIGHT}"));
        match (&level, &weight) {
            (Ok(Some(level)), Ok(weight @ 1..)) => *self.spread.entry(*level).or_default() += weight,
            (Ok(None), Ok(weight)) => self.ordinal += weight,
            _ => {}
        }
        [level.err(), weight.err(), rule.argument("MaxSkew").err()].into_iter().flatten().collect()
    }
}

struct Rule(Map<String, Value>);

impl Rule {
    fn name(&self) -> &str {
        field(&self.0, "Name").and_then(Value::as_str).unwrap_or_default()
    }

    fn argument(&self, name: &str) -> Result<Option<u32>, String> {
        let arguments = match field(&self.0, "Args") {
            None | Some(Value::Null) => return Ok(None),
            Some(Value::String(text)) => serde_json::from_str(text).ok(),
            Some(other) => other.as_object().cloned(),
        };
        let arguments = arguments.ok_or("Args must hold a JSON object")?;
        let positive = |value: &Value| value.as_u64().and_then(|n| u32::try_from(n).ok()).filter(|n| *n > 0);
        field(&arguments, name).map(|v| positive(v).ok_or_else(|| format!("{name} must be at least 1"))).transpose()
    }

    fn required(&self, name: &str) -> Result<u32, String> {
        self.argument(name)?.ok_or_else(|| format!("Args needs {name}"))
    }
}

/// Go matches the names of fields in any letter case.
fn field<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    object.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn each_rule(data: &Data, key: &str, errors: &mut Vec<String>, mut add: impl FnMut(&Rule) -> Vec<String>) {
    let Some(text) = data.get(key).filter(|text| !text.trim().is_empty()) else { return };
    match serde_json::from_str::<Vec<Map<String, Value>>>(text) {
        Ok(rules) => {
            for (index, rule) in rules.into_iter().enumerate() {
                errors.extend(add(&Rule(rule)).into_iter().map(|problem| format!("{key}[{index}]: {problem}")));
            }
        }
        Err(error) => errors.push(format!("{key}: not a JSON list of objects: {error}")),
    }
}
