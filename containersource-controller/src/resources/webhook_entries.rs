//! Which requests the API server sends to the binding webhook.
//!
//! The configuration has two entries. The lenient one comes first: it sees all workloads of the kinds in use, binds
//! them, and never rejects. The strict one rejects a workload that the lenient one missed, and fails closed while no
//! replica answers, so its `matchConditions` select only workloads that a binding names. A Job cannot be bound later,
//! so if a binding of Jobs does not fit into the conditions, the strict entry matches all Jobs of its namespace.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use shared::{Kind, Object, api::selector::Expression};

use crate::api::Target;

const STRICT: &str = "sinkbindings.webhook.sources.knative.dev";
pub(crate) const LENIENT: &str = "lenient.sinkbindings.webhook.sources.knative.dev";
pub(crate) const INCLUDE_LABEL: &str = "bindings.knative.dev/include";
pub(crate) const EXCLUDE_LABEL: &str = "bindings.knative.dev/exclude";

/// The size limit of the match condition, which the API server compiles on each change and runs on each workload write.
const MAX_CONDITION_BYTES: usize = 32 * 1024;
const MAX_TERM_BYTES: usize = 1024;

/// Which namespaces and workloads the webhook sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SelectionMode {
    Inclusion,
    Exclusion,
}

impl From<&str> for SelectionMode {
    fn from(text: &str) -> Self {
        if text.eq_ignore_ascii_case("inclusion") { Self::Inclusion } else { Self::Exclusion }
    }
}

impl SelectionMode {
    /// Whether the labels of `workload` let the webhook see it.
    pub(crate) fn selects(self, workload: &Object) -> bool {
        let has = |label| workload.labels.get(label).is_some_and(|value| value == "true");
        match self {
            Self::Inclusion => has(INCLUDE_LABEL),
            Self::Exclusion => !has(EXCLUDE_LABEL),
        }
    }
}

/// A binding's subject, with its kind resolved by discovery.
pub(crate) struct ResolvedSubject {
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) target: Target,
}

pub(crate) struct Settings {
    pub(crate) mode: SelectionMode,
    pub(crate) own_namespace: String,
    pub(crate) own_user: String,
    /// The namespaces of this release. Empty for all.
    pub(crate) served: Vec<String>,
}

/// Whether the kind is Job. Its template is immutable, so only the webhook can bind it, at creation.
pub(crate) fn is_job(group: &str, kind: &str) -> bool {
    (group, kind) == ("batch", "Job")
}

/// Whether the creation of a `kind` reaches the webhook.
pub(crate) fn has_rule_for(entries: &[Value], kind: &Kind) -> bool {
    let mut rules = entries.iter().filter_map(|entry| entry["rules"].as_array()).flatten();
    rules.any(|rule| rule["apiGroups"][0] == kind.group() && rule["resources"][0] == *kind.plural)
}

/// Whether the strict entry's condition lists `subject`, whose workloads are then rejected while the webhook is down.
pub(crate) fn is_in_strict_condition(entries: &[Value], subject: &ResolvedSubject) -> bool {
    let strict = entries.iter().filter(|entry| entry["name"] == STRICT);
    let conditions = strict.filter_map(|entry| entry["matchConditions"].as_array()).flatten();
    let ours = cel_term(subject);
    conditions
        .filter_map(|condition| condition["expression"].as_str())
        .any(|all| all.split(" || ").any(|it| it == ours))
}

pub(crate) fn configure(entries: &mut [Value], subjects: &[ResolvedSubject], settings: &Settings) {
    // Skip our own patches: they can be newer than the stored status that the webhook binds from.
    let not_ours = format!("request.userInfo.username != {}", quoted(&settings.own_user));
    let not_ours = json!({"name": "not-the-controller", "expression": not_ours});
    let served = json!({"name": "served", "expression": format!("request.namespace in {}", json!(settings.served))});
    for entry in entries.iter_mut().filter(|entry| entry["name"] == STRICT || entry["name"] == LENIENT) {
        let strict = entry["name"] == STRICT;
        entry["matchConditions"] = match strict {
            true => {
                json!([not_ours, {"name": "named-by-a-binding", "expression": match_expression(subjects, settings)}])
            }
            false if settings.served.is_empty() => json!([not_ours]),
            false => json!([not_ours, served]),
        };
        set_selectors(entry, settings.mode);
        // The rule for Jobs is always present, because the first binding may come in the same `kubectl apply` as its
        // Job.
        let job = (!strict).then_some(Kind::JOB);
        let kinds = subjects.iter().map(|subject| &subject.kind).chain(&job);
        match (rules(kinds), entry.as_object_mut()) {
            (rules, Some(entry)) if rules.is_empty() => _ = entry.remove("rules"),
            (rules, _) => entry["rules"] = rules.into(),
        }
    }
}

