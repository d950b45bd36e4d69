//! The address, credentials and TLS settings with which one client reaches Pulsar.

use serde_json::{Value, json};

use super::shell::Word;
use crate::{
    api::{Auth, Connection, OAuth2, Spec},
    resources::omit_empty,
};

pub(in crate::resources) const OAUTH2_PLUGIN: &str = "org.apache.pulsar.client.impl.auth.oauth2.AuthenticationOAuth2";

#[derive(Clone)]
pub(in crate::resources) struct ClientConfig<'a> {
    connection: &'a Connection,
    auth: Option<&'a Auth>,
    /// The prefix of its environment variables. This and the directories keep two connections apart in one container.
    prefix: &'static str,
    key_directory: &'static str,
    trust_directory: &'static str,
}

/// A key of a Secret that the client reads from a directory.
pub(in crate::resources) struct SecretFile<'a> {
    pub(in crate::resources) secret: &'a str,
    pub(in crate::resources) key: &'a str,
    pub(in crate::resources) directory: &'static str,
}

impl SecretFile<'_> {
    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.directory, self.key)
    }
}

/// The TLS settings as shell words. The first two expand to `true` or `false`.
pub(super) struct TlsWords {
    pub(super) allow_insecure: Word,
    pub(super) verify_hostname: Word,
    pub(super) trust_certs: Option<Word>,
}

impl<'a> ClientConfig<'a> {
    pub(in crate::resources) fn main(spec: &'a Spec) -> Self {
        Self {
            connection: &spec.pulsar,
            auth: spec.pulsar.auth_config.as_ref(),
            prefix: "",
            key_directory: "/etc/oauth2",
            trust_directory: "/etc/tls/pulsar-functions",
        }
    }

    pub(in crate::resources) fn package_service(spec: &'a Spec) -> Option<Self> {
        spec.pulsar_package_service.as_ref().map(|connection| Self {
            connection,
            auth: connection.auth_config.as_ref(),
            prefix: "PACKAGE_",
            key_directory: "/etc/oauth2-package-service",
            trust_directory: "/etc/tls/pulsar-functions-package-service",
        })
    }

    pub(in crate::resources) fn for_downloads(spec: &'a Spec) -> Self {
        Self::package_service(spec).unwrap_or_else(|| Self::main(spec))
    }

    pub(in crate::resources) fn for_cleanup(spec: &'a Spec) -> Self {
        let main = Self::main(spec);
        Self { auth: spec.pulsar.cleanup_auth_config.as_ref().or(main.auth), ..main }
    }

    /// A container's `envFrom`.
    pub(in crate::resources) fn env_from(&self) -> Vec<Value> {
        let Connection { pulsar_config, auth_secret, tls_secret, .. } = self.connection;
        let sources = [("configMapRef", pulsar_config), ("secretRef", auth_secret), ("secretRef", tls_secret)];
        let named = sources.into_iter().filter(|(_, name)| !name.is_empty());
        named.map(|(kind, name)| omit_empty(json!({"prefix": self.prefix, kind: {"name": name}}))).collect()
    }

    pub(in crate::resources) fn files(&self) -> impl Iterator<Item = SecretFile<'a>> + use<'a> {
        self.trust_certs().into_iter().chain(self.oauth2().map(|(_, key)| key))
    }

    pub(super) fn variable(&self, name: &'static str) -> Word {
        Word::variable(self.prefix, name)
    }

    pub(super) fn oauth2(&self) -> Option<(&'a OAuth2, SecretFile<'a>)> {
        let oauth2 = self.auth?.oauth2_config.as_ref()?;
        Some((
            oauth2,
            SecretFile { secret: &oauth2.key_secret_name, key: &oauth2.key_secret_key, directory: self.key_directory },
        ))
    }

    /// The authentication plugin and its parameters, if the spec holds them and not a Secret.
    pub(in crate::resources) fn literal_credentials(&self) -> Option<(&'a str, String)> {
        if let Some((oauth2, key)) = self.oauth2() {
            // The Java, Python and Go clients each have their own names for these.
            let parameters = json!({
                "credentials_url": format!("file://{}", key.path()),
                "privateKey": key.path(),
                "private_key": key.path(),
                "issuerUrl": oauth2.issuer_url,
                "issuer_url": oauth2.issuer_url,
                "audience": oauth2.audience,
                "scope": oauth2.scope,
            });
            return Some((OAUTH2_PLUGIN, parameters.to_string()));
        }
        let generic = self.auth?.generic_auth.as_ref()?;
        Some((&generic.client_authentication_plugin, generic.client_authentication_parameters.clone()))
    }

    /// The authentication plugin and its parameters, from the spec or from the variables of `authSecret`.
    pub(super) fn credentials(&self) -> Option<(Word, Word)> {
        match self.auth {
            Some(_) => self.literal_credentials().map(|(plugin, parameters)| (plugin.into(), parameters.into())),
            None if self.connection.auth_secret.is_empty() => None,
            None => {
                Some((self.variable("clientAuthenticationPlugin"), self.variable("clientAuthenticationParameters")))
            }
        }
    }

    fn trust_certs(&self) -> Option<SecretFile<'a>> {
        let tls = self.connection.tls_config.as_ref()?;
        let file =
            SecretFile { secret: &tls.cert_secret_name, key: &tls.cert_secret_key, directory: self.trust_directory };
        (!file.secret.is_empty() && !file.key.is_empty()).then_some(file)
    }

    /// The TLS settings, or `None` if TLS is off.
    pub(super) fn tls(&self) -> Option<TlsWords> {
        match &self.connection.tls_config {
            Some(tls) => tls.enabled.then(|| TlsWords {
                allow_insecure: tls.allow_insecure.to_string().into(),
                verify_hostname: tls.hostname_verification.to_string().into(),
                trust_certs: self.trust_certs().map(|file| file.path().into()),
            }),
            None => (!self.connection.tls_secret.is_empty()).then(|| TlsWords {
                allow_insecure: self.variable("tlsAllowInsecureConnection:-false"),
                verify_hostname: self.variable("tlsHostnameVerificationEnable:-true"),
                trust_certs: Some(self.variable("tlsTrustCertsFilePath")),
            }),
        }
    }
}
