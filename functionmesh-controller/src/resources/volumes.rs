//! Collects a pod's volumes while its containers' mounts are built.

use serde_json::{Value, json};
use shared::{Failure, api::names};

use super::{
    Component,
    command::{self, ClientConfig},
    unique_by,
};
use crate::api::Free;

const DOWNLOADS: &str = "downloader-volume";

pub(super) struct Volumes(Vec<Value>);

impl Volumes {
    pub(super) fn new(users: &[Free]) -> Self {
        Self(users.iter().map(Value::from).collect())
    }

    pub(super) fn finish(self) -> Result<Value, Failure> {
        let mut seen = std::collections::HashSet::new();
        match self.0.iter().find(|volume| !seen.insert(volume["name"].to_string())) {
            Some(second) => {
                Err(Failure::invalid("spec.pod.volumes", format!("two volumes are named {}", second["name"])))
            }
            None => Ok(Value::Array(self.0)),
        }
    }

    /// The user's own mounts, and the keys and certificates of `client_configs`.
    pub(super) fn for_client(&mut self, component: &Component<'_>, client_configs: &[ClientConfig<'_>]) -> Vec<Value> {
        let mut mounts: Vec<_> = component.spec.volume_mounts.iter().map(Value::from).collect();
        for file in client_configs.iter().flat_map(ClientConfig::files) {
            mounts.push(self.secret(file.secret, file.key, file.directory));
        }
        unique_by("mountPath", mounts)
    }

    pub(super) fn for_runner(&mut self, component: &Component<'_>, client_configs: &[ClientConfig<'_>]) -> Vec<Value> {
        let spec = component.spec;
        let mut mounts = self.for_client(component, client_configs);
        mounts.extend(spec.ships_log_by_sidecar().then(|| self.log_files()));
        let consumers = spec.input.source_specs.values().filter_map(|consumer| consumer.crypto_config.as_ref());
        for secret in spec.output.crypto().into_iter().chain(consumers).flat_map(|crypto| &crypto.crypto_secrets) {
            let mount = self.secret(&secret.secret_name, &secret.secret_key, &secret.as_volume);
            mounts.extend((!secret.as_volume.is_empty()).then_some(mount));
        }
        if let Some(file) = command::LogFile::of(component.runtime)
            && let Some(config) = &file.log.log_config
        {
            let name = volume_name(&format!("{}-{}-log-conf", config.name, file.language));
            let source = json!({"name": config.name, "items": [{"key": config.key, "path": file.name}]});
            mounts.push(self.mount(json!({"name": name, "configMap": source}), file.directory));
        }
        if command::downloads_in_init_container(component) {
            let path = command::package_path(component);
            let (directory, file) = path.rsplit_once('/').unwrap_or_default();
            // A mount on the directory itself would hide the runtime.
            mounts.push(match directory {
                "/pulsar" => json!({"name": DOWNLOADS, "mountPath": path, "subPath": file}),
                _ => json!({"name": DOWNLOADS, "mountPath": directory}),
            });
        }
        unique_by("mountPath", mounts)
    }

    pub(super) fn for_downloader(&mut self, component: &Component<'_>, client_config: &ClientConfig<'_>) -> Vec<Value> {
        let mut mounts = self.for_client(component, std::slice::from_ref(client_config));
        mounts.push(self.mount(json!({"name": DOWNLOADS, "emptyDir": {}}), command::DOWNLOAD_DIRECTORY));
        unique_by("mountPath", mounts)
    }

    /// The mount of the log directory, shared by the instance and the sidecar that ships its log.
    pub(super) fn log_files(&mut self) -> Value {
        self.mount(json!({"name": "filebeat-logs", "emptyDir": {}}), "/pulsar/logs/functions")
    }

    fn secret(&mut self, secret: &str, key: &str, directory: &str) -> Value {
        let source = json!({"secretName": secret, "items": [{"key": key, "path": key}]});
        self.mount(json!({"name": volume_name(&format!("{secret}-{key}")), "secret": source}), directory)
    }

    fn mount(&mut self, volume: Value, path: &str) -> Value {
        let mount = json!({"name": volume["name"], "mountPath": path});
        if !self.0.contains(&volume) {
            self.0.push(volume);
        }
        mount
    }
}

/// A DNS label, with one dash for each run of characters that cannot be in one.
fn volume_name(text: &str) -> String {
    let (mut name, mut replacing) = (String::new(), false);
    for character in text.to_lowercase().chars() {
        let valid = character.is_ascii_alphanumeric() || character == '-';
        if valid || !replacing {
            name.push(if valid { character } else { '-' });
        }
        replacing = !valid;
    }
    name.truncate(names::MAX_LABEL);
    name.trim_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_name_is_a_dns_label() {
        assert_eq!(volume_name("Key-auth._.json"), "key-auth-json");
        assert_eq!(volume_name("a-.b."), "a--b");
        assert_eq!(volume_name(&format!("{}.é", "a".repeat(62))), "a".repeat(62));
    }
}
