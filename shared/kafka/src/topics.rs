//! Names of topics, and those that the admin lets each namespace use.

use std::ops::Range;

use shared::{
    api::gap::{Cause, Gap},
    tenancy::Pattern,
};

/// The longest name that Kafka accepts for a topic.
pub const MAX_TOPIC_NAME: usize = 249;

/// Whether Kafka accepts `name` for a topic. That also excludes `^`, which librdkafka would take for a pattern.
pub fn is_topic_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.len() <= MAX_TOPIC_NAME && name.bytes().all(is_legal)
}

/// A gap in one partition.
pub fn gap(cause: Cause, topic: &str, partition: i32, offsets: Range<i64>) -> Gap {
    let [start, end] = [offsets.start, offsets.end].map(|offset| offset.try_into().unwrap_or(0));
    Gap::new(cause, &format!("partition {partition} of topic {topic}"), start..end)
}

fn is_legal(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-".contains(&byte)
}

/// The name of a topic, in which a final `*` stands for any rest.
#[derive(Clone, Debug)]
pub struct TopicPattern;

impl Pattern for TopicPattern {
    fn validate(pattern: &str) -> Result<(), String> {
        match pattern.strip_suffix('*').unwrap_or(pattern).bytes().all(is_legal) {
            true => Ok(()),
            false => Err("a topic has letters, digits, . _ - and {namespace}, and may end with *".into()),
        }
    }

    fn covers(pattern: &str, topic: &str) -> bool {
        pattern.strip_suffix('*').map_or(pattern == topic, |start| topic.starts_with(start))
    }
}

#[cfg(test)]
mod tests {
    use shared::tenancy::Rules;

    use super::*;

    #[test]
    fn a_namespace_uses_only_what_a_rule_gives_it() {
        let rules: Rules<TopicPattern> = "shop=orders,ops=*,*=teams.{namespace}.*".parse().unwrap();
        for (namespace, topic, expected) in [
            ("shop", "orders", true),
            ("shop", "teams.shop.a", true),
            ("shop", "orders2", false),
            ("blog", "orders", false),
            ("blog", "teams.shop.a", false),
            ("shop", "teams.shop-2.a", false),
            ("ops", "orders", true),
        ] {
            assert_eq!(rules.covers(namespace, topic), expected, "{namespace}: {topic}");
        }
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for rule in ["shop=*.a", "shop={ns}", "shop=a b"] {
            assert!(rule.parse::<Rules<TopicPattern>>().is_err(), "{rule}");
        }
    }
}
