//! The one folder that holds a cluster's state. It is also all that the cluster and its users share: files, and
//! Unix sockets, which cross network namespaces.

use std::{
    fs,
    path::{Path, PathBuf},
};

#[derive(Clone)]
pub(crate) struct Folder(pub(crate) PathBuf);

impl Folder {
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(crate) fn control_socket(&self) -> PathBuf {
        self.file("control.sock")
    }

    pub(crate) fn audit_log(&self) -> PathBuf {
        self.file("audit.log")
    }

    pub(crate) fn server_log(&self, server: &str) -> PathBuf {
        self.file(&format!("{server}.log"))
    }

    /// Holds `root` and `settings.json`, if an image of this full name was loaded.
    pub(crate) fn image(&self, name: &str) -> PathBuf {
        self.0.join("images").join(name.trim_start_matches("docker.io/"))
    }

    /// Holds `<container>.log`, which outlives the pod, and `<container>.pid` while it runs.
    pub(crate) fn pod(&self, namespace: &str, name: &str) -> PathBuf {
        self.pods(namespace).join(name)
    }

    pub(crate) fn pods(&self, namespace: &str) -> PathBuf {
        self.0.join("pods").join(namespace)
    }
}

/// The last lines of a log, or nothing if there is none.
pub(crate) fn tail(log: &Path, lines: usize) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let mut last: Vec<_> = text.lines().rev().take(lines).collect();
    last.reverse();
    last.join("\n")
}
