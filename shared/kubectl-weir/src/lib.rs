//! `kubectl weir`: shows a namespace's pipelines, and repairs them.
//!
//! It acts with the user's own rights, and reaches the cluster only through the API server. It reads objects as JSON
//! and depends on no controller, so it works with any subset of the charts. `docs/kubectl-weir.md` is the manual.

mod agent;
mod api;
mod cli;
mod completion;
mod events;
mod forward;
mod json;
mod kinds;
mod kubeconfig;
mod output;
mod repair;
mod state;
mod status;

use std::{env, process::ExitCode};

use anyhow::Result;
use clap::Parser;

use self::{
    api::Api,
    cli::{Cli, Command},
};

/// Runs the command line. The exit code is 0, 1 for a failure, or 2 for wrong usage.
pub fn main() -> ExitCode {
    // A dependency may build in a second provider, and then rustls picks neither.
    let _ = crypto().install_default();
    let ended = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().map(|runtime| {
        let ended = runtime.block_on(run());
        // A Kafka call may still be blocking.
        runtime.shutdown_background();
        ended
    });
    match ended.map_err(anyhow::Error::from).flatten() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&format!("error: {}", shared::causes(&*error)));
            ExitCode::FAILURE
        }
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, which we accept")]
fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

async fn run() -> Result<()> {
    let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned());
    if words.next().is_some_and(|program| program.ends_with(completion::PROGRAM)) {
        return completion::complete(&Vec::from_iter(words)).await;
    }
    let Cli { cluster, command } = Cli::parse();
    let api = || Api::connect(&cluster);
    match command {
        Command::Status(args) => status::run(&api().await?, &args).await,
        Command::Pause(args) => repair::pause(&api().await?, args).await,
        Command::Resume(args) => repair::resume(&api().await?, args).await,
        Command::Replay(args) => repair::replay(&api().await?, args).await,
        Command::Skip(args) => repair::skip(&api().await?, args).await,
        Command::Redrive(args) => repair::redrive(&api().await?, args).await,
        Command::DeadLetters(args) => events::dead_letters(&api().await?, args).await,
        Command::Tail(args) => events::tail(&api().await?, args).await,
        Command::Send(args) => events::send(&api().await?, args).await,
        Command::State(cli::State::Get(args)) => state::get(&api().await?, args).await,
        Command::Completion { shell } => completion::script(shell),
        Command::Agent { token_digest } => agent::run(&token_digest).await,
    }
}
