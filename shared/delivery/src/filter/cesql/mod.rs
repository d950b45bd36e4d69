//! CloudEvents SQL. An expression that fails, as on a missing attribute, does not match.

mod parse;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, cell::Cell};

pub(super) use self::parse::Mode;
use crate::Event;

/// The budget of an evaluation: this much, and so much for each byte of the longest attribute that it has read.
const BASE_BUDGET: usize = 256 << 10;
const BUDGET_PER_BYTE: usize = 8;

pub(super) enum Expression {
    Literal(Value<'static>),
    Attribute(String),
    Exists(String),
    Not(Box<Self>),
    Like(Box<Self>, Vec<Glob>),
    In(Box<Self>, Vec<Self>),
    Binary(&'static str, Box<Self>, Box<Self>),
    Call(&'static str, Vec<Self>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Glob {
    Any,
    One,
    Is(char),
}

#[derive(Clone)]
pub(super) enum Value<'a> {
    Bool(bool),
    Int(i32),
    Text(Cow<'a, str>),
}

impl Value<'_> {
    fn bool(&self) -> Option<bool> {
        match self {
            Self::Bool(value) => Some(*value),
            Self::Int(value) => Some(*value != 0),
            Self::Text(text) if text.eq_ignore_ascii_case("true") => Some(true),
            Self::Text(text) => text.eq_ignore_ascii_case("false").then_some(false),
        }
    }

    fn int(&self) -> Option<i32> {
        match self {
            Self::Bool(value) => Some((*value).into()),
            Self::Int(value) => Some(*value),
            Self::Text(text) => text.parse().ok(),
        }
    }

    fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Bool(value) => value.to_string().into(),
            Self::Int(value) => value.to_string().into(),
            Self::Text(text) => Cow::Borrowed(text),
        }
    }

    /// Casts `other` to the type of this one.
    fn equals(&self, other: &Self) -> Option<bool> {
        Some(match self {
            Self::Bool(value) => *value == other.bool()?,
            Self::Int(value) => *value == other.int()?,
            Self::Text(text) => *text == other.text(),
        })
    }
}

/// Counts the bytes that functions return and the steps that `LIKE` takes back. Nested `CONCAT_WS` would otherwise grow
/// exponentially, and `LIKE` take the product of two lengths.
#[derive(Default)]
struct Budget {
    spent: Cell<usize>,
    longest_attribute: Cell<usize>,
}

impl Budget {
    fn allow_for(&self, attribute: &str) {
        self.longest_attribute.update(|longest| longest.max(attribute.len()));
    }

    fn spend(&self, amount: usize) -> Option<()> {
        self.spent.update(|spent| spent + amount);
        (self.spent.get() <= BASE_BUDGET + BUDGET_PER_BYTE * self.longest_attribute.get()).then_some(())
    }
}

impl Expression {
    pub(super) fn matches(&self, event: &Event) -> bool {
        self.value(event, &Budget::default()).and_then(|value| value.bool()).unwrap_or(false)
    }

    fn value<'a>(&'a self, event: &'a Event, budget: &Budget) -> Option<Value<'a>> {
        let value_of = |inner: &'a Self| inner.value(event, budget);
        Some(match self {
            Self::Literal(Value::Text(text)) => Value::Text(Cow::Borrowed(text)),
            Self::Literal(value) => value.clone(),
            Self::Attribute(name) => Value::Text(event.get(name).inspect(|text| budget.allow_for(text))?.into()),
            Self::Exists(name) => Value::Bool(event.get(name).is_some()),
            Self::Not(inner) => Value::Bool(!value_of(inner)?.bool()?),
            Self::Like(inner, pattern) => Value::Bool(like(&value_of(inner)?.text(), pattern, budget)?),
            Self::In(inner, set) => {
                let value = value_of(inner)?;
                Value::Bool(set.iter().try_fold(false, |found, item| Some(found || value.equals(&value_of(item)?)?))?)
            }
            Self::Binary(operator, left, right) => binary(operator, value_of(left)?, || value_of(right))?,
            Self::Call(name, arguments) => {
                call(name, &arguments.iter().map(value_of).collect::<Option<Vec<_>>>()?, budget)?
            }
        })
    }
}

