//! Credentials, read from the two layouts of Secrets that Knative knows. No message quotes a value.

use std::collections::{BTreeMap, BTreeSet};

use shared::{Key, tenancy::SecretData};

use crate::{Net, SecretKey};

/// Where an object says that its credentials are.
pub enum AuthSource<'a> {
    /// Plain text, with no authentication.
    None,
    /// A reference for each value.
    Net(&'a Net),
    /// One Secret with well-known keys. An empty namespace stands for the object's own.
    Secret(Key),
}

impl AuthSource<'_> {
    /// Whether it is a Secret that is not in the object's `namespace`.
    pub(crate) fn is_shared_with(&self, namespace: &str) -> bool {
        matches!(self, Self::Secret(key) if !["", namespace].contains(&&*key.namespace))
    }

    /// The names of the Secrets that it needs from the object's `namespace`, in order.
    pub fn own_secrets(&self, namespace: &str) -> BTreeSet<&str> {
        match self {
            Self::Net(net) => net.references().map(|(_, origin)| origin.name.as_str()).collect(),
            Self::Secret(key) if !self.is_shared_with(namespace) => BTreeSet::from([key.name.as_str()]),
            Self::Secret(_) | Self::None => BTreeSet::new(),
        }
    }
}

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// `PLAIN`.
    Plain,
    /// `SCRAM-SHA-256`.
    ScramSha256,
    /// `SCRAM-SHA-512`.
    ScramSha512,
    /// `OAUTHBEARER`, with a token for Amazon MSK.
    Msk,
}

/// Complete credentials. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default, PartialEq)]
pub struct Auth {
    pub(crate) tls: bool,
    pub(crate) mechanism: Option<Mechanism>,
    pub(crate) values: Credentials<String>,
}

/// The parts of the credentials.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Credentials<T> {
    /// The SASL user.
    pub(crate) user: Option<T>,
    /// The SASL password.
    pub(crate) password: Option<T>,
    /// The authorities to trust.
    pub(crate) ca: Option<T>,
    /// The client's certificate.
    pub(crate) cert: Option<T>,
    /// The client's private key.
    pub(crate) key: Option<T>,
    pub(crate) role: Option<T>,
}

type Found = (SecretKey, String);

impl<T> Credentials<T> {
    fn map<U>(&self, f: impl Fn(&T) -> U) -> Credentials<U> {
        let each = |value: &Option<T>| value.as_ref().map(&f);
        let Self { user, password, ca, cert, key, role } = self;
        Credentials {
            user: each(user),
            password: each(password),
            ca: each(ca),
            cert: each(cert),
            key: each(key),
            role: each(role),
        }
    }
}

impl Mechanism {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::Msk => "OAUTHBEARER",
        }
    }

    fn parse(found: Option<Found>) -> Result<Self, String> {
        let Some((origin, text)) = found else { return Ok(Self::Plain) };
        let all = [Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::Msk];
        let known = all.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(text.trim()));
        known.ok_or_else(|| format!("{} is none of {}", describe(&origin), all.map(Self::name).join(", ")))
    }
}

impl Auth {
    /// The SASL mechanism, if there is one.
    pub fn mechanism(&self) -> Option<Mechanism> {
        self.mechanism
    }

    /// Reads the credentials that `net` refers to. `secrets` holds the Secrets that exist, by name.
    pub(crate) fn from_net(net: &Net, secrets: &BTreeMap<String, SecretData>) -> Result<Self, String> {
        let mut found = BTreeMap::new();
        for (field, origin) in net.references() {
            let secret = secrets.get(&origin.name);
            match secret.map(|data| read(data, origin)).transpose()?.flatten() {
                Some(value) => _ = found.insert(field, value),
                None if origin.optional => {}
                None if secret.is_none() => return Err(format!("Secret {} does not exist: create it", origin.name)),
                None => return Err(format!("{} is missing or empty", describe(origin))),
            }
        }
        let mut take = |field| found.remove(field);
        let mechanism = net.sasl.enable.then(|| Mechanism::parse(take("sasl.type"))).transpose()?;
        let values = Credentials {
            user: take("sasl.user"),
            password: take("sasl.password"),
            role: take("sasl.roleARN"),
            ca: take("tls.caCert"),
            cert: take("tls.cert"),
            key: take("tls.key"),
        };
        Self::checked(net.tls.enable, mechanism, take("sasl.tokenProvider"), values)
    }

