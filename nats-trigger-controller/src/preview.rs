//! What `render` and `plan` run in place of the subscriptions, which would take messages away from their targets.

use std::sync::Arc;

use serde::de::IgnoredAny;
use shared::{
    Failure, Object, Pass,
    reconcile::{Outcome, Reconciler},
};

use crate::{
    api::{Source, Status},
    dispatch::{Health, TargetId},
    reconcile::TriggerReconciler,
    resolve::Resolver,
    status,
};

/// The reasons that only mean that something is not in the files.
pub(crate) const MISSING_REFERENCES: &[&str] = &["NoService", "NoTargets", "SecretNotFound"];

pub(crate) struct Unsubscribed(pub(crate) Arc<Resolver>);

impl Reconciler for Unsubscribed {
    type Spec = IgnoredAny;
    type Status = Status;

    const CONDITIONS: &'static [&'static str] = TriggerReconciler::CONDITIONS;
    const FINALIZER: Option<&'static str> = TriggerReconciler::FINALIZER;

    async fn reconcile(&self, pass: &Pass, object: &Arc<Object>, _: IgnoredAny) -> Result<Outcome<Status>, Failure> {
        let (plan, resolved) = self.0.resolve(pass, object, None).await?;
        let source = match &resolved.source {
            Source::Subject { topic, .. } => format!("subject {topic}"),
            Source::Stream(durables) => format!("subject {} of stream {}", durables.topic, durables.stream),
            Source::Consumer { stream, name, .. } => format!("consumer {name} of stream {stream}"),
        };
        let sink = resolved.sink.as_ref().and_then(|sink| sink.uri.as_deref()).unwrap_or("its sink");
        let targets = resolved.targets.iter().map(|target| match target {
            TargetId::Function(name) => format!("Function {name}"),
            TargetId::Sink => sink.to_owned(),
        });
        if !resolved.targets.is_empty() && !resolved.paused {
            pass.note(format!("delivers {source} to {}", Vec::from_iter(targets).join(", ")));
        }
        Ok(status::of(&resolved, plan.settings.address(), &Health::Active, &Health::Active))
    }
}
