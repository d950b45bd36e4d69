//! Each hop's rate, backlog and dead letters.

use serde::Serialize;

use super::{
    graph::Graph,
    page::{Query, Subject},
    scrape::{DISPATCHER, Sample, controller},
};
use crate::{
    json::Json,
    kinds::{Kind, Object},
};

const BACKLOG_EVENTS: &str = "weir_backlog_events";
const BACKLOG_SECONDS: &str = "weir_backlog_seconds";
const NATS_DELIVERED: &str = "weir_nats_messages_delivered_total";
const NATS_DEAD_LETTERED: &str = "weir_nats_messages_dead_lettered_total";
const NATS_WAITING: &str = "weir_nats_messages_waiting";
const NATS_IN_FLIGHT: &str = "weir_nats_messages_in_flight";
const KAFKA_RECORDS: &str = "weir_kafka_records_total";
const KAFKA_DEAD_LETTERS: &str = "weir_kafka_dead_letters";
const INBOUND_EVENTS: &str = "weir_inbound_events_total";
const PROCESSED: &str = "weir_stream_processed_total";
const DISCARDED: &str = "weir_stream_discarded_total";
const ENGINE_LAG: &str = "weir_stream_lag_records";
const ENGINE_WAITING: &str = "weir_stream_waiting_events";
const FUNCTION_PROCESSED: &str = "pulsar_function_processed_successfully_total";
const SOURCE_WRITTEN: &str = "pulsar_source_written_total";
const SINK_WRITTEN: &str = "pulsar_sink_written_total";

pub(super) const METRICS: &[&str] = &[
    BACKLOG_EVENTS,
    BACKLOG_SECONDS,
    NATS_DELIVERED,
    NATS_DEAD_LETTERED,
    NATS_WAITING,
    NATS_IN_FLIGHT,
    KAFKA_RECORDS,
    KAFKA_DEAD_LETTERS,
    INBOUND_EVENTS,
    PROCESSED,
    DISCARDED,
    ENGINE_LAG,
    ENGINE_WAITING,
    FUNCTION_PROCESSED,
    SOURCE_WRITTEN,
    SINK_WRITTEN,
];

/// Absent if the kind has no such figure, and null if it cannot be read.
type Figure<T> = Option<Option<T>>;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Figures {
    /// Events finished in a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Figure<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backlog_events: Figure<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backlog_seconds: Figure<f64>,
    /// Those that the broker keeps for a redrive.
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_letters: Figure<u64>,
    /// Where that is not known: those that the present pods have given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_letters_since_start: Figure<u64>,
}

/// The series about one object in the pods of one source.
struct Reading<'a> {
    earlier: &'a Sample,
    now: &'a Sample,
    source: &'a str,
    subject: Subject,
    kind: Kind,
}

impl Reading<'_> {
    fn query<'a>(&'a self, metric: &'a str, outcomes: &'a [&'a str]) -> Query<'a> {
        Query { subject: &self.subject, kind: self.kind.name(), metric, outcomes }
    }

    /// The values of the pods that have the series. Nothing if no pod was read.
    fn values(&self, metric: &str, outcomes: &[&str]) -> Option<Vec<f64>> {
        let pages = self.now.pages.get(self.source)?.values();
        Some(pages.filter_map(|(_, page)| page.sum(self.query(metric, outcomes))).collect())
    }

    /// The sum over the pods. A series appears only when it has something to count, so an absent one is 0.
    fn total(&self, metric: &str, outcomes: &[&str]) -> Option<u64> {
        Some(self.values(metric, outcomes)?.iter().sum::<f64>() as u64)
    }

    /// A gauge of the leader. During a handover two replicas may have it.
    fn leaders(&self, metric: &str) -> Option<f64> {
        self.values(metric, &[])?.into_iter().reduce(f64::max)
    }

    /// The growth of a counter in a second, over the pods that are in both samples.
    fn rate(&self, metric: &str, outcomes: &[&str]) -> Option<f64> {
        let (earlier, query) = (self.earlier.pages.get(self.source)?, self.query(metric, outcomes));
        let rates = self.now.pages.get(self.source)?.iter().filter_map(|(pod, (time, page))| {
            let (then, before) = earlier.get(pod)?;
            let [before, now] = [before, page].map(|page| page.sum(query).unwrap_or_default());
            // A counter that has fallen has begun again.
            let growth = if now < before { now } else { now - before };
            Some(growth / time.duration_since(*then).as_secs_f64()).filter(|rate| rate.is_finite())
        });
        rates.reduce(|sum, rate| sum + rate)
    }
}

