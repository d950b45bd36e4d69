//! The OIDC tokens of one Consumer.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use shared::{Cluster, Failure, Key, Pass, knative::oidc, owner, watch::Lookup};

use crate::api::Subject;

/// Of the hour that a token lasts. The rest bridges an outage of the API server.
const RENEW_AFTER: Duration = Duration::from_secs(20 * 60);
const USABLE_FOR: Duration = Duration::from_secs(55 * 60);

/// By the account's UID and the audience.
#[derive(Default)]
pub(super) struct Tokens(Mutex<HashMap<(String, String), (Instant, String)>>);

impl Tokens {
    /// For a pass that cannot renew them. If they have not run out yet, `pass` reruns when the first does.
    pub(super) fn have_run_out(&self, pass: &Pass) -> bool {
        let oldest = self.0.lock().values().map(|(at, _)| at.elapsed()).max();
        oldest.is_some_and(|age| USABLE_FOR.checked_sub(age).inspect(|left| pass.again_in(*left)).is_none())
    }

    pub(super) async fn get(
        &self,
        pass: &Pass,
        cluster: &Cluster,
        accounts: &Lookup,
        key: &Key,
        subject: &Subject,
        audience: &str,
    ) -> Result<String, Failure> {
        let refused =
            |problem: &str| Failure::stalled("ConsumerBinding", format!("ServiceAccount {} {problem}", key.name));
        let fresh = async {
            let account =
                accounts.get(pass, &oidc::SERVICE_ACCOUNT, key).await?.ok_or_else(|| refused("does not exist"))?;
            let is_its_own = owner::controller(&account).is_some_and(|owner| owner.uid == subject.uid);
            if !is_its_own || account.labels.get(oidc::LABEL.0).is_none_or(|value| value != oidc::LABEL.1) {
                let (kind, name) = (&subject.kind, &subject.name);
                return Err(refused(&format!(
                    "must be controlled by {kind} {name}, and labelled {}",
                    oidc::selector()
                )));
            }
            let slot = (account.uid.clone(), audience.to_owned());
            let kept = self.0.lock().get(&slot).filter(|(at, _)| at.elapsed() < RENEW_AFTER).cloned();
            let (at, token) = match kept {
                Some(kept) => kept,
                None => (Instant::now(), oidc::mint(cluster, key, audience).await?),
            };
            let mut tokens = self.0.lock();
            tokens.retain(|_, (at, _)| at.elapsed() < USABLE_FOR);
            tokens.insert(slot, (at, token.clone()));
            pass.again_in(RENEW_AFTER.saturating_sub(at.elapsed()));
            Ok(token)
        };
        fresh.await.map_err(|failure: Failure| {
            let usable = self.0.lock().iter().any(|((_, to), (at, _))| to == audience && at.elapsed() < USABLE_FOR);
            pass.again_in(Duration::from_secs(15));
            // A sink answers an expired token with 401, which is final. The member must stop before that.
            if usable {
                failure
            } else {
                Failure::stalled("ConsumerBinding", format!("no OIDC token: {}", failure.message))
            }
        })
    }
}
