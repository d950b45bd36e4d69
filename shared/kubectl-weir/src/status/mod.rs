//! `status`: the pipelines, with figures from two samples of the pods' metrics.

mod dot;
mod figures;
mod graph;
mod page;
mod scrape;
mod tree;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use futures::future::join_all;
use tokio::time::sleep;

use self::{graph::Graph, scrape::Sample};
use crate::{
    api::{Api, Error},
    cli::duration,
    kinds::{Kind, Object},
    output,
};

const MIN_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Show it again after each interval, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// The time over which rates are measured
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = duration)]
    interval: Duration,
    /// Where the controllers run [default: what their role bindings say, else weir-system]
    #[arg(long, env = "KUBECTL_WEIR_NAMESPACE", value_name = "NAMESPACE")]
    weir_namespace: Option<String>,
    #[arg(short, long, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// For Graphviz
    Dot,
}

pub(crate) async fn run(api: &Api, args: &Args) -> Result<()> {
    let namespace = (!args.all_namespaces).then_some(&*api.namespace);
    let releases = match &args.weir_namespace {
        Some(namespace) => BTreeSet::from([namespace.clone()]),
        None => scrape::release_namespaces(api).await,
    };
    let look = async || {
        let mut graph = read(api, namespace).await?;
        let sample = Sample::take(api, &mut graph, &releases).await;
        anyhow::Ok((graph, sample))
    };
    let (mut graph, mut earlier) = look().await?;
    if earlier.is_empty() && !args.watch {
        figures::add(&mut graph, &earlier, &earlier);
        return show(&graph, args, &api.namespace);
    }
    loop {
        sleep(args.interval.max(MIN_INTERVAL)).await;
        match look().await {
            Ok((mut graph, sample)) => {
                figures::add(&mut graph, &earlier, &sample);
                show(&graph, args, &api.namespace)?;
                earlier = sample;
            }
            Err(error) if args.watch => output::note(&format!("error: {error}")),
            Err(error) => return Err(error),
        }
        if !args.watch {
            return Ok(());
        }
    }
}

/// Reads the kinds that are installed, as far as the user may.
async fn read(api: &Api, namespace: Option<&str>) -> Result<Graph> {
    let lists = join_all(Kind::ALL.iter().map(|kind| api.list_optional(kind.resource(), namespace))).await;
    let (mut objects, mut unseen, mut notes) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (&kind, list) in Kind::ALL.iter().zip(lists) {
        match list {
            Ok(list) => objects.extend(list.into_iter().map(|json| Object { kind, json })),
            // The charts open this internal kind to no user's role.
            Err(Error::Forbidden(_)) if kind == Kind::ConsumerGroup => {}
            Err(error @ Error::Forbidden(_)) => {
                unseen.push(kind);
                notes.insert(error.to_string());
            }
            Err(error) => return Err(error.into()),
        }
    }
    if objects.is_empty() && !notes.is_empty() {
        bail!("there is nothing that you may see: {}", Vec::from_iter(notes).join("; "));
    }
    let mut graph = Graph::new(objects, &unseen);
    graph.notes.extend(notes.iter().map(|note| format!("objects may be missing: {note}")));
    Ok(graph)
}

fn show(graph: &Graph, args: &Args, namespace: &str) -> Result<()> {
    match args.output {
        Format::Json if args.watch => return output::json_line(graph),
        Format::Json => return output::json(graph),
        Format::Dot => output::lines(dot::lines(graph))?,
        Format::Text => {
            if args.watch {
                output::next_screen()?;
            }
            match (graph.hops.is_empty(), args.all_namespaces) {
                (true, true) => output::note("No pipelines found."),
                (true, false) => output::note(&format!("No pipelines found in namespace {namespace}.")),
                (false, _) => output::lines(tree::lines(graph, (!args.all_namespaces).then_some(namespace)))?,
            }
        }
    }
    graph.notes.iter().for_each(|note| output::note(&format!("note: {note}")));
    Ok(())
}
