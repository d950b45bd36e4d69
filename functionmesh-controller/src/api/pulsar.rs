//! How a component reaches Pulsar.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Free;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Connection {
    /// A ConfigMap with the keys brokerServiceURL and webServiceURL.
    pub(crate) pulsar_config: String,
    /// A Secret with the keys clientAuthenticationPlugin and clientAuthenticationParameters.
    pub(crate) auth_secret: String,
    /// A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and tlsHostnameVerificationEnable.
    pub(crate) tls_secret: String,
    /// Wins over authSecret.
    pub(crate) auth_config: Option<Auth>,
    /// Wins over authConfig when the subscription is removed.
    pub(crate) cleanup_auth_config: Option<Auth>,
    /// Wins over tlsSecret, even when it is not enabled.
    pub(crate) tls_config: Option<Tls>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Auth {
    /// Wins over genericAuth.
    pub(crate) oauth2_config: Option<OAuth2>,
    pub(crate) generic_auth: Option<GenericAuth>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OAuth2 {
    pub(crate) issuer_url: String,
    pub(crate) audience: String,
    pub(crate) scope: String,
    pub(crate) key_secret_name: String,
    pub(crate) key_secret_key: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GenericAuth {
    pub(crate) client_authentication_plugin: String,
    pub(crate) client_authentication_parameters: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Tls {
    pub(crate) enabled: bool,
    pub(crate) allow_insecure: bool,
    pub(crate) hostname_verification: bool,
    /// The Secret with the certificate to trust.
    pub(crate) cert_secret_name: String,
    pub(crate) cert_secret_key: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct State {
    pub(crate) pulsar: Option<StateStore>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StateStore {
    /// The address of BookKeeper's table service.
    pub(crate) service_url: String,
    pub(crate) java_provider: Option<StateProvider>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StateProvider {
    pub(crate) class_name: String,
    pub(crate) config: Option<Free>,
}
