//! What a descriptor says.

use serde_json::{Value, json};

use super::Variables;
use crate::{Json, demo::Step};

/// JetStream's consumers, as a kind of an inventory.
pub const DURABLES: &str = "durables";
/// Kafka's groups that belong to KafkaSources.
pub const GROUPS: &str = "Kafka groups";
/// Kafka's topics that belong to Streams and StreamProcessors.
pub const TOPICS: &str = "Kafka topics";

/// A controller. Values and objects are YAML with [`Variables`].
pub struct Descriptor {
    /// The name of its chart, its crate and its main program.
    pub chart: &'static str,
    /// Further programs that the chart runs, each with an account of its own.
    pub workers: &'static [&'static str],
    pub brokers: &'static [Broker],
    /// The chart values that lead it to its brokers.
    pub values: &'static str,
    /// Further values for the suite `faults`.
    pub fault_values: &'static str,
    /// What a user writes, all named `$NAME`. An edit changes `$MARK`. Both brokers have an `input` to read.
    pub sample: &'static str,
    /// The CRD of the sample's first object.
    pub crd: &'static str,
    /// How many of each kind there are for one sample, in the cluster or in a broker.
    pub inventory: &'static [(&'static str, usize)],
    /// The kinds that the mark must reach.
    pub marked: &'static [&'static str],
    /// Part of the path of a write that would do harm if it came late.
    pub telling_write: &'static str,
    /// Objects that run each of its programs, for the suites `installs` and `shipping`, if the sample does not.
    /// `$NAME` is also their namespace, which has the sinks `beats`, `messages` and `records`.
    pub workload: Option<&'static str>,
    /// Objects that the API server accepts and whose passes fail, so that each panel and alert has data.
    pub faulty: &'static str,
    pub demo: Option<Step>,
    pub growth: Option<Growth>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Broker {
    Kafka,
    Nats,
}

/// An API group, a version and a kind.
pub type Kind = [&'static str; 3];

/// The kind that comes in numbers, for the benchmarks of growth. They run no pod of a tenant.
#[derive(Clone, Copy)]
pub struct Growth {
    /// What figures call its objects.
    pub plural: &'static str,
    pub usual: usize,
    /// Further chart values for so many objects.
    pub values: fn(usize) -> Value,
    pub kind: Kind,
    /// The object of a name. If it has a sink, that is the Service `sink`.
    pub object: fn(&str) -> Value,
    /// Whether the controller has done all that it can for an object.
    pub converged: fn(&Value) -> bool,
    /// A patch that puts a word in the spec.
    pub edit: fn(&str) -> Value,
    /// The first edit of an object is served once one of this kind has the word in its spec, and passes the test.
    pub served: (Kind, fn(&Value) -> bool),
}

impl Descriptor {
    /// A controller with no broker, no further program, no demo and no benchmark.
    pub(super) const PLAIN: Self = Self {
        chart: "",
        workers: &[],
        brokers: &[],
        values: "{}",
        fault_values: "{}",
        sample: "",
        crd: "",
        inventory: &[],
        marked: &[],
        telling_write: "/status",
        workload: None,
        faulty: "",
        demo: None,
        growth: None,
    };

    pub fn values(&self, variables: &Variables) -> Value {
        variables.expand(self.values).pop().unwrap_or(json!({}))
    }

    pub fn workload(&self, variables: &Variables) -> Vec<Value> {
        variables.expand(self.workload.unwrap_or(self.sample))
    }

    /// The custom resources of which the workload has one named `$NAME`, as `kubectl` takes them.
    pub fn workload_kinds(&self) -> Vec<String> {
        let objects = self.workload(&Variables::default().named("own"));
        let own = objects.iter().filter(|it| it.name() == "own" && it["apiVersion"].text().contains('.'));
        own.map(super::resource).collect()
    }

    pub(crate) fn growth(&self) -> Growth {
        self.growth.unwrap_or_else(|| panic!("{} has no benchmark of growth", self.chart))
    }
}

impl Growth {
    /// As `kubectl` takes it.
    pub(crate) fn resource(&self) -> String {
        self.kind[2].to_lowercase()
    }
}

/// Whether an object is ready in its present generation. A Function's conditions are a map.
pub fn is_ready(object: &Value) -> bool {
    let ready = object["status"]["conditions"].get("Ready").unwrap_or_else(|| object.condition("Ready"));
    object.is_current() && ready["status"] == "True"
}
