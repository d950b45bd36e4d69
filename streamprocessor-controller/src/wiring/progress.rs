//! The metadata that is committed with the offset of a task's repartition partition. It can be read with the group's
//! offsets, so also while no engine runs.

use serde::{Deserialize, Serialize};

const PREFIX: &str = "weir:2:";

/// A task as of its last commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The number of tasks for which this one has the right keys, or 0 if it has yet to find out.
    pub tasks: i32,
    /// A lower bound on the end offset of its changelog, so that a restore can detect one that has lost records.
    pub end: i64,
    /// A digest of the layout for which the task is prepared. Stored format 1 has none.
    pub prepared: Option<u64>,
    /// The id of the last replay, or the empty string.
    pub replayed: String,
    #[serde(flatten)]
    pub unfinished: Unfinished,
    #[serde(flatten)]
    pub expiry: Expiry,
}

/// The settings from which [`Unfinished::due`] was computed, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Expiry {
    /// How long an event waits for its partners.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u64>,
    /// How long a state lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_ttl: Option<u64>,
}

/// What a task has read and not finished. Times are in Unix milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Unfinished {
    /// All its events that wait, for a partner or for the function.
    pub waiting: u64,
    /// Those of them that wait for the function, and whose key is neither failing nor slow.
    pub runnable: u64,
    /// Those of them that wait for the function, and whose key is failing or slow.
    pub stalled: u64,
    /// When the oldest of them all was read.
    pub oldest: Option<u64>,
    /// When an engine next has to run, for a timer, a join's timeout or expiring state. It may have passed.
    pub due: Option<u64>,
}

impl Progress {
    pub fn parse(text: &str) -> Option<Self> {
        let Some(first_format) = text.strip_prefix("weir:1:") else {
            return serde_json::from_str(text.strip_prefix(PREFIX)?).ok();
        };
        let (tasks, end) = first_format.split_once(':')?;
        Some(Self { tasks: tasks.parse().ok()?, end: end.parse().ok()?, ..Self::default() })
    }

    pub fn text(&self) -> String {
        PREFIX.to_owned() + &serde_json::to_string(self).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_stored_forms_are_read() {
        assert_eq!(Progress::parse("weir:1:3:7"), Some(Progress { tasks: 3, end: 7, ..Progress::default() }));
        let stored = r#"weir:2:{"tasks":3,"end":7,"prepared":9,"replayed":"a","waiting":4,"runnable":1,"stalled":2,"oldest":5,"due":null}"#;
        assert_eq!(Progress::parse(stored).unwrap().text(), stored);
        let expiring = stored.replace('}', r#","timeout":6,"stateTtl":8}"#);
        assert_eq!(Progress::parse(&expiring).unwrap().text(), expiring);
        assert_eq!(Progress::parse("other"), None);
    }
}
