//! Decides whether a deleted ConsumerGroup takes its Kafka group, and so its offsets, with it.

use kafka::{Connector, Mechanism};
use shared::{Failure, Key, Object, Pass, Process, owner, watch::Mirror, work::Patience};

use crate::{
    api::{self, GROUP, GroupSpec},
    broker::{Error, Jobs, Request, Task},
    pool::PoolKind,
};

const REASON: &str = "DeleteConsumerGroupOffset";

pub(crate) struct Deletion {
    pub(crate) process: Process,
    /// Both are indexed by [`claim`].
    pub(crate) groups: Mirror,
    pub(crate) sources: Mirror,
    /// For a cluster that cannot be reached.
    pub(crate) patience: Patience,
}

/// The index term of the objects that use a Kafka group. Servers have many spellings, so they do not count.
pub(crate) fn claim(group_id: &str) -> String {
    format!("group.id={group_id}")
}

/// Without a policy, only an id that no user chose is deleted. An unreadable policy keeps.
fn wants_deletion(group: &Object) -> bool {
    let generated = match PoolKind::of(group) {
        Ok(PoolKind::Source) => {
            owner::controller(group).and(api::group_id(group)).is_some_and(|id| api::is_generated(&id))
        }
        other => other.is_ok(),
    };
    api::deletes_offsets(&group.annotations).is_ok_and(|policy| policy.unwrap_or(generated))
}

impl Deletion {
    /// The group's Consumers must be gone.
    pub(super) async fn run(
        &self,
        pass: &Pass,
        jobs: &Jobs,
        connector: &Connector,
        group: &Object,
    ) -> Result<(), Failure> {
        let Ok(GroupSpec { template, .. }) = group.parse("spec") else { return Ok(()) };
        let id = template.spec.configs.group_id();
        if !wants_deletion(group) || self.is_claimed(pass, group, id).await? {
            return Ok(());
        }
        let Ok(servers) = template.spec.configs.servers("spec") else { return Ok(()) };
        let (auth, topics) = (template.spec.auth(), &template.spec.topics);
        let cause = match connector.resolve_for(pass, &group.key.namespace, servers, auth, topics).await {
            // rdkafka's admin client cannot fetch a token. The offsets expire by themselves.
            Ok(connection) if connection.auth().mechanism() == Some(Mechanism::Msk) => return Ok(()),
            Ok(connection) => {
                let request = Request { connection, group_id: id.to_owned(), task: Task::DeleteGroup };
                match jobs.poll(pass, group, request) {
                    None => None,
                    Some(Err(Error::Other(cause))) => Some(cause),
                    Some(Ok(_)) => {
                        self.patience.reset(group);
                        return Ok(());
                    }
                    Some(Err(Error::HasMembers)) => {
                        self.patience.reset(group);
                        let remedy = format!("stop them, or annotate this object with {}=keep", api::DELETION_POLICY);
                        return Err(Failure::stalled(REASON, format!("Kafka group {id} still has members: {remedy}")));
                    }
                }
            }
            Err(failure) => Some(failure.message),
        };
        if self.patience.lasts(pass, group) {
            let failed = |cause| Failure::retry(REASON, format!("cannot delete Kafka group {id} yet: {cause}"));
            return Err(cause.map_or_else(Failure::pending, failed));
        }
        self.patience.reset(group);
        let message = format!("left Kafka group {id} behind: {}", cause.as_deref().unwrap_or("no answer"));
        tracing::warn!("gave up deleting the Kafka group");
        self.process.events().warning(&GROUP, group, "KafkaGroupLeft", &message);
        Ok(())
    }

    async fn is_claimed(&self, pass: &Pass, group: &Object, id: &str) -> Result<bool, Failure> {
        let needs_it = |other: &Object| other.uid != group.uid && !(other.deleting && wants_deletion(other));
        if self.groups.find(pass, &claim(id)).iter().any(|other| needs_it(other))
            || self.sources.find(pass, &claim(id)).iter().any(|source| !source.deleting)
        {
            return Ok(true);
        }
        // An owner that lives on makes its group again. Caches lag and a Lease does not fence, so ask the server.
        let Some(owner) = owner::controller(group) else { return Ok(false) };
        let (cluster, key) = (self.process.cluster(), Key::new(&group.key.namespace, &owner.name));
        let live = async { cluster.get(&cluster.discover(&owner.api_version, &owner.kind).await?, &key).await };
        match live.await {
            Ok(live) => Ok(live.is_some_and(|live| live.uid == owner.uid && !live.deleting)),
            Err(error) if error.is_not_found() => Ok(false),
            // Offsets that are kept in vain expire by themselves.
            Err(error) if error.is_forbidden() => Ok(true),
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{UID, group};

    #[test]
    fn a_group_that_a_user_named_is_kept_unless_the_policy_says_otherwise() {
        let generated = format!("knative-kafka-source-{UID}");
        for (owner, id, policy, deleted) in [
            (Some("KafkaSource"), generated.as_str(), "", true),
            (Some("KafkaSource"), &generated, "keep", false),
            (Some("KafkaSource"), &generated, "kep", false),
            (Some("KafkaSource"), "mine", "", false),
            (Some("KafkaSource"), "mine", "delete", true),
            (Some("Trigger"), "knative-trigger-ns-a", "", true),
            (Some("Other"), "mine", "", false),
            (None, &generated, "", false),
        ] {
            let owner = owner
                .map(|kind| json!({"apiVersion": "a/v1", "kind": kind, "name": "o", "uid": "u", "controller": true}));
            let group = group(json!({
                "metadata": {"ownerReferences": Vec::from_iter(owner), "annotations": {api::DELETION_POLICY: policy}},
                "spec": {"template": {"spec": {"configs": {"Configs": {"group.id": id}}}}},
            }));
            assert_eq!(wants_deletion(&group), deleted, "{id} {policy}");
        }
    }
}
