//! The Inbound reconciler.

use std::sync::Arc;

use shared::{
    Failure, Object, Pass,
    api::conditions::{Condition, Status},
    cache::Store,
    children::Children,
    reconcile::{Outcome, Reconciler},
};

use super::{MigrationNotes, Workloads, migration, ready_streams};
use crate::{
    api::{Address, InboundSpec, InboundStatus},
    resources::inbound,
    settings::Settings,
    status::{self, AVAILABLE, SERVICE_READY, STREAM_READY},
};

pub(crate) struct InboundReconciler {
    pub(crate) settings: Arc<Settings>,
    pub(crate) cluster_domain: String,
    pub(crate) streams: Store,
    pub(crate) servers: Workloads,
    pub(crate) services: Children,
    pub(crate) migration_notes: MigrationNotes,
}

impl Reconciler for InboundReconciler {
    type Spec = InboundSpec;
    type Status = InboundStatus;

    const CONDITIONS: &'static [&'static str] = &[STREAM_READY, SERVICE_READY, AVAILABLE];

    async fn reconcile(
        &self,
        pass: &Pass,
        inbound: &Arc<Object>,
        spec: InboundSpec,
    ) -> Result<Outcome<InboundStatus>, Failure> {
        spec.validate()?;
        let stream = ready_streams(pass, &self.streams, inbound, [spec.stream_name.as_str()]);
        let service = self.services.ensure(pass, inbound, inbound::service(inbound)).await;
        let service = service.map_err(|failure| failure.or_reason("ServiceFailed"));
        let topic = stream.as_ref().ok().and_then(|statuses| statuses.first()?.topic.as_ref());
        let wanted = topic.map(|topic| inbound::deployment(inbound, &spec, topic, &self.settings));
        let servers = self.servers.run(pass, inbound, wanted).await;

        // Senders start when they see the address, and would stop if each outage removed it. It must never point to a
        // Service that another object owns.
        let had_address = Status::<InboundStatus>::of(inbound).fields.address.is_some();
        self.migration_notes
            .note(pass, inbound, had_address && servers.change.is_some(), || migration::of_inbound(&spec));
        let has_service =
            service.is_ok() || self.services.cached(pass, inbound, &inbound::service_name(inbound)).is_some();
        let is_addressable = has_service && (had_address || servers.scale.ready_replicas > 0);
        let address = is_addressable.then(|| Address { url: inbound::url(inbound, &self.cluster_domain) });
        let conditions = [Condition::of(STREAM_READY, &stream), Condition::of(SERVICE_READY, &service)];
        let conditions =
            conditions.into_iter().chain(servers.available).chain(status::ignored_annotations(inbound, &[]));
        let changes = service.ok().and_then(|it| it.describe("Service")).into_iter().chain(servers.change);
        let outcome = Outcome::new(InboundStatus { address, scale: servers.scale }, conditions);
        Ok(Outcome { provisional: servers.is_pending, ..outcome.with_changes("InboundReconciled", changes) })
    }
}
