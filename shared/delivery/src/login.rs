//! How to log in to a sink, read from a Secret. No message quotes a value.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use shared::tenancy::SecretData;

const HEADER_PREFIX: &str = "header.";
const MAX_HEADERS: usize = 32;
const MAX_VALUE_BYTES: usize = 16 * 1024;
/// The headers that frame a request or describe its event.
const RESERVED: [&str; 10] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The headers, client certificate and authorities for one sink. The default is no login.
#[derive(Clone, Default, PartialEq)]
pub struct SinkLogin {
    pub(crate) headers: HeaderMap,
    pub(crate) identity: Option<Arc<Identity>>,
    pub(crate) ca_certs: Option<String>,
}

/// A client certificate with its chain and key, in PEM.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl Identity {
    pub(crate) fn parse(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), &'static str> {
        let chain = CertificateDer::pem_slice_iter(&self.chain).collect::<Result<Vec<_>, _>>().ok();
        let chain = chain.filter(|chain| !chain.is_empty()).ok_or("tls.crt holds no PEM certificate")?;
        Ok((chain, PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| "tls.key holds no unencrypted PEM key")?))
    }
}

impl SinkLogin {
    /// The reason of the condition for a Secret that is missing or unusable.
    pub const INVALID: &str = "InvalidSinkSecret";

    /// Reads the keys `token`, `username` and `password`, `header.<name>`, `tls.crt` and `tls.key`, and `ca.crt`.
    pub fn from_secret(secret: &SecretData) -> Result<Self, String> {
        let value = |key: &str| secret.get(key).map(|value| value.trim_ascii()).filter(|value| !value.is_empty());
        let mut login =
            Self { ca_certs: value("ca.crt").map(|pem| String::from_utf8_lossy(pem).into()), ..Self::default() };
        if let Some(token) = value("token") {
            login.add("token", AUTHORIZATION, &[b"Bearer ", token].concat())?;
        }
        // A password may end in a space, but a line break there comes from the file that it was read from.
        let password = secret.get("password").map(|it| it.strip_suffix(b"\n").unwrap_or(it));
        match (value("username"), password.map(|it| it.strip_suffix(b"\r").unwrap_or(it))) {
            (Some(user), Some(password)) => {
                let pair = BASE64_STANDARD.encode([user, b":", password].concat());
                login.add("username", AUTHORIZATION, format!("Basic {pair}").as_bytes())?;
            }
            (None, None) => {}
            _ => return Err("it needs both username and password, or neither".into()),
        }
        for (key, name) in secret.keys().filter_map(|key| Some((key, key.strip_prefix(HEADER_PREFIX)?))) {
            let name = HeaderName::try_from(name).map_err(|_| format!("{key} names no header"))?;
            if RESERVED.contains(&name.as_str()) || name.as_str().starts_with("ce-") {
                return Err(format!("{key} names a header that a login cannot set"));
            }
            login.add(key, name, value(key).ok_or_else(|| format!("{key} is empty"))?)?;
        }
        match (value("tls.crt"), value("tls.key")) {
            (Some(chain), Some(key)) => {
                let identity = Identity { chain: chain.into(), key: key.into() };
                identity.parse()?;
                login.identity = Some(Arc::new(identity));
            }
            (None, None) => {}
            _ => return Err("it needs both tls.crt and tls.key, or neither".into()),
        }
        if login.headers.is_empty() && login.identity.is_none() {
            return Err(
                "it holds no login: set token, username and password, header.<name>, or tls.crt and tls.key".into()
            );
        }
        Ok(login)
    }

    fn add(&mut self, key: &str, name: HeaderName, value: &[u8]) -> Result<(), String> {
        if self.headers.len() == MAX_HEADERS || value.len() > MAX_VALUE_BYTES {
            return Err(format!("{key} is past the limit of {MAX_HEADERS} headers of 16 KiB"));
        }
        let mut value = HeaderValue::from_bytes(value).map_err(|_| format!("{key} holds a control character"))?;
        value.set_sensitive(true);
        match self.headers.insert(&name, value) {
            Some(_) => Err(format!("{key} and another key both set the header {name}")),
            None => Ok(()),
        }
    }

    /// Whether it sets the header that a bearer token would.
    pub fn has_authorization(&self) -> bool {
        self.headers.contains_key(AUTHORIZATION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(pairs: &[(&str, &str)]) -> Result<SinkLogin, String> {
        SinkLogin::from_secret(&pairs.iter().map(|(key, value)| ((*key).into(), value.as_bytes().into())).collect())
    }

    #[test]
    fn values_from_files_give_the_same_headers() {
        for (secret, name, expected) in [
            (&[("token", "abc\n")][..], "authorization", "Bearer abc"),
            (&[("username", "u\n"), ("password", "p \r\n")], "authorization", "Basic dTpwIA=="),
            (&[("header.X-Api-Key", " k\r\n"), ("other", "")], "x-api-key", "k"),
        ] {
            let headers = login(secret).unwrap().headers;
            assert_eq!((headers.len(), headers[name].to_str().unwrap()), (1, expected));
        }
    }

    #[test]
    fn an_unusable_secret_is_refused_by_its_key() {
        for (secret, expected) in [
            (&[("apiKey", "s3cret")][..], "no login"),
            (&[("token", "s3cret\r\nHost: a")], "token holds a control character"),
            (&[("username", "s3cret")], "both username and password"),
            (&[("token", "s3cret"), ("header.Authorization", "s3cret")], "both set the header authorization"),
            (&[("header.Host", "s3cret")], "header.Host names a header that"),
            (&[("header.ce-id", "s3cret")], "header.ce-id names a header that"),
            (&[("header.", "s3cret")], "names no header"),
            (&[("tls.crt", "s3cret")], "both tls.crt and tls.key"),
            (&[("tls.crt", "s3cret"), ("tls.key", "s3cret")], "tls.crt holds no PEM"),
        ] {
            let error = login(secret).err().unwrap();
            assert!(error.contains(expected) && !error.contains("s3cret"), "{error}");
        }
    }
}
