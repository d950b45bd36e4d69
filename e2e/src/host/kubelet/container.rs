//! One container's life: start, probe, restart, stop.

use std::{
    fs,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    images,
    pod::Pod,
    probes,
    sandbox::{Process, termination_log},
    status::now,
};
use crate::json::Json;

/// A kubelet starts at ten seconds and ends at five minutes, which no test wants to wait for.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LAST_BACKOFF: Duration = Duration::from_secs(10);

/// Runs the container until it has ended for good or the pod is deleted. `policy` is a pod's `restartPolicy`.
pub(super) async fn run(pod: &Pod, container: &Value, policy: &str) {
    let name = container["name"].text();
    let mut backoff = FIRST_BACKOFF;
    while let Some(process) = start(pod, container).await {
        let (started, started_at) = (Instant::now(), now());
        pod.status.container(name, |status| {
            status.restart_count += u32::from(status.last_state.is_some());
            status.state = json!({"running": {"startedAt": started_at}});
        });
        let code = supervise(pod, container, process).await;
        let reason = if code == 0 { "Completed" } else { "Error" };
        let message = fs::read_to_string(termination_log(pod, container)).unwrap_or_default();
        let ended = json!({"terminated": {
            "exitCode": code, "reason": reason, "message": message, "startedAt": started_at, "finishedAt": now(),
        }});
        let again = !pod.deletion.has_begun() && (policy == "Always" || policy == "OnFailure" && code != 0);
        pod.status.container(name, |status| {
            status.ready = false;
            status.state = ended.clone();
            if again {
                status.wait("CrashLoopBackOff", "");
                status.last_state = Some(ended);
            }
        });
        if pod.object["metadata"]["annotations"][crate::Pod::NO_BACKOFF].is_string() {
            backoff = FIRST_BACKOFF / 5;
        } else if started.elapsed() > LAST_BACKOFF {
            backoff = FIRST_BACKOFF;
        }
        if !again || timeout(backoff, pod.deletion.begun()).await.is_ok() {
            return;
        }
        backoff = LAST_BACKOFF.min(backoff * 2);
    }
}

/// Tries until the container starts or the pod is deleted.
async fn start(pod: &Pod, container: &Value) -> Option<Process> {
    while !pod.deletion.has_begun() {
        let (reason, message) = match images::pull(&pod.kubelet.folder, container["image"].text()) {
            Err(message) => ("ErrImagePull", message),
            Ok(image) => match Process::start(pod, container, &image).await {
                Ok(process) => return Some(process),
                Err(error) => ("CreateContainerConfigError", format!("{error:#}")),
            },
        };
        pod.status.container(container["name"].text(), |status| status.wait(reason, &message));
        sleep(FIRST_BACKOFF).await;
    }
    None
}

/// Waits for the exit code, and brings it about if a probe or a deletion asks for it.
async fn supervise(pod: &Pod, container: &Value, mut process: Process) -> i32 {
    let set_ready = |ready| pod.status.container(container["name"].text(), |status| status.ready = ready);
    tokio::select! {
        code = process.wait() => return code,
        () = probes::watch(container, pod.network.address, set_ready) => {}
        () = pod.deletion.begun() => {}
    }
    let graceful = async {
        let pause = container["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64().unwrap_or_default();
        sleep(Duration::from_secs(pause)).await;
        process.signal(Signal::TERM);
        process.wait().await
    };
    tokio::select! {
        code = graceful => return code,
        () = pod.deletion.grace_period() => {}
    }
    process.signal(Signal::KILL);
    process.wait().await
}
