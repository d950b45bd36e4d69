//! Finds the admin API's address and a login in the ConfigMap and the Secrets that a component names.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use serde_json::Value;
use shared::{
    Cluster, Failure, Key, Kind, Pass,
    cache::Lookup,
    tenancy::{Network, SecretData, Secrets},
};
use url::Url;

use super::Admin;
use crate::api::Connection;

/// The reason for a component whose backlog the controller has no way to measure.
pub(crate) const UNSUPPORTED: &str = "BacklogUnsupported";

pub(crate) struct Logins {
    config_maps: Lookup,
    /// `None` if the controller may not read them.
    secrets: Option<Secrets>,
    network: Network,
}

fn unsupported(message: impl Into<String>) -> Failure {
    Failure::stalled(UNSUPPORTED, message)
}

impl Logins {
    pub(crate) fn new(cluster: &Cluster, network: Network, may_read_secrets: bool) -> Self {
        let secrets = may_read_secrets.then(|| Secrets::by_namespace(cluster));
        Self { config_maps: Lookup::per_namespace(cluster), secrets, network }
    }

    pub(crate) async fn resolve(&self, pass: &Pass, namespace: &str, pulsar: &Connection) -> Result<Admin, Failure> {
        let name = &pulsar.pulsar_config;
        let config = self.config_maps.get(pass, &Kind::CONFIG_MAP, &Key::new(namespace, name)).await?;
        let data: BTreeMap<String, String> = config.map_or(Ok(BTreeMap::new()), |config| config.parse("data"))?;
        let url = data.get("webServiceURL").and_then(|url| service_url(url));
        let url =
            url.ok_or_else(|| unsupported(format!("ConfigMap {name} has no http or https URL in webServiceURL")))?;

        let login = match &pulsar.auth_config {
            Some(auth) if auth.oauth2_config.is_some() => return Err(unsupported("the controller cannot use OAuth 2")),
            Some(auth) => auth
                .generic_auth
                .as_ref()
                .map(|generic| login(&generic.client_authentication_plugin, &generic.client_authentication_parameters)),
            None if pulsar.auth_secret.is_empty() => None,
            None => {
                let data = self.secret(pass, namespace, &pulsar.auth_secret).await?;
                let text = |key| data.get(key).map(|value| String::from_utf8_lossy(value)).unwrap_or_default();
                Some(login(&text("clientAuthenticationPlugin"), &text("clientAuthenticationParameters")))
            }
        };
        let ca = match pulsar.tls_config.as_ref().filter(|tls| tls.enabled && !tls.cert_secret_name.is_empty()) {
            Some(tls) => self.secret(pass, namespace, &tls.cert_secret_name).await?.remove(&tls.cert_secret_key),
            None => None,
        };
        Ok(Admin {
            url,
            namespace: namespace.to_owned(),
            login: login.transpose()?,
            ca: ca.map(Into::into),
            network: self.network,
        })
    }

    async fn secret(&self, pass: &Pass, namespace: &str, name: &str) -> Result<SecretData, Failure> {
        let refusal = || {
            unsupported(format!(
                "to let the controller read Secret {name}, have the admin set the chart's value rbac.secrets"
            ))
        };
        let data = self.secrets.as_ref().ok_or_else(refusal)?.get(pass, &Key::new(namespace, name)).await?;
        data.ok_or_else(|| Failure::stalled("SecretUnreadable", format!("Secret {name} does not exist")))
    }
}

/// The first of the servers in `text`.
fn service_url(text: &str) -> Option<Url> {
    Url::parse(text.split(',').next()?.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}

/// The name of a plugin's method, and its header `authorization`.
fn login(plugin: &str, parameters: &str) -> Result<(&'static str, HeaderValue), Failure> {
    let parameters = parameters.trim();
    let json: Value = serde_json::from_str(parameters).unwrap_or_default();
    let (method, text) = match plugin.trim().rsplit('.').next().unwrap_or_default() {
        "AuthenticationToken" | "token" if parameters.starts_with("file:") => {
            return Err(unsupported("the controller cannot read a token from a file of the component's pods"));
        }
        "AuthenticationToken" | "token" => {
            let token = json["token"].as_str().or(parameters.strip_prefix("token:")).unwrap_or(parameters);
            ("token", format!("Bearer {token}"))
        }
        "AuthenticationBasic" | "basic" => {
            let pair = |name: &str| parameters.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix(':'));
            let [user, password] =
                ["userId", "password"].map(|name| json[name].as_str().or(pair(name)).unwrap_or_default());
            ("basic", format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
        }
        _ => return Err(unsupported("the controller can log in only with a token or a password")),
    };
    let mut value = HeaderValue::try_from(text).map_err(|_| unsupported("the token has a control character"))?;
    value.set_sensitive(true);
    Ok((method, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_or_a_password_becomes_a_header() {
        for (plugin, parameters, expected) in [
            ("Token", "token:a.b", Some("Bearer a.b")),
            ("Token", "a.b\n", Some("Bearer a.b")),
            ("Token", r#"{"token": "a.b"}"#, Some("Bearer a.b")),
            ("Token", "file:///token", None),
            ("Basic", r#"{"userId": "u", "password": "p"}"#, Some("Basic dTpw")),
            ("Basic", "userId:u,password:p", Some("Basic dTpw")),
            ("Tls", "tlsCertFile:/a", None),
        ] {
            let found = login(&format!("org.apache.pulsar.client.impl.auth.Authentication{plugin}"), parameters);
            assert_eq!(found.as_ref().ok().map(|(_, value)| value.to_str().unwrap()), expected, "{parameters}");
        }
    }

    #[test]
    fn the_first_of_several_servers_is_asked() {
        for (text, expected) in
            [("https://a.example:8443,b.example:8443", Some("https://a.example:8443/")), ("pulsar://pulsar:6650", None)]
        {
            assert_eq!(service_url(text).as_ref().map(Url::as_str), expected);
        }
    }
}
