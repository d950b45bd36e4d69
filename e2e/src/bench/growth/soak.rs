//! Ten minutes in which events flow through the example pipeline, while objects of every kind come, change and go.

use std::{
    fs,
    net::SocketAddr,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};

use super::{
    create, numerous_kinds,
    site::{Site, flow},
};
use crate::{
    Cluster, Json, Listener, Pod,
    bench::{Args, Report, Spread, http_end, mib},
    workspace,
};

const SECONDS: usize = 600;
const ROUND: Duration = Duration::from_secs(3);
/// In rounds. An object is edited half way through.
const LIFETIME: usize = 4;
const MESSAGE_INTERVAL: Duration = Duration::from_millis(50);
/// Where the pipeline takes its messages from, and where it puts its totals.
const SUBJECT: &str = "sales.web";
const TOPIC: &str = "sales-totals";
/// Room for label values that are rare, such as the code of a conflict. Hundreds of objects pass between the two looks.
const NEW_SERIES: f64 = 20.0;

/// A process, and what it held in each round.
struct Watched {
    name: &'static str,
    pod: Pod,
    port: &'static str,
    anonymous_mib: Vec<f64>,
    series: Vec<f64>,
}

pub(in crate::bench) async fn run(cluster: &Cluster, report: &mut Report, args: &Args) {
    let (site, length) = (Site::start(cluster).await, Duration::from_secs(args.size(SECONDS).max(60) as u64));
    let (sink, display) = (http_end(&site.system, "counter").await, start_pipeline(&site).await);
    let (mut processes, address) = (processes(&site).await, sink.address("8080").await);
    let client = async_nats::connect(site.nats.local_url()).await.unwrap();
    let publish = async {
        let mut ticks = interval(MESSAGE_INTERVAL);
        loop {
            ticks.tick().await;
            client.publish(SUBJECT, json!({"amount": 1}).to_string().into()).await.unwrap();
        }
    };
    let delivered = async || [display.logs().lines().count(), sink.get("8080", "/count").await.parse().unwrap()];
    let churn = async {
        let (started, mut ticks, mut before_last_fifth) = (Instant::now(), interval(ROUND), None);
        // On a busy machine there are fewer rounds, in the same time.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for round in (0..).take_while(|_| started.elapsed() < length) {
            ticks.tick().await;
            for process in &mut processes {
                process.sample().await;
            }
            if before_last_fifth.is_none() && started.elapsed() > length * 4 / 5 {
                before_last_fifth = Some(delivered().await);
            }
            turn_over(&site, address, round).await;
        }
        before_last_fifth.expect("a round takes less than a fifth of the time")
    };
    let earlier = tokio::select! {
        earlier = churn => earlier,
        () = publish => unreachable!(),
    };

    for ((way, all), earlier) in ["the pipeline", "passing objects"].into_iter().zip(delivered().await).zip(earlier) {
        report.figure(&format!("events delivered by {way}"), all as f64, "");
        report.at_least(&format!("events delivered by {way}, last fifth"), (all - earlier) as f64, "", 1.0);
    }
    let rounds = processes[0].series.len();
    report.figure("objects of each kind that came and went", rounds as f64, "");
    // The first fifth is for warming up.
    let fifth = rounds.div_ceil(5);
    let early_and_late =
        |all: &[f64]| [&all[fifth..2 * fifth], &all[rounds - fifth..]].map(|it| Spread::from(it.to_vec()).median);
    for Watched { name, anonymous_mib, series, .. } in &processes {
        let ([early, late], [few, many]) = (early_and_late(anonymous_mib), early_and_late(series));
        report.figure(&format!("{name}: anonymous memory"), anonymous_mib[fifth..].to_vec(), "MiB");
        report.at_most(&format!("{name}: memory added"), late - early, "MiB", f64::max(0.5, early / 10.0));
        report.at_most(&format!("{name}: metric series added"), many - few, "", NEW_SERIES);
    }
    let statuses = site.system.list("pods", "").await.into_iter();
    let restarts = statuses.flat_map(|pod| pod["status"]["containerStatuses"].items().to_vec());
    report.at_most("restarts", restarts.filter_map(|it| it["restartCount"].as_f64()).sum::<f64>(), "", 0.0);
}

/// Returns the pod that prints what comes out of it.
async fn start_pipeline(Site { system, kafka, .. }: &Site) -> Pod {
    let example = fs::read_to_string(workspace::path("examples/pipeline.yaml")).expect("the example is readable");
    system.apply(&example.replace("kafka.kafka.svc:9092", &kafka.server(Listener::Plain))).await;
    for (kind, name) in [("natstrigger", "web"), ("streamprocessor", "totals"), ("kafkasource", "totals")] {
        system.wait_ready(kind, name).await;
    }
    let display = system.pods_of("total-display").await.remove(0);
    display.wait_log("sum").await;
    display
}

async fn processes(Site { system, controllers, .. }: &Site) -> Vec<Watched> {
    let only = async |deployment| system.pods_of(deployment).await.remove(0);
    let data_paths = [
        ("dispatcher", system.pod("kafka-source-dispatcher-0"), "metrics"),
        ("engine", only("streaming-node-deployment-totals").await.container("stream-processor"), "engine-metrics"),
        ("inbound", only("inbound-deployment-sales").await, "inbound-metrics"),
    ];
    let all = controllers.iter().map(|it| (it.name, it.pod.clone(), "metrics")).chain(data_paths);
    all.map(|(name, pod, port)| Watched { name, pod, port, anonymous_mib: Vec::new(), series: Vec::new() }).collect()
}

impl Watched {
    async fn sample(&mut self) {
        self.anonymous_mib.push(mib(self.pod.usage().anonymous_bytes));
        let page = self.pod.get(self.port, "/metrics").await;
        self.series.push(page.lines().filter(|line| !line.starts_with('#')).count() as f64);
    }
}

/// Creates one object of each kind, edits an earlier one and deletes the oldest. No name comes twice.
async fn turn_over(site: &Site, sink: SocketAddr, round: usize) {
    let name = |age: usize| Some(format!("passing-{}", round.checked_sub(age)?));
    for (object, edit) in passing(site, sink, &format!("passing-{round}")) {
        let kind = object["kind"].text().to_lowercase();
        create(&site.ns, &object).await;
        if let Some(name) = name(LIFETIME / 2) {
            site.ns.patch(&kind, &name, edit).await;
        }
        if let Some(name) = name(LIFETIME) {
            site.ns.delete(&kind, &name).await;
        }
    }
}

/// Each with its edit. The trigger and the KafkaSource deliver the pipeline's input and output to `sink`.
fn passing(site: &Site, sink: SocketAddr, name: &str) -> [(Value, Value); 7] {
    let [source, mut trigger, mut group, mut mesh] =
        numerous_kinds().map(|it| ((it.object)(name), (it.edit)("edited")));
    let sink = json!({"uri": format!("http://{sink}")});
    trigger.0["spec"] = json!({"topic": SUBJECT, "sink": sink});
    group.0["spec"] =
        json!({"bootstrapServers": [site.kafka.server(Listener::Plain)], "topics": [TOPIC], "sink": sink});
    // One component takes the same paths as five, and spares the control plane.
    mesh.0["spec"] = json!({"functions": [mesh.0["spec"]["functions"][0]]});
    let ([stream, inbound, processor], edit) = (flow(name), |spec| json!({"spec": spec}));
    [
        source,
        trigger,
        group,
        mesh,
        (stream, edit(json!({"partitions": 2}))),
        (inbound, edit(json!({"key": "type"}))),
        (processor, edit(json!({"container": {"args": ["edited"]}}))),
    ]
}
