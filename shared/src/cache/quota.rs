//! Bounds the memory that one namespace takes in a cache. An object beyond the bound is held without its content.

use std::{
    collections::{BinaryHeap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::Object;

/// The per-namespace byte limit of one cache, and each namespace's usage.
pub(super) struct Quota {
    limit: usize,
    used: Mutex<HashMap<String, usize>>,
}

/// An object's part of a [`Quota`], which it gives back when it is dropped.
struct Charge {
    quota: Arc<Quota>,
    namespace: String,
    bytes: usize,
}

impl Quota {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: Mutex::default() })
    }

    /// Charges `object` to its namespace, or omits its content if it does not fit. `replaced` is its cached version.
    pub(super) fn admit(self: &Arc<Self>, object: &mut Object, replaced: Option<&Object>) {
        // Objects without a namespace are the admin's.
        if object.key.namespace.is_empty() || object.is_omitted() {
            return;
        }
        let (bytes, freed) = (object.bytes(), replaced.filter(|old| old.is_charged()).map(Object::bytes));
        let mut all = self.used.lock();
        let used = all.get(&object.key.namespace).copied().unwrap_or(0);
        // An update may exceed the limit by a quarter, so that a new status does not evict an object from a full
        // namespace.
        let limit = if freed.is_some() { self.limit.saturating_add(self.limit / 4) } else { self.limit };
        let fits = used.saturating_sub(freed.unwrap_or(0)) + bytes <= limit;
        if fits {
            all.insert(object.key.namespace.clone(), used + bytes);
        }
        drop(all);
        match fits {
            true => object.set_charge(Charge { quota: self.clone(), namespace: object.key.namespace.clone(), bytes }),
            false => object.omit(),
        }
    }

    /// Whether the omitted `object` would be admitted now.
    pub(super) fn has_room_for(&self, object: &Object) -> bool {
        self.used.lock().get(&object.key.namespace).copied().unwrap_or(0) + object.bytes() <= self.limit
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut all = self.quota.used.lock();
        let left = all.get(&self.namespace).map_or(0, |used| used - self.bytes);
        match all.get_mut(&self.namespace).filter(|_| left > 0) {
            Some(used) => *used = left,
            None => _ = all.remove(&self.namespace),
        }
    }
}

/// Collects the objects of a list within the quota. In a namespace that exceeds it, the oldest keep their content.
pub(super) struct BoundedList {
    limit: usize,
    objects: Vec<Object>,
    usage: HashMap<String, NamespaceUsage>,
}

#[derive(Default)]
struct NamespaceUsage {
    bytes: usize,
    /// A max-heap of the creation time and list index of each object that has its content.
    newest: BinaryHeap<(Option<Timestamp>, usize)>,
}

impl BoundedList {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, objects: Vec::new(), usage: HashMap::new() }
    }

    pub(super) fn push(&mut self, object: Object) {
        if object.key.namespace.is_empty() {
            return self.objects.push(object);
        }
        let usage = self.usage.entry(object.key.namespace.clone()).or_default();
        usage.bytes += object.bytes();
        usage.newest.push((object.created, self.objects.len()));
        self.objects.push(object);
        while usage.bytes > self.limit
            && let Some((_, index)) = usage.newest.pop()
        {
            usage.bytes -= self.objects[index].bytes();
            self.objects[index].omit();
        }
    }

    pub(super) fn finish(self) -> Vec<Object> {
        self.objects
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const KIB: usize = 1024;

    fn object(namespace: &str, year: u32, kib: usize) -> Object {
        let metadata = json!({"namespace": namespace, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
        serde_json::from_str(&json!({"metadata": metadata, "spec": "x".repeat(kib * KIB)}).to_string()).unwrap()
    }

    #[test]
    fn a_full_namespace_takes_nothing_new_until_something_goes() {
        let quota = Quota::new(100 * KIB);
        let admitted = |mut object: Object, replaced: Option<&Object>| {
            quota.admit(&mut object, replaced);
            object
        };
        let (first, second) = (admitted(object("a", 2001, 90), None), admitted(object("a", 2002, 20), None));
        assert_eq!(second.parse::<String>("spec").unwrap_err().reason, "NamespaceTooLarge");
        assert!(!first.is_omitted() && !quota.has_room_for(&second));
        for (namespace, kib, replaced, is_omitted) in [
            ("b", 90, None, false),
            ("", 900, None, false),
            ("a", 110, Some(&first), false),
            ("a", 130, Some(&first), true),
        ] {
            assert_eq!(admitted(object(namespace, 2003, kib), replaced).is_omitted(), is_omitted, "{namespace} {kib}");
        }
        drop(first);
        assert!(quota.has_room_for(&second) && quota.used.lock().is_empty());
    }

    #[test]
    fn a_list_keeps_the_oldest_of_each_namespace() {
        let mut listed = BoundedList::new(100 * KIB);
        for (namespace, year) in [("a", 2003), ("a", 2004), ("b", 2009), ("a", 2001)] {
            listed.push(object(namespace, year, 40));
        }
        assert_eq!(Vec::from_iter(listed.finish().iter().map(Object::is_omitted)), [false, true, false, false]);
    }
}
