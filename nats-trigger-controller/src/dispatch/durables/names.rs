//! The names of a trigger's durables, and the metadata that identifies their owner.

use md5::{Digest, Md5};
use serde_json::Value;

use crate::dispatch::{TargetId, TriggerId};

pub(super) const OWNER: &str = "weir.dev/trigger";

/// The name of a target's durable. It omits the UID, so that a recreated trigger finds its durables.
pub(in crate::dispatch) fn name(trigger: &TriggerId, target: &TargetId) -> String {
    prefix(trigger) + &part(target.token())
}

/// The one durable of all targets. A work queue gives each message to one consumer only.
pub(in crate::dispatch) fn shared_name(trigger: &TriggerId) -> String {
    prefix(trigger) + "ALL"
}

pub(crate) fn prefix(trigger: &TriggerId) -> String {
    format!("weir_{}_{}_", trigger.namespace, part(&trigger.name))
}

/// Escapes and shortens a Kubernetes name, which has neither `_` nor `~`. A consumer's name has no dots and at most 255
/// bytes.
fn part(name: &str) -> String {
    let plain = name.replace('.', "~");
    match plain.get(..56).filter(|_| plain.len() > 90) {
        Some(head) => format!("{head}~~{:x}", Md5::digest(name)),
        None => plain,
    }
}

/// The namespace of the trigger that made this consumer, if one did.
pub(in crate::dispatch) fn owning_namespace(config: &Value) -> Option<&str> {
    Some(config["metadata"][OWNER].as_str()?.split_once('/')?.0)
}

pub(in crate::dispatch) fn is_owned_by(config: &Value, trigger: &TriggerId) -> bool {
    config["metadata"][OWNER] == trigger.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(namespace: &str, trigger: &str, function: &str) -> String {
        name(&TriggerId { namespace: namespace.into(), name: trigger.into() }, &TargetId::Function(function.into()))
    }

    #[test]
    fn names_are_legal_and_distinct() {
        assert_eq!(named("shop", "new.orders", "bill"), "weir_shop_new~orders_bill");
        let shortened = format!("weir_n_t_{}~~789851dfa4c03563e9cef5f7bc050a7e", "a".repeat(56));
        assert_eq!(named("n", "t", &"a".repeat(91)), shortened);
        let [namespace, exact, long] = [63, 90, 252].map(|length| "a".repeat(length));
        assert!(named(&namespace, &exact, &exact).len() <= 255);
        assert!(named(&namespace, &long, &long).len() <= 255);
        assert_ne!(named("a", &format!("{long}x"), "f"), named("a", &format!("{long}y"), "f"));
    }
}
