//! Limits the subscriptions of each namespace, so that one cannot take the controller's memory.
//!
//! The triggers of a namespace are admitted oldest first, each if all of its targets fit. That depends only on the
//! objects, so every replica comes to the same result.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use shared::{Failure, Key};

pub(super) struct Quota {
    limit: usize,
    namespaces: HashMap<String, Claims>,
}

#[derive(Default)]
struct Claims {
    /// By the trigger's creation time and name.
    by_age: BTreeMap<(Option<Timestamp>, String), Claim>,
    created: HashMap<String, Option<Timestamp>>,
    /// Refused claims count too.
    total: usize,
}

struct Claim {
    size: usize,
    admitted: bool,
}

/// Another trigger that a change has admitted or evicted.
#[derive(Debug, PartialEq)]
pub(super) struct Affected {
    pub trigger: Key,
    pub admitted: bool,
}

impl Quota {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, namespaces: HashMap::new() }
    }

    /// Notes that a trigger needs `size` subscriptions.
    pub(super) fn claim(&mut self, trigger: &Key, created: Option<Timestamp>, size: usize) -> Vec<Affected> {
        if self.claim_of(trigger).map_or(size == 0, |(since, claim)| (since, claim.size) == (created, size)) {
            return Vec::new();
        }
        let claims = self.namespaces.entry(trigger.namespace.clone()).or_default();
        let was_within_limit = claims.total <= self.limit;
        claims.set(&trigger.name, created, size);
        let mut affected = Vec::new();
        if !was_within_limit || claims.total > self.limit {
            let mut remaining = self.limit;
            for ((_, name), claim) in &mut claims.by_age {
                let admitted = claim.size <= remaining;
                remaining -= if admitted { claim.size } else { 0 };
                if std::mem::replace(&mut claim.admitted, admitted) != admitted && *name != trigger.name {
                    affected.push(Affected { trigger: Key::new(&trigger.namespace, name), admitted });
                }
            }
        }
        if claims.total == 0 {
            self.namespaces.remove(&trigger.namespace);
        }
        affected
    }

    /// Whether any trigger of the namespace has a claim.
    pub(super) fn has_claims(&self, namespace: &str) -> bool {
        self.namespaces.contains_key(namespace)
    }

    /// Fails if the trigger's claim does not fit.
    pub(super) fn check(&self, trigger: &Key) -> Result<(), Failure> {
        let Some((_, Claim { size, admitted: false })) = self.claim_of(trigger) else { return Ok(()) };
        let message = format!(
            "with its {size} target(s), the namespace would have more than {} subscriptions: select fewer Functions, \
             delete other triggers, or have the admin raise the chart's value subscriptionsPerNamespace",
            self.limit
        );
        Err(Failure::stalled("NamespaceTooLarge", message))
    }

    fn claim_of(&self, trigger: &Key) -> Option<(Option<Timestamp>, &Claim)> {
        let claims = self.namespaces.get(&trigger.namespace)?;
        let created = *claims.created.get(&trigger.name)?;
        Some((created, claims.by_age.get(&(created, trigger.name.clone()))?))
    }
}

impl Claims {
    fn set(&mut self, name: &str, created: Option<Timestamp>, size: usize) {
        let earlier = self.created.remove(name).and_then(|created| self.by_age.remove(&(created, name.to_owned())));
        self.total = self.total + size - earlier.map_or(0, |claim| claim.size);
        if size > 0 {
            self.created.insert(name.to_owned(), created);
            self.by_age.insert((created, name.to_owned()), Claim { size, admitted: true });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A trigger's name is its age: `1` is the oldest.
    fn claim(quota: &mut Quota, name: i64, size: usize) -> Vec<(String, bool)> {
        let affected = quota.claim(&Key::new("shop", name.to_string()), Timestamp::from_second(name).ok(), size);
        affected.into_iter().map(|it| (it.trigger.name.clone(), it.admitted)).collect()
    }

    fn refused(quota: &Quota) -> Vec<i64> {
        (1..=3).filter(|name| quota.check(&Key::new("shop", name.to_string())).is_err()).collect()
    }

    #[test]
    fn the_oldest_that_fit_are_admitted_in_whatever_order_they_claim() {
        for (sizes, expected) in
            [([4, 4, 2], &[][..]), ([4, 4, 3], &[3]), ([6, 6, 4], &[2]), ([11, 5, 5], &[1]), ([10, 1, 0], &[2])]
        {
            for order in [[1, 2, 3], [3, 2, 1], [2, 3, 1]] {
                let mut quota = Quota::new(10);
                quota.claim(&Key::new("blog", "1"), None, 10);
                order.into_iter().for_each(|name| _ = claim(&mut quota, name, sizes[name as usize - 1]));
                assert_eq!(refused(&quota), expected, "{sizes:?} in the order {order:?}");
            }
        }
    }

    #[test]
    fn a_change_names_the_others_that_it_affects() {
        let mut quota = Quota::new(10);
        assert_eq!([claim(&mut quota, 1, 5), claim(&mut quota, 2, 5)], [[], []]);
        assert_eq!(claim(&mut quota, 1, 6), [("2".into(), false)]);
        assert_eq!(claim(&mut quota, 1, 0), [("2".into(), true)]);
        assert!(claim(&mut quota, 2, 0).is_empty() && quota.namespaces.is_empty());
    }
}
