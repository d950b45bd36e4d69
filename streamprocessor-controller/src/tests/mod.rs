//! Table tests of the reconcilers. `docs/local-cluster.md` describes the YAML files beside this one.

use shared::testing::Table;

fn table() -> Table {
    Table::new(&crate::CONTROLLER, crate::start).replacing("LONG_NAME", "a".repeat(253))
}

#[test]
fn table_of_streams() {
    table().run("src/tests/streams.yaml");
}

#[test]
fn table_of_processors() {
    table().run("src/tests/processors.yaml");
}

#[test]
fn table_of_inbounds() {
    table().run("src/tests/inbounds.yaml");
}

#[test]
fn table_of_autoscaling() {
    table().run("src/tests/autoscaling.yaml");
}
