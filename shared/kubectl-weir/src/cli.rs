//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::SignedDuration;

use crate::{events, repair, state, status};

/// Shows and repairs Weir's pipelines
#[derive(Parser)]
#[command(name = "kubectl-weir", bin_name = "kubectl weir", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) cluster: ClusterFlags,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show the pipelines, with each hop's rate, backlog and dead letters
    Status(status::Args),
    /// Stop an object's deliveries, and keep its position
    Pause(repair::PauseArgs),
    /// Go on after a pause
    Resume(repair::Common),
    /// Read an object's input again, from another position
    Replay(repair::ReplayArgs),
    /// Set aside the event that an object is stuck at
    Skip(repair::SkipArgs),
    /// Deliver an object's dead letters again
    Redrive(repair::RedriveArgs),
    /// Print an object's dead letters
    DeadLetters(events::DeadLetterArgs),
    /// Print the events in an object's input, without taking them from anybody
    Tail(events::TailArgs),
    /// Write one event to an object's input
    Send(events::SendArgs),
    /// Read a StreamProcessor's state
    #[command(subcommand)]
    State(State),
    /// Print a shell's completions for the command kubectl-weir
    Completion { shell: clap_complete::Shell },
    /// What the short-lived pod runs
    #[command(hide = true)]
    Agent { token_digest: String },
}

#[derive(Subcommand)]
pub(crate) enum State {
    /// Print a key's state, timers and waiting events
    Get(state::Args),
}

#[derive(Args, Default)]
#[command(next_help_heading = "Cluster options")]
pub(crate) struct ClusterFlags {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true)]
    pub(crate) namespace: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true)]
    pub(crate) context: Option<String>,
    /// The kubeconfig's cluster
    #[arg(long, global = true)]
    pub(crate) cluster: Option<String>,
    /// The kubeconfig's user
    #[arg(long, global = true)]
    pub(crate) user: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, value_name = "URL")]
    pub(crate) server: Option<http::Uri>,
    /// A bearer token for the API server
    #[arg(long, global = true)]
    pub(crate) token: Option<String>,
    /// Do not check the API server's certificate
    #[arg(long, global = true)]
    pub(crate) insecure_skip_tls_verify: bool,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub(crate) as_user: Option<String>,
    /// A group to impersonate; can be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    pub(crate) as_group: Vec<String>,
    /// How long one request may take; 0 for no limit [default: 30s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    pub(crate) request_timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// Reads `90s`, `5m`, `1h30m`, or a number of seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().map(|seconds: u32| Duration::from_secs(seconds.into())).ok();
    let parsed = seconds.or_else(|| text.parse::<SignedDuration>().ok()?.try_into().ok());
    parsed.ok_or_else(|| "must be a duration such as 30s, 5m or 1h".into())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn durations_are_written_as_for_kubectl() {
        for (text, seconds) in [("0", Some(0)), ("90s", Some(90)), ("1h30m", Some(5400)), ("-1s", None), ("x", None)] {
            assert_eq!(duration(text).ok(), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
