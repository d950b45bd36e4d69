//! What a processor's annotations ask of its engines.

use std::{collections::BTreeSet, fmt};

use kafka::replay::ReplayTarget;
use serde::{Deserialize, Serialize};

/// The requests that a running engine takes, as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Commands {
    /// The stuck calls to set aside, as [`crate::engine::report::StuckKey::call`] names them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub skip: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redrive: Option<RedriveCommand>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RedriveCommand {
    pub id: String,
    /// An expression of CloudEvents SQL.
    pub filter: Option<String>,
    /// Dead letters in a second.
    pub rate: f64,
}

/// A request to read the inputs again. Its text form is the id, a space and the target.
#[derive(Clone, Debug, PartialEq)]
pub struct Replay {
    /// It has no white space.
    pub id: String,
    pub to: ReplayTarget,
}

impl Replay {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (id, to) = text.trim().split_once(' ').ok_or("must be an id, a space and a target")?;
        Ok(Self { id: id.to_owned(), to: ReplayTarget::parse(to.trim())? })
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.id, self.to)
    }
}
