//! Completions: a script for a shell, and the answers that kubectl asks of a plugin.

use std::time::Duration;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory};
use futures::future::join_all;

use crate::{
    api::Api,
    cli::{Cli, ClusterFlags},
    kinds::{Kind, Object},
    output,
};

/// kubectl looks for a program of this name. Under it, this binary completes its arguments.
pub(crate) const PROGRAM: &str = "kubectl_complete-weir";
/// The last lines that tell kubectl to offer files, or not to.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";

pub(crate) fn script(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kubectl-weir", &mut script);
    output::lines(String::from_utf8_lossy(&script).lines().map(|line| line.replace('\t', "    ")))
}

#[derive(Debug, PartialEq)]
enum Offer {
    Words(Vec<String>),
    Objects(&'static [Kind]),
    Files,
}

/// Completes the last of `words`.
pub(crate) async fn complete(words: &[String]) -> Result<()> {
    let (last, before) = words.split_last().map_or(("", words), |(last, before)| (last, before));
    let mut offered = match offer(before, last) {
        Offer::Words(words) => words,
        Offer::Objects(kinds) => objects(kinds, before).await.unwrap_or_default(),
        Offer::Files => return output::lines([FILES]),
    };
    offered.retain(|word| word.starts_with(last));
    output::lines(offered.iter().map(String::as_str).chain([NO_FILES]))
}

fn offer(before: &[String], last: &str) -> Offer {
    let mut root = Cli::command();
    root.build();
    let (mut command, mut awaited, mut positionals): (&Command, Option<&Arg>, usize) = (&root, None, 0);
    for word in before {
        if awaited.take().is_some() {
        } else if word.starts_with('-') {
            let is_named = |arg: &&Arg| {
                arg.get_long().is_some_and(|long| *word == format!("--{long}"))
                    || arg.get_short().is_some_and(|short| *word == format!("-{short}"))
            };
            let needs_value = |arg: &&Arg| arg.get_action().takes_values() && !arg.is_require_equals_set();
            awaited = command.get_arguments().find(is_named).filter(needs_value);
        } else if let Some(inner) = command.find_subcommand(word) {
            command = inner;
        } else {
            positionals += 1;
        }
    }
    let argument = awaited.or(command.get_positionals().nth(positionals));
    let values = |arg: &Arg| Vec::from_iter(arg.get_possible_values().iter().map(|value| value.get_name().to_owned()));
    match (argument.map(|arg| arg.get_id().as_str()), command.get_name()) {
        _ if awaited.is_none() && last.starts_with('-') => {
            Offer::Words(command.get_arguments().filter_map(|arg| Some(format!("--{}", arg.get_long()?))).collect())
        }
        (Some("kubeconfig" | "file"), _) => Offer::Files,
        (Some("object"), "get") => Offer::Objects(&[Kind::Processor]),
        (Some("object"), "tail" | "send") => Offer::Objects(Kind::WITH_INPUT),
        (Some("object"), _) => Offer::Objects(Kind::CONSUMERS),
        (Some(_), _) => Offer::Words(argument.map(values).unwrap_or_default()),
        (None, _) => {
            let shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
            Offer::Words(shown.map(|inner| inner.get_name().to_owned()).collect())
        }
    }
}

async fn objects(kinds: &[Kind], words: &[String]) -> Result<Vec<String>> {
    let flag = |names: &[&str]| {
        let apart = words.windows(2).filter(|pair| names.contains(&&*pair[0])).map(|pair| &*pair[1]);
        let joined = words.iter().filter_map(|word| word.split_once('=')).filter(|(name, _)| names.contains(name));
        apart.chain(joined.map(|(_, value)| value)).last().map(str::to_owned)
    };
    let flags = ClusterFlags {
        namespace: flag(&["-n", "--namespace"]),
        kubeconfig: flag(&["--kubeconfig"]).map(Into::into),
        context: flag(&["--context"]),
        request_timeout: Some(Duration::from_secs(5)),
        ..ClusterFlags::default()
    };
    let api = Api::connect(&flags).await?;
    let lists = join_all(kinds.iter().map(|kind| api.list(kind.resource(), Some(&api.namespace), ""))).await;
    let all = kinds
        .iter()
        .zip(lists)
        .flat_map(|(&kind, list)| list.into_iter().flatten().map(move |json| Object { kind, json }));
    Ok(all.filter(|it| !it.kind.is_child(&it.json)).map(|it| it.to_string()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_has_its_offer() {
        let at = |line: &str| {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            offer(&words[..words.len() - 1], &words[words.len() - 1])
        };
        for (line, word, is_offered) in [
            ("", "status", true),
            ("", "agent", false),
            ("-n shop ", "tail", true),
            ("status --", "--watch", true),
            ("status --", "--context", true),
            ("status -o ", "dot", true),
            ("state ", "get", true),
            ("pause a ", "status", false),
        ] {
            assert!(matches!(at(line), Offer::Words(words) if words.contains(&word.into()) == is_offered), "{line}");
        }
        assert_eq!(at("skip --force -n shop "), Offer::Objects(Kind::CONSUMERS));
        assert_eq!(at("state get "), Offer::Objects(&[Kind::Processor]));
        assert_eq!(at("send a -f "), Offer::Files);
    }
}
