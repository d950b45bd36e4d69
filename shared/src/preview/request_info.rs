//! What a request's path and query ask for.

use std::collections::HashMap;

use crate::{
    Key, Kind, Object,
    api::selector::{Expression, Selector, SelectorExt},
};

/// A kind of object, in any version.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Resource {
    pub(crate) group: String,
    pub(crate) plural: String,
}

impl Resource {
    pub(crate) fn of(kind: &Kind) -> Self {
        Self { group: kind.group().to_owned(), plural: kind.plural.to_string() }
    }

    pub(crate) fn is_secret(&self) -> bool {
        *self == Self::of(&Kind::SECRET)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RequestInfo {
    pub(crate) api_version: String,
    /// Its plural is empty for discovery.
    pub(crate) resource: Resource,
    /// An empty part stands for all.
    pub(crate) key: Key,
    pub(crate) is_collection: bool,
    pub(crate) subresource: String,
    pub(crate) query: HashMap<String, String>,
    labels: Selector,
}

impl RequestInfo {
    pub(crate) fn parse(uri: &http::Uri) -> Option<Self> {
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let (api_version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let query: HashMap<_, _> =
            url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let selected = query.get("fieldSelector").and_then(|fields| fields.strip_prefix("metadata.name="));
        Some(Self {
            resource: Resource { group: crate::api::names::group(&api_version).to_owned(), plural: part(0) },
            api_version,
            key: Key::new(namespace, selected.map_or_else(|| part(1), str::to_owned)),
            is_collection: rest.len() == 1,
            subresource: part(2),
            labels: query.get("labelSelector").map(|text| selector(text)).unwrap_or_default(),
            query,
        })
    }

    pub(crate) fn covers(&self, object: &Object) -> bool {
        let fits = |wanted: &str, found: &str| wanted.is_empty() || wanted == found;
        fits(&self.key.namespace, &object.key.namespace)
            && fits(&self.key.name, &object.key.name)
            && self.labels.matches(&object.labels)
    }
}

/// Reads back what [`Selector`] displays.
fn selector(text: &str) -> Selector {
    let mut in_set = false;
    let terms = text.split(|character| {
        in_set = character == '(' || (in_set && character != ')');
        character == ',' && !in_set
    });
    let expression = |term: &str| {
        let set = |values: &str| values.trim_end_matches(')').split(',').map(str::to_owned).collect();
        if let Some((key, values)) = term.split_once(" notin (") {
            Expression::NotIn(key.to_owned(), set(values))
        } else if let Some((key, values)) = term.split_once(" in (") {
            Expression::In(key.to_owned(), set(values))
        } else if let Some((key, value)) = term.split_once("!=") {
            Expression::NotEqual(key.to_owned(), value.to_owned())
        } else if let Some((key, value)) = term.split_once('=') {
            Expression::Equal(key.to_owned(), value.to_owned())
        } else if let Some(key) = term.strip_prefix('!') {
            Expression::DoesNotExist(key.to_owned())
        } else {
            Expression::Exists(term.to_owned())
        }
    };
    terms.filter(|term| !term.is_empty()).map(expression).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_selector_is_read_back_as_it_was_written() {
        let (key, set) = (|| "a.b/in".to_owned(), || ["", "x", "y"].map(str::to_owned).into());
        let all = [
            Expression::In(key(), set()),
            Expression::Equal(key(), String::new()),
            Expression::NotIn(key(), set()),
            Expression::NotEqual(key(), "x".into()),
            Expression::Exists(key()),
            Expression::DoesNotExist(key()),
        ];
        for count in 0..=all.len() {
            let written = Selector::from_iter(all[..count].iter().cloned());
            assert_eq!(selector(&written.to_string()), written);
        }
    }

    #[test]
    fn a_path_names_its_object() {
        for (uri, expected) in [
            ("/apis/apps/v1", "apps||||"),
            ("/api/v1/namespaces/a", "|namespaces||a|"),
            ("/api/v1/namespaces/a/secrets?&fieldSelector=metadata.name%3Db", "|secrets|a|b|"),
            ("/apis/apps/v1/namespaces/a/deployments/b/status?", "apps|deployments|a|b|status"),
        ] {
            let RequestInfo { resource, key, subresource, .. } = RequestInfo::parse(&uri.parse().unwrap()).unwrap();
            assert_eq!([resource.group, resource.plural, key.namespace, key.name, subresource].join("|"), expected);
        }
    }
}