pub(super) fn add(graph: &mut Graph, earlier: &Sample, now: &Sample) {
    for hop in &mut graph.hops {
        let Some(object) = &hop.object else { continue };
        let kind = object.kind;
        let shared =
            |source| Reading { earlier, now, source, subject: (hop.namespace.clone(), hop.name.clone()), kind };
        let own = Reading { earlier, now, source: &hop.id, subject: Subject::default(), kind };
        hop.figures = of(object, &own, &shared(controller(kind).unwrap_or_default()), &shared(DISPATCHER));
        let has_no_engine = kind == Kind::Processor && object.status()["readyReplicas"].as_u64().unwrap_or(0) == 0;
        if has_no_engine && hop.figures.dead_letters_since_start == Some(None) {
            graph.notes.insert(format!(
                "{object} has no engine to count its dead letters: see `kubectl weir dead-letters -n {} {object}`",
                hop.namespace
            ));
        }
    }
}

fn of(object: &Object, own: &Reading, controller: &Reading, dispatchers: &Reading) -> Figures {
    let status = object.status();
    let is_stopped = ["Paused", "ScaledToZero"].contains(&object.json.condition("Ready")["reason"].text());
    let rate = |rate: Option<f64>| {
        Some(rate.or((is_stopped || status["replicas"] == 0 || status["consumers"] == 0).then_some(0.0)))
    };
    let events = controller.leaders(BACKLOG_EVENTS).map(|events| events as u64);
    let backlog = |otherwise: Option<u64>| Figures {
        backlog_events: Some(events.or(otherwise)),
        backlog_seconds: Some(controller.leaders(BACKLOG_SECONDS)),
        ..Figures::default()
    };
    let both = |reading: &Reading, a, b| Some(reading.total(a, &[])?.saturating_add(reading.total(b, &[])?));
    let has_topic = object.dead_letter_topic().is_some();
    let has_sink = !has_topic && !object.spec()["delivery"]["deadLetterSink"].is_null();
    match object.kind {
        Kind::Trigger => Figures {
            rate: rate(controller.rate(NATS_DELIVERED, &[])),
            dead_letters: has_topic.then(|| status["deadLetters"].as_u64()),
            dead_letters_since_start: has_sink.then(|| controller.total(NATS_DEAD_LETTERED, &[])),
            ..backlog(both(controller, NATS_WAITING, NATS_IN_FLIGHT).filter(|_| object.is_core_nats()))
        },
        Kind::KafkaSource | Kind::ConsumerGroup => {
            let message = object.json.condition("DeadLetterTopic")["message"].text();
            let counted =
                message.strip_prefix("dead letters in ").and_then(|rest| rest.rsplit(' ').next()?.parse().ok());
            Figures {
                rate: rate(dispatchers.rate(KAFKA_RECORDS, &["delivered", "redriven"])),
                dead_letters: has_topic
                    .then(|| dispatchers.leaders(KAFKA_DEAD_LETTERS).map(|it| it as u64).or(counted)),
                dead_letters_since_start: has_sink.then(|| dispatchers.total(KAFKA_RECORDS, &["dead_lettered"])),
                ..backlog(None)
            }
        }
        Kind::Processor => Figures {
            rate: rate(own.rate(PROCESSED, &[])),
            dead_letters_since_start: Some(own.total(DISCARDED, &[])),
            // A tenant cannot read the controller's figure. Engines that are at work know about the same.
            ..backlog(both(own, ENGINE_LAG, ENGINE_WAITING).filter(|_| status["readyReplicas"].as_u64() > Some(0)))
        },
        Kind::Function => Figures { rate: rate(own.rate(FUNCTION_PROCESSED, &[])), ..backlog(None) },
        Kind::Sink => Figures { rate: rate(own.rate(SINK_WRITTEN, &[])), ..backlog(None) },
        Kind::Source => Figures { rate: rate(own.rate(SOURCE_WRITTEN, &[])), ..Figures::default() },
        Kind::Inbound => Figures { rate: rate(own.rate(INBOUND_EVENTS, &[])), ..Figures::default() },
        Kind::ContainerSource | Kind::SinkBinding | Kind::Stream | Kind::Mesh => Figures::default(),
    }
}