    pub(crate) fn from_secret(name: &str, data: &SecretData) -> Result<Self, String> {
        let first = |keys: &[&str]| {
            let origin = |key: &&str| SecretKey { name: name.to_owned(), key: (*key).to_owned(), optional: false };
            keys.iter().find_map(|key| read(data, &origin(key)).transpose()).transpose()
        };
        let is_true = |key| first(&[key]).map(|v| v.is_some_and(|(_, text)| text.trim().eq_ignore_ascii_case("true")));
        let (ca, user, password) = (first(&["ca.crt"])?, first(&["user", "username"])?, first(&["password"])?);
        let (tls, sasl) = match first(&["protocol"])? {
            None => (ca.is_some() || is_true("tls.enabled")?, user.is_some() && password.is_some()),
            Some((origin, protocol)) => match protocol.trim() {
                "PLAINTEXT" => (false, false),
                "SASL_PLAINTEXT" => (false, true),
                "SSL" => (true, false),
                "SASL_SSL" => (true, true),
                _ => return Err(format!("{} is none of PLAINTEXT, SASL_PLAINTEXT, SSL, SASL_SSL", describe(&origin))),
            },
        };
        let mechanism = sasl.then(|| Mechanism::parse(first(&["sasl.mechanism", "saslType", "sasltype"])?));
        let identifies = tls && !is_true("user.skip")?;
        let values = Credentials {
            user: user.filter(|_| sasl),
            password: password.filter(|_| sasl),
            role: first(&["roleARN"])?,
            ca: ca.filter(|_| tls),
            cert: first(&["user.crt"])?.filter(|_| identifies),
            key: first(&["user.key"])?.filter(|_| identifies),
        };
        Self::checked(tls, mechanism.transpose()?, first(&["tokenProvider"])?, values)
    }

    fn checked(
        tls: bool,
        mechanism: Option<Mechanism>,
        token_provider: Option<Found>,
        mut found: Credentials<Found>,
    ) -> Result<Self, String> {
        if found.cert.is_some() != found.key.is_some() {
            return Err("a client certificate and its key go together: give both or neither".into());
        }
        for (origin, text) in [&found.ca, &found.cert, &found.key].into_iter().flatten() {
            if !text.contains("-----BEGIN ") {
                return Err(format!("{} is not in PEM format", describe(origin)));
            }
        }
        match (mechanism, token_provider.as_ref().map(|(_, name)| name.trim())) {
            (Some(Mechanism::Msk), _) if !tls => return Err("OAUTHBEARER needs TLS: enable it".into()),
            (Some(Mechanism::Msk), Some("MSKAccessTokenProvider")) => found.role = None,
            (Some(Mechanism::Msk), Some("MSKRoleAccessTokenProvider")) if found.role.is_some() => {}
            (Some(Mechanism::Msk), _) => {
                let providers = "MSKAccessTokenProvider, or MSKRoleAccessTokenProvider with a roleARN";
                return Err(format!("OAUTHBEARER needs the tokenProvider {providers}"));
            }
            (Some(_), _) if found.user.is_none() || found.password.is_none() => {
                return Err("SASL needs a user and a password".into());
            }
            _ => {}
        }
        Ok(Self { tls, mechanism, values: found.map(|(_, text)| text.clone()) })
    }
}

/// Reads one key of a Secret as text. An empty value counts as absent.
fn read(data: &SecretData, origin: &SecretKey) -> Result<Option<Found>, String> {
    let Some(bytes) = data.get(&origin.key).filter(|bytes| !bytes.is_empty()) else { return Ok(None) };
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    Ok(Some((origin.clone(), text.ok_or_else(|| format!("{} is not text", describe(origin)))?.to_owned())))
}

