//! What each namespace may use on a broker: topics or subjects.

use std::{marker::PhantomData, str::FromStr};

use crate::api::names;

const NAMESPACE: &str = "{namespace}";

/// How a broker's names are matched.
pub trait Pattern {
    /// Says what is wrong with a pattern.
    fn validate(pattern: &str) -> Result<(), String>;
    /// Whether `pattern` matches everything that `name` stands for.
    fn covers(pattern: &str, name: &str) -> bool;
}

/// A list of `namespace=pattern`. The namespace `*` is any, and `{namespace}` in a pattern is the object's.
#[derive(Clone, Debug)]
pub struct Rules<P>(Vec<(String, String)>, PhantomData<P>);

impl<P> Default for Rules<P> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<P: Pattern> FromStr for Rules<P> {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let parse = |entry: &str| {
            let parts = entry.split_once('=').map(|(namespace, pattern)| (namespace.trim(), pattern.trim()));
            let (namespace, pattern) = parts
                .filter(|(namespace, pattern)| {
                    (*namespace == "*" || names::is_dns_label(namespace)) && !pattern.is_empty()
                })
                .ok_or_else(|| format!("{entry:?} is not of the form namespace=name"))?;
            P::validate(&pattern.replace(NAMESPACE, "n")).map_err(|problem| format!("{entry:?}: {problem}"))?;
            Ok((namespace.to_owned(), pattern.to_owned()))
        };
        Ok(Self(super::entries(list).map(parse).collect::<Result<_, String>>()?, PhantomData))
    }
}

impl<P: Pattern> Rules<P> {
    /// Whether there is no rule for any namespace.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether some rule gives `name` to `namespace`.
    pub fn covers(&self, namespace: &str, name: &str) -> bool {
        self.patterns(namespace).iter().any(|pattern| P::covers(pattern, name))
    }

    /// The patterns that limit an object of `namespace` which has no login of its own, or `None` for no limit.
    ///
    /// With no rules at all, there is no limit on a broker that anybody can use, but no object may use the admin's
    /// login.
    pub fn limit(&self, namespace: &str, uses_admins_login: bool) -> Option<Vec<String>> {
        (uses_admins_login || !self.is_empty()).then(|| self.patterns(namespace))
    }

    /// Fails, with a message, for a `name` outside the [`Self::limit`]. `value` is the chart's value that holds the
    /// rules.
    pub fn check(&self, namespace: &str, name: &str, uses_admins_login: bool, value: &str) -> Result<(), String> {
        self.limit(namespace, uses_admins_login).map_or(Ok(()), |allowed| check_name::<P>(&allowed, name, value))
    }

    fn patterns(&self, namespace: &str) -> Vec<String> {
        let rules = self.0.iter().filter(|(of, _)| of == "*" || of == namespace);
        rules.map(|(_, pattern)| pattern.replace(NAMESPACE, namespace)).collect()
    }
}

/// As [`Rules::check`], with the patterns of a [`Rules::limit`].
pub fn check_name<P: Pattern>(allowed: &[String], name: &str, value: &str) -> Result<(), String> {
    if allowed.iter().any(|pattern| P::covers(pattern, name)) {
        return Ok(());
    }
    let rest = if allowed.is_empty() { String::new() } else { format!(", only {}", allowed.join(", ")) };
    Err(format!("this namespace may not use {name}{rest}: have the admin add it to the chart's value {value}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Exact;

    impl Pattern for Exact {
        fn validate(pattern: &str) -> Result<(), String> {
            if pattern.contains('{') { Err("has a brace".into()) } else { Ok(()) }
        }

        fn covers(pattern: &str, name: &str) -> bool {
            pattern == name
        }
    }

    #[test]
    fn a_namespace_uses_what_a_rule_gives_it_and_the_admins_login_needs_one() {
        for (list, name, uses_admins_login, allowed) in [
            ("x=b, default=a", "a", false, true),
            ("x=b, default=a", "b", false, false),
            (" * = of-{namespace} ,", "of-default", true, true),
            ("*=of-{namespace}", "of-x", true, false),
            ("x=a", "a", false, false),
            ("", "a", false, true),
            ("", "a", true, false),
        ] {
            let checked = list.parse::<Rules<Exact>>().unwrap().check("default", name, uses_admins_login, "a.b");
            assert_eq!(checked.is_ok(), allowed, "{list}: {name}");
            assert!(checked.err().is_none_or(|message| message.ends_with("the chart's value a.b")));
        }
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for list in ["orders", "=a", "shop=", "Shop=a", "team-*=a", "shop={ns}"] {
            assert!(list.parse::<Rules<Exact>>().is_err(), "{list}");
        }
    }
}
