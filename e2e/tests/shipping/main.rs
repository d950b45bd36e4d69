//! What `make images` and `make package` write, from the dev binaries, at work far from the checkout.

// A panic is how a test fails.
#![allow(clippy::unwrap_used)]

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use e2e::{
    Certificate, Chart, Cluster, Json, Kafka, Listener, Namespace, Nats, Release, Value,
    controllers::{self, STREAM_PROCESSOR, Variables, is_ready, service_ref},
    json, merged,
    ship::{self, Registry},
    tools::CRANE,
    workspace,
};
use futures::future::join_all;

#[tokio::test]
async fn the_archives_install_and_each_program_works_from_its_image_alone() {
    let cluster = Cluster::start().await;
    let ns = cluster.namespace().await.within(std::time::Duration::from_secs(180));
    let (kafka, (nats, nats_ca)) = tokio::join!(Kafka::start(&ns), nats_with_tls(&ns));
    let (beats, records, _messages) = tokio::join!(ns.sink("beats"), ns.sink("records"), ns.sink("messages"));
    let (name, mark) = (ns.name().into(), "mark".into());
    let variables = Variables { name, mark, kafka: kafka.server(Listener::Tls), nats, sink: service_ref("beats") };
    let out = tempfile::tempdir().unwrap();
    let bundle = out.path().join("bundle.pem");
    fs::write(&bundle, kafka.ca() + &nats_ca).unwrap();

    let images = ship::images(&bundle, out.path()).unwrap();
    are_as_the_dockerfile_says(&images);
    images.iter().for_each(|archive| cluster.load_image(archive));
    let charts = workspace::charts().into_iter().zip(ship::charts(out.path()).unwrap());
    let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await.within(std::time::Duration::from_secs(180));
    for namespace in [&system, &ns] {
        namespace.apply("{apiVersion: v1, kind: Secret, metadata: {name: tls}, stringData: {protocol: SSL}}").await;
    }
    join_all(charts.map(async |(name, archive)| {
        let mut values = controllers::named(&name).values(&variables);
        if name == STREAM_PROCESSOR.chart {
            let logins = json!({"secretName": "tls", "workloadSecretName": "tls"});
            values = merged(values, json!({"kafka": logins, "topics": {"allowed": {"*": ["*"]}}}));
        }
        Release::new(Chart::named(archive.to_str().unwrap()), system.clone(), &name).upgrade(values).await;
    }))
    .await;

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
    let read = ns.weir(&["tail", &format!("kafkasource/{}", ns.name()), "--from=earliest"]).await;
    assert!(read.contains("from Kafka"), "{read}");

    let isolated = [isolated_programs(&system).await, isolated_programs(&ns).await];
    assert_eq!(Vec::from_iter(BTreeSet::from_iter(isolated.concat())), workspace::programs());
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

/// Pushes each archive as the README does, and compares what the registry then has with the program's stage.
fn are_as_the_dockerfile_says(archives: &[PathBuf]) {
    let (dockerfile, registry) = (workspace::read("Dockerfile"), Registry::start().unwrap());
    let stage = |name: &str| {
        let start = dockerfile.split("\nFROM ").find(|stage| stage.lines().next().unwrap().ends_with(name));
        Vec::from_iter(
            start
                .into_iter()
                .flat_map(|stage| stage.lines().skip(1))
                .filter(|line| line.starts_with(char::is_uppercase)),
        )
    };
    for archive in archives {
        let program = archive.file_stem().unwrap().to_str().unwrap();
        let name = format!("{}/{program}", registry.address);
        crane(&["push", archive.to_str().unwrap(), &name]);
        crane(&["validate", "--fast", "--remote", &name]);
        let settings = serde_json::from_str::<Value>(&crane(&["config", &name])).unwrap()["config"].take();
        assert_eq!(settings["User"], "65532:65532");

        let mut wanted = BTreeSet::from_iter(settings["Env"].items().iter().map(|it| format!("ENV {}", it.text())));
        wanted.insert(format!("USER {}", settings["User"].text()));
        wanted.insert(format!("COPY --from=build /roots/{program} /"));
        wanted.insert(format!("ENTRYPOINT {}", settings["Entrypoint"]));
        let written = [stage("scratch AS base"), stage(&format!("base AS {program}"))].concat();
        assert_eq!(BTreeSet::from_iter(written.into_iter().map(String::from)), wanted, "the stage {program}");
    }
}

fn crane(arguments: &[&str]) -> String {
    let no_credentials = tempfile::tempdir().unwrap();
    let mut crane = Command::new(CRANE.path("crane"));
    let output = crane.args(arguments).env("DOCKER_CONFIG", no_credentials.path()).output().unwrap();
    assert!(output.status.success(), "crane {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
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
