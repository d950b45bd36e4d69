//! Knative Eventing's controller and webhook, installed from their own manifests.

use std::path::Path;

use serde_json::{Value, json};

use super::{Peer, manifests, run_in, variables};
use crate::{Cluster, Json, bench::convergence::Controller};

const MANIFESTS: &str = "config/core";
pub(in crate::bench) const PEER: Peer =
    Peer { name: "Knative Eventing", variable: "KNATIVE", contents: &["bin/controller", "bin/webhook", MANIFESTS] };
const PROGRAMS: [&str; 2] = ["controller", "webhook"];
/// No limit on requests that matters, and as many workers as our controller has.
const SETTINGS: [(&str, &str); 3] =
    [("KUBE_API_QPS", "10000"), ("KUBE_API_BURST", "10000"), ("K_THREADS_PER_CONTROLLER", "16")];

pub(in crate::bench) async fn install(cluster: &Cluster, folder: &Path) -> Controller {
    let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await;
    // Only the pods of that namespace run.
    let read = |part: &str| -> Vec<Value> {
        let objects = Value::from(manifests(&folder.join(MANIFESTS).join(part))).to_string();
        serde_json::from_str(&objects.replace("\"knative-eventing\"", &format!("{:?}", system.name()))).unwrap()
    };
    let deployments = PROGRAMS.map(|program| read(&format!("deployments/{program}.yaml")));
    let objects = ["", "resources", "roles", "configmaps", "webhooks"].map(read).into_iter().chain(deployments);
    for mut object in objects.flatten().filter(|object| object["kind"] != "Namespace") {
        let name = object.name().to_owned();
        if name == "config-logging" {
            PROGRAMS.iter().for_each(|program| object["data"][format!("loglevel.{program}")] = json!("fatal"));
        } else if object["kind"] == "Deployment" {
            let program = folder.join("bin").join(name.trim_start_matches("eventing-"));
            tune(&mut object["spec"]["template"]["spec"], &program);
        }
        system.create_as("e2e", &object).await;
    }

    let mut controller = Controller { pods: Vec::new(), users: Vec::new() };
    for name in PROGRAMS.map(|program| format!("eventing-{program}")) {
        controller.pods.extend(system.pods_of(&name).await);
        controller.users.push(system.user(&name));
    }
    // The webhook registers itself once it runs.
    for kind in ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"] {
        for configuration in system.list(kind, "").await {
            let registered = |it: &Value| it["webhooks"][0]["clientConfig"]["caBundle"].is_string();
            system.wait_for(kind, configuration.name(), registered).await;
        }
    }
    controller
}

fn tune(pod: &mut Value, program: &Path) {
    run_in(pod, program);
    let container = &mut pod["containers"][0];
    container["args"] = json!(["--disable-ha"]);
    container["env"].as_array_mut().expect("it has variables").extend(variables(SETTINGS));
    container["livenessProbe"].take();
    container["readinessProbe"]["initialDelaySeconds"] = json!(0);
    container["readinessProbe"]["periodSeconds"] = json!(1);
}
