//! Reads the Secrets of a connection, under the admin's limits.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use shared::{Cluster, Failure, Key, Kind, Pass, names, watch::Lookup};

use crate::{
    Auth, AuthSource, Connection, Mechanism,
    auth::SecretData,
    connection::{host, parse_servers},
    msk::Signer,
    topics::{self, TopicRule},
};

const AUTH_SECRET: &str = "AuthSecret";
const BROKER_NOT_ALLOWED: &str = "BrokerNotAllowed";
/// The key under which a shared Secret lists the only servers that it may be sent to.
const SERVERS_KEY: &str = "bootstrap.servers";

/// Flags of every process that connects to Kafka for users.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct BrokerFlags {
    /// The only hosts that a bootstrap server may have, such as a.example,*.kafka.svc [default: any]
    #[arg(long, env = "WEIR_ALLOWED_BROKER_HOSTS", value_delimiter = ',')]
    allowed_broker_hosts: Vec<String>,
    /// Namespaces whose Secrets an object in any namespace may use
    #[arg(long, env = "WEIR_SHARED_SECRET_NAMESPACES", value_delimiter = ',')]
    shared_secret_namespaces: Vec<String>,
    /// Namespaces whose objects may use this process's AWS identity for Amazon MSK
    #[arg(long, env = "WEIR_MSK_NAMESPACES", value_delimiter = ',')]
    msk_namespaces: Vec<String>,
    /// The only topics for objects without credentials of their own, such as shop=orders,*={namespace}.* [default: any]
    #[arg(long, env = "WEIR_ALLOWED_TOPICS", value_delimiter = ',')]
    allowed_topics: Vec<TopicRule>,
}

/// Makes [`Connection`]s.
pub struct Connector {
    secrets: Lookup,
    flags: BrokerFlags,
}

impl Connector {
    /// It watches Secrets only in the namespaces where some are in use.
    pub fn new(cluster: &Cluster, flags: BrokerFlags) -> Self {
        Self { secrets: Lookup::per_namespace(cluster), flags }
    }

    /// The connection of an object in `namespace`. `servers` come from [`crate::parse_servers`].
    ///
    /// `pass` reruns when a Secret changes. Fails with the reason `AuthSecret` or `BrokerNotAllowed`.
    pub async fn resolve(
        &self,
        pass: &Pass,
        namespace: &str,
        servers: Vec<String>,
        source: AuthSource<'_>,
    ) -> Result<Connection, Failure> {
        self.flags.check_hosts(&servers)?;
        let auth = match source {
            AuthSource::None => Ok(Auth::default()),
            AuthSource::Net(net) => {
                let mut secrets = BTreeMap::new();
                for name in Vec::from_iter(net.references().map(|(_, origin)| origin.name.clone())) {
                    if let Some(data) = self.secret(pass, &Key::new(namespace, &name)).await? {
                        secrets.insert(name, data);
                    }
                }
                Auth::from_net(net, &secrets)
            }
            AuthSource::Secret(key) => {
                let key = self.flags.permitted_secret(namespace, &key)?;
                let data = self.secret(pass, &key).await?;
                if let Some(data) = data.as_ref().filter(|_| key.namespace != namespace) {
                    self.flags.check_shared(&key, data, &servers)?;
                }
                data.ok_or_else(|| format!("Secret {key} does not exist: create it"))
                    .and_then(|data| Auth::from_secret(&key.name, &data))
            }
        };
        let auth = auth.map_err(|problem| Failure::stalled(AUTH_SECRET, problem))?;
        let signer = match auth.mechanism {
            Some(Mechanism::Msk) => Some(self.flags.signer(namespace, &servers, &auth)?),
            _ => None,
        };
        Ok(Connection { servers, auth, signer })
    }

    /// As [`Self::resolve`], for an object that uses `topics`. Also fails with the reason `TopicNotAllowed`.
    pub async fn resolve_for(
        &self,
        pass: &Pass,
        namespace: &str,
        servers: Vec<String>,
        source: AuthSource<'_>,
        topics: &[String],
    ) -> Result<Connection, Failure> {
        let is_borrowed = matches!(&source, AuthSource::Secret(key) if !["", namespace].contains(&&*key.namespace));
        let connection = self.resolve(pass, namespace, servers, source).await?;
        if is_borrowed || !identifies_tenant(&connection.auth) {
            topics::check(&self.flags.allowed_topics, namespace, topics)?;
        }
        Ok(connection)
    }

    async fn secret(&self, pass: &Pass, key: &Key) -> Result<Option<SecretData>, Failure> {
        let unreadable = |cause: &dyn std::fmt::Display| Failure::retry(AUTH_SECRET, format!("Secret {key}: {cause}"));
        let secret = self.secrets.get(pass, &Kind::SECRET, key).await.map_err(|error| unreadable(&error))?;
        let Some(secret) = secret else { return Ok(None) };
        // The parser's own message could quote a value.
        let data: BTreeMap<String, Option<ByteString>> = secret.parse("data").map_err(|_| unreadable(&"unreadable"))?;
        Ok(Some(data.into_iter().map(|(key, value)| (key, value.unwrap_or_default().0)).collect()))
    }
}

/// Whether the broker can tell a client with these credentials from those of other tenants.
fn identifies_tenant(auth: &Auth) -> bool {
    auth.mechanism.map_or(auth.values.cert.is_some(), |mechanism| mechanism != Mechanism::Msk)
}

