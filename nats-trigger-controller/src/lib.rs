//! Serves Kubeless's NATSTrigger: delivers NATS messages to functions and sinks. `docs/nats-trigger.md` is the manual.
//!
//! On every replica, `reconcile` watches each trigger: `resolve` turns it into a plan, which `dispatch` carries out. On
//! the leader, it also manages the trigger's durable consumers, and `status` reports what that replica sees.

mod api;
mod client;
mod dispatch;
mod kubeless;
mod preview;
mod reconcile;
mod resolve;
mod settings;
mod status;
mod tenancy;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use shared::{
    Process,
    cache::{Scope, Store},
};

use self::{
    reconcile::{Subscriptions, TriggerBacklogs, TriggerReconciler},
    resolve::Resolver,
    settings::Flags,
};

const CONTROLLER: shared::process::Controller = shared::controller!(api::crds);

/// Runs the controller, or the sub-command that the command line names.
pub fn main() -> anyhow::Result<()> {
    shared::process::main(&CONTROLLER, start)
}

/// Loads the triggers, then starts the subscriptions and the reconciler.
async fn start(process: Process, flags: Flags) -> anyhow::Result<()> {
    let resolver = Arc::new(Resolver::new(&process, &flags)?);
    let namespace = kubeless::watched_namespace(process.cluster(), &flags.scope).await;
    let triggers = Store::load(process.cluster(), api::TRIGGER, Scope::default().in_namespace(&namespace)).await;
    if let Some(preview) = process.cluster().preview() {
        preview.tolerate(preview::MISSING_REFERENCES);
        shared::reconcile::start(&process, &triggers, preview::PreviewReconciler(resolver));
        return Ok(());
    }
    delivery::trace::start(CONTROLLER.name);
    let subscriptions = Subscriptions::start(&process, &triggers, resolver.clone(), &flags)?;
    let backlogs = TriggerBacklogs::start(&process, &triggers, &subscriptions);
    shared::reconcile::start(&process, &triggers, TriggerReconciler::new(&process, resolver, subscriptions, backlogs));
    Ok(())
}
