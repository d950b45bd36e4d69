//! Polls the engines' reports in its own queue, and requeues a StreamProcessor when one of them changes.

use std::{collections::HashMap, sync::Arc};

use http::StatusCode;
use parking_lot::Mutex;
use shared::{
    Key, Kind, Object, Pass, Process,
    cache::{Scope, Store},
    queue::{self, Notifier, RunsOn},
};

use super::pods::{Container, POLL_INTERVAL};
use crate::{engine::report::Report, resources::ENGINE, status::ReportState, wiring::REPORT_PATH};

/// How many requests in a row a ready engine must miss to count as unreachable rather than busy.
const MAX_MISSES: u8 = 4;

pub(crate) struct Reports {
    pods: Store,
    /// The latest report of each pod.
    latest: Mutex<HashMap<Key, Latest>>,
    changes: Notifier<Key>,
}

#[derive(Default)]
struct Latest {
    report_state: ReportState,
    misses: u8,
}

impl Reports {
    pub(crate) async fn start(process: &Process) -> Arc<Self> {
        let engines = Scope::default().labelled(ENGINE.label);
        let terms = |pod: &Object| Vec::from_iter(pod.labels.get(ENGINE.label).map(|name| term(pod, name)));
        let pods = Store::load_indexed(process.cluster(), Kind::POD, engines, terms).await;
        let reports = Arc::new(Self { pods, latest: Mutex::default(), changes: Notifier::default() });
        let own = reports.clone();
        queue::for_each(process, "engine-reports", RunsOn::Leader, &reports.pods, move |pass, key, pod| {
            let reports = own.clone();
            async move {
                match pod {
                    Some(pod) => reports.poll(&pass, &pod).await,
                    None => _ = reports.latest.lock().remove(&key),
                }
                Ok(())
            }
        });
        reports
    }

    /// The latest report of each pod of `processor`, with the pod's name.
    pub(super) fn of(&self, pass: &Pass, processor: &Object) -> Vec<(String, ReportState)> {
        let pods = self.pods.find(pass, &term(processor, &ENGINE.label_value(processor)));
        let report_state = |pod: &Arc<Object>| {
            self.changes.subscribe(pass, pod.key.clone());
            (
                pod.key.name.clone(),
                self.latest.lock().get(&pod.key).map(|it| it.report_state.clone()).unwrap_or_default(),
            )
        };
        pods.iter().filter(|pod| ENGINE.runs(processor, pod)).map(report_state).collect()
    }

    async fn poll(&self, pass: &Pass, pod: &Object) {
        let engine = Container::of(&ENGINE, pod);
        let mut report = None;
        if let Some(engine) = &engine {
            pass.requeue_after(POLL_INTERVAL);
            report = engine.get(REPORT_PATH, StatusCode::OK).await.and_then(|it| serde_json::from_slice(&it).ok());
        }
        let is_ready = engine.is_some_and(|engine| engine.is_ready) && !pod.deleting;
        if self.latest.lock().entry(pod.key.clone()).or_default().update(report, is_ready) {
            self.changes.notify(&pod.key);
        }
    }
}

impl Latest {
    /// Records the result of a poll, and returns whether the state changed.
    fn update(&mut self, report: Option<Report>, is_ready: bool) -> bool {
        self.misses = if report.is_none() && is_ready { self.misses.saturating_add(1) } else { 0 };
        let report_state = match report {
            Some(report) => ReportState::Report(Box::new(report)),
            None if self.misses >= MAX_MISSES => ReportState::Unreachable,
            // The Deployment's condition tells of an engine that is not running.
            None if !is_ready => ReportState::Report(Box::default()),
            None => return false,
        };
        std::mem::replace(&mut self.report_state, report_state) != self.report_state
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
        assert!(latest.update(Some(report.clone()), true) && !latest.update(Some(report), true));
        assert_eq!([(); 5].map(|()| latest.update(None, true)), [false, false, false, true, false]);
        assert_eq!(latest.report_state, ReportState::Unreachable);
        assert!(latest.update(None, false) && latest.report_state == ReportState::Report(Box::default()));
    }
}
