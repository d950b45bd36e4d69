//! Table tests of the reconcilers. `docs/local-cluster.md` describes the YAML files beside this one.

use serde_json::json;
use shared::testing::Table;

fn table() -> Table {
    let certificate = rcgen::generate_simple_self_signed(["sink".to_owned()]).unwrap().cert.pem();
    Table::new(&crate::CONTROLLER, crate::start).replacing("CERTIFICATE", json!(certificate).to_string())
}

#[test]
fn table_of_sources() {
    table().run("src/tests/sources.yaml");
}

#[test]
fn table_of_bindings() {
    table().run("src/tests/bindings.yaml");
}
