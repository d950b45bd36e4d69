//! Looks up what a trigger refers to, and makes its plan. Every read is from a cache that follows changes.

mod connection;
mod resolved;
mod targets;

use std::sync::Arc;

use shared::{
    Failure, Object, Pass, Process,
    api::conditions,
    tenancy::{Rules, Secrets},
};

pub(crate) use self::resolved::{Resolved, Sink};
use self::{connection::ConnectionResolver, targets::TargetResolver};
use crate::{
    api::{self, ConnectionSpec, Order, Source, Spec, Status, annotations},
    dispatch::{ConnectionSettings, Plan, RedrivePlan},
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
        let secrets = Secrets::by_name(process.cluster()).granted_by("rbac.secrets");
        Ok(Self {
            connections: ConnectionResolver::new(process, flags, secrets.clone())?,
            targets: TargetResolver::new(process, flags, secrets),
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
        if let Some(subject) = &trigger.options.dead_letter_subject {
            allowed
                .check(subject)
                .map_err(|it| Failure::stalled(it.reason, format!("spec.deadLetterSubject: {}", it.message)))?;
        }
        let found = self.targets.find(pass, namespace, &trigger, before, admit).await?;

        let (redrive, skipped) =
            (annotations::redrive(object, &trigger), annotations::skipped(object, &trigger.source));
        let mut ignored = ignored_fields(object, &trigger);
        ignored.extend(annotations::unknown(object));
        ignored.extend(skipped.as_ref().err().map(|failure| failure.message.clone()));
        let resolved = Resolved {
            source: trigger.source.clone(),
            paused: trigger.paused,
            is_ordered: trigger.options.order != Order::None,
            targets: found.routes.iter().map(|(target, _)| target.clone()).collect(),
            sink: found.sink,
            dead_letter_sink: found.dead_letter_sink,
            unresolved: found.unresolved,
            ignored,
            replay: annotations::replay(object, &trigger.source),
            redrive_id: redrive
                .as_ref()
                .map(|it| it.as_ref().map(|redrive| redrive.id.clone()))
                .map_err(Failure::clone),
        };
        // The leader tells the data path through status what kind of stream it is, and where a redrive ends.
        let Status { durables, redrive: begun, redrives, mut replays, .. } =
            conditions::Status::<Status>::of(object).fields;
        let shares_durable = matches!(&trigger.source, Source::Stream(wanted)
            if durables.is_some_and(|it| it.stream == wanted.stream && it.shared == Some(true)));
        let redrive = redrive
            .ok()
            .flatten()
            .zip(begun)
            .filter(|(request, begun)| request.id == begun.id && !redrives.contains(&begun.id));
        let plan = Plan {
            settings,
            allowed,
            source: trigger.source,
            targets: found.routes,
            options: Arc::new(trigger.options),
            paused: trigger.paused,
            shares_durable,
            skipped: skipped.unwrap_or_default(),
            last_replay: replays.pop(),
            redrive: redrive.map(|(request, begun)| Arc::new(RedrivePlan { request, begun })),
        };
        Ok((plan, resolved))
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
