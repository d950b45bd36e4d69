//! The webhook's certificate. The leader keeps it in a Secret, so no cert-manager is needed.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use shared::{Failure, Object, api::certificates};
use x509_parser::extensions::GeneralName;

const DAY: SignedDuration = SignedDuration::from_hours(24);
const LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 365);
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(24 * 90);
pub(super) const CHECK_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// The `data` of the Secret. The certificate is self-signed, and so its own authority.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Credentials {
    #[serde(rename = "tls.crt")]
    pub(super) certificate: ByteString,
    #[serde(rename = "tls.key")]
    pub(super) key: ByteString,
    /// The CA bundle: this certificate and the previous one, which replicas serve until the API server trusts the new
    /// one.
    #[serde(rename = "ca.crt")]
    pub(super) trusted: ByteString,
}

impl Credentials {
    pub(super) fn of(secret: &Object) -> Option<Self> {
        secret.parse("data").ok()
    }

    pub(super) fn issue(host: &str, now: Timestamp, previous: Option<&Self>) -> Result<Self, Failure> {
        let failed =
            |error: rcgen::Error| Failure::retry(Failure::INTERNAL, format!("cannot issue a certificate: {error}"));
        let date = |at: Timestamp| {
            let date = at.to_zoned(TimeZone::UTC).date();
            rcgen::date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
        };
        let mut params = rcgen::CertificateParams::new([host.to_owned()]).map_err(failed)?;
        // A day early, because the API server's clock may be behind ours.
        (params.not_before, params.not_after) = (date(now - DAY), date(now + LIFETIME));
        let key = rcgen::KeyPair::generate().map_err(failed)?;
        let certificate = params.self_signed(&key).map_err(failed)?.pem().into_bytes();
        let previous = previous.map(|previous| previous.certificate.0.as_slice()).unwrap_or_default();
        Ok(Self {
            trusted: ByteString([&certificate, previous].concat()),
            certificate: ByteString(certificate),
            key: ByteString(key.serialize_pem().into_bytes()),
        })
    }

    /// Whether these credentials are consistent, issued for `host`, and not yet due for renewal.
    pub(super) fn is_valid_for(&self, host: &str, now: Timestamp) -> bool {
        let Some(der) = certificates::valid(&String::from_utf8_lossy(&self.certificate.0)).next() else { return false };
        let Ok((_, certificate)) = x509_parser::parse_x509_certificate(&der) else { return false };
        let names = certificate.subject_alternative_name().ok().flatten();
        let key = rcgen::KeyPair::from_pem(&String::from_utf8_lossy(&self.key.0));
        names.is_some_and(|names| names.value.general_names.contains(&GeneralName::DNSName(host)))
            && key.is_ok_and(|key| key.public_key_raw() == &*certificate.public_key().subject_public_key.data)
            && self.trusted.0.starts_with(&self.certificate.0)
            && certificate.validity().not_after.timestamp() > (now + RENEW_BEFORE).as_second()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_replaced_when_old_misnamed_or_mismatched() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let first = Credentials::issue("a.b.svc", now, None).unwrap();
        assert!(first.is_valid_for("a.b.svc", now + DAY * 270));
        assert!(!first.is_valid_for("a.b.svc", now + DAY * 280));
        assert!(!first.is_valid_for("other.b.svc", now));

        let second = Credentials::issue("a.b.svc", now, Some(&first)).unwrap();
        assert_eq!(second.trusted.0, [second.certificate.0.clone(), first.certificate.0].concat());
        assert!(!Credentials { key: first.key, ..second }.is_valid_for("a.b.svc", now));
    }
}
