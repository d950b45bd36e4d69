//! The engine: joins events by key, calls the function, and commits what it returns, exactly once.
//!
//! `machine` decides and does no network I/O. `process_loop` feeds it records from `group`, and sends its calls to
//! `function` and its batches to `commit`. Any Kafka failure ends the `session`, and the next one restores from the
//! changelog. `preparation` rewrites the changelog, before any task runs, for more tasks or a replay.

mod clock;
mod commit;
mod context;
mod fault;
mod function;
mod group;
mod health;
mod input_reader;
mod locate;
mod machine;
mod maintenance;
mod metrics;
mod position;
mod preparation;
mod process_loop;
mod redrive;
mod replay;
pub mod report;
mod reporter;
mod restore;
mod retry;
mod session;
mod settings;
mod state_api;
mod store;
mod topics;
mod watermark;

use anyhow::{Context, anyhow};
use shared::process::{Program, Standalone};

pub use self::settings::Flags;
use self::{
    context::Engine,
    fault::Fault,
    function::Function,
    health::{Component, Health},
    settings::Settings,
    store::{ScratchDb, Store},
};
use crate::wiring;

/// The engine, for [`shared::process::standalone`].
pub const ENGINE: Standalone = Standalone {
    name: "streamprocessor-engine",
    package: env!("CARGO_PKG_NAME"),
    about: "Runs a function over Kafka streams, exactly once",
    metrics_addr: wiring::ENGINE_METRICS_ADDR,
};

/// Starts the engine on a thread of its own, so that a slow disk or broker does not fail the liveness probe.
pub async fn start(program: Program, flags: Flags) -> anyhow::Result<()> {
    let settings = Settings::new(flags)?;
    metrics::register();
    delivery::trace::start(ENGINE.name);
    let health = Health::new(program.clone(), settings.token_file.clone());
    let (routes, state_requests) = state_api::routes(settings.token_file.clone());
    program.add_routes(routes);
    let (shutdown, handle) = (program.shutdown(), program.clone());
    let work = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let directory = settings.store_dir.display();
        let scratch =
            ScratchDb::create(&settings.store_dir).with_context(|| format!("cannot make a store in {directory}"))?;
        let function = Function::new(&settings.socket);
        let store = Store::new(&scratch);
        let engine = Engine {
            settings: &settings,
            function: &function,
            store,
            has_uncommitted: false,
            has_worked: false,
            joins_from: std::time::Instant::now(),
            health,
            state_requests,
            shutdown,
        };
        let result = runtime.block_on(run(engine));
        runtime.shutdown_background();
        scratch.abandon();
        result
    });
    program.spawn(async move {
        if let Err(error) = work.await.map_err(|error| anyhow!(error)).flatten() {
            handle.fail(error);
        }
    });
    Ok(())
}

async fn run(mut engine: Engine<'_>) -> anyhow::Result<()> {
    while !engine.shutdown.is_cancelled() {
        match engine.session().await {
            Ok(()) => {}
            Err(Fault::Fatal(error)) => return Err(error),
            Err(Fault::Transient(cause)) => engine.reset(Component::Kafka, cause).await?,
            Err(Fault::Denied(cause)) => engine.reset(Component::Rights, cause).await?,
        }
    }
    Ok(())
}
