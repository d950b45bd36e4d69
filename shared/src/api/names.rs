//! What Kubernetes accepts as a name.

/// The longest DNS label, and the longest label value.
pub const MAX_LABEL: usize = 63;

fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_lower_case_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

/// Valid for a namespace, a Service or a container.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_lower_case_word(text)
}

/// Valid for most other objects.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_lower_case_word)
}

/// `v1`, or `group/v1`.
pub fn is_api_version(text: &str) -> bool {
    match text.split_once('/') {
        Some((group, version)) => is_dns_subdomain(group) && is_dns_label(version),
        None => is_dns_label(text),
    }
}

/// The group of an `apiVersion`, empty for the core group.
pub fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

pub(crate) fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= MAX_LABEL && is_word(text, u8::is_ascii_alphanumeric, b"-_."))
}

pub(crate) fn is_label_key(text: &str) -> bool {
    let (prefix_valid, name) = match text.split_once('/') {
        Some((prefix, name)) => (is_dns_subdomain(prefix), name),
        None => (true, text),
    };
    prefix_valid && !name.is_empty() && is_label_value(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_rules_of_kubernetes() {
        let long = "a".repeat(64);
        // Text, then: DNS label, subdomain, apiVersion, label key, label value.
        for (text, expected) in [
            ("a-1", [true, true, true, true, true]),
            ("", [false, false, false, false, true]),
            ("a.b", [false, true, false, true, true]),
            ("A_b", [false, false, false, true, true]),
            ("apps/v1", [false, false, true, true, false]),
            ("a/b/c", [false; 5]),
            ("-a", [false; 5]),
            ("a,b=c", [false; 5]),
            ("é", [false; 5]),
            (&long, [false, true, false, false, false]),
        ] {
            let checks = [is_dns_label, is_dns_subdomain, is_api_version, is_label_key, is_label_value];
            assert_eq!(checks.map(|check| check(text)), expected, "{text:?}");
        }
    }
}