fn binary<'a>(operator: &str, left: Value<'a>, right: impl Fn() -> Option<Value<'a>>) -> Option<Value<'a>> {
    let numbers = || left.int().zip(right()?.int());
    let arithmetic = |apply: fn(i32, i32) -> Option<i32>| numbers().and_then(|(a, b)| apply(a, b)).map(Value::Int);
    Some(Value::Bool(match operator {
        "AND" => left.bool()? && right()?.bool()?,
        "OR" => left.bool()? || right()?.bool()?,
        "XOR" => left.bool()? != right()?.bool()?,
        "=" => right()?.equals(&left)?,
        "!=" | "<>" => !right()?.equals(&left)?,
        "<" => numbers().map(|(a, b)| a < b)?,
        "<=" => numbers().map(|(a, b)| a <= b)?,
        ">" => numbers().map(|(a, b)| a > b)?,
        ">=" => numbers().map(|(a, b)| a >= b)?,
        "+" => return arithmetic(i32::checked_add),
        "-" => return arithmetic(i32::checked_sub),
        "*" => return arithmetic(i32::checked_mul),
        "/" => return arithmetic(i32::checked_div),
        _ => return arithmetic(i32::checked_rem),
    }))
}

/// Each function, with the fewest and the most arguments that it takes.
const FUNCTIONS: &[(&str, usize, usize)] = &[
    ("ABS", 1, 1),
    ("BOOL", 1, 1),
    ("CONCAT", 0, usize::MAX),
    ("CONCAT_WS", 1, usize::MAX),
    ("INT", 1, 1),
    ("IS_BOOL", 1, 1),
    ("IS_INT", 1, 1),
    ("LEFT", 2, 2),
    ("LENGTH", 1, 1),
    ("LOWER", 1, 1),
    ("RIGHT", 2, 2),
    ("STRING", 1, 1),
    ("SUBSTRING", 2, 3),
    ("TRIM", 1, 1),
    ("UPPER", 1, 1),
];

fn call<'a>(name: &str, arguments: &[Value<'a>], budget: &Budget) -> Option<Value<'a>> {
    let count = |value: &Value<'_>| usize::try_from(value.int()?).ok();
    let length = |value: &Value<'_>| value.text().chars().count();
    let part = |value: &Value<'_>, skip, take| value.text().chars().skip(skip).take(take).collect();
    let join = |separator: &str, parts: &[Value<'_>]| {
        let parts: Vec<_> = parts.iter().map(Value::text).collect();
        budget.spend(parts.iter().map(|part| part.len() + separator.len()).sum())?;
        Some(Value::Text(parts.join(separator).into()))
    };
    let text: String = match (name, arguments) {
        ("ABS", [x]) => return x.int()?.checked_abs().map(Value::Int),
        ("BOOL", [x]) => return x.bool().map(Value::Bool),
        ("INT", [x]) => return x.int().map(Value::Int),
        ("IS_BOOL", [x]) => return Some(Value::Bool(x.bool().is_some())),
        ("IS_INT", [x]) => return Some(Value::Bool(x.int().is_some())),
        ("LENGTH", [x]) => return length(x).try_into().ok().map(Value::Int),
        ("STRING", [x]) => x.text().into_owned(),
        ("LOWER", [x]) => x.text().to_lowercase(),
        ("UPPER", [x]) => x.text().to_uppercase(),
        ("TRIM", [x]) => x.text().trim().to_owned(),
        ("CONCAT", parts) => return join("", parts),
        ("CONCAT_WS", [separator, parts @ ..]) => return join(&separator.text(), parts),
        ("LEFT", [x, n]) => part(x, 0, count(n)?),
        ("RIGHT", [x, n]) => part(x, length(x).saturating_sub(count(n)?), usize::MAX),
        ("SUBSTRING", [x, position, most @ ..]) => {
            // Positions count from 1, or back from the end. At 0 there is nothing.
            let from_end = length(x).checked_sub(position.int()?.unsigned_abs() as usize)?;
            let skip = match count(position) {
                Some(0) => usize::MAX,
                Some(from_start) => from_start - 1,
                None => from_end,
            };
            part(x, skip, most.first().map_or(Some(usize::MAX), count)?)
        }
        _ => return None,
    };
    budget.spend(text.len())?;
    Some(Value::Text(text.into()))
}

/// Matches a `LIKE` pattern. It backtracks only to the last `%`.
fn like(mut text: &str, pattern: &[Glob], budget: &Budget) -> Option<bool> {
    let (mut step, mut fallback) = (0, None);
    while let Some(next) = text.chars().next() {
        match (pattern.get(step), fallback) {
            (Some(Glob::Any), _) => (step, fallback) = (step + 1, Some((text, step + 1))),
            (Some(glob), _) if [Glob::One, Glob::Is(next)].contains(glob) => {
                (text, step) = (&text[next.len_utf8()..], step + 1);
            }
            (_, Some((from, after))) => {
                budget.spend(step - after)?;
                text = &from[from.ceil_char_boundary(1)..];
                (step, fallback) = (after, Some((text, after)));
            }
            (_, None) => return Some(false),
        }
    }
    Some(pattern[step..].iter().all(|glob| *glob == Glob::Any))
}
