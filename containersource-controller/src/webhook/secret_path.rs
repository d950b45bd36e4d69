//! The path at which the binding webhook answers, which only the API server knows.
//!
//! A response holds a sink's address, and any pod can reach the port. The API server sends no credentials by default,
//! so the path authenticates it. The error of a rejected request quotes the path, so only the lenient entry, which
//! never rejects, uses it.

use serde_json::Value;
use shared::Failure;
use subtle::ConstantTimeEq;

use crate::resources::webhook_entries::LENIENT;

pub(super) const PREFIX: &str = "/sinkbindings/";

/// The secret path in the configuration's `entries`, if the leader has generated one.
pub(super) fn of(entries: &[Value]) -> Option<&str> {
    let entry = entries.iter().find(|entry| entry["name"] == LENIENT)?;
    entry["clientConfig"]["service"]["path"].as_str().filter(|path| path.starts_with(PREFIX))
}

/// Gives the `entries` a path, unless they have one.
pub(super) fn ensure(entries: &mut [Value]) -> Result<(), Failure> {
    if of(entries).is_some() {
        return Ok(());
    }
    let mut random = [0; 24];
    #[expect(deprecated, reason = "ring, the provider that kube uses, has no post-quantum ciphers")]
    let filled = rustls::crypto::ring::default_provider().secure_random.fill(&mut random);
    filled.map_err(|_| Failure::retry(Failure::INTERNAL, "the system gives no random bytes"))?;
    // Each part of a webhook's path must be a DNS name.
    let secret = String::from_iter(random.map(|byte| format!("{byte:02x}")));
    for entry in entries.iter_mut().filter(|entry| entry["name"] == LENIENT) {
        entry["clientConfig"]["service"]["path"] = format!("{PREFIX}{secret}").into();
    }
    Ok(())
}

/// Whether `requested` is the secret path, compared in constant time.
pub(super) fn matches(entries: &[Value], requested: &str) -> bool {
    of(entries).is_some_and(|path| path.as_bytes().ct_eq(requested.as_bytes()).into())
}
