//! The rules that the status of each of our kinds obeys once its controller has settled.

use serde_json::Value;

use crate::api::conditions::{READY, RECONCILING, STALLED};

/// The conditions of a status with their types, whether it has them as a list or as a map.
pub(super) fn conditions(status: &Value) -> Vec<(&str, &Value)> {
    match &status["conditions"] {
        Value::Array(list) => list.iter().map(|it| (it["type"].as_str().unwrap_or_default(), it)).collect(),
        Value::Object(map) => map.iter().map(|(type_, it)| (type_.as_str(), it)).collect(),
        _ => Vec::new(),
    }
}

/// The rules that `object` breaks. `Ready` does not sum up the `advisory` conditions.
pub(super) fn violations(object: &Value, advisory: &[String]) -> Vec<String> {
    let all = conditions(&object["status"]);
    let of_type = |wanted: &str| all.iter().find(|(type_, _)| *type_ == wanted).map(|(_, condition)| *condition);
    let Some(ready) = of_type(READY) else { return vec!["it has no condition Ready".to_owned()] };
    let is_true = |condition: &Value| condition["status"] == "True";
    let mut found = Vec::new();

    let (observed, generation) = (&object["status"]["observedGeneration"], &object["metadata"]["generation"]);
    if observed != generation {
        found.push(format!("observedGeneration is {observed} at generation {generation}"));
    }
    if of_type(STALLED).is_some_and(is_true) && ready["status"] != "False" {
        found.push("it is Stalled, but Ready is not False".to_owned());
    }
    let mut causes = Vec::new();
    for (type_, condition) in all.iter().filter(|(_, condition)| !is_true(condition)) {
        // Function Mesh's own conditions have an action in place of a reason.
        let has_reason = ["reason", "action"].iter().any(|it| condition[it].as_str().is_some_and(|it| !it.is_empty()));
        // A pass that ends early leaves the later conditions Unknown, and `Ready` has the reason.
        let was_not_reached = *type_ != READY && condition["status"] == "Unknown" && !is_true(ready);
        if !has_reason && !was_not_reached {
            found.push(format!("{type_} is not True, and has no reason"));
        }
        if has_reason && ![READY, STALLED, RECONCILING].contains(type_) && !advisory.iter().any(|it| it == type_) {
            causes.push(*condition);
        }
    }
    let is_repeated = |cause: &&Value| cause["status"] == ready["status"] && cause["reason"] == ready["reason"];
    let hides_failure = ready["status"] != "False" && causes.iter().any(|cause| cause["status"] == "False");
    if hides_failure || !(causes.is_empty() || causes.iter().any(is_repeated)) {
        found.push(format!("Ready does not sum up the other conditions: {}", object["status"]["conditions"]));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn each_rule_is_checked() {
        for (observed, conditions, expected) in [
            (2, "Ready: {status: 'True'}, Hint: {status: 'False', reason: R}", ""),
            (2, "Ready: {status: 'False', reason: R}, A: {status: Unknown}", ""),
            (1, "Ready: {status: 'True'}", "observedGeneration is 1"),
            (2, "A: {status: 'True'}", "it has no condition Ready"),
            (2, "Ready: {status: Unknown}", "Ready is not True, and has no reason"),
            (2, "Ready: {status: 'True'}, A: {status: Unknown}", "A is not True, and has no reason"),
            (2, "Ready: {status: 'True'}, Stalled: {status: 'True'}", "it is Stalled"),
            (2, "Ready: {status: 'True'}, A: {status: 'False', reason: R}", "Ready does not sum up"),
            (2, "Ready: {status: 'False', reason: S}, A: {status: 'False', reason: R}", "Ready does not sum up"),
        ] {
            let status = format!("{{observedGeneration: {observed}, conditions: {{{conditions}}}}}");
            let object = yaml(&format!("{{metadata: {{generation: 2}}, status: {status}}}"));
            let found = violations(&object, &["Hint".to_owned()]).join("; ");
            assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{conditions}: {found}");
        }
    }
}
