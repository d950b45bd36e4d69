//! One namespace's objects cannot take a controller's memory.

use e2e::{Cluster, Value, json, manifest::object};

use crate::fixture::*;

const MIB: u64 = 1 << 20;
/// Of a mebibyte each. As one page of a list, they would be in memory twice.
const LARGE_OBJECTS: usize = 48;

/// Its subject is missing, so it makes nothing.
fn binding(name: &str, bytes: usize) -> Value {
    let subject = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let spec = json!({"sink": {"uri": "http://sink.invalid"}, "subject": subject, "ceOverrides": {"extensions": {"a": "x".repeat(bytes)}}});
    object("sources.knative.dev/v1", "SinkBinding", name, spec)
}

#[tokio::test]
async fn a_namespace_that_is_full_costs_only_its_own_newest_objects() {
    let cluster = Cluster::start().await;
    let release = cluster.shared_release("containersource-controller", json!({})).await;
    let (shop, blog) = tokio::join!(Team::new(&cluster), Team::new(&cluster));
    let wait = async |team: &Team, name: &str, reason| team.ns.wait_not_ready("sinkbinding", name, reason, "").await;
    let peak = async || release.pods().await[0].usage().peak_rss_bytes;
    let idle = peak().await;
    shop.apply(&binding("z-oldest", 1)).await;
    wait(&shop, "z-oldest", "SubjectMissing").await;
    for number in 0..LARGE_OBJECTS {
        shop.ns.create_as("user", &binding(&format!("large-{number:03}"), MIB as usize)).await;
    }
    let last = format!("large-{:03}", LARGE_OBJECTS - 1);
    shop.ns.wait_not_ready("sinkbinding", &last, "NamespaceTooLarge", "namespaceCacheMiB").await;
    let watched = peak().await;

    release.restart().await;
    blog.apply(&binding("b", 1)).await;
    shop.apply(&binding("z-oldest", 2)).await;
    tokio::join!(wait(&blog, "b", "SubjectMissing"), wait(&shop, "z-oldest", "SubjectMissing"));
    let listed = peak().await;
    println!("peak: {} MiB idle, {} after the watch, {} after a list", idle / MIB, watched / MIB, listed / MIB);
    assert!(watched.max(listed) < idle + 80 * MIB);

    // The room goes to the first that has none, as soon as there is some.
    for number in 0..3 {
        shop.ns.remove("sinkbinding", &format!("large-{number:03}")).await;
    }
    wait(&shop, "large-016", "SubjectMissing").await;
}
