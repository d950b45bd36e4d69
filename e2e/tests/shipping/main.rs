//! What `make images` builds and `make release` pushes, from the dev binaries, at work far from the checkout.

// A panic is how a test fails.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod dockerfile;
mod examples;
mod registry;
mod scanners;

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use e2e::{
    Certificate, Chart, Cluster, Json, Kafka, Listener, Namespace, Nats, Release, Value,
    controllers::{self, STREAM_PROCESSOR, Variables, is_ready, service_ref},
    json, merged,
    ship::{self, NO_REGISTRY, VERSION},
    workspace,
};
use futures::future::join_all;

use self::registry::UsersRegistry;

#[tokio::test]
async fn a_release_installs_from_its_registry_and_each_program_works_from_its_image_alone() {
    let cluster = Cluster::start().await;
    let ns = cluster.namespace().await.within(std::time::Duration::from_secs(180));
    let (kafka, (nats, nats_ca)) = tokio::join!(Kafka::start(&ns), nats_with_tls(&ns));
    let (beats, records, _messages) = tokio::join!(ns.sink("beats"), ns.sink("records"), ns.sink("messages"));
    let (name, mark) = (ns.name().into(), "mark".into());
    let variables = Variables { name, mark, kafka: kafka.server(Listener::Tls), nats, sink: service_ref("beats") };
    let out = tempfile::tempdir().unwrap();
    let bundle = out.path().join("bundle.pem");
    fs::write(&bundle, kafka.ca() + &nats_ca).unwrap();

    ship::images(&bundle, out.path()).unwrap();
    let archives = out.path().to_owned();
    let beside = std::thread::spawn(move || {
        scanners::see_what_each_image_has(&archives);
        examples::images_run_and_end(&archives)
    });
    let registry = UsersRegistry::start();
    registry.log_in();
    let released = registry.release(&registry.name(), Some(out.path())).unwrap();
    dockerfile::has_the_same_settings(&registry, &released);
    // The local cluster looks for a pod's image only once.
    let pulled = BTreeSet::from_iter(workspace::programs().iter().map(|program| released[program].clone()));
    let plugin = &released[workspace::PLUGIN];
    pulled.iter().chain([plugin]).for_each(|image| registry.pull(&cluster, image));

    let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await.within(std::time::Duration::from_secs(180));
    for namespace in [&system, &ns] {
        namespace.apply("{apiVersion: v1, kind: Secret, metadata: {name: tls}, stringData: {protocol: SSL}}").await;
    }
    let mut named = BTreeSet::new();
    for chart in workspace::charts() {
        let mut values = controllers::named(&chart).values(&variables);
        if chart == STREAM_PROCESSOR.chart {
            let logins = json!({"secretName": "tls", "workloadSecretName": "tls"});
            values = merged(values, json!({"kafka": logins, "topics": {"allowed": {"*": ["*"]}}}));
        }
        named.extend(registry.install(&cluster, &chart, &values));
    }
    assert_eq!(named, pulled);
    let running = async |chart: String| Release::new(Chart::named(&chart), system.clone(), &chart).wait().await;
    join_all(workspace::charts().into_iter().map(running)).await;

    let topic = format!("{}-records", ns.name());
    kafka.create_topic(&topic, 1).await;
    for object in controllers::ALL.iter().flat_map(|it| it.workload(&variables)) {
        ns.apply_json(&over_tls(object)).await;
    }
    for kind in controllers::ALL.iter().flat_map(|it| it.workload_kinds()) {
        ns.wait_for(&kind, ns.name(), is_ready).await;
    }
    Kafka::produce(&kafka.client(&[]), &topic, [(0, "from Kafka")]).await;
    beats.wait_for(|request| request.header("ce-type") == "dev.weir.heartbeat").await;
    records.wait_for(|request| request.body == "from Kafka").await;
    let read = ns.weir(&["tail", &format!("kafkasource/{}", ns.name()), "--from=earliest", "--image", plugin]).await;
    assert!(read.contains("from Kafka"), "{read}");

    let isolated = [isolated_programs(&system).await, isolated_programs(&ns).await];
    assert_eq!(Vec::from_iter(BTreeSet::from_iter(isolated.concat())), workspace::programs());

    examples::events_arrive(&cluster, out.path()).await;
    let mut built = beside.join().unwrap();
    built.extend(["engine", "inbound"].map(|it| format!("{NO_REGISTRY}/streamprocessor-{it}:{VERSION}")));
    assert_eq!(examples::pods_are_restricted(&cluster).await, built);
    assert_eq!(registry.release(&registry.name(), Some(out.path())).unwrap(), released);

    let chart = controllers::CONTAINER_SOURCE.chart;
    fs::copy(out.path().join("heartbeat.tar"), out.path().join(format!("{chart}.tar"))).unwrap();
    let rebuilt = registry.release(&registry.name(), Some(out.path())).unwrap().remove(chart).unwrap();
    assert_ne!(rebuilt, released[chart]);
    assert_eq!(registry.upgrade_dry_run(&cluster, chart), [rebuilt]);
}

/// No object names an authority, so the brokers are trusted only through the images' bundle.
fn over_tls(object: Value) -> Value {
    let change = match object["kind"].text() {
        "KafkaSource" => json!({"spec": {"net": {"tls": {"enable": true}}}}),
        // The test has no client that this server admits, to create a stream with.
        "NATSTrigger" => json!({"spec": {"jetStream": null}}),
        _ => json!({}),
    };
    merged(object, change)
}

/// Returns the server's URL and its authority.
async fn nats_with_tls(ns: &Namespace) -> (String, String) {
    let nats = Nats::new(ns, "nats").await;
    let certificate = Certificate::new(&[&nats.host()]).unwrap();
    nats.write_file("crt", &certificate.cert);
    nats.write_file("key", &certificate.key);
    nats.start("tls { cert_file: /data/crt, key_file: /data/key }").await;
    (nats.url().replace("nats://", "tls://"), certificate.ca)
}

fn output(command: &mut Command) -> String {
    try_output(command).unwrap_or_else(|error| panic!("{command:?}: {error}"))
}

/// The error is the command's error output.
fn try_output(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| error.to_string())?;
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// The programs that run in a root without the machine's shell, and so without its libraries.
async fn isolated_programs(ns: &Namespace) -> Vec<String> {
    let mut programs = Vec::new();
    for pod in ns.list("pods", "").await {
        ns.wait_ready("pod", pod.name()).await;
        for container in pod["spec"]["containers"].items() {
            let root = format!("/proc/{}/root", ns.pod(pod.name()).container(container["name"].text()).pid());
            if !Path::new(&root).join("bin").exists() {
                let files = fs::read_dir(Path::new(&root).join("app")).unwrap();
                programs.extend(files.map(|file| file.unwrap().file_name().into_string().unwrap()));
            }
        }
    }
    programs
}
