//! Finds the cluster as kubectl does.

use std::{env, io::ErrorKind, path::PathBuf};

use anyhow::{Result, anyhow};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::{cli::ClusterFlags, output};

/// The kubeconfig's context. Only if it has none, `--server` alone or else the pod's own account.
pub(crate) async fn load(flags: &ClusterFlags) -> Result<Config> {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let file = match (&flags.kubeconfig, &listed) {
        (Some(path), _) => Kubeconfig::read_from(path)?,
        (None, Some(list)) => merge(env::split_paths(list))?,
        (None, None) => merge(env::home_dir().map(|home| home.join(".kube").join("config")))?,
    };
    if !file.contexts.is_empty() || flags.context.is_some() {
        let (context, cluster, user) = (flags.context.clone(), flags.cluster.clone(), flags.user.clone());
        return Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions { context, cluster, user }).await?);
    }
    if let Some(server) = &flags.server {
        return Ok(Config::new(server.clone()));
    }
    let chosen = flags.kubeconfig.clone().or(listed.map(PathBuf::from));
    let place = chosen.as_ref().map_or_else(|| "~/.kube/config".into(), |path| path.display().to_string());
    let config = Config::incluster().map_err(|_| anyhow!("found no kubeconfig with a context at {place}"))?;
    if chosen.is_some() {
        output::note(&format!("note: found no kubeconfig with a context at {place}, so this pod's account is used"));
    }
    Ok(config)
}

/// Merges the files that exist. The first to set a value wins.
fn merge(paths: impl IntoIterator<Item = PathBuf>) -> Result<Kubeconfig> {
    paths.into_iter().try_fold(Kubeconfig::default(), |merged, path| match Kubeconfig::read_from(&path) {
        Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound => Ok(merged),
        file => file.and_then(|file| merged.merge(file)).map_err(|error| {
            anyhow::Error::new(error).context(format!("cannot use the kubeconfig {}", path.display()))
        }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_file_is_passed_over() {
        let directory = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
        assert!(merge([directory.join("absent"), PathBuf::new()]).unwrap().contexts.is_empty());
        assert!(merge([directory.join("absent"), directory.join("Cargo.toml")]).is_err());
    }
}
