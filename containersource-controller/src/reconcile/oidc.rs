//! Keeps a fresh OIDC token for each binding whose sink has an audience.

use std::sync::Arc;

use jiff::Timestamp;
use shared::{
    Cluster, Failure, Kind, Object, Pass,
    api::{
        conditions::{Condition, ConditionStatus},
        knative,
    },
    cache::Scope,
    children::{self, Children, OptionalKind},
};

use crate::{
    api::{BINDING, BindingStatus},
    resources::{PREDECESSORS, names, oidc},
    status::{IDENTITY_CREATED, TOKEN_CREATED},
    watched_object::WatchedObject,
};

// Knative's reasons, which alerts may match on.
const DISABLED: &str = "authentication-oidc feature disabled";
const NO_AUDIENCE: &str = "Sink has no audience defined";
const NO_IDENTITY: &str = "Unable to resolve service account for OIDC authentication";
const NO_TOKEN: &str = "Unable to reconcile OIDC token secret";

pub(crate) struct Oidc {
    cluster: Cluster,
    features: WatchedObject,
    /// Watched from their first use, so that a cluster without OIDC need not grant access to them.
    accounts: OptionalKind,
    secrets: OptionalKind,
}

/// The OIDC fields and conditions of a binding's status.
pub(super) struct OidcStatus {
    pub(super) account: Option<String>,
    pub(super) secret: Option<String>,
    pub(super) identity: Condition,
    pub(super) token: Condition,
}

impl Oidc {
    pub(crate) fn new(cluster: &Cluster, features: WatchedObject) -> Self {
        let labelled = Scope::default().labelled(knative::oidc::selector());
        let [accounts, secrets] = [Kind::SERVICE_ACCOUNT, Kind::SECRET]
            .map(|kind| OptionalKind::new(cluster, kind, labelled.clone(), PREDECESSORS));
        Self { cluster: cluster.clone(), features, accounts, secrets }
    }

    /// Ensures or removes the binding's ServiceAccount and token. After a failure the names in `status` are kept, so
    /// that pods keep their current token.
    pub(super) async fn reconcile(&self, pass: &Pass, binding: &Object, status: &BindingStatus) -> OidcStatus {
        let previous_account = status.sink.auth.as_ref().map(|auth| auth.service_account_name.clone());
        let previous_secret = status.oidc_token_secret_name.clone();
        let enabled = knative::is_enabled(self.features.get(pass).as_deref(), knative::oidc::FEATURE);
        let audience = match &status.sink.sink_audience {
            Some(audience) if enabled => audience,
            // The sink has no address, but the running pods still mount the Secret.
            None if enabled && status.sink.sink_uri.is_none() && previous_secret.is_some() => {
                let waiting = |type_| Condition::unknown(type_, "NoAddressable", "the token is not renewed");
                return OidcStatus {
                    account: previous_account,
                    secret: previous_secret,
                    identity: waiting(IDENTITY_CREATED),
                    token: waiting(TOKEN_CREATED),
                };
            }
            _ => {
                let reason = if enabled { NO_AUDIENCE } else { DISABLED };
                return self.remove_identity(pass, binding, previous_secret, reason).await;
            }
        };
        let account = self.ensure_account(pass, binding).await.map_err(|failure| failure.with_reason(NO_IDENTITY));
        let token = match &account {
            Ok(account) => self.ensure_token(pass, binding, account, audience).await,
            Err(failure) => Err(failure.clone()),
        };
        let token = token.map_err(|failure| failure.with_reason(NO_TOKEN));
        OidcStatus {
            identity: Condition::of(IDENTITY_CREATED, &account),
            account: account.ok().map(|account| account.key.name.clone()).or(previous_account),
            secret: token.is_ok().then(|| names::token_secret(&binding.key.name)).or(previous_secret),
            token: Condition::of(TOKEN_CREATED, &token),
        }
    }

    async fn remove_identity(
        &self,
        pass: &Pass,
        binding: &Object,
        previous_secret: Option<String>,
        reason: &str,
    ) -> OidcStatus {
        let pruned = match &previous_secret {
            Some(name) => self.remove_token(pass, binding, name).await,
            None => Ok(()),
        };
        let not_needed = |type_| Condition::new(type_, ConditionStatus::True, reason, "");
        let (secret, token) = match pruned {
            Ok(()) => (None, not_needed(TOKEN_CREATED)),
            Err(failure) => (previous_secret, Condition::failed(TOKEN_CREATED, &failure.with_reason(NO_TOKEN))),
        };
        OidcStatus { account: None, secret, identity: not_needed(IDENTITY_CREATED), token }
    }

    async fn remove_token(&self, pass: &Pass, binding: &Object, name: &str) -> Result<(), Failure> {
        let secrets = granted(pass, &self.secrets).await?;
        let is_issued_by_knative = |secret: Arc<Object>| !children::is_adopted(&secret);
        if self.features.get(pass).is_none() && secrets.cached(pass, binding, name).is_some_and(is_issued_by_knative) {
            let advice = "set the chart's knativeNamespace to where Knative's is";
            let message =
                format!("Knative issued this token, but there is no ConfigMap {}: {advice}", self.features.key);
            return Err(Failure::stalled(NO_TOKEN, message));
        }
        secrets.prune(pass, binding, &[]).await.map(drop)
    }

    /// Ensures the binding's ServiceAccount. Fails if the binding does not own it, so that no token is ever minted for
    /// another account.
    async fn ensure_account(&self, pass: &Pass, binding: &Object) -> Result<Arc<Object>, Failure> {
        let accounts = granted(pass, &self.accounts).await?;
        Ok(accounts.ensure(pass, binding, knative::oidc::account(&BINDING, binding)).await?.object)
    }

    async fn ensure_token(
        &self,
        pass: &Pass,
        binding: &Object,
        account: &Object,
        audience: &str,
    ) -> Result<(), Failure> {
        let secrets = granted(pass, &self.secrets).await?;
        let live = secrets.live(pass, binding, &names::token_secret(&binding.key.name)).await?;
        let with_time_left = |token: String| {
            oidc::time_to_renewal(&token, account, audience, Timestamp::now()).map(|left| (token, left))
        };
        let (token, left) =
            match live.as_deref().and_then(oidc::token_in).and_then(with_time_left) {
                Some(fresh) => fresh,
                // Storing a token that is already due for renewal would mint tokens in a loop.
                None => with_time_left(knative::oidc::mint(&self.cluster, &account.key, audience).await?).ok_or_else(
                    || Failure::retry(NO_TOKEN, "a new token is already due for renewal: check this node's clock"),
                )?,
            };
        secrets.apply(live, oidc::secret(binding, &token)).await?;
        pass.requeue_after(left);
        Ok(())
    }
}

async fn granted(pass: &Pass, kind: &OptionalKind) -> Result<Children, Failure> {
    kind.get(pass).await.map_err(|error| match error.is_forbidden() {
        true => Failure::retry(NO_IDENTITY, format!("{error}; have the admin set the chart's value rbac.oidc")),
        false => error.into(),
    })
}