fn set_selectors(entry: &mut Value, mode: SelectionMode) {
    let ours = match mode {
        SelectionMode::Inclusion => json!({"key": INCLUDE_LABEL, "operator": "In", "values": ["true"]}),
        SelectionMode::Exclusion => json!({"key": EXCLUDE_LABEL, "operator": "NotIn", "values": ["true"]}),
    };
    entry["objectSelector"] = json!({"matchExpressions": [ours]});
    // Keep the expressions that admins and managed control planes add, which they would restore anyway.
    let mut expressions = entry["namespaceSelector"]["matchExpressions"].as_array().cloned().unwrap_or_default();
    expressions.retain(|kept| *kept == ours || !kept["key"].as_str().is_some_and(|key| key.contains("knative.dev")));
    if !expressions.contains(&ours) {
        expressions.push(ours);
    }
    entry["namespaceSelector"]["matchExpressions"] = expressions.into();
}

fn rules<'a>(kinds: impl Iterator<Item = &'a Kind>) -> Vec<Value> {
    let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
    for kind in kinds {
        let resource = (kind.group(), &kind.plural, is_job(kind.group(), &kind.name));
        versions.entry(resource).or_default().extend(kind.api_version.rsplit('/').next());
    }
    let rule = |((group, plural, is_job), versions): ((_, _, bool), _)| {
        let operations = if is_job { json!(["CREATE"]) } else { json!(["CREATE", "UPDATE"]) };
        json!({
            "apiGroups": [group], "apiVersions": versions, "resources": [plural],
            "operations": operations, "scope": "Namespaced",
        })
    };
    versions.into_iter().map(rule).collect()
}

/// A CEL expression that matches the workloads of `subjects`. No part of it can raise an error, which would reject the
/// request.
fn match_expression(subjects: &[ResolvedSubject], settings: &Settings) -> String {
    let mut by_namespace = BTreeMap::<_, BTreeSet<_>>::new();
    // Nothing in our own namespace may depend on the webhook, or a broken controller could not be repaired.
    for subject in subjects.iter().filter(|subject| subject.namespace != settings.own_namespace) {
        let jobs_first = (!is_job(subject.kind.group(), &subject.kind.name), cel_term(subject), &subject.namespace);
        by_namespace.entry(&subject.namespace).or_default().insert(jobs_first);
    }
    // Round-robin over namespaces, so that none can use up the size limit.
    let round_robin: BTreeSet<_> = by_namespace.into_values().flat_map(|terms| terms.into_iter().enumerate()).collect();
    let mut expression = "false".to_owned();
    let mut job_overflow_namespaces = BTreeSet::new();
    for (_, (can_bind_later, term, namespace)) in round_robin {
        if term.len() <= MAX_TERM_BYTES && expression.len() + term.len() < MAX_CONDITION_BYTES {
            expression += " || ";
            expression += &term;
        } else if !can_bind_later {
            job_overflow_namespaces.insert(namespace);
        }
    }
    if !job_overflow_namespaces.is_empty() {
        let mut namespaces = format!("request.namespace in {}", json!(job_overflow_namespaces));
        if namespaces.len() > MAX_CONDITION_BYTES {
            namespaces = format!("request.namespace != {}", quoted(&settings.own_namespace));
        }
        expression +=
            &format!(" || request.resource.group == 'batch' && request.resource.resource == 'jobs' && {namespaces}");
    }
    expression
}

fn cel_term(ResolvedSubject { kind, namespace, target }: &ResolvedSubject) -> String {
    let mut tests = vec![
        format!("request.namespace == {}", quoted(namespace)),
        format!("request.resource.group == {}", quoted(kind.group())),
        format!("request.resource.resource == {}", quoted(&kind.plural)),
    ];
    match target {
        Target::Name(name) => tests.push(format!("object.metadata.?name.orValue('') == {}", quoted(name))),
        Target::Labels(selector) => tests.extend(selector.clone().into_iter().map(label_test)),
    }
    tests.join(" && ")
}

