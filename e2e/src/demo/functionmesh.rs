//! A FunctionMesh passes messages through a Java and a Python function, on a real Pulsar.

use super::{apply, kubectl};
use crate::{Namespace, Pulsar};

pub(crate) async fn show(namespace: &Namespace) {
    println!("\n$ kubectl apply -f examples/functionmesh-pulsar.yaml");
    let pulsar = Pulsar::start(namespace).await;
    apply(namespace, "examples/functionmesh.yaml").await;
    kubectl(namespace, &["wait", "--for=condition=Ready", "--timeout=5m", "functionmesh/shout"]).await;
    kubectl(namespace, &["get", "functionmeshes,functions,statefulsets"]).await;

    println!("\n$ pulsar-client produce words --value-schema string -m hello,weir");
    pulsar.produce("words", &["hello", "weir"]).await;
    println!("\n$ pulsar-client consume louder -n 2");
    println!("{}", pulsar.consume("louder", 2).await.join("\n"));
}
