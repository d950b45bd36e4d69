//! `kubectl weir`, as the real kubectl finds and runs it.

use std::{env, fs, io, os::unix::fs::symlink, path::PathBuf, process::Stdio};

use tokio::process::Command;

use super::cluster::output;
use crate::{Cluster, Namespace, tools::KUBECTL, workspace};

impl Cluster {
    /// A directory for the path, with the plugin and the program that kubectl asks for its completions.
    pub(crate) fn plugin_directory(&self) -> io::Result<PathBuf> {
        let directory = self.folder().file("bin");
        fs::create_dir_all(&directory)?;
        for name in [workspace::PLUGIN, "kubectl_complete-weir"] {
            match symlink(workspace::program(workspace::PLUGIN), directory.join(name)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(directory)
    }

    /// `kubectl`, with the plugin on its path and with pipes for its output. It is killed when dropped.
    pub fn kubectl_with_plugin(&self) -> Command {
        let directory = self.plugin_directory().expect("the cluster's folder is writable");
        let mut kubectl = self.command(KUBECTL.path("kubectl"));
        kubectl.env("PATH", format!("{}:{}", directory.display(), env::var("PATH").unwrap_or_default()));
        for variable in ["KUBECTL_WEIR_IMAGE", "KUBECTL_WEIR_IMAGE_PULL_SECRET", "KUBECTL_WEIR_NAMESPACE"] {
            kubectl.env_remove(variable);
        }
        kubectl.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        kubectl
    }
}

impl Namespace {
    /// `kubectl weir` in this namespace, for a caller that wants more than its output.
    pub fn weir_command(&self, arguments: &[&str]) -> Command {
        let mut kubectl = self.cluster().kubectl_with_plugin();
        kubectl.arg("weir").args(arguments).args(["--namespace", self.name()]);
        kubectl
    }

    /// Runs `kubectl weir` in this namespace, and returns its output.
    pub async fn weir(&self, arguments: &[&str]) -> String {
        self.try_weir(arguments).await.unwrap_or_else(|error| panic!("kubectl weir {arguments:?}: {error}"))
    }

    pub async fn try_weir(&self, arguments: &[&str]) -> Result<String, String> {
        output(&mut self.weir_command(arguments), "").await
    }
}
