//! Serves Kubeless's NATSTrigger: delivers NATS messages to functions and sinks.
//!
//! On every replica, `subscribe` follows each trigger: `resolve` turns it into a plan, which `dispatch` carries out.
//! On the leader, `reconcile` keeps the trigger's durable consumers, and `status` tells what that replica sees.

mod api;
mod dispatch;
mod flags;
mod kubeless;
mod preview;
mod reconcile;
mod resolve;
mod status;
mod subscribe;
mod tenancy;

use std::sync::Arc;

use shared::{
    Process,
    process::Controller,
    watch::{Mirror, Scope},
};

use self::{flags::Flags, reconcile::Triggers, resolve::Resolver, subscribe::Subscriptions};

const CONTROLLER: Controller = Controller {
    name: env!("CARGO_PKG_NAME"),
    about: env!("CARGO_PKG_DESCRIPTION"),
    crds: api::crds,
    // One thread: handing each message between threads costs more than they gain, and replicas add cores. It also
    // makes the NATS client and our buffers take turns, which bounds what piles up between them.
    has_data_path: false,
};

/// Runs the controller until it is told to stop.
pub fn main() -> anyhow::Result<()> {
    shared::process::main(&CONTROLLER, start)
}

async fn start(process: Process, flags: Flags) -> anyhow::Result<()> {
    let resolver = Arc::new(Resolver::new(&process, &flags)?);
    let namespace = kubeless::watched_namespace(process.cluster(), &flags.scope).await;
    let triggers = Mirror::start(process.cluster(), api::TRIGGER, Scope::default().in_namespace(&namespace));
    triggers.synced().await;
    if let Some(preview) = process.cluster().preview() {
        preview.tolerate(preview::MISSING_REFERENCES);
        shared::reconcile::start(&process, &triggers, preview::Unsubscribed(resolver));
        return Ok(());
    }
    let subscriptions = Subscriptions::start(&process, &triggers, resolver.clone(), flags.buffer_bytes())?;
    shared::reconcile::start(&process, &triggers, Triggers::new(&process, resolver, subscriptions));
    Ok(())
}