impl Figures {
    /// The rate, the backlog and the dead letters, as text.
    pub(super) fn columns(&self) -> [String; 3] {
        fn column<T>(figure: Figure<T>, show: impl Fn(T) -> String) -> String {
            figure.map(|known| known.map_or_else(|| "?".into(), show)).unwrap_or_default()
        }
        let rate = |rate: f64| format!("{rate:.*}/s", usize::from(rate > 0.0 && rate < 10.0));
        let backlog = |events: u64| match self.backlog_seconds.flatten().filter(|_| events > 0) {
            Some(seconds) => format!("{events} ({})", age(seconds as u64)),
            None => events.to_string(),
        };
        let dead_letters = column(self.dead_letters, |count| count.to_string())
            + &column(self.dead_letters_since_start, |count| format!("{count} since start"));
        [column(self.rate, rate), column(self.backlog_events, backlog), dead_letters]
    }
}

fn age(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use serde_json::json;

    use super::{
        super::{graph::testing::object, page::Page},
        *,
    };

    /// Each page has its source, its pod and its text.
    fn sample(time: Instant, pages: &[(&str, &str, String)]) -> Sample {
        let mut sample = Sample::default();
        for (source, pod, text) in pages {
            let page = Page::parse(text, METRICS, !source.contains('/'));
            sample.pages.entry((*source).into()).or_default().insert((*pod).into(), (time, page));
        }
        sample
    }

    fn columns(object: Object, earlier: &[(&str, &str, String)], now: &[(&str, &str, String)]) -> [String; 3] {
        let (mut graph, start) = (Graph::new(vec![object], &[]), Instant::now());
        add(&mut graph, &sample(start, earlier), &sample(start + Duration::from_secs(2), now));
        graph.hops[0].figures.columns()
    }

    #[test]
    fn a_rate_survives_a_restart_and_a_new_pod() {
        let source = || object(Kind::KafkaSource, "k", json!({}), json!({}));
        let labels = r#"kind="KafkaSource",name="k",namespace="ns""#;
        let page =
            |pod, count: u32| (DISPATCHER, pod, format!(r#"{KAFKA_RECORDS}{{{labels},outcome="delivered"}} {count}"#));
        let backlog = format!("{BACKLOG_EVENTS}{{{labels}}} 395\n{BACKLOG_SECONDS}{{{labels}}} 150");
        let now = [page("a", 110), page("b", 3), page("new", 900), ("consumergroup-controller", "c", backlog)];
        assert_eq!(columns(source(), &[page("a", 100), page("b", 500)], &now), ["6.5/s", "395 (2m)", ""]);
        assert_eq!(columns(source(), &[], &[]), ["?", "?", ""]);
    }

    #[test]
    fn a_stopped_processor_says_where_its_dead_letters_are() {
        for (status, notes) in [(json!({"replicas": 0}), 1), (json!({"readyReplicas": 1}), 0)] {
            let mut graph = Graph::new(vec![object(Kind::Processor, "p", json!({}), status)], &[]);
            add(&mut graph, &Sample::default(), &Sample::default());
            assert_eq!(
                graph.notes.iter().filter(|it| it.contains("dead-letters -n ns streamprocessor/p")).count(),
                notes
            );
        }
    }

    #[test]
    fn a_tenant_gets_a_processors_backlog_from_its_engines() {
        let processor = |status| object(Kind::Processor, "p", json!({}), status);
        let pages = [("ns/StreamProcessor/p", "a", format!("{ENGINE_LAG} 79\n{ENGINE_WAITING} 742"))];
        assert_eq!(columns(processor(json!({"readyReplicas": 1})), &pages, &pages), ["0/s", "821", "0 since start"]);
        assert_eq!(columns(processor(json!({"replicas": 0})), &[], &[]), ["0/s", "?", "?"]);
    }
}
