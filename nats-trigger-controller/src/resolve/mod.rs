//! Looks up what a trigger refers to, and makes its plan. Every read is from a cache that follows changes.

mod connection;
mod resolved;
mod targets;

use shared::{Failure, Object, Pass, Process, tenancy::Rules};

pub(crate) use self::resolved::{Resolved, Sink};
use self::{connection::ConnectionResolver, targets::TargetResolver};
use crate::{
    api::{self, ConnectionSpec, DurablesStatus, Source, Spec},
    dispatch::{ConnectionSettings, Plan},
    settings::Flags,
    tenancy::{AllowedSubjects, SubjectPattern},
};

pub(crate) struct Resolver {
    connections: ConnectionResolver,
    targets: TargetResolver,
    subject_rules: Rules<SubjectPattern>,
}

impl Resolver {
    pub(crate) fn new(process: &Process, flags: &Flags) -> anyhow::Result<Self> {
        Ok(Self {
            connections: ConnectionResolver::new(process, flags)?,
            targets: TargetResolver::new(process, flags),
            subject_rules: flags.allowed_subjects.clone(),
        })
    }

    /// `before` is what the same spec resolved to last time. `admit` may refuse the number of its targets.
    pub(crate) async fn resolve(
        &self,
        pass: &Pass,
        object: &Object,
        before: Option<&Resolved>,
        admit: impl FnOnce(usize) -> Result<(), Failure>,
    ) -> Result<(Plan, Resolved), Failure> {
        let namespace = &object.key.namespace;
        let trigger = object.parse::<Spec>("spec")?.validate()?;
        let settings = self.settings(pass, namespace, &trigger.connection).await?;
        let own_identity = trigger.connection.is_set() && settings.has_identity();
        let exempt =
            own_identity && !self.subject_rules.is_empty() && self.connections.controller_has_identity(pass).await?;
        let allowed = match exempt {
            true => AllowedSubjects::All,
            false => AllowedSubjects::of(namespace, &self.subject_rules, !own_identity && settings.has_identity()),
        };
        // What a bound consumer reads, only the server knows.
        if let Source::Subject { topic, .. } | Source::Stream(api::Durables { topic, .. }) = &trigger.source {
            allowed.check(topic)?;
        }
        let found = self.targets.find(pass, namespace, &trigger, before, admit).await?;

        let resolved = Resolved {
            source: trigger.source.clone(),
            paused: trigger.paused,
            targets: found.routes.iter().map(|(target, _)| target.clone()).collect(),
            sink: found.sink,
            dead_letter_sink: found.dead_letter_sink,
            unresolved: found.unresolved,
            ignored: ignored_fields(object, &trigger),
        };
        let api::Trigger { source, concurrency, paused, holds, .. } = trigger;
        // The leader asks what kind of stream it is, and tells the other replicas through status.
        let shares_durable = matches!(&source, Source::Stream(wanted)
            if DurablesStatus::of(object).is_some_and(|it| it.stream == wanted.stream && it.shared == Some(true)));
        Ok((
            Plan { settings, allowed, source, targets: found.routes, concurrency, paused, holds, shares_durable },
            resolved,
        ))
    }

    pub(crate) async fn settings(
        &self,
        pass: &Pass,
        namespace: &str,
        spec: &ConnectionSpec,
    ) -> Result<ConnectionSettings, Failure> {
        self.connections.settings(pass, namespace, spec).await
    }
}

fn ignored_fields(object: &Object, trigger: &api::Trigger) -> Vec<String> {
    let mut paths: Vec<_> = api::unknown_fields(object).map(|name| format!("spec.{name}")).collect();
    for (path, sink) in [("spec.sink", &trigger.sink), ("spec.delivery.deadLetterSink", &trigger.dead_letter_sink)] {
        if sink.as_ref().is_some_and(|sink| sink.audience.is_some()) {
            paths.push(format!("{path}.audience"));
        }
    }
    paths
}
