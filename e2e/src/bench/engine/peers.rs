//! The running total on other stream processors. Their programs are in `e2e/peers`.

use serde_json::{Value, json};

use super::{
    flow::{Flow, Load, RUST, output},
    site::{PARTITIONS, Site},
};
use crate::{
    Kafka, Listener,
    manifest::object,
    tools::{self, Tool},
    workspace,
};

/// Kafka Streams, which calls the same function as the engine.
pub(super) async fn kafka_streams(site: &Site, threads: u32, commit_ms: u32, load: Load) -> Flow {
    let name = format!("streams-{threads}");
    let script = format!(
        "javac -J-XX:TieredStopAtLevel=1 -proc:none -d /tmp /peers/RunningTotal.java
         exec java -Xmx256m RunningTotal {name} {} application.id={name} bootstrap.servers={} state.dir=/tmp/state \\
           num.stream.threads={threads} commit.interval.ms={commit_ms}",
        output(&name),
        site.kafka.server(Listener::Plain)
    );
    let function = json!({"name": "function", "image": RUST, "env": [socket()], "volumeMounts": [mount("data")]});
    start(site, &name, [function, java("peer", &script)], &tools::KAFKA_STREAMS, load).await
}

/// Flink StateFun, which calls a function of its own over loopback.
pub(super) async fn statefun(site: &Site, load: Load) -> Flow {
    const NAME: &str = "statefun";
    let compile = |class| format!("javac -J-XX:TieredStopAtLevel=1 -proc:none -d /tmp /peers/statefun/{class}.java");
    let function = format!("{}\nexec java -Xmx128m TotalFunction {}", compile("TotalFunction"), output(NAME));
    // Its Flink is older than Java's strong encapsulation.
    let opens =
        ["lang", "util", "util.concurrent.atomic"].map(|it| format!("--add-opens java.base/java.{it}=ALL-UNNAMED"));
    let job = format!(
        "{}
         cp /peers/statefun/log4j.properties /tmp
         sed 's/$KAFKA/{}/; s/$INPUT/{NAME}/' /peers/statefun/module.yaml > /tmp/module.yaml
         exec java -Xmx512m {} Job",
        compile("Job"),
        site.kafka.server(Listener::Plain),
        opens.join(" "),
    );
    start(site, NAME, [java("function", &function), java("peer", &job)], &tools::STATEFUN, load).await
}

fn socket() -> Value {
    json!({"name": "UNIX_DOMAIN_SOCKET", "value": "/data/function"})
}

fn mount(name: &str) -> Value {
    json!({"name": name, "mountPath": format!("/{name}")})
}

/// A container that runs `script`, with the peer's libraries on the class path.
fn java(name: &str, script: &str) -> Value {
    // In place of the image's, which are for a quick start.
    let options = "-XX:+UseParallelGC -Dorg.slf4j.simpleLogger.defaultLogLevel=warn";
    json!({
        "name": name,
        "image": Kafka::IMAGE,
        "command": ["sh", "-ec", script],
        "env": [socket(), {"name": "CLASSPATH", "value": "/tmp:/libs/*"}, {"name": "JAVA_TOOL_OPTIONS", "value": options}],
        "volumeMounts": [mount("data"), mount("libs"), mount("peers")],
    })
}

/// Starts the pod `name`, whose container `peer` is the one that is measured.
async fn start(site: &Site, name: &str, containers: [Value; 2], libraries: &Tool, load: Load) -> Flow {
    libraries.fetch().unwrap_or_else(|error| panic!("{error:#}"));
    site.kafka.create_topic(name, PARTITIONS).await;
    site.kafka.create_topic(&output(name), PARTITIONS).await;
    let volumes = json!([
        {"name": "data", "emptyDir": {}},
        {"name": "libs", "hostPath": {"path": libraries.prefix()}},
        {"name": "peers", "hostPath": {"path": workspace::path("e2e/peers")}},
    ]);
    let spec = json!({"containers": containers, "volumes": volumes, "terminationGracePeriodSeconds": 1});
    site.namespace.apply_json(&object("v1", "Pod", name, spec)).await;
    site.namespace.wait_ready("pod", name).await;
    Flow::new(name, site.namespace.pod(name).container("peer"), load)
}
