//! The path at which the binding webhook answers, which only the API server knows.
//!
//! An answer holds a sink's address, and any pod can reach the port. The API server shows no credentials by default,
//! so the path is the proof. The error of a refused request quotes the path, so only an entry that refuses nothing has it.

use serde_json::Value;
use shared::Failure;
use subtle::ConstantTimeEq;

use crate::resources::webhook_entries::LENIENT;

pub(super) const PREFIX: &str = "/sinkbindings/";

/// The path that the configuration's `entries` have, if the leader has made one.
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

/// Takes the same time wherever the two differ.
pub(super) fn matches(entries: &[Value], requested: &str) -> bool {
    of(entries).is_some_and(|path| path.as_bytes().ct_eq(requested.as_bytes()).into())
}
