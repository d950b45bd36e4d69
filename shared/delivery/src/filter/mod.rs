//! The filters of the CloudEvents Subscriptions API.

mod cesql;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use self::cesql::{Expression, Mode};
use crate::Event;

type Strings = BTreeMap<String, String>;

/// Predicates that an event must all satisfy. The default passes every event.
#[derive(Default)]
pub struct Filter(Vec<Predicate>);

enum Predicate {
    Attribute { name: String, value: String, matches: fn(&str, &str) -> bool },
    Any(Vec<Filter>),
    Not(Filter),
    Sql(Expression),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Spec {
    exact: Strings,
    prefix: Strings,
    suffix: Strings,
    all: Vec<Spec>,
    any: Vec<Spec>,
    not: Option<Box<Spec>>,
    cesql: String,
}

impl Filter {
    /// The older form, in which an empty value matches all.
    pub fn attributes(exact: &Strings) -> Self {
        let mut exact = exact.clone();
        exact.retain(|_, value| !value.is_empty());
        Self(compare(&exact, |a, b| a == b).collect())
    }

    pub fn all(list: &[Value]) -> Result<Self, String> {
        let all = list.iter().map(Spec::deserialize).collect::<Result<_, _>>().map_err(|error| error.to_string())?;
        Self::compile(&Spec { all, ..Spec::default() })
    }

    /// An expression of CloudEvents SQL. One that SQL would group differently is refused.
    pub fn cesql(expression: &str) -> Result<Self, String> {
        Ok(Self(vec![Predicate::Sql(Expression::parse(expression, Mode::Strict)?)]))
    }

    /// A filter that passes what both pass.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn compile(spec: &Spec) -> Result<Self, String> {
        let mut predicates: Vec<_> = compare(&spec.exact, |a, b| a == b).collect();
        predicates.extend(compare(&spec.prefix, |a, b| a.starts_with(b)));
        predicates.extend(compare(&spec.suffix, |a, b| a.ends_with(b)));
        for inner in &spec.all {
            predicates.extend(Self::compile(inner)?.0);
        }
        if !spec.any.is_empty() {
            predicates.push(Predicate::Any(spec.any.iter().map(Self::compile).collect::<Result<_, _>>()?));
        }
        if let Some(inner) = &spec.not {
            predicates.push(Predicate::Not(Self::compile(inner)?));
        }
        if !spec.cesql.is_empty() {
            let expression = Expression::parse(&spec.cesql, Mode::Lenient);
            predicates.push(Predicate::Sql(expression.map_err(|problem| format!("cesql: {problem}"))?));
        }
        Ok(Self(predicates))
    }

    pub fn passes(&self, event: &Event) -> bool {
        self.0.iter().all(|predicate| match predicate {
            Predicate::Attribute { name, value, matches } => event.get(name).is_some_and(|found| matches(found, value)),
            Predicate::Any(filters) => filters.iter().any(|filter| filter.passes(event)),
            Predicate::Not(filter) => !filter.passes(event),
            Predicate::Sql(expression) => expression.matches(event),
        })
    }
}

fn compare(values: &Strings, matches: fn(&str, &str) -> bool) -> impl Iterator<Item = Predicate> {
    values.iter().map(move |(name, value)| Predicate::Attribute {
        name: name.to_ascii_lowercase(),
        value: value.clone(),
        matches,
    })
}

#[cfg(test)]
fn with_attributes(attributes: &[(&'static str, &str)]) -> Event {
    let mut event = Event::default();
    attributes.iter().for_each(|(name, value)| event.set(*name, *value));
    event
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_dialect_selects() {
        let event = with_attributes(&[("type", "shop.order"), ("n", "5")]);
        let (yes, no) = (json!({"exact": {"n": "5"}}), json!({"exact": {"absent": "5"}}));
        for (filter, expected) in [
            (json!({}), true),
            (json!({"exact": {"type": "shop"}}), false),
            (json!({"prefix": {"type": "shop"}}), true),
            (json!({"suffix": {"type": "shop"}}), false),
            (json!({"all": [yes, no]}), false),
            (json!({"any": [no, yes]}), true),
            (json!({"not": no}), true),
            (json!({"cesql": "n > 4"}), true),
            (json!({"cesql": "n = 5 OR n = 6 AND n = 7"}), true),
        ] {
            assert_eq!(Filter::all(std::slice::from_ref(&filter)).unwrap().passes(&event), expected, "{filter}");
        }
        let older = |name: &str, value: &str| Filter::attributes(&[(name.into(), value.into())].into()).passes(&event);
        assert!(older("n", "5") && older("absent", "") && !older("n", "6"));
        assert!(Filter::all(&[json!({"regex": {}})]).err().unwrap().contains("regex"));
        assert!(Filter::cesql("n = 5 OR n = 6 AND n = 7").err().unwrap().contains("parentheses"));
    }
}
