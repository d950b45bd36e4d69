//! The parts that Weir's kinds have in common: CRDs, conditions, names, selectors, sinks and Knative's conventions.

pub mod certificates;
pub mod conditions;
pub mod crd;
pub mod destination;
pub mod gap;
pub mod knative;
pub mod names;
pub mod selector;
