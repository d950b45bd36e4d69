//! The ServiceAccount and token Secret of a binding.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};
use shared::{Object, api::knative::oidc::LABEL, children::owner};

use super::names;
use crate::api::BINDING;

/// How long before its expiry a token is renewed: enough for the kubelet to refresh the file, and for a controller
/// outage.
const RENEW_BEFORE_SECONDS: i64 = 35 * 60;

pub(crate) fn secret(binding: &Object, token: &str) -> Value {
    json!({
        "metadata": {
            "name": names::token_secret(&binding.key.name),
            "namespace": binding.key.namespace,
            "labels": {LABEL.0: LABEL.1},
            "ownerReferences": [owner::controller_reference(&BINDING, binding, false)],
        },
        "type": "Opaque",
        "data": {"token": ByteString(token.into())},
    })
}

pub(crate) fn token_in(secret: &Object) -> Option<String> {
    #[derive(Deserialize)]
    struct Data {
        token: ByteString,
    }
    String::from_utf8(secret.parse::<Data>("data").ok()?.token.0).ok()
}

/// The time until `token` is due for renewal. `None` if it is due, or is for another account or audience. Its signature
/// is left to the receiver to check.
pub(crate) fn time_to_renewal(token: &str, account: &Object, audience: &str, now: Timestamp) -> Option<Duration> {
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    let fits = claims["aud"] == json!([audience]) && claims["kubernetes.io"]["serviceaccount"]["uid"] == account.uid;
    let left = claims["exp"].as_i64()?.checked_sub(now.as_second() + RENEW_BEFORE_SECONDS)?;
    (fits && left > 0).then(|| Duration::from_secs(left.unsigned_abs()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::object;

    #[test]
    fn a_token_stays_while_it_fits_and_has_over_35_minutes_left() {
        let token = |audience: &str, uid: &str, expires: i64| {
            let claims = json!({"aud": [audience], "exp": expires, "kubernetes.io": {"serviceaccount": {"uid": uid}}});
            format!("header.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
        };
        for (token, expected) in [
            (token("sink", "uid-a", 3600), Some(25 * 60)),
            (token("sink", "uid-a", 35 * 60), None),
            (token("sink", "uid-a", i64::MIN), None),
            (token("other", "uid-a", 3600), None),
            (token("sink", "uid-of-a-deleted-account", 3600), None),
            ("not a token".to_owned(), None),
        ] {
            let left = time_to_renewal(&token, &object("a", json!({})), "sink", Timestamp::UNIX_EPOCH);
            assert_eq!(left, expected.map(Duration::from_secs), "{token}");
        }
    }
}
