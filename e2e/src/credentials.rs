//! A cluster's certificates, keys, tokens and kubeconfigs.

use std::{fs, net::SocketAddr, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::folder::Folder;

/// The user that tests, `kubectl` and `helm` act as.
pub const ADMIN: &str = "admin";
pub(crate) const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
pub(crate) const SCHEDULER: &str = "system:kube-scheduler";
pub(crate) const KUBELET: &str = "system:kubelet";

/// A server certificate with its key, and the new authority that signed it, all as PEM.
pub struct Certificate {
    pub ca: String,
    pub cert: String,
    pub key: String,
}

impl Certificate {
    /// `hosts` are DNS names or IP addresses.
    pub fn new(hosts: &[&str]) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Weir local CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        let cert = CertificateParams::new(hosts)?.signed_by(&key, &authority)?;
        Ok(Self { ca: authority.pem(), cert: cert.pem(), key: key.serialize_pem() })
    }
}

pub(crate) fn generate(folder: &Folder, hosts: &[&str]) -> Result<()> {
    let serving = Certificate::new(hosts)?;
    fs::write(folder.file("ca.crt"), serving.ca)?;
    fs::write(folder.file("serving.crt"), serving.cert)?;
    fs::write(folder.file("serving.key"), serving.key)?;

    // With this, the API server vouches for a user to the servers of aggregated APIs.
    let proxy = Certificate::new(&["aggregator"])?;
    fs::write(folder.file("proxy-ca.crt"), proxy.ca)?;
    fs::write(folder.file("proxy.crt"), proxy.cert)?;
    fs::write(folder.file("proxy.key"), proxy.key)?;

    let accounts = KeyPair::generate()?;
    fs::write(folder.file("accounts.key"), accounts.serialize_pem())?;
    fs::write(folder.file("accounts.pub"), accounts.public_key_pem())?;

    let mut tokens = String::new();
    for user in [ADMIN, CONTROLLER_MANAGER, SCHEDULER, KUBELET] {
        // The port of a cluster is open to the machine's other users, so tokens need a secure source of randomness.
        let token = BASE64_URL_SAFE_NO_PAD.encode(KeyPair::generate()?.public_key_raw());
        tokens += &format!("{token},{user},{user},system:masters\n");
    }
    Ok(fs::write(folder.file("tokens.csv"), tokens)?)
}

pub(crate) fn write_kubeconfig(folder: &Folder, user: &str, server: SocketAddr, path: &Path) -> Result<()> {
    let tokens = fs::read_to_string(folder.file("tokens.csv"))?;
    let line = tokens.lines().find(|line| line.split(',').nth(1) == Some(user));
    let token = line.and_then(|line| line.split(',').next()).context("no such user")?;
    let cluster = json!({"server": format!("https://{server}"), "certificate-authority": folder.file("ca.crt")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "weir", "cluster": cluster}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "weir", "context": {"cluster": "weir", "user": user}}],
        "current-context": "weir",
    });
    Ok(fs::write(path, config.to_string())?)
}