impl BrokerFlags {
    fn host_patterns(&self) -> Vec<&str> {
        self.allowed_broker_hosts.iter().map(|pattern| pattern.trim()).filter(|pattern| !pattern.is_empty()).collect()
    }

    fn check_hosts(&self, servers: &[String]) -> Result<(), Failure> {
        let patterns = self.host_patterns();
        let listed = |host: &&str| patterns.is_empty() || patterns.iter().any(|p| names::host_matches(p, host));
        match servers.iter().map(|server| host(server).unwrap_or(server)).find(|host| !listed(host)) {
            None => Ok(()),
            Some(host) => Err(Failure::stalled(
                BROKER_NOT_ALLOWED,
                format!("host {host} is not among this cluster's allowed broker hosts: {}", patterns.join(", ")),
            )),
        }
    }

    fn permitted_secret(&self, own: &str, key: &Key) -> Result<Key, Failure> {
        match key.namespace.as_str() {
            "" => Ok(Key::new(own, &key.name)),
            other if other == own || self.shared_secret_namespaces.contains(&key.namespace) => Ok(key.clone()),
            other => Err(Failure::stalled(
                AUTH_SECRET,
                format!("Secret {key} is in another namespace: copy it to {own}, or have the admin share {other}"),
            )),
        }
    }

    /// A tenant who cannot read a shared Secret must not get its password by naming a server of their own.
    fn check_shared(&self, key: &Key, data: &SecretData, servers: &[String]) -> Result<(), Failure> {
        let refused = |problem: String| Err(Failure::stalled(BROKER_NOT_ALLOWED, format!("Secret {key} {problem}")));
        let Some(listed) = data.get(SERVERS_KEY) else {
            let remedy = format!("have the admin add the key {SERVERS_KEY} to it, or set the allowed broker hosts");
            let is_limited = !self.host_patterns().is_empty();
            return if is_limited { Ok(()) } else { refused(format!("is shared for no server: {remedy}")) };
        };
        let Ok(listed) = parse_servers(&String::from_utf8_lossy(listed), SERVERS_KEY) else {
            return refused(format!("has a key {SERVERS_KEY} that is not a list of host:port"));
        };
        match servers.iter().find(|server| !listed.iter().any(|known| known.eq_ignore_ascii_case(server))) {
            Some(server) => {
                refused(format!("is shared only for the servers in its key {SERVERS_KEY}, not for {server}"))
            }
            None => Ok(()),
        }
    }

    fn signer(&self, namespace: &str, servers: &[String], auth: &Auth) -> Result<Signer, Failure> {
        let signer = match self.msk_namespaces.iter().any(|allowed| allowed == namespace) {
            true => Signer::new(servers, auth.values.role.as_deref()),
            false => Err(format!("the admin has not allowed namespace {namespace} to use the AWS identity for MSK")),
        };
        signer.map_err(|problem| Failure::stalled(AUTH_SECRET, problem))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_server_must_be_listed() {
        let flags = BrokerFlags { allowed_broker_hosts: vec!["*.kafka.svc".into()], ..BrokerFlags::default() };
        assert!(flags.check_hosts(&["A.kafka.svc:9092".into()]).is_ok());
        assert!(flags.check_hosts(&["a.kafka.svc:9092".into(), "b.example:9092".into()]).is_err());
        assert!(BrokerFlags::default().check_hosts(&["b.example:9092".into()]).is_ok());
    }

    #[test]
    fn a_shared_secret_goes_only_to_servers_that_the_admin_has_named() {
        for (hosts, listed, allowed) in [
            ("", None, false),
            ("*.svc", None, true),
            ("", Some("A.svc:9092, b.svc:9092,c.svc:9092\n"), true),
            ("*.svc", Some("a.svc:9092"), false),
            ("", Some("a.svc:9092,b.svc:9093"), false),
            ("*.svc", Some(""), false),
        ] {
            let flags = BrokerFlags { allowed_broker_hosts: vec![hosts.into()], ..BrokerFlags::default() };
            let data = SecretData::from_iter(listed.map(|listed: &str| (SERVERS_KEY.into(), listed.into())));
            let checked = flags.check_shared(&Key::new("n", "s"), &data, &["a.svc:9092".into(), "b.svc:9092".into()]);
            assert_eq!(checked.is_ok(), allowed, "{hosts} {listed:?}");
        }
    }

    #[test]
    fn only_a_password_or_a_certificate_tells_tenants_apart() {
        for (mechanism, cert, expected) in [
            (None, None, false),
            (None, Some("pem"), true),
            (Some(Mechanism::ScramSha512), None, true),
            (Some(Mechanism::Msk), Some("pem"), false),
        ] {
            let mut auth = Auth::default();
            (auth.mechanism, auth.values.cert) = (mechanism, cert.map(String::from));
            assert_eq!(identifies_tenant(&auth), expected, "{mechanism:?} {cert:?}");
        }
    }

    #[test]
    fn a_tenant_borrows_neither_secrets_nor_the_aws_identity() {
        let flags = BrokerFlags { shared_secret_namespaces: vec!["common".into()], ..BrokerFlags::default() };
        for (namespace, read_from) in [("", Some("own")), ("own", Some("own")), ("common", Some("common")), ("x", None)]
        {
            let key = flags.permitted_secret("own", &Key::new(namespace, "s")).ok();
            assert_eq!(key.map(|key| key.namespace).as_deref(), read_from);
        }
        let refusal = flags.signer("own", &["b.c.kafka.eu-west-1.amazonaws.com:9098".into()], &Auth::default());
        assert!(refusal.err().unwrap().message.contains("has not allowed namespace own"));
    }
}
