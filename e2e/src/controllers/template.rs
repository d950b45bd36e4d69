//! The variables in a descriptor's YAML.

use serde_json::{Value, json};

use crate::{Json, harness::objects::parse};

/// What `$NAME`, `$MARK`, `$KAFKA`, `$NATS` and `$SINK` stand for.
#[derive(Clone, Default)]
pub struct Variables {
    pub name: String,
    /// A word.
    pub mark: String,
    /// A bootstrap server.
    pub kafka: String,
    /// A server's URL.
    pub nats: String,
    /// A destination. `$SINK` must be a whole value.
    pub sink: Value,
}

impl Variables {
    pub fn named(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// The documents of `yaml`. It is parsed first, so no value needs quoting.
    pub fn expand(&self, yaml: &str) -> Vec<Value> {
        let words = [("$NAME", &self.name), ("$MARK", &self.mark), ("$KAFKA", &self.kafka), ("$NATS", &self.nats)];
        let expand = |document: Value| {
            let text = document.to_string().replace(r#""$SINK""#, &self.sink.to_string());
            let text = words.iter().fold(text, |text, (variable, word)| text.replace(variable, word));
            text.parse().expect("no variable has a quote")
        };
        parse(yaml).into_iter().map(expand).collect()
    }
}

/// The kind and group of an object that has a group, as `kubectl` and a namespace's methods take them.
pub fn resource(object: &Value) -> String {
    let group = object["apiVersion"].text().split('/').next().unwrap_or_default();
    format!("{}.{group}", object["kind"].text().to_lowercase())
}

/// The destination that is a Service in the sender's namespace.
pub fn service_ref(name: &str) -> Value {
    json!({"ref": {"apiVersion": "v1", "kind": "Service", "name": name}})
}