fn describe(origin: &SecretKey) -> String {
    format!("key {} of Secret {}", origin.key, origin.name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Mechanism::*, *};

    const PEM: &str = "-----BEGIN X-----";

    fn data(pairs: &[(&str, &str)]) -> SecretData {
        pairs.iter().map(|(key, value)| ((*key).to_owned(), value.as_bytes().to_vec())).collect()
    }

    /// TLS, the mechanism, and whether there is a client certificate.
    fn check(got: Result<Auth, String>, expected: Result<(bool, Option<Mechanism>, bool), &str>) {
        match (got.map(|auth| (auth.tls, auth.mechanism, auth.values.cert.is_some())), expected) {
            (Err(got), Err(part)) => assert!(got.contains(part) && !got.contains("hunter2"), "{got}"),
            (got, expected) => assert_eq!(got, expected.map_err(str::to_owned)),
        }
    }

    #[test]
    fn net_takes_each_value_from_its_secret() {
        let values = [("text", "hunter2"), ("pem", PEM), ("scram", "SCRAM-SHA-512\n"), ("empty", ""), ("nul", "a\0")];
        let secrets = BTreeMap::from([("s".to_owned(), data(&values))]);
        let at = |key: &str| json!({"secretKeyRef": {"name": "s", "key": key}});
        let sasl = |extra: &str, key: &str| {
            let mut sasl = json!({"enable": true, "user": at("text"), "password": at("text")});
            sasl[extra] = at(key);
            json!({"sasl": sasl})
        };
        let absent = |optional| json!({"secretKeyRef": {"name": "x", "key": "k", "optional": optional}});
        for (net, expected) in [
            (json!({"sasl": {"user": absent(false)}, "tls": {"cert": {}}}), Ok((false, None, false))),
            (json!({"tls": {"enable": true}}), Ok((true, None, false))),
            (json!({"tls": {"enable": true, "caCert": absent(true)}}), Ok((true, None, false))),
            (json!({"tls": {"enable": true, "cert": at("pem"), "key": at("pem")}}), Ok((true, None, true))),
            (sasl("user", "text"), Ok((false, Some(Plain), false))),
            (sasl("type", "scram"), Ok((false, Some(ScramSha512), false))),
            (sasl("type", "text"), Err("key text of Secret s is none of PLAIN")),
            (sasl("password", "empty"), Err("key empty of Secret s is missing or empty")),
            (sasl("password", "nul"), Err("is not text")),
            (json!({"sasl": {"enable": true}}), Err("needs a user and a password")),
            (json!({"tls": {"enable": true, "cert": at("pem")}}), Err("go together")),
            (json!({"tls": {"enable": true, "caCert": at("text")}}), Err("not in PEM format")),
            (json!({"tls": {"enable": true, "caCert": absent(false)}}), Err("Secret x does not exist")),
        ] {
            check(Auth::from_net(&serde_json::from_value(net).unwrap(), &secrets), expected);
        }
    }

    #[test]
    fn one_secret_names_its_protocol_or_implies_it() {
        let oauth = [("protocol", "SASL_SSL"), ("sasl.mechanism", "OAUTHBEARER")];
        let identity = [("protocol", "SSL"), ("user.crt", PEM), ("user.key", PEM)];
        let by_role = ("tokenProvider", "MSKRoleAccessTokenProvider");
        for (pairs, expected) in [
            (vec![], Ok((false, None, false))),
            (vec![("ca.crt", PEM)], Ok((true, None, false))),
            (vec![("tls.enabled", "true"), ("password", "p")], Ok((true, None, false))),
            (
                vec![("username", "u"), ("password", "p"), ("sasltype", "SCRAM-SHA-256")],
                Ok((false, Some(ScramSha256), false)),
            ),
            (vec![("protocol", "PLAINTEXT"), ("user", "u"), ("password", "p")], Ok((false, None, false))),
            (identity.to_vec(), Ok((true, None, true))),
            ([&identity[..], &[("user.skip", "true")]].concat(), Ok((true, None, false))),
            ([&oauth[..], &[by_role, ("roleARN", "r")]].concat(), Ok((true, Some(Msk), false))),
            ([&oauth[..], &[by_role]].concat(), Err("with a roleARN")),
            (vec![("protocol", "SASL_PLAINTEXT"), oauth[1]], Err("needs TLS")),
            (vec![("protocol", "hunter2")], Err("none of PLAINTEXT")),
        ] {
            check(Auth::from_secret("s", &data(&pairs)), expected);
        }
    }
}
