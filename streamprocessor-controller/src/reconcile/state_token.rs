//! Creates the Secret whose token admits to a processor's state. The controller may not read Secrets, so it goes by
//! status and by the engines' reports.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use shared::{Cluster, Failure, Kind, Object, Pass, api::conditions::Condition};
use tokio::time::Instant;

use crate::{
    api::{ProcessorSpec, ProcessorStatus},
    resources::processor::{state_secret, state_secret_name},
    status::Engines,
};

const STATE_READABLE: &str = "StateReadable";
/// How long a kubelet may take to show a new Secret to a running pod.
const KUBELET_SYNC: Duration = Duration::from_secs(120);

pub(crate) struct StateTokens {
    cluster: Cluster,
    /// When a Secret was last known to exist, by its processor's UID and by whether an engine lacked it then. Status
    /// and reports both lag behind a create.
    created: Mutex<HashMap<(String, bool), Instant>>,
}

impl StateTokens {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), created: Mutex::default() }
    }

    /// Creates the Secret if it may be missing, and records its name in `status`. The condition tells of a failure.
    pub(super) async fn ensure(
        &self,
        pass: &Pass,
        processor: &Object,
        spec: &ProcessorSpec,
        engines: &Engines,
        status: &mut ProcessorStatus,
    ) -> Option<Condition> {
        let was_created = status.state_secret.take().is_some();
        if !spec.is_stateful() {
            return None;
        }
        let is_lacked = engines.reported().any(|report| report.lacks_token);
        if is_lacked {
            pass.requeue_after(KUBELET_SYNC);
        }
        // A preview has no token to show, and may not be allowed to ask whether the Secret exists.
        if (is_lacked || !was_created)
            && self.cluster.preview().is_none()
            && let Err(failure) = self.create(processor, is_lacked).await
        {
            return Some(Condition::failed(STATE_READABLE, &failure.or_reason("SecretFailed")));
        }
        status.state_secret = Some(state_secret_name(processor));
        None
    }

    async fn create(&self, processor: &Object, is_lacked: bool) -> Result<(), Failure> {
        let key = (processor.uid.clone(), is_lacked);
        if self.created.lock().get(&key).is_some_and(|at| at.elapsed() < KUBELET_SYNC) {
            return Ok(());
        }
        match self.cluster.create(&Kind::SECRET, &processor.key.namespace, &state_secret(processor, &token()?)).await {
            Err(error) if !error.is_conflict() => return Err(error.into()),
            _ => {}
        }
        let mut created = self.created.lock();
        if created.len() == created.capacity() {
            created.retain(|_, at| at.elapsed() < KUBELET_SYNC);
        }
        created.insert(key, Instant::now());
        Ok(())
    }
}

fn token() -> Result<String, Failure> {
    let mut bytes = [0; 32];
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, which random bytes do not need")]
    let filled = rustls::crypto::ring::default_provider().secure_random.fill(&mut bytes);
    filled.map_err(|_| Failure::retry(Failure::INTERNAL, "the system has no random numbers for a token"))?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
}
