//! The subjects that the admin lets each namespace use, unless NATS itself tells a trigger from the controller.

use std::str::FromStr;

use shared::Failure;

use crate::api::subject;

/// `namespace=subject`. The namespace `*` is any, and `{namespace}` in the subject is the trigger's.
#[derive(Clone, Debug)]
pub(crate) struct SubjectRule {
    namespace: String,
    subject: String,
}

impl FromStr for SubjectRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, subject) = text
            .split_once('=')
            .filter(|(namespace, _)| !namespace.is_empty())
            .ok_or("expected namespace=subject, such as shop=orders.>")?;
        subject::validate(subject).map_err(|fault| format!("the subject {fault}"))?;
        Ok(Self { namespace: namespace.into(), subject: subject.into() })
    }
}

/// What one trigger may read and answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AllowedSubjects {
    All,
    Only(Vec<String>),
}

impl AllowedSubjects {
    /// Without rules everything is allowed; with any, only what a rule allows.
    pub(crate) fn of(namespace: &str, rules: &[SubjectRule]) -> Self {
        if rules.is_empty() {
            return Self::All;
        }
        let rules = rules.iter().filter(|rule| rule.namespace == "*" || rule.namespace == namespace);
        Self::Only(rules.map(|rule| rule.subject.replace("{namespace}", namespace)).collect())
    }

    pub(crate) fn check(&self, wanted: &str) -> Result<(), Failure> {
        match self {
            Self::Only(allowed) if !allowed.iter().any(|pattern| subject::covers(pattern, wanted)) => {
                let message = format!(
                    "this namespace may not read {wanted:?}, only {allowed:?}; ask the admin or, if the controller \
                     logs in to NATS, bring credentials of your own in spec.connection.secretRef"
                );
                Err(Failure::stalled("SubjectNotAllowed", message))
            }
            _ => Ok(()),
        }
    }

    /// The publisher chooses the reply subject and the sink the text. Unchecked, the two could publish anything
    /// under our identity, such as a request to delete a stream.
    pub(crate) fn may_reply_to(&self, reply: &str) -> bool {
        // `_R_` is how a server presents the inbox of another account.
        let inbox = reply.starts_with("_INBOX") || reply.starts_with("_R_.");
        subject::validate(reply).is_ok() && !reply.starts_with('$') && (inbox || self.check(reply).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(namespace: &str) -> AllowedSubjects {
        AllowedSubjects::of(namespace, &["shop=orders.*", "*=teams.{namespace}.>"].map(|rule| rule.parse().unwrap()))
    }

    #[test]
    fn a_namespace_reads_only_what_a_rule_gives_it() {
        for (namespace, subject, expected) in [
            ("shop", "orders.new", true),
            ("shop", "orders.*", true),
            ("shop", "orders.>", false),
            ("shop", "teams.shop.a.b", true),
            ("blog", "orders.new", false),
            ("blog", "teams.shop.a", false),
            ("blog", "teams.*.a", false),
            ("blog", ">", false),
        ] {
            assert_eq!(allowed(namespace).check(subject).is_ok(), expected, "{namespace}: {subject}");
        }
        assert!(AllowedSubjects::of("any", &[]).check(">").is_ok());
    }

    #[test]
    fn replies_go_to_inboxes_and_allowed_subjects() {
        for (reply, limited, unlimited) in [
            ("_INBOX.abc.1", true, true),
            ("teams.blog.answers", true, true),
            ("orders.new", false, true),
            ("$JS.API.STREAM.DELETE.ORDERS", false, false),
            (&format!("_INBOX.{}", "a".repeat(4000)), false, false),
        ] {
            assert_eq!(allowed("blog").may_reply_to(reply), limited, "{reply}");
            assert_eq!(AllowedSubjects::All.may_reply_to(reply), unlimited, "{reply}");
        }
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for rule in ["orders.>", "=a", "shop=", "shop=a..b"] {
            assert!(rule.parse::<SubjectRule>().is_err(), "{rule}");
        }
    }
}
