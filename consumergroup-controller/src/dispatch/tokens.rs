//! The OIDC tokens of one Consumer.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use shared::{Cluster, Failure, Key, Pass, api::knative::oidc};
use tokio::time::Instant;

/// The age at which a token is renewed. It lasts an hour, and the rest bridges an outage of the API server.
const RENEW_AFTER: Duration = Duration::from_secs(20 * 60);
const USABLE_FOR: Duration = Duration::from_secs(55 * 60);
const RETRY_DELAY: Duration = Duration::from_secs(15);

/// A ServiceAccount that the controller lets the Consumer use.
pub(super) struct Account {
    pub(super) key: Key,
    pub(super) uid: String,
}

/// A cache of tokens, by the account's UID and the audience.
#[derive(Default)]
pub(super) struct Tokens(Mutex<HashMap<(String, String), (Instant, String)>>);

impl Tokens {
    /// A token, and until when it may be sent. `pass` reruns when it is to be renewed.
    pub(super) async fn get(
        &self,
        pass: &Pass,
        cluster: &Cluster,
        account: &Account,
        audience: &str,
    ) -> Result<(String, Instant), Failure> {
        let slot = (account.uid.clone(), audience.to_owned());
        let cached = self.0.lock().get(&slot).cloned();
        // If minting fails, a member with a cached token keeps running, and one without must stop.
        let failure = if cached.is_some() { Failure::retry } else { Failure::stalled };
        let (at, token) = match cached.filter(|(at, _)| at.elapsed() < RENEW_AFTER) {
            Some(cached) => cached,
            None => {
                let failed = |cause: Failure| {
                    pass.requeue_after(RETRY_DELAY);
                    failure("ConsumerBinding", format!("no OIDC token: {}", cause.message))
                };
                (Instant::now(), oidc::mint(cluster, &account.key, audience).await.map_err(failed)?)
            }
        };
        let mut tokens = self.0.lock();
        tokens.retain(|_, (at, _)| at.elapsed() < USABLE_FOR);
        tokens.insert(slot, (at, token.clone()));
        pass.requeue_after(RENEW_AFTER.saturating_sub(at.elapsed()));
        Ok((token, at + USABLE_FOR))
    }
}
