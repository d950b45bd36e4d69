//! CloudEvents SQL. An expression that fails, as on a missing attribute, does not match.

mod parse;

use std::borrow::Cow;

use crate::Event;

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

impl<'a> Value<'a> {
    fn bool(&self) -> Option<bool> {
        match self {
            Self::Bool(value) => Some(*value),
            Self::Int(value) => Some(*value != 0),
            Self::Text(text) => text.to_ascii_lowercase().parse().ok(),
        }
    }

    fn int(&self) -> Option<i32> {
        match self {
            Self::Bool(value) => Some((*value).into()),
            Self::Int(value) => Some(*value),
            Self::Text(text) => text.parse().ok(),
        }
    }

    fn text(&self) -> Cow<'a, str> {
        match self {
            Self::Bool(value) => value.to_string().into(),
            Self::Int(value) => value.to_string().into(),
            Self::Text(text) => text.clone(),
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

impl Expression {
    pub(super) fn matches(&self, event: &Event) -> bool {
        self.value(event).and_then(|value| value.bool()).unwrap_or(false)
    }

    fn value<'a>(&'a self, event: &'a Event) -> Option<Value<'a>> {
        Some(match self {
            Self::Literal(Value::Text(text)) => Value::Text(Cow::Borrowed(text)),
            Self::Literal(value) => value.clone(),
            Self::Attribute(name) => Value::Text(event.get(name)?.into()),
            Self::Exists(name) => Value::Bool(event.get(name).is_some()),
            Self::Not(inner) => Value::Bool(!inner.value(event)?.bool()?),
            Self::Like(inner, pattern) => Value::Bool(like(&inner.value(event)?.text(), pattern)),
            Self::In(inner, set) => {
                let value = inner.value(event)?;
                Value::Bool(
                    set.iter().try_fold(false, |found, item| Some(found || value.equals(&item.value(event)?)?))?,
                )
            }
            Self::Binary(operator, left, right) => binary(operator, left.value(event)?, || right.value(event))?,
            Self::Call(name, arguments) => {
                call(name, &arguments.iter().map(|it| it.value(event)).collect::<Option<Vec<_>>>()?)?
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
/// Nested `CONCAT_WS` would otherwise grow exponentially.
const MAX_TEXT: usize = 1 << 20;

fn call<'a>(name: &str, arguments: &[Value<'a>]) -> Option<Value<'a>> {
    let count = |value: &Value<'_>| usize::try_from(value.int()?).ok();
    let length = |value: &Value<'_>| value.text().chars().count();
    let part = |value: &Value<'_>, skip, take| value.text().chars().skip(skip).take(take).collect();
    let join = |separator: &str, parts: &[Value<'_>]| {
        let parts: Vec<_> = parts.iter().map(Value::text).collect();
        (parts.iter().map(|part| part.len() + separator.len()).sum::<usize>() <= MAX_TEXT)
            .then(|| parts.join(separator))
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
        ("CONCAT", parts) => join("", parts)?,
        ("CONCAT_WS", [separator, parts @ ..]) => join(&separator.text(), parts)?,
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
    Some(Value::Text(text.into()))
}

/// Matches a `LIKE` pattern. It backtracks only to the last `%`, so the time is at worst the product of the two
/// lengths.
fn like(text: &str, pattern: &[Glob]) -> bool {
    let text: Vec<_> = text.chars().collect();
    let (mut at, mut step, mut fallback) = (0, 0, None);
    while at < text.len() {
        match (pattern.get(step), fallback) {
            (Some(Glob::Any), _) => (step, fallback) = (step + 1, Some((at, step + 1))),
            (Some(glob), _) if [Glob::One, Glob::Is(text[at])].contains(glob) => (at, step) = (at + 1, step + 1),
            (_, Some((from, after))) => (at, step, fallback) = (from + 1, after, Some((from + 1, after))),
            (_, None) => return false,
        }
    }
    pattern[step..].iter().all(|glob| *glob == Glob::Any)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::filter::with_attributes;

    #[test]
    fn expressions_hold_as_the_specification_says() {
        let event = with_attributes(&[("type", "shop.order_1"), ("n", "5"), ("flag", "true"), ("quote", "it's")]);
        for (text, expected) in [
            ("TYPE = \"shop.order_1\" and flag", true),
            ("n + 2 * 3 = 11 AND (n - 1) / 2 % 2 = 0 AND -n < -4 AND -2147483648 < 0", true),
            ("n <> 5 XOR n >= 5", true),
            ("type LIKE 'shop.%\\__' AND type NOT LIKE '%x%'", true),
            ("type LIKE 'shop'", false),
            ("n IN (4, 5) AND n NOT IN ('a')", true),
            ("quote = 'it\\'s' AND quote = 'it''s'", true),
            ("EXISTS absent AND absent = 1", false),
            ("NOT EXISTS absent OR absent = 1", true),
            ("NOT (absent = 1)", false),
            ("n / 0 = 0", false),
            ("type > 1", false),
            ("CONCAT_WS('-', UPPER(LEFT(type, 2)), RIGHT(type, 1), LENGTH(type)) = 'SH-1-12'", true),
            ("SUBSTRING(type, 6, 5) = 'order' AND SUBSTRING(type, -2) = '_1' AND SUBSTRING(type, 0) = ''", true),
            ("IS_INT(n) AND NOT IS_BOOL(type) AND ABS(INT('-3')) = 3", true),
        ] {
            assert_eq!(Expression::parse(text).unwrap().matches(&event), expected, "{text}");
        }
    }

    #[test]
    fn a_malformed_or_oversized_expression_is_refused() {
        let deep = format!("{}1{}", "(".repeat(5000), ")".repeat(5000));
        for text in ["a =", "a b", "'open", "NOPE(1)", "LEFT(1)", "a LIKE b", "a NOT b", "2147483648", "a ? b", &deep] {
            assert!(Expression::parse(text).is_err(), "{text:.20}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_pattern_made_from_a_text_matches_it(head in "[ab]{0,5}", middle in "[ab]{0,5}", tail in "[ab]{0,5}") {
            let event = with_attributes(&[("x", &format!("{head}{middle}é{tail}"))]);
            let matches = |pattern: String| Expression::parse(&format!("x LIKE '{pattern}'")).unwrap().matches(&event);
            let (matching, other) = (matches(format!("{head}%_{tail}")), matches(format!("{head}%c{tail}")));
            prop_assert!(matching && !other);
        }
    }
}
