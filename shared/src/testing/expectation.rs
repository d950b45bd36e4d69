//! Compares the writes of a step with those that its row expects.

use serde_json::Value;

use super::{recorder::Write, rows::Line, status_rules::conditions};

/// One line for each difference between the `expected` writes and those `made`.
///
/// Of an object's status writes only the last counts, as their number depends on the order of passes.
pub(super) fn differences(expected: &[Line], made: Vec<Write>) -> Vec<String> {
    let mut left = Vec::<Write>::new();
    for write in made.into_iter().filter(|write| !write.is_conflict) {
        left.retain(|earlier| earlier.head != write.head || !write.head.starts_with("status "));
        left.push(write);
    }
    let mut found = Vec::new();
    for Line { head, fields } in expected {
        match left.iter().position(|write| is_match(head, &write.head)) {
            Some(index) => compare(&format!("~ {head}: "), fields, &left.remove(index).result, &mut found),
            None => found.push(format!("- {head}: was not written")),
        }
    }
    found.extend(left.iter().map(|write| format!("+ {}", summary(write))));
    found
}

/// The head of a write, with the message of an Event or the conditions of a status.
pub(super) fn summary(Write { head, result, .. }: &Write) -> String {
    let conditions = conditions(result).into_iter().map(|(type_, it)| format!("\n      {type_}: {}", condition(it, 3)));
    let message = result["message"].as_str().map(|message| format!(": {message}"));
    String::from_iter([head.clone()].into_iter().chain(message).chain(conditions))
}

/// Whether `text` is `pattern`, in which `*` stands for any text.
pub(super) fn is_match(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let Some(text) = text.strip_prefix(start) else { return false };
    (0..=text.len()).filter_map(|skipped| text.get(skipped..)).any(|tail| is_match(rest, tail))
}

/// The first `parts` of a condition's `status/reason/message`.
fn condition(value: &Value, parts: usize) -> String {
    let all = ["status", "reason", "message"].map(|field| value[field].as_str().unwrap_or_default());
    all[..parts.min(all.len())].join("/")
}

/// Adds a line to `found` for each place where `actual` lacks what `expected` names.
fn compare(path: &str, expected: &Value, actual: &Value, found: &mut Vec<String>) {
    let is_condition = actual["status"].is_string();
    let holds = match (expected, actual) {
        (Value::Object(fields), _) if fields.contains_key("=") => fields["="] == *actual,
        (Value::Object(fields), _) => {
            for (name, field) in fields {
                let path = format!("{path}/{}", name.trim_start_matches('/'));
                compare(&path, field, member(actual, name).unwrap_or(&Value::Null), found);
            }
            true
        }
        (Value::Array(expected), Value::Array(actual)) if expected.len() == actual.len() => {
            for (index, (expected, actual)) in expected.iter().zip(actual).enumerate() {
                compare(&format!("{path}/{index}"), expected, actual, found);
            }
            true
        }
        (Value::String(pattern), Value::String(text)) => is_match(pattern, text),
        (Value::String(pattern), _) if is_condition => {
            is_match(pattern, &condition(actual, pattern.split('/').count()))
        }
        // YAML reads a bare `True` as a boolean.
        (Value::Bool(holds), _) if is_condition => actual["status"] == if *holds { "True" } else { "False" },
        _ => expected == actual,
    };
    if !holds {
        found.push(format!("{path}\n      expected {expected}\n      found    {actual}"));
    }
}

/// What `name` selects: a JSON pointer's target, a map's field, or the item of a list with that `name` or `type`.
fn member<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    match value {
        _ if name.starts_with('/') => value.pointer(name),
        Value::Array(items) => items.iter().find(|item| item["name"] == name || item["type"] == name),
        _ => value.get(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{parse, yaml};

    #[test]
    fn only_what_is_named_is_compared() {
        let actual = yaml("{a: {b: text, c: 1}, list: [{name: x, v: 1}, {type: T, status: 'False', reason: R}]}");
        for (expected, holds) in [
            ("{a: {b: 't*t', d: null}}", true),
            ("{a: {b: 't*x'}}", false),
            ("{a: {c: null}}", false),
            ("{a: {'=': {b: text}}}", false),
            ("{/list/0/v: 1, list: {x: {v: 1}, z: null}}", true),
            ("{list: [{name: x}]}", false),
            ("{list: {z: {v: 1}}}", false),
            ("{list: {T: False/R}}", true),
            ("{list: {T: False/Other}}", false),
            ("{list: {T: True}}", false),
        ] {
            let mut found = Vec::new();
            compare("", &yaml(expected), &actual, &mut found);
            assert_eq!(found.is_empty(), holds, "{expected}: {found:?}");
        }
    }

    #[test]
    fn a_missing_an_extra_and_a_repeated_write_differ_and_a_repeated_status_does_not() {
        let expected: Vec<Line> = parse(yaml("[update A a, status A a, delete A b]"));
        let made = ["update A a", "status A a", "update A a", "status A a", "create A c"];
        let made = made.map(|head| Write { head: head.into(), result: Value::Null, is_conflict: false });
        assert_eq!(
            differences(&expected, made.into()),
            ["- delete A b: was not written", "+ update A a", "+ create A c"]
        );
    }
}