fn label_test(expression: Expression) -> String {
    // No label can have the value "-", so it stands for an absent one.
    let label = |key: &str| format!("object.metadata.?labels[?{}].orValue('-')", quoted(key));
    match expression {
        Expression::Equal(key, value) => format!("{} == {}", label(&key), quoted(&value)),
        Expression::NotEqual(key, value) => format!("{} != {}", label(&key), quoted(&value)),
        Expression::In(key, values) => format!("{} in {}", label(&key), json!(values)),
        Expression::NotIn(key, values) => format!("!({} in {})", label(&key), json!(values)),
        Expression::Exists(key) => format!("{} != '-'", label(&key)),
        Expression::DoesNotExist(key) => format!("{} == '-'", label(&key)),
    }
}

/// `text` as a CEL string literal, which has the syntax of a JSON string.
fn quoted(text: &str) -> String {
    json!(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(kind: Kind, namespace: &str, name: &str) -> ResolvedSubject {
        ResolvedSubject { kind, namespace: namespace.to_owned(), target: Target::Name(name.to_owned()) }
    }

    fn configured(entry: Value, subjects: &[ResolvedSubject], mode: SelectionMode) -> Value {
        let mut entries = [entry];
        configure(
            &mut entries,
            subjects,
            &Settings { mode, own_namespace: "own".into(), own_user: "us".into(), served: vec![] },
        );
        entries[0].take()
    }

    #[test]
    fn there_is_one_rule_for_each_kind_in_use_and_none_for_updates_of_jobs() {
        let in_use = [subject(Kind::JOB, "a", "x"), subject(Kind::JOB, "b", "y"), subject(Kind::DEPLOYMENT, "a", "z")];
        let entry = configured(json!({"name": STRICT}), &in_use, SelectionMode::Exclusion);
        let rules: Vec<_> =
            entry["rules"].as_array().unwrap().iter().map(|r| json!([r["resources"], r["operations"]])).collect();
        assert_eq!(rules, [json!([["deployments"], ["CREATE", "UPDATE"]]), json!([["jobs"], ["CREATE"]])]);
        assert!(has_rule_for(std::slice::from_ref(&entry), &Kind::JOB));
        assert_eq!(configured(entry, &[], SelectionMode::Exclusion).get("rules"), None);
    }

    #[test]
    fn a_change_of_mode_keeps_the_admins_expressions() {
        let admins = json!({"key": "control-plane", "operator": "DoesNotExist"});
        let entry = json!({"name": LENIENT, "namespaceSelector": {"matchExpressions": [admins]}});
        let entry = configured(configured(entry, &[], SelectionMode::Exclusion), &[], "inclusion".into());
        let included = json!({"key": INCLUDE_LABEL, "operator": "In", "values": ["true"]});
        assert_eq!(entry["namespaceSelector"]["matchExpressions"], json!([admins, included]));
        assert_eq!(entry["objectSelector"]["matchExpressions"], json!([included]));
    }

    #[test]
    fn the_condition_is_bounded_fair_prefers_jobs_and_spares_our_namespace() {
        let mut all: Vec<_> = (0..1000).map(|n| subject(Kind::DEPLOYMENT, "a", &format!("d{n}"))).collect();
        all.extend([
            subject(Kind::JOB, "a", "last-job"),
            subject(Kind::DEPLOYMENT, "z", "neighbour"),
            subject(Kind::JOB, "own", "spared"),
        ]);
        let entry = configured(json!({"name": STRICT}), &all, SelectionMode::Exclusion);
        let expression = entry["matchConditions"][1]["expression"].as_str().unwrap();
        assert!(expression.len() <= MAX_CONDITION_BYTES + " || ".len());
        assert!(expression.contains("last-job") && expression.contains("neighbour") && !expression.contains("spared"));
        let strict =
            [0, 999, 1000, 1001, 1002].map(|index| is_in_strict_condition(std::slice::from_ref(&entry), &all[index]));
        assert_eq!(strict, [true, false, true, true, false]);
    }

    #[test]
    fn jobs_that_do_not_fit_are_covered_by_their_namespace() {
        for (namespaces, end) in [(1, r#"request.namespace in ["team-0"]"#), (5000, r#"request.namespace != "own""#)] {
            let job = |n: usize| subject(Kind::JOB, &format!("team-{}", n % namespaces), &format!("j{n}"));
            let entry =
                configured(json!({"name": STRICT}), &Vec::from_iter((0..5000).map(job)), SelectionMode::Exclusion);
            let expression = entry["matchConditions"][1]["expression"].as_str().unwrap();
            assert!(expression.ends_with(&format!("== 'jobs' && {end}")), "{namespaces}");
        }
    }
}
