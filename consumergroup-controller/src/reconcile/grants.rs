//! Lets the dispatchers read the Secrets that Consumers name, and no others.
//!
//! A dispatcher parses bytes from brokers that tenants choose, so its ServiceAccount has no general right to read
//! Secrets.

use shared::{Failure, Key, Object, Pass, Process, children::Children};

use crate::{
    api::{ConsumerSpec, DeliveryOptions},
    resources::{
        self,
        grant::{self, BINDING, ROLE},
    },
};

/// `None` if the admin has not named the dispatchers' account, and so grants its rights in another way.
pub(crate) struct Grants(Option<Rbac>);

struct Rbac {
    account: Key,
    roles: Children,
    bindings: Children,
}

impl Grants {
    pub(crate) async fn start(process: &Process, account: Option<String>) -> Self {
        let Some(account) = account else { return Self(None) };
        let roles = Children::load(process.cluster(), ROLE, resources::labelled(), &[]).await;
        let bindings = Children::load(process.cluster(), BINDING, resources::labelled(), &[]).await;
        Self(Some(Rbac { account: Key::new(process.namespace(), account), roles, bindings }))
    }

    pub(super) async fn reconcile(
        &self,
        pass: &Pass,
        consumer: &Object,
        spec: &ConsumerSpec,
        options: &DeliveryOptions,
    ) -> Result<(), Failure> {
        let Some(Rbac { account, roles, bindings }) = &self.0 else { return Ok(()) };
        let auth = spec.auth();
        let mut secrets = auth.own_secrets(&consumer.key.namespace);
        secrets.extend(options.sink_secret.as_deref());
        let (role, binding) = grant::build(consumer, &secrets, account).unzip();
        roles.ensure_only(pass, consumer, role).await?;
        bindings.ensure_only(pass, consumer, binding).await
    }
}
