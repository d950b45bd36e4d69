//! A pod's volumes, as directories that follow the objects they show.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{
    Kubelet,
    environment::{Data, Source, field},
};
use crate::json::Json;

/// Where a volume of the pod is on this machine.
pub(super) fn directory(scratch: &Path, volume: &Value) -> PathBuf {
    match volume["hostPath"]["path"].as_str() {
        Some(path) => path.into(),
        None => scratch.join("volumes").join(volume["name"].text()),
    }
}

#[derive(Default)]
pub(super) struct Volumes {
    written: HashMap<String, Data>,
    /// Tokens by what was asked for, with the time to renew them.
    tokens: HashMap<String, (String, Instant)>,
}

impl Volumes {
    /// A volume that fails does not hold back the others.
    pub(super) async fn refresh(&mut self, kubelet: &Kubelet, pod: &Value, scratch: &Path) -> Result<()> {
        let mut outcome = Ok(());
        for volume in pod["spec"]["volumes"].items() {
            let name = volume["name"].text();
            let refreshed = self.files(kubelet, pod, volume).await.and_then(|files| {
                if self.written.get(name) != Some(&files) {
                    let previous = self.written.remove(name).unwrap_or_default();
                    write(&directory(scratch, volume), &previous, &files, scratch)?;
                    self.written.insert(name.into(), files);
                }
                Ok(())
            });
            outcome = outcome.and(refreshed.with_context(|| format!("volume {name}")));
        }
        outcome
    }

    async fn files(&mut self, kubelet: &Kubelet, pod: &Value, volume: &Value) -> Result<Data> {
        let sources = volume.get("projected").map_or(std::slice::from_ref(volume), |all| all["sources"].items());
        let mut files = Data::new();
        for (kind, source) in sources.iter().filter_map(Value::as_object).flatten() {
            match kind.as_str() {
                "name" | "emptyDir" | "hostPath" => {}
                "configMap" => files.extend(select(Source::ConfigMap.read(kubelet, pod.namespace(), source)?, source)?),
                "secret" => files.extend(select(Source::Secret.read(kubelet, pod.namespace(), source)?, source)?),
                "downwardAPI" => {
                    for item in source["items"].items() {
                        files.insert(item["path"].text().into(), field(pod, item)?.into());
                    }
                }
                "serviceAccountToken" => {
                    files.insert(source["path"].text().into(), self.token(kubelet, pod, source).await?.into());
                }
                _ => bail!("the local cluster has no {kind} volumes"),
            }
        }
        Ok(files)
    }

    async fn token(&mut self, kubelet: &Kubelet, pod: &Value, source: &Value) -> Result<String> {
        if let Some((token, _)) = self.tokens.get(&source.to_string()).filter(|(_, renew)| Instant::now() < *renew) {
            return Ok(token.clone());
        }
        let seconds = source["expirationSeconds"].as_u64().unwrap_or(3600);
        let request = json!({"spec": {
            "audiences": Vec::from_iter(source["audience"].as_str()),
            "expirationSeconds": seconds,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod["metadata"]["uid"]},
        }});
        let account = pod["spec"]["serviceAccountName"].text();
        let path = format!("/api/v1/namespaces/{}/serviceaccounts/{account}/token", pod.namespace());
        let token = kubelet.api.post(&path, &request).await?["status"]["token"].text().to_owned();
        self.tokens.insert(source.to_string(), (token.clone(), Instant::now() + Duration::from_secs(seconds * 4 / 5)));
        Ok(token)
    }
}

/// Applies a source's `items`, which choose keys and rename them.
fn select(data: Data, source: &Value) -> Result<Data> {
    if source["items"].items().is_empty() {
        return Ok(data);
    }
    let mut files = Data::new();
    for item in source["items"].items() {
        match data.get(item["key"].text()) {
            Some(content) => drop(files.insert(item["path"].text().into(), content.clone())),
            None if source["optional"] == true => {}
            None => bail!("no key {}", item["key"]),
        }
    }
    Ok(files)
}

/// Each file is replaced by a rename, so that a reader never sees half of one.
fn write(directory: &Path, previous: &Data, files: &Data, scratch: &Path) -> Result<()> {
    if !directory.exists() {
        fs::create_dir_all(directory)?;
    }
    for (name, content) in files {
        let (staged, path) = (scratch.join("staged"), directory.join(name));
        fs::create_dir_all(path.parent().unwrap_or(directory))?;
        fs::write(&staged, content)?;
        fs::rename(staged, path)?;
    }
    for name in previous.keys().filter(|name| !files.contains_key(*name)) {
        fs::remove_file(directory.join(name))?;
    }
    Ok(())
}
