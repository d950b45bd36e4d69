//! Label selectors that users write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
pub use kube::core::{Expression, Selector, SelectorExt};

use crate::{Failure, api::names};

/// Validates the selector at `path` as the API server would. The result is safe to put in a query.
///
/// kube's own conversion checks neither keys nor values, lets `In` go without values, and names no path.
pub fn parse(selector: &LabelSelector, path: &str) -> Result<Selector, Failure> {
    let mut expressions = Vec::new();
    for (key, value) in selector.match_labels.iter().flatten() {
        check_labels(key, std::slice::from_ref(value), &format!("{path}.matchLabels"))?;
        expressions.push(Expression::Equal(key.clone(), value.clone()));
    }
    for (index, requirement) in selector.match_expressions.iter().flatten().enumerate() {
        let path = format!("{path}.matchExpressions[{index}]");
        let (key, values) = (requirement.key.clone(), requirement.values.as_deref().unwrap_or_default());
        check_labels(&key, values, &path)?;
        expressions.push(match (requirement.operator.as_str(), values) {
            ("In" | "NotIn", []) => return Err(Failure::invalid(&path, "In and NotIn need values")),
            ("In", _) => Expression::In(key, values.iter().cloned().collect()),
            ("NotIn", _) => Expression::NotIn(key, values.iter().cloned().collect()),
            ("Exists", []) => Expression::Exists(key),
            ("DoesNotExist", []) => Expression::DoesNotExist(key),
            ("Exists" | "DoesNotExist", _) => {
                return Err(Failure::invalid(&path, "Exists and DoesNotExist take no values"));
            }
            (other, _) => {
                let problem = format!("operator {other:?} is none of In, NotIn, Exists and DoesNotExist");
                return Err(Failure::invalid(&path, problem));
            }
        });
    }
    Ok(expressions.into_iter().collect())
}

fn check_labels(key: &str, values: &[String], path: &str) -> Result<(), Failure> {
    if !names::is_label_key(key) {
        return Err(Failure::invalid(path, format!("{key:?} is not a valid label key")));
    }
    match values.iter().find(|value| !names::is_label_value(value)) {
        Some(value) => Err(Failure::invalid(path, format!("{value:?} is not a valid label value"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_selector_becomes_a_query_or_names_its_fault() {
        let rule = |operator: &str, values: Value| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": values}]});
        for (selector, expected) in [
            (json!({}), Ok("")),
            (json!({"matchLabels": {"a": "b", "c.d/e": ""}}), Ok("a=b,c.d/e=")),
            (rule("NotIn", json!(["x", "y"])), Ok("a notin (x,y)")),
            (rule("DoesNotExist", json!([])), Ok("!a")),
            (json!({"matchLabels": {"a": "b,c=d"}}), Err("s.matchLabels: \"b,c=d\" is not")),
            (json!({"matchLabels": {"!a": "b"}}), Err("s.matchLabels: \"!a\" is not")),
            (rule("In", json!([])), Err("s.matchExpressions[0]: In and NotIn need values")),
            (rule("Exists", json!(["x"])), Err("s.matchExpressions[0]: Exists and")),
            (rule("in", json!(["x"])), Err("s.matchExpressions[0]: operator \"in\"")),
        ] {
            match (parse(&serde_json::from_value(selector).unwrap(), "s"), expected) {
                (Ok(parsed), Ok(query)) => assert_eq!(parsed.to_string(), query),
                (Err(failure), Err(start)) => assert!(failure.message.starts_with(start), "{failure}"),
                (got, expected) => panic!("{got:?} instead of {expected:?}"),
            }
        }
    }
}
