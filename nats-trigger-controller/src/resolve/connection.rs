//! Which servers a trigger reads from, and as whom.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use shared::{Failure, Key, Kind, Pass, Process, names, watch::Lookup};

use crate::{
    api::ConnectionSpec,
    dispatch::{SecretData, Settings},
    settings::Flags,
};

pub(super) struct Connections {
    secrets: Lookup,
    default: Settings,
    default_secret: Option<Key>,
    allowed_hosts: Vec<String>,
}

impl Connections {
    pub(super) fn new(process: &Process, flags: &Flags) -> anyhow::Result<Self> {
        let default = Settings::from_url(flags.nats_url());
        let secret = flags.nats_secret.as_ref().filter(|name| !name.is_empty());
        Ok(Self {
            // So that the admin can grant Secrets namespace by namespace.
            secrets: Lookup::per_namespace(process.cluster()),
            default: default.map_err(|fault| anyhow::anyhow!("NATS_URL is not usable: {fault}"))?,
            default_secret: secret.map(|name| Key::new(process.namespace(), name)),
            allowed_hosts: flags.allowed_nats_hosts.clone(),
        })
    }

    pub(super) async fn settings(
        &self,
        pass: &Pass,
        namespace: &str,
        spec: &ConnectionSpec,
    ) -> Result<Settings, Failure> {
        let named = spec.url().map(Settings::from_url).transpose();
        let named = named.map_err(|fault| Failure::invalid("spec.connection.url", fault))?;
        let Some(secret) = &spec.secret_ref else {
            return match named {
                Some(named) => self.allowed(named),
                None => self.controllers(pass).await,
            };
        };

        let key = Key::new(namespace, &secret.name);
        let data = self.secret(pass, &key).await?;
        let unusable = |fault: String| invalid(&key, &fault);
        match named.map(Ok).or_else(|| Settings::from_secret_url(&data)) {
            Some(named) => self.allowed(named.and_then(|named| named.with_secret(&data)).map_err(unusable)?),
            None => self.controllers(pass).await?.anonymous().with_secret(&data).map_err(unusable),
        }
    }

    /// A server without authentication accepts any credentials, and a trigger can reach it under many names. So a
    /// trigger's credentials count for something only where the controller needs some too.
    pub(super) async fn controller_has_identity(&self, pass: &Pass) -> Result<bool, Failure> {
        match self.controllers(pass).await {
            Ok(settings) => Ok(settings.has_identity()),
            Err(failure) if failure.is_transient() => Err(failure),
            Err(_) => Ok(false),
        }
    }

    async fn controllers(&self, pass: &Pass) -> Result<Settings, Failure> {
        let Some(key) = &self.default_secret else { return Ok(self.default.clone()) };
        let data = self.secret(pass, key).await?;
        let base = Settings::from_secret_url(&data).unwrap_or_else(|| Ok(self.default.clone()));
        base.and_then(|base| base.with_secret(&data)).map_err(|fault| invalid(key, &fault))
    }

    async fn secret(&self, pass: &Pass, key: &Key) -> Result<SecretData, Failure> {
        let secret = self
            .secrets
            .get(pass, &Kind::SECRET, key)
            .await
            .map_err(|error| Failure::retry("SecretUnreadable", format!("cannot read Secret {key}: {error}")))?;
        let secret =
            secret.ok_or_else(|| Failure::stalled("SecretNotFound", format!("Secret {key} does not exist")))?;
        // The parser's message could quote the data.
        let data: BTreeMap<String, ByteString> = secret.parse("data").map_err(|_| invalid(key, "it is malformed"))?;
        Ok(data.into_iter().map(|(name, value)| (name, value.0)).collect())
    }

    /// Checks the servers that a trigger has named itself.
    fn allowed(&self, settings: Settings) -> Result<Settings, Failure> {
        let patterns = &self.allowed_hosts;
        let allowed = |host: &str| patterns.is_empty() || patterns.iter().any(|it| names::host_matches(it, host));
        if let Some(host) = settings.servers().iter().filter_map(|server| server.host_str()).find(|host| !allowed(host))
        {
            let message = format!("host {host} is not among this cluster's NATS hosts: {}", patterns.join(", "));
            return Err(Failure::stalled("ServerNotAllowed", message));
        }
        Ok(settings)
    }
}

fn invalid(secret: &Key, fault: &str) -> Failure {
    Failure::stalled("InvalidSecret", format!("Secret {secret} is not usable: {fault}"))
}
