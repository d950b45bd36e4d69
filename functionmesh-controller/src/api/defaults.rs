//! The defaults of a component. They are applied when it is read, so they need no webhook.

use serde_json::{Value, json};

use super::{ComponentType, Guarantee, LogAgent, Producer, Spec};

impl Spec {
    /// The spec with its defaults, for the object called `name`.
    pub(crate) fn defaulted(mut self, component_type: ComponentType, name: &str) -> Self {
        for (field, default) in [
            (&mut self.name, name),
            (&mut self.tenant, "public"),
            (&mut self.namespace, "default"),
            (&mut self.cluster_name, "kubernetes"),
            (&mut self.input.type_class_name, "[B"),
            (&mut self.output.type_class_name, "[B"),
        ] {
            if field.is_empty() {
                default.clone_into(field);
            }
        }
        self.replicas.get_or_insert(*self.min_replicas.get_or_insert(1));
        self.processing_guarantee.get_or_insert(Guarantee::AtleastOnce);
        self.auto_ack.get_or_insert(true);
        self.forward_source_message_property.get_or_insert(true);
        if component_type == ComponentType::Function {
            self.max_pending_async_requests.get_or_insert(1000);
        }
        if component_type == ComponentType::Source {
            self.output.producer_conf.get_or_insert_with(|| Producer {
                max_pending_messages: 1000,
                max_pending_messages_across_partitions: 1000,
                use_thread_local_producers: true,
                ..Producer::default()
            });
        }
        if !self.log_topic.is_empty() {
            let agent = if component_type == ComponentType::Function { LogAgent::Runtime } else { LogAgent::Sidecar };
            self.log_topic_agent.get_or_insert(agent);
        }
        if let Some(window) = &mut self.window_config {
            window.actual_window_function_class_name.clone_from(&self.class_name);
            window.sliding_interval_count = window.sliding_interval_count.or(window.window_length_count);
            window.sliding_interval_duration_ms =
                window.sliding_interval_duration_ms.or(window.window_length_duration_ms);
        }
        self.default_memory();
        self
    }

    /// Defaults the memory request to the limit, and the limit to the request.
    fn default_memory(&mut self) {
        for (from, to) in [("requests", "limits"), ("limits", "requests")] {
            let Some(memory) = self.resources.0.get(from).and_then(|side| side.get("memory")).cloned() else {
                continue;
            };
            if let Value::Object(side) = self.resources.0.entry(to).or_insert_with(|| json!({})) {
                side.entry("memory").or_insert(memory);
            }
        }
    }
}
