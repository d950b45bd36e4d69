//! NATS subjects: tokens joined by dots, where `*` stands for one token and a final `>` for one or more.

/// The longest subject. A server closes a connection that sends a line over 4,096 bytes, and a SUB line has the subject
/// twice.
pub(crate) const MAX_LENGTH: usize = 1024;

/// Validates a subject. The error is a phrase to put after the field's name, such as "is empty".
pub(crate) fn validate(subject: &str) -> Result<(), &'static str> {
    if subject.is_empty() {
        Err("is empty")
    } else if subject.len() > MAX_LENGTH {
        Err("is longer than 1024 bytes")
    } else if subject.chars().any(|c| c.is_whitespace() || c.is_control()) {
        Err("holds whitespace or a control character")
    } else if subject.split('.').any(str::is_empty) {
        Err("has an empty token: a dot at an end, or two in a row")
    } else if subject.rsplit('.').skip(1).any(|token| token == ">") {
        Err("has a > that is not its last token")
    } else {
        Ok(())
    }
}

/// Whether `outer` matches every subject that `inner` matches.
pub(crate) fn covers(outer: &str, inner: &str) -> bool {
    let (mut outer, mut inner) = (outer.split('.'), inner.split('.'));
    loop {
        match (outer.next(), inner.next()) {
            (None, None) | (Some(">"), Some(_)) => return true,
            (Some(a), Some(b)) if a == b || (a == "*" && b != ">") => {}
            _ => return false,
        }
    }
}

/// Whether some subject matches both.
pub(crate) fn overlaps(a: &str, b: &str) -> bool {
    let (mut a, mut b) = (a.split('.'), b.split('.'));
    loop {
        match (a.next(), b.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(a), Some(b)) if a == b || a == "*" || b == "*" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn subjects_are_validated() {
        for subject in ["a", ">", "orders.*.new", "a.>", "a>b.c*", "bestellungen.größe", "$SYS.x"] {
            assert_eq!(validate(subject), Ok(()), "{subject}");
        }
        for subject in ["", "a b", "a\r\nPUB x 0", "a\u{a0}b", "a..b", ".a", "a.", "a.>.b", &"a".repeat(1025)] {
            assert!(validate(subject).is_err(), "{subject}");
        }
    }

    /// Every subject of up to four tokens that `pattern` matches, spelled out.
    fn expand(pattern: &str) -> Vec<String> {
        let Some(wildcard) = pattern.find(['*', '>']) else { return vec![pattern.into()] };
        let (head, tail) = (&pattern[..wildcard], &pattern[wildcard + 1..]);
        let longer = pattern[wildcard..].starts_with('>') && pattern.split('.').count() < 4;
        let tails = if longer { vec!["", ".>"] } else { vec![tail] };
        let patterns = tails.into_iter().flat_map(|tail| ["a", "b", "c"].map(|token| format!("{head}{token}{tail}")));
        patterns.flat_map(|pattern| expand(&pattern)).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn patterns_compare_as_the_sets_they_match(a in r"([ab*]\.){0,2}[ab*>]", b in r"([ab*]\.){0,2}[ab*>]") {
            let (in_a, in_b) = (expand(&a), expand(&b));
            prop_assert_eq!(covers(&a, &b), in_b.iter().all(|subject| in_a.contains(subject)));
            prop_assert_eq!(overlaps(&a, &b), in_b.iter().any(|subject| in_a.contains(subject)));
        }
    }
}
