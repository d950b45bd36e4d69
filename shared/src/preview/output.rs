//! Groups a preview's results by owner, and prints diagnostics.

use std::collections::{BTreeMap, HashMap};

use super::storage::{Entry, Id, Storage};
use crate::{Object, children::owner};

/// An object of the storage, at the end of a preview.
pub(super) struct Item<'a> {
    pub(super) id: &'a Id,
    pub(super) entry: &'a Entry,
    /// Its last version.
    pub(super) object: &'a Object,
    /// Such as `Deployment shop/beat`.
    pub(super) title: String,
}

/// Groups the objects by ownership. Each tree begins with an object that has no stored controller, and its descendants
/// follow, nearest first.
pub(super) fn ownership_trees(storage: &Storage) -> Vec<Vec<Item<'_>>> {
    let items = storage.entries.iter().filter_map(|(id, entry)| {
        let object = &entry.current.as_ref().or(entry.original.as_ref())?.object;
        let kind = storage.kinds.get(&id.resource).unwrap_or(&id.resource.plural);
        Some(Item { id, entry, object, title: format!("{kind} {}", id.key) })
    });
    let items = Vec::from_iter(items);
    let by_uid: HashMap<_, _> = items.iter().map(|item| (item.object.uid.as_str(), item)).collect();
    let place = |item| {
        let parent = |it: &&Item<'_>| by_uid.get(owner::controller(it.object)?.uid.as_str()).copied();
        // Owners can form a circle.
        let (depth, root) = std::iter::successors(Some(item), parent).take(16).enumerate().last().unwrap_or((0, item));
        ((root.id.key.clone(), root.title.clone()), depth)
    };
    let places = Vec::from_iter(items.iter().map(place));
    let mut placed = Vec::from_iter(places.into_iter().zip(items));
    placed.sort_by_key(|((_, depth), _)| *depth);
    let mut ownership_trees = BTreeMap::<_, Vec<_>>::new();
    placed.into_iter().for_each(|((root, _), item)| ownership_trees.entry(root).or_default().push(item));
    ownership_trees.into_values().collect()
}

/// Escapes control characters, so that users' text cannot move the cursor or pass for a line of ours.
pub(super) fn one_line(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.to_string() }).collect()
}

/// The severity of a diagnostic. Only an error fails a `render`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    Error,
    Warning,
    Note,
}

/// Writes a diagnostic to standard error.
pub(super) fn print_diagnostic(level: Severity, text: &str) {
    let level = match level {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "note",
    };
    eprintln!("{level}: {}", one_line(text));
}
