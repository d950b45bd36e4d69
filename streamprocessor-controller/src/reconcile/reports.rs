//! Fetches the engines' reports in a loop of its own, and wakes a StreamProcessor when one of them changes.

use std::{collections::HashMap, sync::Arc};

use http::StatusCode;
use parking_lot::Mutex;
use shared::{
    Key, Kind, Object, Pass, Process,
    cache::{Scope, Store},
    queue::{self, Notifier, RunsOn},
};

use super::pods::{ASK_EVERY, Container};
use crate::{engine::report::Report, resources::ENGINE, status::Heard, wiring::REPORT_PATH};

/// A ready engine that misses fewer requests in a row is only busy.
const MISSES: u8 = 4;

pub(crate) struct Reports {
    pods: Store,
    /// By pod.
    latest: Mutex<HashMap<Key, Latest>>,
    changes: Notifier<Key>,
}

#[derive(Default)]
struct Latest {
    heard: Heard,
    misses: u8,
}

impl Reports {
    pub(crate) async fn start(process: &Process) -> Arc<Self> {
        let engines = Scope::default().labelled(ENGINE.label);
        let terms = |pod: &Object| Vec::from_iter(pod.labels.get(ENGINE.label).map(|name| term(pod, name)));
        let pods = Store::start_indexed(process.cluster(), Kind::POD, engines, terms);
        pods.synced().await;
        let reports = Arc::new(Self { pods, latest: Mutex::default(), changes: Notifier::default() });
        let own = reports.clone();
        queue::for_each(process, "engine-reports", RunsOn::Leader, &reports.pods, move |pass, key, pod| {
            let reports = own.clone();
            async move {
                match pod {
                    Some(pod) => reports.ask(&pass, &pod).await,
                    None => _ = reports.latest.lock().remove(&key),
                }
                Ok(())
            }
        });
        reports
    }

    /// What each pod of `processor` last said, by its name.
    pub(super) fn of(&self, pass: &Pass, processor: &Object) -> Vec<(String, Heard)> {
        let pods = self.pods.find(pass, &term(processor, &ENGINE.label_value(processor)));
        let heard = |pod: &Arc<Object>| {
            self.changes.subscribe(pass, pod.key.clone());
            (pod.key.name.clone(), self.latest.lock().get(&pod.key).map(|it| it.heard.clone()).unwrap_or_default())
        };
        pods.iter().filter(|pod| ENGINE.runs(processor, pod)).map(heard).collect()
    }

    async fn ask(&self, pass: &Pass, pod: &Object) {
        let engine = Container::of(&ENGINE, pod);
        let mut report = None;
        if let Some(engine) = &engine {
            pass.requeue_after(ASK_EVERY);
            report = engine.get(REPORT_PATH, StatusCode::OK).await.and_then(|it| serde_json::from_slice(&it).ok());
        }
        let is_ready = engine.is_some_and(|engine| engine.is_ready) && !pod.deleting;
        if self.latest.lock().entry(pod.key.clone()).or_default().take(report, is_ready) {
            self.changes.notify(&pod.key);
        }
    }
}

impl Latest {
    /// Tells whether that changed what was heard.
    fn take(&mut self, report: Option<Report>, is_ready: bool) -> bool {
        self.misses = if report.is_none() && is_ready { self.misses.saturating_add(1) } else { 0 };
        let heard = match report {
            Some(report) => Heard::Report(Box::new(report)),
            None if self.misses >= MISSES => Heard::Silent,
            // The Deployment's condition tells of an engine that is not running.
            None if !is_ready => Heard::Report(Box::default()),
            None => return false,
        };
        std::mem::replace(&mut self.heard, heard) != self.heard
    }
}

fn term(in_namespace_of: &Object, processor: &str) -> String {
    format!("processor={}/{processor}", in_namespace_of.key.namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_report_or_a_lasting_silence_is_a_change() {
        let (mut latest, report) = (Latest::default(), Report { unbound: ["a".into()].into(), ..Report::default() });
        assert!(latest.take(Some(report.clone()), true) && !latest.take(Some(report), true));
        assert_eq!([(); 5].map(|()| latest.take(None, true)), [false, false, false, true, false]);
        assert_eq!(latest.heard, Heard::Silent);
        assert!(latest.take(None, false) && latest.heard == Heard::Report(Box::default()));
    }
}
